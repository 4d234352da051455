"""The page of a detector's run, cross-validation or evaluation, from its folder alone."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from histobench.errors import counted
from histobench.files.documents import read_yaml
from histobench.files.tables import write_table
from histobench.notes import Caveat, Remark
from histobench.report import label_charts, label_tables, run_parts
from histobench.report.answers import Answer, in_words, joined, quoted
from histobench.report.detection_answers import one_score
from histobench.report.label_answers import scored_on
from histobench.report.label_crops import CROP_PX, place_of
from histobench.report.labels import filter_facts, protocol_facts
from histobench.report.page import Picture, stored_picture, write_page
from histobench.runs.detector import DetectorResult
from histobench.runs.folder import RunFolder

_FILTERS = {"ignore": None, "regions": None, "drop_outside": None}
_GALLERIES = {"false positive": "The surest false positives", "missed": "The misses with the lowest scores"}


def _answer(result: DetectorResult, config: Mapping[str, Any]) -> Answer:
    split, record = result.main_split, result.record
    scores, data = result.scores[split], quoted(run_parts.data_name(config["data"]))
    where = f"the {split} split of {data}"
    if "evaluation" in record:
        where = f"from {data}"
    elif folds := record.get("folds"):
        where = f"from {data}, cross-validated in {counted(len(folds), 'fold')}"
    finding = one_score(scores.table[0])
    if result.mean_f1:
        finding = f"The classes' mean F1 is {in_words(result.mean_f1)}. With no regard to class, i{finding[1:]}"
    no_test = [Caveat("There is no test split, and the threshold was chosen on these cases.")] * (split == "val")
    return Answer(
        f"{quoted(Path(config['model']).name)} looked for {joined(result.thresholds)} on {scored_on(scores)}, {where}.",
        finding,
        [*no_test, *scores.notes, *(Remark(note) for note in record["notes"] if note not in scores.notes)],
        record["synthetic"],
        run_parts.limit_of(record),
    )


def _pictures(result: DetectorResult, mistakes: pd.DataFrame) -> list[Picture]:
    run, cases = RunFolder(result.path), result.images.set_index("image")["case"]
    return [
        Picture(
            stored_picture(run.mistake_file(result.main_split, at)),
            f"{row['label']}, score {row['score']:.2f}\n{place_of(row)}",
            {"Class": row["label"], "Case": cases[row["image"]] or row["image"]},
            ticks=True,
        )
        for at, row in mistakes.to_dict("index").items()
    ]


def write_detector_report(result: DetectorResult, *, figure_files: bool = False) -> None:
    run, split = RunFolder(result.path), result.main_split
    scores, config, images, shown = result.scores[split], read_yaml(run.config_file), result.images, result.mistakes()
    write_table(run.path / run_parts.MISTAKES_FILE, result.mistakes(None))
    sizes = [
        (name, part["case"].nunique(), len(part), len(result.cells(name).points))
        for name in ("train", "val", "test")
        if len(part := images[images["split"] == name])
    ]
    parts = [("class", result.per_class), ("fold", result.folds), (str(scores.by_column), result.by)]
    filters = [*result.record.get("filters", []), *run_parts.stated_settings(config, _FILTERS)]
    cards = {"F1": scores.f1, "Precision": scores.precision, "Recall": scores.recall, "AP": scores.table[0].ap}
    of_run, chosen_on = result.record.get("of_run"), " and ".join(config["threshold_on"])
    if of_run:
        chosen_on = "the val split of these images" if result.record.get("calibrated") else "the run's own data"
    curves = {name: own.table[0] for name, own in (result.per_class or {split: scores}).items()}
    write_page(
        run.report_file,
        "detector.html",
        title=run_parts.title_of(run.path),
        kind="Evaluation of a detector" if "evaluation" in result.record else "Detector",
        answer=_answer(result, config),
        facts=run_parts.model_facts(config)
        | protocol_facts(scores)
        | {"Detections that count": "\n".join(f"{name} above {cut:g}" for name, cut in result.thresholds.items())}
        | {"Threshold chosen on": chosen_on, "Run": of_run and run_parts.title_of(Path(of_run))}
        | filter_facts(filters),
        figure_files=figure_files,
        record=result.record,
        config=config,
        cards={"Mean F1 of the classes": result.mean_f1} | cards,
        charts=label_charts.detection_curves(curves),
        parts_of_the_data=[
            (label_tables.parts_section(part, own), label_charts.f1_by(part, own)) for part, own in parts if own
        ],
        uncalibrated=result.uncalibrated,
        folds=run_parts.fold_pages(run),
        per_case=label_tables.of_frame(f"Each {scores.unit}", scores.table[0].per_case),
        curves=run_parts.learning_curves(run, {"val_f1": "F1", "val_map": "mAP"}),
        galleries={title: _pictures(result, shown[shown["kind"] == kind]) for kind, title in _GALLERIES.items()},
        crop_px=CROP_PX,
        sizes=label_tables.section("Data", ["Split", "Cases", "Images", "Cells"], sizes),
    )
