"""Existing labels to read again: a patch table, a ranked list of suspects, or a detector study's second-look list."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from histobench.cohort.splits import split_key
from histobench.datasets.load import load_patches
from histobench.errors import InputError, counted, listing
from histobench.files.columns import names_in_header
from histobench.files.documents import read_record
from histobench.files.tables import read_table
from histobench.images.patch import read_patch
from histobench.labels.alignment import Distance, positions
from histobench.labels.model import HARD_NEGATIVE, LabelSet
from histobench.labels.second_look import DOUBTED, ranked_cells
from histobench.progress import progress
from histobench.review.images import MAX_IMAGES, require_files
from histobench.review.settings import CELL, MAX_CLASSES, PATCH, check_range
from histobench.runs.detector import stored_images, stored_points
from histobench.runs.patch_lists import CONTROL, PLAIN, RANKING, SUSPECT, whole_rows
from histobench.stats.matching import match_points, near_pairs

SUSPECTS_READ = 100


@dataclass(frozen=True)
class Listed:
    """A table of labels, and those of its rows that are to be read.

    Attributes:
        unit: Whether a row is a patch or a cell.
        classes: The classes that readers choose from.
        rows: The whole table, in its own order. A cell that the labels lack has an empty label.
        chosen: By the index of `rows`: the `given` class, `read_as`, and the cell's `image`, `x` and `y`.
        images: Their images, as in a `LabelSet`.
        notes: What was chosen.
    """

    unit: str
    classes: list[str]
    rows: pd.DataFrame
    chosen: pd.DataFrame
    images: pd.DataFrame
    notes: list[str]


@dataclass(frozen=True)
class Choice:
    """How many rows to read. `controls` is their number for each suspect."""

    limit: int | None
    controls: float | None
    seed: int

    def __post_init__(self) -> None:
        check_range("--limit", 1 if self.limit is None else self.limit, 1, MAX_IMAGES)
        check_range("--seed", self.seed, 0, 2**32 - 1)
        if self.controls is not None and not 0 <= self.controls <= 10:
            raise InputError("--controls is the number of controls for each suspect, from 0 to 10.")


def unit_of(table: Path, columns: Mapping[str, str] | None) -> str | None:
    """Whether a table lists patches or cells to read again. None for an image table."""
    header = names_in_header(table) if table.is_file() else set()
    if {"label_set", "kind", "image", "x", "y", "score"} <= header:
        return CELL
    named = set(columns or ())
    of_images = "image" in header | named and "suspect_rank" not in header and "path" not in named
    return PATCH if {"path", "label"} <= header | named and not of_images else None


def with_controls(given: pd.Series, suspects: pd.Index, others: pd.Index, choice: Choice) -> tuple[pd.Series, list]:
    """Choose the rows to read: each given class's top suspects, and random controls from `others`. Also return notes.

    Controls fill every class up to the same number. So all given classes are equally frequent, and a patch's look does
    not reveal why it is shown.
    """
    if suspects.empty:
        raise InputError("The list has no suspect here, so there is nothing to read.")
    classes, rng = sorted(given[suspects.union(others)].unique()), np.random.default_rng(choice.seed)
    limit, ratio = choice.limit or SUSPECTS_READ, 1 if choice.controls is None else choice.controls
    place = given[suspects].groupby(given[suspects]).cumcount().sort_values(kind="stable")
    taken = place.index[place < math.ceil(limit / len(classes))][:limit]
    counts = given[taken].value_counts().reindex(classes, fill_value=0)
    wanted = math.ceil(counts.max() * (1 + ratio)) - counts if ratio else counts * 0
    drawn = {name: rng.permutation(others[given[others] == name])[: wanted[name]] for name in classes}
    controls = np.concatenate(list(drawn.values()))
    notes = [
        f"To be read: {len(taken):,} of {counted(len(suspects), 'suspect')} (--limit), and "
        f"{counted(len(controls), 'control')}. Whoever has seen the list is not blind to it."
    ]
    if not ratio:
        notes.append("With no controls, a reader who knows that all are suspects can guess the given labels.")
    elif short := [name for name in classes if len(drawn[name]) < wanted[name]]:
        notes.append(f"There are too few controls of {listing(short)}, so the mix of classes may hint at the list.")
    return pd.concat([pd.Series(SUSPECT, taken), pd.Series(CONTROL, controls)]).sort_index(), notes


def listed_patches(
    table: Path, choice: Choice, split: str | None, mpp: float | None, columns: Mapping[str, str] | None
) -> Listed:
    """Choose the patches to read from a patch table or a ranked list of suspects.

    Each becomes an image with one cell, under a neutral name, since paths often reveal the class.
    """
    patches = load_patches(table, columns=columns)
    rows = whole_rows(patches, columns)
    if not 2 <= len(patches.classes) <= MAX_CLASSES:
        raise InputError(f"A read takes 2 to {MAX_CLASSES} classes, and {table} has {len(patches.classes)}.")
    wanted = rows.index if split is None else rows.index[patches.rows["split"] == split_key(split)]
    if wanted.empty:
        raise InputError(f"{table} has no {split} split. It has: {listing(patches.splits)}.")
    if {"suspect_rank", "suspected", "source_row"} <= set(rows):
        cells = read_table(table, ["suspect_rank", "source_row"])
        rank, source_row = (pd.Series(cells.numbers(name)) for name in ("suspect_rank", "source_row"))
        suspected, ranked = rows["suspected"].str.casefold(), rank[wanted].sort_values(kind="stable").index
        if unclear := sorted(set(suspected) - {"true", "false"}):
            raise InputError(f"{table}: suspected is True or False, not {listing(unclear)}.")
        is_suspect = (suspected[ranked] == "true").to_numpy()
        read_as, notes = with_controls(rows["label"], ranked[is_suspect], ranked[~is_suspect], choice)
        rows = rows.loc[source_row.sort_values(kind="stable").index].drop(columns=list(RANKING), errors="ignore")
    elif choice.controls is not None:
        raise InputError(f"--controls goes with a list from `labels suspects`, and {table} is a plain patch table.")
    else:
        drawn = np.random.default_rng(choice.seed).permutation(wanted)[: choice.limit]
        read_as = pd.Series(PLAIN, drawn)
        notes = [f"To be read: {len(drawn):,} of {counted(len(wanted), 'patch')}, at random."] * bool(choice.limit)
    if len(read_as) > MAX_IMAGES:
        raise InputError(f"{len(read_as):,} patches are too many to read. Choose at most {MAX_IMAGES:,} with --limit.")
    # Names and reading orders start from this order, so that undoing a shuffle leads to no class folder and no rank.
    order = sorted(read_as.index, key=lambda row: hashlib.sha256(patches.rows["id"][row].encode()).digest())
    files, names = rows["path"][order], [f"patch {n}" for n in range(1, len(order) + 1)]
    sizes = np.array([read_patch(file).shape[:2] for file in progress(files, what="Opening", unit="patches")])
    facts = {"file": files.to_numpy(), "width": sizes[:, 1], "height": sizes[:, 0], "mpp": mpp or np.nan}
    cases = rows["group"][order].to_numpy() if "group" in rows else names
    images = pd.DataFrame(facts | {"case": cases, "bounds_x": 0, "bounds_y": 0}, index=names)
    places = {"image": names, "x": sizes[:, 1] / 2, "y": sizes[:, 0] / 2}
    chosen = pd.DataFrame(places, index=order).assign(given=rows["label"], read_as=read_as)
    return Listed(PATCH, list(patches.classes), rows, chosen, images, [*patches.notes, *notes])


def listed_cells(table: Path, choice: Choice, label_set: str | None) -> Listed:
    """Choose the cells to read from a study's second-look list.

    The controls are the label set's other cells and its hard negatives. Where the set has no cell, the given class is
    taken to be hard negative.
    """
    cells = read_table(table, ["label_set", "kind", "image", "x", "y", "score"])
    study = table.parent / (cells.text("study").iloc[0] if "study" in cells and len(cells) else "")
    if not (study / "study.json").is_file():
        raise InputError(
            f"There is no study in {study}. Give the list where it was written, for its images and labels."
        )
    manifest = read_record(study / "study.json")
    sets, sought, radius = manifest["label_sets"], manifest["label"], Distance.parse(manifest["radius"])
    if (name := label_set or (next(iter(sets)) if len(sets) == 1 else None)) not in sets:
        raise InputError(f"Choose the labels to correct with --label-set: {listing(sets)}.")
    known = stored_images(study / manifest["images"])
    labels = stored_points(study / sets[name], known, str(name))
    listed = cells.cells.assign(**{key: cells.numbers(key) for key in ("x", "y", "score")})
    listed = ranked_cells(listed[listed["label_set"] == name]).reset_index(drop=True)
    if strangers := sorted(set(listed["image"]) - set(known["image"])):
        raise InputError(f"{table} names images that the study does not have: {listing(strangers, 3)}.")
    at, own = positions(LabelSet.build(listed, known), radius.unit), positions(labels, radius.unit)
    is_sought, doubted = (labels.points["label"] == sought).to_numpy(), (listed["kind"] == DOUBTED).to_numpy()
    row_of = np.full(len(listed), -1)
    for kind, among in ((doubted, is_sought), (~doubted, ~is_sought)):
        pairs = match_points(at[kind], own[among], radius.value)
        row_of[np.flatnonzero(kind)[pairs.a]] = np.flatnonzero(among)[pairs.b]
    if (doubted & (row_of < 0)).any():
        raise InputError(f"{table} doubts cells that {name} does not have. Write the list again.")
    added = listed.loc[row_of < 0, ["image", "x", "y"]].assign(label="")
    row_of[row_of < 0] = len(own) + np.arange(len(added))
    rows = pd.concat([labels.points[["image", "x", "y", "label"]], added], ignore_index=True)
    rows = rows.assign(case=rows["image"].map(labels.images["case"]))
    in_folds = labels.points["image"].isin(known["image"][known["split"] != "test"])
    unlisted = ~np.isin(np.arange(len(own)), near_pairs(own, at, radius.value).a)
    others = labels.points.index[in_folds & unlisted & labels.points["label"].isin([sought, HARD_NEGATIVE])]
    given = rows["label"].where(rows["label"] == sought, HARD_NEGATIVE)
    read_as, notes = with_controls(given, pd.Index(row_of), others, choice)
    chosen = rows.loc[read_as.index, ["image", "x", "y"]].assign(given=given, read_as=read_as)
    images = labels.images.loc[sorted(set(chosen["image"]))].assign(bounds_x=0, bounds_y=0)
    require_files(images)
    return Listed(CELL, [sought, HARD_NEGATIVE], rows, chosen.sort_values(["image", "y", "x"]), images, notes)
