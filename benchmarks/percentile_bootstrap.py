"""The baseline of the coverage and speed benchmarks: an expanded percentile bootstrap over patients (Hesterberg 2015).

The first release of histobench used it. A statistic is a function of weights: how often each patient is drawn.
"""

from functools import cache

import numpy as np
from scipy import sparse, special

RESAMPLES = 2000


@cache
def weights(n_patients: int) -> np.ndarray:
    """A row for each resample."""
    rng = np.random.default_rng(0)
    picks = (rng.integers(n_patients, size=n_patients) for _ in range(RESAMPLES))
    return np.array([np.bincount(pick, minlength=n_patients) for pick in picks], dtype=float)


def divide(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return above / np.where(below == 0, np.nan, below)


def interval(draws: np.ndarray, n: int) -> tuple[float, float]:
    """NaN if over 5% of the resamples of the `n` patients lack a class."""
    known = draws[~np.isnan(draws)]
    if len(known) < 0.95 * len(draws):
        return np.nan, np.nan
    tail = special.ndtr(np.sqrt(n / (n - 1)) * special.stdtrit(n - 1, 0.025))
    return tuple(np.quantile(known, [tail, 1 - tail]))


def auroc_and_f1(labels: np.ndarray, scores: np.ndarray, patients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each resample, from the pairs that each patient wins against each. No two scores may be equal."""
    n, order = patients.max() + 1, np.argsort(scores)
    positive, called, patients = labels[order] == 1, scores[order] >= 0.5, patients[order]
    negatives_below = np.cumsum((patients[:, None] == np.arange(n)) & ~positive[:, None], axis=0)
    wins = np.eye(n)[patients[positive]].T @ negatives_below[positive]
    drawn = weights(n)
    positives, negatives, hits, calls = (
        drawn @ np.bincount(patients, flags) for flags in (positive, ~positive, positive & called, called)
    )
    auroc = divide(((drawn @ wins) * drawn).sum(axis=1), positives * negatives)
    return auroc, np.where(np.isnan(auroc), np.nan, divide(2 * hits, positives + calls))


def ranking_draws(labels: np.ndarray, scores: np.ndarray, patients: np.ndarray) -> np.ndarray:
    """AUROC and average precision of each resample, computed as the first release did. They were most of its time."""
    positive, thresholds = labels == 1, np.unique(-scores[labels == 1])
    rows, shape = np.searchsorted(thresholds, -scores), (len(thresholds), patients.max() + 1)
    new_positives, new_negatives, tied_negatives = (
        sparse.csr_array((np.ones(chosen.sum()), (rows[chosen], patients[chosen])), shape)
        for chosen in (positive, ~positive & (rows < len(thresholds)), ~positive & np.isin(-scores, thresholds))
    )
    negatives, draws = np.bincount(patients, ~positive), []
    for drawn in np.array_split(weights(shape[1]), max(1, RESAMPLES * len(labels) // 2_000_000)):
        by_patient = np.ascontiguousarray(drawn.T)
        gained = new_positives @ by_patient
        true, false = gained.cumsum(axis=0), (new_negatives @ by_patient).cumsum(axis=0)
        misordered = np.einsum("tr,tr->r", gained, false - 0.5 * (tied_negatives @ by_patient))
        precision = np.einsum("tr,tr->r", gained, true / np.maximum(true + false, 1))
        draws.append([1 - divide(misordered, true[-1] * (drawn @ negatives)), divide(precision, true[-1])])
    return np.concatenate(draws, axis=1)
