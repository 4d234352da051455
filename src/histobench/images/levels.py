"""Three readers of a slide's file. Each reads rectangles of its pyramid levels, white beyond the edges."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import openslide
from PIL import Image

from histobench.errors import InputError
from histobench.images.rgb import (
    MAX_PIXELS,
    brightest_possible,
    from_values,
    is_on_its_side,
    read_rgb,
    size_of,
    tiff_in,
    to_rgb,
    why_not_read,
)
from histobench.images.tiff import Tiff

_PLAIN_TIFF = "generic-tiff"


class Levels:
    """The base of the readers. `pixel_um` is the width and height of a pixel, as the file states them."""

    size: tuple[int, int]
    downsamples: tuple[float, ...] = (1.0,)
    pixel_um: tuple[float, float] | None = None
    bounds = (0, 0)
    is_whole_slide = False
    notes: tuple[str, ...] = ()

    def read(self, x: int, y: int, level: int, width: int, height: int) -> Image.Image:
        """Read a rectangle of a level. x and y are in level-0 pixels, and the size is in the level's own."""
        raise NotImplementedError

    def close(self) -> None:
        """Release files and memory."""


class Pyramid(Levels):
    """Whatever OpenSlide reads: scanners' formats, DICOM, and tiled TIFFs."""

    is_whole_slide = True

    def __init__(self, path: Path) -> None:
        self._slide = openslide.OpenSlide(path)
        tags = self._slide.properties
        self.size, self.downsamples = self._slide.dimensions, self._slide.level_downsamples
        if across := float(tags.get(openslide.PROPERTY_NAME_MPP_X, 0)):
            self.pixel_um = across, float(tags.get(openslide.PROPERTY_NAME_MPP_Y, 0)) or across
        # A plain TIFF has bounds only where tiles are left out, and QuPath does not measure from those.
        if tags.get(openslide.PROPERTY_NAME_VENDOR) != _PLAIN_TIFF:
            self.bounds = (
                int(tags.get(openslide.PROPERTY_NAME_BOUNDS_X, 0)),
                int(tags.get(openslide.PROPERTY_NAME_BOUNDS_Y, 0)),
            )

    def read(self, x: int, y: int, level: int, width: int, height: int) -> Image.Image:
        return to_rgb(self._slide.read_region((x, y), level, (width, height)))

    def close(self) -> None:
        self._slide.close()


class Plain(Levels):
    """An ordinary image, decoded whole when it is first read."""

    def __init__(self, path: Path) -> None:
        self._path, self.size, self._turned = path, size_of(path), True

    def leave_unturned(self) -> None:
        self.size, self._turned = self.size[::-1] if is_on_its_side(self._path) else self.size, False

    @cached_property
    def _image(self) -> Image.Image:
        return read_rgb(self._path, turned=self._turned)

    def read(self, x: int, y: int, level: int, width: int, height: int) -> Image.Image:
        region = Image.new("RGB", (width, height), "white")
        region.paste(self._image, (-x, -y))
        return region

    def close(self) -> None:
        vars(self).pop("_image", None)


class TiffParts(Levels):
    """A TIFF that OpenSlide does not read rightly, a few strips or tiles at a time."""

    def __init__(self, tiff: Tiff) -> None:
        if not tiff.is_readable:
            raise ValueError(f"over {MAX_PIXELS:,} pixels, a TIFF must be grey or RGB")
        self._tiff, self.size, self.downsamples = tiff, tiff.size, tiff.downsamples
        self.is_whole_slide = tiff.is_tiled or len(tiff.downsamples) > 1
        self._top, self.notes = 255.0, tuple(tiff.notes)
        if not tiff.is_8_bit:
            self._top, notes = brightest_possible(tiff.sample, tiff.stated_top)
            self.notes += tuple(notes)

    def read(self, x: int, y: int, level: int, width: int, height: int) -> Image.Image:
        region = Image.new("RGB", (width, height), "white")
        x, y = (round(at / self.downsamples[level]) for at in (x, y))
        full_width, full_height = self._tiff.level_size(level)
        left, top, right, bottom = max(x, 0), max(y, 0), min(x + width, full_width), min(y + height, full_height)
        if left < right and top < bottom:
            values = self._tiff.read(level, left, top, right, bottom, blank=self._top)
            region.paste(from_values(values, self._top), (left - x, top - y))
        return region


def open_levels(path: Path) -> Levels:
    """Open a file with the reader that suits it: OpenSlide, Pillow, or a TIFF in parts."""
    vendor, advice = openslide.OpenSlide.detect_format(path), why_not_read(path)
    if advice:
        reason = ""
        try:
            if vendor not in (None, _PLAIN_TIFF):
                return Pyramid(path)
        except openslide.OpenSlideError as error:
            reason = f" ({error})"
        raise InputError(f"{path} cannot be opened{reason}. {advice}")
    if vendor not in (None, _PLAIN_TIFF):
        return Pyramid(path)
    if (tiff := tiff_in(path)) is None:
        return Plain(path)
    levels: Levels
    is_large = tiff.size[0] * tiff.size[1] > MAX_PIXELS
    if vendor and tiff.is_ordinary:
        levels = Pyramid(path)
        levels.notes = tuple(tiff.notes)
    elif is_large or (not tiff.is_ordinary and (tiff.is_tiled or len(tiff.downsamples) > 1)):
        levels = TiffParts(tiff)
    else:
        levels = Plain(path)
    on_its_side = isinstance(levels, Plain) and tiff.orientation > 4
    levels.pixel_um = tiff.pixel_um[::-1] if tiff.pixel_um and on_its_side else tiff.pixel_um
    return levels


def one_file_per_slide(files: Iterable[Path]) -> list[Path]:
    """Keep one file for each slide. Each of a DICOM slide's files opens the whole slide, so the largest is kept."""
    slides: dict[object, list[Path]] = {}
    for file in files:
        key: object = file
        if file.suffix.lower() == ".dcm":
            with suppress(openslide.OpenSlideError), openslide.OpenSlide(file) as slide:  # reading it reports the error
                key = file.parent, slide.properties.get("dicom.SeriesInstanceUID", file)
        slides.setdefault(key, []).append(file)
    return [max(same, key=lambda file: file.stat().st_size) if same[1:] else same[0] for same in slides.values()]
