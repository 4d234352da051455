"""Carry out a sweep, from its checks to its report."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from histobench.classify.config import CIRCUMSTANCES
from histobench.classify.data import AuditedData
from histobench.classify.identity import input_digests
from histobench.errors import InputError, counted
from histobench.progress import log
from histobench.report.write import Report, write_report
from histobench.runs.collection import MANIFEST, Entry, refuse_other_files, state_of, update_manifest
from histobench.sweep import checks, cluster
from histobench.sweep.devices import on_devices
from histobench.sweep.jobs import Job, carry_out
from histobench.sweep.spec import PlannedRun, Spec, plan_sweep, select
from histobench.training.devices import choose_device


@dataclass(frozen=True)
class SweepResult:
    """`runs` are the runs asked of this call, each with its `folder`, `state`, `error` and `skipped`."""

    runs: list[dict[str, Any]]
    report: Report

    @property
    def failed(self) -> list[dict[str, Any]]:
        return [run for run in self.runs if run["state"] != "finished"]

    def to_dict(self) -> dict[str, Any]:
        return self.report.to_dict() | {"runs": self.runs}


def run_sweep(
    spec: Spec,
    out: str | Path,
    *,
    shard: str | None = None,
    only: list[str] | None = None,
    ray: str | None = None,
    devices: list[str] | None = None,
    **settings: Any,
) -> SweepResult:
    """Run what `plan_sweep` lists, skipping finished runs and resuming broken ones, and write the report.

    A run that fails does not raise: it is in the result's `failed`.
    """
    root = Path(out).absolute()
    plan = plan_sweep(spec, **settings)
    mine, chosen = select(plan, shard, only), select(plan, None, only)
    _check_place(root, ray, devices)
    checks.check_options(chosen, here=ray is None)
    data = checks.audited_data(chosen)
    entries = {id(run): _entry(run, data.get(checks.data_key(run.config))) for run in plan}
    to_do = [run for run in mine if state_of(root, entries[id(run)])[0] != "finished"]
    checks.check_models(to_do, data)
    update_manifest(root, lambda earlier: _with_known_folders(list(entries.values()), earlier))
    log.info(f"{counted(len(to_do), 'run')} to do, {len(mine) - len(to_do)} finished already.")
    by_folder = {str(root / str(entries[id(run)].folder)): run for run in to_do}
    for number, job in enumerate(_carried_out(by_folder, data, root, ray, devices), 1):
        state, error = state_of(root, entries[id(by_folder[job.folder])])
        (log.warning if error else log.info)(f"[{number}/{len(to_do)}] {job.title}: {state}. {error or ''}".strip())
    outcomes = []
    for run in mine:
        state, error = state_of(root, entries[id(run)])
        folder = str(root / str(entries[id(run)].folder))
        outcome = {"folder": folder, "state": state, "error": error, "skipped": folder not in by_folder}
        outcomes.append(run.to_dict() | outcome)
    return SweepResult(outcomes, write_report(out))


def _check_place(root: Path, ray: str | None, devices: list[str] | None) -> None:
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise InputError("A sweep spreads its runs over the GPUs by itself. Start it without torchrun.")
    if ray and devices:
        raise InputError("--devices are this machine's, so they do not go with --ray.")
    refuse_other_files(root)
    for device in devices or []:
        choose_device(device)
    if ray:
        cluster.check_address(ray)


def _digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def _slug(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", name.lower())[:60].strip("-") or "unnamed"


def _entry(run: PlannedRun, data: AuditedData | None) -> Entry:
    """The folder's name stands for the settings and the data, so a changed run gets a folder of its own.

    Defaults are left out, so that a setting added in a later release renames nothing.
    """
    config = run.config
    settings = config.model_dump(mode="json", exclude=set(CIRCUMSTANCES), exclude_defaults=True)
    key, folder = _digest(settings, input_digests(config))[:16], None
    if data is not None:
        words = [Path(config.model).name, Path(config.weights).name, config.recipe, f"seed{config.seed}"]
        name = "-".join(map(_slug, words))
        folder = f"runs/{_slug(run.dataset)}/{name}-{_digest(key, data.fingerprint)[:10]}"
    return Entry(run.dataset, run.arm, run.arm_settings, config.seed, key, folder)


def _with_known_folders(entries: list[Entry], earlier: list[Entry]) -> list[Entry]:
    """Datasets that `only` leaves out keep the folders that they had."""
    known = {(entry.dataset, entry.key): entry.folder for entry in earlier}
    return [replace(entry, folder=entry.folder or known.get((entry.dataset, entry.key))) for entry in entries]


def _carried_out(
    runs: dict[str, PlannedRun],
    data: dict[str, AuditedData],
    root: Path,
    ray: str | None,
    devices: list[str] | None,
) -> Iterator[Job]:
    inputs = [data[checks.data_key(run.config)] for run in runs.values()]
    jobs = [
        Job(str(run), run.config.model_dump(mode="json"), folder, audited.fingerprint)
        for (folder, run), audited in zip(runs.items(), inputs, strict=True)
    ]
    if devices is None and all(run.config.device in ("auto", "cuda") for run in runs.values()):
        n_gpus = torch.cuda.device_count()
        devices = [f"cuda:{index}" for index in range(n_gpus)] if n_gpus > 1 else None
    if ray and jobs:
        yield from cluster.on_cluster(jobs, ray, [root / MANIFEST, *{audited.patches.source for audited in inputs}])
    elif devices:
        yield from on_devices(jobs, devices)
    else:
        for number, (job, audited) in enumerate(zip(jobs, inputs, strict=True), 1):
            log.info(f"[{number}/{len(jobs)}] {job.title}")
            carry_out(job, audited)
            yield job
