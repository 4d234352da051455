"""The methods of a classifier's run or evaluation, and of predictions that were made elsewhere."""

from typing import Any

from histobench.datasets.tasks import tasks
from histobench.errors import counted
from histobench.files.documents import read_yaml
from histobench.files.tables import read_own_table
from histobench.leaderboard.scores import scored_split
from histobench.report.answers import quoted
from histobench.report.methods import models
from histobench.report.methods.citations import cite
from histobench.report.methods.records import Records, every, file_name, intervals, software
from histobench.report.run_parts import unit_of
from histobench.runs.folder import RunFolder

_SPLITS = {"train": "for training", "val": "for validation", "test": "for testing"}
SYNTHETIC = "The data is synthetic, and says nothing about real tissue."
ELSEWHERE = "The predictions were made elsewhere, and there is no record here of the model or its training."
NO_TEST = "There was no test split, so the figures are of validation, and optimistic."


def group_noun(run: RunFolder) -> str:
    """Return what intervals are over: "patient", "slide" or "group", or "patch" if there are no groups."""
    table = read_own_table(run.patches_file, ["id"])
    return unit_of(table) if "group" in table else "patch"


def _size(facts: dict[str, Any], noun: str) -> str:
    return counted(facts["n"], "patch") + (f" from {counted(facts['groups'], noun)}" if facts["groups"] else "")


def _classes(audit: dict[str, Any], splits: list[str]) -> str:
    counts = {
        name: sum(audit["splits"][split]["classes"].get(name, 0) for split in splits) for name in audit["classes"]
    }
    positive = f", of which {quoted(audit['classes'][1])} was positive" if len(counts) == 2 else ""
    sizes = (f"{quoted(name)} ({counted(n, 'patch')})" for name, n in counts.items())
    return f"The classes were {every(sizes)}{positive}."


def data(run: RunFolder, name: str | None = None) -> list[str]:
    """Describe the patches that a run was trained and tested on, or that an evaluation scored."""
    record, audit, noun = run.record(), run.audit(), group_noun(run)
    config = read_yaml(run.config_file) if run.config_file.exists() else {}
    trained, task = record["kind"] == "classifier", tasks().get(record.get("task") or "")
    splits = list(audit["splits"]) if trained else [scored_split(run)]
    called = (
        quoted(name) if name else file_name(task.name if task else config.get("data") or record["imported"]["file"])
    )
    source = f" ({task.citation})" if task else ""
    sizes = [
        _size(audit["splits"][split], noun) + (f" {_SPLITS[split]}" if len(splits) > 1 else "") for split in splits
    ]
    part = f"The {splits[0]} split of" if not trained and splits[0] in _SPLITS and config else "The data"
    mpp = (config.get("mpp") or (task and task.mpp)) if trained else None
    scale = f", at {mpp:g} µm per pixel" if mpp else ""
    sentences = [
        f"{part} {called}{source} held {every(sizes)}{scale}.",
        _classes(audit, splits),
    ]
    if noun == "group":
        sentences.append(_groups(config if trained else {}))
    elif noun == "patch":
        sentences.append("No patient or slide was known for these patches.")
    if record.get("folds"):
        sentences += _folds(record, noun)
    elif "fold" in record:
        sentences.append(f"This is the fold {quoted(record['fold'])} of a cross-validation.")
    elif trained and any(note.startswith("There is no val split") for note in audit["notes"]):
        sentences.append(f"The validation patches were held out from the training split, by {noun}.")
    if trained and not audit["leakage"]:
        where, groups = "fold" if record.get("folds") else "split", f"{noun} and no " * (noun != "patch")
        sentences.append(f"No {groups}identical patch was in more than one {where}.")
    return [*sentences, *(f"There was leakage: {leak}" for leak in audit["leakage"]), SYNTHETIC * audit["synthetic"]]


def _groups(config: dict[str, Any]) -> str:
    if column := config.get("group_column"):
        return f"A group was a value of the column {quoted(column)}."
    if pattern := config.get("group_pattern"):
        return f"A patch's group was found in its path by the pattern {quoted(pattern)}."
    return "A group was a patient or a slide, as the data named it."


def _folds(record: dict[str, Any], noun: str) -> list[str]:
    asked, n = record["settings"]["folds"], len(record["folds"])
    how = (
        f"drawn by {noun} and stratified by class" if isinstance(asked, int) else f"given by the column {quoted(asked)}"
    )
    return [
        f"Cross-validation used {n} folds, {how}.",
        f"Each fold was predicted by a model that was trained on the others, with validation patches held out from "
        f"those by {noun}, and the predictions were pooled.",
    ]


def figures(classes: int) -> str:
    if classes == 2:
        return "F1 and accuracy are at a probability of 0.5, unless the operating point is named."
    return "Each patch was called its most probable class. AUROC and F1 are means of each class against the rest."


def aim_of(rule: str) -> str:
    name, _, wanted = rule.partition("=")
    return f"a {name} of {wanted}" if wanted else name.replace("_", " ").replace("f1", "F1")


def _operating_point(run: RunFolder) -> list[str]:
    if (point := run.operating_point()) is None:
        return []
    calibrated = f"Calibrated probabilities are from Platt scaling{cite('platt')} on the validation patches."
    if point.threshold is None:
        return [calibrated]
    chosen = f"chosen on the model's validation patches for {aim_of(point.rule)}"
    if run.folds():
        return [f"Each fold's operating point was {chosen}.", calibrated]
    threshold = f"{point.threshold:.3g}" if point.threshold < 0.99 else f"{point.threshold:.10g}"
    return [f"The operating point, a threshold of {threshold}, was {chosen}.", calibrated]


def statistics(run: RunFolder, more: str = "") -> list[str]:
    """Say how the intervals on the run's main split are made. `more` continues that sentence."""
    facts, noun = run.audit()["splits"][scored_split(run)], group_noun(run)
    return [
        intervals(facts["groups"] or facts["n"], noun, more),
        "They take patches as independent, and are too narrow if patches share a patient." * (noun == "patch"),
        "They take the folds' models as given." * bool(run.record().get("folds")),
    ]


def of_run(run: RunFolder) -> list[str]:
    record = run.record()
    if "imported" in record:
        model = [ELSEWHERE]
    elif record["kind"] == "evaluation":
        own = Records([run])
        model = [f"A trained classifier, {models.network(own)}, was applied to them with no further training."]
        averaged = any(note.startswith("The model is the average") for note in record.get("notes", []))
        model += ["It averaged the logits of several such networks." * averaged, *models.classifier_input(own)]
    else:
        model = [*models.classifier(own := Records([run])), models.seeds(own)]
    optimistic = record["kind"] == "classifier" and scored_split(run) == "val"
    return [
        *data(run),
        *model,
        NO_TEST * optimistic,
        figures(len(run.audit()["classes"])),
        *_operating_point(run),
        *statistics(run),
        *software([record]),
    ]
