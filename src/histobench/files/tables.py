"""Tables as people and spreadsheets save them. Cells stay text until numbers are asked for."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from histobench.errors import InputError, listing
from histobench.files.atomic import replacing
from histobench.files.frames import Frame, TableSource
from histobench.files.text import read_text
from histobench.python_calls import keep_as_written

SEPARATORS = ",;\t|"
HEADER_WITHIN_ROWS = 50
MAX_COLUMNS = 20_000  # a spreadsheet has 16,384

# A spreadsheet runs a cell that starts like this, unless an apostrophe comes first.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?")
_NOT_PLAIN = re.compile(r"[,%\s\N{MINUS SIGN}]")
_OTHER_SEPARATOR = re.compile(r"[;\t|]|(?<!\d),|,(?!\d)")
_TOTAL = re.compile(r"(?i)((grand |sub)?totals?|sum|summe|gesamt|ergebnis):?")
FAILED_FORMULAS = ("#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#SPILL!", "#BEZUG!", "#WERT!")
FAILED_LOOKUPS = ("#N/A", "#NV")


@lru_cache(maxsize=2 * MAX_COLUMNS)
def column_key(name: str) -> str:
    """The form in which column names are compared: `Image Name` is `image_name`."""
    return re.sub(r"[\s_-]+", "_", name.strip()).casefold()


@dataclass(frozen=True)
class Table:
    """A table whose `cells` are stripped text, indexed by their line in the file, with the column names as written."""

    path: Path
    cells: pd.DataFrame
    separator: str
    roles: Mapping[str, str] = field(default_factory=dict)
    """The columns that the user chose, by the role under which `cells` has them."""
    notes: tuple[str, ...] = ()
    index: pd.Index | None = None
    """The original index, if the table was a DataFrame. `cells` is then indexed by position."""

    def __len__(self) -> int:
        return len(self.cells)

    def __contains__(self, name: str) -> bool:
        return any(column_key(column) == column_key(name) for column in self.cells.columns)

    def error(self, line: Any, problem: str) -> InputError:
        place = f"line {line}" if self.index is None else f"index {self.index[line]}"
        return InputError(f"{self.path}, {place}: {problem}")

    def text(self, name: str, *, allow_empty: bool = False) -> pd.Series:
        """Return a column as text, found by its exact name or else in any letter case.

        A spreadsheet's error values are refused, so that none is read as a patient or a class. With `allow_empty`,
        `#N/A` is read as empty.
        """
        names = list(self.cells.columns)
        found = [c for c in names if c == name] or [c for c in names if column_key(c) == column_key(name)]
        if len(found) != 1:
            problem = "more than one column" if found else "no column"
            raise InputError(f"{self.path} has {problem} named {name}. It has: {listing(names, 20)}.")
        column = self.cells[found[0]]
        values = set(column.tolist())
        if allow_empty and values.intersection(FAILED_LOOKUPS):
            column = column.mask(column.isin(FAILED_LOOKUPS), "")
        if errors := values.intersection(FAILED_FORMULAS + (() if allow_empty else FAILED_LOOKUPS)):
            line = column.isin(errors).idxmax()
            raise self.error(line, f"{name} is {column[line]}, which a spreadsheet's formula leaves when it fails.")
        if not allow_empty and "" in values:
            raise self.error((column == "").idxmax(), f"{name} is empty.")
        return column

    def numbers(self, name: str, *, allow_empty: bool = False) -> NDArray[np.float64]:
        """Return a column of finite numbers, written with a decimal point or comma.

        With `allow_empty`, empty cells and R's `NA` are NaN.
        """
        written = self.text(name, allow_empty=allow_empty)
        if allow_empty:
            written = written.where(written != "NA", "")
        cells = written.tolist()
        if self.separator == ";" or _NOT_PLAIN.search("".join(cells)):
            cells = self._plain(name, written).tolist()
        # Not pandas' parser, which can be off in the last digit and so change ties and thresholds.
        values = np.array([float(cell) if _NUMBER.fullmatch(cell) else np.nan for cell in cells])
        bad = ~np.isfinite(values) & (written.to_numpy() != "")
        if bad.any():
            line = written.index[bad.argmax()]
            raise self.error(line, f"{name} is {written[line]!r}, not a finite number.")
        return values

    def _plain(self, name: str, written: pd.Series) -> pd.Series:
        """Undo a spreadsheet's formatting: its minus sign, thousands, decimal comma and percent sign."""
        text = written.str.replace("\N{MINUS SIGN}", "-")
        spaced = text.str.fullmatch(r"[+-]?[1-9]\d{0,2}([^\S\t\r\n]\d{3})+([.,]\d+)?")
        text = self._with_decimal_point(name, text.where(~spaced, text.str.replace(r"\s", "", regex=True)))
        return text.str.replace(r"\s*%$", "e-2", regex=True)

    def _with_decimal_point(self, name: str, text: pd.Series) -> pd.Series:
        """Rewrite numbers with a decimal point.

        Refuse a column such as `1,540`, whose mark could mean thousands too.
        """
        has_comma = text.str.contains(",", regex=False)
        if not has_comma.any() and self.separator != ";":
            return text
        has_point = text.str.contains(".", regex=False)
        if (has_comma & has_point).any():
            for thousands, decimal in (",.", ".,"):
                if text.str.fullmatch(rf"[+-]?([1-9]\d{{0,2}}([{thousands}]\d{{3}})+|\d*)([{decimal}]\d+)?").all():
                    return text.str.replace(thousands, "").str.replace(decimal, ".")
        marked = text[has_comma if has_comma.any() else has_point]
        could_be_thousands = marked.str.fullmatch(r"[+-]?[1-9]\d{0,2}([.,]\d{3})+")
        if len(marked) and (could_be_thousands.all() or (has_comma.any() and has_point.any())):
            raise self.error(
                marked.index[0],
                f"{name} is {marked.iloc[0]!r}, where the mark could separate thousands or decimals. "
                "Save the table with commas between cells, decimal points and no thousands separator.",
            )
        return text.str.replace(",", ".", regex=False)


def _rows(path: Path, text: str, separator: str, *, strict: bool) -> Iterator[tuple[int, list[str]]]:
    """Yield each row that holds something, with its line."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    line, has_apostrophe = 1, "'" in text
    try:
        for row in reader:
            if len(row) > MAX_COLUMNS and (strict or separator != " "):
                raise InputError(f"{path}, line {line} has more than the limit of {MAX_COLUMNS:,} columns.")
            if strict and reader.line_num > line and _swallows_rows(row, separator):
                raise csv.Error("a quotation mark is never closed")
            cells = list(map(str.strip, row))
            if has_apostrophe:
                cells = [c[1:] if c[:1] == "'" and _FORMULA.match(c) else c for c in cells]
            if separator == " " and cells[-1:] == [""]:
                cells.pop()
            if any(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise InputError(f"{path}, line {line}: {error}.") from error


def _swallows_rows(row: list[str], separator: str) -> bool:
    """Whether a cell of several lines has taken in what looks like a whole row."""
    later_lines = (line for cell in row for line in cell.splitlines()[1:])
    return any(line.count(separator) >= max(1, len(row) - 1) for line in later_lines)


def _table(path: Path, names: list[str], rows: Iterator[tuple[int, list[str]]], separator: str) -> Table:
    width = len(names)
    lines, cells = [], []  # one flat list: a list for each row would double the memory
    for line, row in rows:
        if len(row) != width:
            if any(row[width:]):
                raise InputError(
                    f"{path}, line {line}: {len(row)} cells, where {width} are expected. "
                    f"A value that contains {separator!r} needs quotation marks."
                )
            row = row[:width] + [""] * (width - len(row))
        if row != names:  # joined files repeat their header
            lines.append(line)
            cells += row
    named = [name != "" for name in names]
    values = np.array(cells, dtype=object).reshape(-1, width)[:, named]
    frame = pd.DataFrame(values, np.array(lines, dtype=int), [name for name in names if name], dtype=object)
    table = Table(path, frame, separator)
    _refuse_totals(table)
    return table


def _refuse_totals(table: Table) -> None:
    """Refuse a last row of totals, which would otherwise be read as one more cell or patch."""
    if len(table) > 1 and len(table.cells.columns) > 1:
        first = table.cells.iloc[:, 0]
        if _TOTAL.fullmatch(first.iloc[-1]) and (first == first.iloc[-1]).sum() == 1:
            raise table.error(first.index[-1], f"the row {first.iloc[-1]} holds totals, not data. Delete it.")


def _split_at_spaces(path: Path, text: str) -> list[tuple[int, list[str]]]:
    """Return the first rows split at spaces, if most have the same number of cells and no other separator."""
    rows = list(islice(_rows(path, text, " ", strict=False), HEADER_WITHIN_ROWS))
    plain = [(line, row) for line, row in rows if len(row) > 1 and not any(map(_OTHER_SEPARATOR.search, row))]
    width, times = next(iter(Counter(len(row) for _, row in reversed(plain)).most_common(1)), (0, 0))
    return [(line, row) for line, row in plain if width - 1 <= len(row) <= width] if 2 * times >= len(rows) else []


def _without_gaps(path: Path, rows: Iterator[tuple[int, list[str]]], width: int) -> Iterator[tuple[int, list[str]]]:
    """Check the rows of a space-separated table, and drop the row numbers that R writes with no name above them.

    A short row is refused, because an empty cell between spaces cannot be seen.
    """
    for number, (line, row) in enumerate(rows, 1):
        if len(row) == width + 1 and row[0] == str(number):
            del row[0]
        if len(row) < width:
            raise InputError(f"{path}, line {line}: {len(row)} cells, where {width} are expected. Write NA for none.")
        yield line, row


def _opening(path: Path, text: str) -> list[tuple[int, str, list[str]]]:
    """Split the first rows at each separator. Return (line, separator, cells), by line and then most cells first."""
    found = [
        (line, separator, cells)
        for separator in SEPARATORS
        for line, cells in islice(_rows(path, text[:1_000_000], separator, strict=False), HEADER_WITHIN_ROWS)
    ]
    found += [(line, " ", cells) for line, cells in _split_at_spaces(path, text[:1_000_000])]
    return sorted(found, key=lambda row: (row[0], -len(row[2])))


def first_rows(path: TableSource) -> list[list[str]]:
    """Return the rows that could be the header, split at each separator. They serve to tell kinds of table apart."""
    if isinstance(path, Frame):
        return [list(path.cells.columns)]
    return [cells for _, _, cells in _opening(path, read_text(path))]


def read_table(
    path: TableSource,
    required: Sequence[str],
    *,
    is_header: Callable[[list[str]], bool] | None = None,
    advice: str = "",
) -> Table:
    """Read a table, skipping empty rows and any title above the header.

    The header is the first row that, under one of `SEPARATORS` or spaces, names every `required` column. A table
    with no fixed columns passes `is_header`, which gets each row's `column_key`s; `required` then only
    words the error.
    """
    accepts = is_header or {column_key(name) for name in required}.issubset
    if isinstance(path, Frame):
        if not accepts([column_key(name) for name in path.cells.columns]):
            has = listing(path.cells.columns, 20) or "none"
            raise InputError(f"{path} needs the columns {', '.join(required)}.{advice} It has: {has}.")
        _refuse_totals(table := Table(Path(path.name), path.cells, ",", index=path.index))
        return table
    text = read_text(path)
    keep_as_written(text)
    opening = _opening(path, text)
    headers = [row for row in opening if accepts([column_key(cell) for cell in row[2]])]
    if not headers:
        first = text.strip()[:200].splitlines()[:1]
        found = f"It starts with: {first[0]}" if first else "It is empty."
        raise InputError(f"{path} has no header row with the columns {', '.join(required)}.{advice} {found}")
    header_line, separator, names = headers[0]
    rows = ((line, row) for line, row in _rows(path, text, separator, strict=True) if line > header_line)
    return _table(path, names, _without_gaps(path, rows, len(names)) if separator == " " else rows, separator)


def read_headerless(path: Path, names: Sequence[str]) -> Table:
    """Read a table of numbers that has no header. Columns that a row lacks are empty."""
    text = read_text(path)
    separator = next((mark for mark in "\t;|" if mark in text), "," if "," in text else " ")
    rows = (row for row in _rows(path, text, separator, strict=True) if row[1][0] != "sep=")  # Excel's hint
    return _table(path, list(names), rows, separator)


def as_text_cell(value: object) -> object:
    """Keep a spreadsheet from running a name such as `=1+1`. `read_table` takes the apostrophe off again."""
    if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value):
        return f"'{value}"
    return value


def write_table(path: Path, frame: pd.DataFrame, *, header: bool = True) -> None:
    """Write UTF-8 CSV, atomically, with every digit of each number."""
    safe = frame.apply(lambda c: c if pd.api.types.is_numeric_dtype(c) else c.map(as_text_cell))
    with replacing(path) as scratch:
        safe.rename(columns=as_text_cell).to_csv(scratch, index=False, header=header, lineterminator="\n")


def read_own_table(path: Path, required: Sequence[str], *, numbers: str = "") -> pd.DataFrame:
    """Read a table that `write_table` wrote. Cells are text, so that the id `007` and the class `NA` stay as they are.

    Args:
        path: The file.
        required: The columns that it must have, with a value in every row.
        numbers: A regular expression for the names of the columns of numbers. Their empty cells are NaN.
    """
    damaged = f"{path} is damaged, or was not written by histobench"
    try:
        rows = pd.read_csv(path, header=None, dtype=object, na_filter=False)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(f"{damaged}: {str(error).strip()}") from error
    rows = rows.replace(rf"^'(?={_FORMULA.pattern})", "", regex=True).astype(object)
    frame = rows[1:].set_axis(list(rows.iloc[0]), axis=1).reset_index(drop=True)
    if lacking := [name for name in required if name not in frame or (frame[name] == "").any(axis=None)]:
        raise InputError(f"{damaged}: it lacks {listing(lacking)}, in some rows or in all.")
    for name in filter(re.compile(numbers).fullmatch, frame.columns):
        try:  # Python's own parser, since that of pandas can be off in the last digit
            frame[name] = np.array([float(cell or "nan") for cell in frame[name]])
        except ValueError as error:
            raise InputError(f"{damaged}: in the column {name}, {error}.") from error
    return frame
