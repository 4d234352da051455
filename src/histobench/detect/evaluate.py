"""Score a trained detector on other labelled images, and refit its threshold on some of them."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from histobench.cohort.splits import split_key
from histobench.detect import results
from histobench.detect.config import DetectorConfig
from histobench.detect.data import DetectionData, leakage_in, read_data
from histobench.detect.earlier import weights_digest, with_model
from histobench.detect.familiarity import Familiar, looks_of
from histobench.detect.inference import as_detections, in_picture
from histobench.detect.pictures import Picture
from histobench.detect.predict import quickest_network
from histobench.detect.run import DetectorRun
from histobench.detect.storage import TrainedDetector, load_detector, save_detector
from histobench.detect.threshold import best_thresholds
from histobench.errors import CheckFailed, InputError, counted, listing
from histobench.files.documents import read_yaml, write_yaml
from histobench.files.frames import Place
from histobench.files.tables import write_table
from histobench.labels.model import LabelSet
from histobench.labels.reading import Source
from histobench.labels.strata import of_each_image
from histobench.models.devices import World, choose_device
from histobench.notes import Alert
from histobench.progress import log, progress
from histobench.runs.folder import RunFolder, library_versions

_FEW_CELLS = 20
_LOWEST_THRESHOLD = 0.02


def evaluate_detector(
    run: Place,
    images: str | Path,
    labels: Source,
    out: str | Path,
    *,
    calibrate: bool = False,
    split: str | None = None,
    by: str | None = None,
    ignore: str | Sequence[str] = (),
    regions: str | Path | None = None,
    region_classes: Sequence[str] = (),
    drop_outside: bool = False,
    mpp: float | None = None,
    columns: Mapping[str, str] | None = None,
    device: str = "auto",
) -> DetectorRun:
    """Score a trained detector on other labelled images, such as another lab's. The run itself is never changed.

    Args:
        run: A detector's finished run, or its folder.
        images: An image table, with each image's case.
        labels: Point labels: a label set, or a file or folder in any label format.
        out: The folder for the detections and their report.
        calibrate: First choose the threshold anew, on the table's val split. `out` is then a model of its own.
        split: The images to score: "test", "val", "train" or "all". By default test, or all if the table is not split.
        by: A column of the image table, such as "scanner". The result's `by` then has each of its values' scores.
        ignore: Classes of cells that are neither background nor scored.
        regions: QuPath's outlines of the parts that are fully labelled: a file, or a folder of them.
        region_classes: Take only the outlines of these classes.
        drop_outside: Leave out the labels that lie outside their image, which are otherwise refused.
        mpp: The images' micrometres per pixel, in place of what their files or the table say.
        columns: The table's column for a role, such as `{"case": "patient_id"}`.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".

    Example:
        >>> found = evaluate_detector("runs/detector", "cells/images.csv", "cells/labels.csv", "elsewhere")
        >>> found.threshold == open_run("runs/detector").threshold
        True
    """
    source, folder = with_model(Path(run)), RunFolder(Path(out))
    world = World(choose_device(device))
    folder.refuse_other_files()
    stored, record = read_yaml(source.config_file), source.record()
    given: dict[str, Any] = {
        "data": str(Path(images).absolute()),
        "labels": results.place_of(labels),
        "columns": dict(columns or {}),
    }
    given |= {"ignore": ignore, "regions": regions and str(Path(regions).absolute()), "mpp": mpp, "device": device}
    given |= {"label": stored["label"] or record["label"], "start_from": None, "folds": None, "allow_leakage": False}
    given |= {"region_classes": region_classes, "drop_outside": drop_outside}
    if calibrate:
        given |= {"threshold_on": ["val"], "threshold_range": [max(_LOWEST_THRESHOLD, stored["min_score"]), 0.98]}
    config = DetectorConfig.checked(stored | given)
    data = _chosen(read_data(config, labels, for_training=False), split, calibrate=calibrate)
    strata = None if by is None else of_each_image(by, [data.split("test")]).rename("value")
    if strata is not None and strata.empty:
        raise InputError("--by divides the test images, and there are none.")
    identity = hashlib.sha256(f"{weights_digest(source.path)} {data.fingerprint}".encode()).hexdigest()
    with folder.locked():
        if folder.exists() and folder.record().get("evaluation") != identity:
            raise InputError(f"{out} holds a different run or evaluation. Choose another --out.")
        if folder.exists() and folder.record()["state"] == "finished":
            log.info("This evaluation had finished already.")
        else:
            trained = load_detector(source.path)
            facts: dict[str, Any] = {"evaluation": identity, "of_run": source.path.absolute(), "calibrated": calibrate}
            facts |= {"data_fingerprint": data.fingerprint, "hardware": world.hardware()}
            folder.update(kind="detector", state="running", versions=library_versions(), **facts)
            write_yaml(folder.config_file, config.model_dump(mode="json"))
            results.store_data(folder, data, source.path)
            _detect(folder, trained, data, config)
        if strata is not None:
            write_table(folder.path / DetectorRun.STRATA_FILE, strata.reset_index())
        folder.update(by=by)
        results.score_and_report(folder, data)
        folder.mark_finished()
    return DetectorRun(folder.path)


def _chosen(data: DetectionData, split: str | None, *, calibrate: bool) -> DetectionData:
    """Return the images to score as the split test, and with `calibrate` the val split too."""
    splits = data.labels.images["split"]
    present = list(splits.unique())
    if calibrate and "val" not in present:
        raise InputError("--calibrate chooses the threshold on the val split, and the table has none. Add a few cases.")
    wanted = split_key(split) if split else "all" if present == ["train"] else "test"
    if calibrate and wanted in ("val", "all"):
        raise InputError(f"With --calibrate, --split {wanted} would score the images that the threshold is chosen on.")
    if wanted not in (*present, "all") and (split or not calibrate):
        raise InputError(f"The table has no {wanted} split. Choose with --split: {listing([*present, 'all'])}.")
    scored = (splits == wanted) | (wanted == "all")
    used = scored | ((splits == "val") & calibrate)
    data = data.with_splits(splits.mask(scored, "test")[used])
    if leaks := leakage_in(data.labels.images):
        raise CheckFailed(" ".join([*leaks, "Split by case."]))
    notes = [f"Not used: {counted(int((~used).sum()), 'image')} of {listing(splits[~used].unique())}."] * (
        not used.all()
    )
    notes += [Alert(f"What is called test here is the table's {wanted} split.")] * (wanted not in ("test", "all"))
    if calibrate:
        data.require_cells("val")
    return replace(data, labels=data.labels.noting(*notes))


def _detect(folder: RunFolder, trained: TrainedDetector, data: DetectionData, config: DetectorConfig) -> None:
    """Store the detections and the thresholds, and if there is a val split the model with thresholds chosen on it."""
    network, looks, tables = quickest_network(trained, "auto", config.device), {}, {}
    images, val, cautions = data.labels.images, data.cells("val"), folder.record()["cautions"]
    signs, familiar = {}, trained.familiar
    for name in progress(images.index, what="Detecting", unit="images"):
        picture = Picture(images["file"][name], images["mpp"][name], trained.model.config, data.regions.get(name))
        with picture.slide:
            tables[name] = in_picture(trained.model, picture, network=network)
            if name in val.images.index:
                looks[name] = looks_of(picture)
            elif familiar and val.images.empty:
                signs[name] = familiar.signs(picture, tables[name]["score"])
    found = data.scorable(as_detections(tables, images, data.label), config.distance)
    trained = trained if len(data.classes) > 1 else replace(trained, label=data.label)
    if len(val.images):
        on_val, before = found.on_images(val.images.index), trained.thresholds
        trained = trained.at(best_thresholds(on_val, val, data.classes, config))
        here = Familiar.of(looks.values(), on_val.points["score"], trained.threshold)
        save_detector(folder.weights_file, replace(trained, familiar=here.as_wide_as(familiar or here)))
        folder.update(thresholds_before=before)
        cautions += _about_calibration(val)
    elif familiar:
        cautions += familiar.warnings(signs)
    folder.update(threshold=trained.threshold, thresholds=trained.thresholds, cautions=cautions)
    for split in images["split"].unique():
        results.store_predictions(folder, split, found.on_images(data.split(split).images.index).points)


def _about_calibration(cells: LabelSet) -> list[str]:
    return [
        f"The threshold of {name} rests on only {counted(n, 'cell')}. Label {_FEW_CELLS} or more."
        for name, n in cells.counts.items()
        if n < _FEW_CELLS
    ]
