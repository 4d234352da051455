"""Check a sweep before its first run: the data, the options and the models."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path

import torch

from histobench.classify.config import ClassifierConfig
from histobench.classify.data import DATA_SETTINGS, AuditedData, training_data
from histobench.classify.model import describe_own_model
from histobench.classify.train import plan_fit
from histobench.datasets.prepare import prepare_task
from histobench.datasets.tasks import named_task
from histobench.errors import HistobenchError, InputError
from histobench.leaderboard.metrics import AT_OPERATING_POINT, METRIC_WORDS, what_it_takes
from histobench.models.devices import World
from histobench.models.sources import model_source
from histobench.progress import log
from histobench.runs.folder import RunFolder
from histobench.sweep.dispatch import Place
from histobench.sweep.spec import PlannedRun
from histobench.training.config import Settings
from histobench.training.identity import OwnModel, change_in_own_model
from histobench.training.lifecycle import check_config, unused_settings
from histobench.training.recipes import Recipes


@contextmanager
def about(what: object) -> Iterator[None]:
    """Say in any error what it is about."""
    try:
        yield
    except HistobenchError as error:
        raise type(error)(f"{what}: {error}") from error


def check_options(runs: list[PlannedRun], *, here: bool) -> None:
    """Check each run's settings. The device is checked only if the runs are `here`, and not on a cluster."""
    for run in runs:
        with about(run.arm):
            check_config(run.config if here else run.config.model_copy(update={"device": "cpu"}))


def note_unused(configs: Sequence[Settings], recipes: Recipes, given: Iterable[str], place: Place) -> None:
    """Warn once of each setting that has no effect in some run. `given` names those set outside the sweep's file."""
    here = not (place.ray or place.devices)
    notes = Counter(note for config in configs for note in unused_settings(config, recipes, given, here=here))
    if place.devices and any(config.device not in ("auto", *place.devices) for config in configs):
        log.warning("device has no effect: --devices says where the runs go.")
    for note, n in notes.items():
        log.warning(note if n == len(configs) else f"In {n} of {len(configs)} runs, {note}")


class OwnModels:
    """Notices edits to the user's own model code, so that old runs are not reused. Each model is examined once."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._described: dict[str, OwnModel] = {}

    def _describe(self, run: PlannedRun, n_classes: int, native_px: int) -> OwnModel:
        key = json.dumps([run.config.identity() | {"seed": 0}, n_classes, native_px])
        if key not in self._described:
            with about(f"{run.arm} on {run.dataset}"):
                self._described[key] = describe_own_model(run.config, n_classes, native_px)
        return self._described[key]

    def has_changed(self, run: PlannedRun, folder: str) -> bool:
        """Whether the folder holds a run of the model as it was before an edit."""
        stored = RunFolder(self._root / folder)
        try:
            record = stored.record().get("own_model")
        except InputError:  # there is no run, or a damaged one, which the report shows as failed
            return False
        return bool(record and change_in_own_model(stored, self._describe(run, record["classes"], record["native_px"])))

    def folder(self, run: PlannedRun, name: str) -> str:
        """Return the run's folder: `name` or, for a model that has been edited, `name-2`, `name-3` and so on.

        If an edit is undone, the earlier folder is found again.
        """
        if model_source(run.config.model).kind != "custom":
            return name
        others = (self._root / name).parent.glob(f"{Path(name).name}-*/run.json")
        taken = sorted(file.parent.relative_to(self._root).as_posix() for file in others)
        unused = (f"{name}-{number}" for number in count(2) if f"{name}-{number}" not in taken)
        choices = [name, *taken] if RunFolder(self._root / name).exists() else [*taken, name]
        return next(chain((folder for folder in choices if not self.has_changed(run, folder)), unused))


def data_key(config: ClassifierConfig) -> str:
    """Return a key that is the same for all runs that load their data in the same way."""
    return json.dumps([getattr(config, name) for name in DATA_SETTINGS])


def audited_data(runs: list[PlannedRun]) -> dict[str, AuditedData]:
    """Load and audit each dataset once, and return them by `data_key`.

    Built-in tasks are prepared if need be, once it is known that none needs a download by hand.
    """
    absent = {t.name: t for run in runs if (t := named_task(run.config.data)) and not t.marker.exists()}
    for task in absent.values():
        if task.form:
            raise InputError(f"{task.how_to_get()} To run the other datasets meanwhile, name them with --only.")
    loaded: dict[str, AuditedData] = {}
    for run in sorted(runs, key=lambda run: run.config.data.lower() in absent):
        if (key := data_key(run.config)) not in loaded:
            if absent.pop(run.config.data.lower(), None):
                prepare_task(run.config.data)
            log.info(f"Auditing {run.dataset}.")
            with about(run.dataset):
                loaded[key] = training_data(run.config)
    return loaded


def check_ranking(run: PlannedRun, data: AuditedData) -> None:
    """Refuse to rank by a figure that no model can have on this dataset."""
    rows, metric = data.patches.rows, run.rank_by
    scored = rows[rows["split"] == ("test" if "test" in data.patches.splits else "val")]
    if (metric in AT_OPERATING_POINT and len(data.patches.classes) > 2) or (
        metric == "patient_auroc"
        and not (data.patches.has_groups and scored.groupby("group")["label"].nunique().max() == 1)
    ):
        raise InputError(f"rank_by: {run.dataset} has no {METRIC_WORDS[metric]}, which takes {what_it_takes(metric)}.")


def check_models(runs: list[PlannedRun], data: dict[str, AuditedData]) -> None:
    """Build each model for each dataset, to find faults early. That also fetches its weights."""
    for run in {(run.arm, run.dataset): run for run in sorted(runs, key=lambda run: run.arm)}.values():
        with about(f"{run.arm} on {run.dataset}"):
            plan_fit(run.config, data[data_key(run.config)], World(torch.device("cpu")))
