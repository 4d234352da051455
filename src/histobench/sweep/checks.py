"""Everything that can go wrong with a sweep before its first run: the data, the options and the models."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from histobench.classify.config import ClassifierConfig
from histobench.classify.data import DATA_SETTINGS, AuditedData, training_data
from histobench.classify.train import plan_fit
from histobench.datasets.prepare import prepare_task
from histobench.datasets.tasks import named_task
from histobench.errors import HistobenchError, InputError
from histobench.progress import log
from histobench.sweep.spec import PlannedRun
from histobench.training.devices import World
from histobench.training.lifecycle import check_config


@contextmanager
def _about(what: object) -> Iterator[None]:
    try:
        yield
    except HistobenchError as error:
        raise type(error)(f"{what}: {error}") from error


def check_options(runs: list[PlannedRun], *, here: bool) -> None:
    """A cluster's devices are not this machine's."""
    for run in runs:
        with _about(run.arm):
            check_config(run.config if here else run.config.model_copy(update={"device": "cpu"}))


def data_key(config: ClassifierConfig) -> str:
    return json.dumps([getattr(config, name) for name in DATA_SETTINGS])


def audited_data(runs: list[PlannedRun]) -> dict[str, AuditedData]:
    """By `data_key`. Built-in tasks are prepared, once it is known that all of them can be."""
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
            with _about(run.dataset):
                loaded[key] = training_data(run.config)
    return loaded


def check_models(runs: list[PlannedRun], data: dict[str, AuditedData]) -> None:
    """Build each arm for each dataset. That also fetches its weights."""
    for run in {(run.arm, run.dataset): run for run in sorted(runs, key=lambda run: run.arm)}.values():
        with _about(f"{run.arm} on {run.dataset}"):
            plan_fit(run.config, data[data_key(run.config)], World(torch.device("cpu")))
