"""Compare two label sets of the same images, cell by cell."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from histobench.cohort.strata import lowest
from histobench.errors import InputError, counted, listing
from histobench.labels.alignment import BETWEEN_IMAGES, Aligned, Distance, align, follow, positions, scores_of
from histobench.labels.arrays import Labels, several
from histobench.labels.cases import Cases
from histobench.labels.classes import choose_class, of_class
from histobench.labels.mitotic_score import Grading, ScoreChanges, grading_for, score_changes
from histobench.labels.model import LabelSet
from histobench.labels.reading import as_labels
from histobench.labels.strata import image_strata
from histobench.notes import Remark, about
from histobench.results import Divisible, Result
from histobench.stats.agreement import count_figures
from histobench.stats.assignment import Indices
from histobench.stats.intervals import Estimate, Floats, ratio, share, unused_option_notes
from histobench.stats.matching import (
    SLACK,
    Pairs,
    by_position,
    highest_nearby,
    match_points,
    matches_by_radius,
    nearest_distance,
)

UNLABELLED = "unlabelled"
RADIUS_FACTORS = (0.25, 0.5, 0.75, 1, 1.5, 2)
COUNTING_AREA_MM2 = 2
_SAME_AREA = 1.1  # the largest case over the smallest


@dataclass(frozen=True)
class GroupScores(Result, keys="model group **_spread undetected"):
    """One model's score for each cell of one group: its highest within the radius, or else 0."""

    model: str
    group: str
    scores: Floats
    undetected: int

    @property
    def _spread(self) -> dict[str, Any]:
        quartiles = np.quantile(self.scores, [0.25, 0.5, 0.75]) if len(self.scores) else [None] * 3
        named = zip(("lower_quartile", "median", "upper_quartile"), quartiles, strict=True)
        return {"n": len(self.scores), **dict(named)}


@dataclass(frozen=True, eq=False)
class LabelComparison(
    Divisible,
    keys="a=a.name b=b.name label radius_{radius.unit}=radius.value agreed only_a only_b only_a_in_b only_b_in_a f1"
    " agreed_share **count_agreement per_2_mm2 mitotic_score images resampled=unit per_case by_radius "
    "model_scores notes",
):
    """How two label sets, A and B, agree cell by cell.

    `only_a_in_b` counts what B calls the points that only A has, and `disagreements` lists them.

    `count_agreement` is of each case's counts. `per_2_mm2` has the same figures for the counts per 2 mm² of image,
    or is None unless every image's size and mpp are known. With `by`, `worst` is the value with the lowest F1.

    Attributes:
        pairs: Each agreed cell's position in A and in B, and the distance between them.
        cell_scores: With detections, a row for each cell of each group, and a column of scores for each model.
        mitotic_score: How each case's score changes from A to B, where scores are known.
    """

    a: LabelSet
    b: LabelSet
    label: str
    radius: Distance
    agreed: int
    only_a: int
    only_b: int
    only_a_in_b: dict[str, int]
    only_b_in_a: dict[str, int]
    f1: Estimate
    agreed_share: Estimate
    count_agreement: dict[str, Estimate]
    per_2_mm2: dict[str, Estimate] | None
    unit: str
    per_case: pd.DataFrame
    by_radius: pd.DataFrame
    disagreements: pd.DataFrame
    model_scores: list[GroupScores]
    sources: tuple[Path, ...]
    notes: list[str]
    pairs: pd.DataFrame
    cell_scores: pd.DataFrame | None
    mitotic_score: ScoreChanges | None

    @property
    def intersection(self) -> pd.DataFrame:
        """The agreed cells, each midway between its two points, as a table of points."""
        middle = {axis: (self.pairs[f"{axis}_a"] + self.pairs[f"{axis}_b"]) / 2 for axis in "xy"}
        return pd.DataFrame({"image": self.pairs["image"], **middle, "label": self.label})

    @property
    def union(self) -> pd.DataFrame:
        """Every cell of either set once, as a table of points. `sets` says which have it."""
        others = self.disagreements[["image", "x", "y"]].assign(label=self.label, sets=self.disagreements["only_in"])
        cells = pd.concat([self.intersection.assign(sets="A+B"), others])
        return cells.sort_values(["image", "y", "x"], ignore_index=True)

    @property
    def images(self) -> int:
        return len(self.a.images)

    @property
    def stratum_row(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("images", "agreed", "only_a", "only_b", "f1", "agreed_share")}


class _Side:
    """One set's points: those of the class compared (`own`), and the `others`."""

    def __init__(self, labels: LabelSet, label: str, unit: str) -> None:
        self.labels, self.at = labels, positions(labels, unit)
        order = by_position(self.at)
        chosen = of_class(labels, label)[order]
        self.own, self.others = order[chosen], order[~chosen]
        self.image = labels.image_index


def _unmatched(name: str, side: _Side, paired: Indices, other: _Side, radius: Distance) -> pd.DataFrame:
    """List a set's unmatched points, each with the class that the other set gives it.

    That class comes from a second one-to-one matching, with the other set's points of other classes.
    """
    rows = np.delete(side.own, paired)
    # In this order, two classes at one position give the same answer whichever comes first in the file.
    names = other.labels.points["label"].to_numpy()[other.others]
    order = np.argsort(pd.factorize(names, sort=True)[0])
    second = match_points(side.at[rows], other.at[other.others[order]], radius.value)
    calls = np.full(len(rows), UNLABELLED, dtype=object)
    calls[second.a] = names[order][second.b]
    nearest = nearest_distance(side.at[rows], other.at[other.own], BETWEEN_IMAGES / 2)
    listed = side.labels.points.iloc[rows][["image", "x", "y"]].assign(only_in=name, other_set_calls_it=calls)
    return listed.assign(**{f"nearest_{radius.unit}": np.where(np.isfinite(nearest), nearest, np.nan)})


def _calls(unmatched: pd.DataFrame) -> dict[str, int]:
    counts = unmatched["other_set_calls_it"].value_counts()
    return {name: int(counts[name]) for name in sorted(counts.index, key=lambda name: (name == UNLABELLED, name))}


def _per_case(a: _Side, b: _Side, paired_a: Indices, cases: Cases) -> pd.DataFrame:
    in_a, in_b, agreed = (cases.count(image) for image in (a.image[a.own], b.image[b.own], a.image[a.own[paired_a]]))
    counts = {"a": in_a, "b": in_b, "agreed": agreed, "only_a": in_a - agreed, "only_b": in_b - agreed}
    return pd.DataFrame({"case": cases.names, **counts, "f1": ratio(2 * agreed, in_a + in_b)})


def _count_agreement(a: np.ndarray, b: np.ndarray) -> dict[str, Estimate]:
    return {name: figure.estimate("the counts do not vary") for name, figure in count_figures(a, b).items()}


def _areas(images: pd.DataFrame, cases: Cases) -> tuple[Floats | None, list[str]]:
    """Each case's area in mm², if all are known, and a note if the counts may be of different areas."""
    pixels = (images["width"] * images["height"]).to_numpy()
    in_px, in_mm2 = (np.bincount(cases.of_image, area) for area in (pixels, pixels * images["mpp"] ** 2 / 1e6))
    known = bool((in_mm2 > 0).all())
    sizes = in_mm2 if known else in_px
    effect = "the ICCs of the counts are flattered, since a larger one has more cells in both sets"
    if len(cases.names) < 2 or (known and sizes.max() <= _SAME_AREA * sizes.min()):
        notes = []
    elif known:
        span = f"{sizes.min():.3g} to {sizes.max():.3g} mm²"
        notes = [f"The {cases.unit}s differ in area ({span}), so {effect}. Prefer the figures per 2 mm²."]
    elif not (in_px > 0).all():
        remedy = "give each image's width, height and mpp with --images"
        notes = [f"Not every {cases.unit}'s area is known. If they differ, {effect}. For figures per 2 mm², {remedy}."]
    elif sizes.max() > _SAME_AREA * sizes.min():
        span = f"the largest has {sizes.max() / sizes.min():.3g} times the pixels of the smallest"
        notes = [f"The {cases.unit}s differ in size ({span}), so {effect}. For figures per 2 mm², pass --mpp."]
    else:
        notes = ["Not every mpp is known. The ICCs of the counts take images of one size to be of one area."]
    return in_mm2.astype(float) if known else None, notes


def _by_radius(a: Floats, b: Floats, radius: Distance) -> pd.DataFrame:
    found = matches_by_radius(a, b, [radius.value * factor for factor in RADIUS_FACTORS])
    agreed = np.array(list(found.values()), dtype=int)
    counts = {"agreed": agreed, "only_a": len(a) - agreed, "only_b": len(b) - agreed}
    return pd.DataFrame({f"radius_{radius.unit}": list(found), **counts, "f1": ratio(2 * agreed, len(a) + len(b))})


Groups = dict[str, list[tuple[_Side, Indices]]]


def _groups(a: _Side, b: _Side, paired: tuple[Indices, Indices], radius: float) -> Groups:
    """Sort the cells into groups: agreed, only A, only B, and each other class.

    A group lists rows of a set's points, and an agreed cell has a row in each set.
    """
    groups = {
        "agreed": [(a, a.own[paired[0]]), (b, b.own[paired[1]])],
        "only A": [(a, np.delete(a.own, paired[0]))],
        "only B": [(b, np.delete(b.own, paired[1]))],
    }
    for name, side, other, taken in [("A", a, b, paired[1]), ("B", b, a, paired[0])]:
        disputed = match_points(side.at[side.others], other.at[np.delete(other.own, taken)], radius).a
        rest = np.delete(side.others, disputed)
        for label, rows in sorted(side.labels.points.iloc[rest].groupby("label").indices.items()):
            groups[f"{label} in {name}"] = [(side, rest[rows])]
    return groups


def _of_label(model: LabelSet, label: str) -> LabelSet:
    if len(model.points) and not of_class(model, label).any():
        raise InputError(f"{model.name} has no {label}, only {listing(model.counts)}. Pass --map NAME={label}.")
    return model.select(of_class(model, label))


def _model_scores(model: LabelSet, groups: Groups, radius: Distance) -> list[GroupScores]:
    at, scores = positions(model, radius.unit), scores_of(model, "--detections")
    assert scores is not None
    if (scores < 0).any():
        raise InputError(f"{model.name} has scores below 0, the score of an undetected cell. Give probabilities.")
    results = []
    for group, places in groups.items():
        best = np.max([highest_nearby(side.at[rows], at, scores, radius.value) for side, rows in places], axis=0)
        missed = np.isinf(best)
        results.append(GroupScores(model.name, group, np.where(missed, 0, best), int(missed.sum())))
    return results


def _cell_scores(groups: Groups, model_scores: list[GroupScores]) -> pd.DataFrame:
    """Return a table of the cells, with each one's group and model scores. An agreed cell has its position in A."""
    parts = []
    for group, ((side, rows), *_) in groups.items():
        scores = {f"score_{entry.model}": entry.scores for entry in model_scores if entry.group == group}
        parts.append(side.labels.points.iloc[rows][["image", "x", "y"]].assign(group=group, **scores))
    return pd.concat(parts, ignore_index=True)


def _pairs(a: _Side, b: _Side, pairs: Pairs, unit: str) -> pd.DataFrame:
    in_a, in_b = a.own[pairs.a], b.own[pairs.b]
    table = pd.DataFrame(np.hstack([a.labels.xy[in_a], b.labels.xy[in_b]]), columns=["x_a", "y_a", "x_b", "y_b"])
    table.insert(0, "image", a.labels.images.index[a.image[in_a]])
    return table.assign(**{f"distance_{unit}": pairs.distance})


def compare_labels(
    a: Labels,
    b: Labels,
    *,
    radius_px: float | None = None,
    radius_um: float | None = None,
    label: str | None = None,
    detections: Labels | Sequence[Labels] = (),
    common_images: bool = False,
    cut_offs: Sequence[int] | None = None,
    area_mm2: float | None = None,
    by: str | None = None,
    resamples: int | None = None,
    seed: int | None = None,
) -> LabelComparison:
    """Match two sets' points of one class: as many as possible, each at most once and within the radius.

    Args:
        a: A label set, a file or folder that holds one, a consensus, a DataFrame with `image`, `x` and `y`, or an array
            with a row of x and y for each point of one image.
        b: Other labels of the same images.
        radius_px: How near two points must be, in pixels.
        radius_um: The same in micrometres. Give one of the two.
        label: The class. By default mitosis, or the only one.
        detections: Models' output. Their scores are gathered for the agreed cells and for each kind of other cell.
        common_images: Compare only the images that both sets have.
        cut_offs: The counts from which the mitotic score is 2, 3 and so on. By default 8 and 15, for mitoses on
            images whose mpp is known.
        area_mm2: The area of the hot spot that is scored, by default 2.
        by: A column of the image table or of a table of points, such as "scanner". The result's `by` then has the
            comparison on the images of each of its values.
        resamples: Has no effect, and a note says so if it is given.
        seed: Likewise.

    Example:
        >>> found = compare_labels([[10, 10], [90, 90]], [[12, 9]], radius_px=5)
        >>> found.agreed, found.only_a, found.only_b
        (1, 1, 0)
    """
    radius = Distance.of("radius", radius_px, radius_um)
    given = [as_labels(a, name="A"), as_labels(b, name="B")]
    aligned = align(given, common_images=common_images)
    label, notes = choose_class(aligned.sets, label)
    models = [as_labels(model, name="detections", allow_empty=True, every_score=True) for model in several(detections)]
    grading = grading_for(label, aligned.sets[0].images, cut_offs, area_mm2)
    strata, about_strata = ({}, []) if by is None else image_strata(by, aligned)
    followers = [_of_label(model, label) for model in follow(models, aligned.sets[0])]
    whole = compare_aligned(aligned, label, radius, grading, followers)
    whole = replace(
        whole,
        sources=tuple(path for labels in given + models for path in labels.sources),
        notes=notes + whole.notes + unused_option_notes(resamples, seed),
    )
    if by is None:
        return whole
    found = {
        value: compare_aligned(own, label, radius, grading, [_on(model, own) for model in followers])
        for value, own in strata.items()
    }
    worst, about_worst = lowest(by, {value: one.f1 for value, one in found.items()}, "F1")
    return replace(whole, by_column=by, by=found, worst=worst, notes=about_worst + about_strata + whole.notes)


def _on(model: LabelSet, aligned: Aligned) -> LabelSet:
    return replace(model.on_images(aligned.sets[0].images.index), notes=())


def compare_aligned(
    aligned: Aligned, label: str, radius: Distance, grading: Grading | None, models: Sequence[LabelSet] = ()
) -> LabelComparison:
    """Compare two aligned sets. `models` are detections of the class, on the same images."""
    notes: list[str] = []
    one, other = (_Side(labels, label, radius.unit) for labels in aligned.sets)
    pairs = match_points(one.at[one.own], other.at[other.own], radius.value)
    only_a, only_b = (
        _unmatched("A", one, pairs.a, other, radius),
        _unmatched("B", other, pairs.b, one, radius),
    )
    per_case = _per_case(one, other, pairs.a, aligned.cases)
    in_a, in_b, agreed = (per_case[name].to_numpy() for name in ("a", "b", "agreed"))
    areas, about_areas = _areas(one.labels.images, aligned.cases)
    per_area = None
    if areas is not None:
        per_case["area_mm2"] = areas
        per_area = _count_agreement(COUNTING_AREA_MM2 * in_a / areas, COUNTING_AREA_MM2 * in_b / areas)
    disagreements = pd.concat([only_a, only_b]).sort_values(["image", "only_in", "y", "x"], ignore_index=True)
    if crowded := int((disagreements.iloc[:, -1] <= radius.value + SLACK).sum()):
        near = "within the radius of a point that is paired with another"
        notes.append(Remark(f"Among the unmatched: {counted(crowded, 'point')} {near}."))
    model_scores, cell_scores = [], None
    if models:
        groups = _groups(one, other, (pairs.a, pairs.b), radius.value)
        for model in models:
            model_scores += _model_scores(model, groups, radius)
            notes += about(model.name, model.notes)
        cell_scores = _cell_scores(groups, model_scores)
    changes = None
    if grading:
        first, second = (labels.select(of_class(labels, label)) for labels in aligned.sets)
        changes = score_changes(first, second, aligned.cases, grading)
    return LabelComparison(
        a=one.labels,
        b=other.labels,
        label=label,
        radius=radius,
        agreed=len(pairs),
        only_a=len(only_a),
        only_b=len(only_b),
        only_a_in_b=_calls(only_a),
        only_b_in_a=_calls(only_b),
        f1=share(2 * agreed, in_a + in_b).estimate("there are no points"),
        agreed_share=share(agreed, in_a + in_b - agreed).estimate("there are no points"),
        count_agreement=_count_agreement(in_a, in_b),
        per_2_mm2=per_area,
        unit=aligned.cases.unit,
        per_case=per_case,
        by_radius=_by_radius(one.at[one.own], other.at[other.own], radius),
        disagreements=disagreements,
        model_scores=model_scores,
        sources=tuple(path for labels in aligned.sets for path in labels.sources),
        notes=notes + aligned.notes + about_areas,
        pairs=_pairs(one, other, pairs, radius.unit),
        cell_scores=cell_scores,
        mitotic_score=changes,
    )
