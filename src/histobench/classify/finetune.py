"""Fit a classifier with the training loop."""

from functools import partial
from typing import Any, cast

from histobench.classify import results, tuning
from histobench.classify.config import FinetuneConfig
from histobench.classify.data import AuditedData
from histobench.classify.fit import ClassifierFit
from histobench.classify.inference import outputs
from histobench.classify.model import build_classifier
from histobench.classify.storage import save_classifier
from histobench.classify.task import ClassificationTask
from histobench.errors import InputError
from histobench.progress import log
from histobench.runs.folder import RunFolder
from histobench.stats.classification import softmax
from histobench.training.devices import World
from histobench.training.loop import Loop
from histobench.training.seeding import Use, seed_globals
from histobench.training.tracking import Tracker
from histobench.training.tuning import note_nothing_frozen


class FinetuneFit(ClassifierFit):
    config: FinetuneConfig

    def __init__(self, config: FinetuneConfig, data: AuditedData, world: World, *, unwrap: bool = True) -> None:
        validated = data.patches.rows["label"].iloc[data.patches.indices("val")]
        if config.eval_metric in ("auroc", "f1") and validated.nunique() < 2:
            raise InputError(f"The val split has one class, so {config.eval_metric} cannot choose an epoch.")
        self.data, self.world = data, world
        seed_globals(config.seed, Use.INITIAL_WEIGHTS)
        self.classifier = build_classifier(config, data.patches.classes, data.native_px)
        built = cast(FinetuneConfig, self.classifier.config)
        self.config = self.classifier.config = tuning.resolve(self.classifier, built, len(data.train_rows(config)))
        self.frozen = tuning.prepare_weights(self.classifier, self.config, unwrap=unwrap)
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
        world.on_main(lambda: save_classifier(run.weights_file, self.classifier, data.scale(self.config)))
        for split in data.patches.splits[1:]:
            logits = outputs(self.classifier, data.pixels, data.patches.indices(split), world)
            world.on_main(partial(results.store_predictions, run, data, split, softmax(logits)))
        return loop.facts()
