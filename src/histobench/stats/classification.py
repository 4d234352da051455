"""Classification metrics. With two classes the second is positive; with more, classes are averaged."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

from histobench.stats.intervals import Floats, ratio
from histobench.stats.ranking import Ranking, class_ranks

Indices = NDArray[np.intp]
THRESHOLD = 0.5
CALIBRATION_BINS = 10


def softmax(logits: NDArray) -> Floats:
    """In float64, keeping the order of any logits: gaps that would underflow to 0 are compressed first."""
    gaps = logits.max(axis=1, keepdims=True).astype(np.float64) - logits
    return special.softmax(-np.minimum(gaps, 600 + np.log1p(np.maximum(gaps - 600, 0))), axis=1)


def decide(probabilities: Floats) -> Indices:
    """Positive from a probability of 0.5 up, or with more than two classes the most probable."""
    if probabilities.shape[1] == 2:
        return (probabilities[:, 1] >= THRESHOLD).astype(np.intp)
    return probabilities.argmax(axis=1)


def confusion(labels: Indices, probabilities: Floats) -> NDArray[np.intp]:
    """Rows are labels, columns are decisions."""
    n = probabilities.shape[1]
    return np.bincount(labels * n + decide(probabilities), minlength=n * n).reshape(n, n)


def sum_by_group(values: NDArray, groups: Indices) -> Floats:
    membership = sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))
    return membership @ values.astype(np.float64)


class Metrics:
    """The metrics as a function of group weights, for `bootstrap`. `groups` count from 0, without gaps.

    Averages are over the classes that `labels` holds. A resample that lacks one of them is undefined.
    """

    def __init__(self, labels: Indices, probabilities: Floats, groups: Indices) -> None:
        n_classes = probabilities.shape[1]
        self.n_groups = int(groups.max()) + 1
        self._present = np.unique(labels)
        self._averaged = np.array([1]) if n_classes == 2 else self._present
        self._rankings = [
            Ranking(labels == k, class_ranks(probabilities, k), groups, self.n_groups) for k in self._averaged
        ]
        truth = labels[:, None] == np.arange(n_classes)
        called = decide(probabilities)[:, None] == np.arange(n_classes)
        self._counts = [sum_by_group(flags, groups) for flags in (truth, called, truth & called)]
        errors = (probabilities - truth) ** 2
        self._squared_error = sum_by_group(errors[:, 1] if n_classes == 2 else errors.sum(axis=1), groups)

    def __call__(self, weights: Floats) -> dict[str, Floats]:
        truth, called, correct = (weights @ counts for counts in self._counts)
        total = truth.sum(axis=1)
        auroc, average_precision = np.mean([ranking(weights) for ranking in self._rankings], axis=0)
        f1 = ratio(2 * correct, truth + called)[:, self._averaged].mean(axis=1)
        balanced = ratio(correct, truth)[:, self._present].mean(axis=1)
        lacks_class = np.isnan(auroc)
        return {
            "auroc": auroc,
            "f1": np.where(lacks_class, np.nan, f1),
            "accuracy": correct.sum(axis=1) / total,
            "balanced_accuracy": np.where(lacks_class, np.nan, balanced),
            "average_precision": average_precision,
            "brier": weights @ self._squared_error / total,
        }


def point_metrics(labels: Indices, probabilities: Floats) -> dict[str, float]:
    """The metrics without intervals; NaN where undefined."""
    values = Metrics(labels, probabilities, np.zeros(len(labels), dtype=np.intp))(np.ones((1, 1)))
    return {name: float(value[0]) for name, value in values.items()}


def pool_groups(labels: Indices, probabilities: Floats, groups: Indices) -> tuple[Indices, Floats] | None:
    """Each group's label and mean probabilities, or None if a group has more than one label."""
    group_labels = np.empty(groups.max() + 1, dtype=np.intp)
    group_labels[groups] = labels
    if (group_labels[groups] != labels).any():
        return None
    return group_labels, sum_by_group(probabilities, groups) / np.bincount(groups)[:, None]


def per_class(labels: Indices, probabilities: Floats) -> list[dict[str, float]]:
    """Each class against the rest: the figures that ChampKit reports. NaN where undefined."""
    matrix = confusion(labels, probabilities)
    one_group = np.zeros(len(labels), dtype=np.intp)
    figures = []
    for k in range(len(matrix)):
        tp = int(matrix[k, k])
        fn, fp = int(matrix[k].sum()) - tp, int(matrix[:, k].sum()) - tp
        tn = len(labels) - tp - fn - fp
        auroc = Ranking(labels == k, class_ranks(probabilities, k), one_group, 1)(np.ones((1, 1)))[0][0]
        rates = {
            "accuracy": (tp + tn) / len(labels),
            "auroc": auroc,
            "f1": np.nan if np.isnan(auroc) else 2 * tp / (2 * tp + fp + fn),
            "tpr": ratio(tp, tp + fn),
            "tnr": ratio(tn, tn + fp),
            "fpr": ratio(fp, tn + fp),
            "fnr": ratio(fn, tp + fn),
        }
        counts = {"n": tp + fn, "tp": tp, "fp": fp, "tn": tn, "fn": fn}
        figures.append(counts | {name: float(rate) for name, rate in rates.items()})
    return figures


def calibration(labels: Indices, probabilities: Floats) -> tuple[Floats, Floats, Indices]:
    """Per filled bin: the mean stated probability, how often it came true, and the count.

    The probability is the positive class's, or with more than two classes the decided class's.
    """
    about = np.ones_like(labels) if probabilities.shape[1] == 2 else decide(probabilities)
    stated = probabilities[np.arange(len(labels)), about]
    bins = np.searchsorted(np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1], stated)
    counts = np.bincount(bins)
    filled = counts > 0
    means = [np.bincount(bins, values)[filled] / counts[filled] for values in (stated, labels == about)]
    return means[0], means[1], counts[filled]


def calibration_error(labels: Indices, probabilities: Floats) -> float:
    stated, observed, counts = calibration(labels, probabilities)
    return float(np.average(np.abs(stated - observed), weights=counts))


def confident_mistakes(labels: Indices, probabilities: Floats, limit: int = 18) -> Indices:
    """The wrongly decided rows that give their own label the least probability."""
    wrong = np.flatnonzero(decide(probabilities) != labels)
    return wrong[np.argsort(probabilities[wrong, labels[wrong]], kind="stable")[:limit]]
