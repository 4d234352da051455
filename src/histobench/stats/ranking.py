"""AUROC and average precision under many group weightings at once."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from histobench.stats.intervals import Floats, ratio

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


class Ranking:
    """Sorts once. A resample then costs three sparse products, with a row per distinct positive score."""

    def __init__(self, positive: NDArray[np.bool_], scores: NDArray, groups: NDArray, n_groups: int) -> None:
        thresholds = np.unique(-scores[positive])  # from the highest score down
        rows = np.searchsorted(thresholds, -scores)
        reached = rows < len(thresholds)
        tied = np.isin(-scores, thresholds)

        def count(chosen: NDArray[np.bool_]) -> sparse.csr_array:
            ones = np.ones(chosen.sum())
            return sparse.csr_array((ones, (rows[chosen], groups[chosen])), (len(thresholds), n_groups))

        self._positives = count(positive)
        self._new_negatives = count(~positive & reached)
        self._tied_negatives = count(~positive & tied)
        self._negatives_per_group = np.bincount(groups[~positive], minlength=n_groups)

    def __call__(self, weights: Floats) -> tuple[Floats, Floats]:
        """AUROC and average precision per row of weights. Both are NaN where only one class is drawn."""
        by_group = np.ascontiguousarray(weights.T)
        positives = self._positives @ by_group
        true = positives.cumsum(axis=0)
        false = (self._new_negatives @ by_group).cumsum(axis=0)
        n_positive, n_negative = positives.sum(axis=0), weights @ self._negatives_per_group
        misordered = np.einsum("tr,tr->r", positives, false - 0.5 * (self._tied_negatives @ by_group))
        auroc = 1 - ratio(misordered, n_positive * n_negative)
        precision_sum = np.einsum("tr,tr->r", positives, true / np.maximum(true + false, 1))
        return auroc, np.where(np.isnan(auroc), np.nan, ratio(precision_sum, n_positive))
