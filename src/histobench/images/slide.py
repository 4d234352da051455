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
from histobench.images.levels import COARSEST_MPP, Pyramid, open_levels

Rgb = NDArray[np.uint8]
_FINEST_MPP = 0.01
_MAX_READ_PIXELS = 5_000_000
_LEVEL_TOLERANCE = 1.01  # a level at 4.0003 serves for 4


def check_mpp(mpp: float | None, what: str = "--mpp") -> None:
    if mpp is not None and not _FINEST_MPP <= mpp < COARSEST_MPP:
        raise InputError(
            f"{what} must be from {_FINEST_MPP} to below {COARSEST_MPP}, not {mpp:g}. It is micrometres per pixel: "
            "about 0.5 at 20x, and 0.25 at 40x."
        )


class Slide:
    """`mpp` is the one given, or else the file's, or None. It is never guessed from a magnification."""

    def __init__(self, path: str | Path, mpp: float | None = None) -> None:
        self.path = Path(path)
        if not self.path.is_file():
            raise InputError(f"There is no image {path}.")
        check_mpp(mpp, f"The mpp of {self.path.name}")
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

    @property
    def is_whole_slide(self) -> bool:
        return isinstance(self._levels, Pyramid)

    @property
    def known_mpp(self) -> float:
        if self.mpp is None:
            raise InputError(
                f"{self.path} does not say its micrometres per pixel. Give them with --mpp, which applies to every "
                "image, or in the mpp column of an image table."
            )
        return self.mpp

    def downsample_for(self, mpp: float) -> float:
        """How many level-0 pixels make one at this resolution."""
        return mpp / self.known_mpp

    def _level_for(self, downsample: float) -> tuple[int, float]:
        """The coarsest level that is fine enough, and its own downsample."""
        levels = enumerate(self._levels.downsamples)
        return max((i, scale) for i, scale in levels if i == 0 or scale <= downsample * _LEVEL_TOLERANCE)

    def region(self, x: float, y: float, width: int, height: int, downsample: float = 1.0) -> Rgb:
        """`width` x `height` output pixels from the corner x, y. White where there is nothing.

        Regions that touch fit together: a pixel is the same in whichever region it is read.
        """
        level, scale = self._level_for(downsample)
        step = downsample / scale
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

    def squares(self, corners: NDArray[np.int64], side: int, out_px: int) -> list[Rgb]:
        """Neighbouring squares from one read. Each is cut out and then resized, as a patch in a file would be."""
        level, scale = self._level_for(side / out_px)
        origin = np.round(np.floor(corners.min(axis=0) / scale) * scale).astype(int)
        boxes = np.maximum(np.hstack([corners, corners + side]) - np.tile(origin, 2), 0) / scale
        size = np.ceil(boxes[:, 2:].max(axis=0)).astype(int)
        if size.prod() > _MAX_READ_PIXELS:
            if len(corners) == 1:
                return [self.region(corners[0, 0], corners[0, 1], out_px, out_px, side / out_px)]
            return [square for half in np.array_split(corners, 2) for square in self.squares(half, side, out_px)]
        with self._reporting_damage():
            source = self._levels.read(int(origin[0]), int(origin[1]), level, int(size[0]), int(size[1]))
        squares = []
        for left, top, right, bottom in boxes.tolist():
            x, y = math.floor(left), math.floor(top)
            cut, inside = (
                source.crop((x, y, math.ceil(right), math.ceil(bottom))),
                (left - x, top - y, right - x, bottom - y),
            )
            squares.append(np.asarray(cut.resize((out_px, out_px), Image.Resampling.BICUBIC, inside)))
        return squares

    def around(self, x: float, y: float, side_px: int, downsample: float = 1.0) -> Rgb:
        half = side_px * downsample / 2
        return self.region(round(x - half), round(y - half), side_px, side_px, downsample)

    def size_at(self, downsample: float) -> tuple[int, int]:
        return math.ceil(self.width / downsample), math.ceil(self.height / downsample)
