"""Classification metrics. With two classes the second is positive; with more, classes are averaged."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

from histobench.stats.intervals import UNBOUNDED, Estimate, Figure, Floats, mean, merged, ratio, share, totals
from histobench.stats.ranking import auroc, average_precision, class_ranks

Indices = NDArray[np.intp]
THRESHOLD = 0.5
CALIBRATION_BINS = 10
MISTAKES_SHOWN = 42


def softmax(logits: NDArray) -> Floats:
    """Turn logits into float64 probabilities that keep their order: gaps that would underflow to 0 are compressed."""
    gaps = logits.max(axis=1, keepdims=True).astype(np.float64) - logits
    return special.softmax(-np.minimum(gaps, 600 + np.log1p(np.maximum(gaps - 600, 0))), axis=1)


def decide(probabilities: Floats) -> Indices:
    """Return each row's predicted class: of two, the positive from a probability of 0.5 up, else the most probable."""
    if probabilities.shape[1] == 2:
        return (probabilities[:, 1] >= THRESHOLD).astype(np.intp)
    return probabilities.argmax(axis=1)


def confusion(labels: Indices, probabilities: Floats) -> NDArray[np.intp]:
    """Return the confusion matrix, with labels as rows and predicted classes as columns."""
    n = probabilities.shape[1]
    return np.bincount(labels * n + decide(probabilities), minlength=n * n).reshape(n, n)


def sum_by_group(values: NDArray, groups: Indices) -> Floats:
    membership = sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))
    return membership @ values.astype(np.float64)


def class_figures(labels: Indices, probabilities: Floats, groups: Indices) -> list[dict[str, Figure]]:
    """Score each class against the rest: the figures that ChampKit reports.

    Args:
        labels: The class index of each patch.
        probabilities: A row per patch and a column per class.
        groups: The group of each patch, numbered from 0 without gaps.
    """
    return [against_the_rest(labels, probabilities, merged(groups), k) for k in range(probabilities.shape[1])]


def against_the_rest(
    labels: Indices, probabilities: Floats, groups: Indices, index: int, calls: Indices | None = None
) -> dict[str, Figure]:
    """Return the `class_figures` of the class at `index` alone. `calls` replace the classes that `decide` gives."""
    called = (decide(probabilities) if calls is None else calls) == index
    truth, ranks = labels == index, class_ranks(probabilities, index)
    n_groups = int(groups.max()) + 1
    tn, fp, fn, tp = np.bincount(groups * 4 + truth * 2 + called, minlength=4 * n_groups).reshape(-1, 4).T
    with_class, with_others = int(np.count_nonzero(tp + fn)), int(np.count_nonzero(tn + fp))
    needing_both = {
        "auroc": Figure.of(auroc(truth, ranks, groups), support=min(with_class, with_others)),
        "f1": share(2 * tp, 2 * tp + fp + fn, with_class),
    }
    if not (with_class and with_others):
        needing_both = {name: replace(figure, value=np.nan) for name, figure in needing_both.items()}
    return {
        "accuracy": share(tp + tn, tp + tn + fp + fn),
        **needing_both,
        "tpr": share(tp, tp + fn),
        "tnr": share(tn, tn + fp),
        "fpr": share(fp, tn + fp),
        "fnr": share(fn, tp + fn),
    }


def _average_precision(labels: Indices, probabilities: Floats, groups: Indices, index: int) -> Figure:
    truth = labels == index
    support = min(int(np.count_nonzero(np.bincount(groups, side))) for side in (truth, ~truth))
    values = average_precision(truth, class_ranks(probabilities, index), groups)
    return Figure.of(values if support else values * np.nan, support=support)


def metrics(
    labels: Indices, probabilities: Floats, groups: Indices, by_class: list[dict[str, Figure]] | None = None
) -> dict[str, Figure]:
    """Return the overall metrics. Averages are over the classes that `labels` holds.

    The first three arguments are those of `class_figures`, and `by_class` is its result if that is at hand.
    """
    groups, binary, present = merged(groups), probabilities.shape[1] == 2, np.unique(labels)
    chosen = [1] if binary else present.tolist()
    averaged = [by_class[k] if by_class else against_the_rest(labels, probabilities, groups, k) for k in chosen]
    sizes = np.bincount(groups)
    recalls = [averaged[0]["tnr"], averaged[0]["tpr"]] if binary else [figures["tpr"] for figures in averaged]
    return {
        "auroc": mean([figures["auroc"] for figures in averaged]),
        "f1": mean([figures["f1"] for figures in averaged]),
        "accuracy": share(np.bincount(groups, decide(probabilities) == labels), sizes),
        "balanced_accuracy": mean(recalls) if len(present) > 1 else replace(recalls[0], value=np.nan),
        "average_precision": mean([_average_precision(labels, probabilities, groups, k) for k in chosen]),
        "brier": brier(labels, probabilities, groups),
    }


def brier(labels: Indices, probabilities: Floats, groups: Indices) -> Figure:
    groups, binary = merged(groups), probabilities.shape[1] == 2
    errors = (probabilities - (labels[:, None] == np.arange(probabilities.shape[1]))) ** 2
    squared_error = np.bincount(groups, errors[:, 1] if binary else errors.sum(axis=1))
    return Figure.of(ratio(totals(squared_error), totals(np.bincount(groups))), (0, 1 if binary else 2))


def at_threshold(labels: Indices, probabilities: Floats, groups: Indices, calls: Indices) -> dict[str, Figure]:
    """Return the metrics of two classes that depend on a threshold, for the `calls` that it gives."""
    rates = against_the_rest(labels, probabilities, merged(groups), 1, calls)
    both = mean([rates["tnr"], rates["tpr"]]) if len(np.unique(labels)) > 1 else replace(rates["tpr"], value=np.nan)
    return {"balanced_accuracy": both, "sensitivity": rates["tpr"], "specificity": rates["tnr"], "f1": rates["f1"]}


def balanced_accuracy(labels: Indices, calls: Indices, groups: Indices) -> Figure:
    """Return the mean of each class's share of right calls. It takes two classes."""
    groups, right = merged(groups), calls == labels
    of_classes = [labels == label for label in np.unique(labels)]
    recalls = [share(np.bincount(groups, own & right), np.bincount(groups, own)) for own in of_classes]
    return mean(recalls) if len(recalls) > 1 else replace(recalls[0], value=np.nan)


def mean_auroc(labels: Indices, probabilities: Floats, groups: Indices) -> Figure:
    """Return the AUROC of `metrics` alone."""
    chosen = [1] if probabilities.shape[1] == 2 else np.unique(labels).tolist()
    return mean([against_the_rest(labels, probabilities, merged(groups), k)["auroc"] for k in chosen])


def point_metrics(labels: Indices, probabilities: Floats) -> dict[str, float]:
    """The metrics without intervals; NaN where undefined."""
    figures = metrics(labels, probabilities, np.zeros(len(labels), dtype=np.intp))
    return {name: figure.value for name, figure in figures.items()}


def pool_groups(labels: Indices, probabilities: Floats, groups: Indices) -> tuple[Indices, Floats] | None:
    """Each group's label and mean probabilities, or None if a group has more than one label."""
    group_labels = np.empty(groups.max() + 1, dtype=np.intp)
    group_labels[groups] = labels
    if (group_labels[groups] != labels).any():
        return None
    return group_labels, sum_by_group(probabilities, groups) / np.bincount(groups)[:, None]


def class_counts(matrix: NDArray[np.intp]) -> list[dict[str, int]]:
    """Return `n`, `tp`, `fp`, `tn` and `fn` of each class against the rest, from a confusion matrix."""
    sums = zip(np.diag(matrix).tolist(), matrix.sum(axis=1).tolist(), matrix.sum(axis=0).tolist(), strict=True)
    total = int(matrix.sum())
    return [
        {"n": n, "tp": tp, "fp": called - tp, "tn": total - n - called + tp, "fn": n - tp} for tp, n, called in sums
    ]


def _binned(labels: Indices, probabilities: Floats) -> tuple[Floats, NDArray[np.bool_], Indices]:
    """Return each patch's predicted probability, whether the label is that class, and its calibration bin."""
    about = np.ones_like(labels) if probabilities.shape[1] == 2 else decide(probabilities)
    stated = probabilities[np.arange(len(labels)), about]
    return stated, labels == about, np.searchsorted(np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1], stated)


def calibration(labels: Indices, probabilities: Floats) -> tuple[Floats, Floats, Indices]:
    """Return the mean predicted probability, the observed frequency and the count of each bin that is not empty.

    The probability is the positive class's, or with more than two classes the predicted class's.
    """
    stated, came_true, bins = _binned(labels, probabilities)
    counts = np.bincount(bins)
    filled = counts > 0
    means = [np.bincount(bins, values)[filled] / counts[filled] for values in (stated, came_true)]
    return means[0], means[1], counts[filled]


def calibration_error(labels: Indices, probabilities: Floats, groups: Indices) -> Estimate:
    """Return the expected calibration error. The arguments are those of `class_figures`.

    Chance alone opens a gap in every bin, so the figure is too high on average. Its interval reaches further down,
    by the mean size of such gaps, and so can hold the 0 of a calibrated model. Its upper end is not stretched by the
    logit scale, on which an error near 0 would seem to allow any other.
    """
    stated, came_true, bins = _binned(labels, probabilities)
    groups = merged(groups)
    sizes = np.bincount(groups)
    sums = np.bincount(groups * CALIBRATION_BINS + bins, stated - came_true, len(sizes) * CALIBRATION_BINS)
    gaps = ratio(totals(sums.reshape(len(sizes), -1)), totals(sizes)[:, None])
    figure = Figure.of(np.abs(gaps).sum(axis=1))
    found, symmetric = figure.estimate(), replace(figure, span=UNBOUNDED).estimate()
    if found.high is not None and symmetric.high is not None and not figure.is_constant:
        found = replace(found, high=min(found.high, symmetric.high))
    by_chance = sum(np.sqrt(2 / np.pi * Figure.of(gap).variance) for gap in gaps.T)
    return found if found.low is None else replace(found, low=max(0.0, found.low - float(by_chance)))


def confident_mistakes(
    labels: Indices, probabilities: Floats, limit: int = MISTAKES_SHOWN, called: Indices | None = None
) -> Indices:
    """Return the misclassified rows that give their own label the least probability.

    `called` is each row's class, by default the likeliest.
    """
    wrong = np.flatnonzero((decide(probabilities) if called is None else called) != labels)
    return wrong[np.argsort(probabilities[wrong, labels[wrong]], kind="stable")[:limit]]
