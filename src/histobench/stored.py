"""Work on a finished folder of any kind: a run, a sweep, a study or a folder of runs."""

from pathlib import Path

from histobench.errors import InputError
from histobench.report.classifier import write_run_report
from histobench.report.detector import write_detector_report
from histobench.report.leaderboard import Report, write_leaderboard
from histobench.runs.classifier import RunResult
from histobench.runs.detector import DetectorResult
from histobench.runs.folder import RunFolder
from histobench.study.report import write_study_report
from histobench.study.result import STUDY, StudyResult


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
    return write_leaderboard(root)
