"""Plan a sweep's runs from its name or file. Needs no data."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, partial
from importlib.resources import files
from pathlib import Path
from typing import Any

from histobench.classify.config import RECIPES, ClassifierConfig, config_class
from histobench.datasets.tasks import tasks
from histobench.errors import InputError, listing, suggestion
from histobench.files.conventions import distinct_names
from histobench.files.documents import parse_yaml, read_yaml
from histobench.leaderboard.entries import NOT_OF_AN_ARM, name_arms
from histobench.models.sources import check_sources
from histobench.results import Result
from histobench.sweep.grid import Cell, expand
from histobench.sweep.wandb_grid import from_wandb_grid, is_wandb_grid
from histobench.training.config import CIRCUMSTANCES
from histobench.training.recipes import with_full_paths

BUILT_IN: dict[str, dict[str, Any]] = {"champkit": {}, "champkit-seeds": {"seeds": [42, 43, 44, 45, 46]}}

_key = partial(json.dumps, sort_keys=True, default=str)

Spec = str | Path | Mapping[str, Any]


@dataclass(frozen=True)
class PlannedRun(Result, keys="dataset arm **_settings"):
    """One run of a sweep, before it is trained.

    `arm` is the name of its model with its weights and options, which is a row of the leaderboard. `arm_settings` holds
    those settings.
    """

    dataset: str
    arm: str
    arm_settings: dict[str, Any]
    config: ClassifierConfig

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
    values, folder = _read(spec)
    cells = expand(from_wandb_grid(values) if is_wandb_grid(values) else values, settings)
    if not cells:
        raise InputError("The grid has no runs.")
    planned = _configured([Cell(*(_with_full_paths(part, folder) for part in vars(c).values())) for c in cells])
    for model, weights in dict.fromkeys((run.config.model, run.config.weights) for run in planned):
        check_sources(model, weights)
    return select(planned, shard, only)


def select(runs: list[PlannedRun], shard: str | None, only: list[str] | None) -> list[PlannedRun]:
    """Return the runs of one shard, on the datasets in `only`.

    Shards count from 0 or from 1, as Slurm arrays do: shard N of N is shard 0.
    """
    names = list(dict.fromkeys(run.dataset for run in runs))
    if unknown := [name for name in only or [] if name not in names]:
        raise InputError(f"The sweep has no dataset {listing(unknown)}. It has: {listing(names, 20)}.")
    index, _, total = (shard or "1/1").partition("/")
    if not (index.isdecimal() and total.isdecimal() and int(index) <= int(total) > 0):
        raise InputError(f"--shard is I/N, with I from 1 to N or from 0 to N - 1, not {shard}.")
    return [run for run in runs if not only or run.dataset in only][(int(index) - 1) % int(total) :: int(total)]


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
    """Make paths absolute. A built-in task's name stays a name, even where it is also the path of the task's folder."""
    located, name = with_full_paths(settings, folder, ("data", "recipe", "model", "weights")), settings.get("data")
    is_task = isinstance(name, str) and name in tasks() and Path(located["data"]).resolve() == tasks()[name].folder
    return located | {"data": name} if is_task else located


def _configured(cells: list[Cell]) -> list[PlannedRun]:
    """Check each run's settings, and name the runs.

    A setting for the whole sweep applies only to the recipes that have it: a probe has no `epochs`.
    """
    for key in NOT_OF_AN_ARM - {"seed"}:
        if len({repr((cell.shared | cell.own).get(key)) for cell in cells}) > 1:
            raise InputError(f"{key} changes the data, so it must be the same for every model. Set it per dataset.")
    recipe = cache(RECIPES.values)
    bases = [recipe(str((cell.shared | cell.own).get("recipe", "fast"))) for cell in cells]
    known = {key for base in bases for key in config_class(base).model_fields}
    runs = {}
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
        source = _key(cell.dataset), dataset_name
        runs[source, _key(arm_settings), config.seed] = source, arm_settings, config
    return _named(list(runs.values()))


def _named(runs: list[tuple[tuple[str, Any], dict[str, Any], ClassifierConfig]]) -> list[PlannedRun]:
    sources = {source: config.data for source, _, config in runs}
    automatic = distinct_names(list(sources.values()))
    names = {source: str(source[1] or name) for source, name in zip(sources, automatic, strict=True)}
    folded = [name.casefold() for name in names.values()]
    if twice := sorted({name for name in folded if folded.count(name) > 1}):
        raise InputError(f"More than one dataset is called {listing(twice)}. Give each its own name.")
    arms = name_arms([settings for _, settings, _ in runs])
    return [PlannedRun(names[s], arm, settings, config) for (s, settings, config), arm in zip(runs, arms, strict=True)]
