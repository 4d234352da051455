"""Carry out a sweep, from its checks to its report."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from histobench.classify.config import RECIPES
from histobench.classify.data import AuditedData
from histobench.errors import counted
from histobench.leaderboard.entries import MANIFEST, Entry, Manifest, refuse_other_files, update_manifest
from histobench.progress import log
from histobench.report.leaderboard import Report, write_leaderboard
from histobench.results import Result
from histobench.runs.folder import RunFolder, state_of
from histobench.sweep import checks
from histobench.sweep.dispatch import Place, digest, settings_key, slug
from histobench.sweep.earlier import recipes_as_begun
from histobench.sweep.jobs import Job
from histobench.sweep.other_data import External, addition_key, read_external_sets, read_prediction_files
from histobench.sweep.spec import PlannedRun, Spec, planned_runs, select
from histobench.training.identity import unchecked


@dataclass(frozen=True)
class SweepResult(Result, keys="**report runs evaluations"):
    """The result of `run_sweep`.

    `runs` are the runs asked of this call, each with its `folder`, `state`, `error` and `skipped`.
    `evaluations` are those of the finished ones on the external sets, with the same keys and `external`.
    """

    runs: list[dict[str, Any]]
    report: Report
    evaluations: list[dict[str, Any]] = field(default_factory=list, kw_only=True)

    @property
    def failed(self) -> list[dict[str, Any]]:
        return [run for run in self.runs + self.evaluations if run["state"] != "finished"]

    def to_frame(self, table: str = "scores") -> pd.DataFrame:
        """Return the leaderboard: a row for each model on each dataset, external set ("external") or fold ("folds")."""
        return self.report.to_frame(table)

    def _remarks(self) -> list[str]:
        return self.report._remarks()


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
    """Train every run that `plan_sweep` lists, and write the leaderboard.

    The same call skips finished runs and resumes interrupted ones. A run that fails does not raise: it is in the
    result's `failed`.

    Args:
        spec: A built-in name, a YAML file, a W&B grid file, or a mapping like such a file's.
        out: The sweep's folder.
        shard: "I/N" takes the I-th of N shares of the runs, for the jobs of a cluster.
        only: Take only the datasets of these names.
        ray: The address of a Ray cluster that runs the jobs.
        devices: Devices that each run one job at a time, such as `["cuda:0", "cuda:1"]`.
        **settings: Settings of the recipe, or `external`, `predictions` or `rank_by`, which replace those of `spec`.

    Example:
        >>> spec = {"datasets": ["patches"], "model": "test_resnet", "weights": "none", "seeds": [0]}
        >>> len(run_sweep(spec, "sweep", epochs=1).to_frame())
        1
    """
    root = Path(out).absolute()
    earlier = recipes_as_begun(root, RECIPES, lambda then: [run.config for run in planned_runs(spec, settings, then)])
    plan = planned_runs(spec, settings, earlier)
    mine, chosen = select(plan, shard, only), select(plan, None, only)
    place = Place(ray, devices)
    refuse_other_files(root)
    checks.check_options(chosen, here=ray is None)
    checks.note_unused([run.config for run in chosen], RECIPES, settings, place)
    data, own_models = checks.audited_data(chosen), checks.OwnModels(root)
    entries = {str(run): _entry(run, data.get(checks.data_key(run.config)), own_models) for run in plan}
    folders = {str(run): root / str(entries[str(run)].folder) for run in mine}
    to_do = [run for run in mine if state_of(folders[str(run)])[0] != "finished"]
    datasets = {run.dataset: (run, data[checks.data_key(run.config)]) for run in chosen}
    for dataset in datasets.values():
        checks.check_ranking(*dataset)
    external = {name: read_external_sets(*dataset) for name, dataset in datasets.items()}
    imported = [one for name, dataset in datasets.items() for one in read_prediction_files(*dataset, external[name])]
    checks.check_models(to_do, data)

    def planned(stored: Manifest) -> Manifest:
        for one in imported:  # under the manifest's lock, since every shard does this
            one.store(root)
        kept = _of_other_datasets([run for run in plan if run.dataset not in datasets], stored)
        runs = _with_known_folders(plan, entries, stored.runs, own_models) + [one.entry for one in imported]
        outside = [one.entry for sets in external.values() for one in sets]
        return Manifest(runs + kept.runs, outside + kept.external, rank_by=plan[0].rank_by)

    update_manifest(root, planned)
    for run in mine:
        if state_of(folders[str(run)])[0] == "finished":  # the others say it when they resume
            for note in unchecked(RunFolder(folders[str(run)]), run.config):
                log.warning(note)
    log.info(f"{counted(len(to_do), 'run')} to do, {len(mine) - len(to_do)} finished already.")
    inputs = [data[checks.data_key(run.config)] for run in to_do]
    jobs = [
        Job(str(run), run.config.kind, run.config.model_dump(mode="json"), str(folders[str(run)]), audited.fingerprint)
        for run, audited in zip(to_do, inputs, strict=True)
    ]
    place.carry_out(jobs, inputs, [root / MANIFEST, *{audited.patches.source for audited in inputs}])
    outcomes, started = [], {job.title for job in jobs}
    for run in mine:
        state, error = state_of(folders[str(run)])
        outcome = {"folder": str(folders[str(run)]), "state": state, "error": error}
        outcomes.append(run.to_dict() | outcome | {"skipped": str(run) not in started})
    finished = [(run, folders[str(run)]) for run in mine if state_of(folders[str(run)])[0] == "finished"]
    evaluations = _evaluate(finished, external, place, root)
    return SweepResult(outcomes, write_leaderboard(Path(out)), evaluations=evaluations)


def _evaluate(
    runs: list[tuple[PlannedRun, Path]], external: dict[str, list[External]], place: Place, root: Path
) -> list[dict[str, Any]]:
    """Evaluate finished runs on the external sets of their datasets, unless that is done. Return how each ended."""
    planned = [
        (run, one, job) for run, folder in runs for one in external[run.dataset] for job in one.jobs(run, folder)
    ]
    to_do = {job.folder: (job, one.data) for _, one, job in planned if state_of(Path(job.folder))[0] != "finished"}
    if planned:
        log.info(f"{counted(len(to_do), 'evaluation')} to do, {len(planned) - len(to_do)} finished already.")
    if to_do:
        jobs, inputs = map(list, zip(*to_do.values(), strict=True))
        place.carry_out(jobs, inputs, [root / MANIFEST, *{data.patches.source for data in inputs}])
    return [
        {"dataset": run.dataset, "arm": run.arm, "seed": run.config.seed, "external": one.entry.name}
        | {"folder": job.folder, "state": state, "error": error, "skipped": job.folder not in to_do}
        for run, one, job in planned
        for state, error in [state_of(Path(job.folder))]
    ]


def _of_other_datasets(left_out: list[PlannedRun], earlier: Manifest) -> Manifest:
    """Return the prediction files and external sets of datasets that `only` leaves out, if they are still planned."""
    datasets = {run.dataset: run for run in left_out}
    keys = {(name, addition_key(one)) for name, run in datasets.items() for one in run.external}
    keys |= {(name, addition_key(one)) for name, run in datasets.items() for one in run.predictions}
    return Manifest(
        [entry for entry in earlier.runs if entry.imported and (entry.dataset, entry.key) in keys],
        [entry for entry in earlier.external if (entry.dataset, entry.key) in keys],
    )


def _entry(run: PlannedRun, data: AuditedData | None, own_models: checks.OwnModels) -> Entry:
    """Return a run's entry for `sweep.json`.

    The folder's name has a hash of the settings and the data, so a changed run gets a folder of its own.
    """
    config, key, folder = run.config, settings_key(run.config), None
    if data is not None:
        words = [Path(config.model).name, Path(config.weights).name, config.recipe, f"seed{config.seed}"]
        folder = f"runs/{slug(run.dataset)}/{'-'.join(map(slug, words))}-{digest(key, data.fingerprint)[:10]}"
        folder = own_models.folder(run, folder)
    return Entry(run.dataset, run.arm, run.arm_settings, config.seed, key, folder)


def _with_known_folders(
    plan: list[PlannedRun], entries: dict[str, Entry], earlier: list[Entry], own_models: checks.OwnModels
) -> list[Entry]:
    """Return the entries for `sweep.json`.

    Datasets that `only` leaves out keep the folders that they had, unless the model has been edited since.
    """
    known, found = {(entry.dataset, entry.key): entry.folder for entry in earlier}, dict(entries)
    for run in plan:
        entry = entries[str(run)]
        folder = known.get((entry.dataset, entry.key))
        if folder and not entry.folder and not own_models.has_changed(run, folder):
            found[str(run)] = replace(entry, folder=folder)
    return list(found.values())
