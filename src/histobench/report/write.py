"""Write the report of a run, or the leaderboard of a sweep or of any folder of runs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from histobench.errors import InputError
from histobench.files.atomic import write_text
from histobench.files.tables import write_table
from histobench.report import leaderboard_figures as figures
from histobench.report import leaderboard_tables as tables
from histobench.report.detector import write_detector_report
from histobench.report.page import write_page
from histobench.report.run import write_run_report
from histobench.report.study import write_study_report
from histobench.report.table_formats import to_latex, to_markdown
from histobench.runs.collection import find_entries
from histobench.runs.detector import DetectorResult
from histobench.runs.folder import RunFolder
from histobench.runs.leaderboard import Leaderboard, read_leaderboard
from histobench.runs.result import RunResult
from histobench.runs.study import STUDY, StudyResult

METHOD = (
    "Figures are means over seeds, with 95% jackknife intervals over patients, where they are known, that add the "
    "spread between seeds. SD is over seeds. Differences are paired. Their p-values, but not their "
    "intervals, are Holm-corrected for all pairs of models on a dataset, because the best is chosen on the same data."
)


@dataclass(frozen=True)
class Report:
    """`page` is the HTML file. A single run has no `leaderboard`."""

    page: Path
    leaderboard: Leaderboard | None = None

    def to_dict(self) -> dict[str, Any]:
        return {"report": self.page} | (self.leaderboard.to_dict() if self.leaderboard else {"runs": []})


def write_report(folder: str | Path) -> Report:
    """Write `report.html` from stored predictions, and for several runs CSV, Markdown and LaTeX tables too."""
    root = Path(folder)
    if not root.is_dir():
        raise InputError(f"There is no folder {root}.")
    if (run := RunFolder(root)).exists():
        if run.finished_record()["kind"] == "detector":
            write_detector_report(DetectorResult(root))
        else:
            write_run_report(RunResult(root))
        return Report(run.report_file)
    if (root / STUDY).exists():
        return Report(write_study_report(StudyResult(root)))
    find_entries(root)  # refuses a folder that is not ours, before anything is written to it
    with filelock.FileLock(root / ".report.lock"):  # the last shard to end must be the last to write
        board = read_leaderboard(root)
        _write_tables(root, board)
        _write_page(root, board)
    return Report(root / "report.html", board)


def _write_tables(root: Path, board: Leaderboard) -> None:
    write_table(root / "leaderboard.csv", tables.scores_frame(board))
    write_table(root / "leaderboard-gains.csv", tables.gains_frame(board))
    write_table(root / "leaderboard-runs.csv", tables.runs_frame(board))
    shown = tables.all_tables(board)
    write_text(root / "leaderboard.md", "\n".join([f"{METHOD}\n", *map(to_markdown, shown)]))
    preface = f"% Needs \\usepackage{{booktabs,adjustbox}}.\n% {METHOD}\n"
    write_text(root / "leaderboard.tex", "\n".join([preface, *map(to_latex, shown)]))


def _write_page(root: Path, board: Leaderboard) -> None:
    sections = [
        {
            "board": dataset,
            "scores": tables.scores_table(dataset),
            "comparison": tables.comparison_table(dataset),
            "agreement": tables.agreement_table(dataset),
            "standings": figures.standings(dataset),
            "few_shot": figures.few_shot(dataset),
        }
        for dataset in board.datasets
    ]
    write_page(
        root / "report.html",
        "leaderboard.html",
        title=root.resolve().name,
        method=METHOD,
        board=board,
        sections=sections,
        ranks=tables.rank_table(board),
        gains=tables.gain_table(board),
        problems=tables.problem_table(board),
    )
