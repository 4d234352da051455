"""Runs side by side on one machine: a process for each run, and one run at a time on each device."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

from histobench.sweep.jobs import Job, record_failure

_POLL_S = 0.2


def on_devices(jobs: list[Job], devices: list[str]) -> Iterator[Job]:
    """Yield each job as it ends."""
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
