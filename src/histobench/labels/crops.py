"""Cut a patch round each labelled cell, and write the patch table that `train` takes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from histobench.cohort.image_table import IMAGE_FACTS, columns_for, patients_of, read_image_table
from histobench.cohort.patients import level_of, sites_of
from histobench.errors import InputError, counted, listing
from histobench.files.atomic import new_folder, require_empty, writing
from histobench.files.frames import as_names
from histobench.files.tables import column_key, write_table
from histobench.images.slide import Slide, check_mpp
from histobench.labels.agreement import independent_readers
from histobench.labels.arrays import HoldsLabels, Labels
from histobench.labels.classes import class_among
from histobench.labels.image_facts import with_images
from histobench.labels.model import UNCLASSIFIED, LabelSet, left_out, outside_images
from histobench.labels.names import output_paths, split_suffix
from histobench.labels.output import check_outside
from histobench.labels.reading import read_labels
from histobench.notes import Alert, Remark
from histobench.progress import progress
from histobench.results import Result

SIDE_PX = 128
MAX_SIDE_PX = 4096
TABLE = "patches.csv"
_SAME_SCALE = 1.1


@dataclass(frozen=True)
class Crops(Result):
    """The patches that were cut.

    `table` is the patch table, `counts` has the patches of each label, and `mpp` is their resolution, if they share
    one.
    """

    table: Path
    patches: int
    counts: dict[str, int]
    patients: int
    size_px: int
    mpp: float | None
    notes: list[str]


def crop_cells(
    source: Labels,
    images: Path | str,
    out: Path | str,
    *,
    size_px: int = SIDE_PX,
    crop_mpp: float | None = None,
    labels: Sequence[str] = (),
    columns: Mapping[str, str] | None = None,
) -> Crops:
    """Write a PNG file centred on each cell, and `patches.csv` with its label, patient, site, split and votes.

    Args:
        source: Labels, or a file or folder that holds them.
        images: The image table, whose further columns each patch gets, or a folder of images.
        out: A new or empty folder.
        size_px: The side of a patch.
        crop_mpp: The patches' micrometres per pixel. By default each keeps that of its image.
        labels: Only the cells of these classes. By default, all that have one.
        columns: The tables' column for a role, as `--column` names it.

    Example:
        >>> import pathlib, tempfile
        >>> from PIL import Image
        >>> from histobench import LabelSet
        >>> folder = pathlib.Path(tempfile.mkdtemp())
        >>> Image.new("RGB", (200, 200), "pink").save(folder / "a.png")
        >>> cells = LabelSet.build({"image": ["a.png"], "x": [90], "y": [80], "label": ["mitosis"]})
        >>> crop_cells(cells, folder, folder / "patches", size_px=64).counts
        {'mitosis': 1}
    """
    images, out = Path(images), Path(out)
    if not 1 <= size_px <= MAX_SIDE_PX:
        raise InputError(f"--size-px must be from 1 to {MAX_SIDE_PX:,}, not {size_px}.")
    check_mpp(crop_mpp, "--crop-mpp")
    require_empty(out)
    source = source.to_labels() if isinstance(source, HoldsLabels) else source
    cells = source if isinstance(source, LabelSet) else read_labels(source, images=images, columns=columns)
    table = None if images.is_dir() else read_image_table(images, columns_for(images, columns or {}))
    if images not in cells.sources and not (table is None and (cells.images["file"] != "").any()):
        cells = with_images(cells, table or images, None)
    cells.require_positions()
    check_outside(out, cells.sources)
    cells, notes = _chosen(cells, as_names(labels))
    used = cells.images.loc[cells.points["image"].unique()]
    if len(absent := used.index[used["file"] == ""]):
        raise InputError(f"{images} leads to no file for {counted(len(absent), 'image')}: {listing(absent, 3)}.")
    if crop_mpp is not None and len(unknown := used.index[used["mpp"].isna()]):
        raise InputError(
            f"--crop-mpp needs each image's own mpp, and none is known for {listing(unknown, 3)}. "
            "Pass --mpp, or give the image table an mpp column."
        )
    mpp, about_scale = _scale(used["mpp"], crop_mpp)
    patients = patients_of(cells.images)
    patient = patients.of_row.where(patients.known, cells.images.index)
    if lacking := int((~patients.known[used.index]).sum()):
        notes.append(
            Alert(
                f"No patient is known for {counted(lacking, 'image')}, so each stands as its own, which can hide "
                "leakage. Give the image table a patient column, or pass --case-pattern."
            )
        )
    of_images = patient.to_frame("patient")
    if table is not None:
        others = table.rows.cells.set_axis(table.images.index)
        of_images = of_images.join(others.loc[:, [_is_carried(name) for name in others]])
    if "site" not in map(column_key, of_images) and (sites := sites_of(patient.index.to_series(), patient)) is not None:
        of_images["site"] = sites
    rows = _rows(cells, of_images, crop_mpp)
    with new_folder(out) as scratch:
        past_edge = _cut(cells, rows["path"], scratch, size_px, crop_mpp)
        write_table(scratch / TABLE, rows)
    if past_edge:
        notes.append(f"White past the image's edge: {counted(past_edge, 'patch')}.")
    if "split" not in map(column_key, rows):
        notes.append(f"{TABLE} has no split. Before `train`, draw one with `data split`.")
    if len(cells.counts) < 2:
        notes.append(f"Every patch is {listing(cells.counts)}, and `train` needs two classes.")
    notes += [*about_scale, *cells.notes, *patients.notes]
    return Crops(out / TABLE, len(rows), cells.counts, rows["patient"].nunique(), size_px, mpp, notes)


def _chosen(cells: LabelSet, labels: Sequence[str]) -> tuple[LabelSet, list[str]]:
    classes = [name for name in cells.counts if name != UNCLASSIFIED] or [UNCLASSIFIED]
    wanted = [class_among(list(cells.counts), name, "--label") for name in labels] or classes
    chosen, outside = cells.points["label"].isin(wanted).to_numpy(), outside_images(cells)
    notes = [] if labels else left_out(int((~chosen).sum()), "cell", "with no class")
    if unsettled := int((~chosen & (cells.points["label"] == UNCLASSIFIED))[cells.votes["point"].unique()].sum()):
        notes.append(
            Alert(
                f"The readers' votes settle no class for {counted(unsettled, 'cell')} left out, so the readers agree "
                f"more on these patches than they really do. To keep every cell, give --label for each class and for "
                f"{UNCLASSIFIED}."
            )
        )
    notes += map(Alert, left_out(int((chosen & outside).sum()), "cell", "outside the image"))
    if not (chosen & ~outside).any():
        raise InputError(f"{cells.name} has no cell on its images.")
    return cells.select(chosen & ~outside), notes


def _scale(own: pd.Series, crop_mpp: float | None) -> tuple[float | None, list[str]]:
    """The patches' mpp, if they share one, and notes."""
    if crop_mpp is None and own.max() > _SAME_SCALE * own.min():
        return None, [Alert(f"The patches range from {own.min():g} to {own.max():g} um/px. --crop-mpp evens them.")]
    if crop_mpp is None and own.isna().any():
        return None, [Remark("The patches keep their images' resolution, which is not known for all.")]
    mpp = crop_mpp or float(own.median())
    return mpp, [Remark(f"To use the model on slides later, give `train` --mpp {mpp:g}.")]


def _is_carried(column: str) -> bool:
    """Whether a column of the image table is copied to the patch table.

    A column of patients or cases is not, as it would compete with `patient`. One of slides is finer, and is kept.
    """
    of_patient = level_of(column) is not None and level_of(column) != level_of("slide")
    return not of_patient and column_key(column) not in (*IMAGE_FACTS, "image")


def _rows(cells: LabelSet, of_images: pd.DataFrame, crop_mpp: float | None) -> pd.DataFrame:
    points = cells.points
    names = points["image"].unique()
    stems = {name: split_suffix(name)[0] for name in names}
    folders = output_paths(stems if len(set(stems.values())) == len(names) else {name: name for name in names}, "")
    numbers = points.groupby("image").cumcount() + 1
    own = {
        "path": [f"crops/{folders[name]}/{n}.png" for name, n in zip(points["image"], numbers, strict=True)],
        "label": points["label"],
        **{name: points[name] for name in ("image", "x", "y")},
        "mpp": crop_mpp or cells.images["mpp"].to_numpy()[cells.image_index],
        "score": points["score"],
    }
    first = cells.votes[cells.votes["reader"].isin(independent_readers(cells))].drop_duplicates(["point", "reader"])
    if len(first):
        alike = (first["label"].to_numpy() == points["label"].to_numpy()[first["point"]]).astype(int)
        counts = [np.bincount(first["point"], weights, len(points)).astype(int) for weights in (alike, None)]
        own["agreement"] = [f"{n} of {cast}" if cast else "" for n, cast in zip(*counts, strict=True)]
        own |= {f"vote_{name}": cast.set_index("point")["label"] for name, cast in first.groupby("reader", sort=False)}
    table = pd.DataFrame(own, index=points.index).dropna(axis=1, how="all").convert_dtypes()
    table = pd.concat([table, of_images.loc[points["image"]].reset_index(drop=True)], axis=1)
    return table.loc[:, ~table.columns.map(column_key).duplicated()]


def _cut(cells: LabelSet, paths: pd.Series, folder: Path, size_px: int, crop_mpp: float | None) -> int:
    """Write the patches, and count those that reach past their image."""
    xy, past_edge = cells.xy, 0
    with progress(what="Cropping", unit="cells", total=len(xy)) as bar:
        for name, rows in cells.points.groupby("image").indices.items():
            file, mpp = cells.images.loc[name, ["file", "mpp"]]
            with Slide(file, None if math.isnan(mpp) else mpp) as slide:
                steps = (1.0, 1.0) if crop_mpp is None else slide.by_axis(slide.downsample_for(crop_mpp))
                extent = size_px * np.array(steps)
                corners = np.floor(xy[rows] - extent / 2 + 0.5)
                past_edge += int(((corners < 0) | (corners + extent > (slide.width, slide.height))).any(axis=1).sum())
                for row, (x, y) in zip(rows, corners.tolist(), strict=True):
                    with writing(folder / paths[row]) as buffer:
                        Image.fromarray(slide.region(x, y, size_px, size_px, steps)).save(buffer, format="PNG")
                    bar.update()
    return past_edge
