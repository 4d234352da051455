"""A classifier's operating point: calibrated probabilities and, with two classes, the threshold for a positive call.

Both are chosen on validation patches. docs/guides/operating-point.md gives the method.
"""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from scipy import optimize, special

from histobench.errors import InputError
from histobench.stats.classification import Indices, softmax
from histobench.stats.intervals import Floats

DEFAULT_RULE = "balanced_accuracy"
_TINY = 1e-300
_LEAST_SLOPE = 1e-6  # so that calibration never reverses the order of patches
_AS_GOOD = 0.02


def checked_rule(written: str) -> str:
    """Return a rule for choosing the threshold in our spelling, such as `f1` or `sensitivity=0.95`."""
    text = str(written).strip().lower()
    if (name := re.sub(r"[\s-]+", "_", text)) in (DEFAULT_RULE, "f1"):
        return name
    wanted = re.fullmatch(r"(sensitivity|specificity)\s*[=:\s]\s*(\d*[.,]?\d+)\s*(%?)", text)
    if wanted and 0 < (share := float(wanted[2].replace(",", ".")) / (100 if wanted[3] else 1)) <= 1:
        return f"{wanted[1]}={share:g}"
    raise InputError(
        "The operating point is balanced_accuracy, f1, or a wanted share such as sensitivity=0.95 or "
        f"specificity=0.9, not {written}."
    )


@dataclass(frozen=True)
class Calls:
    """What an operating point makes of some patches: the class that each is `called`, and `calibrated` probabilities.

    `threshold` is None with more than two classes, and where the patches are of several folds, each with its own.
    """

    rule: str
    threshold: float | None
    called: Indices
    calibrated: Floats

    def take(self, rows: Indices) -> "Calls":
        return replace(self, called=self.called[rows], calibrated=self.calibrated[rows])

    def in_class_order(self, columns: Sequence[int]) -> "Calls":
        """Return the same calls, with the classes in the order of `columns`."""
        moved = replace(self, called=np.argsort(columns)[self.called], calibrated=self.calibrated[:, columns])
        if list(columns) != [1, 0]:
            return moved
        name, equals, share = self.rule.partition("=")
        other = {"sensitivity": "specificity", "specificity": "sensitivity", "f1": "f1 of the other class"}
        threshold = None if self.threshold is None else 1 - self.threshold
        return replace(moved, rule=f"{other.get(name, name)}{equals}{share}", threshold=threshold)


@dataclass(frozen=True)
class OperatingPoint:
    """How a model's probabilities become calls, and calibrated probabilities.

    Attributes:
        rule: What the threshold was chosen for, as `checked_rule` spells it.
        threshold: A patch is called positive from this probability up, before any calibration. With more than two
            classes it is None, and a patch is called its most probable class.
        slope: The calibrated probabilities are `softmax(slope * log(probabilities) + offsets)`.
        offsets: One for each class.
    """

    rule: str
    threshold: float | None
    slope: float
    offsets: Sequence[float]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def calibrated(self, probabilities: Floats) -> Floats:
        return softmax(self.slope * log_of(probabilities) + np.asarray(self.offsets))

    def after_calibration(self) -> "OperatingPoint":
        """The same operating point, for a model that gives the calibrated probabilities itself."""
        threshold = self.threshold
        if threshold is not None:
            threshold = float(self.calibrated(np.array([[1 - threshold, threshold]]))[0, 1])
        return OperatingPoint(self.rule, threshold, 1.0, [0.0] * len(self.offsets))

    def apply(self, probabilities: Floats) -> Calls:
        called = probabilities.argmax(axis=1) if self.threshold is None else probabilities[:, 1] >= self.threshold
        return Calls(self.rule, self.threshold, called.astype(np.intp), self.calibrated(probabilities))


def log_of(probabilities: Floats) -> Floats:
    """Return logits that give these probabilities. They are finite, also for a probability of 0."""
    return np.log(np.maximum(probabilities, _TINY))


def choose_operating_point(labels: Indices, probabilities: Floats, rule: str = DEFAULT_RULE) -> OperatingPoint | None:
    """Choose the operating point on validation patches. The result is None if they are all of one class."""
    if len(np.unique(labels)) < 2:
        return None
    point = OperatingPoint(rule, None, *_calibration(labels, probabilities))
    if probabilities.shape[1] > 2:
        return point
    return replace(
        point, threshold=_threshold(labels, probabilities[:, 1], point.calibrated(probabilities)[:, 1], rule)
    )


def mean_operating_point(points: Sequence[OperatingPoint]) -> OperatingPoint:
    """Return the operating point for the mean of several models' logits: the mean of theirs, on that scale."""
    thresholds = [point.threshold for point in points if point.threshold is not None]
    inside = np.clip(thresholds, _TINY, 1 - 1e-16)
    threshold = float(special.expit(special.logit(inside).mean())) if thresholds else None
    offsets = np.mean([point.offsets for point in points], axis=0).tolist()
    return OperatingPoint(points[0].rule, threshold, float(np.mean([point.slope for point in points])), offsets)


def _calibration(labels: Indices, probabilities: Floats) -> tuple[float, list[float]]:
    """Fit the slope and the offsets: Platt scaling, which for more classes is temperature scaling with offsets.

    As in Platt 1999, the labels are softened, so that patches that separate perfectly do not give certainty. If a
    class has no patch, nothing shows how common each class is, and the offsets stay 0.
    """
    logits, n_classes = log_of(probabilities), probabilities.shape[1]
    logits = logits - logits.mean(axis=1, keepdims=True)
    spread, counts = float(logits.std()) or 1.0, np.bincount(labels, minlength=n_classes)
    logits, doubt = logits / spread, 1 / (counts[labels, None] + 2)
    targets = np.where(labels[:, None] == np.arange(n_classes), 1 - doubt, doubt / (n_classes - 1))

    def loss(values: Floats) -> tuple[float, Floats]:
        fitted = special.log_softmax(values[0] * logits + values[1:], axis=1)
        errors = (np.exp(fitted) - targets) / len(labels)
        return -float((targets * fitted).sum()) / len(labels), np.append((errors * logits).sum(), errors.sum(axis=0))

    bounds = [(_LEAST_SLOPE, None), (0, 0), *[(None, None) if counts.all() else (0, 0)] * (n_classes - 1)]
    start, limits = np.append(1.0, np.zeros(n_classes)), {"ftol": 1e-14, "gtol": 1e-9}
    found = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=limits).x
    return float(found[0] / spread), found[1:].tolist()


def _threshold(labels: Indices, scores: Floats, chances: Floats, rule: str) -> float:
    """Choose among the thresholds that lie halfway, as logits, between neighbouring `scores`.

    Many thresholds are about equally good, and which of them is the very best on validation is mostly chance. So of
    those near the best, this takes the best with each patch's calibrated chance in place of its label.
    """
    values, of_patch = np.unique(scores, return_inverse=True)

    def rates(positive: Floats) -> dict[str, Floats]:
        """Each figure at each value, when the patches from that value up are called positive. At last, none is."""
        tp, fp = (np.append(np.bincount(of_patch, side)[::-1].cumsum()[::-1], 0) for side in (positive, 1 - positive))
        found = {"sensitivity": tp / tp[0], "specificity": 1 - fp / fp[0], "f1": 2 * tp / (tp + fp + tp[0])}
        return found | {DEFAULT_RULE: (found["sensitivity"] + found["specificity"]) / 2}

    name, _, wanted = rule.partition("=")
    observed = rates(labels.astype(float))[name]
    if wanted:
        chosen = np.flatnonzero(observed >= float(wanted) - 1e-12)[-1 if name == "sensitivity" else 0]
    else:
        near = np.flatnonzero(observed[:-1] >= observed[:-1].max() - min(_AS_GOOD, 0.5 / np.sqrt(len(labels))))
        chosen = near[rates(chances)[name][near].argmax()]
    if chosen == len(values):
        return float(np.nextafter(values[-1], 2))
    below, above = values[max(chosen - 1, 0)], values[chosen]
    halfway = special.expit(special.logit(np.clip([below, above], _TINY, 1 - 1e-16)).mean())
    return float(halfway if below < halfway <= above else above)
