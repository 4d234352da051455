"""Files and folders that are written whole or not at all, by one writer at a time."""

import io
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from histobench.errors import InputError

PARTIAL_SUFFIX = ".partial"


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Put `path` into an OSError that names no file, or only a scratch file. A full disk's error names none."""
    try:
        yield
    except OSError as error:
        if error.errno and (error.filename is None or str(error.filename).endswith(PARTIAL_SUFFIX)):
            error.filename = str(path)
        raise


def scratch_name(of: str) -> str:
    """Return a hidden, unique name for a scratch file. Its suffix lets us find what a killed process left."""
    return f".{of}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` once the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(scratch_name(path.name))
    try:
        with naming(path):
            yield scratch
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def writing(path: Path) -> Iterator[io.BytesIO]:
    """Yield a buffer, and then write its content to `path` atomically.

    Given a real file on a full disk, NumPy and Pillow would truncate it without an error.
    """
    buffer = io.BytesIO()
    yield buffer
    with replacing(path) as scratch:
        scratch.write_bytes(buffer.getbuffer())


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Lock a folder, or refuse if another process is writing it, and remove the scratch files of killed writers.

    The operating system releases a dead process's lock, so no lock is ever stale.
    """
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"Another process is writing {folder}. Wait, or choose another --out.") from None
    with held:
        for leftover in list(folder.rglob(f".*{PARTIAL_SUFFIX}")):
            shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink(missing_ok=True)
        yield


def require_empty(path: Path) -> None:
    """Refuse an output folder that is a file, or that holds anything but scratch files."""
    if path.exists() and (
        not path.is_dir() or any(not entry.name.endswith(PARTIAL_SUFFIX) for entry in path.iterdir())
    ):
        raise InputError(f"The output is a folder, and {path} is not an empty one. Give --out a new or empty folder.")


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a scratch folder, whose content appears in `path` once the block ends without an error.

    A folder that holds anything is refused: its old files would be read along with the new.
    """
    require_empty(path)
    path = path.resolve()
    scratch = (path if path.exists() else path.parent) / scratch_name("folder")
    scratch.mkdir(parents=True)
    try:
        yield scratch
        if scratch.parent == path:
            for entry in list(scratch.iterdir()):
                entry.rename(path / entry.name)
        else:
            scratch.rename(path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
