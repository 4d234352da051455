"""Vote tables: a row per cell or patch with a column per reader, or a row per vote with a `reader` column."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from histobench.cohort.patients import finest_column, level_of
from histobench.errors import InputError, counted, listing
from histobench.files.conventions import without_point_zero
from histobench.files.frames import TableSource
from histobench.files.tables import Table, column_key, first_rows
from histobench.labels.classes import canonical
from histobench.labels.formats.options import ReadOptions
from histobench.labels.formats.points_csv import images_in
from histobench.labels.formats.sources import open_table
from histobench.labels.model import NO_IMAGE, UNCLASSIFIED, LabelSet, left_out
from histobench.notes import Remark
from histobench.stats.assignment import Indices

READER = ("reader", "rater", "observer", "annotator", "pathologist", "expert", "person")
_VOTE = ("vote", "label", "class", "call", "rating")
_CELL = ("cell", "cell_id", "id", "item", "item_id", "object", "object_id", "point", "uid")
_SETTLED = ("label", "truth", "consensus")
_REMARKS = ("comment", "comments", "note", "notes", "remark", "remarks")
_PATH = ("path", "file_path", "filepath", "image_path", "file", "filename", "file_name")
_NOT_READERS = {*_CELL, *_SETTLED, *_REMARKS, *_PATH, "image", "x", "y", "score", "mpp", "split", "site", "fold"}
_READER_COLUMN = re.compile(rf"({'|'.join(READER)}|vote)([._]\S+|\d+)")
_NO_VOTE = {"", "na", "n/a", "#n/a", "nan", "null", "-", "?"}


def is_vote_header(keys: list[str]) -> bool:
    a_row_per_vote = any(key in keys for key in READER) and any(key in keys for key in _VOTE)
    return a_row_per_vote or sum(bool(_READER_COLUMN.fullmatch(key)) for key in keys) > 1


def has_cells_without_positions(keys: list[str]) -> bool:
    """Such a table can only be of votes, whatever its readers are called."""
    return "cell" in keys and not any(re.search(r"(^|_)[xy]($|_)", key) for key in keys)


def _width(row: list[str]) -> int:
    return max((place for place, cell in enumerate(row, 1) if cell), default=0)


def _open(path: TableSource, options: ReadOptions) -> Table:
    """Readers may have any names. Then the header is the first row that is as wide as the table."""
    chosen, rows = {column_key(name) for name in options.readers}, first_rows(path)
    widest = max([2, *map(_width, rows)])

    def is_known(keys: list[str]) -> bool:
        return is_vote_header(keys) or (len(chosen.intersection(keys)) > 1)

    def is_widest(keys: list[str]) -> bool:
        return _width(keys) >= widest and all(keys[1:widest])

    has_known = any(is_known([column_key(cell) for cell in row]) for row in rows)
    return open_table(path, options, ["of two or more readers"], is_known if has_known else is_widest)


def _first_of(table: Table, names: tuple[str, ...]) -> str | None:
    return next((name for name in names if name in table), None)


def _written(table: Table, column: str) -> pd.Series:
    return without_point_zero(table.text(column, allow_empty=True))


def _is_gap(written: pd.Series, table: Table) -> pd.Series:
    """In a table with a `+`, the `-` is a class."""
    marks = _NO_VOTE - {"-"} if (table.cells == "+").any(axis=None) else _NO_VOTE
    return written.str.casefold().isin(marks)


def _calls(table: Table, column: str) -> pd.Series:
    """Empty for no vote."""
    written = _written(table, column)
    return written.where(~_is_gap(written, table), "")


def _reader_columns(table: Table, options: ReadOptions) -> list[str]:
    if options.readers:
        return [str(table.text(name, allow_empty=True).name) for name in options.readers]
    chosen_by = {column_key(name) for name in options.where}
    columns = [name for name in table.cells.columns if column_key(name) not in _NOT_READERS | chosen_by]
    of_index = [] if table.index is None else table.index.names
    columns = [name for name in columns if level_of(name) is None and name not in of_index]
    if not columns:
        raise InputError(f"{table.path} holds no votes. Its columns are: {listing(table.cells.columns, 20)}.")
    named = [name for name in columns if _READER_COLUMN.fullmatch(column_key(name))]
    columns = named if len(named) > 1 else columns
    used = {name: {canonical(call).casefold() for call in _calls(table, name).unique() if call} for name in columns}
    if used and all(canonical(name).casefold() in set().union(*used.values()) for name in used):
        raise InputError(f"{table.path} has no header: its first row holds votes. Add the readers' names.")
    for name, calls in used.items():
        others = set().union(*(theirs for other, theirs in used.items() if other != name))
        if len(columns) < 2 or len(calls - others) > len(calls & others) + 1 or (calls and not calls & others):
            raise InputError(
                f"{table.path}: the column {name} does not hold the same classes as another. "
                f"Name the readers with --readers. The columns are: {listing(table.cells.columns, 20)}."
            )
    return columns


def _places(table: Table) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """Where each row's cell is, as far as the table says, and the images. A case or a patch can stand for these."""
    places = pd.DataFrame({"image": NO_IMAGE}, index=table.cells.index)
    if "x" in table and "y" in table:
        places = places.assign(x=table.numbers("x"), y=table.numbers("y"))
    source = "image" if "image" in table else finest_column(table) or _first_of(table, _PATH)
    if source is None:
        return places, None
    named = table if source == "image" else replace(table, cells=table.cells.assign(image=table.text(source)))
    return places.assign(image=named.text("image")), images_in(named)


def _cell_of_row(table: Table, places: pd.DataFrame) -> Indices:
    """A row per vote: rows are of one cell if they have the same image and id, or else the same position."""
    if cell := _first_of(table, _CELL):
        keys = places[["image"]].assign(cell=table.text(cell))
        is_of_vote = cell in ("id", "uid") and not keys.duplicated().any()
        if not is_of_vote or "x" not in places:
            return keys.groupby(["image", "cell"], sort=False).ngroup().to_numpy()
    if "x" not in places and (path := _first_of(table, _PATH)):
        return pd.factorize(table.text(path))[0]
    if "x" not in places:
        raise InputError(f"{table.path} does not say which cell a vote is for. Name a column with --column cell=NAME.")
    return places.groupby(["image", "x", "y"], sort=False).ngroup().to_numpy()


def _unanimous(votes: pd.DataFrame, n_cells: int) -> pd.Series:
    calls = votes.drop_duplicates(["point", "reader"], keep="last")
    by_cell = calls["label"].map(lambda call: canonical(call).casefold()).groupby(calls["point"])
    agreed = calls.groupby("point")["label"].first().where(by_cell.nunique() == 1)
    return agreed.reindex(range(n_cells)).fillna(UNCLASSIFIED)


def _settled(table: Table, column: str, cell: Indices) -> pd.Series:
    """A cell's class may stand in some of its rows only, but may not differ between them."""
    calls = pd.DataFrame({"cell": cell, "label": _calls(table, column)})
    stated = calls[calls["label"] != ""]
    stated = stated[~stated.assign(label=stated["label"].map(lambda call: canonical(call).casefold())).duplicated()]
    if (again := stated["cell"].duplicated()).any():
        raise table.error(again.idxmax(), f"this cell has another {column} here than in an earlier line.")
    return stated.set_index("cell")["label"].reindex(np.unique(cell), fill_value="")


def _repeated_cells(table: Table, places: pd.DataFrame) -> list[str]:
    """A row per cell, where a cell may yet have a row for each scanner or session."""
    column = _first_of(table, _CELL)
    ids = places[["image"]].assign(cell=table.text(column, allow_empty=True) if column else "")
    if not (repeats := int(ids[ids["cell"] != ""].duplicated().sum())):
        return []
    return [
        f"Counted as further cells: {counted(repeats, 'row')} with an earlier row's {column}. --where chooses rows."
    ]


def _own_clicks(votes: pd.DataFrame, reader: str) -> list[str]:
    if votes["reader"].nunique() < 2 or (votes.groupby("point")["reader"].nunique() > 1).mean() >= 0.5:
        return []
    return [
        "Most cells have one reader's vote. If each reader placed their own points, a cell counts once for each "
        f"of them: take one reader's with --where {reader}=NAME."
    ]


def _other_columns(table: Table, cell: Indices, read: set[str], placed: bool) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """The columns that say something more of each cell, and the names of all that a label set has no place for.

    If a column names a file for each cell, the cells are patches, and that column is called `path`.
    """
    rows = table.cells.loc[:, ~table.cells.columns.duplicated()]
    rows = rows[[name for name in rows if column_key(name) not in read | ({"image", "x", "y"} if placed else set())]]
    unread = tuple(name for name in rows if column_key(name) not in ("image", "mpp") and level_of(name) is None)
    firsts = np.unique(cell, return_index=True)[1]
    alike = (rows.to_numpy() == rows.to_numpy()[firsts[cell]]).all(axis=0)
    of_cells = rows.iloc[firsts, alike].reset_index(drop=True)
    files = [name for key in (*_PATH, "image", "image_name") for name in of_cells if column_key(name) == key]
    is_patch = bool(files) and of_cells[files[0]].is_unique and (column_key(files[0]) == "path" or not placed)
    source_file = {name: "source_path" for name in of_cells if column_key(name) == "path"}
    return of_cells.rename(columns={files[0]: "path"} if is_patch else source_file), unread


def read(path: TableSource, options: ReadOptions) -> LabelSet:
    table = _open(path, options)
    places, images = _places(table)
    reader, vote = _first_of(table, READER), _first_of(table, _VOTE)
    if reader and vote:
        cell = _cell_of_row(table, places)
        names = table.text(reader)
        names = names.groupby(names.str.casefold()).transform("first")
        votes = pd.DataFrame({"point": cell, "reader": names, "label": _written(table, vote)})
        notes: list[str] = [Remark(f"Read as a row per vote, by the columns {reader} and {vote}.")]
        columns = [reader, vote]
        notes += _own_clicks(votes, reader) if "x" in places else []
    else:
        cell, columns = np.arange(len(table)), _reader_columns(table, options)
        calls = pd.DataFrame({name: _written(table, name) for name in columns}).set_axis(cell).stack()
        votes = calls.rename_axis(["point", "reader"]).reset_index(name="label")
        notes = [] if options.readers else [Remark(f"Read as readers: {listing(columns, 20)}. --readers names others.")]
        notes += _repeated_cells(table, places)
    first_rows = np.unique(cell, return_index=True)[1]
    gap = _is_gap(votes["label"], table)
    if marks := votes["label"][gap & (votes["label"] != "")].value_counts().to_dict():
        notes.append(f"Read as no vote: {listing(f'{n:,} of {mark!r}' for mark, n in marks.items())}.")
    if reader and vote and "stage" in table:
        # The review app's `reopened` vote is not blind, so it must not pass for the first after a "cannot judge".
        is_first = ~votes[~gap].duplicated(["point", "reader"]).reindex(votes.index, fill_value=True)
        not_blind = is_first & (table.text("stage", allow_empty=True).str.casefold() == "reopened")
        notes += left_out(not_blind.sum(), "vote", "from a reopened stage, by a reader who gave no blind one")
        gap |= not_blind
    readers, votes = votes["reader"].unique(), votes[~gap]
    if settled := _first_of(table, tuple(name for name in _SETTLED if not (reader and name == vote))):
        label = _settled(table, settled, cell)
    else:
        label = _unanimous(votes, len(first_rows))
    points = places.iloc[first_rows].assign(label=label.to_numpy())
    built = LabelSet.build(points, images, votes, name=str(path), notes=notes, readers=readers)
    of_votes = {*map(column_key, columns), *_SETTLED, "class_index"}
    others, unread = _other_columns(table, cell, of_votes, placed="x" in places and "image" in table)
    built = replace(built, other_columns=others, unread=unread)
    if not (reader and vote and "stage" in table):
        return built
    settling = table.text("stage", allow_empty=True).str.casefold().isin(["panel", "consensus"]).groupby(names).all()
    return replace(built, arbiters=tuple(settling.index[settling]))
