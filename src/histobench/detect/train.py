"""Train a cell detector, from images and point labels to a report."""

import os
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from histobench.detect import results
from histobench.detect.config import RECIPES, DetectorConfig, make_config
from histobench.detect.data import DetectionData, detection_data, read_data
from histobench.detect.earlier import continued_config
from histobench.detect.familiarity import Familiar, looks_of
from histobench.detect.folds import in_folds, mean_thresholds, pooled_detections
from histobench.detect.inference import in_images
from histobench.detect.model import Average, build_detector
from histobench.detect.pictures import Picture
from histobench.detect.run import DetectorRun
from histobench.detect.storage import TrainedDetector, continuing, load_detector, save_detector
from histobench.detect.task import DetectionTask
from histobench.detect.threshold import best_thresholds
from histobench.errors import counted, listing
from histobench.labels.model import HARD_NEGATIVE, LabelSet
from histobench.labels.reading import Source
from histobench.models.devices import World
from histobench.models.seeding import Use, seed_globals
from histobench.progress import log, progress
from histobench.runs.detector import DetectorResult
from histobench.runs.folder import RunFolder
from histobench.stats.intervals import Estimate
from histobench.training.folds import FoldsFit
from histobench.training.identity import unwraps
from histobench.training.lifecycle import Fit, check_config, run_once, unused_settings
from histobench.training.loop import Loop
from histobench.training.optimiser import freeze_early_stages, note_nothing_frozen, resolve
from histobench.training.recipes import by_setting_name
from histobench.training.tracking import Tracker

_MEASURED_IMAGES = 200
_CELL_SIZE = {"model_mpp", "stride", "box_px", "anchors_px"}
"""Whoever sets one of these has fitted the recipe to their cells already."""


def train_detector(
    images: str | Path,
    labels: Source,
    out: str | Path,
    *,
    recipe: str | Path | None = None,
    **settings: Any,
) -> DetectorRun:
    """Train a cell detector, choose its threshold, test it and write a report.

    The same call resumes a run that was interrupted, and returns one that has finished.

    Args:
        images: An image table, with each image's case and split.
        labels: Point labels: a label set, or a file or folder in any label format.
        out: The run's folder.
        recipe: The name of a built-in recipe, or a YAML file of settings. By default "fast", or "nuclei" if the cells
            lie close together, or that of the run that is continued.
        **settings: Any other settings of the recipe, such as `model` or `epochs`. `label` is the class to find or a
            list of several, `ignore` the classes that are neither found nor background, `regions` the outlines of what
            is labelled, and `start_from` an earlier run to continue. With `folds`, a number or a column such as
            "site", `test` is pooled out of fold, `folds` has each fold's scores, and the model is their average.

    Example:
        >>> quick = {"model": "test_resnet", "weights": "none", "epochs": 1, "model_mpp": "native", "test_views": 1}
        >>> quick |= {"crops_per_epoch": 8, "batch_size": 8, "crop_px": 64, "jitter_px": 8, "deepest_stride": 8}
        >>> run = train_detector("cells/images.csv", "cells/labels.csv", "runs/mine", **quick)
        >>> run.report.name
        'report.html'
    """
    places = {"data": str(Path(images).absolute()), "labels": results.place_of(labels)}
    given = {key: os.fspath(value) if isinstance(value, os.PathLike) else value for key, value in settings.items()}
    given, run = by_setting_name(given) | places, RunFolder(Path(out))
    config = _configured(recipe, given, run)
    check_config(config)
    run.refuse_other_files()
    if config.folds is None:
        data = detection_data(config, labels)
    else:
        data = in_folds(read_data(config, labels), config.folds, allow_leakage=config.allow_leakage)
    if config.recipe == "fast" and data.is_crowded:
        if recipe is None and not (run.exists() or config.start_from) and not given.keys() & _CELL_SIZE:
            log.info("The cells lie close together, so the recipe is nuclei. --recipe chooses another.")
            config = _configured("nuclei", given, run)
        elif not given.keys() & _CELL_SIZE and config.stride == 8:
            log.warning("The cells lie close together, and the recipe fast will merge many. See --recipe nuclei.")
    for note in unused_settings(config, RECIPES, settings, here=True):
        log.warning(note)
    return run_detector(config, data, run.path)


def _configured(recipe: str | Path | None, given: dict[str, Any], run: RunFolder) -> DetectorConfig:
    """Return the settings. With no recipe, it is that of the run that is continued, or of the one that is resumed."""
    begun = run.record().get("settings", {}).get("recipe") if run.exists() else None
    if earlier := RECIPES.values(recipe or "fast", given).get("start_from"):
        config = continued_config(Path(str(earlier)), recipe, given)
    else:
        config = make_config(recipe or ("nuclei" if begun == "nuclei" else "fast"), given)
    paths = {key: str(Path(path).absolute()) for key in ("regions", "start_from") if (path := getattr(config, key))}
    return config.model_copy(update=paths)


def run_detector(config: DetectorConfig, data: DetectionData, out: Path) -> DetectorRun:
    """Train on data that is already checked, or resume or reuse the same run in `out`."""

    def plan(begun: DetectorConfig, world: World) -> Fit:
        if data.folds:
            return CrossValidation(begun, data, world)
        return DetectorFit(begun, data, world, unwrap=unwraps(RunFolder(out)))

    run_once(config, data.fingerprint, out, plan)
    return DetectorRun(out)


def _with_resolution(config: DetectorConfig, data: DetectionData, split: str) -> DetectorConfig:
    """Replace a `model_mpp` of native with the median of a split's images, if every image has one."""
    if config.model_mpp != "native" or data.labels.images["mpp"].isna().any():
        return config
    return config.model_copy(update={"model_mpp": float(data.split(split).images["mpp"].median())})


def _finish(run: RunFolder, data: DetectionData) -> dict[str, Estimate]:
    scores = results.score_and_report(run, data).scores
    return {f"{split}/{key}": getattr(scores[split], key) for split in scores for key in ("f1", "precision", "recall")}


class DetectorFit:
    """Trains a detector, chooses its threshold, and stores its weights and detections."""

    def __init__(self, config: DetectorConfig, data: DetectionData, world: World, *, unwrap: bool = True) -> None:
        self.data, self.world, images = data, world, data.labels.images
        config = _with_resolution(config, data, "train")
        seed_globals(config.seed, Use.INITIAL_WEIGHTS)
        self.earlier = Path(config.start_from) if config.start_from else None
        self.model = continuing(self.earlier, config) if self.earlier else build_detector(config)
        self.config = self.model.config = resolve(self.model.config, self.model.backbone)
        staged = self.model if unwrap else self.model.backbone
        self.frozen = freeze_early_stages(staged, int(self.config.freeze_stride), unwrap=unwrap)
        rows = progress(images.itertuples(), what="Reading", unit="images", total=len(images))
        self.pictures = {
            row.Index: Picture(row.file, row.mpp, config, data.regions.get(row.Index)).keep_decoded(row.digest)
            for row in rows
        }

    def begin(self, run: RunFolder, asked: DetectorConfig) -> None:
        data = self.data
        results.store_data(run, data, self.earlier)
        mines = asked.mine_tiles and asked.epochs > 1
        if asked.at_hard_negative and not mines and HARD_NEGATIVE not in data.split("train").counts:
            log.warning("at_hard_negative has no effect: none is labelled or mined, so those crops are taken anywhere.")
        if not self.frozen:
            note_nothing_frozen(asked)
        train = data.cells("train")
        images, cases = counted(len(train.images), "training image"), counted(train.images["case"].nunique(), "case")
        model = f"{self.config.model} (weights {self.earlier or self.config.weights}) on {self.world.device}"
        log.info(f"{model}: {len(train.points):,} of the class {listing(data.classes, 20)} on {images} of {cases}.")

    def run(self, run: RunFolder, tracker: Tracker) -> dict[str, Any]:
        self.model.move_to(self.world.device)
        task = DetectionTask(self.model, self.data, self.pictures, run.path / "mined", self.world)
        loop = Loop(task, self.config, run, self.world)
        loop.fit(tracker.epoch)
        return loop.facts() | self.world.on_main(lambda: self._store(run))

    def _store(self, run: RunFolder) -> dict[str, Any]:
        """Choose the threshold, store the model and its detections, and return the facts for `run.json`.

        The threshold is fixed before the test images are looked at.
        """
        data, config = self.data, self.config

        def detected(*splits: str) -> LabelSet:
            found = in_images(self.model, self.pictures, data.split(*splits).images, data.label)
            return data.scorable(found, config.distance)

        found = detected(*config.threshold_on)
        thresholds = best_thresholds(found, data.cells(*config.threshold_on), data.classes, config)
        trained, known = TrainedDetector(self.model, data.label, 0).at(thresholds), data.split("train", "val").images
        on_val = (
            found.on_images(data.split("val").images.index) if "val" in config.threshold_on else detected("val")
        ).points
        looks = (looks_of(self.pictures[name]) for name in known.index[:: len(known) // _MEASURED_IMAGES + 1])
        familiar = Familiar.of(looks, on_val["score"], trained.threshold)
        save_detector(run.weights_file, replace(trained, familiar=familiar))
        results.store_predictions(run, "val", on_val)
        if len(data.split("test").images):
            results.store_predictions(run, "test", detected("test").points)
        return {"threshold": trained.threshold, "thresholds": trained.thresholds}

    def finish(self, run: RunFolder) -> dict[str, Estimate]:
        figures = _finish(run, self.data)
        shutil.rmtree(run.path / "mined", ignore_errors=True)
        return figures


class CrossValidation(FoldsFit):
    """Runs a detector's folds, scores every image by the model that did not see its fold, and averages the models."""

    def __init__(self, config: DetectorConfig, data: DetectionData, world: World) -> None:
        def train_fold(part: DetectionData, settings: DetectorConfig, out: Path) -> None:
            run_detector(settings, part, out)

        self.data, self.earlier = data, Path(config.start_from) if config.start_from else None
        _ = continuing(self.earlier, config) if self.earlier else build_detector(config)  # a faulty one leaves no run
        folds = {name: partial(train_fold, part) for name, part in data.folds.items()}
        super().__init__(_with_resolution(config, data, "test"), folds, world)

    def begin(self, run: RunFolder, asked: Any) -> None:
        super().begin(run, asked)
        results.store_data(run, self.data, self.earlier)

    def finish(self, run: RunFolder) -> dict[str, Estimate]:
        runs = [DetectorResult(fold.path) for fold in run.folds().values()]
        members, thresholds = [load_detector(fold.path) for fold in runs], mean_thresholds(runs)
        average = replace(members[0], model=Average([member.model for member in members])).at(thresholds)
        familiar = Familiar.of_all([member.familiar for member in members if member.familiar], average.threshold)
        save_detector(run.weights_file, replace(average, familiar=familiar))
        results.store_predictions(run, "test", pooled_detections(runs, thresholds))
        run.update(threshold=average.threshold, thresholds=thresholds)
        return _finish(run, self.data)
