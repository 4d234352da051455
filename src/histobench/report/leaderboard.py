"""A leaderboard's page, and the report that holds it with its tables."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import filelock
import pandas as pd

from histobench.files.tables import read_own_table
from histobench.leaderboard.board import DatasetBoard
from histobench.leaderboard.entries import find_entries
from histobench.leaderboard.ranking import Leaderboard, read_leaderboard
from histobench.report import leaderboard_charts as charts
from histobench.report import leaderboard_tables as tables
from histobench.report.answers import Answer
from histobench.report.leaderboard_answers import dataset_answer, leaderboard_answer, weighed_notes
from histobench.report.page import write_page
from histobench.report.run_parts import FILTERS, stated_settings, unit_of
from histobench.results import Result
from histobench.runs.folder import RunFolder

_FURTHER_TABLES = (tables.comparison_table, tables.operating_point_table, tables.folds_table, tables.agreement_table)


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


def write_leaderboard(root: Path, rank_by: str | None = None, *, figure_files: bool = False) -> Report:
    """Write `report.html` and the tables of a sweep, or of any folder of runs."""
    find_entries(root)  # refuses a folder that is not ours, before anything is written to it
    with filelock.FileLock(root / ".report.lock"):  # the last shard to end must be the last to write
        board = read_leaderboard(root, rank_by)
        tables.write_tables(root, board)
        _write_page(root, board, figure_files)
    return Report(root / "report.html", board)


def _section(root: Path, board: DatasetBoard) -> dict[str, Any]:
    first = min(board.standings, key=lambda standing: standing.imported).runs[0]  # our own runs keep more columns
    patches = read_own_table(RunFolder(root / first.folder).patches_file, ["id"])
    return {
        "answer": dataset_answer(board, unit_of(patches)),
        "standings": board.standings,
        "scores": tables.scores_table(board),
        "tables": [table(board) for table in _FURTHER_TABLES],
        "charts": [chart(board) for chart in (charts.standings, charts.differences, charts.few_shot, charts.cost)],
    }


def _filters(board: Leaderboard) -> str:
    """Return the filters that all models of a dataset share. One that only some have is part of their names."""
    datasets: dict[str, list[str]] = {}
    for one in board.datasets:
        records = [standing.runs[0].record for standing in one.standings if not standing.imported]
        each = [stated_settings(record["settings"], FILTERS) for record in records]
        for setting in (setting for own in each[:1] for setting in own if all(setting in other for other in each)):
            datasets.setdefault(setting, []).append(one.name)
    return "\n".join(
        setting + f" (for {', '.join(names)})" * (len(names) < len(board.datasets))
        for setting, names in datasets.items()
    )


def _write_page(root: Path, board: Leaderboard, figure_files: bool) -> None:
    sections = [_section(root, dataset) for dataset in board.datasets]
    external = [
        (
            tables.external_table(one),
            Answer("", one.conclusion, weighed_notes(replace(one.board, notes=one.notes))),
            charts.falls(one),
            tables.operating_point_table(one.board),
        )
        for one in board.external
    ]
    write_page(
        root / "report.html",
        "leaderboard.html",
        title=root.resolve().name,
        kind="Leaderboard",
        answer=leaderboard_answer(board, [section["answer"] for section in sections]),
        facts={"Filters and groups": _filters(board)},
        figure_files=figure_files,
        method=tables.METHOD,
        sections=sections,
        external=external,
        ranks=tables.rank_table(board),
        gains=tables.gain_table(board),
        problems=tables.problem_table(board),
    )
