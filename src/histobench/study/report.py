"""A cross-label study's report and tables."""

from pathlib import Path

import pandas as pd

from histobench.errors import InputError
from histobench.files.documents import write_json
from histobench.files.tables import write_table
from histobench.labels.image_files import read_crops
from histobench.labels.second_look import DOUBTED
from histobench.report import label_charts, label_tables
from histobench.report.label_crops import CROP_PX, marked
from histobench.report.page import write_page
from histobench.report.table_formats import TextTable
from histobench.study.result import StudyResult

_SHOWN = 18


def lines(result: StudyResult) -> list[str]:
    where = "the test cases" if result.has_test else "every case, out of fold, at each fold's own threshold"
    return [f"Each model against each label set, on {where}.", *label_tables.score_lines(result.cross_table)]


def _second_look_section(result: StudyResult) -> TextTable:
    header = [
        "Label set",
        "Cells",
        "That no model believes",
        "Its model's detections that it lacks",
        "Of those, in no set",
    ]
    rows = [[name, *(f"{n:,}" for n in counts.values())] for name, counts in result.second_look_counts().items()]
    return TextTable("Worth a second look, listed in second-look.csv", header, rows)


def sections(result: StudyResult) -> list[TextTable]:
    return [*label_tables.score_sections(result.cross_table), _second_look_section(result)]


def _pictures(result: StudyResult, rows: pd.DataFrame) -> list[tuple[str, str]]:
    """Return crops of the first cells, with captions.

    A cell that is listed for several label sets is shown once. Images that have moved away give no picture.
    """
    files, pictures = dict(zip(result.images["image"], result.images["file"], strict=True)), []
    shown = rows[~rows.assign(x=(rows["x"] / 40).round(), y=(rows["y"] / 40).round()).duplicated(["image", "x", "y"])]
    for row in shown[:_SHOWN].itertuples():
        try:
            (crop,) = read_crops(Path(files[row.image]), [(row.x, row.y)], CROP_PX)
        except InputError:
            continue
        labelled = f" Labelled in {row.labelled_by}." if row.labelled_by else ""
        pictures.append((marked(crop), f"Score {row.score:.2f}. {row.image} at {row.x:.0f}, {row.y:.0f}.{labelled}"))
    return pictures


def write_study_report(result: StudyResult) -> Path:
    root, listed = result.path, result.second_look
    write_table(root / "second-look.csv", listed)
    write_table(root / "cell-scores.csv", result.cell_scores)
    write_json(root / "result.json", result)
    doubted = listed[listed["kind"] == DOUBTED].sort_values("score", kind="stable")
    in_no_set = listed[listed["labelled_by"] == ""].sort_values("score", ascending=False, kind="stable")
    first = result.runs(next(iter(result.manifest["label_sets"])), test=False)[0]
    write_page(
        result.report,
        "study.html",
        title=root.resolve().name,
        synthetic=first.record["synthetic"],
        lines=lines(result),
        verdict=label_tables.verdict(result.cross_table),
        notes=result.notes,
        sections=label_tables.score_sections(result.cross_table),
        comparisons=[(found, label_charts.group_scores(found)) for found in result.comparisons],
        second_look=_second_look_section(result),
        galleries={
            "Labelled cells that no model believes": _pictures(result, doubted),
            "Confident detections that no set has": _pictures(result, in_no_set),
        },
        runs=result.manifest["runs"],
    )
    return result.report
