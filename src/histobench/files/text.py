"""Text files."""

import logging
from pathlib import Path

from bs4 import UnicodeDammit

from histobench.errors import InputError

MAX_TEXT_BYTES = 2 * 1024**3
logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())  # it warns of every empty file


def read_text(path: Path, *, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """Read a file saved as UTF-8, UTF-16 or Windows-1252."""
    try:
        if path.stat().st_size > max_bytes:
            raise InputError(f"{path} is larger than the limit of {max_bytes // 1024**2:,} MiB.")
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup
    if text is None or "\0" in text:
        raise InputError(f"{path} is not a text file. Save it as UTF-8 text (from a spreadsheet: CSV UTF-8).")
    return text
