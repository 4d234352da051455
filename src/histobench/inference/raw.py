"""What a network gave for each square of a slide, before any threshold or outline.

It is kept, so that the network never runs twice on the same square.
"""

import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from histobench.files.atomic import writing
from histobench.progress import log
from histobench.stats.intervals import Floats

Ints = NDArray[np.int64]
Outputs = tuple[Ints, Floats]
"""How many rows each square has, and all the rows, in the order of the squares."""


@dataclass(frozen=True)
class RawOutputs:
    """One slide's file of outputs. `state` is that of the slide's `Origin`: outputs for another are passed over."""

    file: Path
    state: str

    def of(self, corners: Ints, run: Callable[[NDArray[np.bool_]], Outputs], floor: float = 0.0) -> Outputs:
        """Return the outputs for the squares at these corners.

        Args:
            corners: A row of x and y for each square.
            run: Runs the network on those of the squares that a mask marks.
            floor: The score down to which rows are needed, and `run` gives them.
        """
        wanted, stored = corners[:, 1] << 32 | corners[:, 0], self._stored(floor)
        new = ~np.isin(wanted, stored[0] if stored else [])
        if stored and not new.any():
            keys, counts, rows = stored
        else:
            parts = [(wanted[new], *run(new)), *([stored] if stored else [])]
            keys, counts, rows = (np.concatenate(part) for part in zip(*parts, strict=True))
            with writing(self.file) as sink:
                np.savez(sink, state=self.state, floor=floor, keys=keys, counts=counts, rows=rows)
        order = np.argsort(keys)
        at = order[np.searchsorted(keys, wanted, sorter=order)]
        shifts = np.cumsum(counts)[at] - np.cumsum(counts[at])
        return counts[at], rows[np.arange(counts[at].sum()) + np.repeat(shifts, counts[at])]

    def _stored(self, floor: float) -> tuple[Ints, Ints, Floats] | None:
        if not self.file.exists():
            return None
        try:
            with self.file.open("rb") as source, np.load(source, allow_pickle=False) as stored:
                if stored["state"] != self.state or stored["floor"] > floor:
                    return None
                return stored["keys"], stored["counts"], stored["rows"]
        except (zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError):
            log.warning(f"{self.file} is damaged, so the model runs again.")
            return None
