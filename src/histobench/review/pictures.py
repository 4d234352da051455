"""Pixels for the browser: tiles to screen, and crops round cells."""

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from histobench.errors import HistobenchError, InputError
from histobench.images.patch import read_patch
from histobench.images.slide import Rgb, Slide
from histobench.progress import log
from histobench.review.images import file_of
from histobench.review.seats import Refused
from histobench.review.settings import PATCH
from histobench.review.store import Project

TILE_PX = 512
MAX_CONTEXT = 4
_MAX_CROP_PX = 1024
_OPEN_IMAGES = 8


class DamagedImage(HistobenchError):
    """An image that is missing, damaged or replaced. Readers can pass over its cells and fields."""


def _encoded(pixels: Rgb, **options: Any) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, **options)
    return buffer.getvalue()


class Pictures:
    def __init__(self, project: Project) -> None:
        self._project, self._opening = project, threading.Lock()
        self._opened = lru_cache(_OPEN_IMAGES)(self._open)
        self._reported: set[str] = set()

    @staticmethod
    def _open(file: Path, width: int, height: int, turned: bool) -> Slide:
        slide = Slide(file, turned=turned)
        if (slide.width, slide.height) != (width, height):
            raise InputError(f"{file} is no longer the image of {width} x {height} px that the project was made with.")
        slide.region(0, 0, 1, 1)  # an ordinary image is decoded here once, and not by each of a field's tiles
        return slide

    @contextmanager
    def _slide(self, image: Any) -> Iterator[Slide]:
        with self._reporting():
            with self._opening:
                slide = self._opened(file_of(self._project, image), image["width"], image["height"], image["turned"])
            yield slide

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (InputError, OSError) as error:
            self._opened.cache_clear()  # after one bad tile OpenSlide refuses the whole slide, until it is opened anew
            if str(error) not in self._reported:
                self._reported.add(str(error))
                log.warning(str(error))  # it names a file, which is not a reader's business
            raise DamagedImage(str(error)) from error

    def tile(self, image: Any, level: int, column: int, row: int) -> bytes:
        """Return a tile as a JPEG. Each level halves the resolution, up to the one at which a tile holds the image."""
        span, width, height = TILE_PX << level, image["width"], image["height"]
        if column * span >= width or row * span >= height or (level and span >= 2 * max(width, height)):
            raise Refused("The image has no such tile.", 404)
        with self._slide(image) as slide:
            pixels = slide.region(column * span, row * span, TILE_PX, TILE_PX, 1 << level)
        return _encoded(pixels, format="JPEG", quality=95, subsampling=0)

    def crop(self, image: Any, x: float, y: float, context: int) -> bytes:
        """Return a PNG of a cell.

        Each level of `context` doubles its side. A patch is shown whole, padded to a square.
        """
        if self._project.settings.unit == PATCH:
            with self._reporting():
                patch = Image.fromarray(read_patch(str(file_of(self._project, image))))
            square = ImageOps.pad(patch, (min(max(patch.size), _MAX_CROP_PX),) * 2, color="white")
            return _encoded(np.asarray(square), format="PNG", compress_level=1)
        side = self._project.settings.crop_px << context
        shown = min(side, _MAX_CROP_PX)
        with self._slide(image) as slide:
            pixels = slide.around(x, y, shown, side / shown)
        return _encoded(pixels, format="PNG", compress_level=1)
