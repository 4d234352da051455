"""Store what a classifier saw and predicted, and from that its metrics and report. Imports no PyTorch."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from histobench.classify.champkit import PAPER_TAGS
from histobench.classify.config import ClassifierConfig, make_config
from histobench.classify.data import AuditedData
from histobench.datasets.audit import Audit
from histobench.datasets.patches import PatchSet
from histobench.datasets.tasks import get_task
from histobench.errors import RunFailed, counted
from histobench.files.atomic import writing
from histobench.files.documents import write_json
from histobench.files.tables import read_own_table, write_table
from histobench.models.sources import find_preset, is_weights_file, timm_tag
from histobench.progress import log
from histobench.report.classifier import write_run_report
from histobench.results import Result
from histobench.runs.classifier import RunResult
from histobench.runs.folder import RunFolder
from histobench.runs.predictions import Predictions, write_predictions
from histobench.stats.classification import confident_mistakes
from histobench.stats.intervals import Estimate, Floats
from histobench.stats.operating_point import choose_operating_point

if TYPE_CHECKING:
    from histobench.models.devices import World

_PAPER_RECIPES = ("champkit", "champkit-code")
_FREE = {
    "model",
    "weights",
    "seed",
    "paper_split",
    "group_pattern",
    "group_column",
    "columns",
    "channels_last",
    "fused",
    "operating_point",
}
_NOT_OTHERS = ["path", "id", "label", "split", "group", "digest", "content"]
_PAPER_PX = 224
_PICTURE_PX = 256


def published_figures(config: ClassifierConfig, patches: PatchSet) -> dict[str, float] | None:
    """The paper's AUROC and F1, only if the task, its split, the model and the whole recipe are the paper's."""
    architecture = config.model.partition(".")[0]
    if not (patches.task and patches.as_in_paper and config.recipe in _PAPER_RECIPES and architecture in PAPER_TAGS):
        return None
    task = get_task(patches.task)
    ours = config.identity() | ({"img_size": _PAPER_PX} if config.img_size == "model" else {})
    theirs = make_config(config.recipe, {}).identity()
    if list(patches.classes) != task.classes or any(
        ours[key] != theirs[key] for key in set(ours) - _FREE - {"positive", "mpp"}
    ):
        return None
    weights = config.weights
    if not is_weights_file(weights):
        if timm_tag(config.model, weights) != PAPER_TAGS[architecture]:
            return None
        weights = "none" if weights == "none" else "imagenet"
    figures = task.published[architecture].get(weights)
    return {"auroc": figures[0], "f1": figures[1]} if figures else None


def cautions(config: ClassifierConfig, patches: PatchSet) -> list[str]:
    """Return warnings about a preset model: that it is untested, or may have been pretrained on these slides."""
    preset = find_preset(config.model)
    if preset is None or config.weights == "none":
        return []
    found = [] if preset.tested else [f"The preset for {config.model} has not been tested against the real weights."]
    if preset.pretrained_on_tcga and patches.rows["id"].str.contains("TCGA-", case=False).any():
        found.append(f"{config.model} was pretrained on TCGA, and may have seen these test slides without labels.")
    return found


def store_data(run: RunFolder, data: AuditedData) -> None:
    write_json(run.audit_file, data.audit)
    write_table(
        run.patches_file,
        data.patches.rows.drop(columns="path").assign(digest=data.pixels.digests, content=data.pixels.contents),
    )


def refresh_columns(run: RunFolder, data: AuditedData) -> bool:
    """Store the patch table's other columns again, such as the site, if they have changed since the run finished.

    They have no part in the predictions, and `--by` reads them. Returns whether any had changed.
    """
    stored, rows = read_own_table(run.patches_file, ["id"]), data.patches.rows
    then, now = (table.drop(columns=_NOT_OTHERS, errors="ignore").fillna("").astype(str) for table in (stored, rows))
    if then.to_dict("list") == now.to_dict("list"):
        return False
    for split in run.scored_splits():
        found = run.predictions(split).in_class_order(data.patches.classes)
        others = rows.iloc[data.patches.indices(split.removeprefix("knn-"))]
        write_predictions(run.predictions_file(split), replace(found, others=others))
    store_data(run, data)
    log.info(f"The table's other columns have changed, and {run.path} now has the new ones.")
    return True


def as_predictions(data: AuditedData, split: str, probabilities: Floats) -> Predictions:
    if not np.isfinite(probabilities).all():
        raise RunFailed(f"The model gives NaN for some {split} patches. Train it with a lower lr.")
    patches, indices = data.patches, data.patches.indices(split)
    rows = patches.rows.iloc[indices]
    groups = rows["group"].to_numpy() if patches.has_groups else None
    labels = patches.label_indices()[indices]
    return Predictions(rows["id"].to_numpy(), labels, probabilities, patches.classes, groups, others=rows)


def store_predictions(run: RunFolder, data: AuditedData, split: str, probabilities: Floats) -> None:
    """Write a split's predictions and pictures of its worst mistakes.

    The pictures let the report be made again without the data.
    """
    predictions = as_predictions(data, split, probabilities)
    write_predictions(run.predictions_file(split), predictions)
    rows = data.patches.indices(split)
    for mistake in confident_mistakes(predictions.labels, probabilities):
        picture = Image.fromarray(data.pixels[rows[mistake]])
        picture.thumbnail((_PICTURE_PX, _PICTURE_PX))
        with writing(run.mistake_file(split, mistake)) as file:
            picture.save(file, format="JPEG", quality=92)


def score_and_report(run: RunFolder) -> RunResult:
    result = RunResult(run.path)
    write_json(run.metrics_file, result.scores | ({"folds": result.folds} if result.folds else {}))
    write_run_report(result)
    return result


def store_operating_point(run: RunFolder, rule: str) -> None:
    """Choose the operating point on the stored validation predictions, and record it with the model."""
    validation = run.predictions("val")
    if point := choose_operating_point(validation.labels, validation.probabilities, rule):
        run.update(operating_point=point)
    else:
        log.warning("There is no operating point: it takes validation patches of two classes or more.")


def tracked(result: RunResult) -> dict[str, Estimate]:
    """The figures that are logged to Weights & Biases."""
    parts: dict[str, Result | None] = dict(result.scores)
    parts |= {f"{split}/operating_point": scores.operating_point for split, scores in result.scores.items()}
    return {
        f"{name}/{key}": value
        for name, part in parts.items()
        for key, value in (part.to_dict() if part else {}).items()
        if isinstance(value, Estimate)
    }


def log_audit(audit: Audit) -> None:
    for warning in [*audit.leakage, *audit.warnings]:
        log.warning(warning)
    for note in audit.notes:
        log.info(f"note: {note}")


class ClassifierFit:
    """The steps that fine-tuning and probing share: recording the data first, and scoring at the end."""

    config: ClassifierConfig
    data: AuditedData
    world: "World"

    def begin(self, run: RunFolder, asked: ClassifierConfig) -> None:
        data, config, patches = self.data, self.config, self.data.patches
        run.update(task=patches.task, published=published_figures(asked, patches), cautions=cautions(asked, patches))
        store_data(run, data)
        if data.fold is None:
            log_audit(data.audit)
        else:
            run.update(fold=data.fold)
        classes = patches.classes
        positive = f"{classes[1]} is positive" if len(classes) == 2 else f"{len(classes)} classes"
        log.info(
            f"{config.model} (weights {config.weights}) at {config.img_size} px on {self.world.device}: "
            f"{counted(len(data.train_rows(config)), 'training patch')}; {positive}."
        )

    def finish(self, run: RunFolder) -> dict[str, Estimate]:
        store_operating_point(run, self.config.operating_point)
        return tracked(score_and_report(run))
