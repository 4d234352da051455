"""Where histobench keeps what it can make or download again, and which entries running jobs use.

A process holds one lock, and marks each entry that it uses with a `.claim` file named after that lock. The operating
system releases the lock when the process dies, so a dead job's marks do not count, and thousands of marks take only one
file descriptor.
"""

import os
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock
import platformdirs

from histobench.files.atomic import PARTIAL_SUFFIX, write_text

_LOCKS = ".histobench-locks"
KINDS = ("pixels", "embeddings", "images", "weights")
ENTRY_PREFIX = "histobench-"  # the cache may be a folder that holds other people's files too
SOURCE = "source.txt"


def gate(root: Path) -> filelock.BaseFileLock:
    """Return the lock that is held while an entry is marked as in use or removed, so that the two never overlap."""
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
    """Return the names of the running jobs, and remove the locks of killed ones. The caller must hold `gate`."""
    running = set()
    for file in (root / _LOCKS).glob("*.job"):
        try:
            filelock.FileLock(file).acquire(blocking=False).lock.release()
            file.unlink(missing_ok=True)
        except filelock.Timeout:
            running.add(file.stem)
    return running


def is_claimed(entry: Path, jobs: set[str]) -> bool:
    """Whether one of these running jobs has marked the entry as in use."""
    return any(file.name.partition(".")[0] in jobs for file in entry.glob("*.claim"))


def cache_root() -> Path:
    root = os.environ.get("HISTOBENCH_CACHE") or platformdirs.user_cache_path("histobench")
    return Path(root).expanduser().absolute()


def cache_folder(kind: str) -> Path:
    return cache_root() / kind


class Entry:
    """A folder of files made from one source. `histobench cache clear` leaves it while this object lives.

    `key` is a hex digest of whatever decides the content, and `source` says that to people.
    """

    def __init__(self, kind: str, key: str, source: str) -> None:
        self.folder = cache_folder(kind) / f"{ENTRY_PREFIX}{key[:32]}"
        self._source = source
        claim(cache_root(), self.folder, self)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the entry, so that one process builds it while the others wait.

        It also touches `source.txt`, whose modification time records the entry's last use.
        """
        with filelock.FileLock(self.folder / "lock"):
            for leftover in self.folder.glob(f".*{PARTIAL_SUFFIX}"):
                leftover.unlink()
            if not (self.folder / SOURCE).exists():
                write_text(self.folder / SOURCE, self._source.encode(errors="replace").decode())
            (self.folder / SOURCE).touch()
            yield

    def seal(self, file: Path) -> None:
        """Record a finished file's size and modification time, which `has` checks."""
        write_text(_seal_of(file), size_and_time(file))

    def has(self, file: Path) -> bool:
        """Whether a file exists, unchanged since `seal` recorded it. Any other file of that name is removed."""
        seal = _seal_of(file)
        if file.exists() and seal.exists() and seal.read_bytes() == size_and_time(file).encode():
            return True
        file.unlink(missing_ok=True)
        return False


def size_and_time(file: Path) -> str:
    """Return a file's size and modification time as text, to tell later whether it has changed."""
    status = file.stat()
    return f"{status.st_size} {status.st_mtime_ns}"


def _seal_of(file: Path) -> Path:
    return file.with_name(f"{file.name}.seal")
