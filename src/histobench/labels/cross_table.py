"""Score every model against every label set, and ask whether the choice of labels decides the winner."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from histobench.cohort.strata import lowest
from histobench.errors import InputError, counted
from histobench.labels.alignment import Aligned, Distance, align
from histobench.labels.arrays import HoldsLabels, Labels, several
from histobench.labels.classes import choose_class, of_class
from histobench.labels.mitotic_score import ScoreChanges, grading_for
from histobench.labels.model import filters_of
from histobench.labels.reading import as_labels
from histobench.labels.scoring import NO_THRESHOLD, PairScore, Protocol, score_pair, suppressed
from histobench.labels.strata import image_strata
from histobench.notes import Alert
from histobench.results import Divisible, Result
from histobench.stats.intervals import Estimate, Figure, unused_option_notes

Grid = list[list[PairScore]]

_LOW_SCORE = 0.1


@dataclass(frozen=True)
class Difference(Result):
    """A paired difference in F1 and AP, the first minus the second, on the same cases.

    With two `detections` and one of `labels` it compares models, and the reverse compares label sets. With two of each,
    it is how much larger the first model's lead is under the first label set than under the second.
    """

    detections: list[str]
    labels: list[str]
    f1_difference: Estimate
    f1_p_value: float | None
    ap_difference: Estimate
    ap_p_value: float | None


@dataclass(frozen=True)
class Winner(Result):
    """The models with the highest F1 under a label set. `clear` says that every lead's paired interval is above 0."""

    labels: str
    detections: list[str]
    clear: bool


@dataclass(frozen=True)
class DetectionScores(
    Divisible, keys="**_first label **protocol images resampled=unit **_crossed **_classes notes", rows="_scores"
):
    """The scores of detections.

    `table` has each model against each label set, ordered by model. The properties `tp` to `f1` are those of its first
    entry. A detector of several classes also has each one's scores, in `per_class`.
    """

    label: str
    protocol: Protocol
    images: int
    unit: str
    table: list[PairScore]
    differences: list[Difference]
    winners: list[Winner]
    sources: tuple[Path, ...]
    notes: list[str]
    filters: list[str] = field(default_factory=list, kw_only=True)
    per_class: dict[str, "DetectionScores"] = field(default_factory=dict)

    @property
    def tp(self) -> int:
        return self.table[0].tp

    @property
    def fp(self) -> int:
        return self.table[0].fp

    @property
    def fn(self) -> int:
        return self.table[0].fn

    @property
    def precision(self) -> Estimate:
        return self.table[0].precision

    @property
    def recall(self) -> Estimate:
        return self.table[0].recall

    @property
    def f1(self) -> Estimate:
        return self.table[0].f1

    @property
    def mitotic_score(self) -> ScoreChanges | None:
        return self.table[0].mitotic_score

    @property
    def winner_changes(self) -> bool:
        """Whether no model has the highest F1 under every label set. That may be chance: `differences` test it."""
        return bool(self.winners) and not set.intersection(*(set(w.detections) for w in self.winners))

    @property
    def mean_f1(self) -> Estimate | None:
        """The mean of the F1 in `per_class`, over the classes that have a label or a detection."""
        known = [one._first.figures["f1"] for one in self.per_class.values() if one.f1.value is not None]
        if not known:
            return None
        deviations = np.mean([one.deviations for one in known], axis=0)
        parts = ((float(deviations @ deviations), min(one.parts[0][1] for one in known)),)
        return Figure(float(np.mean([one.value for one in known])), deviations, known[0].span, parts).estimate()

    @property
    def stratum_row(self) -> dict[str, Any]:
        if len(self.table) > 1:
            return {"images": self.images} | {f"f1 of {s.detections} on {s.labels}": s.f1 for s in self.table}
        row = {key: getattr(self, key) for key in ("images", "tp", "fp", "fn", "precision", "recall", "f1")}
        return row | ({"mean_f1": self.mean_f1} if self.per_class else {"ap": self._first.ap})

    @property
    def _classes(self) -> dict[str, Any]:
        return {"per_class": self.per_class, "mean_f1": self.mean_f1} if self.per_class else {}

    @property
    def _first(self) -> PairScore:
        return self.table[0]

    @property
    def _crossed(self) -> dict[str, Any]:
        names = ("table", "differences", "winners", "winner_changes") if len(self.table) > 1 else ()
        return {name: getattr(self, name) for name in names}

    @property
    def _scores(self) -> list[dict[str, Any]]:
        names = ("detections", "labels", "threshold", "tp", "fp", "fn", "precision", "recall", "f1", "ap", "froc")
        return [{name: getattr(score, name) for name in names} for score in self.table]


def _contrast(scores: Sequence[PairScore], figure: str) -> Figure:
    """Return a - b for two scores, and (a - b) - (c - d) for four."""
    if len(scores) == 1:
        return scores[0].figures[figure]
    half = len(scores) // 2
    return _contrast(scores[:half], figure) - _contrast(scores[half:], figure)


def _difference(scores: Sequence[PairScore]) -> Difference:
    f1 = _contrast(scores, "f1")
    ap = _contrast(scores, "ap") if all("ap" in score.figures for score in scores) else None
    return Difference(
        detections=list(dict.fromkeys(score.detections for score in scores)),
        labels=list(dict.fromkeys(score.labels for score in scores)),
        f1_difference=f1.estimate(),
        f1_p_value=f1.p_value(),
        ap_difference=ap.estimate() if ap else Estimate(None, reason="no scores"),
        ap_p_value=ap.p_value() if ap else None,
    )


def _differences(grid: Grid) -> list[Difference]:
    columns = [list(column) for column in zip(*grid, strict=True)]
    pairs = [pair for line in columns + grid for pair in combinations(line, 2)]
    squares = [
        (one[first], other[first], one[second], other[second])
        for one, other in combinations(grid, 2)
        for first, second in combinations(range(len(columns)), 2)
    ]
    return [_difference(scores) for scores in [*pairs, *squares]]


def _winner(column: Sequence[PairScore]) -> Winner:
    highest = max(score.f1.value or 0 for score in column)
    best = [score for score in column if (score.f1.value or 0) == highest]
    leads = [_contrast([best[0], score], "f1").estimate() for score in column if score is not best[0]]
    return Winner(column[0].labels, [score.detections for score in best], all((e.low or 0) > 0 for e in leads))


def _thresholds(threshold: float | Sequence[float], n_models: int) -> list[float | None]:
    given = np.ravel(threshold).tolist()
    if len(given) not in (1, n_models) or not all(map(math.isfinite, given)):
        raise InputError(f"Give --threshold a number, once or for each of the {counted(n_models, 'detection file')}.")
    return [float(value) for value in given * (n_models // len(given))]


def score_detections(
    detections: Labels | Sequence[Labels],
    labels: Labels | Sequence[Labels],
    *,
    radius_px: float | None = None,
    radius_um: float | None = None,
    rule: str = "optimal",
    threshold: float | Sequence[float] | None = None,
    nms_px: float | None = None,
    nms_um: float | None = None,
    threshold_step: float | None = None,
    label: str | None = None,
    common_images: bool = False,
    cut_offs: Sequence[int] | None = None,
    area_mm2: float | None = None,
    by: str | None = None,
    resamples: int | None = None,
    seed: int | None = None,
) -> DetectionScores:
    """Count hits, false positives and misses, for one or several models against one or several label sets.

    Args:
        detections: One model's detections, or a list of several models'. Each is a file, a label set, a detector's
            run, a DataFrame with `image`, `x`, `y` and `score`, or an array with a row of x, y and score for
            each point of one image.
        labels: One label set or a list of several, in the same forms. A consensus is one too.
        radius_px: How near a detection must be to a label, in pixels.
        radius_um: The same in micrometres. Give one of the two.
        rule: What counts as a hit: "optimal", "midog" or "tupac-paper".
        threshold: Detections that score above it count. One for all models, or one each. A run has its own.
        nms_px: First drop each detection within this distance of a stronger one that is kept.
        nms_um: The same in micrometres.
        threshold_step: Limits the search for the best threshold to its multiples.
        label: The class. By default mitosis, or the only one.
        common_images: Score only the images that every set has.
        cut_offs: The counts from which the mitotic score is 2, 3 and so on. By default 8 and 15, for mitoses on
            images whose mpp is known.
        area_mm2: The area of the hot spot that is scored, by default 2.
        by: A column of the image table or of a table of points, such as "scanner". The result's `by` then has the
            scores on the images of each of its values.
        resamples: Has no effect, and a note says so if it is given.
        seed: Likewise.

    Example:
        >>> detections = {"image": "a.png", "x": [12, 50], "y": [9, 50], "score": [0.9, 0.2]}
        >>> labels = {"image": "a.png", "x": [10, 90], "y": [10, 90]}
        >>> found = score_detections(detections, labels, radius_px=5, threshold=0.5)
        >>> found.tp, found.fp, found.fn
        (1, 0, 1)
    """
    nms = None if nms_px is None and nms_um is None else Distance.of("nms", nms_px, nms_um)
    protocol = Protocol(Distance.of("radius", radius_px, radius_um), rule, nms, threshold_step)
    given = several(detections)
    truths = [as_labels(source, name="labels") for source in several(labels)]
    models = [as_labels(source, name="detections", allow_empty=True, every_score=True) for source in given]
    if not truths or not models:
        raise InputError("Scoring takes at least one set of detections and one of labels.")
    own = [getattr(source, "threshold", None) if isinstance(source, HoldsLabels) else None for source in given]
    thresholds = own if threshold is None else _thresholds(threshold, len(models))
    aligned = align(truths + models, common_images=common_images)
    label, notes = choose_class(aligned.sets, label)
    sets = [points.select(of_class(points, label)) for points in aligned.sets]
    truths, models = sets[: len(truths)], [suppressed(model, nms) for model in sets[len(truths) :]]
    grading = grading_for(label, sets[0].images, cut_offs, area_mm2)
    strata, about_strata = ({}, []) if by is None else image_strata(by, aligned)

    def scores_on(part: Aligned) -> DetectionScores:
        names = part.sets[0].images.index
        own_truths, own_models = ([points.on_images(names) for points in side] for side in (truths, models))
        grid = [
            [score_pair(model, truth, cut, part.cases, protocol, grading) for truth in own_truths]
            for model, cut in zip(own_models, thresholds, strict=True)
        ]
        return DetectionScores(
            label=label,
            protocol=protocol,
            images=len(names),
            unit=part.cases.unit,
            filters=filters_of(sets),
            table=[score for row in grid for score in row],
            differences=_differences(grid),
            winners=[_winner(column) for column in zip(*grid, strict=True)] if len(grid) > 1 else [],
            sources=tuple(path for points in sets for path in points.sources),
            notes=part.notes,
        )

    whole = scores_on(aligned)
    ranked = [score for score in whole.table if score.best]
    if any(score.threshold is None for score in ranked):
        notes.insert(0, NO_THRESHOLD)
    if threshold_step is not None and not ranked:
        notes.insert(0, Alert("--threshold-step has no effect: the detections have no scores."))
    notes += [
        f"{model.name} has no score below {floor:.3g}. If it was cut at a threshold, as `detect predict` does without "
        "--threshold 0.01, then AP and FROC are too low, and the best threshold may lie below."
        for model in models
        if _LOW_SCORE < (floor := model.points["score"].min()) < model.points["score"].max() <= 1
    ]
    if not ranked and truths[0].points["score"].notna().any() and len(models[0].points):
        notes.insert(
            0, Alert(f"{truths[0].name} has scores and {models[0].name} has none. The detections must come first.")
        )
    notes += whole.notes + unused_option_notes(resamples, seed)
    if by is None:
        return replace(whole, notes=notes)
    found = {value: scores_on(part) for value, part in strata.items()}
    figure = "F1" if len(whole.table) == 1 else f"F1 of {models[0].name} on {truths[0].name}"
    worst, about_worst = lowest(by, {value: one.f1 for value, one in found.items()}, figure)
    return replace(whole, by_column=by, by=found, worst=worst, notes=about_worst + about_strata + notes)
