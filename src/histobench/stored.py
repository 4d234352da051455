"""Work on a finished folder of any kind: a run, a sweep, a study or a folder of runs."""

from pathlib import Path

from histobench.classify.run import ClassifierRun
from histobench.detect.run import DetectorRun
from histobench.errors import InputError
from histobench.files.frames import Place
from histobench.report.classifier import write_run_report
from histobench.report.detector import write_detector_report
from histobench.report.leaderboard import Report, write_leaderboard
from histobench.runs.classifier import RunResult
from histobench.runs.detector import DetectorResult
from histobench.runs.folder import RunFolder
from histobench.study.report import write_study_report
from histobench.study.result import STUDY, StudyResult


def open_run(path: Place) -> ClassifierRun | DetectorRun:
    """Open a finished run: its scores, its predictions as a DataFrame, and its model for images of your own.

    PyTorch is loaded only when the model is used.

    Args:
        path: The folder that `train` or `train_detector` wrote, or one of a sweep's or a study's `runs/`.

    Example:
        >>> run = open_run("runs/classifier")
        >>> table = run.predictions()
        >>> len(table), f"{run.test.auroc:.2f}"
        (10, '0.48')
    """
    folder = RunFolder(Path(path))
    kind = folder.finished_record("classifier", "detector", "evaluation")["kind"]
    return DetectorRun(folder.path) if kind == "detector" else ClassifierRun(folder.path)


def write_report(folder: Place) -> Report:
    """Write `report.html` from stored predictions, and for several runs CSV, Markdown and LaTeX tables too.

    Args:
        folder: A run, a sweep, a study or a folder of runs.

    Example:
        >>> write_report("runs/classifier").page.name
        'report.html'
    """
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
