"""Whether a folder holds this very run. Imports no PyTorch."""

import hashlib
from functools import lru_cache
from pathlib import Path

from histobench.errors import InputError, listing
from histobench.files.documents import read_yaml
from histobench.runs.folder import RunFolder
from histobench.training.config import Settings
from histobench.training.sources import local_inputs

REVISION = 2
"""Of what the settings mean. `run.json` holds it, and a run that lacks it is of revision 1."""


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
    """Of the user's own model and weights files, so that a changed file makes a different run."""
    return {
        kind: [_file_digest(path.resolve(), path.stat().st_ctime_ns) for path in paths]
        for kind, paths in local_inputs(config.model, config.weights).items()
    }


def differences(run: RunFolder, config: Settings, data_fingerprint: str) -> list[str]:
    """A setting matches what the run was asked for, or what that resolved to."""
    record = run.record()
    if record.get("kind") != config.kind:
        return [f"it is of the kind {record.get('kind')}"]
    # A setting that a later release added has its default in older runs.
    asked = type(config)(recipe=config.recipe).identity() | record["settings"]
    resolved = read_yaml(run.config_file) if run.config_file.exists() else asked
    digests = input_digests(config)  # a file is known by its content, wherever it lies
    found = [
        f"{key} was {asked.get(key)} and is now {value}"
        for key, value in config.identity().items()
        if key not in digests and value != asked.get(key) and value != resolved.get(key, ...)
    ]
    if record["data_fingerprint"] != data_fingerprint:
        found.append("the data's pixels, names, labels, groups or splits differ")
    if "model" in digests and config.model.partition(".py:")[2] != asked["model"].partition(".py:")[2]:
        found.append(f"model was {asked['model']} and is now {config.model}")
    return found + [f"the {kind} file differs" for kind in digests if digests[kind] != record["inputs"].get(kind)]


def is_finished(run: RunFolder, config: Settings, data_fingerprint: str) -> bool:
    """Refuses a folder that holds any other run."""
    if not run.exists():
        return False
    if found := differences(run, config, data_fingerprint):
        raise InputError(f"{run.path} holds a different run: {listing(found, 4)}. Choose another --out, or delete it.")
    return run.record()["state"] == "finished"
