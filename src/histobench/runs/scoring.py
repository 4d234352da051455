"""Score stored predictions, with intervals that resample patients."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from histobench.errors import counted, listing
from histobench.runs.folder import stored_predictions
from histobench.runs.predictions import Predictions
from histobench.stats import classification
from histobench.stats.intervals import (
    FEW_GROUPS,
    MIN_GROUPS,
    RESAMPLES,
    Estimate,
    Resampled,
    bootstrap,
    few_groups_note,
)

METRIC_NAMES = {
    "auroc": "AUROC",
    "f1": "F1",
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "average_precision": "Average precision",
    "brier": "Brier score",
    "patient_auroc": "Patient-level AUROC",
}
PER_CLASS_NAMES = {"n": "Patches", "accuracy": "Accuracy"} | {
    key: key.upper() for key in ("auroc", "f1", "tp", "fp", "tn", "fn", "tpr", "tnr", "fpr", "fnr")
}
GAP_AUROC = 0.1
_FEW_GROUPS_IN_CLASS = 10


@dataclass(frozen=True)
class Scores:
    """`groups` is how many there are, or None if none are known. `notes` say how to read the figures."""

    n: int
    groups: int | None
    classes: tuple[str, ...]
    positive: str | None
    auroc: Estimate
    f1: Estimate
    accuracy: Estimate
    balanced_accuracy: Estimate
    average_precision: Estimate
    brier: Estimate
    patient_auroc: Estimate | None
    calibration_error: float
    per_class: dict[str, dict[str, float]]
    confusion: list[list[int]]
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def estimates(self) -> dict[str, Estimate]:
        """The figures that have intervals, under the names shown to people."""
        return {name: getattr(self, key) for key, name in METRIC_NAMES.items() if getattr(self, key)}

    def summary(self) -> str:
        source = f" from {counted(self.groups, 'group')}" if self.groups else ""
        rule = f"{self.positive} is positive, from a probability of 0.5"
        return f"{counted(self.n, 'patch')}{source}; {rule if self.positive else 'classes are averaged'}"


def resample(predictions: Predictions, *, resamples: int = RESAMPLES, seed: int = 0) -> dict[str, Resampled]:
    """Every metric on the same resamples; `patient_auroc` too where each group has one label."""
    labels, probabilities, groups = predictions.labels, predictions.probabilities, predictions.group_indices()
    metrics = classification.Metrics(labels, probabilities, groups)
    results = bootstrap(metrics, metrics.n_groups, resamples=resamples, seed=seed, width=len(labels))
    if predictions.groups is not None and (pooled := classification.pool_groups(labels, probabilities, groups)):
        by_patient = classification.Metrics(*pooled, np.arange(metrics.n_groups))
        results["patient_auroc"] = bootstrap(by_patient, metrics.n_groups, resamples=resamples, seed=seed)["auroc"]
    return results


def why_undefined(predictions: Predictions) -> str:
    return f"every patch is labelled {predictions.classes[predictions.labels[0]]}, and it takes two classes"


def interval_notes(predictions: Predictions, estimates: dict[str, Estimate]) -> list[str]:
    """What limits the figures. `estimates` are keyed by the names shown to people."""
    groups = predictions.group_indices()
    n_groups = int(groups.max()) + 1
    unit = "patch" if predictions.groups is None else "group"
    notes = list(predictions.notes)
    if predictions.groups is None:
        notes.append(
            "No patient or slide is known, so the intervals resample patches. "
            "They are too narrow if patches share a patient."
        )
    if note := few_groups_note(n_groups, unit):
        notes.append(note)
    spread = {name: len(set(groups[predictions.labels == k])) for k, name in enumerate(predictions.classes)}
    thin = [f"{name} ({counted(n, unit)})" for name, n in spread.items() if 0 < n < _FEW_GROUPS_IN_CLASS]
    if thin and n_groups >= FEW_GROUPS:
        notes.append(f"The intervals are rough, because a class is rare: {listing(thin)}.")
    absent = [name for name, n in spread.items() if not n]
    if absent and len(spread) - len(absent) > 1:
        notes.append(f"No patch is labelled {listing(absent)}: the averages are over the other classes.")
    by_reason: dict[str, list[str]] = {}
    for name, estimate in estimates.items():
        if estimate.value is None:
            by_reason.setdefault(f"undefined, because {estimate.reason}", []).append(name)
        elif estimate.reason and n_groups >= MIN_GROUPS:
            by_reason.setdefault(f"{estimate.reason}, which lack a class", []).append(name)
        elif estimate.low is not None and estimate.low == estimate.high:
            by_reason.setdefault("the resamples all agree, so the interval understates the doubt", []).append(name)
    return notes + [f"{', '.join(names)}: {reason}." for reason, names in by_reason.items()]


def gap_warning(val_auroc: float | None, test_auroc: float | None) -> str | None:
    if val_auroc is None or test_auroc is None or not val_auroc - test_auroc >= GAP_AUROC:
        return None
    return (
        f"AUROC falls from {val_auroc:.3f} on val to {test_auroc:.3f} on test. Such a gap often means that "
        "val shares patients with train, or that test comes from another source."
    )


def _saturation_notes(predictions: Predictions) -> list[str]:
    certain = predictions.take((predictions.probabilities > 0).sum(axis=1) == 1)
    mixed = (classification.confusion(certain.labels, certain.probabilities) > 0).sum(axis=0) > 1
    note = (
        f"{counted(len(certain), 'patch')} have probabilities of exactly 0 and 1, some of them wrong, and count "
        "as ties in AUROC. More digits, or logit_<class> columns, would keep their order."
    )
    return [note] if mixed.any() else []


def score_predictions(predictions: Predictions, *, resamples: int = RESAMPLES, seed: int = 0) -> Scores:
    labels, probabilities, classes = predictions.labels, predictions.probabilities, predictions.classes
    results = resample(predictions, resamples=resamples, seed=seed)
    estimates = {key: result.estimate(why_undefined(predictions)) for key, result in results.items()}
    notes = interval_notes(predictions, {METRIC_NAMES[key]: value for key, value in estimates.items()})
    return Scores(
        n=len(predictions),
        groups=None if predictions.groups is None else results["auroc"].n_groups,
        classes=classes,
        positive=classes[1] if len(classes) == 2 else None,
        patient_auroc=estimates.pop("patient_auroc", None),
        **estimates,
        calibration_error=classification.calibration_error(labels, probabilities),
        per_class=dict(zip(classes, classification.per_class(labels, probabilities), strict=True)),
        confusion=classification.confusion(labels, probabilities).tolist(),
        notes=notes + _saturation_notes(predictions),
    )


def score(
    predictions: str | Path,
    *,
    split: str | None = None,
    positive: str | None = None,
    columns: Mapping[str, str] | None = None,
    resamples: int = RESAMPLES,
    seed: int = 0,
) -> Scores:
    """Score a predictions file from any model, or one split of a run folder."""
    stored = stored_predictions(Path(predictions), split, positive, columns)
    return score_predictions(stored, resamples=resamples, seed=seed)
