"""Which cache entries running jobs use.

A process holds one lock, and puts a file named after it in each entry that it uses. The operating system drops the
lock when the process dies, so no claim outlives its job, and thousands of claims take one file descriptor.
"""

import os
import uuid
import weakref
from pathlib import Path

import filelock

_LOCKS = ".histobench-locks"


def gate(root: Path) -> filelock.BaseFileLock:
    """Held to claim or to remove an entry, so that neither happens in the middle of the other."""
    (root / _LOCKS).mkdir(parents=True, exist_ok=True)
    return filelock.FileLock(root / _LOCKS / "gate")


class _Job:
    def __init__(self, root: Path) -> None:
        self.file = root / _LOCKS / f"{uuid.uuid4().hex}.job"
        self.lock = filelock.FileLock(self.file, thread_local=False)
        self.lock.acquire()
        weakref.finalize(self, _give_up, self.file, os.getpid(), self.lock)


_jobs: weakref.WeakValueDictionary[tuple[Path, int], _Job] = weakref.WeakValueDictionary()


def _give_up(file: Path, owner: int, lock: filelock.BaseFileLock | None) -> None:
    if os.getpid() == owner:  # and not a forked copy of it
        if lock:
            lock.release()
        file.unlink(missing_ok=True)


def claim(root: Path, entry: Path, user: object) -> None:
    """Make the folder `entry`, and keep it from being cleared for as long as `user` lives."""
    with gate(root):
        job = _jobs.get((root, os.getpid()))
        if job is None or not job.file.exists():
            job = _jobs[root, os.getpid()] = _Job(root)
        entry.mkdir(parents=True, exist_ok=True)
        file = entry / f"{job.file.stem}.{uuid.uuid4().hex[:8]}.claim"
        file.touch()
    weakref.finalize(user, lambda owner, _job: _give_up(file, owner, None), os.getpid(), job)


def running_jobs(root: Path) -> set[str]:
    """Call it inside the gate. The locks of jobs that were killed are removed."""
    running = set()
    for file in (root / _LOCKS).glob("*.job"):
        try:
            filelock.FileLock(file).acquire(blocking=False).lock.release()
            file.unlink(missing_ok=True)
        except filelock.Timeout:
            running.add(file.stem)
    return running


def is_claimed(entry: Path, jobs: set[str]) -> bool:
    return any(file.name.partition(".")[0] in jobs for file in entry.glob("*.claim"))
