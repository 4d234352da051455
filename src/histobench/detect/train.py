"""Train a cell detector, from images and point labels to a report."""

import shutil
from pathlib import Path
from typing import Any

from histobench.detect import results
from histobench.detect.config import RECIPES, DetectorConfig, make_config
from histobench.detect.data import DetectionData, detection_data
from histobench.detect.inference import in_images
from histobench.detect.model import build_detector
from histobench.detect.pictures import Picture
from histobench.detect.run import DetectorRun
from histobench.detect.storage import TrainedDetector, save_detector
from histobench.detect.task import DetectionTask
from histobench.detect.threshold import best_threshold
from histobench.errors import counted
from histobench.labels.model import LabelSet
from histobench.labels.reading import Source
from histobench.models.devices import World
from histobench.models.seeding import Use, seed_globals
from histobench.progress import log, progress
from histobench.runs.folder import RunFolder
from histobench.stats.intervals import Estimate
from histobench.training.identity import unwraps
from histobench.training.lifecycle import check_config, run_once, unused_settings
from histobench.training.loop import Loop
from histobench.training.optimiser import freeze_early_stages, note_nothing_frozen, resolve
from histobench.training.tracking import Tracker


def train_detector(
    images: str | Path,
    labels: Source,
    out: str | Path,
    *,
    recipe: str | Path = "fast",
    **settings: Any,
) -> DetectorRun:
    """Train a cell detector, choose its threshold, test it and write a report.

    The same call resumes a run that was interrupted, and returns one that has finished.

    Args:
        images: An image table, with each image's case and split.
        labels: Point labels: a label set, or a file or folder in any label format.
        out: The run's folder.
        recipe: The name of a built-in recipe, or a YAML file of settings.
        **settings: Any other settings of the recipe, such as `model`, `epochs` or `label`.

    Example:
        >>> quick = {"model": "test_resnet", "weights": "none", "epochs": 1, "model_mpp": "native", "test_views": 1}
        >>> quick |= {"crops_per_epoch": 8, "batch_size": 8, "crop_px": 64, "jitter_px": 8, "deepest_stride": 8}
        >>> run = train_detector("cells/images.csv", "cells/labels.csv", "runs/mine", **quick)
        >>> run.report.name
        'report.html'
    """
    sources = labels.sources if isinstance(labels, LabelSet) else [labels]
    places = {"data": str(Path(images).absolute()), "labels": str(Path(sources[0]).absolute()) if sources else ""}
    config = make_config(recipe, {k: str(v) if isinstance(v, Path) else v for k, v in settings.items()} | places)
    check_config(config)
    for note in unused_settings(config, RECIPES, settings, here=True):
        log.warning(note)
    RunFolder(Path(out)).refuse_other_files()
    return run_detector(config, detection_data(config, labels), Path(out))


def run_detector(config: DetectorConfig, data: DetectionData, out: Path) -> DetectorRun:
    """Train on data that is already checked, or resume or reuse the same run in `out`."""

    def plan(begun: DetectorConfig, world: World) -> DetectorFit:
        return DetectorFit(begun, data, world, unwrap=unwraps(RunFolder(out)))

    run_once(config, data.fingerprint, out, plan)
    return DetectorRun(out)


class DetectorFit:
    """Trains a detector, chooses its threshold, and stores its weights and detections."""

    def __init__(self, config: DetectorConfig, data: DetectionData, world: World, *, unwrap: bool = True) -> None:
        self.data, self.world, images = data, world, data.labels.images
        if config.model_mpp == "native" and images["mpp"].notna().all():
            config = config.model_copy(update={"model_mpp": float(data.split("train").images["mpp"].median())})
        seed_globals(config.seed, Use.INITIAL_WEIGHTS)
        self.model = build_detector(config)
        self.config = self.model.config = resolve(self.model.config, self.model.backbone)
        staged = self.model if unwrap else self.model.backbone
        self.frozen = freeze_early_stages(staged, int(self.config.freeze_stride), unwrap=unwrap)
        rows = progress(images.itertuples(), what="Reading", unit="images", total=len(images))
        self.pictures = {row.Index: Picture(row.file, row.mpp, config).keep_decoded(row.digest) for row in rows}

    def begin(self, run: RunFolder, asked: DetectorConfig) -> None:
        data = self.data
        results.store_data(run, data)
        for note in data.labels.notes:
            log.info(f"note: {note}")
        mines = asked.mine_tiles and asked.epochs > 1
        if asked.at_hard_negative and not mines and data.split("train").points["label"].eq(data.label).all():
            log.warning("at_hard_negative has no effect: none is labelled or mined, so those crops are taken anywhere.")
        if not self.frozen:
            note_nothing_frozen(asked)
        train = data.cells("train")
        images, cases = counted(len(train.images), "training image"), counted(train.images["case"].nunique(), "case")
        model = f"{self.config.model} (weights {self.config.weights}) on {self.world.device}"
        log.info(f"{model}: {len(train.points):,} of the class {data.label} on {images} of {cases}.")

    def run(self, run: RunFolder, tracker: Tracker) -> dict[str, Any]:
        self.model.move_to(self.world.device)
        task = DetectionTask(self.model, self.data, self.pictures, run.path / "mined", self.world)
        loop = Loop(task, self.config, run, self.world)
        loop.fit(tracker.epoch)
        return loop.facts() | {"threshold": self.world.on_main(lambda: self._store(run))}

    def _store(self, run: RunFolder) -> float:
        """Choose and return the threshold, and store the model and its detections.

        The threshold is fixed before the test images are looked at.
        """
        data, config = self.data, self.config

        def detected(*splits: str) -> LabelSet:
            return in_images(self.model, self.pictures, data.split(*splits).images, data.label)

        found = detected(*config.threshold_on)
        threshold, _ = best_threshold(found, data.cells(*config.threshold_on), config)
        save_detector(run.weights_file, TrainedDetector(self.model, data.label, threshold))
        for split in ("val", "test"):
            if len(names := data.split(split).images.index):
                of_split = found.on_images(names) if split in config.threshold_on else detected(split)
                results.store_predictions(run, split, of_split)
        return threshold

    def finish(self, run: RunFolder) -> dict[str, Estimate]:
        result = results.score_and_report(run, self.data)
        shutil.rmtree(run.path / "mined", ignore_errors=True)
        figures = ("f1", "precision", "recall")
        return {f"{split}/{key}": getattr(scores, key) for split, scores in result.scores.items() for key in figures}
