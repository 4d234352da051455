"""The patch table: `path,label,split`, with paths relative to the table."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path

import pandas as pd

from histobench.cohort.patients import from_pattern, stated_for_patches
from histobench.cohort.splits import UNSPLIT, splits_in
from histobench.datasets.patches import PatchSet, class_order
from histobench.errors import InputError, listing
from histobench.files.columns import names_in_header, read_columns
from histobench.files.frames import Frame, TableSource
from histobench.files.tables import Table, column_key, write_table
from histobench.images.patch import array_row
from histobench.images.rgb import is_image_name

ROLES = ("path", "label", "split", "group", "patient", "case", "site", "fold")
_OTHER_NAMES = {
    "path": (
        "file_path",
        "filepath",
        "image_path",
        "file",
        "filename",
        "file_name",
        "image",
        "image_name",
        "image_id",
        "id",
    ),
    "label": ("class", "class_name", "target", "category"),
}
_SPELLED_AS_WE_DO = ("site", "fold", "votes", "agreement")
_OUR_OWN = ("id", "path", "label", "split", "group", "class_index", "digest", "content")


def names_files(frame: Frame, columns: Mapping[str, str] | None) -> bool:
    """Whether a DataFrame says where its patches are. A bare id is a file's name only if the user says so."""
    return bool({"path", *_OTHER_NAMES["path"]} - {"id", "image_id"} & {*names_in_header(frame), *(columns or {})})


def read_patch_table(
    path: TableSource,
    group_column: str | None = None,
    group_pattern: str | None = None,
    columns: Mapping[str, str] | None = None,
    *,
    on_disk: bool = True,
) -> PatchSet:
    """Read a patch table: the patches with their groups, and its other columns as text.

    A DataFrame's paths start from the working directory. Unless its patches are `on_disk`, it needs none.
    """
    if isinstance(path, Frame) and not {"path", *_OTHER_NAMES["path"]} & {*names_in_header(path), *(columns or {})}:
        names = path.index if path.index.is_unique else range(len(path.index))
        path = replace(path, cells=path.cells.assign(path=[f"index {name}" for name in names]))
    table = read_columns(path, ["path", "label"], columns, roles=ROLES, other_names=_OTHER_NAMES)
    if not len(table):
        raise InputError(f"{path} has a header and no patches.")
    if (group_column or group_pattern) and {"group", "patient", "case"} & set(table.roles):
        raise InputError("--column names the groups, and so does --group-column or --group-pattern. Give one of them.")
    ids = table.text("path").str.replace("\\", "/")
    splits = splits_in(table)
    own = {
        "id": ids,
        "path": _files(table, ids) if on_disk else ids,
        "label": _labels(table),
        "split": UNSPLIT if splits is None else splits,
    }
    others = table.cells.loc[:, ~table.cells.columns.duplicated()]
    others = others[[name for name in others if column_key(name) not in _OUR_OWN + _SPELLED_AS_WE_DO]]
    own |= {name: table.text(name, allow_empty=True) for name in _SPELLED_AS_WE_DO if name in table}
    rows = pd.DataFrame(own, dtype=object)
    repeated = rows.duplicated(["path", "split"])
    if repeated.any():
        raise table.error(repeated.idxmax(), f"{ids[repeated.idxmax()]} is listed twice.")
    stated = (
        stated_for_patches(table, group_column) if group_pattern is None else from_pattern(ids, group_pattern, "group")
    )
    patches = PatchSet(table.path, rows, _classes(table), table.notes).with_groups(stated)
    return replace(patches, rows=patches.rows.join(others).reset_index(drop=True))


def _files(table: Table, ids: pd.Series) -> list[str]:
    """Return each patch's absolute path.

    Paths are relative to the table. Bare ids, as Kaggle's tables have, are looked up in the folders beside it.
    """
    folder = table.path.parent.resolve()
    paths = [os.path.normpath(os.path.join(folder, name)) for name in ids]  # noqa: PTH118 (speed)
    if any(Path(array_row(path)[0]).is_file() for path in paths[:: max(1, len(paths) // 100)]):
        return paths
    beside = defaultdict(set)
    for file in chain(folder.glob("*"), folder.glob("*/*")):
        if is_image_name(file.name):
            for name in (file.name, file.stem, f"{file.parent.name}/{file.stem}"):
                beside[name].add(str(file))
    for line, name in ids.items():
        if len(beside[name]) > 1:
            raise table.error(line, f"{name} could be {listing(sorted(beside[name]), 3)}. Give more of its path.")
    return [next(iter(beside[name]), path) for name, path in zip(ids, paths, strict=True)]


def _labels(table: Table) -> pd.Series:
    """Read the labels. Where a data frame has saved some of the class `1` as `1.0`, they become one class."""
    written = table.text("label")
    spellings = set(written.unique())
    whole = {label: re.sub(r"^(\d+)\.0+$", r"\1", label) for label in spellings}
    return written.map({label: short if short in spellings else label for label, short in whole.items()})


def _classes(table: Table) -> tuple[str, ...]:
    labels = _labels(table)
    if "class_index" not in table:
        return class_order(labels.unique(), table.path.parent if table.index is None else None)
    pairs = pd.DataFrame({"label": labels, "position": table.numbers("class_index")}).drop_duplicates()
    clashing = pairs["label"].duplicated() | pairs["position"].duplicated()
    if clashing.any():
        raise table.error(clashing.idxmax(), "label and class_index do not pair up as in the rows above.")
    return tuple(pairs.sort_values("position")["label"])


def table_rows(patches: PatchSet) -> pd.DataFrame:
    """The rows of a patch table. Its `class_index` keeps the order of the classes, and with it which is positive."""
    rows = patches.rows.drop(columns="id").assign(class_index=patches.label_indices())
    return rows.drop(columns="split") if patches.splits == [UNSPLIT] else rows


def write_rows(path: Path, rows: pd.DataFrame) -> None:
    """Write rows from `table_rows` as a patch table, with paths relative to it."""
    folder = path.parent.resolve()
    write_table(path, rows.assign(path=[os.path.relpath(file, folder).replace(os.sep, "/") for file in rows["path"]]))


def write_patch_table(path: Path, patches: PatchSet) -> None:
    write_rows(path, table_rows(patches))
