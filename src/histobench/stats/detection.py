"""Precision, recall, F1, AP and FROC of detections, from the counts of each case."""

from decimal import ROUND_CEILING, Decimal

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from histobench.stats.assignment import Indices
from histobench.stats.hit_rules import Steps
from histobench.stats.intervals import Figure, Floats, ratio, share

DOUBT = 1.5  # about what a second stage would take from the logit of a candidate that is too weak for it to see

FROC_MAX_FP_PER_IMAGE = 8


def rates(tp: ArrayLike, fp: ArrayLike, fn: ArrayLike) -> dict[str, Floats]:
    """Return precision, recall and F1 from counts, with NaN where they are undefined."""
    tp, fp, fn = np.asarray(tp), np.asarray(fp), np.asarray(fn)
    return {
        "precision": ratio(tp, tp + fp),
        "recall": ratio(tp, tp + fn),
        "f1": ratio(2 * tp, 2 * tp + fp + fn),
    }


def rate_figures(tp: Indices, fp: Indices, fn: Indices) -> dict[str, Figure]:
    """Return the pooled `rates` with their errors, from the counts of each case."""
    return {"precision": share(tp, tp + fp), "recall": share(tp, tp + fn), "f1": share(2 * tp, 2 * tp + fp + fn)}


def _short_decimal(low: float, high: float) -> float:
    """The number with the fewest digits from `low` up to but excluding `high`, so it can be typed again."""
    for digits in range(18):
        short = float(Decimal(repr(low)).scaleb(digits).to_integral(ROUND_CEILING).scaleb(-digits))
        if short < high:
            return short + 0.0  # never -0.0
    return low


class Sweep:
    """The counts of each case as the threshold falls through `levels`, the distinct scores."""

    def __init__(self, steps: Steps, case_of_point: Indices, labels: Indices, images: Indices) -> None:
        """`labels` and `images` give the number of labels and of images in each case."""
        self.labels, self.images = labels, images
        negated, level = np.unique(-steps.score, return_inverse=True)
        self.levels = -negated
        where, shape = (level, case_of_point[steps.point]), (len(negated), len(labels))
        self._tp = sparse.csr_array((steps.tp, where), shape=shape)
        self._fp = sparse.csr_array((steps.fp, where), shape=shape)
        # The areas depend only on the levels where a count improves, and most detections improve none.
        turns = np.unique(level[(steps.tp > 0) | (steps.fp < 0)])
        self.n_turns = len(turns) + 1
        where, shape = (np.searchsorted(turns, level), where[1]), (self.n_turns, len(labels))
        self._by_turn = [sparse.csr_array((change, where), shape=shape) for change in (steps.tp, steps.fp)]

    def counts(self, threshold: float | None) -> Indices:
        """A row of TP, FP and FN per case, for the scores above the threshold."""
        above = len(self.levels) if threshold is None else int((self.levels > threshold).sum())
        tp = self._tp[:above].sum(axis=0)
        return np.column_stack([tp, self._fp[:above].sum(axis=0), self.labels - tp])

    def _running(self, weights: Floats) -> tuple[Floats, Floats]:
        """Return the cumulative TP and FP, of shape (levels where a count improves, rows of `weights`)."""
        tp, fp = (np.cumsum(change @ weights.T, axis=0) for change in self._by_turn)
        return tp, fp

    def curve(self) -> dict[str, Floats]:
        """The pooled figures for the detections that score at least each level."""
        tp, fp = (np.cumsum(change.sum(axis=1)) for change in (self._tp, self._fp))
        fn = self.labels.sum() - tp
        counts = {"min_score": self.levels, "tp": tp, "fp": fp, "fn": fn}
        return {**counts, **rates(tp, fp, fn), "fp_per_image": fp / self.images.sum()}

    def areas(self, weights: Floats) -> dict[str, Floats]:
        """AP without interpolation, and the mean sensitivity from 0 to 8 false positives an image.

        Each row of `weights` says how often each case counts.
        """
        tp, fp = self._running(weights)
        gained = np.diff(tp, axis=0, prepend=0)
        # Under `tupac-paper` a lower threshold can have fewer false positives.
        fewest = np.minimum.accumulate(fp[::-1], axis=0)[::-1]
        room = np.maximum(0, 1 - ratio(fewest, FROC_MAX_FP_PER_IMAGE * (weights @ self.images)))
        labels = weights @ self.labels
        return {
            "ap": ratio((gained * tp / np.maximum(tp + fp, 1)).sum(axis=0), labels),
            "froc": ratio((gained * room).sum(axis=0), labels),
        }

    def interpolated_ap(self, weights: Floats) -> Floats:
        """COCO's AP: the mean of the best precision at or beyond each of 101 recalls."""
        tp, fp = self._running(weights)
        labels = weights @ self.labels
        best = np.maximum.accumulate((tp / np.maximum(tp + fp, 1))[::-1], axis=0)[::-1]
        recalls_reached = 100 * tp // np.maximum(labels, 1) + 1
        total = (np.diff(recalls_reached, axis=0, prepend=0) * best).sum(axis=0)
        return np.where(labels > 0, total / 101, np.nan)

    def best_threshold(self, step: float | None = None) -> float | None:
        """Return the threshold of the highest F1, and among equals the highest.

        With `step`, it is a multiple of that.
        """
        if not len(self.levels) or not self.labels.sum():
            return None
        bottom = float(self.levels[-1])
        below = np.append(self.levels[1:], 0.0 if bottom > 0 else bottom - max(1, abs(bottom), step or 0))
        f1 = self.curve()["f1"]
        if step is None:
            best = int(np.argmax(f1))
            return _short_decimal(float(below[best]), float(self.levels[best]))
        multiples = np.round(np.ceil(np.round(below / step, 9)) * step, 12)
        multiples = np.where(multiples < below, np.round(multiples + step, 12), multiples)
        return float(multiples[np.argmax(np.where(multiples < self.levels, f1, -1))])
