"""Carry jobs out: here one by one, side by side on several devices, or on a cluster."""

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from histobench.errors import InputError
from histobench.progress import log
from histobench.runs.collection import state_of
from histobench.sweep import cluster
from histobench.sweep.devices import on_devices
from histobench.sweep.jobs import Job, carry_out
from histobench.training.config import CIRCUMSTANCES, Settings
from histobench.training.devices import choose_device, world_size
from histobench.training.identity import input_digests


def digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def slug(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", name.lower())[:60].strip("-") or "unnamed"


def settings_key(config: Settings) -> str:
    """Defaults are left out, so that a setting added in a later release renames no run."""
    settings = config.model_dump(mode="json", exclude=set(CIRCUMSTANCES), exclude_defaults=True)
    return digest(settings, input_digests(config))[:16]


@dataclass(frozen=True)
class Place:
    """Where jobs run: on the Ray cluster at `ray`, on `devices`, or by default on what this machine has."""

    ray: str | None
    devices: list[str] | None

    def __post_init__(self) -> None:
        if world_size() > 1:
            raise InputError("This command spreads its runs over the GPUs by itself. Start it without torchrun.")
        if self.ray and self.devices:
            raise InputError("--devices are this machine's, so they do not go with --ray.")
        for device in self.devices or []:
            choose_device(device)
        if self.ray:
            cluster.check_address(self.ray)

    def carry_out(self, jobs: list[Job], data: list[Any], shared: list[Path]) -> None:
        """`data` is each job's, already loaded. `shared` are the paths that every node must see."""
        for number, job in enumerate(self._ended(jobs, data, shared), 1):
            state, error = state_of(Path(job.folder))
            (log.warning if error else log.info)(f"[{number}/{len(jobs)}] {job.title}: {state}. {error or ''}".strip())

    def _ended(self, jobs: list[Job], data: list[Any], shared: list[Path]) -> Iterator[Job]:
        devices, n_gpus = self.devices, torch.cuda.device_count()
        if devices is None and n_gpus > 1 and all(job.settings["device"] in ("auto", "cuda") for job in jobs):
            devices = [f"cuda:{index}" for index in range(n_gpus)]
        if self.ray and jobs:
            yield from cluster.on_cluster(jobs, self.ray, shared)
        elif devices:
            yield from on_devices(jobs, devices)
        else:
            for number, (job, loaded) in enumerate(zip(jobs, data, strict=True), 1):
                log.info(f"[{number}/{len(jobs)}] {job.title}")
                carry_out(job, loaded)
                yield job
