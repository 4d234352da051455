"""What is known of a set's images from outside it: an image table, a folder of images, or options."""

import math
import re
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from histobench.errors import InputError, counted, listing
from histobench.files.conventions import split_name
from histobench.files.tables import Table, read_table, write_table
from histobench.labels.formats.sources import files_under
from histobench.labels.model import LabelSet, left_out
from histobench.labels.names import SUFFIXES, parts_of, resolve

CASE_COLUMNS = ("case", "case_id", "patient", "patient_id", "slide", "slide_id")


def known(values: pd.Series) -> pd.Series:
    return values.notna() & (values != "")


def _fill(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    """The rows of `first`, with what it does not know taken from `second`."""
    second = second.reindex(first.index)
    return first.assign(
        **{name: first[name].where(known(first[name]) | ~known(second[name]), second[name]) for name in second}
    )


def facts_in(table: Table) -> dict[str, Any]:
    """The columns of a table that describe an image."""
    facts: dict[str, Any] = {"image": table.text("image")}
    if case := next((name for name in CASE_COLUMNS if name in table), None):
        facts["case"] = table.text(case, allow_empty=True)
    if "mpp" in table:
        facts["mpp"] = table.numbers("mpp", allow_empty=True)
        if (facts["mpp"] <= 0).any():
            raise table.error(table.cells.index[(facts["mpp"] <= 0).argmax()], "mpp must be above 0.")
    return facts


def _split_key(name: str) -> str:
    return split_name(name) or name.casefold()


def _first_file(folder: Path, *places: str) -> str:
    files = (folder / place.replace("\\", "/") for place in places)
    return next((str(file) for file in files if file.is_file()), "")


def _read_image_table(path: Path, split: str | None) -> tuple[pd.DataFrame, list[str], list[str]]:
    """Every image, the names of those in the split, and notes."""
    table = read_table(path, ["image"])
    names = table.text("image")
    if names.empty:
        raise InputError(f"{path} lists no images.")
    if names.duplicated().any():
        line = names.duplicated().idxmax()
        raise table.error(line, f"{names[line]} is listed twice.")
    sizes = ("width", "height", "bounds_x", "bounds_y")
    facts = facts_in(table) | {name: table.numbers(name, allow_empty=True) for name in sizes if name in table}
    elsewhere = table.text("file", allow_empty=True) if "file" in table else names
    facts["file"] = [_first_file(path.parent, *places) for places in zip(names, elsewhere, strict=True)]
    notes = []
    if split is not None:
        splits = table.text("split", allow_empty=True)
        chosen = splits.map(_split_key) == _split_key(split)
        others = listing(name or "none" for name in splits[~chosen].unique())
        names, notes = names[chosen], left_out((~chosen).sum(), "image", f"of another split ({others})")
        if names.empty:
            raise InputError(f"{path} has no split {split}. It has: {listing(splits.unique())}.")
    return LabelSet.build([], pd.DataFrame(facts)).images, names.tolist(), notes


def _with_table(labels: LabelSet, path: Path, split: str | None) -> LabelSet:
    listed, chosen, notes = _read_image_table(path, split)
    found = resolve(labels.images.index, listed.index, source=labels.name, target=path)
    if unlisted := [name for name in labels.points["image"].unique() if name not in found]:
        raise InputError(
            f"{labels.name} has points on {counted(len(unlisted), 'image')} that {path} does not list: "
            f"{listing(unlisted, 3)}. The table has names such as {listed.index[0]}. To work on some of "
            "the images, list them all, and choose with a split column and --split."
        )
    notes += left_out(len(labels.images) - len(found), "image", f"without points that {path.name} does not list")
    labels = labels.on_images(found).renaming_images(found)
    images = _fill(listed, labels.images).assign(in_source=listed.index.isin(labels.images.index))
    return replace(labels, images=images).on_images(chosen).noting(*notes)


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


def with_images(labels: LabelSet, images: Path, split: str | None, *, despite_damage: bool = False) -> LabelSet:
    """A table decides which images there are, and outranks the labels and the files on their facts."""
    from histobench.labels.image_files import slide_facts

    labels = _with_folder(labels, images) if images.is_dir() else _with_table(labels, images, split)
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
    """The case is the pattern's first group, or its whole match, in the image's path or file name."""
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise InputError(f"--case-pattern {pattern} is not a regular expression: {error}.") from error
    cases = []
    for name in labels.images.index:
        match = compiled.search(name) or compiled.search(parts_of(name)[-1])
        if not (case := match and match.group(1 if compiled.groups else 0)):
            raise InputError(f"--case-pattern {pattern} finds no case in the image name {name!r}.")
        cases.append(case)
    return replace(labels, images=labels.images.assign(case=pd.array(cases, dtype=str)))


def write_image_table(labels: LabelSet, path: Path) -> None:
    columns = [name for name in ("case", "width", "height", "mpp") if known(labels.images[name]).any()]
    write_table(path, labels.images[columns].convert_dtypes().reset_index())
