"""Plan a sweep's runs from its name or file. Needs no data."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, partial
from importlib.resources import files
from pathlib import Path
from typing import Any

from histobench.classify.config import RECIPES, ClassifierConfig, config_class
from histobench.errors import InputError, listing, suggestion
from histobench.files.conventions import distinct_names
from histobench.files.documents import parse_yaml, read_yaml
from histobench.leaderboard.entries import NOT_OF_AN_ARM, name_arms, with_folds
from histobench.leaderboard.metrics import DEFAULT_METRIC, checked_metric
from histobench.models.sources import check_sources
from histobench.results import Result
from histobench.sweep.additions import ExternalSet, PredictionFiles, external_sets, full_data_path, prediction_files
from histobench.sweep.earlier import Earlier, recipe_values
from histobench.sweep.grid import Cell, expand
from histobench.sweep.wandb_grid import from_wandb_grid, is_wandb_grid
from histobench.training.config import CIRCUMSTANCES
from histobench.training.recipes import with_full_paths
from histobench.workers.shards import share_of

BUILT_IN: dict[str, dict[str, Any]] = {"champkit": {}, "champkit-seeds": {"seeds": [42, 43, 44, 45, 46]}}

_key = partial(json.dumps, sort_keys=True, default=str)

Spec = str | Path | Mapping[str, Any]


@dataclass(frozen=True)
class PlannedRun(Result, keys="dataset arm **_settings external=_external"):
    """One run of a sweep, before it is trained.

    `arm` is the name of its model with its weights and options, which is a row of the leaderboard. `arm_settings` holds
    those settings. `external` and `predictions` are those of its dataset, and `rank_by` is the sweep's.
    """

    dataset: str
    arm: str
    arm_settings: dict[str, Any]
    config: ClassifierConfig
    external: tuple[ExternalSet, ...] = ()
    predictions: tuple[PredictionFiles, ...] = ()
    rank_by: str = DEFAULT_METRIC

    @property
    def _external(self) -> list[str]:
        return [one.name for one in self.external]

    def __str__(self) -> str:
        return f"{self.dataset}: {self.arm}, seed {self.config.seed}"

    @property
    def _settings(self) -> dict[str, Any]:
        settings = self.config.model_dump(mode="json")
        return {key: settings[key] for key in ("data", "model", "weights", "recipe", "seed")} | {"settings": settings}


def plan_sweep(
    spec: Spec, *, shard: str | None = None, only: list[str] | None = None, **settings: Any
) -> list[PlannedRun]:
    """List the runs of a sweep, without running them.

    Args:
        spec: A built-in name, a YAML file, a W&B grid file, or a mapping like such a file's.
        shard: "I/N" takes the I-th of N shares of the runs, for the jobs of a cluster.
        only: Take only the datasets of these names.
        **settings: Settings of the recipe, which replace those of `spec`.

    Example:
        >>> len(plan_sweep({"datasets": ["patches"], "models": ["resnet18", "resnet50"], "seeds": [0, 1]}))
        4
    """
    return select(planned_runs(spec, settings), shard, only)


def planned_runs(spec: Spec, settings: Mapping[str, Any], earlier: Earlier | None = None) -> list[PlannedRun]:
    """Return every run of a sweep. `earlier` gives built-in recipes the values that they had when it began."""
    values, folder = _read(spec)
    cells = expand(from_wandb_grid(values) if is_wandb_grid(values) else values, settings)
    if not cells:
        raise InputError("The grid has no runs.")
    cells = [Cell(*(_with_full_paths(part, folder) for part in vars(cell).values())) for cell in cells]
    planned = _configured(cells, folder, earlier or {})
    for model, weights in dict.fromkeys((run.config.model, run.config.weights) for run in planned):
        check_sources(model, weights)
    return planned


def select(runs: list[PlannedRun], shard: str | None, only: list[str] | None) -> list[PlannedRun]:
    """Return the runs of one shard, on the datasets in `only`."""
    names = list(dict.fromkeys(run.dataset for run in runs))
    if unknown := [name for name in only or [] if name not in names]:
        raise InputError(f"The sweep has no dataset {listing(unknown)}. It has: {listing(names, 20)}.")
    return share_of([run for run in runs if not only or run.dataset in only], shard)


def _read(spec: Spec) -> tuple[dict[str, Any], Path]:
    if isinstance(spec, Mapping):
        return dict(spec), Path.cwd()
    if isinstance(spec, str) and spec in BUILT_IN:
        text = (files("histobench") / "sweeps" / "champkit.yaml").read_text(encoding="utf-8")
        return parse_yaml(text, source=spec) | BUILT_IN[spec], Path.cwd()
    if not Path(spec).is_file():
        hint = suggestion(str(spec), BUILT_IN)
        raise InputError(f"{spec} is no file and no built-in sweep ({listing(BUILT_IN)}).{hint}")
    return read_yaml(Path(spec)), Path(spec).absolute().parent


def _with_full_paths(settings: dict[str, Any], folder: Path) -> dict[str, Any]:
    located, data = with_full_paths(settings, folder, ("recipe", "model", "weights")), settings.get("data")
    return located if data is None else located | {"data": full_data_path(str(data), folder)}


def _configured(cells: list[Cell], folder: Path, earlier: Earlier) -> list[PlannedRun]:
    """Check each run's settings, and name the runs.

    A setting for the whole sweep applies only to the recipes that have it: a probe has no `epochs`.
    """
    for key in NOT_OF_AN_ARM - {"seed"}:
        if len({repr((cell.shared | cell.own).get(key)) for cell in cells}) > 1:
            raise InputError(f"{key} changes the data, so it must be the same for every model. Set it per dataset.")
    recipe = cache(lambda name: recipe_values(RECIPES, name, earlier))
    bases = [recipe(str((cell.shared | cell.own).get("recipe", "fast"))) for cell in cells]
    known = {key for base in bases for key in config_class(base).model_fields}
    runs, additions = {}, {}
    for cell, base in zip(cells, bases, strict=True):
        kind = config_class(base)
        shared, dataset = (
            {key: value for key, value in part.items() if key in kind.model_fields or key not in known}
            for part in (cell.shared, cell.dataset)
        )
        own, dataset_name = dict(cell.own), dataset.pop("name", None)
        arm_name = own.pop("name", None)
        config = kind.checked(base | shared | dataset | own | {"recipe": base["recipe"]})
        arm = kind.checked(base | shared | own | {"recipe": base["recipe"]}) if len(dataset) > 1 else config
        arm_settings = arm.model_dump(mode="json", exclude={*CIRCUMSTANCES, *NOT_OF_AN_ARM})
        if arm_name is not None:
            arm_settings["name"] = str(arm_name)
        source = repr([_key(cell.dataset), cell.additions]), dataset_name
        if source not in additions:
            external = external_sets(cell.additions.get("external"), folder)
            predictions = prediction_files(cell.additions.get("predictions"), folder, external)
            additions[source] = external, predictions, checked_metric(cell.additions.get("rank_by") or DEFAULT_METRIC)
        runs[source, _key(arm_settings), config.seed] = source, arm_settings, config
    return _named(list(runs.values()), additions)


def _named(
    runs: list[tuple[tuple[str, Any], dict[str, Any], ClassifierConfig]], additions: dict[Any, Any]
) -> list[PlannedRun]:
    sources = {source: config.data for source, _, config in runs}
    folds = {source: config.folds for source, _, config in runs}
    plain = distinct_names(list(sources.values()))
    automatic = [
        with_folds(name, k) if plain.count(name) > 1 else name for name, k in zip(plain, folds.values(), strict=True)
    ]
    names = {source: str(source[1] or name) for source, name in zip(sources, automatic, strict=True)}
    folded = [name.casefold() for name in names.values()]
    if twice := sorted({name for name in folded if folded.count(name) > 1}):
        raise InputError(f"More than one dataset is called {listing(twice)}. Give each its own name.")
    arms = name_arms([settings for _, settings, _ in runs])
    if taken := sorted({model.name for _, models, _ in additions.values() for model in models} & set(arms)):
        raise InputError(f"A model and a file of predictions are both called {listing(taken)}. Give each its own name.")
    return [
        PlannedRun(names[s], arm, settings, config, *additions[s])
        for (s, settings, config), arm in zip(runs, arms, strict=True)
    ]
