"""Write placed tiles as a tiled, pyramidal, lossless TIFF, one block at a time."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image

from histobench.images.stitching.tiles import Tile, shared
from histobench.progress import progress

_BLOCK_PX = 512
_STEP = 4
_CLASSIC_TIFF_BYTES = 3 * 1024**3

Placed = Sequence[tuple[Tile, int, int]]


def _blocks(placed: Placed, width: int, height: int, smaller: Tile) -> Iterator[NDArray[np.uint8]]:
    """Yield a level's blocks row by row, and save the next level on the way. The first tile is on top."""
    with smaller.scratch.open("wb") as file:
        for top in progress(range(0, height, _BLOCK_PX), what="Writing", unit="rows"):
            crossing = [(tile, x, y) for tile, x, y in reversed(placed) if -tile.height < y - top < _BLOCK_PX]
            band = []
            for left in range(0, width, _BLOCK_PX):
                block = np.full((min(_BLOCK_PX, height - top), min(_BLOCK_PX, width - left), 3), 255, np.uint8)
                for tile, x, y in crossing:
                    if -tile.width < x - left < _BLOCK_PX:
                        rows = shared(block.shape[0], tile.height, y - top)
                        columns = shared(block.shape[1], tile.width, x - left)
                        block[rows[0], columns[0]] = tile.rgb(rows[1], columns[1])
                band.append(np.asarray(Image.fromarray(block).reduce(_STEP)))
                # Before the last block is handed over: the writer does not come back after it.
                if left + _BLOCK_PX >= width:
                    file.write(np.hstack(band).tobytes())
                    file.flush()
                yield block


def write_pyramid(path: Path, placed: Placed, size: tuple[int, int], mpp: float | None, scratch: Path) -> None:
    width, height = size
    big = 3 * width * height > _CLASSIC_TIFF_BYTES
    with tifffile.TiffWriter(path, bigtiff=big) as tiff:
        for level in range(max(1, math.ceil(math.log(max(size) / _BLOCK_PX, _STEP)))):
            smaller = Tile("", math.ceil(width / _STEP), math.ceil(height / _STEP), scratch / f"level-{level + 1}")
            per_cm = 1e4 / (mpp * _STEP**level) if mpp else 1
            tiff.write(
                _blocks(placed, width, height, smaller),
                shape=(height, width, 3),
                dtype=np.uint8,
                photometric="rgb",
                tile=(_BLOCK_PX, _BLOCK_PX),
                compression="zlib",
                compressionargs={"level": 1},
                predictor=True,
                subfiletype=int(level > 0),
                resolution=(per_cm, per_cm),
                resolutionunit="CENTIMETER" if mpp else "NONE",
                metadata=None,
                buffersize=32 * 1024**2,
            )
            placed, width, height = [(smaller, 0, 0)], smaller.width, smaller.height
