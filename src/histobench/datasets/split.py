"""Seeded, stratified splits that keep each group, and each set of identical patches, in one split."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from histobench.cohort.splits import UNSPLIT, linked_units, share_out
from histobench.datasets.audit import Audit, audit_patches
from histobench.datasets.load import load_patches
from histobench.datasets.patches import PatchSet
from histobench.datasets.pixels import scan
from histobench.datasets.table import write_patch_table
from histobench.errors import InputError, counted, listing

HELD_OUT_SHARE = 0.15
_SHARE_TOLERANCE = 0.1


def resplit(patches: PatchSet, rows: NDArray, contents: NDArray, shares: dict[str, float], seed: int) -> PatchSet:
    """Divide the given rows among the splits in `shares`, of which the first is trained on."""
    chosen = patches.rows.iloc[rows]
    units = linked_units(chosen["group" if patches.has_groups else "path"], contents[rows])
    noun = "group" if patches.has_groups else "distinct patch"
    if units.max() + 1 < len(shares):
        linked = " (groups that share identical pixels count as one)" if patches.has_groups else ""
        raise InputError(
            f"{listing(shares)} need at least {len(shares)} {noun}s to share none, but there "
            f"{'is' if units.max() == 0 else 'are'} only {units.max() + 1}{linked}. Check what the groups are, "
            "or add data from more patients."
        )
    labels, classes = pd.factorize(chosen["label"], sort=True)
    names = np.array(list(shares), dtype=object)
    splits = names[share_out(units, labels[:, None] == np.arange(len(classes)), list(shares.values()), seed)]
    table = patches.rows.copy()
    table.loc[chosen.index, "split"] = splits
    patches = replace(patches, rows=table)
    for k, name in enumerate(classes):
        if lacking := [split for split in shares if split not in splits[labels == k]]:
            spread = len(np.unique(units[labels == k]))
            why = "no split by group can" if spread < len(shares) else "no split by group was found that would"
            patches = patches.with_note(
                f"{name} is missing from {' and '.join(lacking)}: it occurs in {counted(spread, noun)} only, "
                f"and {why} have every class everywhere."
            )
    reached = {split: float(np.mean(splits == split)) for split in shares}
    if any(abs(reached[split] - share) > _SHARE_TOLERANCE for split, share in shares.items()):
        got = ", ".join(f"{split} {share:.0%}" for split, share in reached.items())
        patches = patches.with_note(f"The groups are too few or too unequal for the shares asked for: {got}.")
    return patches


def with_validation(patches: PatchSet, contents: NDArray) -> PatchSet:
    """Hold part of train out if there is no val split. The seed is fixed, so that runs stay comparable."""
    if "val" in patches.splits:
        return patches
    shares = {"train": 1 - HELD_OUT_SHARE, "val": HELD_OUT_SHARE}
    by = "group" if patches.has_groups else "patch"
    note = f"There is no val split, so about {HELD_OUT_SHARE:.0%} of train is held out for it, by {by}."
    return resplit(patches.with_note(note), patches.indices("train"), contents, shares, seed=0)


def split_data(
    data: str | Path,
    out: str | Path,
    *,
    group_pattern: str | None = None,
    group_column: str | None = None,
    val: float = HELD_OUT_SHARE,
    test: float | None = None,
    keep_test: bool = False,
    seed: int = 0,
    columns: Mapping[str, str] | None = None,
) -> Audit:
    """Write a patch table with a new split, and return its audit. `keep_test` leaves the test split as it is."""
    out = Path(out)
    if out.exists():
        raise InputError(f"{out} exists. Runs may depend on it: choose another --out, or delete it first.")
    unused, test = keep_test and test is not None, HELD_OUT_SHARE if test is None else test
    shares = {"val": val, "test": 0 if keep_test else test}
    if not (val >= 0 and test >= 0 and 0 < sum(shares.values()) < 1 and seed >= 0):
        raise InputError("--val and --test are shares such as 0.15 that add up to less than 1; --seed is 0 or more.")
    patches = load_patches(data, group_pattern=group_pattern, group_column=group_column, columns=columns)
    if unused:
        patches = patches.with_note("--test has no effect, since --keep-test leaves the test split as it is.")
    if keep_test and not {"train", "test"} <= set(patches.splits):
        raise InputError(f"--keep-test needs a train and a test split, which {data} does not have.")
    pixels = scan(patches.rows["path"].tolist(), keep_pixels=False)
    pixels.refuse_unreadable()
    if patches.splits != [UNSPLIT] and not keep_test:
        patches = patches.with_note("The data was split already. All of it is pooled and split anew.")
    rows = np.flatnonzero(patches.rows["split"] != "test") if keep_test else np.arange(len(patches))
    shares = {"train": 1 - sum(shares.values())} | {name: share for name, share in shares.items() if share}
    patches = resplit(patches, rows, pixels.contents, shares, seed)
    write_patch_table(out, patches)
    return audit_patches(patches, pixels)
