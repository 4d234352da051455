"""The charts of the pages on labels, readers, detections and counts."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Circle
from matplotlib.ticker import MaxNLocator
from scipy.optimize import brentq

from histobench.labels.agreement import PairAgreement, ReaderAgreement
from histobench.labels.comparison import GroupScores, LabelComparison
from histobench.labels.counting import CellCounts
from histobench.labels.cross_table import DetectionScores
from histobench.labels.scoring import PairScore
from histobench.report.charts import (
    BLUE,
    GUIDE,
    MAX_POINTS,
    MAX_ROWS_CHARTED,
    RED,
    Chart,
    Legend,
    Rows,
    histogram_chart,
    interval_chart,
    line_chart,
)
from histobench.report.label_tables import group_name, sides
from histobench.results import Divisible
from histobench.stats.detection import FROC_MAX_FP_PER_IMAGE


def _lens_area(r: float, s: float, apart: float) -> float:
    near = np.clip((apart**2 + r**2 - s**2) / (2 * apart * r), -1, 1)
    far = np.clip((apart**2 + s**2 - r**2) / (2 * apart * s), -1, 1)
    return sum(size**2 * (np.arccos(c) - c * np.sqrt(1 - c**2)) for size, c in [(r, near), (s, far)])


def centres_apart(r: float, s: float, shared: float) -> float:
    """How far apart two discs lie when they share this area."""
    if shared <= 0:
        return r + s
    closest = abs(r - s) + 1e-9 * (r + s)
    if _lens_area(r, s, closest) <= shared:
        return closest
    return brentq(lambda apart: _lens_area(r, s, apart) - shared, closest, r + s)


def overlap(result: LabelComparison) -> Chart:
    """Two discs whose areas, and whose shared area, are in proportion to the counts."""
    r, s = (np.sqrt((result.agreed + only) / np.pi) for only in (result.only_a, result.only_b))
    apart, size = centres_apart(r, s, result.agreed), max(r, s, 1)
    left, right = min(-r, apart - s), max(r, apart + s)
    a, b = sides(result, in_full=True)

    def draw(axes: Axes) -> Legend:
        discs = {
            name: axes.add_patch(Circle((centre, 0), radius, facecolor=(colour, 0.3), edgecolor=colour, linestyle=dash))
            for name, centre, radius, colour, dash in [(a, 0, r, BLUE, "-"), (b, apart, s, RED, "--")]
        }
        middle = (max(-r, apart - s) + min(r, apart + s)) / 2
        axes.text(middle, 0, f"both\n{result.agreed:,}", ha="center", va="center")
        axes.text(left - 0.05 * size, 0, f"only\n{result.only_a:,}", ha="right", va="center")
        axes.text(right + 0.05 * size, 0, f"only\n{result.only_b:,}", ha="left", va="center")
        axes.set(xlim=(left - 0.6 * size, right + 0.6 * size), ylim=(-1.05 * size, 1.05 * size), aspect=1)
        axes.set_axis_off()
        return discs

    counts = {"in": ["both", f"only {a}", f"only {b}"], "cells": [result.agreed, result.only_a, result.only_b]}
    return Chart("overlap", "The two sets. Areas are in proportion to the counts.", pd.DataFrame(counts), draw, 2.3)


def bland_altman(result: LabelComparison) -> Chart | None:
    if len(result.per_case) < 2:
        return None
    cases, (first, second) = result.per_case[["case", "a", "b"]], sides(result, in_full=True)
    data = cases.assign(mean=(cases["a"] + cases["b"]) / 2, difference=cases["a"] - cases["b"])

    def draw(axes: Axes) -> None:
        axes.scatter(data["mean"], data["difference"], 14, alpha=0.7, linewidths=0, rasterized=len(data) > MAX_POINTS)
        for name, style in [("upper_limit", "--"), ("mean_difference", "-"), ("lower_limit", "--")]:
            if (value := result.count_agreement[name].value) is not None:
                axes.axhline(value, color=RED, linestyle=style, linewidth=1)
        axes.set(xlabel=f"Mean of the two counts, per {result.unit}", ylabel="Difference of the counts")

    caption = (
        f"Bland-Altman plot of {first} minus {second}: the mean difference, and 1.96 standard deviations either side."
    )
    return Chart("bland-altman", caption, data, draw)


def by_radius(result: LabelComparison) -> Chart:
    def finish(axes: Axes) -> None:
        axes.axvline(result.radius.value, **GUIDE)
        axes.set_ylim(0, None)
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))

    (a, b), table = sides(result, in_full=True), result.by_radius
    names = {"only_a": f"only {a}", "only_b": f"only {b}", "agreed": "both"}
    lines = {name: (table.iloc[:, 0], table[column]) for column, name in names.items()}
    caption = "Where the lines are flat, the choice of radius matters little."
    return line_chart("radius", caption, lines, f"Radius ({result.radius.unit})", "Cells", finish=finish, height_in=2.3)


def _scores_of(model: str, groups: Sequence[GroupScores], names: tuple[str, str]) -> Chart:
    titles = [group_name(group.group, names) for group in groups]
    rows = Rows([f"{title}: {len(group.scores):,}" for title, group in zip(titles, groups, strict=True)], lines=2.8)
    # A histogram: a smooth outline would spread the undetected cells over scores that none has.
    edges = np.linspace(0, max(1, *(group.scores.max() for group in groups)), 26)
    counts = [np.histogram(group.scores, edges)[0] for group in groups]

    def draw(axes: Axes) -> None:
        for group, own, base in zip(groups, counts, rows.ends - 0.8, strict=True):
            axes.stairs(base - 1.7 * own / own.max(), edges, baseline=base, fill=True, color=BLUE, linewidth=0)
            low, median, high = np.quantile(group.scores, [0.25, 0.5, 0.75])
            axes.plot([low, high], [base + 0.3] * 2, "-", color="black", linewidth=1.2)
            axes.plot(median, base + 0.3, "o", color="black", markersize=3.5)
        rows.draw(axes)
        axes.set_xlabel(f"Score by {model}")

    bins = {"score_from": edges[:-1], "score_to": edges[1:]}
    data = pd.concat(
        pd.DataFrame({"group": title, **bins, "cells": n}) for title, n in zip(titles, counts, strict=True)
    )
    caption = f"Each cell's highest score by {model} within the radius, or 0, with the median and the quartiles."
    return Chart(f"scores by {model}, {names[0]} and {names[1]}", caption, data, draw, rows.height_in)


def group_scores(result: LabelComparison) -> list[Chart]:
    """For each model, how its scores are distributed in each group of cells."""
    models: dict[str, list[GroupScores]] = {}
    for entry in (entry for entry in result.model_scores if len(entry.scores)):
        models.setdefault(entry.model, []).append(entry)
    return [_scores_of(model, groups, sides(result, in_full=True)) for model, groups in models.items()]


def kappas(result: ReaderAgreement, pairs: list[PairAgreement]) -> Chart:
    rows = {" and ".join(pair.readers): pair.cohen_kappa for pair in pairs}
    rows |= {"All: Fleiss' kappa": result.fleiss_kappa, "All: Krippendorff's alpha": result.krippendorff_alpha}
    which = "the pairs that agree least" if len(pairs) < len(result.pairs) else "each pair"
    caption = f"Cohen's kappa of {which}, and the figures for all readers, with 95% intervals."
    return interval_chart("kappa", caption, rows, "Agreement beyond chance", guide=0)


def detection_curves(named: Mapping[str, PairScore]) -> list[Chart]:
    """Return the precision-recall, FROC and F1 charts, if the detections have scores."""
    curves = {name: score.curve for name, score in named.items() if score.curve is not None and len(score.curve)}
    thresholds = {score.threshold for score in named.values() if score.threshold is not None}

    def chart(name: str, caption: str, x: tuple[str, str], y: tuple[str, str], right: float | None) -> Chart:
        def finish(axes: Axes) -> None:
            axes.set(ylim=(0, 1.02), xlim=(0, right) if right else None)
            for threshold in thresholds if right is None else ():
                axes.axvline(threshold, **GUIDE)

        # One point beyond the axis is kept, so that a line reaches the edge.
        shown = {of: c[(c[x[0]] <= right).shift(fill_value=True)] if right else c for of, c in curves.items()}
        lines = {of: (curve[x[0]], curve[y[0]]) for of, curve in shown.items()}
        return line_chart(name, caption, lines, x[1], y[1], finish=finish)

    if not curves:
        return []
    false = ("fp_per_image", "False positives an image")
    moving = "F1 as the threshold moves." + " A dotted line marks a threshold in use." * bool(thresholds)
    return [
        chart("precision-recall", "Precision and recall.", ("recall", "Recall"), ("precision", "Precision"), 1),
        chart("froc", "FROC.", false, ("recall", "Sensitivity"), FROC_MAX_FP_PER_IMAGE),
        chart("f1-by-threshold", moving, ("min_score", "Lowest score kept"), ("f1", "F1"), None),
    ]


def f1_scores(named: Mapping[str, PairScore], unit: str) -> Chart | None:
    caption = f"F1, with 95% intervals over {unit}s. Intervals that overlap can hide a paired difference."
    return interval_chart("f1", caption, {name: s.f1 for name, s in named.items()}, "F1") if len(named) > 1 else None


def f1_by(part: str, scores: Mapping[str, DetectionScores]) -> Chart | None:
    rows, caption = {name: one.f1 for name, one in scores.items()}, f"F1 of each {part}, with its 95% interval."
    return interval_chart(f"f1 by {part}", caption, rows, "F1") if len(rows) <= MAX_ROWS_CHARTED else None


def counts(result: CellCounts) -> Chart | None:
    images = result.images.values()
    if len(images) < 2:
        return None
    if not all(image.score for image in images):
        values = [image.count for image in images]
        return histogram_chart("counts", "How many images have each count.", values, "Count", "Images")
    return histogram_chart(
        "counts",
        "The count that each image is scored by. The score rises at each dotted line.",
        [image.hot_spot.count if image.hot_spot else image.count for image in images],
        f"Count in the fullest {result.grading.area_mm2:g} mm²",
        "Images",
        guides=[cut_off - 0.5 for cut_off in result.grading.cut_offs],
    )


def by_value(result: Divisible, key: str, metric: str) -> Chart | None:
    """Chart the figure `key` for each value of the column of `--by`, if there is one and it has not too many."""
    if not 1 < len(result.by) <= MAX_ROWS_CHARTED:
        return None
    rows = {value: getattr(one, key) for value, one in result.by.items()}
    caption = f"{metric} for each {result.by_column}, with 95% intervals. The dotted line is that of the whole."
    return interval_chart(f"by {result.by_column}", caption, rows, metric, guide=getattr(result, key).value)
