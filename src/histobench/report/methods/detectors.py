"""The methods of a detector's run or evaluation, and of a cross-label study."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from histobench.errors import counted
from histobench.files.tables import read_own_table
from histobench.report.answers import quoted
from histobench.report.methods import models
from histobench.report.methods.citations import cite
from histobench.report.methods.classifiers import NO_TEST, SYNTHETIC
from histobench.report.methods.records import Records, every, file_name, in_words, intervals, software, span
from histobench.runs.detector import DetectorResult, stored_images
from histobench.runs.folder import RunFolder

_SPLITS = {"train": "training", "val": "validation", "test": "test"}


def _size(images: pd.DataFrame) -> str:
    return f"{counted(len(images), 'image')} from {counted(images['case'].nunique(), 'case')}"


def _resolution(images: pd.DataFrame) -> str:
    return f", at {span(images['mpp'])} µm per pixel" if images["mpp"].notna().all() else ""


def _no_cases(images: pd.DataFrame) -> str:
    return "No case was named, so each image counted as one." * bool((images["case"] == images["image"]).all())


def _filters(record: dict[str, Any]) -> str:
    filters = record.get("filters", [])
    return f"The labels were read with {every(map(quoted, filters))}." * bool(filters)


def _leakage(notes: list[str]) -> list[str]:
    leaks = (note.removeprefix("Leakage: ") for note in notes if note.startswith("Leakage: "))
    return [f"There was leakage: {re.sub('.+(?= was trained or chosen on)', 'the model', leak)}" for leak in leaks]


def _protocol(run: Records) -> list[str]:
    """Say what was left unscored, and when a detection is right."""
    classes = f" as {every(map(quoted, run['region_classes'] or []))}" * bool(run["region_classes"])
    radius = run["radius"].replace("um", " µm").replace("px", " px")
    return [
        f"Only the regions outlined in {file_name(run['regions'])}{classes} were used." * bool(run["regions"]),
        f"Cells labelled {every(map(quoted, run['ignore'] or []))} counted neither as cells nor as background."
        * bool(run["ignore"]),
        f"Detections were matched one to one to labels within {' '.join(radius.split())}.",
        "Of two detections that close, only the stronger was kept.",
    ]


def _chosen_on(run: Records) -> str:
    if len(set(run["threshold_range"])) == 1:
        return "fixed beforehand"
    smoothed = "smoothed " * bool(run["threshold_smoothing"])
    return f"chosen for the best {smoothed}F1 on the {every(_SPLITS[name] for name in run['threshold_on'])} cases"


def _threshold(result: DetectorResult, run: Records) -> str:
    if result.record.get("folds"):
        return f"Each fold had its own score threshold, {_chosen_on(run)}."
    each = [f"{in_words(value)} for {quoted(name)}" for name, value in result.thresholds.items()]
    values = every(each) if len(each) > 1 else in_words(result.threshold)
    kept = result.record.get("evaluation") and not result.record["calibrated"]
    return f"The score threshold was {values}, {'as stored with the model' if kept else _chosen_on(run)}."


def _folds(names: list[str], asked: object) -> str:
    how = {int: ", drawn by case", str: f", as given by {file_name(asked)}"}.get(type(asked), "")
    return (
        f"Cross-validation used {len(names)} folds{how}. Each fold was predicted by a detector that was trained on the "
        "others, with validation cases held out from those, and the detections were pooled."
    )


def of_run(folder: RunFolder) -> list[str]:
    result, run = DetectorResult(folder.path), Records([folder])
    record, images = result.record, result.images
    parts = {split: images[images["split"] == split] for split in _SPLITS if split in set(images["split"])}
    sizes = (
        f"{_size(part)} with {counted(len(result.cells(split).points), 'labelled cell')}"
        + f" in the {_SPLITS[split]} split" * (len(parts) > 1)
        for split, part in parts.items()
    )
    if record.get("evaluation"):
        model = [f"A trained detector was applied with no further training. It was {models.detector_network(run)}."]
        model.append(models.detector_views(run))
    else:
        model = [*models.detector(run), models.seeds(run)]
    main = "test" if "test" in parts else "val"
    return [
        f"The data {file_name(run['data'])} held {every(sizes)}{_resolution(images)}.",
        f"The cells to find were those labelled {every(map(quoted, result.thresholds))}.",
        _filters(record),
        _no_cases(images),
        _folds(record["folds"], record["settings"]["folds"]) if record.get("folds") else "",
        *_leakage(record.get("cautions", [])),
        SYNTHETIC * record["synthetic"],
        *model,
        _threshold(result, run),
        *_protocol(run),
        NO_TEST * (main == "val"),
        intervals(parts[main]["case"].nunique(), "case"),
        *software([record]),
    ]


def of_study(root: Path, manifest: dict[str, Any]) -> list[str]:
    """Describe a study from its `study.json`, and from its runs."""
    images, run = (
        stored_images(root / manifest["images"]),
        Records([RunFolder(root / r["folder"]) for r in manifest["runs"]]),
    )
    test, pool = images[images["split"] == "test"], images[images["split"] != "test"]
    counts = {
        name: int((read_own_table(root / file, ["label"])["label"] == manifest["label"]).sum())
        for name, file in manifest["label_sets"].items()
    }
    sets = every(f"{quoted(name)} ({counted(n, 'cell')})" for name, n in counts.items())
    folds = list(dict.fromkeys(one["fold"] for one in manifest["runs"] if one["fold"] is not None))
    several = len(counts) > 1
    return [
        f"The study used {_size(images)}{_resolution(images)}.",
        f"The cells to find were those labelled {quoted(manifest['label'])}, in {sets}.",
        _filters(manifest),
        _no_cases(images),
        f"A detector was trained on each label set and scored against every set{cite('tupac')}, with the same "
        "splits and folds for all." * several,
        f"The test split, {_size(test)}, was in no fold, and was predicted by detectors trained on the other cases."
        * bool(len(test)),
        _folds(folds, manifest.get("folds")),
        *_leakage(manifest["notes"]),
        SYNTHETIC * run.records[0]["synthetic"],
        *models.detector(run),
        models.seeds(run),
        f"Each detector had its own score threshold ({run.fact('threshold')}), {_chosen_on(run)}.",
        *_protocol(run),
        f"Precision, recall and F1 are {'of the test split' if len(test) else 'out of fold'}.",
        intervals((test if len(test) else pool)["case"].nunique(), "case", ", and differences are paired" * several),
        *software(run.records),
    ]
