"""The charts of one classifier's predictions."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.ticker import MaxNLocator
from sklearn.metrics import roc_curve

from histobench.report.charts import (
    BLUE,
    COLOURS,
    GUIDE,
    MAX_ROWS_CHARTED,
    RED,
    Chart,
    Legend,
    interval_chart,
    line_chart,
    wrapped,
)
from histobench.runs.predictions import Predictions
from histobench.runs.scoring import Scores
from histobench.stats.classification import calibration
from histobench.stats.intervals import Estimate
from histobench.stats.ranking import class_ranks

_MAX_NAMED_CLASSES = 16
_DIGITS_IN_A_ROW = 34


def _diagonal(axes: Axes) -> None:
    axes.plot([0, 1], [0, 1], **GUIDE, zorder=0)


def roc(predictions: Predictions, scores: Scores) -> Chart | None:
    present, classes, point = np.unique(predictions.labels), predictions.classes, scores.operating_point
    if len(present) < 2:
        return None
    lowest = sorted(present, key=lambda k: scores.per_class[classes[k]]["auroc"])[: len(COLOURS)]
    shown = present[1:] if scores.positive else sorted(lowest)
    labels, probabilities = predictions.labels, predictions.probabilities
    lines = {classes[k]: roc_curve(labels == k, class_ranks(probabilities, k))[:2] for k in shown}

    def finish(axes: Axes) -> None:
        _diagonal(axes)
        if point:
            axes.plot(1 - float(point.specificity), float(point.sensitivity), "D", color=RED, markersize=5)

    which = "each class" if len(shown) == len(present) else f"the {len(shown)} classes with the lowest AUROC, each"
    caption = f"ROC curve for {scores.positive}." if scores.positive else f"ROC curves of {which} against the rest."
    caption += " The diamond is the operating point." * bool(point)
    return line_chart("roc", caption, lines, "False positive rate", "True positive rate", finish=finish)


def reliability(predictions: Predictions, scores: Scores) -> Chart:
    kinds = {"as stored": predictions.probabilities}
    caption = f"Calibration. A mark's area grows with its patches. The expected error is {scores.calibration_interval}"
    if predictions.calls and scores.calibrated:
        kinds["calibrated on val"] = predictions.calls.calibrated
        caption += f", and after calibration {scores.calibrated.calibration_error}"
    bins = {name: calibration(predictions.labels, probabilities) for name, probabilities in kinds.items()}

    def draw(axes: Axes) -> Legend | None:
        _diagonal(axes)
        drawn = {}
        for name, (colour, dash, marker) in zip(bins, [(BLUE, "-", "o"), (RED, "--", "s")], strict=False):
            stated, observed, counts = bins[name]
            (drawn[name],) = axes.plot(stated, observed, color=colour, linestyle=dash, linewidth=1)
            axes.scatter(stated, observed, 4 + 150 * counts / counts.sum(), colour, marker=marker)
        axes.set(xlabel=f"Probability of {scores.positive or 'the predicted class'}", ylabel="Share that came true")
        return drawn if len(drawn) > 1 else None

    parts = [pd.DataFrame({"line": name, "stated": s, "observed": o, "patches": n}) for name, (s, o, n) in bins.items()]
    return Chart("calibration", f"{caption}.", pd.concat(parts), draw)


def confusion_matrix(predictions: Predictions, scores: Scores) -> Chart:
    """Short names are written on the axes. Otherwise the classes are numbered, and the caption names them."""
    matrix, classes, n = np.array(scores.confusion), scores.classes, len(scores.classes)
    where = " at a probability of 0.5" * (n == 2)
    if predictions.calls and scores.operating_point:
        matrix = np.bincount(2 * predictions.labels + predictions.calls.called, minlength=4).reshape(2, 2)
        where = " at the operating point"
    shades = np.tile(to_rgba(BLUE), (n, n, 1))  # transparency suits a dark page as well as a white one
    shades[..., 3] = 0.65 * matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
    fit = n <= _MAX_NAMED_CLASSES and all("\n" not in wrapped(name, min(0.8, 2 / n)) for name in classes)
    names = [wrapped(name) if fit else str(number) for number, name in enumerate(classes, 1)]

    def draw(axes: Axes) -> None:
        edges = np.arange(n + 1) + 0.5
        axes.pcolormesh(edges, edges, shades, rasterized=n > _MAX_NAMED_CLASSES)
        axes.set(xlabel="Predicted", ylabel="Label", ylim=(n + 0.5, 0.5))
        for axis in (axes.xaxis, axes.yaxis):
            if n <= _MAX_NAMED_CLASSES:
                axis.set_ticks(range(1, n + 1), names)
            else:
                axis.set_major_locator(MaxNLocator(8, integer=True))
        if n * (len(str(matrix.max())) + 0.5) <= _DIGITS_IN_A_ROW and n <= _MAX_NAMED_CLASSES:
            for (row, column), count in np.ndenumerate(matrix):
                axes.text(column + 1, row + 1, str(count), ha="center", va="center")

    caption = f"Confusion matrix{where}, shaded by the share of each label."
    if not fit:
        key = ", ".join(f"{number} is {name}" for number, name in enumerate(classes, 1))
        caption += f" Class {key}." if n <= _MAX_NAMED_CLASSES else " The classes are numbered in their order."
    data = pd.DataFrame(matrix, columns=[f"predicted {name}" for name in classes])
    data.insert(0, "label", classes)
    return Chart("confusion", caption, data, draw)


def auroc_by(part: str, aurocs: Mapping[str, Estimate], whole: Estimate) -> Chart | None:
    """Chart the AUROC of each fold, site or class, if there are several and not too many."""
    if not 1 < len(aurocs) <= MAX_ROWS_CHARTED or all(auroc.value is None for auroc in aurocs.values()):
        return None
    caption = f"AUROC of each {part}, with its 95% interval where there is one. The dotted line is that of the whole."
    return interval_chart(f"auroc by {part}", caption, aurocs, "AUROC", guide=whole.value)
