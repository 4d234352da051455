"""Tiles, decoded once into scratch files, from which any rectangle is cheap to read."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from histobench.images.rgb import read_rgb


@dataclass(frozen=True)
class Tile:
    name: str
    width: int
    height: int
    scratch: Path

    @classmethod
    def decode(cls, file: Path, scratch: Path) -> "Tile":
        image = read_rgb(file)
        scratch.write_bytes(image.tobytes())
        return cls(file.name, image.width, image.height, scratch)

    def rgb(self, rows: slice = slice(None), columns: slice = slice(None)) -> NDArray[np.uint8]:
        return np.array(np.memmap(self.scratch, np.uint8, "r", shape=(self.height, self.width, 3))[rows, columns])

    def grey(self, rows: slice = slice(None), columns: slice = slice(None)) -> NDArray[np.uint8]:
        return np.asarray(Image.fromarray(self.rgb(rows, columns)).convert("L"))


class Link(NamedTuple):
    """Tile `b`'s corner lies at `x`, `y` from tile `a`'s. `strength` is in standard deviations above chance."""

    a: int
    b: int
    x: int
    y: int
    strength: float
    flush: bool = False


def shared(length_a: int, length_b: int, offset: int) -> tuple[slice, slice]:
    """Along one axis, the stretch that two tiles share when the second starts at `offset`: in each one's pixels."""
    start = max(0, offset)
    stop = max(start, min(length_a, offset + length_b))
    return slice(start, stop), slice(start - offset, stop - offset)
