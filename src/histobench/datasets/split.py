"""Seeded, stratified splits that keep each group, and each set of identical patches, in one split."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TypedDict, Unpack, overload

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from histobench.cohort.folds import Folds, column_of, draw_folds, folds_in_column
from histobench.cohort.splits import UNSPLIT, linked_units, share_out
from histobench.datasets.arrays import Data, Images, open_patches, table_and_pixels
from histobench.datasets.audit import Audit, audit_patches
from histobench.datasets.patches import PatchSet
from histobench.datasets.table import names_files, write_patch_table
from histobench.errors import InputError, counted, listing
from histobench.files.frames import Frame, Values
from histobench.files.tables import column_key
from histobench.notes import Remark
from histobench.progress import log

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
    patches: PatchSet,
    contents: NDArray,
    folds: int | str,
    *,
    preserve: str | None = None,
    seed: int = 0,
    allow_leakage: bool = False,
) -> Folds:
    """Return each patch's fold. `folds` is the number of folds to draw, or the name of a column that holds them."""
    rows = patches.rows
    patients = rows["group" if patches.has_groups else "id"]
    if isinstance(folds, str):
        return folds_in_column(
            rows, folds, patients, pd.Series(contents, index=rows.index), allow_leakage=allow_leakage
        )
    sites = None if preserve is None else column_of(rows, preserve, "--preserve")
    if sites is not None and (sites == "").any():
        raise InputError(f"--preserve {preserve}: it is empty for {listing(rows['id'][sites == ''], 3)}.")
    units = pd.Series(linked_units(patients, contents), index=rows.index)
    amounts = patches.label_indices()[:, None] == np.arange(len(patches.classes))
    return draw_folds(units, amounts, folds, seed=seed, sites=sites)


class _Options(TypedDict, total=False):
    labels: Values | None
    groups: Values | None
    pixels: Images | None
    group_pattern: str | None
    group_column: str | None
    val: float | None
    test: float | None
    keep_test: bool
    seed: int
    columns: Mapping[str, str] | None
    folds: int | None
    preserve: str | None


@overload
def split_data(data: Data, out: None = None, **options: Unpack[_Options]) -> pd.DataFrame: ...
@overload
def split_data(data: Data, out: str | Path, **options: Unpack[_Options]) -> Audit: ...
def split_data(
    data: Data,
    out: str | Path | None = None,
    *,
    labels: Values | None = None,
    groups: Values | None = None,
    pixels: Images | None = None,
    group_pattern: str | None = None,
    group_column: str | None = None,
    val: float | None = None,
    test: float | None = None,
    keep_test: bool = False,
    seed: int = 0,
    columns: Mapping[str, str] | None = None,
    folds: int | None = None,
    preserve: str | None = None,
) -> Audit | pd.DataFrame:
    """Draw a new split or folds. Return the table with its `split` or `fold`, or with `out` write it and audit it.

    Each patient, and each set of copies of a patch, stays on one side. Each side gets its share of every class.

    Args:
        data: A folder of patches, a patch table, a task's name, a DataFrame with `label` and perhaps `path` and
            `patient`, or the patches as a uint8 array of shape (patches, height, width, 3).
        out: The CSV file to write. It must not exist, and the patches must be files.
        labels: With an array, each patch's class.
        groups: With an array, each patch's patient.
        pixels: With a DataFrame, its patches as an array or as PIL images, in place of files.
        group_pattern: A regular expression that finds the patient in a patch's path.
        group_column: The table's column that names the patient.
        val: The share of the patches for validation. By default 0.15.
        test: The share for testing. By default 0.15.
        keep_test: Leave the data's test split as it is, and out of any folds.
        seed: Another seed gives another split.
        columns: The table's column for a role, such as `{"label": "diagnosis"}`.
        folds: Write a column `fold` with this many folds, in place of a new split.
        preserve: With `folds`, a column such as "site". Each of its values lies in one fold.

    Example:
        >>> table = pd.DataFrame({"patient": np.arange(40) // 2, "label": ["normal", "tumour"] * 20})
        >>> split_data(table, val=0.2, test=0.2)["split"].value_counts().sort_index().to_dict()
        {'test': 8, 'train': 24, 'val': 8}
    """
    given, pixels = table_and_pixels(data, pixels, labels=labels, groups=groups)
    if out is not None and given is not None and (pixels is not None or not names_files(Frame.of(given), columns)):
        raise InputError("A patch table lists files, and these patches are none. Leave `out` out to get a DataFrame.")
    if out is not None and Path(out).exists():
        raise InputError(f"{out} exists. Runs may depend on it: choose another --out, or delete it first.")
    if folds is not None and (val is not None or test is not None):
        raise InputError("--val and --test do not go with --folds. Training draws validation inside each fold.")
    if folds is None and preserve is not None:
        raise InputError("--preserve goes with --folds.")
    shares = {name: HELD_OUT_SHARE if share is None else share for name, share in (("val", val), ("test", test))}
    if not (min(shares.values()) >= 0 and 0 < shares["val"] + shares["test"] * (not keep_test) < 1 and seed >= 0):
        raise InputError("--val and --test are shares such as 0.15 that add up to less than 1; --seed is 0 or more.")
    patches, scanned = open_patches(
        data, given, pixels, group_pattern=group_pattern, group_column=group_column, columns=columns
    )
    if keep_test and not {"train", "test"} <= set(patches.splits):
        raise InputError(
            f"--keep-test needs a train and a test split, which {data if given is None else 'the table'} does not have."
        )
    if keep_test and test is not None:
        patches = patches.with_note("--test has no effect, since --keep-test leaves the test split as it is.")
    scanned.refuse_unreadable()
    rows = np.flatnonzero(patches.rows["split"] != "test") if keep_test else np.arange(len(patches))
    if folds is not None:
        chosen = replace(patches, rows=patches.rows.iloc[rows])
        drawn = patch_folds(chosen, scanned.contents[rows], folds, preserve=preserve, seed=seed)
        table = patches.rows.assign(fold=drawn.of_row.reindex(patches.rows.index, fill_value=""))
        patches = replace(patches, rows=table, notes=(*patches.notes, *drawn.notes))
    else:
        if patches.splits != [UNSPLIT] and not keep_test:
            patches = patches.with_note("The data was split already. All of it is pooled and split anew.")
        shares = {name: share for name, share in shares.items() if share and not (keep_test and name == "test")}
        patches = resplit(patches, rows, scanned.contents, {"train": 1 - sum(shares.values())} | shares, seed)
    audit = audit_patches(patches, scanned)
    if out is not None:
        write_patch_table(Path(out), patches)
        return audit
    for note in [*audit.leakage, *audit.warnings, *audit.notes]:
        (log.info if isinstance(note, Remark) else log.warning)(note)
    return _as_table(patches, given, "split" if folds is None else "fold")


def _as_table(patches: PatchSet, given: pd.DataFrame | None, drawn: str) -> pd.DataFrame:
    """The caller's own DataFrame with one more column, or else the rows of a patch table."""
    values = patches.rows[drawn]
    values = values.mask(values == "").astype("Int64") if drawn == "fold" else values
    if given is None:
        given = patches.rows.drop(columns="id").assign(class_index=patches.label_indices())
        given = given.drop(columns="split") if patches.splits == [UNSPLIT] else given
    return given.loc[:, [column_key(str(name)) != drawn for name in given.columns]].assign(**{drawn: values.array})
