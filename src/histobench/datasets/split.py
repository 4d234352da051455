"""Seeded, stratified splits that keep each group, and each set of identical patches, in one split."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from histobench.cohort.folds import Folds, column_of, draw_folds, folds_in_column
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


def patch_folds(
    patches: PatchSet, contents: NDArray, folds: int | str, *, preserve: str | None = None, seed: int = 0
) -> Folds:
    """Each patch's fold: one of so many that are drawn, or its value in the column of that name."""
    rows = patches.rows
    patients = rows["group" if patches.has_groups else "id"]
    if isinstance(folds, str):
        return folds_in_column(rows, folds, patients, pd.Series(contents, index=rows.index))
    sites = None if preserve is None else column_of(rows, preserve, "--preserve")
    if sites is not None and (sites == "").any():
        raise InputError(f"--preserve {preserve}: it is empty for {listing(rows['id'][sites == ''], 3)}.")
    units = pd.Series(linked_units(patients, contents), index=rows.index)
    amounts = patches.label_indices()[:, None] == np.arange(len(patches.classes))
    return draw_folds(units, amounts, folds, seed=seed, sites=sites)


def split_data(
    data: str | Path,
    out: str | Path,
    *,
    group_pattern: str | None = None,
    group_column: str | None = None,
    val: float | None = None,
    test: float | None = None,
    keep_test: bool = False,
    seed: int = 0,
    columns: Mapping[str, str] | None = None,
    folds: int | None = None,
    preserve: str | None = None,
) -> Audit:
    """Write a patch table with a new split or with folds, and return its audit.

    Each patient, and each set of copies of a patch, stays on one side. Each side gets its share of every class.

    Args:
        data: A folder of patches, a patch table or a task's name.
        out: The CSV file to write. It must not exist.
        group_pattern: A regular expression that finds the patient in a patch's path.
        group_column: The table's column that names the patient.
        val: The share of the patches for validation. By default 0.15.
        test: The share for testing. By default 0.15.
        keep_test: Leave the data's test split as it is, and out of any folds.
        seed: Another seed gives another split.
        columns: The table's column for a role, such as `{"label": "diagnosis"}`.
        folds: Write a column `fold` with this many folds, in place of a new split.
        preserve: With `folds`, a column such as "site". Each of its values lies in one fold.
    """
    out = Path(out)
    if out.exists():
        raise InputError(f"{out} exists. Runs may depend on it: choose another --out, or delete it first.")
    if folds is not None and (val is not None or test is not None):
        raise InputError("--val and --test do not go with --folds. Training draws validation inside each fold.")
    if folds is None and preserve is not None:
        raise InputError("--preserve goes with --folds.")
    shares = {name: HELD_OUT_SHARE if share is None else share for name, share in (("val", val), ("test", test))}
    if not (min(shares.values()) >= 0 and 0 < shares["val"] + shares["test"] * (not keep_test) < 1 and seed >= 0):
        raise InputError("--val and --test are shares such as 0.15 that add up to less than 1; --seed is 0 or more.")
    patches = load_patches(data, group_pattern=group_pattern, group_column=group_column, columns=columns)
    if keep_test and not {"train", "test"} <= set(patches.splits):
        raise InputError(f"--keep-test needs a train and a test split, which {data} does not have.")
    if keep_test and test is not None:
        patches = patches.with_note("--test has no effect, since --keep-test leaves the test split as it is.")
    pixels = scan(patches.rows["path"].tolist(), keep_pixels=False)
    pixels.refuse_unreadable()
    rows = np.flatnonzero(patches.rows["split"] != "test") if keep_test else np.arange(len(patches))
    if folds is not None:
        chosen = replace(patches, rows=patches.rows.iloc[rows])
        drawn = patch_folds(chosen, pixels.contents[rows], folds, preserve=preserve, seed=seed)
        table = patches.rows.assign(fold=drawn.of_row.reindex(patches.rows.index, fill_value=""))
        patches = replace(patches, rows=table, notes=(*patches.notes, *drawn.notes))
    else:
        if patches.splits != [UNSPLIT] and not keep_test:
            patches = patches.with_note("The data was split already. All of it is pooled and split anew.")
        shares = {name: share for name, share in shares.items() if share and not (keep_test and name == "test")}
        patches = resplit(patches, rows, pixels.contents, {"train": 1 - sum(shares.values())} | shares, seed)
    write_patch_table(out, patches)
    return audit_patches(patches, pixels)
