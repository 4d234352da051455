"""One classifier's report, from its run folder alone."""

from typing import Any

from histobench.datasets.audit import Audit
from histobench.files.documents import read_yaml
from histobench.images.rgb import read_rgb
from histobench.report import run_figures
from histobench.report.page import picture_uri, write_page
from histobench.runs.folder import RunFolder
from histobench.runs.predictions import Predictions
from histobench.runs.result import RunResult
from histobench.runs.scoring import gap_warning
from histobench.runs.strata import by_agreement
from histobench.stats.classification import confident_mistakes, decide


def write_run_report(result: RunResult) -> None:
    run, split = RunFolder(result.path), result.main_split
    record, config, predictions = run.record(), read_yaml(run.config_file), run.predictions(split)
    audit = Audit(**run.audit())
    gap = gap_warning(result.val.auroc.value, result.test.auroc.value) if result.val and result.test else None
    write_page(
        run.report_file,
        "run.html",
        title=run.path.resolve().name,
        record=record,
        config=config,
        audit=audit,
        warnings=[
            *(f"Leakage: {leak}" for leak in audit.leakage),
            *filter(None, [gap]),
            *record.get("cautions", []),
        ],
        split=split,
        scores=result.scores[split],
        all_scores=result.scores,
        by_agreement=by_agreement(run, predictions),
        curves=run_figures.learning_curves(run, {"val_auroc": "AUROC", "val_f1": "F1", "val_accuracy": "accuracy"}),
        roc=run_figures.roc(predictions),
        reliability=run_figures.reliability(predictions),
        confusion=run_figures.confusion_matrix(predictions),
        mistakes=_mistakes(run, split, predictions),
    )


def _mistakes(run: RunFolder, split: str, predictions: Predictions) -> list[dict[str, Any]]:
    decided = decide(predictions.probabilities)
    mistakes = []
    for row in confident_mistakes(predictions.labels, predictions.probabilities):
        file = run.mistake_file(split, row)
        mistakes.append(
            {
                "picture": picture_uri(read_rgb(file)) if file.exists() else None,
                "id": predictions.ids[row],
                "label": predictions.classes[predictions.labels[row]],
                "predicted": predictions.classes[decided[row]],
                "probability": predictions.probabilities[row, decided[row]],
            }
        )
    return mistakes
