"""What is known of a set's images from outside it: an image table, a folder of images, or options."""

import math
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path

import pandas as pd

from histobench.cohort.image_table import ImageTable, as_facts, known, read_image_table, stated_for
from histobench.cohort.patients import Patients, coarsest, from_pattern, level_of
from histobench.errors import InputError, counted, listing
from histobench.files.columns import Where, rows_where
from histobench.labels.formats.sources import files_under
from histobench.labels.model import LabelSet, left_out
from histobench.labels.names import SUFFIXES, resolve
from histobench.notes import Remark


def _fill(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    """The rows of `first`, with what it does not know taken from `second`."""
    second = second.reindex(first.index)
    return first.assign(
        **{name: first[name].where(known(first[name]) | ~known(second[name]), second[name]) for name in second}
    )


def _with_table(labels: LabelSet, table: ImageTable, split: str | None, where: Where) -> LabelSet:
    listed, path = table.images, table.rows.path
    chosen, other_splits = table.of_split(split)
    notes = left_out(len(listed) - len(chosen), "image", f"of another split ({other_splits})")
    wanted = chosen.intersection(listed.index[rows_where(table.rows, where).to_numpy()], sort=False)
    notes += left_out(len(chosen) - len(wanted), "image", f"that --where does not choose in {path.name}")
    found = resolve([*labels.images.index, *labels.excluded_images], listed.index, source=labels.name, target=path)
    if unlisted := [name for name in labels.points["image"].unique() if name not in found]:
        raise InputError(
            f"{labels.name} has points on {counted(len(unlisted), 'image')} that {path} does not list: "
            f"{listing(unlisted, 3)}. The table has names such as {listed.index[0]}. To work on some of "
            "the images, list them all, and choose with a split column and --split."
        )
    wanted = wanted.difference([found.pop(name) for name in labels.excluded_images if name in found], sort=False)
    notes = [*map(Remark, notes)]  # the user chose these
    notes += left_out(len(labels.images) - len(found), "image", f"without points that {path.name} does not list")
    labels = labels.on_images(found).renaming_images(found)
    present = listed["file"].where([Path(file).is_file() for file in listed["file"]], "")
    images = _fill(listed.assign(file=present, in_source=listed.index.isin(labels.images.index)), labels.images)
    images = images.assign(**as_facts(_joined_cases(stated_for(listed), stated_for(labels.images), listed.index)))
    excluded = tuple(listed.index.difference(wanted, sort=False))
    tables = (table.rows.cells.set_axis(listed.index), *labels.image_columns)
    labels = replace(labels, images=images, excluded_images=excluded, image_columns=tables)
    return labels.on_images(wanted).noting(*notes)


def _joined_cases(of_table: Patients, of_labels: Patients, names: pd.Index) -> Patients:
    """The table's cases, unless the labels know a coarser level, as with slides in one and patients in the other."""
    of_labels = replace(of_labels, of_row=of_labels.of_row.reindex(names, fill_value=""))
    levels = [level_of(stated.column) for stated in (of_table, of_labels)]
    if of_labels.chosen and not of_table.chosen:
        of_table, of_labels = of_labels, of_table
    elif None not in levels and levels[0] != levels[1] and not of_table.chosen:
        return coarsest([of_table, of_labels], names)
    first = of_table if of_table.known.any() else of_labels
    return replace(first, of_row=of_table.of_row.where(of_table.known, of_labels.of_row))


def _with_folder(labels: LabelSet, folder: Path) -> LabelSet:
    files = [file.relative_to(folder).as_posix() for file in files_under(folder, SUFFIXES)]
    found = resolve(labels.images.index, files, source=labels.name, target=folder)
    if len(labels.images) and not found:
        raise InputError(
            f"{folder} holds none of the images of {labels.name}, such as {labels.images.index[0]}. "
            + (f"It holds {listing(files, 3)}." if files else "It holds no images.")
        )
    paths = [str(folder / found[name]) if name in found else "" for name in labels.images.index]
    return replace(labels, images=labels.images.assign(file=paths))


def with_images(
    labels: LabelSet,
    images: Path | ImageTable,
    split: str | None,
    *,
    where: Where | None = None,
    despite_damage: bool = False,
) -> LabelSet:
    """Add what an image table or a folder of images says of each image.

    A table decides which images there are, and its values win over those of the labels and the files. With
    `despite_damage`, a file that cannot be read is passed over.
    """
    from histobench.labels.image_files import slide_facts

    if isinstance(images, Path) and images.is_dir():
        labels = _with_folder(labels, images)
    else:
        labels = _with_table(
            labels, read_image_table(images) if isinstance(images, Path) else images, split, where or {}
        )
    facts = {}
    for name, file in labels.images["file"][labels.images["file"] != ""].items():
        with suppress(InputError) if despite_damage else nullcontext():
            facts[name] = slide_facts(Path(file))
    return replace(labels, images=_fill(labels.images, pd.DataFrame.from_dict(facts, orient="index")))


def with_mpp(labels: LabelSet, mpp: float) -> LabelSet:
    if not (math.isfinite(mpp) and mpp > 0):
        raise InputError(f"--mpp must be above 0, not {mpp:g}.")
    replaced = int((labels.images["mpp"].fillna(mpp) != mpp).sum())
    notes = [f"--mpp {mpp:g} replaces the mpp known for {counted(replaced, 'image')}."] if replaced else []
    return replace(labels, images=labels.images.assign(mpp=float(mpp))).noting(*notes)


def with_case_pattern(labels: LabelSet, pattern: str) -> LabelSet:
    cases = from_pattern(labels.images.index.to_series(), pattern, "case")
    return replace(labels, images=labels.images.assign(**as_facts(cases))).noting(*cases.notes)
