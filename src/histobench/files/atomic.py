"""Writes that happen whole or not at all."""

import io
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PARTIAL_SUFFIX = ".partial"


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """A full disk's error does not say which disk."""
    try:
        yield
    except OSError as error:
        if error.errno and (error.filename is None or str(error.filename).endswith(PARTIAL_SUFFIX)):
            error.filename = str(path)
        raise


def scratch_name(of: str) -> str:
    """Hidden, unique, and marked so that what a killed writer leaves can be found."""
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
    """Yield a buffer to save into. Given a real file on a full disk, NumPy and Pillow cut it without a word."""
    buffer = io.BytesIO()
    yield buffer
    with replacing(path) as scratch:
        scratch.write_bytes(buffer.getbuffer())


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")
