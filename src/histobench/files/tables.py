"""Tables as people and spreadsheets save them. Cells stay text until numbers are asked for."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from histobench.errors import InputError, listing
from histobench.files.atomic import replacing
from histobench.files.text import read_text

SEPARATORS = ",;\t|"
HEADER_WITHIN_ROWS = 50

# A spreadsheet runs a cell that starts like this, unless an apostrophe comes first.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def column_key(name: str) -> str:
    """The form in which column names are compared: `Image Name` is `image_name`."""
    return re.sub(r"[\s_-]+", "_", name.strip()).casefold()


@dataclass(frozen=True)
class Table:
    """Cells as stripped text. The index of `cells` is the line in the file; its columns are as written."""

    path: Path
    cells: pd.DataFrame
    separator: str

    def __len__(self) -> int:
        return len(self.cells)

    def __contains__(self, name: str) -> bool:
        return any(column_key(column) == column_key(name) for column in self.cells.columns)

    def error(self, line: object, problem: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {problem}")

    def text(self, name: str, *, allow_empty: bool = False) -> pd.Series:
        """A column by its exact name, or else by its name in any letter case."""
        names = list(self.cells.columns)
        found = [c for c in names if c == name] or [c for c in names if column_key(c) == column_key(name)]
        if len(found) != 1:
            problem = "more than one column" if found else "no column"
            raise InputError(f"{self.path} has {problem} named {name}. It has: {listing(names, 20)}.")
        column = self.cells[found[0]]
        if not allow_empty and (column == "").any():
            raise self.error((column == "").idxmax(), f"{name} is empty.")
        return column

    def numbers(self, name: str, *, allow_empty: bool = False) -> NDArray[np.float64]:
        """A column of finite numbers, with a decimal point or comma. Empty cells, if allowed, are NaN."""
        written = self.text(name, allow_empty=allow_empty)
        text = self._with_decimal_point(name, written.str.replace("\N{MINUS SIGN}", "-"))
        percent = text.str.endswith("%")
        if percent.any():
            text = text.where(~percent, text.str.rstrip("% \N{NO-BREAK SPACE}") + "e-2")
        # Not pandas' parser, which can be off in the last digit and so change ties and thresholds.
        values = np.array([float(cell) if _NUMBER.fullmatch(cell) else np.nan for cell in text.tolist()])
        bad = ~np.isfinite(values) & (written != "")
        if bad.any():
            raise self.error(bad.idxmax(), f"{name} is {written[bad.idxmax()]!r}, not a finite number.")
        return values

    def _with_decimal_point(self, name: str, text: pd.Series) -> pd.Series:
        """Refuse a column such as `1,540`, whose mark could stand for thousands or for decimals."""
        has_comma = text.str.contains(",", regex=False)
        if not has_comma.any() and self.separator != ";":
            return text
        has_point = text.str.contains(".", regex=False)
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
    line = 1
    try:
        for row in reader:
            if strict and reader.line_num > line and row[-1].count(separator) > 1:
                raise csv.Error("a quotation mark is never closed")
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield line, [c[1:] if c[:1] == "'" and _FORMULA.match(c) else c for c in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}.") from error


def _table(path: Path, names: list[str], rows: Iterator[tuple[int, list[str]]], separator: str) -> Table:
    width = len(names)
    lines, cells = [], []
    for line, row in rows:
        if any(row[width:]):
            raise InputError(
                f"{path}, line {line}: {len(row)} cells, where {width} are expected. "
                f"A value that contains {separator!r} needs quotation marks."
            )
        if row != names:  # joined files repeat their header
            lines.append(line)
            cells.append(row[:width] + [""] * (width - len(row)))
    frame = pd.DataFrame(cells, index=lines, columns=names, dtype=object)
    return Table(path, frame.loc[:, [name != "" for name in names]], separator)


def read_table(
    path: Path, required: Sequence[str], *, is_header: Callable[[list[str]], bool] | None = None
) -> Table:
    """Read a table, skipping empty rows and any title above the header.

    The header is the first row that, under one of `SEPARATORS`, names every `required` column. A table
    with no fixed columns passes `is_header`, which gets each row's `column_key`s; `required` then only
    words the error.
    """
    text = read_text(path)
    accepts = is_header or {column_key(name) for name in required}.issubset
    headers = [
        (line, -len(row), separator, row)
        for separator in SEPARATORS
        for line, row in islice(_rows(path, text[:1_000_000], separator, strict=False), HEADER_WITHIN_ROWS)
        if accepts([column_key(cell) for cell in row])
    ]
    if not headers:
        first = text.strip()[:200].splitlines()[:1]
        found = f"It starts with: {first[0]}" if first else "It is empty."
        raise InputError(f"{path} has no header row with the columns {', '.join(required)}. {found}")
    header_line, _, separator, names = min(headers)
    rows = ((line, row) for line, row in _rows(path, text, separator, strict=True) if line > header_line)
    return _table(path, names, rows, separator)


def read_headerless(path: Path, names: Sequence[str]) -> Table:
    """Read a table of numbers that has no header. Columns that a row lacks are empty."""
    text = read_text(path)
    separator = next((mark for mark in "\t;|" if mark in text), ",")
    return _table(path, list(names), _rows(path, text, separator, strict=True), separator)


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
