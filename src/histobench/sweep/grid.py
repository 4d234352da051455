"""Expand a sweep's YAML into a grid: one `Cell` for each combination of dataset, model, seed and other options."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from histobench.errors import InputError, listing
from histobench.sweep.additions import ADDITIONS
from histobench.training.recipes import by_setting_name

MAX_RUNS = 10_000
LIST_SETTINGS = {"mean", "std", "scale", "ratio", "opt_betas", "penalties", "neighbours", "zoom"}
_SINGULAR = {"datasets": "data", "dataset": "data", "models": "model", "seeds": "seed", "recipes": "recipe"}


@dataclass(frozen=True)
class Cell:
    """The settings of one run, by where they were written: for the whole sweep, for its model or for its dataset.

    `additions` are the dataset's external sets and prediction files, and the sweep's `rank_by`, as they were written.
    """

    shared: dict[str, Any]
    own: dict[str, Any]
    dataset: dict[str, Any]
    additions: dict[str, Any] = field(default_factory=dict)


def in_our_words(values: Mapping[Any, Any]) -> dict[str, Any]:
    """Return the values under the settings' own names, such as `model` for `models`."""
    named = by_setting_name({str(key): value for key, value in values.items()})
    if "seeds" in named and not isinstance(named["seeds"], list):
        raise InputError(f"seeds is {named['seeds']!r}. List them, as in seeds: [0, 1, 2], or give one as seed.")
    meant = [_SINGULAR.get(key, key) for key in named]
    if twice := [key for key, word in zip(named, meant, strict=True) if meant.count(word) > 1]:
        raise InputError(f"{listing(twice)} mean the same. Keep one.")
    return dict(zip(meant, named.values(), strict=True))


def choices(key: str, value: Any) -> list[Any]:
    """Return the values that a setting takes in the grid.

    A list gives one run for each item. A setting whose value is itself a list needs a list of lists for that.
    """
    if value == []:
        raise InputError(f"The list for {key} is empty.")
    if not isinstance(value, list) or (key in LIST_SETTINGS and not any(isinstance(v, list) for v in value)):
        return [value]
    return value


def count(axes: Mapping[str, list[Any]]) -> int:
    return math.prod(map(len, axes.values()))


def refuse_too_many(n_runs: int) -> None:
    if n_runs > MAX_RUNS:
        raise InputError(f"The grid has {n_runs:,} runs, and the limit is {MAX_RUNS:,}.")


def combinations(axes: Mapping[str, list[Any]]) -> Iterator[dict[str, Any]]:
    for values in itertools.product(*axes.values()):
        yield dict(zip(axes, values, strict=True))


def _entries(key: str, value: Any, overridden: set[str]) -> list[dict[str, Any]]:
    entries = [in_our_words(item) if isinstance(item, dict) else {key: item} for item in choices(key, value)]
    return [{k: v for k, v in entry.items() if k == key or k not in overridden} for entry in entries]


def _axes(settings: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Return each setting's values in the grid.

    Seeds vary fastest, so that the seeds of a probe find its encoder still loaded.
    """
    return {key: choices(key, settings[key]) for key in sorted(settings, key=lambda key: key == "seed")}


def expand(spec: Mapping[str, Any], overrides: Mapping[str, Any]) -> list[Cell]:
    """Return the settings of every run. `overrides` replace a setting wherever the spec has it."""
    overrides = in_our_words(overrides)
    own = in_our_words(spec)
    shared = own | overrides
    if shared.get("data") is None:
        raise InputError("A sweep needs datasets, as in datasets: [pcam, path/to/patches].")
    datasets = _entries("data", shared.pop("data"), set(overrides))
    for_all = {key: shared.pop(key, None) for key in ADDITIONS}
    if for_all["predictions"] and len(datasets) > 1:
        raise InputError("A file of predictions is of one dataset. List predictions in that dataset's entry.")
    ranking = {"rank_by": shared.pop("rank_by", None)}
    additions = [{key: dataset.pop(key, for_all[key]) for key in ADDITIONS} | ranking for dataset in datasets]
    models = _entries("model", own["model"], set(overrides)) if "model" in own else [{}]
    shared.pop("model", None)
    if "model" in overrides:
        models = [entry | {"model": overrides["model"]} for entry in models]
    if any("data" in entry for entry in models):
        raise InputError("Datasets are listed under datasets, not in an entry of models.")
    if misplaced := [key for key in ADDITIONS if any(key in entry for entry in models)]:
        raise InputError(f"{misplaced[0]} stands at the top or in an entry of datasets, not in an entry of models.")
    if any("rank_by" in entry for entry in (*datasets, *models)):
        raise InputError("rank_by is for the whole leaderboard, so it stands at the top.")
    by_model = {key for key in shared if len(choices(key, shared[key])) > 1} | {"model", "weights", "recipe"}
    for dataset in datasets:
        _check_dataset(dataset, by_model.union(*models) - {"name"})
    grids = [(entry, _axes(shared | entry)) for entry in models]
    refuse_too_many(len(datasets) * sum(count(axes) for _, axes in grids))
    return [
        Cell({k: v for k, v in cell.items() if k not in entry}, {k: cell[k] for k in entry}, dataset, added)
        for dataset, added in zip(datasets, additions, strict=True)
        for entry, axes in grids
        for cell in combinations(axes)
    ]


def _check_dataset(dataset: dict[str, Any], by_model: set[str]) -> None:
    """Refuse a dataset's setting that has several values or that tells models apart.

    A model's name in the report must mean the same on every dataset.
    """
    if not isinstance(dataset.get("data"), str | int):
        raise InputError(f"A dataset is a task name or a path, or has one under the key data. Found: {dataset}.")
    clashing = [key for key in dataset if key in by_model or len(choices(key, dataset[key])) > 1]
    if clashing:
        raise InputError(
            f"The dataset {dataset['data']} cannot set {listing(clashing)}: a dataset takes single values, "
            "for settings that do not tell the models apart."
        )
    dataset.update({key: choices(key, value)[0] for key, value in dataset.items()})
