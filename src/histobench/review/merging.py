"""Turn the marks of finished screenings into cells. A mark counts as its reader's vote on that cell."""

import numpy as np
import pandas as pd

from histobench.labels.alignment import BETWEEN_IMAGES
from histobench.review.store import Store
from histobench.stats.assignment import Indices
from histobench.stats.matching import match_points


def _cell_of_each(marks: pd.DataFrame, radius: float, unit: str) -> Indices:
    """Number each mark's cell.

    Each reader's marks are matched one to one with the centres of earlier readers' cells.
    """
    xy = marks[["x", "y"]].to_numpy() * (marks[["mpp"]].to_numpy() if unit == "um" else 1)
    places = pd.DataFrame(np.column_stack([xy, marks["image"] * BETWEEN_IMAGES]))
    cell = np.full(len(marks), -1)
    for rows in marks.groupby("reader").indices.values():
        centres = places[cell >= 0].groupby(cell[cell >= 0]).mean().to_numpy()
        pairs = match_points(centres, places.iloc[rows].to_numpy(), radius)
        cell[rows[pairs.b]] = pairs.a
        alone = rows[cell[rows] < 0]
        cell[alone] = len(centres) + np.arange(len(alone))
    return cell


def merge_marks(store: Store) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Merge the screeners' current marks. Return the cells, numbered from 1, and the votes."""
    marks = store.frame(
        "SELECT reader, image, x, y, label, time, mpp FROM standing_marks JOIN images ON images.id = image "
        "ORDER BY reader, image, y, x"
    )
    marks["cell"] = _cell_of_each(marks, store.settings.radius, store.settings.radius_unit) + 1 if len(marks) else 0
    cells = marks.groupby("cell").agg({"image": "first", "x": "mean", "y": "mean"})
    return cells.rename_axis("id").reset_index(), marks[["cell", "reader", "label", "time"]]
