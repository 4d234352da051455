"""The image table as a detector needs it: every image with its file, size, case, split and mpp."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from histobench.cohort.image_table import columns_for, patients_of, read_image_table
from histobench.cohort.leakage import leaked_patients
from histobench.errors import CheckFailed, InputError, counted, listing
from histobench.images.slide import Slide
from histobench.labels.image_facts import with_images, with_mpp
from histobench.labels.model import LabelSet
from histobench.labels.reading import Source, read_labels


def labelled_images(
    table_file: Path,
    labels: Source,
    mpp: float | None = None,
    columns: Mapping[str, str] | None = None,
    *,
    allow_leakage: bool = False,
) -> LabelSet:
    """The labels on all of the table's images, each with its size, case and split.

    A case in two splits is refused, unless that is allowed.
    """
    table = read_image_table(table_file, columns_for(table_file, columns or {}))
    if isinstance(labels, LabelSet):
        found = with_images(labels.on_images(labels.images.index[labels.images["in_source"]]), table, None)
    else:
        found = read_labels(labels, images=table_file, columns=columns)
    found = found if mpp is None else with_mpp(found, mpp)
    found.require_positions()
    files = table.images["file"].map(lambda file: str(Path(file).resolve()))
    images = found.images.assign(file=files, split=table.splits())
    found = found.noting(*_uncovered(found, images))
    images = _with_sizes(images.assign(in_source=True)).sort_index()
    patients = patients_of(images)
    if unknown := int((~patients.known).sum()):
        found = found.noting(f"No case is known for {counted(unknown, 'image')}: each counts as a case of its own.")
    images = images.assign(case=patients.of_row.where(patients.known, images.index), case_column="", case_chosen=True)
    if not allow_leakage and (leaked := leaked_patients(images["case"], images["split"], "case")[0]):
        problem = (
            f"These cases are in more than one split: {listing(leaked, 10)}. Split by case, or pass --allow-leakage."
        )
        raise CheckFailed(" ".join([problem, *patients.notes]))
    return replace(found, images=images).noting(*patients.notes)


def _uncovered(labels: LabelSet, images: pd.DataFrame) -> list[str]:
    """Refuse, or warn of, images in the table that the labels do not name.

    An image that nobody labelled must not count as one without cells. A table of points cannot tell the two apart, so
    it gets a warning, unless it names none of the test images.
    """
    absent, of_test = images.index[~images["in_source"]], images["in_source"][images["split"] == "test"]
    problem = f"{labels.name} does not name {counted(len(absent), 'image')} of the table ({listing(absent, 3)})"
    if len(of_test) and not of_test.any():
        raise InputError(f"{problem}, and none of the test images. Take images that are not labelled out of the table.")
    if len(absent) and labels.format not in (None, "csv", "votes"):
        raise InputError(f"{problem}. Take them out of the table or, if they hold no cell, convert the labels to csv.")
    return [f"{problem}. They count as labelled, with no cell."] if len(absent) else []


def _with_sizes(images: pd.DataFrame) -> pd.DataFrame:
    facts, problems = [], []
    for file, mpp in zip(images["file"], images["mpp"], strict=True):
        try:
            with Slide(file, None if np.isnan(mpp) else mpp) as slide:
                facts.append((slide.width, slide.height, slide.mpp or np.nan))
        except InputError as error:
            problems.append(str(error))
    if problems:
        raise InputError("\n  ".join([f"{counted(len(problems), 'image')} cannot be read:", *problems[:200]]))
    return images.assign(**dict(zip(("width", "height", "mpp"), np.array(facts, dtype=float).T, strict=True)))
