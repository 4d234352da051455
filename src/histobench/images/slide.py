"""One reader for ordinary images, large TIFFs and whole slides. Positions are x, y in level-0 pixels."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import numpy as np
import openslide
from numpy.typing import NDArray
from PIL import Image

from histobench.errors import InputError
from histobench.images.levels import open_levels

Rgb = NDArray[np.uint8]
_MAX_READ_PIXELS = 16_000_000
_LEVEL_TOLERANCE = 1.01  # a level at 4.0003 serves for 4


class Slide:
    """`mpp` is the one given, or else the file's, or None. It is never guessed from a magnification."""

    def __init__(self, path: str | Path, mpp: float | None = None) -> None:
        self.path = Path(path)
        if not self.path.is_file():
            raise InputError(f"There is no image {path}.")
        if mpp is not None and not 0 < mpp < math.inf:
            raise InputError(f"--mpp must be above 0, not {mpp:g}.")
        with self._reporting_damage():
            self._levels = open_levels(self.path)
        self.width, self.height = self._levels.size
        self.mpp, self.bounds = mpp or self._levels.mpp, self._levels.bounds

    def __reduce__(self) -> tuple[type[Self], tuple[Path, float | None]]:
        """A loader's worker opens the file anew."""
        return type(self), (self.path, self.mpp)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._levels.close()

    @contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        try:
            yield
        except (openslide.OpenSlideError, ValueError, IndexError, RuntimeError) as error:
            raise InputError(f"{self.path} is a damaged or unsupported slide: {error}.") from error

    def downsample_for(self, mpp: float) -> float:
        """How many level-0 pixels make one at this resolution."""
        if self.mpp is None:
            raise InputError(f"{self.path} does not say its micrometres per pixel. Give them with --mpp.")
        return mpp / self.mpp

    def region(self, x: float, y: float, width: int, height: int, downsample: float = 1.0) -> Rgb:
        """`width` x `height` output pixels from the corner x, y. White where there is nothing.

        Regions that touch fit together: a pixel is the same in whichever region it is read.
        """
        scales = self._levels.downsamples
        level = max(i for i, scale in enumerate(scales) if i == 0 or scale <= downsample * _LEVEL_TOLERANCE)
        scale, step = scales[level], downsample / scales[level]
        if width * height * step**2 > _MAX_READ_PIXELS and max(width, height) > 1:
            return self._in_halves(x, y, width, height, downsample)
        margin = math.ceil(2 * max(step, 1)) + 1  # the reach of the filter
        left, top = (round((math.floor(at / scale) - margin) * scale) for at in (x, y))
        inset_x, inset_y = (x - left) / scale, (y - top) / scale
        box = (inset_x, inset_y, inset_x + width * step, inset_y + height * step)
        with self._reporting_damage():
            source = self._levels.read(left, top, level, math.ceil(box[2]) + margin, math.ceil(box[3]) + margin)
        return np.array(source.resize((width, height), Image.Resampling.BICUBIC, box))

    def _in_halves(self, x: float, y: float, width: int, height: int, downsample: float) -> Rgb:
        if height >= width:
            half = height // 2
            parts = [(x, y, width, half), (x, y + half * downsample, width, height - half)]
        else:
            half = width // 2
            parts = [(x, y, half, height), (x + half * downsample, y, width - half, height)]
        return np.concatenate([self.region(*part, downsample) for part in parts], axis=int(height < width))

    def around(self, x: float, y: float, side_px: int, downsample: float = 1.0) -> Rgb:
        half = side_px * downsample / 2
        return self.region(round(x - half), round(y - half), side_px, side_px, downsample)

    def size_at(self, downsample: float) -> tuple[int, int]:
        return math.ceil(self.width / downsample), math.ceil(self.height / downsample)
