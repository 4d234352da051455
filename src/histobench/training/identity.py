"""Check whether a folder holds the same run as the one that is asked for. Imports no PyTorch."""

import hashlib
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from histobench.errors import InputError, listing
from histobench.files.documents import read_yaml
from histobench.models.sources import local_inputs, model_source
from histobench.runs.folder import RunFolder
from histobench.runs.likeness import model_difference
from histobench.training.config import Settings
from histobench.training.recipes import built_in

Config = TypeVar("Config", bound=Settings)
OwnModel = dict[str, Any] | None
"""The record of a model that the user's code builds, from `models.trial.describe_untrained`."""

REVISION = 2
"""The version of what the settings mean. `run.json` holds it, and a run that lacks it is of revision 1."""


def unwraps(run: RunFolder) -> bool:
    """Whether training looks inside a wrapped model for its layers and stages.

    Revision 1 did not. A run that it began goes on that way, or its checkpoint would not fit the optimiser.
    """
    return not run.exists() or run.record().get("revision", 1) > 1


@lru_cache(maxsize=64)
def _file_digest(path: Path, changed_ns: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def input_digests(config: Settings) -> dict[str, list[str]]:
    """Return hashes of the user's own model and weights files, so that a changed file makes a different run."""
    return {
        kind: [_file_digest(path.resolve(), path.stat().st_ctime_ns) for path in paths]
        for kind, paths in local_inputs(config.model, config.weights).items()
    }


def as_first_asked(run: RunFolder, config: Config) -> tuple[Config, list[str]]:
    """Take back the settings that the built-in recipe has gained since `run` began, and return a note on them.

    The command that began a run then still resumes it, and the run stays what it was.
    """
    if not run.exists() or (record := run.record()).get("kind") != config.kind:
        return config, []
    usual, defaults = config.checked(built_in(config)), type(config)(recipe=config.recipe)
    stored = dict(record["settings"])
    if config.identity().keys() - stored.keys():  # it is of an earlier release
        stored = {
            key: was for key, was in stored.items() if key not in config.set_since or was != getattr(defaults, key)
        }
    gained = {
        key: getattr(defaults, key)
        for key in config.identity()
        if key not in stored and getattr(config, key) == getattr(usual, key) != getattr(defaults, key)
    }
    note = (
        f"{run.path} is from an earlier histobench, and is trained without {listing(gained, 10)}, which the recipe "
        f"{config.recipe} has gained since. Choose another --out to train with today's."
    )
    return config.model_copy(update=gained), [note] * bool(gained)


def differences(run: RunFolder, config: Settings, data_fingerprint: str, own_model: OwnModel = None) -> list[str]:
    """List, in words, how the stored run differs from the one that is asked for.

    A setting matches if it equals the value that the run was given, or the value that this resolved to.
    """
    record = run.record()
    if record.get("kind") != config.kind:
        return [f"it is of the kind {record.get('kind')}"]
    if record.get("seeds"):
        return [f"it is the average of the seeds {listing(record['seeds'])}"]
    # A setting that a later release added has its default in older runs.
    asked = type(config)(recipe=config.recipe).identity() | record["settings"]
    resolved = read_yaml(run.config_file) if run.config_file.exists() else asked
    digests = input_digests(config)  # a file is known by its content, wherever it lies
    found = [
        f"{key} was {asked.get(key)} and is now {value}"
        for key, value in config.identity().items()
        if key not in digests and value != asked.get(key) and value != resolved.get(key, ...)
    ]
    size, crop = (getattr(config, key, None) for key in ("img_size", "crop_pct"))
    if not found and crop == "auto" and asked["img_size"] == "native" != size:  # only at native size is auto no crop
        found.append(f"img_size was native and is now {size}, which changes what crop_pct auto means")
    if record["data_fingerprint"] != data_fingerprint:
        found.append("the data's pixels, names, labels, groups or splits differ")
    if "model" in digests and config.model.partition(".py:")[2] != asked["model"].partition(".py:")[2]:
        found.append(f"model was {asked['model']} and is now {config.model}")
    found += [f"the {kind} file differs" for kind in digests if digests[kind] != record["inputs"].get(kind)]
    if not found and (change := change_in_own_model(run, own_model)):
        found.append(f"{config.model} {change}, as after an edit in a file that it imports")
    return found


def change_in_own_model(run: RunFolder, own_model: OwnModel) -> str | None:
    """Say how the user's own model has changed since the run, or return None if it has not.

    The result is also None if the run has no record to compare with. `unchecked` warns of that.
    """
    stored = run.record().get("own_model")
    return model_difference(stored, own_model) if stored and own_model else None


def unchecked(run: RunFolder, config: Settings) -> list[str]:
    """Return warnings for a run of revision 1: what cannot be checked, and where a new run would differ."""
    if unwraps(run):
        return []
    kind, notes = model_source(config.model).kind, []
    used = read_yaml(run.config_file) if run.config_file.exists() else {}
    if kind == "custom":
        notes.append(f"has no record of what {config.model} computes, so an edit in a file that it imports is not seen")
    wrapped = config.kind == "classifier" and (kind != "timm" or used.get("pooling", "auto") != "auto")
    lost = ["layer_decay"] * (wrapped or config.kind == "detector") + ["freeze_stride"] * wrapped
    if lost := [key for key in lost if used.get(key) and not used.get("freeze_encoder")]:
        notes.append(f"is trained without {' and '.join(lost)}, which did not reach inside this model")
    asked = [getattr(config, key, None) for key in ("img_size", "crop_pct")]
    if asked == ["native", "auto"] and used.get("crop_pct", 1) != 1:
        notes.append(f"crops its patches to {used['crop_pct']:g}, where a new run at native size sees them whole")
    return [f"{run.path} is from an earlier histobench, and {note}. Delete it to train again." for note in notes]


def is_finished(run: RunFolder, config: Settings, data_fingerprint: str, own_model: OwnModel = None) -> bool:
    """Whether the folder holds this run, finished. A folder that holds any other run is refused."""
    if not run.exists():
        return False
    if found := differences(run, config, data_fingerprint, own_model):
        raise InputError(f"{run.path} holds a different run: {listing(found, 4)}. Choose another --out, or delete it.")
    return run.record()["state"] == "finished"
