"""What every result can do: become JSON, become a DataFrame, and show itself in a notebook."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from html import escape
from numbers import Number
from operator import attrgetter
from pathlib import Path
from typing import Any, ClassVar, Self

import pandas as pd

from histobench.notes import by_weight

_FIELDS_IN_REPR = 8
_ROWS_SHOWN = 60


class Result:
    """The base of the dataclasses that histobench's functions return.

    A subclass may declare two things beside its name, as in `class Scores(Result, keys="* -curve", rows="images")`.

    `keys` lists the keys of `to_dict` and of `--json`, and is by default `*`. Its words are:

    - `*` for every field, and `-name` to leave one out again;
    - `name` for an attribute, and `key=name.part` for one under another key. A key may hold `{name.part}`;
    - `**name` for all the keys of a mapping or a dataclass.

    `rows` names the attribute that `to_frame` shows: a DataFrame, a list of rows, or with `label=name` a mapping from
    each row's label to the row. By default there is a row for each estimate, or else a single row.
    """

    _keys: ClassVar[str] = "*"
    _rows: ClassVar[str] = ""

    def __init_subclass__(cls, keys: str = "", rows: str = "") -> None:
        cls._keys, cls._rows = keys or cls._keys, rows or cls._rows
        if "__repr__" not in vars(cls):  # or else `dataclass` writes one that prints every table
            cls.__repr__ = Result.__repr__  # type: ignore[method-assign]

    def to_dict(self) -> dict[str, Any]:
        """Return the keys that the command prints with `--json`. Estimates, paths and inner results stay objects."""
        found: dict[str, Any] = {}
        for word in self._keys.split():
            key, _, name = word.partition("=")
            if word == "*":
                found |= _fields(self)
            elif word.startswith("-"):
                del found[word[1:]]
            elif word.startswith("**"):
                found |= _as_dict(attrgetter(word[2:])(self))
            else:
                found[key.format_map(vars(self))] = attrgetter(name or key)(self)
        return {key: v.to_dict("records") if isinstance(v, pd.DataFrame) else v for key, v in found.items()}

    def to_frame(self) -> pd.DataFrame:
        """Return the main table: a row for each metric, model, reader or image. Intervals are `low` and `high`."""
        if self._rows:
            label, _, name = self._rows.rpartition("=")
            return rows_as_frame(attrgetter(name)(self), label)
        values = self.to_dict()
        estimates = {key: value for key, value in values.items() if _is_estimate(value)}
        return rows_as_frame(estimates, "metric") if estimates else rows_as_frame([values])

    def __repr__(self) -> str:
        shown = [
            f"{key}={value}" if _is_estimate(value) else f"{key}={str(value) if isinstance(value, Path) else value!r}"
            for key, value in _fields(self).items()
            if isinstance(value, Number | str | Path) or _is_estimate(value)
        ]
        more = ["..."] * (len(shown) > _FIELDS_IN_REPR or not shown)
        return f"{type(self).__name__}({', '.join(shown[:_FIELDS_IN_REPR] + more)})"

    def _remarks(self) -> list[str]:
        """The sentences that a notebook shows below the table."""
        return by_weight(getattr(self, "notes", ()))

    def _repr_html_(self) -> str:
        facts = [f"{key}: {value}" for key, value in _fields(self).items() if isinstance(value, int | str | Path)]
        return as_html(f"{type(self).__name__} ({', '.join(facts)})", self.to_frame(), self._remarks())


@dataclass(frozen=True, eq=False, kw_only=True)
class Divisible(Result):
    """A result that `--by COLUMN` repeats for each value of a column. Without a column, JSON lacks these keys.

    Attributes:
        by_column: The column, such as "site".
        by: Each value's own result. `to_frame` then has a row for each.
        worst: The value with the lowest main figure, if at least two have one.
    """

    by_column: str | None = None
    by: dict[str, Self] = field(default_factory=dict)
    worst: str | None = None

    @property
    def stratum_row(self) -> dict[str, Any]:
        """The figures that a table shows of this result when it is one of `by`."""
        return self.to_dict()

    def to_dict(self) -> dict[str, Any]:
        own = {"by_column": self.by_column, "by": self.by, "worst": self.worst}
        whole = {key: value for key, value in super().to_dict().items() if key not in own}
        return whole if self.by_column is None else whole | own

    def to_frame(self) -> pd.DataFrame:
        if self.by_column is None:
            return super().to_frame()
        return rows_as_frame({name: one.stratum_row for name, one in self.by.items()}, "value")


def as_html(title: str, frame: pd.DataFrame, notes: list[str]) -> str:
    """A table for a notebook, with its notes below it. All text is escaped."""
    named = frame.index.names != [None]
    table = frame.to_html(index=named, float_format=_number, na_rep="", max_rows=_ROWS_SHOWN)
    items = "".join(f"<li>{escape(note)}</li>" for note in notes)
    # Jupyter would take the text between two dollar signs for a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore"><p>{escape(title)}</p>{table}<ul>{items}</ul></div>'


def _number(value: float) -> str:
    """Format a number with three decimals, or with an exponent if it is so small that it would look like zero."""
    return f"{value:.1e}" if 0 < abs(value) < 0.001 else f"{value:.3f}"


def _fields(value: Any) -> dict[str, Any]:
    return {one.name: getattr(value, one.name) for one in fields(value)}


def _as_dict(value: Any) -> dict[str, Any]:
    return value.to_dict() if isinstance(value, Result) else _fields(value) if is_dataclass(value) else dict(value)


def _is_estimate(value: object) -> bool:
    return isinstance(value, Result) and hasattr(value, "low")


def _cells(row: Any, prefix: str = "") -> dict[str, Any]:
    """Flatten a row: the estimate `f1` gives `f1`, `f1_low` and `f1_high`. Inner tables and notes are left out."""
    if _is_estimate(row):
        value, low, high = (float("nan") if part is None else part for part in (row.value, row.low, row.high))
        return {prefix[:-1] or "value": value, f"{prefix}low": low, f"{prefix}high": high}
    cells: dict[str, Any] = {}
    for key, value in _as_dict(row).items():
        if isinstance(value, Result | Mapping):
            cells |= _cells(value, f"{prefix}{key}_")
        elif not isinstance(value, list | tuple):
            cells[f"{prefix}{key}"] = float("nan") if value is None else value
        elif value and key != "notes" and all(isinstance(item, str | Path | Number) for item in value):
            cells[f"{prefix}{key}"] = ", ".join(map(str, value))
    return cells


def rows_as_frame(rows: Any, label: str = "") -> pd.DataFrame:
    """Return a row for each result or mapping. If `rows` is a mapping, its keys are the index, called `label`."""
    if isinstance(rows, pd.DataFrame):
        return rows.copy()
    if isinstance(rows, Mapping):
        return pd.DataFrame(map(_cells, rows.values()), index=pd.Index(list(rows), name=label))
    return pd.DataFrame(map(_cells, rows))
