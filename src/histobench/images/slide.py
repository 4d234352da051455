"""One reader for ordinary images, large TIFFs and whole slides. Positions are x, y in level-0 pixels."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import openslide
from numpy.typing import NDArray
from PIL import Image

from histobench.errors import InputError
from histobench.images.levels import Plain, open_levels
from histobench.images.rgb import warn_once

Rgb = NDArray[np.uint8]
Downsample = float | tuple[float, float]  # one for both axes, or one across and one down
COARSEST_MPP = 10  # from here on, a TIFF's tag is a printer's, and a user's value a magnification
_FINEST_MPP = 0.01
_PLAUSIBLE_MPP = (0.1, 5)  # from an oil lens to an overview
_SAME_MPP = 0.005  # scanners calibrate each axis, and the two differ in the fourth digit
_MAX_READ_PIXELS = 5_000_000
_LEVEL_TOLERANCE = 1.01  # a level at 4.0003 serves for 4


def check_mpp(mpp: float | None, what: str = "--mpp") -> None:
    if mpp is not None and not _FINEST_MPP <= mpp < COARSEST_MPP:
        raise InputError(
            f"{what} must be from {_FINEST_MPP} to below {COARSEST_MPP}, not {mpp:g}. It is micrometres per pixel: "
            "about 0.5 at 20x, and 0.25 at 40x."
        )


class Slide:
    """An image of any kind, read a region at a time.

    Args:
        path: The file.
        mpp: Micrometres per pixel, in place of the file's. They are never guessed from a magnification.
        turned: Whether an EXIF orientation is applied. Review projects of schema 1 were marked without it.

    Attributes:
        mpp: The one given, or else the file's, or None. Of pixels that are not square, it is the side of a square of
            the same area, and `by_axis` tells the axes apart.
        notes: What was assumed in reading the file, and what is doubtful about it.
    """

    def __init__(self, path: str | Path, mpp: float | None = None, *, turned: bool = True) -> None:
        self.path, self._turned = Path(path), turned
        if not self.path.is_file():
            raise InputError(f"There is no image {path}.")
        check_mpp(mpp, f"The mpp of {self.path.name}")
        with self._reporting_damage():
            self._levels = open_levels(self.path)
            if not turned and isinstance(self._levels, Plain):
                self._levels.leave_unturned()
        self.width, self.height = self._levels.size
        self.bounds, self.notes = self._levels.bounds, list(self._levels.notes)
        self.mpp, self._stretch = mpp, 1.0
        if self._levels.pixel_um and all(_FINEST_MPP <= side < COARSEST_MPP for side in self._levels.pixel_um):
            self._take_resolution(*self._levels.pixel_um)
        for note in self.notes:
            warn_once(self.path, note)

    def _take_resolution(self, across_um: float, down_um: float) -> None:
        """Take the file's pixel size, unless another mpp was given.

        If the given mpp equals the file's, as when an image table passes it on, the file's pixel shape is kept.
        """
        is_square = math.isclose(across_um, down_um, rel_tol=_SAME_MPP)
        stated = across_um if is_square else math.sqrt(across_um * down_um)
        if self.mpp and not math.isclose(self.mpp, stated, rel_tol=1e-6):
            return
        self.mpp, self._stretch = self.mpp or stated, stated / across_um
        if not is_square:
            self.notes.append(
                f"Its pixels are {across_um:.4g} by {down_um:.4g} um. Models see each axis scaled by its own. "
                f"Areas and distances use {stated:.4g} um/px, which gives the same area."
            )
        if not _PLAUSIBLE_MPP[0] <= stated <= _PLAUSIBLE_MPP[1]:
            self.notes.append(
                f"Its resolution tag says {stated:.4g} um/px, which is not plausible: a scan has about 0.25 at 40x "
                "and 0.5 at 20x. If the tag is wrong, give the right value with --mpp."
            )

    def __reduce__(self) -> tuple[Callable[..., Self], tuple[Path, float | None]]:
        """Pickle only the arguments, so that a data loader's worker opens the file anew."""
        return partial(type(self), turned=self._turned), (self.path, self.mpp)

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
        except InputError:
            raise
        except (openslide.OpenSlideError, OSError, ValueError, IndexError, RuntimeError) as error:
            raise InputError(f"{self.path} is a damaged or unsupported slide: {error}.") from error

    @property
    def is_whole_slide(self) -> bool:
        return self._levels.is_whole_slide

    @property
    def downsamples(self) -> tuple[float, ...]:
        """How many level-0 pixels make one of each level's."""
        return self._levels.downsamples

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

    def by_axis(self, downsample: float) -> tuple[float, float]:
        """The downsamples across and down that give square pixels, of the same area as `downsample` gives."""
        return downsample * self._stretch, downsample / self._stretch

    def _level_for(self, downsample: float) -> tuple[int, float]:
        """The coarsest level that is fine enough, and its own downsample."""
        levels = enumerate(self._levels.downsamples)
        return max((i, scale) for i, scale in levels if i == 0 or scale <= downsample * _LEVEL_TOLERANCE)

    def region(self, x: float, y: float, width: int, height: int, downsample: Downsample = 1.0) -> Rgb:
        """Read `width` x `height` output pixels from the corner x, y. What lies outside the image is white.

        Regions that touch fit together: a pixel is the same in whichever region it is read.
        """
        across, down = _both(downsample)
        level, scale = self._level_for(min(across, down))
        step_x, step_y = across / scale, down / scale
        if width * height * step_x * step_y > _MAX_READ_PIXELS and max(width, height) > 1:
            return self._in_halves(x, y, width, height, (across, down))
        margin = math.ceil(2 * max(step_x, step_y, 1)) + 1  # the reach of the filter
        left, top = (round((math.floor(at / scale) - margin) * scale) for at in (x, y))
        inset_x, inset_y = (x - left) / scale, (y - top) / scale
        box = (inset_x, inset_y, inset_x + width * step_x, inset_y + height * step_y)
        with self._reporting_damage():
            source = self._levels.read(left, top, level, math.ceil(box[2]) + margin, math.ceil(box[3]) + margin)
        return np.array(source.resize((width, height), Image.Resampling.BICUBIC, box))

    def _in_halves(self, x: float, y: float, width: int, height: int, downsample: tuple[float, float]) -> Rgb:
        if height >= width:
            half = height // 2
            parts = [(x, y, width, half), (x, y + half * downsample[1], width, height - half)]
        else:
            half = width // 2
            parts = [(x, y, half, height), (x + half * downsample[0], y, width - half, height)]
        return np.concatenate([self.region(*part, downsample) for part in parts], axis=int(height < width))

    def squares(self, corners: NDArray[np.int64], size: tuple[int, int], out_px: int) -> list[Rgb]:
        """Read neighbouring squares at once. Each is cut out and then resized, as a patch in a file would be.

        `size` is a square's width and height in level-0 pixels, which differ where those are not square.
        """
        downsample = size[0] / out_px, size[1] / out_px
        level, scale = self._level_for(min(downsample))
        origin = np.round(np.floor(corners.min(axis=0) / scale) * scale).astype(int)
        boxes = np.maximum(np.hstack([corners, corners + size]) - np.tile(origin, 2), 0) / scale
        extent = np.ceil(boxes[:, 2:].max(axis=0)).astype(int)
        if extent.prod() > _MAX_READ_PIXELS:
            if len(corners) == 1:
                return [self.region(corners[0, 0], corners[0, 1], out_px, out_px, downsample)]
            return [square for half in np.array_split(corners, 2) for square in self.squares(half, size, out_px)]
        with self._reporting_damage():
            source = self._levels.read(int(origin[0]), int(origin[1]), level, int(extent[0]), int(extent[1]))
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
        """Read a square of `side_px` output pixels, centred on x, y."""
        half = side_px * downsample / 2
        return self.region(round(x - half), round(y - half), side_px, side_px, downsample)

    def size_at(self, downsample: Downsample) -> tuple[int, int]:
        across, down = _both(downsample)
        return math.ceil(self.width / across), math.ceil(self.height / down)


def _both(downsample: Downsample) -> tuple[float, float]:
    return downsample if isinstance(downsample, tuple) else (downsample, downsample)
