"""Which patient or slide each patch comes from."""

import re
from dataclasses import replace

import pandas as pd

from histobench.datasets.patches import PatchSet
from histobench.errors import InputError, counted, listing
from histobench.files.conventions import in_one_spelling, patients_behind, tcga_patients


def with_groups(patches: PatchSet, pattern: str | None, *, as_given: bool = False) -> PatchSet:
    """From the pattern, or else the table, or else TCGA names. `as_given` says that the user chose the column."""
    if pattern is not None:
        patches = replace(patches, rows=patches.rows.assign(group=_from_pattern(patches.rows["id"], pattern)))
    elif not patches.has_groups:
        return _from_tcga_names(patches)
    if (patients := patients_behind(patches.rows["group"], patches.rows["id"])) is not None:
        note = "Some TCGA patients have several groups, such as slides. Each patient is taken as one group."
        if as_given or pattern is not None:
            patches = patches.with_note("Some TCGA patients have several of these groups, which can hide leakage.")
        else:
            patches = replace(patches, rows=patches.rows.assign(group=patients)).with_note(note)
    groups, notes = in_one_spelling(patches.rows["group"], "Groups")
    return replace(patches, rows=patches.rows.assign(group=groups), notes=(*patches.notes, *notes))


def _file_names(ids: pd.Series) -> pd.Series:
    return ids.str.replace(r"^.*/", "", regex=True)


def _from_pattern(ids: pd.Series, pattern: str) -> list[str]:
    """Search the file names or, if that leaves a patch without a group, the whole paths."""
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise InputError(f"The group pattern {pattern} is not a regular expression: {error}.") from error
    for texts in (_file_names(ids), ids):
        matches = map(compiled.search, texts)
        groups = [(match[min(compiled.groups, 1)] or "") if match else "" for match in matches]
        if all(groups):
            return groups
    missed = [name for name, group in zip(ids, groups, strict=True) if not group]
    raise InputError(
        f"The group pattern {pattern} finds nothing in {len(missed):,} of {counted(len(ids), 'path')}: "
        f"{listing(missed, 3)}."
    )


def _from_tcga_names(patches: PatchSet) -> PatchSet:
    ids = patches.rows["id"]
    found = tcga_patients(ids)
    unnamed = int(found.isna().sum())
    if unnamed == len(ids):
        return patches
    rows = patches.rows.assign(group=found.fillna(ids))
    if "site" not in rows:
        rows["site"] = found.fillna("").str[5:7]
    patches = replace(patches, rows=rows)
    if unnamed:
        return patches.with_note(
            f"Groups are TCGA patients, but {counted(unnamed, 'path')} name none. Each counts as a group of its "
            "own, which hides leakage among them and narrows the intervals. Give a group column or pattern."
        )
    return patches.with_note("Groups are the TCGA patients named in the paths.")
