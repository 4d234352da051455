"""Carry jobs out: here one by one, side by side with a process on each device, or on a cluster."""

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from histobench.progress import log
from histobench.runs.folder import state_of
from histobench.sweep.jobs import Job, carry_out, record_failure
from histobench.training.config import CIRCUMSTANCES, Settings
from histobench.training.identity import input_digests
from histobench.workers.calls import Call
from histobench.workers.place import Workers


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


class Place(Workers):
    """Where the runs of a sweep or a study are carried out."""

    def carry_out(self, jobs: list[Job], data: list[Any], shared: list[Path]) -> None:
        """Run the jobs, and log how each ends.

        `data` holds each job's data, already loaded. `shared` are the paths that every node of a cluster must see.
        """
        for number, job in enumerate(self._ended(jobs, data, shared), 1):
            state, error = state_of(Path(job.folder))
            (log.warning if error else log.info)(f"[{number}/{len(jobs)}] {job.title}: {state}. {error or ''}".strip())

    def _ended(self, jobs: list[Job], data: list[Any], shared: list[Path]) -> Iterator[Job]:
        devices = self.local_devices(all(job.settings["device"] in ("auto", "cuda") for job in jobs))
        if jobs and (self.ray or devices):
            calls = [Call("histobench.sweep.jobs:in_own_process", asdict(job), f"{job.folder}.log") for job in jobs]
            for index, lost in self.make(calls, devices, shared):
                if lost:
                    record_failure(jobs[index], lost)
                yield jobs[index]
        else:
            for number, (job, loaded) in enumerate(zip(jobs, data, strict=True), 1):
                log.info(f"[{number}/{len(jobs)}] {job.title}")
                carry_out(job, loaded)
                yield job
