"""Tables that a caller holds in memory. They become text as a file's cells do, and so pass the same checks."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from histobench.errors import InputError
from histobench.python_calls import keep_as_written


class _Array(Protocol):
    def __array__(self) -> Any: ...


Values: TypeAlias = _Array | list[Any] | tuple[Any, ...] | range
"""An array, a list, a Series, a DataFrame or a PyTorch tensor."""

Place: TypeAlias = str | PathLike[str]
"""A path. The run that `train` or `open_run` returns stands for its folder."""


def as_array(values: Any, name: str) -> NDArray[Any]:
    """Return a NumPy array. A tensor may be on any device and may need gradients. Masked values become gaps."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.double() if values.is_floating_point() else values
    if np.ma.is_masked(values):
        return np.where(values.mask, np.array(None), values.data)
    try:
        array = np.asarray(values)
        # Beside text, NumPy would turn a NaN into the word "nan".
        return np.asarray(values, dtype=object) if array.dtype.kind == "U" else array
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name} cannot be made into one array: {error}") from error


def cell_text(value: Any) -> str:
    """Write a value as a file would hold it: a gap is empty, 7.0 is `7`, and any other number keeps every digit."""
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    if isinstance(value, float):
        return "" if value != value else str(int(value)) if value.is_integer() else repr(value)
    if isinstance(value, bytes):
        return value.decode(errors="replace").strip()
    return "" if value is None or value is pd.NA or value is pd.NaT else str(value).strip()


def as_names(values: Any) -> list[str]:
    """Return names as a table's cells spell them. One string or number is one name."""
    return [cell_text(value) for value in ([values] if pd.api.types.is_scalar(values) else values)]


def has_column_names(values: Any) -> bool:
    """Whether it is a table whose columns are more than pandas' default numbering."""
    columns = getattr(values, "columns", None)
    return is_table(values) and not (isinstance(columns, pd.RangeIndex) and (columns.start, columns.step) == (0, 1))


def columns_of(**given: Any) -> pd.DataFrame:
    """Put one-dimensional arguments side by side, by position. Those that are None are left out."""
    given = {name: values for name, values in given.items() if values is not None}
    columns = {name: as_array(values, name) for name, values in given.items()}
    for name, values in columns.items():
        if values.ndim != 1 and values.shape[1:] != (1,):
            raise InputError(f"`{name}` must have one value for each row, and has the shape {values.shape}.")
    if len({len(values) for values in columns.values()}) > 1:
        raise InputError(f"The lengths differ: {', '.join(f'`{name}` has {len(v):,}' for name, v in columns.items())}.")
    indexes = {name: values.index for name, values in given.items() if isinstance(values, pd.Series)}
    for name, index in indexes.items():
        first, own = next(iter(indexes.items()))
        is_fresh = any(one.equals(pd.RangeIndex(len(one))) for one in (index, own))
        if not index.equals(own) and (not is_fresh or index.isin(own).all()):
            raise InputError(
                f"`{first}` and `{name}` have different indexes, so their rows may not belong together. "
                "Align them, or pass `.to_numpy()` of each to pair them by position."
            )
    return pd.DataFrame({name: values.reshape(-1) for name, values in columns.items()})


@dataclass(frozen=True, eq=False)
class Frame:
    """A DataFrame in the place of a file: `read_table` takes either. `index` is the caller's, and names the rows."""

    name: str
    cells: pd.DataFrame
    index: pd.Index

    @classmethod
    def of(cls, rows: Any, name: str = "the table") -> "Frame":
        """Take a DataFrame, a mapping of columns or a list of records. An index that has a name is a column too."""
        frame = as_data_frame(rows, name)
        if frame.columns.nlevels > 1:
            raise InputError(f"{name} has several levels of column names. Flatten them first.")
        index = frame.index
        levels = {key: index.get_level_values(key) for key in index.names if key is not None and key not in frame}
        columns = [*levels.items(), *frame.items()]
        texts = {n: [cell_text(value) for value in values.tolist()] for n, (_, values) in enumerate(columns)}
        cells = pd.DataFrame(texts, dtype=object).set_axis([cell_text(key) for key, _ in columns], axis=1)
        keep_as_written([*cells.columns, *map("\n".join, texts.values())])
        return cls(name, cells, index)

    def __str__(self) -> str:
        return self.name

    def is_dir(self) -> bool:
        return False

    def exists(self) -> bool:
        return True


def as_data_frame(rows: Any, name: str) -> pd.DataFrame:
    if isinstance(rows, pd.DataFrame):
        return rows
    if isinstance(rows, Mapping):
        rows = {key: as_array(v, key) if hasattr(v, "detach") else v for key, v in rows.items()}
    try:
        return pd.DataFrame(rows)
    except (ValueError, TypeError) as error:
        raise InputError(f"{name} cannot be made into a DataFrame: {error}") from error


def is_table(value: object) -> bool:
    """Whether it has named columns: a DataFrame, a mapping of columns or a list of records."""
    is_records = isinstance(value, list) and bool(value) and all(isinstance(row, Mapping) for row in value)
    return is_records or isinstance(value, pd.DataFrame | Mapping)


TableSource: TypeAlias = Path | Frame
