"""Get a dataset's external sets and prediction files ready, so that any fault shows before the first run."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from histobench.classify.data import AuditedData
from histobench.classify.results import as_predictions
from histobench.datasets.prepare import prepare_task
from histobench.datasets.tasks import named_task
from histobench.errors import InputError
from histobench.leaderboard.entries import Entry, ExternalEntry
from histobench.leaderboard.external import evaluation_folders
from histobench.leaderboard.imported import Imported, Reference, import_file
from histobench.progress import log
from histobench.report.classifier import write_run_report
from histobench.runs.classifier import RunResult
from histobench.runs.folder import RunFolder, state_of
from histobench.sweep.additions import ExternalSet, PredictionFiles
from histobench.sweep.checks import about
from histobench.sweep.dispatch import digest, slug
from histobench.sweep.external import Evaluation, ExternalData, external_data, shared_with
from histobench.sweep.jobs import Job
from histobench.sweep.spec import PlannedRun

_READING = {"positive", "columns", "classes"}


def addition_key(addition: ExternalSet | PredictionFiles) -> str:
    return digest(addition.model_dump(mode="json"))[:16]


@dataclass(frozen=True)
class External:
    """An external set of one dataset, read and checked."""

    entry: ExternalEntry
    evaluation: Evaluation
    data: ExternalData

    def jobs(self, run: PlannedRun, folder: Path) -> Iterator[Job]:
        """Yield the job that evaluates a finished run, or one for each of its folds."""
        folds = [f", fold {name}" for name in RunFolder(folder).folds()] or [""]
        for fold, out in zip(folds, evaluation_folders(folder, self.entry.folder), strict=True):
            title = f"{run}{fold}, on {self.entry.name}"
            settings = self.evaluation.of(out.parents[1], run.config).model_dump(mode="json")
            yield Job(title, "evaluation", settings, str(out), self.data.fingerprint)


@dataclass(frozen=True)
class ImportedRun:
    """One seed of a model that was run elsewhere. `parts` are its predictions, by their folder in the sweep's."""

    entry: Entry
    parts: dict[str, Imported]

    def store(self, root: Path) -> None:
        for folder, imported in self.parts.items():
            if state_of(root / folder)[0] != "finished":
                imported.store(RunFolder(root / folder))
                write_run_report(RunResult(root / folder))


def read_external_sets(run: PlannedRun, dataset: AuditedData) -> list[External]:
    """Read the external sets of the run's dataset, and warn of what they share with it."""
    found = []
    for one in run.external:
        with about(f"The external set {one.name}"):
            if (task := named_task(one.data)) and not task.marker.exists():
                prepare_task(one.data)
            log.info(f"Auditing {one.name}.")
            data = external_data(evaluation := Evaluation.on(one, run.config, dataset))
        folder = f"evaluations/{slug(one.name)}-{digest(data.fingerprint, one.group_pattern)[:10]}"
        leakage = shared_with(dataset, data.scored)
        for leak in leakage:
            log.warning(f"Leakage from {run.dataset} into {one.name}: {leak}")
        entry = ExternalEntry(
            run.dataset, one.name, addition_key(one), folder, data.split, data.classes, one.classes, leakage
        )
        found.append(External(entry, evaluation, data))
    return found


def _reference(name: str, data: AuditedData, split: str, rule: str | None = None) -> Reference:
    nothing = np.zeros((len(data.patches.indices(split)), len(data.patches.classes)))
    patches, folds = as_predictions(data, split, nothing), data.patches.rows["fold"].to_numpy() if data.folds else None
    return Reference(name, patches, split, data.fingerprint, data.audit.synthetic, folds, rule)


def _imported(model: PredictionFiles, file: str, reference: Reference, split: str | None) -> Imported:
    if not Path(file).is_file():
        raise InputError(f"There is no file {file}.")
    return import_file(model.name, Path(file), reference, split, **model.model_dump(include=_READING))


def read_prediction_files(run: PlannedRun, dataset: AuditedData, external: list[External]) -> list[ImportedRun]:
    """Read the prediction files of the run's dataset, and pair them with the patches that its runs are scored on."""
    if not run.predictions:
        return []
    split = "test" if "test" in dataset.patches.splits else "val"
    inside = _reference(run.dataset, dataset, split, run.config.operating_point)
    references = {one.entry.name: _reference(one.entry.name, one.data.scored, one.data.split) for one in external}
    found = []
    for model in run.predictions:
        for seed, file in enumerate(model.file):
            with about(f"The predictions {model.name}"):
                own = _imported(model, file, inside, model.split)
                outside = {
                    one.entry.folder: replace(
                        _imported(model, files[seed], references[one.entry.name], None), point=own.point
                    )
                    for one in external
                    if (files := model.external.get(one.entry.name))
                }
            content = digest(own.digest, seed, {name: part.digest for name, part in outside.items()})
            folder = f"imported/{slug(run.dataset)}/{slug(model.name)}-{content[:10]}"
            parts = {folder: own} | {f"{folder}/{name}": part for name, part in outside.items()}
            found.append(ImportedRun(own.entry(run.dataset, seed, folder, addition_key(model)), parts))
    return found
