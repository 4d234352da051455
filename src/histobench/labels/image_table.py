"""The image table as a detector needs it: every image with its file, size, case, split and mpp."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from histobench.errors import CheckFailed, InputError, counted, listing
from histobench.files.conventions import distinct_names, split_name
from histobench.files.tables import Table, read_table
from histobench.images.slide import Slide, check_mpp
from histobench.labels.formats.sources import files_under
from histobench.labels.image_facts import with_images, with_mpp
from histobench.labels.model import LabelSet
from histobench.labels.names import SUFFIXES
from histobench.labels.reading import Source, read_labels
from histobench.progress import log

Sources = str | Path | Sequence[str | Path]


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
    is_split = "split" in table and (table.text("split", allow_empty=True) != "").any()
    splits = table.text("split").map(split_name) if is_split else pd.Series("train", index=names.index)
    if splits.isna().any():
        line = splits.isna().idxmax()
        raise table.error(line, f"the split is {table.text('split')[line]}, not train, val or test.")
    images = found.images.loc[names.tolist()].assign(file=_files(table), split=splits.to_numpy())
    found = found.noting(*_uncovered(found, images))
    images = _with_sizes(images.assign(in_source=True)).sort_index()
    if unknown := int((images["case"] == "").sum()):
        found = found.noting(f"No case is known for {counted(unknown, 'image')}: each counts as a case of its own.")
    images["case"] = images["case"].where(images["case"] != "", images.index)
    images["case"] = images["case"].groupby(images["case"].str.normalize("NFKC").str.casefold()).transform("first")
    refuse_shared(images, "case", "cases")
    return replace(found, images=images)


def _files(table: Table) -> pd.Series:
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


def outside_images(labels: LabelSet) -> np.ndarray:
    size = labels.images[["width", "height"]].to_numpy()[labels.image_index]
    return ((labels.xy < 0) | (labels.xy > size)).any(axis=1)


def as_paths(sources: Sources) -> list[Path]:
    return [Path(sources)] if isinstance(sources, str | Path) else list(map(Path, sources))


def slides_at(images: pd.DataFrame, mpp: float | None) -> tuple[dict[str, tuple[Path, float | None]], list[str]]:
    """Each image's file and the mpp to open it with, and a note wherever `mpp` replaces another."""
    check_mpp(mpp)
    slides, notes = {}, []
    for name, file, listed in zip(images.index, images["file"], images["mpp"], strict=True):
        stated = None if np.isnan(listed) else float(listed)
        slides[name] = Path(file), mpp or stated
        if mpp is not None:
            with suppress(InputError), Slide(file, stated) as slide:
                if slide.mpp and abs(slide.mpp / mpp - 1) > 0.01:
                    notes.append(f"--mpp {mpp:g} replaces the {slide.mpp:g} um/px that is stated for {name}.")
                    log.warning(notes[-1])
    return slides, notes


def is_image_table(sources: list[Path]) -> bool:
    return len(sources) == 1 and sources[0].suffix.lower() in (".csv", ".tsv", ".txt")


def images_in(sources: list[Path], split: str | None) -> pd.DataFrame:
    """Files, folders of them, or one image table. A file is named by the shortest end of its path that is unique."""
    if is_image_table(sources):
        listed = with_images(LabelSet.build([]), sources[0], split)
        listed = replace(listed, images=listed.images.assign(file=_files(read_table(sources[0], ["image"]))))
    else:
        if split is not None:
            raise InputError("--split needs an image table.")
        if absent := [source for source in sources if not source.exists()]:
            raise InputError(f"There is no image or folder {listing(absent)}.")
        found = (
            file for source in sources for file in (files_under(source, SUFFIXES) if source.is_dir() else [source])
        )
        files = list(dict.fromkeys(str(file.absolute()) for file in found))
        if not files:
            raise InputError(f"There are no images in {listing(sources)}.")
        listed = LabelSet.build([], {"image": distinct_names(files), "file": files})
    return listed.images.assign(in_source=True)
