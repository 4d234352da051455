"""One classifier's report and its figures, from its run folder alone."""

from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator
from sklearn.metrics import roc_curve

from histobench.datasets.audit import Audit
from histobench.files.documents import read_yaml
from histobench.files.tables import read_own_table
from histobench.images.rgb import read_rgb
from histobench.leaderboard.scores import by_agreement
from histobench.report.page import chart, picture_uri, write_page
from histobench.runs.classifier import RunResult
from histobench.runs.folder import RunFolder
from histobench.runs.predictions import Predictions
from histobench.runs.scoring import gap_warning
from histobench.stats.classification import calibration, confident_mistakes, confusion, decide
from histobench.stats.ranking import class_ranks

_DIAGONAL: dict[str, Any] = {"color": "#aab2bd", "linewidth": 1, "linestyle": "--"}
_MAX_NAMED_CLASSES = 16


def _short(name: str) -> str:
    return name if len(name) <= 22 else f"{name[:21]}…"


def learning_curves(run: RunFolder, scores: dict[str, str]) -> str | None:
    """Draw the learning curves, if the run has a history.

    `scores` names the columns of the history to draw beside the loss.
    """
    if not run.history_file.exists():
        return None
    history, kept_epoch = read_own_table(run.history_file, ["epoch"], numbers=".*"), run.record()["kept_epoch"]
    panels = {"Loss": {"train_loss": "train", "val_loss": "val"}, "Validation score": scores}
    with chart(9, 3) as drawn:
        for axes, (title, lines) in zip(drawn.figure.subplots(1, 2), panels.items(), strict=True):
            for column, name in lines.items():
                axes.plot(
                    history["epoch"],
                    history[column],
                    marker="o" if len(history) < 40 else "",
                    ms=3,
                    label=name,
                )
            axes.axvline(kept_epoch, label="kept epoch", **_DIAGONAL)
            axes.set(xlabel="Epoch", ylabel=title)
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
            axes.legend()
    return drawn.uri


def roc(predictions: Predictions) -> str | None:
    present = np.unique(predictions.labels)
    if len(present) < 2:
        return None
    shown = present[1:] if len(predictions.classes) == 2 else present
    with chart(3.5, 3.4) as drawn:
        axes = drawn.figure.subplots()
        axes.plot([0, 1], [0, 1], **_DIAGONAL)
        curves = [roc_curve(predictions.labels == k, class_ranks(predictions.probabilities, k)) for k in shown]
        lines = [axes.plot(false, true)[0] for false, true, _ in curves]
        axes.set(xlabel="False positive rate", ylabel="True positive rate")
        if len(shown) <= _MAX_NAMED_CLASSES:
            axes.legend(lines, [_short(predictions.classes[k]) for k in shown], loc="lower right", fontsize=7)
    return drawn.uri


def reliability(predictions: Predictions) -> str:
    stated, observed, counts = calibration(predictions.labels, predictions.probabilities)
    about = _short(predictions.classes[1]) if len(predictions.classes) == 2 else "the decided class"
    with chart(3.5, 3.4) as drawn:
        axes = drawn.figure.subplots()
        axes.plot([0, 1], [0, 1], **_DIAGONAL)
        axes.plot(stated, observed, linewidth=1)
        axes.scatter(stated, observed, s=8 + 300 * counts / counts.sum())
        axes.set(xlabel=f"Probability of {about}", ylabel="Share that came true")
    return drawn.uri


def confusion_matrix(predictions: Predictions) -> str:
    matrix = confusion(predictions.labels, predictions.probabilities)
    shares = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
    side = float(np.clip(2.2 + 0.35 * len(matrix), 3.4, 8))
    with chart(side, side) as drawn:
        axes = drawn.figure.subplots()
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
        axes.set(xlabel="Predicted", ylabel="Label")
        if len(matrix) <= _MAX_NAMED_CLASSES:
            names = [_short(name) for name in predictions.classes]
            axes.set_xticks(range(len(names)), names, rotation=40, ha="right", rotation_mode="anchor")
            axes.set_yticks(range(len(names)), names)
            for (row, column), count in np.ndenumerate(matrix):
                colour = "white" if shares[row, column] > 0.55 else "black"
                axes.text(column, row, f"{count:,}", ha="center", va="center", color=colour)
    return drawn.uri


def write_run_report(result: RunResult) -> None:
    run, split = RunFolder(result.path), result.main_split
    record, predictions = run.record(), run.predictions(split)
    config = {} if "imported" in record else read_yaml(run.config_file)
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
        curves=learning_curves(run, {"val_auroc": "AUROC", "val_f1": "F1", "val_accuracy": "accuracy"}),
        roc=roc(predictions),
        reliability=reliability(predictions),
        confusion=confusion_matrix(predictions),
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
