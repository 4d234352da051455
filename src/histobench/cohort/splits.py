"""Splits: their names, and drawing them so that no patient and no copy of an image is in two."""

import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from histobench.errors import InputError, listing
from histobench.files.tables import Table

SPLITS = ("train", "val", "test")
UNSPLIT = "all"
_SPELLINGS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
_MISSING_FROM_FIRST = 1000.0  # a class that training never sees is the worst outcome
_EMPTY_SPLIT = 10_000.0
_MISSING = 10.0
_SEARCHED_GROUPS = 3000
_MAX_ROUNDS = 20


def split_key(written: str) -> str:
    """The form in which splits are compared: `Train` is train, and `valid` and `validation` are val."""
    key = unicodedata.normalize("NFKC", written).strip().casefold().rstrip(".")
    return _SPELLINGS.get(key, key)


def split_name(written: str) -> str | None:
    """Train, val or test in any of their spellings, and None for any other word."""
    return key if (key := split_key(written)) in SPLITS else None


def splits_in(table: Table) -> pd.Series | None:
    """Each row's split, unless the table has no such column or leaves it empty."""
    if "split" not in table or (table.text("split", allow_empty=True) == "").all():
        return None
    written = table.text("split")
    splits = written.map({name: split_name(name) for name in written.unique()})
    if splits.isna().any():
        line = splits.isna().idxmax()
        raise table.error(line, f"the split is {written[line]}, not train, val or test.")
    return splits


def rows_of_split(table: Table, split: str) -> pd.Series:
    """Which rows are of this split. It may have any name, such as `external`."""
    if "split" not in table:
        raise InputError(
            f"--split {split} needs a column named split, and {table.path} has: {listing(table.cells.columns, 20)}. "
            "Name it with --column split=NAME, or leave --split out to use every row."
        )
    written = table.text("split", allow_empty=True)
    chosen = written.map(split_key) == split_key(split)
    if not chosen.any():
        raise InputError(f"{table.path} has no split {split}. It has: {listing(written.unique())}.")
    return chosen


def linked_units(patients: ArrayLike, contents: ArrayLike) -> NDArray[np.intp]:
    """Number the sets of rows that must stay together: those linked by a patient or by being copies of one image."""
    owners = pd.factorize(np.asarray(patients), sort=True)[0]
    images = pd.factorize(np.asarray(contents))[0] + owners.max() + 1
    links = sparse.coo_array((np.ones(len(owners)), (owners, images)), shape=(images.max() + 1,) * 2)
    return pd.factorize(connected_components(links, directed=False)[1][owners], sort=True)[0]


def share_out(units: NDArray[np.intp], amounts: NDArray, shares: Sequence[float], seed: int) -> NDArray[np.intp]:
    """Give each row the index of its part, so that each part gets its share of every column of `amounts`.

    Args:
        units: Each row's number from `linked_units`. A unit is never divided.
        amounts: A row for each row, such as a 1 in the column of a patch's class, or an image's number of cells.
        shares: The wanted size of each part. They add up to 1, and the first part is the one trained on.
        seed: Another seed gives another division.
    """
    counts = np.column_stack([np.bincount(units, weights=column) for column in amounts.T])
    return allocate(counts[:, counts.any(axis=0)], np.array(shares), np.random.default_rng(seed))[units]


def allocate(counts: NDArray, shares: NDArray, rng: np.random.Generator) -> NDArray[np.intp]:
    """Give each group (a row of patch counts per class) the index of its split.

    Groups are dealt at random, and then moved one at a time while that helps. Few groups can trap such a
    search, so it starts again several times.
    """
    portions = counts / counts.sum(axis=0)
    restarts = int(np.clip(600 // len(counts), 1, 40))
    attempts = [_improve(portions, _deal(portions, shares, rng), shares, rng) for _ in range(restarts)]
    return min(attempts, key=lambda attempt: attempt[0])[1]


def _deal(portions: NDArray, shares: NDArray, rng: np.random.Generator) -> NDArray[np.intp]:
    """Make a first, random split: for each class, shuffle the groups that it dominates and cut them at the shares."""
    chosen = np.empty(len(portions), dtype=np.intp)
    dominant = portions.argmax(axis=1)
    for label in np.unique(dominant):
        members = rng.permutation(np.flatnonzero(dominant == label))
        sizes = portions[members, label]
        position = (sizes.cumsum() - sizes * rng.random()) / sizes.sum()
        chosen[members] = np.searchsorted(shares.cumsum()[:-1], position)
    return chosen


def _cost(held: NDArray, shares: NDArray) -> NDArray:
    """Score a split, lower being better: its distance from the shares, plus penalties for missing classes.

    `held` has the shape (..., splits, classes), and gives the portion of each class that each split holds.
    """
    missing = held < 1e-10
    return (
        ((held - shares[:, None]) ** 2 / shares[:, None]).mean(axis=-1).sum(axis=-1)
        + _MISSING * missing.sum(axis=(-2, -1))
        + _MISSING_FROM_FIRST * missing[..., 0, :].sum(axis=-1)
        + _EMPTY_SPLIT * held.shape[-1] * missing.all(axis=-1).sum(axis=-1)
    )


def _improve(
    portions: NDArray, chosen: NDArray[np.intp], shares: NDArray, rng: np.random.Generator
) -> tuple[float, NDArray[np.intp]]:
    one_hot = np.eye(len(shares))
    held = one_hot[chosen].T @ portions
    # Groups that hold much of some class come first, so that a rare class is placed among many groups too.
    candidates = np.argsort(-portions.max(axis=1), kind="stable")[:_SEARCHED_GROUPS]
    for _ in range(_MAX_ROUNDS):
        before = chosen.copy()
        for group in rng.permutation(candidates):
            options = held + (one_hot - one_hot[chosen[group]])[:, :, None] * portions[group]
            costs = _cost(options, shares)
            if costs.min() < costs[chosen[group]] - 1e-12:
                chosen[group] = costs.argmin()
                held = options[chosen[group]]
        if (chosen == before).all():
            break
    return float(_cost(held, shares)), chosen
