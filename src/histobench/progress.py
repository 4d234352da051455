"""Progress and notes, on stderr."""

import io
import logging
import os
import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

log = logging.getLogger("histobench")


def is_first_process() -> bool:
    """Whether this process may print: of the processes that torchrun starts, only the first does."""
    return os.environ.get("RANK", "0") == "0"


class _Lines(io.TextIOBase):
    """A stream that writes each update of a progress bar as a line, since a log file cannot be redrawn."""

    def write(self, text: str) -> int:
        if text.strip():
            print(text.strip(), file=sys.stderr)
        return len(text)


def progress(
    items: Iterable[Any] | None = None, *, what: str, unit: str, total: int | None = None, done: int = 0
) -> tqdm:
    """A bar with an estimate of the time left. Quick work shows none, and a log file gets few updates."""
    pause_s = 0.5 if sys.stderr.isatty() else 30
    return tqdm(
        items,
        file=sys.stderr if sys.stderr.isatty() else _Lines(),
        desc=what,
        unit=f" {unit}",
        total=total,
        initial=done,
        unit_scale=unit == "B",
        delay=pause_s,
        mininterval=pause_s,
        maxinterval=pause_s * 2,
        smoothing=0,
        leave=False,
        position=None if sys.stderr.isatty() else 0,  # or a bar inside another would move the cursor
        disable=not is_first_process(),
    )
