"""The figures of a leaderboard."""

import json
import textwrap
from typing import Any

from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from histobench.report.page import COLOURS, chart
from histobench.runs.arms import name_arms
from histobench.runs.leaderboard import DatasetBoard
from histobench.runs.standing import Standing, Verdict

_VERDICT_COLOURS = {
    Verdict.BEST: COLOURS[0],
    Verdict.NOT_TOLD_APART: COLOURS[0],
    Verdict.WORSE: COLOURS[7],
    Verdict.NOT_TESTABLE: COLOURS[4],
}
_MAX_ARMS = 40


def _auroc(standing: Standing) -> float:
    return standing.figure("auroc").value


def _plain_log_axis(axes: Any) -> None:
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())


def standings(board: DatasetBoard) -> str | None:
    """Each arm's interval and seeds, and beside them its AUROC against its training time."""
    shown = [standing for standing in board.standings[:_MAX_ARMS] if _auroc(standing) == _auroc(standing)]
    if not shown:
        return None
    with chart(10, max(2.6, 0.8 + 0.36 * len(shown))) as drawn:
        left, right = drawn.figure.subplots(1, 2, width_ratios=[3, 2])
        for row, standing in enumerate(shown):
            colour, estimate = _VERDICT_COLOURS[standing.verdict], standing.figure("auroc").estimate()
            if estimate.low is not None:
                left.plot([estimate.low, estimate.high], [row, row], color=colour, linestyle="-")
            left.scatter(
                [run.figures["auroc"].value for run in standing.runs],
                [row] * len(standing.runs),
                marker="|",
                color="black",
                linewidths=0.8,
                zorder=3,
            )
            left.scatter(estimate.value, row, color=colour)
            place = (max(standing.training_seconds, 0.1), _auroc(standing))
            right.scatter(*place, color=colour)
            right.annotate(str(row + 1), place, xytext=(5, 2), textcoords="offset points")
        names = [textwrap.fill(f"{row}. {s.arm}", 44, max_lines=2, placeholder="…") for row, s in enumerate(shown, 1)]
        left.set_yticks(range(len(shown)), names)
        left.set(xlabel=f"AUROC on {board.split}", ylim=(len(shown) - 0.5, -0.5))
        right.set(xlabel="Training time of one run (s)", ylabel="AUROC")
        times = [max(standing.training_seconds, 0.1) for standing in shown]
        right.set_xlim(min(times) / 2, max(times) * 2)
        right.margins(y=0.15)
        _plain_log_axis(right)
    return drawn.uri


def few_shot(board: DatasetBoard) -> str | None:
    """A curve for the arms that differ in `label_fraction` alone."""
    curves: dict[str, list[Standing]] = {}
    for standing in sorted(board.standings, key=lambda standing: standing.arm_settings["label_fraction"]):
        curves.setdefault(json.dumps(standing.arm_settings | {"label_fraction": None}), []).append(standing)
    if not (lines := [points for points in curves.values() if len(points) > 1]):
        return None
    with chart(7, 3.2) as drawn:
        axes = drawn.figure.subplots()
        fractions = [[point.arm_settings["label_fraction"] for point in points] for points in lines]
        curves_drawn = [
            axes.plot(x, list(map(_auroc, p)), marker="o")[0] for x, p in zip(fractions, lines, strict=True)
        ]
        names = name_arms([points[0].arm_settings | {"label_fraction": None} for points in lines])
        axes.legend(curves_drawn, names)
        axes.set(xlabel="Share of the training labels", ylabel=f"AUROC on {board.split}")
        _plain_log_axis(axes)
    return drawn.uri
