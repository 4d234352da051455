"""Where histobench keeps what it can make or download again."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock
import platformdirs

from histobench.files.atomic import PARTIAL_SUFFIX, write_text
from histobench.files.claims import claim

KINDS = ("pixels", "embeddings", "images", "weights")
ENTRY_PREFIX = "histobench-"  # the cache may be a folder that holds other people's files too
SOURCE = "source.txt"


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
        """One process builds while the others wait. The time of the source's file is that of the last use."""
        with filelock.FileLock(self.folder / "lock"):
            for leftover in self.folder.glob(f".*{PARTIAL_SUFFIX}"):
                leftover.unlink()
            if not (self.folder / SOURCE).exists():
                write_text(self.folder / SOURCE, self._source.encode(errors="replace").decode())
            (self.folder / SOURCE).touch()
            yield

    def seal(self, file: Path) -> None:
        """Record that a file is whole."""
        write_text(_seal_of(file), state_of(file))

    def has(self, file: Path) -> bool:
        """Whether a file is as it was sealed. One that was cut or written to since is removed."""
        seal = _seal_of(file)
        if file.exists() and seal.exists() and seal.read_bytes() == state_of(file).encode():
            return True
        file.unlink(missing_ok=True)
        return False


def state_of(file: Path) -> str:
    status = file.stat()
    return f"{status.st_size} {status.st_mtime_ns}"


def _seal_of(file: Path) -> Path:
    return file.with_name(f"{file.name}.seal")
