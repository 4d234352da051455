"""Work on a finished folder of any kind: a run, a sweep, a study or a folder of runs."""

from collections.abc import Mapping
from pathlib import Path

from histobench.classify.run import ClassifierRun
from histobench.detect.run import DetectorRun
from histobench.files.frames import Place
from histobench.leaderboard.gather import Sources, folder_to_report
from histobench.report.classifier import write_run_report
from histobench.report.detector import write_detector_report
from histobench.report.leaderboard import Report, write_leaderboard
from histobench.report.methods.predictions import of_predictions
from histobench.report.paper import write_for_paper, write_methods
from histobench.report.predictions import write_predictions_report
from histobench.report.robustness import write_robustness_report
from histobench.runs.classifier import RunResult
from histobench.runs.detector import DetectorResult
from histobench.runs.folder import RunFolder
from histobench.runs.robustness import RobustnessFolder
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


def write_report(
    folder: Sources,
    *others: Sources,
    out: Place | None = None,
    split: str | None = None,
    positive: str | None = None,
    columns: Mapping[str, str] | None = None,
    rank_by: str | None = None,
) -> Report:
    """Write `report.html` from stored predictions, with `figures/`, `methods.md` and tables. Needs no PyTorch.

    Args:
        folder: A run, a sweep, a study, a folder of runs, the `out` of `predict` or `detect_cells`, or predictions
            made elsewhere as a file or a DataFrame. A list of runs or predictions gives a leaderboard. So does a
            mapping from each model's name to one, or to one for each seed.
        *others: More of these, for the same leaderboard.
        out: The folder for the report of a file or of several sources. By default a new one here, ending in `-report`.
        split: Which rows of files with a `split` column. By default test.
        positive: The positive one of a file's two classes. By default that of the runs, or else the second.
        columns: The column of a file for a role, such as {"label": "diagnosis"}.
        rank_by: What a leaderboard is ranked and tested by: "auroc", "f1" or "patient_auroc", or at the operating point
            "balanced_accuracy", "sensitivity", "specificity" or "operating_point_f1". By default, as the sweep asked.

    Example:
        >>> write_report("runs/classifier").page.name
        'report.html'
        >>> theirs = open_run("runs/classifier").predictions()
        >>> len(write_report({"ours": "runs/classifier", "theirs": theirs}, out="both").to_frame())
        2
    """
    root, imported = folder_to_report(
        [folder, *others], out=out, split=split, positive=positive, columns=columns, rank_by=rank_by
    )
    for one in imported:
        write_run_report(RunResult(one))
    if (run := RunFolder(root)).exists():
        if run.finished_record()["kind"] == "detector":
            write_detector_report(detector := DetectorResult(root), figure_files=True)
            write_for_paper(detector)
        else:
            write_run_report(classifier := RunResult(root), figure_files=True)
            write_for_paper(classifier)
        return Report(run.report_file)
    if (tested := RobustnessFolder(root)).exists():
        write_for_paper(found := write_robustness_report(tested, figure_files=True))
        return Report(found.report)
    if (root / "batch.json").exists():
        page = write_predictions_report(root)
        write_methods(root, of_predictions(root))
        return Report(page)
    if (root / STUDY).exists():
        return Report(write_study_report(StudyResult(root), figure_files=True))
    return write_leaderboard(root, rank_by, figure_files=True)
