"""SlideRunner's SQLite databases, through `sqlite3` alone."""

from histobench.labels.formats.sliderunner.reader import read
from histobench.labels.formats.sliderunner.writer import write

__all__ = ["read", "write"]
