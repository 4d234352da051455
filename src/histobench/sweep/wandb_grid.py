"""ChampKit's Weights & Biases grid files, rewritten as a sweep of ours."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from histobench.classify.champkit import translate
from histobench.datasets.tasks import tasks
from histobench.errors import InputError, listing
from histobench.files.documents import parse_yaml
from histobench.progress import log
from histobench.sweep.grid import choices, combinations, count, refuse_too_many
from histobench.training.config import setting_name

_KEYS = {"program", "method", "metric", "command", "parameters", "name", "description", "project", "entity"}


def is_wandb_grid(spec: Mapping[str, Any]) -> bool:
    return "parameters" in map(setting_name, spec)


def from_wandb_grid(written: Mapping[str, Any]) -> dict[str, Any]:
    spec = {setting_name(key): value for key, value in written.items()}
    if unsupported := sorted(set(spec) - _KEYS):
        raise InputError(f"Keys of a W&B sweep that histobench does not support: {listing(unsupported)}.")
    if str(spec.get("method", "grid")).lower() != "grid":
        raise InputError(f"The method {spec['method']} is not supported: only grid is.")
    if not isinstance(spec["parameters"], dict):
        raise InputError("parameters must hold an entry for each option, with its value or values.")
    given = [*_from_command(spec.get("command") or []), *spec["parameters"].items()]
    axes = {setting_name(str(key)): _values(setting_name(str(key)), entry) for key, entry in given}
    if len(axes) < len(given):
        names = [setting_name(str(key)) for key, _ in given]
        raise InputError(f"Options that are given twice: {listing({n for n in names if names.count(n) > 1})}.")
    refuse_too_many(count(axes))
    logged = ["log-wandb"] * any(axes.get("log_wandb", [])) + [key for key in ("project", "entity") if key in spec]
    if logged:
        log.info(f"The grid's {listing(logged)} has no effect here. To log, use --wandb and --set wandb_project=NAME.")
    if "data_dir" not in axes:
        raise InputError("The grid has no data-dir.")
    datasets = [_dataset(str(folder)) for folder in axes.pop("data_dir")]
    return {"datasets": datasets, "models": [cell for cell in map(translate, combinations(axes)) if cell]}


def _values(name: str, entry: Any) -> list[Any]:
    keys = [str(key).lower() for key in entry] if isinstance(entry, dict) else []
    if keys not in (["value"], ["values"]):
        raise InputError(f"The option {name.replace('_', '-')} needs either value or values, and nothing else.")
    (value,) = entry.values()
    if keys == ["values"] and isinstance(value, list) and value:
        return value
    if len(values := choices(name, value)) > 1:
        log.warning(f"The value of {name} is a list, which is read as its values.")
    return values


def _from_command(command: Any) -> list[tuple[str, dict[str, Any]]]:
    """Return the options that are written in the grid's `command`, which count like its `parameters`."""
    if not isinstance(command, list):
        raise InputError("command must be a list of words.")
    options: list[tuple[str, list[Any]]] = []
    for word in (str(word) for word in command if not str(word).startswith("${")):
        if word.startswith("--"):
            word, _, value = word.partition("=")
            options.append((word, [parse_yaml(value, source=word)] if value else []))
        elif options:
            options[-1][1].append(parse_yaml(word, source=options[-1][0]))
    return [(name, {"value": words if len(words) > 1 else (*words, True)[0]}) for name, words in options]


def _dataset(folder: str) -> dict[str, Any]:
    """Return the dataset for a `data-dir`. A ChampKit task's folder that is absent is replaced by the built-in task."""
    for task in tasks().values():
        if Path(folder).match(task.champkit_folder):
            data = {"data": folder} if Path(folder).exists() else {"data": task.name, "paper_split": True}
            return {"name": task.name} | data
    return {"data": folder}
