"""Find the patches that were voted on or predicted in a patch table."""

import re
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from histobench.errors import InputError, counted, listing
from histobench.files.tables import read_table
from histobench.labels.model import left_out
from histobench.labels.names import resolve


def same_patches(paths: Iterable[str], known: Iterable[str], *, source: object, target: object) -> dict[str, str]:
    """Find each patch among the known ones, as `resolve` does.

    Leading `..` are ignored, since they depend on the folder that a table is in.
    """
    ours, theirs = ({re.sub(r"^(\.\.[/\\])+", "", path): path for path in side} for side in (paths, known))
    return {ours[path]: theirs[other] for path, other in resolve(ours, theirs, source=source, target=target).items()}


def rows_of_patches(wanted: pd.Series, source: str, patches: Path) -> tuple[pd.DataFrame, list[str]]:
    """Return a patch table's row for each of the paths `wanted`, which `source` names, and a note on its other rows."""
    listed = read_table(patches, ["path"])
    paths = listed.text("path")
    if paths.duplicated().any():
        raise listed.error(paths.duplicated().idxmax(), f"{paths[paths.duplicated()].iloc[0]} is listed twice.")
    found = same_patches(wanted, paths, source=source, target=patches)
    if absent := [path for path in wanted if path not in found]:
        raise InputError(f"{patches} does not list {counted(len(absent), 'patch')} of {source}: {listing(absent, 3)}.")
    rows = listed.cells.set_axis(paths).loc[wanted.map(found)].reset_index(drop=True)
    unvoted = left_out(len(listed) - len(rows), "patch", f"of {patches.name} with no row in {source}")
    return rows.rename(columns={paths.name: "path"}), unvoted
