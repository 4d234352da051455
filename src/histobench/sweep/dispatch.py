"""Carry jobs out: here one by one, side by side with a process on each device, or on a cluster."""

import hashlib
import json
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch

from histobench.errors import InputError
from histobench.models.devices import choose_device, world_size
from histobench.progress import log
from histobench.runs.folder import state_of
from histobench.sweep import cluster
from histobench.sweep.jobs import Job, carry_out, record_failure
from histobench.training.config import CIRCUMSTANCES, Settings
from histobench.training.identity import input_digests

_POLL_S = 0.2


def on_devices(jobs: list[Job], devices: list[str]) -> Iterator[Job]:
    """Run the jobs in a process each, one at a time on each device, and yield each job as it ends."""
    waiting, free = list(jobs), list(devices)
    running: dict[subprocess.Popen[bytes], tuple[Job, str]] = {}
    try:
        while waiting or running:
            while waiting and free:
                job, device = waiting.pop(0), free.pop(0)
                running[_start(replace(job, settings=job.settings | {"device": device}))] = job, device
            time.sleep(_POLL_S)
            for process in [process for process in running if process.poll() is not None]:
                job, device = running.pop(process)
                _end(process)
                if process.returncode:
                    record_failure(job, f"Its process ended with status {process.returncode}. See {job.folder}.log.")
                free.append(device)
                yield job
    finally:
        for process in running:
            _end(process)


def _end(process: subprocess.Popen[bytes]) -> None:
    with process:
        process.kill()


def _start(job: Job) -> subprocess.Popen[bytes]:
    Path(job.folder).parent.mkdir(parents=True, exist_ok=True)
    with Path(f"{job.folder}.log").open("ab") as log_file:
        command = [sys.executable, "-m", "histobench.sweep.jobs"]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log_file, stderr=log_file)
    if process.stdin:
        process.stdin.write(json.dumps(asdict(job)).encode() + b"\n")
        process.stdin.flush()  # it stays open: the job ends when it closes, even if this process is killed
    return process


def digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def slug(name: str) -> str:
    """Return the name in a form that is safe for a folder."""
    return re.sub(r"[^a-z0-9]+", "-", name.lower())[:60].strip("-") or "unnamed"


def settings_key(config: Settings) -> str:
    """Return a hash of the settings and of the user's model and weights files, for a run's folder name.

    Defaults are left out, so that a setting added in a later release renames no run.
    """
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
        """Run the jobs, and log how each ends.

        `data` holds each job's data, already loaded. `shared` are the paths that every node of a cluster must see.
        """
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
