"""The figures of the label reports, each as a picture for an `<img>`."""

import numpy as np
from matplotlib.patches import Circle
from matplotlib.ticker import MaxNLocator
from scipy.optimize import brentq

from histobench.labels.agreement import PairAgreement, ReaderAgreement
from histobench.labels.comparison import LabelComparison
from histobench.labels.scoring import PairScore
from histobench.report.page import COLOURS, chart
from histobench.stats.detection import FROC_MAX_FP_PER_IMAGE

MAX_CURVE_POINTS = 2000
_THREE_IN_A_ROW = (3.6, 3.2)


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


def overlap(result: LabelComparison) -> str:
    """Two discs whose areas, and whose shared area, are in proportion to the counts."""
    r, s = (np.sqrt((result.agreed + only) / np.pi) for only in (result.only_a, result.only_b))
    apart, size = centres_apart(r, s, result.agreed), max(r, s, 1)
    left, right = min(-r, apart - s), max(r, apart + s)
    with chart(*_THREE_IN_A_ROW) as drawn:
        axes = drawn.figure.subplots()
        for centre, radius, colour in [(0, r, COLOURS[0]), (apart, s, COLOURS[1])]:
            axes.add_patch(Circle((centre, 0), radius, facecolor=(colour, 0.3), edgecolor=colour))
        middle = (max(-r, apart - s) + min(r, apart + s)) / 2
        axes.text(middle, 0, f"agreed\n{result.agreed:,}", ha="center", va="center", size=11)
        axes.text(left, 0, f"only A \n{result.only_a:,} ", ha="right", va="center", size=11, color=COLOURS[0])
        axes.text(right, 0, f" only B\n {result.only_b:,}", ha="left", va="center", size=11, color=COLOURS[1])
        axes.set(xlim=(left - 0.6 * size, right + 0.6 * size), ylim=(-1.05 * size, 1.05 * size), aspect=1)
        axes.set_axis_off()
    return drawn.uri


def bland_altman(result: LabelComparison) -> str:
    a, b = result.per_case["a"], result.per_case["b"]
    with chart(*_THREE_IN_A_ROW) as drawn:
        axes = drawn.figure.subplots()
        axes.scatter((a + b) / 2, a - b, s=16, alpha=0.6, linewidths=0, rasterized=len(a) > MAX_CURVE_POINTS)
        for name, style in [("upper_limit", "--"), ("mean_difference", "-"), ("lower_limit", "--")]:
            if (value := result.count_agreement[name].value) is not None:
                axes.axhline(value, color=COLOURS[1], linestyle=style, linewidth=1)
                axes.text(1, value, f" {value:.1f}", va="center", transform=axes.get_yaxis_transform())
        axes.set(xlabel=f"Mean of A and B, per {result.unit}", ylabel="A minus B")
    return drawn.uri


def by_radius(result: LabelComparison) -> str:
    radii = result.by_radius.iloc[:, 0]
    with chart(*_THREE_IN_A_ROW) as drawn:
        axes = drawn.figure.subplots()
        for column, name in [("only_a", "only A"), ("only_b", "only B"), ("agreed", "agreed")]:
            axes.plot(radii, result.by_radius[column], marker="o", markersize=3, label=name)
        axes.axvline(result.radius.value, color=COLOURS[-1], linestyle=":")
        axes.set(xlabel=f"Radius ({result.radius.unit})", ylabel="Cells", ylim=(0, None))
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend()
    return drawn.uri


def group_scores(result: LabelComparison) -> str:
    """Draw how each model's scores are distributed in each group of cells."""
    models = list(dict.fromkeys(entry.model for entry in result.model_scores))
    sizes = {entry.group: len(entry.scores) for entry in result.model_scores}
    groups, width = list(sizes), 0.8 / len(models)
    with chart(11, 4) as drawn:
        axes = drawn.figure.subplots()
        for entry in (entry for entry in result.model_scores if len(entry.scores)):
            order = models.index(entry.model)
            at = groups.index(entry.group) - 0.4 + width * (order + 0.5)
            colour = COLOURS[order % len(COLOURS)]
            # A histogram: a smooth outline would spread the undetected cells over scores that none has.
            counts, edges = np.histogram(entry.scores, 25, (min(0, entry.scores.min()), max(1, entry.scores.max())))
            widths = counts / counts.max() * width * 0.92
            axes.barh(edges[:-1], widths, np.diff(edges), at - widths / 2, align="edge", color=colour, alpha=0.55)
            low, median, high = np.quantile(entry.scores, [0.25, 0.5, 0.75])
            axes.plot([at, at], [low, high], "-", color="black", linewidth=1.5)
            axes.plot(at, median, "o", color="black", markerfacecolor="white", markersize=5)
        axes.set_xticks(range(len(groups)), [f"{group}\n{n:,} cells" for group, n in sizes.items()])
        axes.set(ylabel="Score", xlim=(-0.5, len(groups) - 0.5))
        marks = [Circle((0, 0), color=COLOURS[order % len(COLOURS)], alpha=0.55) for order in range(len(models))]
        drawn.figure.legend(marks, [f" {model}" for model in models], loc="outside upper center", ncols=2)
    return drawn.uri


def kappas(result: ReaderAgreement, pairs: list[PairAgreement]) -> str:
    rows = [(" and ".join(pair.readers), pair.cohen_kappa) for pair in pairs]
    rows += [("Fleiss' kappa", result.fleiss_kappa), ("Krippendorff's alpha", result.krippendorff_alpha)]
    with chart(6.5, 0.9 + 0.25 * len(rows)) as drawn:
        axes = drawn.figure.subplots()
        for row, (_, estimate) in enumerate(rows):
            colour = COLOURS[row >= len(pairs)]
            low, value, high = np.array([estimate.low, estimate.value, estimate.high], dtype=float)
            axes.plot([low, high], [row, row], "-", color=colour)
            axes.plot([value], [row], "o", color=colour)
        axes.set_yticks(range(len(rows)), [name for name, _ in rows])
        axes.set(xlabel="Agreement beyond chance", ylim=(len(rows) - 0.5, -0.5))
        axes.set_xlim(min(0, axes.get_xlim()[0]), 1.02)
    return drawn.uri


def curves(named: list[tuple[str, PairScore]], x: str, y: str, x_title: str, y_title: str) -> str:
    with chart(*_THREE_IN_A_ROW) as drawn:
        axes = drawn.figure.subplots()
        for name, score in named:
            if score.curve is not None and len(score.curve):
                n = len(score.curve)
                shown = np.linspace(0, n - 1, min(n, MAX_CURVE_POINTS), dtype=int)
                points = score.curve.iloc[shown]
                axes.plot(points[x], points[y], label=name, linewidth=1.2, marker="." if len(shown) < 30 else "")
        right = {"recall": 1, "fp_per_image": FROC_MAX_FP_PER_IMAGE}.get(x)
        axes.set(xlabel=x_title, ylabel=y_title, ylim=(0, 1.02), xlim=(0, right) if right else None)
        if len(named) > 1:
            axes.legend()
    return drawn.uri


def detection_curves(named: list[tuple[str, PairScore]]) -> list[tuple[str, str]]:
    """Return the precision-recall, FROC and F1 figures, each with its caption."""
    views = {
        "Precision and recall.": ("recall", "precision", "Recall", "Precision"),
        "FROC.": ("fp_per_image", "recall", "False positives an image", "Sensitivity"),
        "F1 as the threshold moves.": ("min_score", "f1", "Lowest score kept", "F1"),
    }
    has_curves = any(score.curve is not None and len(score.curve) for _, score in named)
    return [(curves(named, *axes), caption) for caption, axes in views.items() if has_curves]
