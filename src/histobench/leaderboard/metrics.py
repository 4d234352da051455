"""The figures that a leaderboard shows, and that it can rank by."""

import re
from dataclasses import replace

import numpy as np

from histobench.errors import InputError, listing, suggestion
from histobench.runs.predictions import Predictions
from histobench.runs.scoring import figures_of
from histobench.stats.classification import at_threshold, mean_auroc
from histobench.stats.intervals import Figure

DEFAULT_METRIC = "auroc"
METRICS = ("auroc", "f1", "patient_auroc")
AT_OPERATING_POINT = {
    f"operating_point_{key}": key for key in ("balanced_accuracy", "sensitivity", "specificity", "f1")
}
"""The key of each figure at the operating point, which is its column in the CSV, and its key in `operating_point`."""
METRIC_WORDS = {"auroc": "AUROC", "f1": "F1", "patient_auroc": "patient-level AUROC"} | {
    key: f"{short.replace('_', ' ').replace('f1', 'F1')} at the operating point"
    for key, short in AT_OPERATING_POINT.items()
}
_SHORT = {short: key for key, short in AT_OPERATING_POINT.items() if short not in METRICS}


def checked_metric(written: object) -> str:
    """Return the key of the figure that `rank_by` names."""
    name = re.sub(r"[\s.-]+", "_", str(written).strip().lower())
    if (key := _SHORT.get(name, name)) not in METRIC_WORDS:
        choices = [*METRICS, *_SHORT, "operating_point_f1"]
        raise InputError(
            f"Models cannot be ranked by {written}.{suggestion(name, choices)} Choose from: {listing(choices, 9)}."
        )
    return key


def what_it_takes(metric: str) -> str:
    if metric in AT_OPERATING_POINT:
        return "two classes, and validation predictions of both"
    return "one label for each patient" if metric == "patient_auroc" else "two classes"


def leaderboard_figures(predictions: Predictions) -> dict[str, Figure]:
    """Return those of the figures that these predictions have."""
    figures = {key: value for key, value in figures_of(predictions).items() if key in METRICS}
    return figures | _at_operating_point(predictions)


def _at_operating_point(found: Predictions) -> dict[str, Figure]:
    if found.calls is None or len(found.classes) > 2:
        return {}
    figures = at_threshold(found.labels, found.probabilities, found.group_indices(), found.calls.called)
    return {key: figures[short] for key, short in AT_OPERATING_POINT.items()}


def figure_of(predictions: Predictions, metric: str) -> Figure:
    """Return one figure, which is undefined if the predictions do not have it."""
    auroc = mean_auroc(predictions.labels, predictions.probabilities, predictions.group_indices())
    if metric == "auroc":
        return auroc
    figures = _at_operating_point(predictions) if metric in AT_OPERATING_POINT else figures_of(predictions)
    return figures.get(metric, undefined(auroc))


def undefined(like: Figure) -> Figure:
    return replace(like, value=np.nan)
