"""One run of a sweep, wherever it is carried out. `python -m histobench.sweep.jobs` reads a job from stdin."""

import json
import logging
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from histobench.classify.config import config_class
from histobench.classify.data import AuditedData, training_data
from histobench.errors import HistobenchError, RunFailed
from histobench.files.atomic import write_text
from histobench.runs.collection import failure_file


@dataclass(frozen=True)
class Job:
    """Plain values alone, so that it can travel to another process or machine."""

    title: str
    settings: dict[str, Any]
    folder: str
    data_fingerprint: str


def carry_out(job: Job, data: AuditedData | None = None) -> None:
    """A failure is written down, not raised: it must not stop the other runs."""
    from histobench.classify.train import run_training

    failure_file(Path(job.folder)).unlink(missing_ok=True)
    try:
        config = config_class(job.settings).checked(job.settings)
        data = data or training_data(config)
        if data.fingerprint != job.data_fingerprint:
            raise RunFailed(f"{config.data} has changed since the sweep began.")
        run_training(config, data, Path(job.folder))
    except HistobenchError as error:
        record_failure(job, str(error))
    except Exception as error:
        record_failure(job, f"{type(error).__name__}: {error}\n\n{traceback.format_exc()}")


def record_failure(job: Job, reason: str) -> None:
    write_text(failure_file(Path(job.folder)), f"{reason}\n")


def log_to_stderr() -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("histobench").setLevel(logging.INFO)


if __name__ == "__main__":
    log_to_stderr()
    carry_out(Job(**json.load(sys.stdin)))
