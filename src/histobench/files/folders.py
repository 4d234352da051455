"""Output folders: one writer at a time, or a folder that appears whole."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from histobench.errors import InputError
from histobench.files.atomic import PARTIAL_SUFFIX, scratch_name


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Clears what a killed writer left. The operating system drops a dead process's lock, so none is ever stale."""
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
