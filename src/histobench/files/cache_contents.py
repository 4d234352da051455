"""See and clear the cache."""

import gc
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from histobench.errors import InputError, listing
from histobench.files.cache import ENTRY_PREFIX, KINDS, SOURCE, cache_root, gate, is_claimed, running_jobs
from histobench.results import Result

_ENTRY_NAME = re.compile(f"{ENTRY_PREFIX}[0-9a-f]{{32}}")
_DAY_S = 24 * 3600


@dataclass(frozen=True)
class Cached(Result, keys="* last_used=_last_used"):
    kind: str
    folder: Path
    size_bytes: int
    source: str | None
    last_used: datetime
    in_use: bool

    @property
    def _last_used(self) -> str:
        return self.last_used.isoformat(timespec="seconds")


@dataclass(frozen=True)
class CacheContents(Result, keys="* size_bytes", rows="entries"):
    folder: Path
    entries: list[Cached]

    @property
    def size_bytes(self) -> int:
        return sum(entry.size_bytes for entry in self.entries)


@dataclass(frozen=True)
class Cleared(Result, keys="* freed_bytes", rows="removed"):
    """The cache entries that were `removed`, and those that were left because they are `in_use` by a running job."""

    removed: list[Cached]
    in_use: list[Cached]

    @property
    def freed_bytes(self) -> int:
        return sum(entry.size_bytes for entry in self.removed)


def list_cache(kind: str | None = None) -> CacheContents:
    """List what the cache holds, the last used first.

    Args:
        kind: "pixels", "embeddings", "images" or "weights". By default, all of them.

    Example:
        >>> list_cache("weights").entries
        []
    """
    if not (folders := _folders(kind)):
        return CacheContents(cache_root(), [])
    with gate(cache_root()):
        return CacheContents(cache_root(), _described(folders))


def clear_cache(kind: str | None = None, *, older_than_days: float = 0) -> Cleared:
    """Remove entries from the cache. Those that a running job uses are left.

    Args:
        kind: "pixels", "embeddings", "images" or "weights". By default, all of them.
        older_than_days: Remove only what has not been used for this many days.

    Example:
        >>> clear_cache("pixels", older_than_days=30).freed_bytes
        0
    """
    if not older_than_days >= 0:
        raise InputError(f"--older-than-days must be 0 or more, not {older_than_days:g}.")
    if not (folders := _folders(kind)):
        return Cleared([], [])
    with gate(cache_root()):
        chosen = _described(folders)
        if older_than_days:
            chosen = [e for e in chosen if time.time() - e.last_used.timestamp() > older_than_days * _DAY_S]
        cleared = Cleared([e for e in chosen if not e.in_use], [e for e in chosen if e.in_use])
        for entry in cleared.removed:
            shutil.rmtree(entry.folder)
    return cleared


def _folders(kind: str | None) -> list[Path]:
    if kind is not None and kind not in KINDS:
        raise InputError(f"The cache has no kind {kind}. Choose from: {listing(KINDS)}.")
    found = (path for name in ([kind] if kind else KINDS) for path in (cache_root() / name).glob(f"{ENTRY_PREFIX}*"))
    return [path for path in found if _ENTRY_NAME.fullmatch(path.name) and path.is_dir() and not path.is_symlink()]


def _described(folders: list[Path]) -> list[Cached]:
    gc.collect()  # so that entries which this process has finished with do not count as in use
    jobs = running_jobs(cache_root())
    entries = [_describe(folder, jobs) for folder in folders if folder.exists()]
    return sorted(entries, key=lambda entry: entry.last_used, reverse=True)


def _describe(folder: Path, jobs: set[str]) -> Cached:
    known = (folder / SOURCE).exists()
    source = (folder / SOURCE).read_text(encoding="utf-8", errors="replace") if known else None
    used = datetime.fromtimestamp((folder / SOURCE if known else folder).stat().st_mtime, UTC)
    return Cached(folder.parent.name, folder, sum(_sizes(folder)), source, used, is_claimed(folder, jobs))


def _sizes(folder: Path) -> Iterator[int]:
    for file in folder.iterdir():
        with suppress(FileNotFoundError):  # a job has just renamed it
            yield file.stat().st_size
