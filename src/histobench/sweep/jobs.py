"""One run of a sweep or a study, wherever it is carried out."""

import traceback
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import filelock

from histobench.classify.config import config_class
from histobench.classify.data import training_data
from histobench.classify.train import run_training
from histobench.detect.config import DetectorConfig
from histobench.detect.data import detection_data
from histobench.detect.train import run_detector
from histobench.errors import HistobenchError, RunFailed
from histobench.files.atomic import write_text
from histobench.progress import log
from histobench.runs.folder import failure_file, state_of
from histobench.sweep.external import Evaluation, external_data, run_evaluation
from histobench.training.memory import owning_the_process

# For each kind of run: how its settings are checked, its data loaded, and it is run.
_KINDS: dict[str, Any] = {
    "classifier": (lambda settings: config_class(settings).checked(settings), training_data, run_training),
    "detector": (DetectorConfig.checked, detection_data, run_detector),
    "evaluation": (Evaluation.model_validate, external_data, run_evaluation),
}


@dataclass(frozen=True)
class Job:
    """One run to carry out. It holds only plain values, so that it can be sent to another process or machine."""

    title: str
    kind: str
    settings: dict[str, Any]
    folder: str
    data_fingerprint: str


def carry_out(job: Job, data: Any = None) -> None:
    """Run a job.

    A failure is written to a file and not raised, so that it does not stop the other runs. If another process is
    working on the same run, this waits for it, and then finds the run finished or resumes it.
    """
    folder = Path(job.folder)
    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder.with_name(f".{folder.name}.lock"))
    try:
        held = lock.acquire(blocking=False)
    except filelock.Timeout:
        log.info(f"Another process is running {job.title}. Waiting for it.")
        held = lock.acquire()
    with held:
        _attempt(job, data)


def _attempt(job: Job, data: Any) -> None:
    failure_file(Path(job.folder)).unlink(missing_ok=True)
    configure, load, run = _KINDS[job.kind]
    try:
        config = configure(job.settings)
        data = data or load(config)
        if data.fingerprint != job.data_fingerprint:
            raise RunFailed(f"{config.data} has changed since the runs were planned.")
        run(config, data, Path(job.folder))
    except (HistobenchError, OSError) as error:
        record_failure(job, str(error))
    except MemoryError:
        record_failure(job, "Out of memory.")
    except Exception as error:
        record_failure(job, f"{type(error).__name__}: {error}\n\n{traceback.format_exc()}")


def record_failure(job: Job, reason: str) -> None:
    if state_of(Path(job.folder))[0] != "finished":
        write_text(failure_file(Path(job.folder)), f"{reason}\n")


def in_own_process(device: str | None, **fields: Any) -> None:
    """Run a job in a worker that was started for it."""
    job = Job(**fields)
    with owning_the_process():
        carry_out(replace(job, settings=job.settings | {"device": device}) if device else job)
