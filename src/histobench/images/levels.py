"""The three kinds of file behind a slide. Each gives rectangles of its own levels, white beyond its edges."""

from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import openslide
import tifffile
from PIL import Image

from histobench.images.rgb import MAX_PIXELS, read_rgb, size_of, to_rgb

_MAX_STRIP_BYTES = 256 * 1024**2
COARSEST_MPP = 10  # from here on, a TIFF's tag is a printer's, and a user's value a magnification
_UNIT_UM: dict[int, int] = {tifffile.RESUNIT.INCH: 25_400, tifffile.RESUNIT.CENTIMETER: 10_000}


class Levels(Protocol):
    size: tuple[int, int]
    downsamples: tuple[float, ...]
    mpp: float | None
    bounds: tuple[int, int]

    def read(self, x: int, y: int, level: int, width: int, height: int) -> Image.Image:
        """x and y are in level-0 pixels, the size in the level's."""

    def close(self) -> None: ...


class Pyramid:
    """Whatever OpenSlide reads: scanners' formats, and tiled TIFFs."""

    def __init__(self, path: Path) -> None:
        self._slide = openslide.OpenSlide(path)
        tags = self._slide.properties
        self.size, self.downsamples = self._slide.dimensions, self._slide.level_downsamples
        self.mpp = _plausible(float(tags.get(openslide.PROPERTY_NAME_MPP_X, 0)))
        self.bounds = (
            int(tags.get(openslide.PROPERTY_NAME_BOUNDS_X, 0)),
            int(tags.get(openslide.PROPERTY_NAME_BOUNDS_Y, 0)),
        )

    def read(self, x: int, y: int, level: int, width: int, height: int) -> Image.Image:
        return to_rgb(self._slide.read_region((x, y), level, (width, height)))

    def close(self) -> None:
        self._slide.close()


class _OneLevel:
    downsamples: tuple[float, ...] = (1.0,)
    mpp: float | None = None
    bounds = (0, 0)


class Plain(_OneLevel):
    """An ordinary image, decoded whole when it is first read."""

    def __init__(self, path: Path) -> None:
        self._path, self.size = path, size_of(path)

    @cached_property
    def _image(self) -> Image.Image:
        return read_rgb(self._path)

    def read(self, x: int, y: int, level: int, width: int, height: int) -> Image.Image:
        region = Image.new("RGB", (width, height), "white")
        region.paste(self._image, (-x, -y))
        return region

    def close(self) -> None:
        vars(self).pop("_image", None)


class Strips(_OneLevel):
    """A TIFF in strips that is too large to decode whole."""

    def __init__(self, path: Path) -> None:
        with tifffile.TiffFile(path) as file:
            page: Any = file.pages.first
            self.size = page.imagewidth, page.imagelength
            if page.dtype != np.uint8 or page.shape[2:] != (3,) or page.is_tiled:
                raise ValueError(f"over {MAX_PIXELS:,} pixels, a TIFF must be 8-bit RGB")
            self._mapped = tifffile.memmap(path, page=0, mode="r") if page.is_memmappable else None
            if self._mapped is None and page.rowsperstrip * page.imagewidth * 3 > _MAX_STRIP_BYTES:
                raise ValueError("its compressed strips are too large to read in parts. Save it as a tiled TIFF")
            self._path, self._rows, self._decode = path, page.rowsperstrip, page.decode
            self._spans, self._tables = list(zip(page.dataoffsets, page.databytecounts, strict=True)), page.jpegtables

    def read(self, x: int, y: int, level: int, width: int, height: int) -> Image.Image:
        region = Image.new("RGB", (width, height), "white")
        left, top = max(x, 0), max(y, 0)
        right, bottom = min(x + width, self.size[0]), min(y + height, self.size[1])
        if left >= right or top >= bottom:
            return region
        if self._mapped is not None:
            region.paste(Image.fromarray(np.array(self._mapped[top:bottom, left:right])), (left - x, top - y))
            return region
        with self._path.open("rb") as file:
            for index in range(top // self._rows, (bottom - 1) // self._rows + 1):
                file.seek(self._spans[index][0])
                strip = self._decode(file.read(self._spans[index][1]), index, jpegtables=self._tables)[0][0]
                rows = strip[: self.size[1] - index * self._rows, left:right]
                region.paste(Image.fromarray(rows), (left - x, index * self._rows - y))
        return region

    def close(self) -> None:
        self._mapped = None


def _plausible(mpp: float) -> float | None:
    return mpp if 0 < mpp < COARSEST_MPP else None


def open_levels(path: Path) -> Levels:
    if openslide.OpenSlide.detect_format(path):
        return Pyramid(path)
    if path.suffix.lower() not in (".tif", ".tiff"):
        return Plain(path)
    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        levels = Strips(path) if page.imagewidth * page.imagelength > MAX_PIXELS else Plain(path)
        if (unit_um := _UNIT_UM.get(page.resolutionunit)) and page.resolution[0]:
            levels.mpp = _plausible(unit_um / page.resolution[0])
    return levels
