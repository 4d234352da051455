"""A cross-label study's report and tables."""

from pathlib import Path

import pandas as pd

from histobench.files.documents import write_json
from histobench.files.tables import write_table
from histobench.labels.second_look import DOUBTED
from histobench.notes import Alert, Remark
from histobench.report import detection_answers, label_charts, label_tables
from histobench.report.answers import Answer, joined, quoted
from histobench.report.label_answers import scored_on
from histobench.report.label_crops import second_look_pictures
from histobench.report.labels import filter_facts, protocol_facts
from histobench.report.methods.detectors import of_study
from histobench.report.page import write_page
from histobench.report.paper import write_latex, write_methods
from histobench.report.table_formats import TextTable
from histobench.study.result import StudyResult

_SHOWN = 28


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


def study_answer(result: StudyResult) -> Answer:
    sets, table = list(result.manifest["label_sets"]), result.cross_table
    trained = f"A detector of {table.label} was trained on {'each of ' * (len(sets) > 1)}{joined(map(quoted, sets))}"
    where = f"{scored_on(table)}, {'the test split' if result.has_test else 'out of fold'}"
    first = result.runs(sets[0], test=False)[0]
    notes, minor = result.notes, result.manifest.get("remarks", [])  # study.json keeps no kinds of note
    return Answer(
        f"{trained}, and scored against {'each' if len(sets) > 1 else 'it'} on {where}.",
        detection_answers.finding(table),
        [Alert(note) if note.startswith("Leakage") else Remark(note) if note in minor else note for note in notes],
        first.record["synthetic"],
        "Each model is one training run. Another seed would score differently, which the intervals leave out.",
    )


def _without_repeats(rows: pd.DataFrame) -> pd.DataFrame:
    """Keep one row of a cell that is listed for several label sets."""
    return rows[~rows.assign(x=(rows["x"] / 40).round(), y=(rows["y"] / 40).round()).duplicated(["image", "x", "y"])]


def write_study_report(result: StudyResult, *, figure_files: bool = False) -> Path:
    root, listed, table = result.path, result.second_look, result.cross_table
    write_table(root / "second-look.csv", listed)
    write_table(root / "cell-scores.csv", result.cell_scores)
    write_json(root / "result.json", result)
    write_methods(root, of_study(root, result.manifest))
    scores = label_tables.score_sections(table, in_full=True)
    write_latex(root, root.resolve().name, [*scores, _second_look_section(result)], "cases")
    doubted = listed[listed["kind"] == DOUBTED].sort_values("score", kind="stable")
    in_no_set = listed[listed["labelled_by"] == ""].sort_values("score", ascending=False, kind="stable")
    galleries = {"Labelled cells that no model believes": doubted, "Confident detections that no set has": in_no_set}
    named, first = label_tables.named_scores(table, in_full=True), table.table[0]
    facts = protocol_facts(table) | filter_facts(result.manifest.get("filters", []))
    write_page(
        result.report,
        "study.html",
        title=root.resolve().name,
        kind="Cross-label study",
        answer=study_answer(result),
        facts=facts | ({} if result.has_test else {"Detections that count": "above each fold's own threshold"}),
        figure_files=figure_files,
        cards={"F1": first.f1, "Precision": first.precision, "Recall": first.recall} if len(named) == 1 else {},
        charts=[label_charts.f1_scores(named, table.unit), *label_charts.detection_curves(named)],
        sections=scores,
        comparisons=[(found, label_charts.group_scores(found)) for found in result.comparisons],
        second_look=_second_look_section(result),
        galleries={
            title: second_look_pictures(_without_repeats(rows)[:_SHOWN], result.images)
            for title, rows in galleries.items()
        },
        runs=result.manifest["runs"],
    )
    return result.report
