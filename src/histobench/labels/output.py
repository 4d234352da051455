"""Where results may be written: never over a source, and over another file only when asked."""

import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from histobench.errors import InputError
from histobench.files.atomic import PARTIAL_SUFFIX


def check_free(path: Path, sources: Iterable[Path], *, overwrite: bool) -> None:
    if not path.exists():
        return
    for source in sources:
        nested = source.resolve() in path.resolve().parents or path.resolve() in source.resolve().parents
        if nested or (source.exists() and path.samefile(source)):
            raise InputError(f"Writing {path} would change the input {source}. Choose another --out.")
    if not overwrite:
        raise InputError(f"{path} exists. Choose another --out, or pass --overwrite.")


def check_outside(folder: Path, sources: Iterable[Path]) -> None:
    for source in sources:
        if source.is_dir() and folder.resolve().is_relative_to(source.resolve()):
            raise InputError(
                f"{folder} is inside the input {source}, where its files would be read as labels. Choose another --out."
            )


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a scratch folder, whose content appears in `path` once the block ends without an error.

    A folder that holds anything is refused: its old label files would be read along with the new.
    """
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"This format is a folder, and {path} is in use. Give --out a new or empty folder.")
    path = path.resolve()
    scratch = (path if path.exists() else path.parent) / f".{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}"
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
