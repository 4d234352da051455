"""Make the table of points or of votes that a file would hold, from arrays or from a DataFrame."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Protocol, TypeAlias, runtime_checkable

import pandas as pd

from histobench.cohort.patients import level_of
from histobench.errors import InputError
from histobench.files.frames import (
    Frame,
    Place,
    Values,
    as_array,
    as_data_frame,
    columns_of,
    has_column_names,
)
from histobench.labels.model import LabelSet

ONE_IMAGE = "image"


@runtime_checkable
class HoldsLabels(Protocol):
    """A result that can stand for its cells: a detector's run, detections or a consensus."""

    def to_labels(self, *, every_score: bool = False) -> LabelSet: ...


Labels: TypeAlias = LabelSet | HoldsLabels | Place | Values | Mapping[str, Any]
"""Whatever can be given as points or votes."""


def several(sources: Labels | Sequence[Labels]) -> list[Any]:
    """Return a list of sources. A list of points or of records is one source."""
    if not isinstance(sources, Sequence) or isinstance(sources, str):
        return [sources]
    return [sources] if sources and all(map(_is_row, sources)) else list(sources)


def _is_row(item: Any) -> bool:
    if isinstance(item, str | PathLike | LabelSet | HoldsLabels | pd.DataFrame):
        return False
    values = list(item.values()) if isinstance(item, Mapping) else item
    return not hasattr(values, "__len__") or (len(values) > 0 and all(map(_is_scalar, values)))


def _is_scalar(value: Any) -> bool:
    return pd.api.types.is_scalar(value) or getattr(value, "ndim", None) == 0


def points_table(source: Any, name: str) -> Frame:
    """Make a table of points from a table, or from an array with a row of x, y and perhaps a score for each point."""
    if has_column_names(source):
        return Frame.of(source, name)
    points = as_array(source, name)
    points = points.reshape(0, 2) if points.shape == (0,) else points
    if points.ndim != 2 or points.shape[1] not in (2, 3):
        raise InputError(
            f"{name} must be a file, a table or an array with a row of x, y or x, y, score for each point. "
            f"It has the shape {points.shape}."
        )
    return Frame.of(pd.DataFrame(points, columns=["x", "y", "score"][: points.shape[1]]), name)


def votes_table(source: Any, groups: Any = None) -> Frame:
    """Make a table of votes from a table, or from an array with a row for each cell and a column for each reader."""
    if has_column_names(source):
        votes = as_data_frame(source, "the votes")
    else:
        array = as_array(source, "the votes")
        if array.ndim != 2 or array.shape[1] < 2:
            raise InputError(
                f"Votes have a row for each cell and a column for each reader, not the shape {array.shape}."
            )
        names = [f"reader_{n}" for n in range(1, array.shape[1] + 1)]
        votes = pd.DataFrame(array, columns=names, index=source.index if isinstance(source, pd.DataFrame) else None)
    if groups is not None:
        if own := [name for name in [*votes, *votes.index.names] if level_of(str(name)) is not None]:
            raise InputError(f"The votes have a column of cases already, {own[0]}. Drop it, or leave `groups` out.")
        votes = votes.assign(case=columns_of(source=votes.iloc[:, 0], groups=groups)["groups"].to_numpy())
    return Frame.of(votes, "the votes")
