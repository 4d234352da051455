"""Text files."""

from pathlib import Path

import charset_normalizer

from histobench.errors import InputError

MAX_TEXT_BYTES = 2 * 1024**3


def read_text(path: Path, *, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """Read a file saved as UTF-8, UTF-16 or Windows-1252."""
    try:
        if path.stat().st_size > max_bytes:
            raise InputError(f"{path} is larger than the limit of {max_bytes // 1024**2:,} MiB.")
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    readings = charset_normalizer.from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=5)
    # By its own ranking, a UTF-8 file with few accents can come out as Windows-1252.
    text = min(readings, key=lambda reading: "utf_8" not in reading.could_be_from_charset, default=None)
    if text is None or "\0" in str(text):
        raise InputError(f"{path} is not a text file. Save it as UTF-8 text (from a spreadsheet: CSV UTF-8).")
    return str(text)
