"""AUROC and average precision of all groups, and then with each group left out, as `Figure.of` takes them."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from histobench.stats.intervals import MAX_RECOMPUTED, Floats, merged, ratio, recomputed, totals

SATURATED = 1 - 1e-6


def class_ranks(probabilities: Floats, index: int) -> NDArray[np.intp]:
    """Order rows by one class's probability; equal rows share a rank.

    Probabilities next to 1 round to the same number. What the other classes got still tells them apart.
    """
    own = probabilities[:, index]
    others = np.delete(probabilities, index, axis=1).sum(axis=1)
    tie_break = np.where(own > SATURATED, -others, 0)
    order = np.lexsort((tie_break, own))
    steps_up = (np.diff(own[order]) != 0) | (np.diff(tie_break[order]) != 0)
    ranks = np.empty(len(own), dtype=np.intp)
    ranks[order] = np.concatenate([[0], np.cumsum(steps_up)])
    return ranks


def _pairs_won(positive: NDArray[np.bool_], ranks: NDArray[np.intp]) -> Floats:
    """For each row, how many rows of the other class it is rightly ordered against. A tie counts as half."""
    positives, negatives = (np.bincount(ranks, chosen) for chosen in (positive, ~positive))
    negatives_below = np.cumsum(negatives) - negatives / 2
    positives_above = positives.sum() - np.cumsum(positives) + positives / 2
    return np.where(positive, negatives_below[ranks], positives_above[ranks])


def auroc(positive: NDArray[np.bool_], ranks: NDArray[np.intp], groups: NDArray[np.intp]) -> Floats:
    """Return the AUROC of all groups and then without each in turn, with NaN where only one class is left.

    Leaving out a group takes away the pairs that any of its rows is in.
    """
    won = _pairs_won(positive, ranks)
    positives, negatives = (np.bincount(groups, chosen) for chosen in (positive, ~positive))
    # Ranked by group first, a positive also beats every negative of the groups before its own.
    by_group = np.unique(groups * (ranks.max() + 1) + ranks, return_inverse=True)[1]
    within = np.bincount(groups, _pairs_won(positive, by_group) * positive)
    within -= positives * (np.cumsum(negatives) - negatives)
    lost = np.concatenate([[0], np.bincount(groups, won) - within])
    return ratio(won[positive].sum() - lost, totals(positives) * totals(negatives))


def average_precision(positive: NDArray[np.bool_], ranks: NDArray[np.intp], groups: NDArray[np.intp]) -> Floats:
    """Return the average precision of all groups, and then without each in turn.

    Each group left out costs two sparse products, with a row per distinct positive score.
    """
    groups = merged(groups, MAX_RECOMPUTED)
    thresholds = np.unique(-ranks[positive])  # from the highest score down
    rows, shape = np.searchsorted(thresholds, -ranks), (len(thresholds), int(groups.max()) + 1)
    positives, called = (
        sparse.csr_array((np.ones(chosen.sum()), (rows[chosen], groups[chosen])), shape)
        for chosen in (positive, rows < len(thresholds))
    )

    def statistics(weights: Floats) -> dict[str, Floats]:
        by_group = np.ascontiguousarray(weights.T)
        gained = positives @ by_group
        precision = gained.cumsum(axis=0) / np.maximum((called @ by_group).cumsum(axis=0), 1)
        return {"ap": ratio(np.einsum("tr,tr->r", gained, precision), gained.sum(axis=0))}

    return recomputed(statistics, shape[1], width=shape[0])["ap"]
