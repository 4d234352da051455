"""Train a patch classifier, from data to report."""

from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
from torch import nn

from histobench.classify import results
from histobench.classify.config import (
    RECIPES,
    ClassifierConfig,
    FinetuneConfig,
    ProbeConfig,
    make_config,
)
from histobench.classify.data import AuditedData, training_data
from histobench.classify.folds import CrossValidation
from histobench.classify.inference import outputs
from histobench.classify.model import Classifier, build_classifier, describe_own_model
from histobench.classify.probe import ProbeFit
from histobench.classify.results import ClassifierFit
from histobench.classify.run import ClassifierRun
from histobench.classify.storage import save_classifier
from histobench.classify.task import ClassificationTask
from histobench.datasets.tasks import named_task
from histobench.errors import InputError
from histobench.models.devices import World
from histobench.models.lora import add_lora, merge_lora
from histobench.models.seeding import Use, seed_globals
from histobench.progress import log
from histobench.runs.folder import RunFolder
from histobench.stats.classification import softmax
from histobench.stats.operating_point import DEFAULT_RULE
from histobench.training.augment import VIEWS
from histobench.training.identity import unwraps
from histobench.training.lifecycle import Fit, check_config, run_once, unused_settings
from histobench.training.loop import Loop
from histobench.training.optimiser import freeze_early_stages, note_nothing_frozen, resolve
from histobench.training.tracking import Tracker

PATCHES_SEEN = 30_000
EPOCHS = (5, 30)
HEAD_ALONE_LR = 3e-3
LORA_LR = 5e-4
WARPED = {"rotation_degrees": 45.0, "zoom": (0.85, 1.15), "translate": 0.04}
UNWARPED = {"rotation_degrees": 0.0, "zoom": (1.0, 1.0), "translate": 0.0}


def resolve_recipe(classifier: Classifier, config: FinetuneConfig, n_train: int) -> FinetuneConfig:
    """Replace the `auto` settings with values that suit the model and the number of training patches.

    Resampling blurs a patch a little, and pays only once flips and turns have no new orientation left to show.
    """
    epochs = int(np.clip(round(PATCHES_SEEN / n_train), *EPOCHS)) if config.epochs == "auto" else config.epochs
    warping = WARPED if epochs > len(VIEWS) else UNWARPED
    rate = {"lr": HEAD_ALONE_LR} if config.freeze_encoder else {"lr": LORA_LR} if config.lora_rank else {}
    return resolve(config, classifier.module, epochs=epochs, **rate, **warping)


def prepare_weights(classifier: Classifier, config: FinetuneConfig, *, unwrap: bool = True) -> bool:
    """Zero the head and freeze layers as the settings ask, and return whether anything is frozen.

    A head that starts at zero sends no random gradients into the pretrained features in the first steps.
    """
    head = classifier.head_parameters()
    if config.zero_head and config.weights != "none":
        for parameter in head:
            nn.init.zeros_(parameter)
    if config.freeze_encoder or config.lora_rank:
        if not head:
            setting = "lora_rank" if config.lora_rank else "freeze_encoder"
            raise InputError(f"{setting} trains the last nn.Linear, which {config.model} does not have.")
        if config.freeze_encoder:
            classifier.module.requires_grad_(False)
        elif not add_lora(classifier.module, config.lora_rank, config.lora_alpha, but_for=classifier.head):
            raise InputError(
                f"LoRA adapts linear layers, and {config.model} has none but its head. Choose a transformer, such as "
                "--model facebook/dinov2-small, or the recipe fast."
            )
        for parameter in head:
            parameter.requires_grad_(True)
        return True
    return freeze_early_stages(classifier.module, int(config.freeze_stride), unwrap=unwrap)


class FinetuneFit(ClassifierFit):
    """Trains a classifier with the training loop, and stores its weights and predictions."""

    config: FinetuneConfig

    def __init__(self, config: FinetuneConfig, data: AuditedData, world: World, *, unwrap: bool = True) -> None:
        validated = data.patches.rows["label"].iloc[data.patches.indices("val")]
        if config.eval_metric in ("auroc", "f1") and validated.nunique() < 2:
            raise InputError(f"The val split has one class, so {config.eval_metric} cannot choose an epoch.")
        self.data, self.world = data, world
        seed_globals(config.seed, Use.INITIAL_WEIGHTS)
        self.classifier = build_classifier(config, data.patches.classes, data.native_px)
        built = cast(FinetuneConfig, self.classifier.config)
        self.config = self.classifier.config = resolve_recipe(self.classifier, built, len(data.train_rows(config)))
        self.frozen = prepare_weights(self.classifier, self.config, unwrap=unwrap)
        self.task = ClassificationTask(self.classifier, self.config, data, world)

    def begin(self, run: RunFolder, asked: Any) -> None:
        super().begin(run, asked)
        if not self.frozen:
            note_nothing_frozen(asked)
        if self.task.batch_size < asked.batch_size:
            log.info(f"There are too few training patches for batch_size, so a batch has {self.task.batch_size}.")

    def run(self, run: RunFolder, tracker: Tracker) -> dict[str, Any]:
        """Train, store the weights and predictions, and return the facts for `run.json`."""
        data, world = self.data, self.world
        self.classifier.move_to(world.device)
        loop = Loop(self.task, self.config, run, world)
        loop.fit(tracker.epoch)
        if self.config.lora_rank:
            merge_lora(self.classifier.module)
        world.on_main(lambda: save_classifier(run.weights_file, self.classifier, data.scale(self.config)))
        for split in data.patches.splits[1:]:
            logits = outputs(self.classifier, data.pixels, data.patches.indices(split), world)
            world.on_main(partial(results.store_predictions, run, data, split, softmax(logits)))
        return loop.facts()


def train(
    data: str | Path,
    out: str | Path,
    *,
    recipe: str | Path = "fast",
    model: str | None = None,
    weights: str | Path | None = None,
    seed: int | None = None,
    epochs: int | None = None,
    folds: int | str | None = None,
    **settings: Any,
) -> ClassifierRun:
    """Check the data, train a patch classifier, test it and write a report.

    The same call resumes a run that was interrupted, and returns one that has finished.

    Args:
        data: A folder of patches, a patch table or a task's name.
        out: The run's folder.
        recipe: "fast", "champkit", "champkit-code", "probe", "lora" or a YAML file of settings.
        model: A timm name, a preset or `FILE.py:FUNCTION`. By default resnet18.
        weights: "imagenet" (the default), "none", a timm tag, "ssl-ciga", a file or a URL.
        seed: The seed of the first weights, the order of the patches and their augmentation.
        epochs: How often to go through the training patches. By default, the recipe decides.
        folds: Cross-validate: with this many folds of patients, or leaving out each value of a column such as "site".
            The run's `test` is then pooled out of fold, `folds` has each fold's scores, and its model is their average.
        **settings: Any other settings of the recipe, such as `lr` or `batch_size`.

    Example:
        >>> run = train("patches", "runs/mine", model="test_resnet", weights="none", epochs=1)
        >>> len(run.predictions("test"))
        10
    """
    named = {"model": model, "weights": weights and str(weights), "seed": seed, "epochs": epochs, "folds": folds}
    given = {key: value for key, value in named.items() if value is not None}
    config = make_config(recipe, settings | given | {"data": str(data.absolute() if isinstance(data, Path) else data)})
    check_config(config)
    for note in unused_settings(config, RECIPES, settings | given, here=True):
        log.warning(note)
    if str(weights).lower() == "imagenet" and config.weights == "none":
        log.warning(f"weights has no effect: {config.model} has none from ImageNet. If it loads some, say pretrained.")
    RunFolder(Path(out)).refuse_other_files()
    return run_training(config, training_data(config), Path(out))


def run_training(config: ClassifierConfig, data: AuditedData, out: Path) -> ClassifierRun:
    """Train on data that is already audited, or resume or reuse the same run in `out`."""
    source = config.data if named_task(config.data) else str(data.patches.source)
    config = config.model_copy(update={"data": source})
    own_model = describe_own_model(config, len(data.patches.classes), data.native_px)
    run_once(config, data.fingerprint, out, partial(_plan, data, RunFolder(out)), own_model, partial(_reuse, data))
    return ClassifierRun(out)


def _reuse(data: AuditedData, run: RunFolder) -> None:
    if results.refresh_columns(run, data):
        results.score_and_report(run)


def _plan(data: AuditedData, run: RunFolder, config: Any, world: World) -> Fit:
    if not data.folds:
        return plan_fit(config, data, world, unwrap=unwraps(run))
    if not run.exists():
        plan_fit(config, data, world)  # so that a faulty model leaves no run behind
    return CrossValidation(config, data, run_training, world)


def plan_fit(config: Any, data: AuditedData, world: World, *, unwrap: bool = True) -> Fit:
    """Build the model, and replace every `auto` setting with its value. Of folds, that is the first one's."""
    data = next(iter(data.folds.values()), data)
    if config.operating_point != DEFAULT_RULE and len(data.patches.classes) > 2:
        raise InputError(f"operating_point chooses a threshold between two classes, not {len(data.patches.classes)}.")
    if isinstance(config, ProbeConfig):
        return ProbeFit(config, data, world)
    return FinetuneFit(config, data, world, unwrap=unwrap)
