"""Count the cells of each image, or of outlines on it: the area, the density, the hot spot and the mitotic score."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from histobench.cohort.image_table import patients_of
from histobench.errors import InputError, counted, listing
from histobench.files.frames import as_names
from histobench.files.tables import write_table
from histobench.images.regions import Region, read_outlines
from histobench.images.slide import check_mpp
from histobench.labels import mitotic_score
from histobench.labels.alignment import Distance
from histobench.labels.arrays import Labels
from histobench.labels.cases import cases_of
from histobench.labels.classes import choose_class, of_class
from histobench.labels.mitotic_score import FullestArea, Grading
from histobench.labels.model import MITOSIS, UNCLASSIFIED, LabelSet
from histobench.labels.names import resolve
from histobench.labels.output import check_table_path
from histobench.labels.reading import as_labels
from histobench.labels.scoring import above, suppressed
from histobench.notes import Alert, Remark
from histobench.results import Result


@dataclass(frozen=True)
class ImageCount(Result):
    """The cells of an image, or of its regions. The area includes any glass. What cannot be known is None."""

    case: str
    count: int
    area_mm2: float | None
    density_per_mm2: float | None
    hot_spot: FullestArea | None
    score: int | None


@dataclass(frozen=True)
class CellCounts(
    Result, keys="* -grading -filters -sources cut_offs=grading.cut_offs hot_spot_mm2=grading.area_mm2", rows="table"
):
    """The cell counts of a label set.

    `images` has each image's figures, and `cases` each case's `count` and highest `score`, both by name.
    """

    name: str
    label: str
    grading: Grading
    count: int
    images: dict[str, ImageCount]
    cases: dict[str, dict[str, int | None]]
    out: Path | None
    notes: list[str]
    filters: list[str] = field(default_factory=list, kw_only=True)
    sources: tuple[Path, ...] = field(default=(), kw_only=True)

    @property
    def table(self) -> pd.DataFrame:
        """A row for each image."""
        rows = [
            {"image": name, **vars(image), **{f"hot_spot_{k}": v for k, v in vars(image.hot_spot).items()}}
            if image.hot_spot
            else {"image": name, **vars(image)}
            for name, image in self.images.items()
        ]
        return pd.DataFrame(rows).drop(columns="hot_spot").convert_dtypes()


def count_cells(
    source: Labels,
    out: Path | str | None = None,
    *,
    label: str | None = None,
    cut_offs: Sequence[int] | None = None,
    area_mm2: float | None = None,
    regions: Path | str | None = None,
    region_classes: Sequence[str] = (),
    threshold: float | None = None,
    nms_px: float | None = None,
    nms_um: float | None = None,
    overwrite: bool = False,
) -> CellCounts:
    """Give each image's count, area, density, hot spot and mitotic score.

    Args:
        source: Labels or detections. To give the mpp or the images, read them with `read_labels`.
        out: A CSV file for a row for each image.
        label: The class. By default mitosis, or the only one.
        cut_offs: The counts from which the score is 2, 3 and so on. By default 8 and 15, and no score for a class
            other than mitosis.
        area_mm2: The area of the hot spot, by default 2. Another needs its own `cut_offs`.
        regions: QuPath's outlines, as a GeoJSON file or a folder with one for each image. Only their inside counts.
        region_classes: Take only the outlines of these classes.
        threshold: Only points that score above it count.
        nms_px: First drop each detection within this distance of a stronger one that is kept.
        nms_um: The same in micrometres.
        overwrite: Replace `out` if it exists.

    Example:
        >>> from histobench import LabelSet
        >>> cells = {"image": ["a.png"] * 9, "x": range(0, 900, 100), "y": [50] * 9, "label": "mitosis"}
        >>> images = [{"image": "a.png", "width": 4000, "height": 4000, "mpp": 0.5}]
        >>> image = count_cells(LabelSet.build(cells, images)).images["a.png"]
        >>> image.count, image.area_mm2, image.score
        (9, 4.0, 2)
    """
    grading = Grading.of(cut_offs, area_mm2)
    nms = None if nms_px is None and nms_um is None else Distance.of("nms", nms_px, nms_um)
    if region_classes and regions is None:
        raise InputError("--region-class chooses among the outlines of --regions, and there are none.")
    labels, out = (
        as_labels(source, allow_empty=True, every_score=threshold is not None),
        None if out is None else Path(out),
    )
    labels.require_positions()
    if labels.images.empty:
        raise InputError(f"{labels.name} names no image. To count images with no points as 0, pass --images.")
    for mpp in labels.images["mpp"].dropna().unique():
        check_mpp(mpp, "The mpp")
    if out is not None:
        check_table_path(out, [*labels.sources, *([Path(regions)] if regions else [])], overwrite)
    label, notes = choose_class([labels], label)
    cells, about_scores = above(suppressed(labels.select(of_class(labels, label)), nms), threshold)
    areas = mitotic_score.whole_images(cells.images)
    if regions is not None:
        areas, about_regions = regions_on(cells, Path(regions), as_names(region_classes))
        cells = inside(cells.on_images(areas), areas)
        notes += about_regions
    spots = mitotic_score.hot_spots(cells, areas, grading.area_mm2)
    counts, scored = np.bincount(cells.image_index, minlength=len(spots)), mitotic_score.scored_counts(cells, spots)
    has_score = cut_offs is not None or label in (MITOSIS, UNCLASSIFIED)
    if has_score:
        notes += mitotic_score.area_notes(spots, grading.area_mm2)
    else:
        notes.append(Remark(f"The mitotic score is not given for {label}. --cut-offs scores any class."))
        if unknown := [name for name, spot in spots.items() if not (spot and spot.area_mm2)]:
            notes.append(f"No area is known for {counted(len(unknown), 'image')}. Pass --images and --mpp.")
    cases, images = cases_of(cells.images), {}
    for row, (name, mpp) in enumerate(cells.images["mpp"].items()):
        area = areas[name].area_px * mpp**2 / 1e6 if name in areas and not math.isnan(mpp) else None
        count, score = int(counts[row]), int(grading.score(scored[row])) if has_score else None
        case = cases.names[cases.of_image[row]]
        images[name] = ImageCount(case, count, area, count / area if area else None, spots[name], score)
    highest = grading.score(mitotic_score.highest_of_case(scored, cases))
    chosen = {"--threshold": threshold, "--nms-px": nms_px, "--nms-um": nms_um, "--regions": regions}
    given = [*chosen.items(), *(("--region-class", name) for name in as_names(region_classes))]
    result = CellCounts(
        name=labels.name,
        label=label,
        grading=grading,
        count=len(cells.points),
        images=images,
        cases={
            name: {"count": int(count), "score": int(score) if has_score else None}
            for name, count, score in zip(cases.names, cases.count(cells.image_index), highest, strict=True)
        },
        out=out,
        filters=[*labels.filters, *(f"{option} {value}" for option, value in given if value is not None)],
        sources=(*labels.sources, *([Path(regions)] if regions else [])),
        notes=[*about_scores, *notes, *labels.notes, *patients_of(cells.images).notes],
    )
    if out is not None:
        write_table(out, result.table)
    return result


def regions_on(labels: LabelSet, path: Path, classes: Sequence[str] = ()) -> tuple[dict[str, Region], list[str]]:
    """Read outlines, and put them on a set's images, in level-0 pixels. An image without any has no entry.

    Args:
        labels: Its `images` give the names, and the sizes and bounds where they are known.
        path: A GeoJSON file, or a folder with one for each image.
        classes: Take only the outlines of these classes.
    """
    outlines, images = read_outlines(path, classes), labels.images
    found = resolve(outlines.regions, images.index, source=path, target=labels.name)
    if outlines.for_any_image and len(images) == 1:
        found = dict.fromkeys(outlines.regions, images.index[0])
    if not found:
        raise InputError(
            f"{path} has outlines of {listing(outlines.regions, 3)}, and {labels.name} has the images "
            f"{listing(images.index, 3)}. Name each file of outlines after its image, in one folder."
        )
    regions, notes = {}, list(outlines.notes)
    for name, image in found.items():
        facts, drawn = images.loc[image], outlines.regions[name]
        size = None if math.isnan(facts["width"] + facts["height"]) else (facts["width"], facts["height"])
        regions[image] = drawn.on_slide(tuple(np.nan_to_num([facts["bounds_x"], facts["bounds_y"]])), size)
        if not regions[image].area_px:
            raise InputError(f"No part of the outlines of {name} in {path} lies on the image {image}.")
        if (kept := regions[image].area_px / drawn.area_px) < 0.9:
            notes.append(Alert(f"Only {kept:.0%} of the outlines of {image} lies on it. Are they of this image?"))
    if without := [name for name in images.index if name not in regions]:
        notes.append(Alert(f"Left out: {counted(len(without), 'image')} with no outline ({listing(without, 3)})."))
    if unused := [name for name in outlines.regions if name not in found]:
        notes.append(
            Alert(
                f"Not used: the outlines of {counted(len(unused), 'image')} that {labels.name} does not name "
                f"({listing(unused, 3)})."
                + " To count an image with no points as 0, list it in the image table."
                * bool(len(labels.points))
            )
        )
    if images.loc[list(regions), "bounds_x"].isna().any() and labels.format != "geojson":
        notes.append(
            "QuPath measures outlines from a slide's bounds, which were taken to be (0, 0). For slides that have "
            "bounds, such as MRXS and SCN, pass --images."
        )
    return regions, notes


def inside(labels: LabelSet, regions: dict[str, Region]) -> LabelSet:
    """Keep the points that lie inside their image's region."""
    kept, xy = np.zeros(len(labels.points), dtype=bool), labels.xy
    for image, rows in labels.points.groupby("image").indices.items():
        kept[rows] = image in regions and regions[image].holds(xy[rows])
    return labels.select(kept)
