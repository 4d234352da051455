"""Score stored predictions, with 95% intervals over patients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from histobench.cohort.strata import lowest
from histobench.errors import counted, listing
from histobench.files.frames import Values
from histobench.notes import Caveat, Remark
from histobench.results import Divisible, Result
from histobench.runs.arrays import Scorable, from_arrays, positive_of, stored_or_table
from histobench.runs.folder import stored_predictions
from histobench.runs.predictions import Predictions
from histobench.runs.strata import strata_of, within_strata
from histobench.stats import classification
from histobench.stats.intervals import (
    FEW_GROUPS,
    MIN_GROUPS,
    Estimate,
    Figure,
    few_groups_note,
    unused_option_notes,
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
_PER_CLASS_RATES = ("accuracy", "auroc", "f1", "tpr", "tnr", "fpr", "fnr")
GAP_AUROC = 0.1
_FEW_GROUPS_IN_CLASS = 10


@dataclass(frozen=True)
class AtOperatingPoint(Result):
    """The scores of two classes at the threshold that `rule` chose on validation.

    `threshold` is on the positive class's probability as it is stored. It is None for pooled folds: each has its own.
    """

    rule: str
    threshold: float | None
    balanced_accuracy: Estimate
    sensitivity: Estimate
    specificity: Estimate
    f1: Estimate

    def estimates(self) -> dict[str, Estimate]:
        """The figures, under the names shown to people."""
        return {
            "Balanced accuracy": self.balanced_accuracy,
            "Sensitivity": self.sensitivity,
            "Specificity": self.specificity,
            "F1": self.f1,
        }

    def summary(self) -> str:
        name, _, wanted = self.rule.partition("=")
        aim = f"a {name} of {wanted}" if wanted else name.replace("_", " ").replace("f1", "F1")
        if self.threshold is None:
            return f"each fold's own threshold, chosen on its validation patches for {aim}"
        digits = 3 - int(np.log10(max(1 - self.threshold, 1e-12)))  # so that 0.9996 does not show as 1
        return f"a threshold of {self.threshold:.{digits}g}, chosen on validation for {aim}"


@dataclass(frozen=True)
class Calibrated(Result):
    """How good the probabilities are after calibration on validation."""

    brier: Estimate
    calibration_error: Estimate


@dataclass(frozen=True)
class Scores(Divisible, rows="metric=_metrics"):
    """A classifier's metrics, with 95% intervals.

    `groups` is how many there are, or None if none are known. `notes` say how to read the figures.

    `calibration_interval` and `per_class_intervals` hold `calibration_error` and the rates of `per_class` again,
    each as an `Estimate`.

    `operating_point` and `calibrated` are None where no validation predictions are known, and the first also with more
    than two classes. Every other figure is of the probabilities as they are stored, with a threshold of 0.5.
    """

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
    calibration_interval: Estimate
    per_class_intervals: dict[str, dict[str, Estimate]]
    operating_point: AtOperatingPoint | None = field(default=None, kw_only=True)
    calibrated: Calibrated | None = field(default=None, kw_only=True)

    @property
    def _metrics(self) -> dict[str, Estimate]:
        found = {key: getattr(self, key) for key in METRIC_NAMES if getattr(self, key)}
        return found | {"calibration_error": self.calibration_interval}

    @property
    def stratum_row(self) -> dict[str, Any]:
        return {"n": self.n, "groups": self.groups, **self._metrics}

    def estimates(self) -> dict[str, Estimate]:
        """The figures that have intervals, under the names shown to people."""
        return {name: getattr(self, key) for key, name in METRIC_NAMES.items() if getattr(self, key)}

    def per_class_tables(self) -> list[tuple[list[str], list[list[Any]]]]:
        """The header and the rows of two tables: each class's rates with their intervals, and its counts."""
        parts: list[tuple[Mapping[str, Mapping[str, Any]], tuple[str, ...]]] = [
            (self.per_class_intervals, ("accuracy", "auroc", "f1", "tpr", "tnr")),
            (self.per_class, ("n", "tp", "fp", "tn", "fn", "fpr", "fnr")),
        ]
        return [
            (
                ["Class", *(PER_CLASS_NAMES[key] for key in keys)],
                [[name, *(row[key] for key in keys)] for name, row in rows.items()],
            )
            for rows, keys in parts
        ]

    def summary(self) -> str:
        source = f" from {counted(self.groups, 'group')}" if self.groups else ""
        rule = f"{self.positive} is positive, from a probability of 0.5"
        return f"{counted(self.n, 'patch')}{source}; {rule if self.positive else 'classes are averaged'}"


def figures_of(predictions: Predictions, by_class: list[dict[str, Figure]] | None = None) -> dict[str, Figure]:
    """Return every metric, and `patient_auroc` too where each group has one label.

    Args:
        predictions: What to score.
        by_class: The result of `classification.class_figures`, if it is at hand.
    """
    labels, probabilities, groups = predictions.labels, predictions.probabilities, predictions.group_indices()
    figures = classification.metrics(labels, probabilities, groups, by_class)
    if predictions.groups is not None and (pooled := classification.pool_groups(labels, probabilities, groups)):
        figures["patient_auroc"] = classification.mean_auroc(*pooled, np.arange(len(pooled[0])))
    return figures


def why_undefined(predictions: Predictions) -> str:
    return f"every patch is labelled {predictions.classes[predictions.labels[0]]}, and it takes two classes"


def _class_notes(predictions: Predictions, groups: classification.Indices, unit: str) -> list[str]:
    n_groups, n_classes = int(groups.max()) + 1, len(predictions.classes)
    group_of, class_of = np.divmod(np.unique(groups * n_classes + predictions.labels), n_classes)
    spread = dict(zip(predictions.classes, np.bincount(class_of, minlength=n_classes).tolist(), strict=True))
    notes = []
    thin = [f"{name} ({counted(n, unit)})" for name, n in spread.items() if 1 < n < _FEW_GROUPS_IN_CLASS]
    if thin and n_groups >= FEW_GROUPS:
        notes.append(f"The intervals are rough, because a class is rare: {listing(thin)}.")
    if (alone := [name for name, n in spread.items() if n == 1]) and n_groups >= MIN_GROUPS:
        notes.append(
            f"Only one {unit} is labelled {listing(alone)}. How others would score cannot be measured, "
            "so the intervals allow for any value of that class's figures."
        )
    absent = [name for name, n in spread.items() if not n]
    if absent and n_classes - len(absent) > 1:
        notes.append(f"No patch is labelled {listing(absent)}: the averages are over the other classes.")
    if mixed := int((np.bincount(group_of) > 1).sum()):
        several = f"there are several in {mixed:,} of {n_groups:,}"
        notes.append(Remark(f"No patient-level AUROC: it takes one label for each {unit}, and {several}."))
    return notes


def interval_notes(predictions: Predictions, figures: dict[str, Figure]) -> list[str]:
    """Say what limits the `figures` of these `predictions`. They are keyed by the names shown to people."""
    groups = predictions.group_indices()
    unit = "patch" if predictions.groups is None else "group"
    notes = list(predictions.notes)
    if predictions.groups is None:
        unknown = (
            "No patient or slide is known, so there is no patient-level AUROC, and the intervals take patches as "
            "independent. They are too narrow if patches share a patient."
        )
        notes.append(Caveat(unknown))
    if note := few_groups_note(int(groups.max()) + 1, unit):
        notes.append(note)
    by_reason: dict[str, list[str]] = {}
    for name, figure in figures.items():
        if np.isnan(figure.value):
            by_reason.setdefault(f"undefined, because {why_undefined(predictions)}", []).append(name)
        elif figure.n_groups < MIN_GROUPS:
            continue
        elif figure.cancels:
            by_reason.setdefault(f"the models do not differ in any {unit} here, but may in others", []).append(name)
        elif figure.is_constant:
            reason = f"the same whichever {unit} is left out, so the interval rests on their number alone"
            by_reason.setdefault(reason, []).append(name)
    notes += _class_notes(predictions, groups, unit)
    return notes + [f"{', '.join(names)}: {reason}." for reason, names in by_reason.items()]


def gap_warning(val_auroc: float | None, test_auroc: float | None) -> str | None:
    """Return a warning if the test AUROC is at least `GAP_AUROC` below that of validation."""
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


def score_predictions(predictions: Predictions) -> Scores:
    labels, probabilities, classes = predictions.labels, predictions.probabilities, predictions.classes
    groups, matrix = predictions.group_indices(), classification.confusion(labels, probabilities)
    by_class = classification.class_figures(labels, probabilities, groups)
    figures = figures_of(predictions, by_class)
    estimates: dict[str, Any] = {key: figure.estimate(why_undefined(predictions)) for key, figure in figures.items()}
    notes = interval_notes(predictions, {METRIC_NAMES[key]: figure for key, figure in figures.items()})
    calibration = classification.calibration_error(labels, probabilities, groups)
    assert calibration.value is not None
    return Scores(
        n=len(predictions),
        groups=None if predictions.groups is None else int(groups.max()) + 1,
        classes=classes,
        positive=classes[1] if len(classes) == 2 else None,
        patient_auroc=estimates.pop("patient_auroc", None),
        **estimates,
        calibration_error=calibration.value,
        calibration_interval=calibration,
        per_class={
            name: counts | {key: rates[key].value for key in _PER_CLASS_RATES}
            for name, counts, rates in zip(classes, classification.class_counts(matrix), by_class, strict=True)
        },
        per_class_intervals={
            name: {key: rates[key].estimate("it takes this class and another") for key in _PER_CLASS_RATES}
            for name, rates in zip(classes, by_class, strict=True)
        },
        confusion=matrix.tolist(),
        notes=notes + _saturation_notes(predictions),
        operating_point=_at_operating_point(predictions, groups),
        calibrated=_calibrated(predictions, groups),
    )


def _at_operating_point(predictions: Predictions, groups: classification.Indices) -> AtOperatingPoint | None:
    if (calls := predictions.calls) is None or len(predictions.classes) > 2:
        return None
    figures = classification.at_threshold(predictions.labels, predictions.probabilities, groups, calls.called)
    estimates = {key: figure.estimate(why_undefined(predictions)) for key, figure in figures.items()}
    return AtOperatingPoint(calls.rule, calls.threshold, **estimates)


def _calibrated(predictions: Predictions, groups: classification.Indices) -> Calibrated | None:
    if predictions.calls is None:
        return None
    given = predictions.labels, predictions.calls.calibrated, groups
    return Calibrated(classification.brier(*given).estimate(), classification.calibration_error(*given))


@dataclass(frozen=True)
class ScoresBy(Scores):
    """The scores of all patches, and in `by` those for each value of `by_column`. `worst` has the lowest AUROC.

    `auroc_within` counts only the pairs of patches that share a value, so knowing the site is of no help to it.
    """

    auroc_within: Estimate


def _score_by(predictions: Predictions, column: str) -> ScoresBy:
    strata, notes = strata_of(column, [predictions])
    whole, plain = score_predictions(predictions), replace(predictions, notes=(), others=None)
    by = {name: score_predictions(plain.take(rows)) for name, rows in strata.items()}
    worst, about_worst = lowest(column, {name: scores.auroc for name, scores in by.items()})
    within, shortcut = within_strata(column, predictions, strata)
    whole = replace(whole, by_column=column, by=by, worst=worst, notes=shortcut + about_worst + notes + whole.notes)
    return ScoresBy(**vars(whole), auroc_within=within)


def score(
    predictions: Scorable,
    probabilities: Values | None = None,
    *,
    groups: Values | None = None,
    classes: Sequence[object] | None = None,
    logits: bool = False,
    split: str | None = None,
    positive: str | int | None = None,
    columns: Mapping[str, str] | None = None,
    by: str | None = None,
    operating_point: str | None = None,
    resamples: int | None = None,
    seed: int | None = None,
) -> Scores:
    """Score a classifier's predictions, with 95% intervals over patients.

    Args:
        predictions: A run or its folder, or a CSV file, DataFrame or dict with the columns `label`, `prob_<class>` and
            perhaps `id` and `patient`. With `probabilities`, it is the true label of each patch.
        probabilities: An array or a tensor with a column for each class, or a single one for the positive class.
        groups: With arrays, each patch's patient. Without them, intervals take the patches as independent.
        classes: With arrays, the class of each column. By default 0, 1 and so on, or else the labels in sorted order.
        logits: The arrays hold logits, and not probabilities.
        split: Which predictions of a run folder, or which rows of a file with a `split` column.
        positive: The positive one of two classes. By default, the second.
        columns: The column of a file for a role, such as {"label": "diagnosis"}.
        by: A column of the table, or of a run's patch table, such as "site". The result's `by` then has the figures
            for each of its values.
        operating_point: Choose the threshold on validation by this rule, in place of the run's own:
            "balanced_accuracy", "f1", or such as "sensitivity=0.95". A table needs rows of the split val.
        resamples: Has no effect, and a note says so if it is given.
        seed: Likewise.

    Example:
        >>> scores = score([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8], groups=["a", "b", "c", "d"])
        >>> float(scores.auroc)
        0.75
    """
    notes: list[str] = []
    if probabilities is None:
        advice = "For arrays, call `score(labels, probabilities)`."
        source = stored_or_table(predictions, "the table", advice, groups=groups, classes=classes, logits=logits)
    else:
        source, notes = from_arrays(predictions, probabilities, "probabilities", groups, classes, logits)
    positive = positive_of(positive, predictions, probabilities, classes=classes)
    found = stored_predictions(
        source, split, positive, columns, with_columns=by is not None, with_calls=True, rule=operating_point
    )
    scores = score_predictions(found) if by is None else _score_by(found, by)
    return replace(scores, notes=notes + scores.notes + unused_option_notes(resamples, seed))
