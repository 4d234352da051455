"""The table of tile positions: `tile,x,y`, and optionally `case`, `image`, `width` and `height`."""

import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from histobench.errors import InputError
from histobench.files.columns import read_columns
from histobench.images.rgb import is_image_name

OFFSETS_SUFFIX = ".offsets.csv"


def name_key(name: str) -> str:
    """A tile's or case's name without its extension. A spreadsheet saves `01` as `1`, and a data frame as `1.0`."""
    name = name.rpartition(".")[0] if is_image_name(name) else name
    number = re.fullmatch(r"(\d{1,9})(?:[.,]0+)?", name)
    return f"{int(number[1]):02d}" if number else unicodedata.normalize("NFC", name)


def read_offset_table(path: Path, *, needs_case: bool, columns: Mapping[str, str] | None = None) -> pd.DataFrame:
    """Every column, with names as written. What the table lacks is empty or NaN."""
    required = ["case", "tile", "x", "y"] if needs_case else ["tile", "x", "y"]
    table = read_columns(path, required, columns, roles=("tile", "x", "y", "case", "image", "width", "height"))
    if not len(table):
        raise InputError(f"{path} lists no tiles.")
    names = {name: table.text(name) if name in table else "" for name in ("case", "tile", "image")}
    numbers = {name: table.numbers(name) if name in table else np.nan for name in ("x", "y", "width", "height")}
    rows = pd.DataFrame(names | numbers)
    twice = rows[["case", "tile"]].map(name_key).duplicated()
    if twice.any():
        raise table.error(twice.idxmax(), "this tile is listed twice.")
    return rows
