"""Score one model's detections against one label set."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from histobench.errors import InputError
from histobench.labels.alignment import Distance, positions, scores_of
from histobench.labels.cases import Cases
from histobench.labels.mitotic_score import Grading, ScoreChanges, score_changes
from histobench.labels.model import LabelSet
from histobench.notes import Alert
from histobench.results import Result
from histobench.stats.detection import Sweep, rate_figures, rates
from histobench.stats.hit_rules import RULES, box_overlap
from histobench.stats.intervals import Estimate, Figure, Floats, recomputed
from histobench.stats.matching import suppress

# MIDOG's boxes are 22.5 um wide, and its radius is 7.5 um.
MIDOG_BOX_RADII = 3
NO_THRESHOLD = Alert("With no --threshold, every detection counts, however low its score.")
_UNDEFINED = {"precision": "there are no detections", "f1": "there are no labels and no detections"}


@dataclass(frozen=True)
class Protocol(Result, keys="rule radius_{radius.unit}=radius.value **_nms"):
    """How detections are scored."""

    radius: Distance
    rule: str
    nms: Distance | None
    threshold_step: float | None

    def __post_init__(self) -> None:
        if self.rule not in RULES:
            raise InputError(f"There is no rule {self.rule}. The rules are: {', '.join(RULES)}.")
        if self.threshold_step is not None and not 1e-9 <= self.threshold_step < math.inf:
            raise InputError(f"--threshold-step must be at least 1e-9, not {self.threshold_step:g}.")

    @property
    def _nms(self) -> dict[str, float]:
        return {f"nms_{self.nms.unit}": self.nms.value} if self.nms else {}


@dataclass(frozen=True, eq=False)
class PairScore(Result, keys="* -curve -figures"):
    """The detections that score above `threshold` (None: all) against one label set.

    `ap`, `froc` and `curve` are of every threshold. `best` has the highest F1, tuned on this very data.
    `mitotic_score` compares each case's score by the labels (A) and by the detections (B).
    """

    detections: str
    labels: str
    threshold: float | None
    tp: int
    fp: int
    fn: int
    precision: Estimate
    recall: Estimate
    f1: Estimate
    ap: Estimate
    froc: Estimate
    midog_ap: Estimate | None
    best: dict[str, Any] | None
    per_case: pd.DataFrame
    curve: pd.DataFrame | None
    figures: dict[str, Figure] = field(repr=False)
    mitotic_score: ScoreChanges | None = None


def suppressed(detections: LabelSet, nms: Distance | None) -> LabelSet:
    """Apply non-maximum suppression, if `nms` is given. The result is the same before a threshold as after it."""
    if nms is None:
        return detections
    scores = scores_of(detections, f"--nms-{nms.unit}")
    assert scores is not None
    return detections.select(suppress(positions(detections, nms.unit), scores, nms.value))


def above(detections: LabelSet, threshold: float | None) -> tuple[LabelSet, list[str]]:
    """Keep the points that score above the threshold. With none, keep all, and warn if they have scores."""
    if threshold is None:
        return detections, [NO_THRESHOLD] * bool(detections.points["score"].nunique() > 1)
    if not math.isfinite(threshold):
        raise InputError(f"--threshold must be a number, not {threshold}.")
    scores = scores_of(detections, "--threshold")
    assert scores is not None
    notes: list[str] = []
    if len(scores) and scores.max() <= 1 < threshold:
        notes.append(Alert(f"--threshold {threshold:g} keeps nothing: no score is above 1. Is it a percentage?"))
    return detections.select(scores > threshold), notes


def _best(sweep: Sweep, step: float | None) -> dict[str, Any] | None:
    """Return the threshold with the highest F1, and its figures.

    They get no interval, since that would not show the optimism of tuning on the same data.
    """
    threshold = sweep.best_threshold(step)
    if threshold is None:
        return None
    tp, fp, fn = sweep.counts(threshold).sum(axis=0).tolist()
    figures = {name: float(value) for name, value in rates(tp, fp, fn).items()}
    return {"threshold": threshold, "tuned_on_this_data": True, "tp": tp, "fp": fp, "fn": fn, **figures}


def score_pair(
    detections: LabelSet,
    labels: LabelSet,
    threshold: float | None,
    cases: Cases,
    protocol: Protocol,
    grading: Grading | None = None,
) -> PairScore:
    """Score one model's detections against one label set. Both must be aligned, and hold only the class scored."""
    scores = scores_of(detections, None if threshold is None else "--threshold")
    ranked = scores is not None
    truth, found = (positions(points, protocol.radius.unit) for points in (labels, detections))
    case_of_point = cases.of_image[np.concatenate([detections.image_index, labels.image_index])]
    totals = cases.count(labels.image_index), np.bincount(cases.of_image)

    def sweep_of(rule: Any, distance: float) -> Sweep:
        steps = rule(truth, found, np.zeros(len(found)) if scores is None else scores, distance)
        return Sweep(steps, case_of_point, *totals)

    sweep = sweep_of(RULES[protocol.rule], protocol.radius.value)
    with_boxes = ranked and protocol.rule == "midog" and protocol.radius.value > 0
    boxes = sweep_of(box_overlap, MIDOG_BOX_RADII * protocol.radius.value) if with_boxes else None
    counts = sweep.counts(threshold)

    def areas(weights: Floats) -> dict[str, Floats]:
        return sweep.areas(weights) | ({"midog_ap": boxes.interpolated_ap(weights)} if boxes else {})

    figures = rate_figures(*counts.T)
    if ranked:
        with_labels, width = int(np.count_nonzero(sweep.labels)), max(sweep.n_turns, boxes.n_turns if boxes else 0)
        for name, values in recomputed(areas, len(counts), width).items():
            figures[name] = Figure.of(values, support=with_labels)
    estimates = {name: value.estimate(_UNDEFINED.get(name, "there are no labels")) for name, value in figures.items()}
    unranked = Estimate(None, reason="the detections have no scores")
    per_case = pd.DataFrame(counts, columns=["tp", "fp", "fn"]).assign(**rates(*counts.T))
    per_case.insert(0, "case", cases.names)
    tp, fp, fn = counts.sum(axis=0).tolist()
    return PairScore(
        detections=detections.name,
        labels=labels.name,
        threshold=threshold,
        tp=tp,
        fp=fp,
        fn=fn,
        precision=estimates["precision"],
        recall=estimates["recall"],
        f1=estimates["f1"],
        ap=estimates.get("ap", unranked),
        froc=estimates.get("froc", unranked),
        midog_ap=estimates.get("midog_ap"),
        best=_best(sweep, protocol.threshold_step) if ranked else None,
        per_case=per_case,
        curve=pd.DataFrame(sweep.curve()) if ranked else None,
        figures=figures,
        mitotic_score=score_changes(labels, above(detections, threshold)[0], cases, grading) if grading else None,
    )
