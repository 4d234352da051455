"""The patch table: `path,label,split`, with paths relative to the table."""

import os
from pathlib import Path

import pandas as pd

from histobench.datasets.patches import UNSPLIT, PatchSet, class_order
from histobench.errors import InputError
from histobench.files.conventions import find_group_column, splits_in
from histobench.files.tables import Table, read_table, write_table


def read_patch_table(path: Path, group_column: str | None = None) -> PatchSet:
    table = read_table(path, ["path", "label"])
    if not len(table):
        raise InputError(f"{path} has a header and no patches.")
    ids = table.text("path").str.replace("\\", "/")
    folder = path.parent.resolve()
    paths = [os.path.normpath(os.path.join(folder, name)) for name in ids]  # noqa: PTH118 (speed)
    columns = {"id": ids, "path": paths, "label": table.text("label"), "split": splits_in(table)}
    if columns["split"] is None:
        columns["split"] = UNSPLIT
    notes = []
    if column := group_column or find_group_column(table):
        columns["group"] = table.text(column)
        if column not in ("group", group_column):
            notes.append(f"The column {column} is taken as the group.")
    for optional in ("site", "votes", "agreement"):
        if optional in table:
            columns[optional] = table.text(optional, allow_empty=True)
    rows = pd.DataFrame(columns, dtype=object)
    repeated = rows.duplicated(["path", "split"])
    if repeated.any():
        raise table.error(repeated.idxmax(), f"{ids[repeated.idxmax()]} is listed twice.")
    return PatchSet(path, rows.reset_index(drop=True), _classes(table), tuple(notes))


def _classes(table: Table) -> tuple[str, ...]:
    labels = table.text("label")
    if "class_index" not in table:
        return class_order(labels.unique(), table.path.parent)
    pairs = pd.DataFrame({"label": labels, "position": table.numbers("class_index")}).drop_duplicates()
    clashing = pairs["label"].duplicated() | pairs["position"].duplicated()
    if clashing.any():
        raise table.error(clashing.idxmax(), "label and class_index do not pair up as in the rows above.")
    return tuple(pairs.sort_values("position")["label"])


def write_patch_table(path: Path, patches: PatchSet) -> None:
    """`class_index` carries the order of the classes, and with it which one is positive."""
    folder = path.parent.resolve()
    rows = patches.rows.drop(columns="id").assign(class_index=patches.label_indices())
    rows["path"] = [os.path.relpath(patch, folder).replace(os.sep, "/") for patch in rows["path"]]
    write_table(path, rows)
