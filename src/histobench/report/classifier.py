"""The page of a classifier's run, cross-validation or evaluation, from its folder alone."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from histobench.datasets.audit import Audit
from histobench.errors import counted
from histobench.files.documents import read_yaml
from histobench.files.tables import column_key, write_table
from histobench.leaderboard.scores import by_agreement
from histobench.notes import Alert, Caveat, Remark
from histobench.report import classifier_charts as charts
from histobench.report import run_parts
from histobench.report.answers import Answer, against_chance, in_words, quoted
from histobench.report.charts import MAX_ROWS_CHARTED
from histobench.report.label_tables import section
from histobench.report.page import Picture, stored_picture, write_page
from histobench.report.table_formats import TextTable
from histobench.runs.classifier import RunResult
from histobench.runs.folder import RunFolder
from histobench.runs.predictions import Predictions
from histobench.runs.scoring import Scores, gap_warning, score_predictions
from histobench.runs.strata import strata_of, within_strata
from histobench.stats.classification import confident_mistakes, decide

_ALWAYS_STORED = 18  # runs of earlier releases have pictures of only this many mistakes
_OF_CALLS = ("F1", "Accuracy", "Balanced accuracy")
_SOURCES = ("site", "scanner")
_OPTIMISTIC = Caveat("There is no test split. Validation scores are optimistic if anything was chosen by them.")
_MADE_ELSEWHERE = "The predictions were made elsewhere, so it cannot be checked that training left these patients out."


def finding(scores: Scores) -> str:
    if scores.auroc.value is None:
        return f"AUROC is undefined, because {scores.auroc.reason}. Accuracy is {in_words(scores.accuracy)}."
    auroc = "AUROC" if scores.positive else "The classes' mean AUROC"
    text = f"{auroc} is {in_words(scores.auroc)}{against_chance(scores.auroc)}."
    if point := scores.operating_point:
        rates = f"{point.sensitivity:.3f} and specificity {point.specificity:.3f}"
        return f"{text} At the threshold chosen on validation, sensitivity for {quoted(scores.positive)} is {rates}."
    return f"{text} Balanced accuracy is {in_words(scores.balanced_accuracy)}."


def _answer(result: RunResult, config: Mapping[str, Any], audit: Audit, unit: str) -> Answer:
    split, scores = result.main_split, result.scores[result.main_split]
    record = RunFolder(result.path).record()
    imported = record.get("imported")
    model = imported["name"] if imported else Path(config["model"]).name
    data = quoted(record.get("task") or run_parts.data_name(imported["file"] if imported else config["data"]))
    whom = counted(scores.n, "patch") + (f" from {counted(scores.groups, unit)}" if scores.groups else "")
    if result.folds:
        subject = f"{quoted(model)} was cross-validated in {counted(len(result.folds), 'fold')} on {whom} of {data}."
    else:
        part = "all" if split == "all" else f"the {split} split"
        subject = f"{quoted(model)} was scored on {whom}, {part} of {'its predictions' if imported else data}."
    gap = gap_warning(result.val.auroc.value, result.test.auroc.value) if result.val and result.test else None
    notes = [
        *(Alert(f"Leakage: {leak}") for leak in audit.leakage),
        *[_OPTIMISTIC] * (split == "val" and record["kind"] == "classifier"),
        *scores.notes,
        *map(Caveat, filter(None, [gap, *record.get("cautions", [])])),
        *audit.warnings,
        *map(Remark, audit.notes),
    ]
    limit = _MADE_ELSEWHERE if imported else run_parts.limit_of(record)
    return Answer(subject, finding(scores), notes, audit.synthetic, limit)


def _parts_table(title: str, heading: str, parts: Mapping[str, Scores], unit: str) -> TextTable:
    at_point = all(scores.operating_point for scores in parts.values())
    header = [heading, "Patches", f"{unit.capitalize()}s", "AUROC"]
    header += ["Sensitivity", "Specificity"] if at_point else ["Balanced accuracy", "F1"]
    rows = []
    for name, s in parts.items():
        point = s.operating_point if at_point else None
        rest = (point.sensitivity, point.specificity) if point else (s.balanced_accuracy, s.f1)
        rows.append([name, s.n, s.groups or "unknown", *map(str, (s.auroc, *rest))])
    return section(title, header, rows)


def _by_source(predictions: Predictions, patches: pd.DataFrame) -> tuple[dict[str, dict[str, Scores]], list[str]]:
    """Score each site and each scanner, where the patch table names a few. Warn if the AUROC owes much to them."""
    found, warnings = {}, []
    for column in (name for name in patches if column_key(name) in _SOURCES):
        if 1 < patches[column].nunique() <= MAX_ROWS_CHARTED:
            strata, _ = strata_of(column, [replace(predictions, others=patches[[column]])])
            found[column] = {name: score_predictions(predictions.take(rows)) for name, rows in strata.items()}
            warnings += within_strata(column, predictions, strata)[1]
    return found, warnings


def _agreement_table(run: RunFolder, predictions: Predictions) -> TextTable | None:
    rows = [
        [level, *(figures[key] for key in ("n", "auroc", "f1", "accuracy"))]
        for level, figures in by_agreement(run, predictions).items()
    ]
    header = ["Annotators who agree", "Patches", "AUROC", "F1", "Accuracy"]
    return section("By annotator agreement", header, rows) if rows else None


def _every_figure(scores: Mapping[str, Scores]) -> TextTable:
    def figures(of: Scores) -> dict[str, object]:
        point, calibrated = of.operating_point.estimates() if of.operating_point else {}, of.calibrated
        found = {name + " at 0.5" * bool(point and name in _OF_CALLS): one for name, one in of.estimates().items()}
        found |= {"Calibration error": of.calibration_interval}
        found |= {f"{name} at the operating point": figure for name, figure in point.items()}
        if calibrated:
            found["Brier score, calibrated"] = calibrated.brier
            found["Calibration error, calibrated"] = calibrated.calibration_error
        return {"Patches": of.n, **{name: str(figure) for name, figure in found.items()}}

    columns = [figures(of) for of in scores.values()]
    names = dict.fromkeys(name for column in columns for name in column)
    rows = [[name, *(column.get(name) for column in columns)] for name in names]
    return section("Every figure, with its 95% interval", ["", *scores], rows)


def _mistakes(predictions: Predictions) -> pd.DataFrame:
    """List every patch that is wrong at the operating point, if there is one, the most confident first.

    The index is its row of the predictions.

    The list travels inside the page, so it has none of the patch table's own columns, which may be clinical.
    """
    called = predictions.calls.called if predictions.calls else decide(predictions.probabilities)
    rows = confident_mistakes(predictions.labels, predictions.probabilities, len(predictions), called)
    predicted = np.array(predictions.classes, dtype=object)[called[rows]]
    listed = predictions.to_frame().filter(["id", "label", "group"]).iloc[rows].set_axis(rows)
    listed.insert(2, "predicted", predicted)
    listed.insert(3, "probability", predictions.probabilities[rows, called[rows]])
    return listed


def _pictures(run: RunFolder, split: str, predictions: Predictions, mistakes: pd.DataFrame, unit: str) -> list[Picture]:
    """A run stores pictures of the most confident mistakes at 0.5. Show those that are among `mistakes`."""
    pictures, stored = [], confident_mistakes(predictions.labels, predictions.probabilities)
    for row, patch in mistakes[mistakes.index.isin(stored)].to_dict("index").items():
        if (uri := stored_picture(run.mistake_file(split, row))) or row in stored[:_ALWAYS_STORED]:
            lines = [f"Labelled {patch['label']}", f"Predicted {patch['predicted']} at {patch['probability']:.3f}"]
            tags = {"Label": patch["label"], "Predicted": patch["predicted"]}
            tags |= {unit.capitalize(): patch["group"]} if "group" in patch else {}
            pictures.append(Picture(uri, "\n".join([*lines, str(patch["id"])]), tags))
    return pictures


def write_run_report(result: RunResult, *, figure_files: bool = False) -> None:
    run, split = RunFolder(result.path), result.main_split
    record, audit, scores = run.record(), Audit(**run.audit()), result.scores[split]
    config = {} if "imported" in record else read_yaml(run.config_file)
    predictions = run.with_calls(run.predictions(split), split)
    patches = run.with_patch_columns(predictions, split)
    unit, mistakes, point = run_parts.unit_of(patches), _mistakes(predictions), scores.operating_point
    write_table(run.path / run_parts.MISTAKES_FILE, mistakes)
    by_source, about_sources = _by_source(predictions, patches)
    by_source = {column: own for column, own in by_source.items() if list(own) != list(result.folds)}
    parts, answer = ({"fold": result.folds} if result.folds else {}) | by_source, _answer(result, config, audit, unit)
    by_class = {name: figures["auroc"] for name, figures in scores.per_class_intervals.items() if not scores.positive}
    cards = point.estimates() if point else {"Balanced accuracy": scores.balanced_accuracy, "F1": scores.f1}
    kind = "Evaluation" if record["kind"] == "evaluation" else "Cross-validation" if result.folds else "Classifier"
    write_page(
        run.report_file,
        "run.html",
        title=record["imported"]["name"] if "imported" in record else run_parts.title_of(run.path),
        kind=kind,
        answer=replace(answer, notes=[*answer.notes, *map(Caveat, about_sources)]),
        facts=run_parts.model_facts(config)
        | {
            "Input": f"{config['img_size']} px" if config else None,
            "Data": config.get("data") or record["imported"]["file"],
            "Positive class": scores.positive and f"{scores.positive}, from {point.summary() if point else '0.5'}",
            "Filters and groups": "\n".join(run_parts.stated_settings(config, run_parts.FILTERS)),
        },
        figure_files=figure_files,
        record=record,
        config=config,
        cards={"AUROC": scores.auroc, **cards, "Patient-level AUROC": scores.patient_auroc},
        charts=[
            charts.roc(predictions, scores),
            charts.reliability(predictions, scores),
            charts.confusion_matrix(predictions, scores),
            charts.auroc_by("class", by_class, scores.auroc),
        ],
        parts_of_the_data=[
            (
                _parts_table(f"Each {name}", name.capitalize(), own, unit),
                charts.auroc_by(name, {value: one.auroc for value, one in own.items()}, scores.auroc),
            )
            for name, own in parts.items()
        ],
        folds=run_parts.fold_pages(run),
        per_class=[section("", *table) for table in scores.per_class_tables()],
        two_classes=bool(scores.positive),
        by_agreement=_agreement_table(run, predictions),
        n_mistakes=len(mistakes),
        threshold="the operating point" if point else "a probability of 0.5",
        pictures=[] if "imported" in record else _pictures(run, split, predictions, mistakes, unit),
        every_figure=_every_figure(result.scores),
        curves=run_parts.learning_curves(run, {"val_auroc": "AUROC", "val_f1": "F1", "val_accuracy": "accuracy"}),
        balance=section("", *audit.balance_table(of_folds=bool(result.folds and audit.folds))),
        no_leakage=not audit.leakage and "imported" not in record,
        has_groups=bool(scores.groups),
    )
