"""A leaderboard's page and figures, and its tables as CSV, Markdown and LaTeX files."""

import json
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import pandas as pd
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from histobench.leaderboard.board import DatasetBoard
from histobench.leaderboard.entries import find_entries, name_arms
from histobench.leaderboard.ranking import Leaderboard, read_leaderboard
from histobench.leaderboard.scores import Standing, Verdict
from histobench.report import leaderboard_tables as tables
from histobench.report.page import COLOURS, chart, write_page
from histobench.results import Result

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
    """Draw each model's AUROC with its interval and seeds, and beside that its AUROC against its training time."""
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
            if standing.training_seconds is not None:
                place = (max(standing.training_seconds, 0.1), _auroc(standing))
                right.scatter(*place, color=colour)
                right.annotate(str(row + 1), place, xytext=(5, 2), textcoords="offset points")
        names = [textwrap.fill(f"{row}. {s.arm}", 44, max_lines=2, placeholder="…") for row, s in enumerate(shown, 1)]
        left.set_yticks(range(len(shown)), names)
        left.set(xlabel=f"AUROC on {board.split}", ylim=(len(shown) - 0.5, -0.5))
        right.set(xlabel="Training time of one run (s)", ylabel="AUROC")
        times = [max(standing.training_seconds or 0, 0.1) for standing in shown]
        right.set_xlim(min(times) / 2, max(times) * 2)
        right.margins(y=0.15)
        _plain_log_axis(right)
    return drawn.uri


def few_shot(board: DatasetBoard) -> str | None:
    """Draw AUROC against the share of training labels, for models that differ in `label_fraction` alone."""
    curves: dict[str, list[Standing]] = {}
    trained = [standing for standing in board.standings if not standing.imported]
    for standing in sorted(trained, key=lambda standing: standing.arm_settings["label_fraction"]):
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


@dataclass(frozen=True)
class Report(Result, keys="report=page **_board"):
    """A report that has been written. `page` is the HTML file. A single run has no `leaderboard`."""

    page: Path
    leaderboard: Leaderboard | None = None

    @property
    def _board(self) -> Leaderboard | dict[str, Any]:
        return self.leaderboard or {"runs": []}

    def to_frame(self, table: str = "scores") -> pd.DataFrame:
        """Return one of the leaderboard's tables or, for a single run, the path of the page."""
        return self.leaderboard.to_frame(table) if self.leaderboard else super().to_frame()

    def _remarks(self) -> list[str]:
        boards = self.leaderboard.datasets if self.leaderboard else []
        warnings = [f"{board.name}: {note}" for board in boards for note in board.warnings + board.notes]
        external = [one.conclusion for one in self.leaderboard.external] if self.leaderboard else []
        return external + warnings + (self.leaderboard.notes if self.leaderboard else [])


def write_leaderboard(root: Path, rank_by: str | None = None) -> Report:
    """Write `report.html` and the tables of a sweep, or of any folder of runs."""
    find_entries(root)  # refuses a folder that is not ours, before anything is written to it
    with filelock.FileLock(root / ".report.lock"):  # the last shard to end must be the last to write
        board = read_leaderboard(root, rank_by)
        tables.write_tables(root, board)
        _write_page(root, board)
    return Report(root / "report.html", board)


def _write_page(root: Path, board: Leaderboard) -> None:
    sections = [
        {
            "board": dataset,
            "scores": tables.scores_table(dataset),
            "comparison": tables.comparison_table(dataset),
            "agreement": tables.agreement_table(dataset),
            "standings": standings(dataset),
            "few_shot": few_shot(dataset),
        }
        for dataset in board.datasets
    ]
    write_page(
        root / "report.html",
        "leaderboard.html",
        title=root.resolve().name,
        method=tables.METHOD,
        board=board,
        sections=sections,
        external=list(map(tables.external_table, board.external)),
        ranks=tables.rank_table(board),
        gains=tables.gain_table(board),
        problems=tables.problem_table(board),
    )
