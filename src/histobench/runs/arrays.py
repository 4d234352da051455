"""Make the table of predictions that a file would hold, from arrays or from a DataFrame."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from histobench.errors import InputError, counted, listing
from histobench.files.frames import (
    Frame,
    Place,
    TableSource,
    Values,
    as_array,
    cell_text,
    columns_of,
    has_column_names,
    is_table,
)

Scorable: TypeAlias = Place | Values | dict[str, Any]


def stored_or_table(source: Any, name: str, advice: str, **for_arrays: object) -> TableSource:
    """Take a run, a file or a table, and refuse the arguments that go with arrays."""
    if not isinstance(source, str | PathLike) and not is_table(source):
        raise InputError(f"{name} must be a run, a file or a table with named columns. {advice}")
    if given := [f"`{key}`" for key, value in for_arrays.items() if value is not None and value is not False]:
        raise InputError(f"Only arrays take {listing(given)}. Name the columns of a table with `columns`.")
    return Path(source) if isinstance(source, str | PathLike) else Frame.of(source, name)


def positive_of(positive: object, *sources: object, classes: Sequence[object] | None) -> str | None:
    """Return the positive class: the one asked for, the second of two `classes`, or that of the DataFrames' run."""
    if positive is None and classes is not None and len(classes) == 2:
        positive = list(classes)[1]
    own = {source.attrs.get("positive") for source in sources if isinstance(source, pd.DataFrame)} - {None}
    return cell_text(positive) if positive is not None else own.pop() if len(own) == 1 else None


def from_arrays(
    labels: Any, scores: Any, name: str, groups: Any, classes: Sequence[object] | None, logits: bool
) -> tuple[Frame, list[str]]:
    """Return the table and notes. `name` is the argument that holds the scores."""
    values = as_array(scores, name)
    if values.ndim not in (1, 2) or not values.size or values.dtype.kind not in "fiubO":
        raise InputError(f"`{name}` must be numbers, with a row for each patch and a column for each class.")
    values = values.reshape(len(values), -1)
    first = (
        scores.iloc[:, 0] if isinstance(scores, pd.DataFrame) else scores if hasattr(scores, "iloc") else values[:, 0]
    )
    rows = columns_of(labels=labels, groups=groups, **{name: first}).drop(columns=name)
    if values.dtype.kind in "fiu" and not logits and ((values < 0) | (values > 1)).any():
        raise InputError(f"`{name}` has values outside 0 to 1. If they are logits, pass `logits=True`.")
    prefix, notes = "logit" if logits else "prob", []
    names = None if classes is None else [cell_text(one) for one in classes]
    if isinstance(scores, pd.DataFrame) and has_column_names(scores) and values.shape[1] > 1:
        if names is not None:
            raise InputError(f"The columns of `{name}` name the classes already. Leave `classes` out.")
        names = [cell_text(column).removeprefix(f"{prefix}_") for column in scores.columns]
    if values.dtype == bool:
        values = values.astype(float)
    if values.shape[1] == 1 and names is not None and len(names) == 2:
        if others := set(map(cell_text, rows["labels"])) - {*names, ""}:
            raise InputError(f"The label {min(others)} is none of the `classes`, which are {listing(names)}.")
        names = None  # the column is that of the positive class, which `positive_of` takes from them
    if names is None and values.shape[1] > 1:
        names = _sorted_classes(rows["labels"], values.shape[1], name)
        notes.append(f"The columns of `{name}` are read as the classes {listing(names, 20)}. `classes` names others.")
    if names is not None and not len(names) == len(set(names)) == values.shape[1] > 1:
        raise InputError(f"`classes` must name each of the {counted(values.shape[1], 'column')} of `{name}` once.")
    columns = [f"{prefix}_{one}" for one in names] if names else ["logit" if logits else "probability"]
    own = getattr(first, "name", None)
    if not names and isinstance(own, str) and (own.startswith(f"{prefix}_") or own in set(rows["labels"])):
        columns = [f"{prefix}_{own.removeprefix(f'{prefix}_')}"]  # a lone column that names its class
    rows = rows.rename(columns={"labels": "label", "groups": "group"})
    return Frame.of(rows.join(pd.DataFrame(values, columns=columns)), "the input"), notes


def _sorted_classes(labels: pd.Series, n: int, name: str) -> list[str]:
    """Return the class of each of `n` columns.

    Labels from 0 are the columns' positions. Others are in sorted order, as in scikit-learn's `classes_`.
    """
    distinct = [label for label in labels.unique() if cell_text(label)]
    positions = [str(position) for position in range(n)]
    if set(map(cell_text, distinct)) <= set(positions):
        return positions
    if len(distinct) != n:
        raise InputError(
            f"`{name}` has {n} columns, and the labels are {listing(map(cell_text, distinct), 10)}. "
            "Name each column's class with `classes`."
        )
    return [cell_text(label) for label in sorted(distinct, key=lambda label: (isinstance(label, str), label))]
