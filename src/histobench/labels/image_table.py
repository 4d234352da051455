"""The image table as a detector needs it: every image with its file, size, case, split and mpp."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from histobench.errors import CheckFailed, InputError, counted, listing
from histobench.files.conventions import in_one_spelling, splits_in
from histobench.files.tables import Table, read_table
from histobench.images.slide import Slide
from histobench.labels.image_facts import with_images, with_mpp
from histobench.labels.model import LabelSet
from histobench.labels.reading import Source, read_labels


def labelled_images(table_file: Path, labels: Source, mpp: float | None = None) -> LabelSet:
    """The labels on all of the table's images, whose `split` is train unless the table says otherwise.

    An optional column `file` says where an image is, if its name does not.
    """
    table = read_table(table_file, ["image"])
    if isinstance(labels, LabelSet):
        found = with_images(labels.on_images(labels.images.index[labels.images["in_source"]]), table_file, None)
    else:
        found = read_labels(labels, images=table_file)
    found = found if mpp is None else with_mpp(found, mpp)
    found.require_positions()
    names = table.text("image")
    splits = splits_in(table)
    images = found.images.loc[names.tolist()].assign(
        file=files_in(table), split="train" if splits is None else splits.to_numpy()
    )
    found = found.noting(*_uncovered(found, images))
    images = _with_sizes(images.assign(in_source=True)).sort_index()
    if unknown := int((images["case"] == "").sum()):
        found = found.noting(f"No case is known for {counted(unknown, 'image')}: each counts as a case of its own.")
    images["case"], respelled = in_one_spelling(images["case"].where(images["case"] != "", images.index), "Cases")
    refuse_shared(images, "case", "cases")
    return replace(found, images=images).noting(*respelled)


def files_in(table: Table) -> pd.Series:
    places = table.text("file" if "file" in table else "image")
    files = [str((table.path.parent / place.replace("\\", "/")).resolve()) for place in places]
    return pd.Series(files, index=table.text("image").tolist())


def _uncovered(labels: LabelSet, images: pd.DataFrame) -> list[str]:
    """An image that nobody labelled must not pass for one without cells. A table of points cannot tell them apart."""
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


def refuse_shared(images: pd.DataFrame, column: str, what: str) -> None:
    spread = images.groupby(column)["split"].transform("nunique") > 1
    if spread.any():
        named = images["case"][spread].unique() if column == "case" else images.index[spread]
        raise CheckFailed(f"These {what} are in more than one split: {listing(named, 10)}. Split by case.")
