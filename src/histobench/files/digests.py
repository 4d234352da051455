"""Telling image files apart by their content."""

import hashlib
from pathlib import Path

WHOLE_BYTES = 256 * 1024**2
_END_BYTES = 16 * 1024**2


def image_digest(file: str | Path) -> str:
    """Return a file's SHA-256. A file over `WHOLE_BYTES` is identified by its size and its two ends alone."""
    size, digest = Path(file).stat().st_size, hashlib.sha256()
    with Path(file).open("rb") as content:
        if size <= WHOLE_BYTES:
            return hashlib.file_digest(content, "sha256").hexdigest()
        for start in (0, size - _END_BYTES):
            content.seek(start)
            digest.update(content.read(_END_BYTES))
    return f"{digest.hexdigest()}-{size}"
