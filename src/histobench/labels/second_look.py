"""Find labelled cells that models doubt, and likely cells that lack a label, by models that never saw the case."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from histobench.labels.alignment import Distance, positions
from histobench.labels.model import LabelSet
from histobench.stats.matching import highest_nearby, near_pairs

DOUBTED, UNLABELLED = "doubted", "unlabelled"


def most_doubtful_first(rows: pd.DataFrame, support: ArrayLike) -> pd.DataFrame:
    """Rank patches or cells by `support`, the out-of-fold probability of the given label. `suspicion` is 1 minus it."""
    order = np.argsort(np.asarray(support), kind="stable")
    return rows.assign(suspicion=1 - np.asarray(support)).iloc[order]


def ranked_cells(rows: pd.DataFrame) -> pd.DataFrame:
    """Rank the rows of `second_look`, most doubtful first. Where a set has no cell, its label is background."""
    return most_doubtful_first(rows, rows["score"].where(rows["kind"] == DOUBTED, 1 - rows["score"]))


def cell_scores(cells: LabelSet, models: Mapping[str, LabelSet], radius: Distance) -> pd.DataFrame:
    """A column for each model: its highest score within the radius of each cell, or 0. All sets share their images."""
    at = positions(cells, radius.unit)
    nearby = {
        name: highest_nearby(at, positions(found, radius.unit), found.points["score"].to_numpy(), radius.value)
        for name, found in models.items()
    }
    return pd.DataFrame(nearby).clip(lower=0)


def _near(points: LabelSet, others: LabelSet, radius: Distance) -> np.ndarray:
    pairs = near_pairs(positions(points, radius.unit), positions(others, radius.unit), radius.value)
    return np.isin(np.arange(len(points.points)), pairs.a)


def second_look(
    cells: Mapping[str, LabelSet], every: Mapping[str, LabelSet], believed: Mapping[str, LabelSet], radius: Distance
) -> pd.DataFrame:
    """List the cells of each label set that deserve a second look.

    Each mapping is keyed by label set: `cells` has its cells, `every` all detections of its model, and `believed` those
    above the model's threshold.

    The kind `doubted` is a cell that no model detects above its threshold, lowest score first. `unlabelled` is such a
    detection of the set's own model where the set has no cell, highest first. `labelled_by` names the sets that have a
    cell there.
    """
    parts = []
    for name, own in cells.items():
        doubted = own.select(~np.any([_near(own, found, radius) for found in believed.values()], axis=0))
        highest = cell_scores(doubted, every, radius).max(axis=1)
        unlabelled = believed[name].select(~_near(believed[name], own, radius))
        for kind, points, score in ((DOUBTED, doubted, highest), (UNLABELLED, unlabelled, unlabelled.points["score"])):
            has = pd.DataFrame({other: _near(points, theirs, radius) for other, theirs in cells.items()})
            names = ["; ".join(has.columns[row]) for row in has.to_numpy()]
            rows = points.points.assign(label_set=name, kind=kind, score=score, labelled_by=names)
            parts.append(ranked_cells(rows))
    return pd.concat(parts, ignore_index=True)[
        ["label_set", "kind", "image", "x", "y", "label", "score", "labelled_by"]
    ]
