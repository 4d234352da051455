"""Progress and notes, on stderr."""

import logging
import os
import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

log = logging.getLogger("histobench")


def progress(
    items: Iterable[Any] | None = None, *, what: str, unit: str, total: int | None = None, done: int = 0
) -> tqdm:
    """A bar with an estimate of the time left. Quick work shows none, and a log file gets few updates."""
    pause_s = 0.5 if sys.stderr.isatty() else 30
    return tqdm(
        items,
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
        disable=os.environ.get("RANK", "0") != "0",
    )
