"""TIFF files that neither Pillow nor OpenSlide reads rightly, and what any TIFF says of its resolution.

They are OME-TIFF and ImageJ files with a page for each colour, pyramids in SubIFDs, JPEG 2000, more than 8 bits,
and strips too large to decode whole.
"""

import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from defusedxml import ElementTree
from numpy.typing import NDArray

TIFF_SUFFIXES = frozenset({".tif", ".tiff", ".btf", ".tf8"})
_MAX_SEGMENT_BYTES = 256 * 1024**2
_SAMPLED_SEGMENTS = 16
_JPEG_2000 = (33003, 33004, 33005, 34712)
_OTHER_CODECS = (*_JPEG_2000, 22610, 34933, 34934, 50001, 50002, 52546)  # JPEG XR, PNG, WebP and JPEG XL
_TAG_UNIT_UM = {2: 25_400, 3: 10_000, 4: 1000, 5: 1}
_NAMED_UNIT_UM = {
    **dict.fromkeys(["\N{GREEK SMALL LETTER MU}m", "\\u00b5m", "um", "micron", "microns", "micrometer"], 1.0),
    **{"nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6, "in": 25_400.0, "inch": 25_400.0},
}
_COLOUR_NAMES = {"r": 0, "red": 0, "g": 1, "green": 1, "b": 2, "blue": 2}
_OME_COLOURS = {"-16776961": 0, "16711935": 1, "65535": 2}  # RGBA as a signed integer


@contextmanager
def _as_value_error() -> Iterator[None]:
    """Turn the various errors that tifffile raises for a damaged file into a ValueError."""
    try:
        yield
    except (LookupError, TypeError, ArithmeticError, AttributeError, RuntimeError, SyntaxError, struct.error) as error:
        raise ValueError(f"it is damaged, or an unusual kind of TIFF ({error})") from error


class _Page:
    """Reads rectangles of one page, and decodes only the strips or tiles that they touch."""

    def __init__(self, page: Any) -> None:
        if page is None:
            raise ValueError("one of its planes is missing, or lies in another file that is missing")
        key = page.keyframe
        self.n_planes, _, self.height, self.width, self.n_samples = key.shaped
        self.dtype = key.dtype
        self._path, self._decode, self._tables = Path(page.parent.filehandle.path), key.decode, page.jpegtables
        self._spans = list(zip(page.dataoffsets, page.databytecounts, strict=True))
        self._rows, self._columns = (key.tilelength, key.tilewidth) if key.is_tiled else (key.rowsperstrip, self.width)
        self._raw_dtype = np.dtype(page.parent.byteorder + key.dtype.char) if key.is_final else None
        self._down, self._across = math.ceil(self.height / self._rows), math.ceil(self.width / self._columns)

    def read(self, left: int, top: int, right: int, bottom: int, blank: float) -> NDArray:
        """Read a rectangle inside the page, as (rows, columns, samples). Tiles never written are `blank`."""
        if self._raw_dtype is not None:
            shape = (self.n_planes, self.height, self.width, self.n_samples)
            planes = np.memmap(self._path, self._raw_dtype, "r", self._spans[0][0], shape)[:, top:bottom, left:right]
            return np.concatenate(list(planes), axis=2).astype(self.dtype, copy=False)
        if self._rows * self._columns * self.n_samples * self.dtype.itemsize > _MAX_SEGMENT_BYTES:
            raise ValueError("its compressed strips are too large to read in parts. Save it as a tiled TIFF")
        values = np.full((self.n_planes, bottom - top, right - left, self.n_samples), blank, self.dtype)
        rows = range(top // self._rows, (bottom - 1) // self._rows + 1)
        columns = range(left // self._columns, (right - 1) // self._columns + 1)
        with self._path.open("rb") as file:
            for plane, row, column in product(range(self.n_planes), rows, columns):
                index = (plane * self._down + row) * self._across + column
                offset, length = self._spans[index]
                if not length:
                    continue
                file.seek(offset)
                if len(data := file.read(min(length, 2 * _MAX_SEGMENT_BYTES))) < length:
                    raise ValueError("the file is truncated")
                x, y = column * self._columns - left, row * self._rows - top
                decoded = self._decode(data, index, jpegtables=self._tables)[0][0]
                part = decoded[max(-y, 0) : bottom - top - y, max(-x, 0) : right - left - x]
                values[plane, max(y, 0) :, max(x, 0) :][: part.shape[0], : part.shape[1]] = part
        return np.concatenate(list(values), axis=2)


class Tiff:
    """The header of a TIFF's main image, which is its largest, and a reader of its pixels.

    Attributes:
        size: The width and height as stored.
        pixel_um: The width and height of a pixel, if the file states them.
        stated_top: The largest value that the file says a sample can have, if it says.
        is_ordinary: Whether Pillow and OpenSlide read it rightly, in which case `read` is not needed.
        notes: What the reader assumes.
    """

    def __init__(self, path: Path) -> None:
        self.notes: list[str] = []
        with _as_value_error(), tifffile.TiffFile(path) as file:
            series, ome = self._main_image(file)
            page: Any = series.keyframe
            self.size: tuple[int, int] = page.imagewidth, page.imagelength
            self.is_tiled, self.is_8_bit = bool(page.is_tiled), page.dtype == np.uint8
            self.orientation = int(page.tags.valueof("Orientation", 1))
            self.pixel_um = _pixel_um(page, ome, file.imagej_metadata or {})
            self.stated_top = _stated_top(page, ome)
            chosen = self._pages_of_the_colours(series, ome)
            colours_as_stored = page.photometric in (1, 2) or (page.photometric == 6 and page.compression == 7)
            is_deep = page.bitspersample > 8 and page.sampleformat == 1
            # Where 0 means white, Pillow inverts values of 8 bits, and leaves deeper ones as a negative.
            self._black = (self.stated_top or 2**page.bitspersample - 1) if is_deep and page.photometric == 0 else 0
            is_deep |= page.sampleformat == 3 and page.samplesperpixel > 1
            has_values = page.bitspersample >= 8 and page.dtype is not None
            self.is_readable = (colours_as_stored or bool(self._black)) and has_values
            is_first = page.offset == file.pages.first.offset
            special = is_deep or len(chosen) > 1 or page.subifds or page.compression in _OTHER_CODECS or not is_first
            self.is_ordinary = not (special and self.is_readable)
            needed = self.is_readable and (special or not page.is_tiled)
            levels = series.levels if needed else []
            self._levels = [[_Page(level.pages[index]) for index in chosen] for level in levels]
            self.downsamples = tuple(_downsample(self.size[0], pages[0].width) for pages in self._levels)

    def _main_image(self, file: tifffile.TiffFile) -> tuple[Any, Any]:
        """Return the main image's series, and its `Pixels` element if the file is an OME-TIFF."""
        if not file.is_ome or file.series[0].kind != "ome":
            return file.series[0], None
        areas = [series.keyframe.imagewidth * series.keyframe.imagelength for series in file.series]
        main = int(np.argmax(areas))
        if (scenes := sum(area > areas[main] / 4 for area in areas)) > 1:
            self.notes.append(f"It holds {scenes} images, and only the largest is read. Save each as a file.")
        described = ElementTree.fromstring(file.ome_metadata).findall("{*}Image/{*}Pixels")
        return file.series[main], described[main] if len(described) == len(areas) else None

    def _pages_of_the_colours(self, series: Any, ome: Any) -> list[int]:
        """Return the pages to read: one, or those of red, green and blue. In a stack, they are the first plane's."""
        page = series.keyframe
        stacked = {axis: n for axis, n in series.sizes.items() if axis not in ("height", "width", "sample")}
        n_colours = stacked.get("channel", 1) if page.samplesperpixel == 1 else 1
        if (n_planes := math.prod(stacked.values()) // n_colours) > 1:
            self.notes.append(f"It is a stack of {n_planes} planes, and only the first is read.")
        if n_colours == 1:
            return [0]
        if n_colours != 3:
            raise ValueError(f"it has {n_colours} channels, and only grey or red, green and blue are read")
        channels = [] if ome is None else ome.findall("{*}Channel")
        names = [channel.get("Name", "") for channel in channels]
        by_name = [_COLOUR_NAMES.get(name.casefold(), -1) for name in names]
        by_colour = [_OME_COLOURS.get(channel.get("Color"), -1) for channel in channels]
        order = next((found for found in (by_name, by_colour) if sorted(found) == [0, 1, 2]), [0, 1, 2])
        if any(names) and order is not by_name and order is not by_colour:
            self.notes.append(f"Its channels {', '.join(names)} are read as red, green and blue.")
        step = math.prod(list(stacked.values())[list(stacked).index("channel") + 1 :])
        return [order.index(colour) * step for colour in range(3)]

    def level_size(self, level: int) -> tuple[int, int]:
        return self._levels[level][0].width, self._levels[level][0].height

    def read(self, level: int, left: int, top: int, right: int, bottom: int, blank: float = 0) -> NDArray:
        """Read a rectangle that lies inside the level, as (rows, columns, samples) of values in which 0 is black."""
        with _as_value_error():
            parts = [page.read(left, top, right, bottom, 0 if self._black else blank) for page in self._levels[level]]
        values = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)
        return self._black - np.minimum(values, self._black) if self._black else values

    @cached_property
    def sample(self) -> NDArray:
        """Some values from along the diagonal of the coarsest level."""
        width, height = self.level_size(-1)
        corners = ((width * n // _SAMPLED_SEGMENTS, height * n // _SAMPLED_SEGMENTS) for n in range(_SAMPLED_SEGMENTS))
        parts = [self.read(-1, x, y, min(x + 64, width), min(y + 64, height))[..., :3].ravel() for x, y in corners]
        return np.concatenate(parts)


def _downsample(full_width: int, width: int) -> float:
    """Return a level's downsample. Its width is rounded, so a whole factor that explains it is preferred."""
    whole = max(1, round(full_width / width))
    return float(whole) if abs(full_width / whole - width) < 1 else full_width / width


def _pixel_um(page: Any, ome: Any, imagej: dict[str, Any]) -> tuple[float, float] | None:
    if ome is not None and ome.get("PhysicalSizeX"):
        x, y = (
            float(ome.get(f"PhysicalSize{axis}", 0))
            * _NAMED_UNIT_UM.get(ome.get(f"PhysicalSize{axis}Unit", "um").casefold(), 0)
            for axis in "XY"
        )
        return x, y or x
    if "XResolution" not in page.tags or not page.resolution[0]:
        return None
    unit_um = _NAMED_UNIT_UM.get(str(imagej.get("unit")).casefold()) or _TAG_UNIT_UM.get(page.resolutionunit)
    across, down = page.resolution
    return (unit_um / across, unit_um / (down if "YResolution" in page.tags and down else across)) if unit_um else None


def _stated_top(page: Any, ome: Any) -> int | None:
    if ome is not None and 8 <= (bits := int(ome.get("SignificantBits", 0))) < page.bitspersample:
        return 2**bits - 1
    for tag in ("MaxSampleValue", "SMaxSampleValue"):
        if 255 <= (top := int(np.max(page.tags.valueof(tag, 0)))) < 2**page.bitspersample - 1:
            return 2 ** top.bit_length() - 1  # some programs note the brightest pixel here
    return 2**page.bitspersample - 1 if 8 < page.bitspersample < 16 else None
