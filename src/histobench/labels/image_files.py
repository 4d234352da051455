"""The files behind image names: finding them, what a slide says of itself, and crops round cells."""

from collections.abc import Sequence
from pathlib import Path

import openslide
from PIL import Image

from histobench.errors import InputError
from histobench.images.rgb import read_rgb, to_rgb

_PROPERTIES = {
    "mpp": openslide.PROPERTY_NAME_MPP_X,
    "bounds_x": openslide.PROPERTY_NAME_BOUNDS_X,
    "bounds_y": openslide.PROPERTY_NAME_BOUNDS_Y,
}
_DAMAGED = (openslide.OpenSlideError, openslide.OpenSlideUnsupportedFormatError)


def slide_facts(path: Path) -> dict[str, float]:
    """A scanner's size, mpp and bounds. A plain image's resolution tag is a printer's, and is not used."""
    if openslide.OpenSlide.detect_format(path) in (None, "generic-tiff"):
        return {"bounds_x": 0, "bounds_y": 0}
    try:
        with openslide.OpenSlide(path) as slide:
            tags = {name: float(slide.properties[key]) for name, key in _PROPERTIES.items() if key in slide.properties}
            width, height = slide.dimensions
    except _DAMAGED as error:
        raise InputError(f"{path} is a damaged slide: {error}.") from error
    return {"width": width, "height": height, "bounds_x": 0, "bounds_y": 0, **tags}


def read_crops(path: Path, centres: Sequence[tuple[float, float]], side_px: int) -> list[Image.Image]:
    """Squares round the centres, white beyond the image. A slide or a tiled TIFF is never read whole."""
    corners = [(round(x - side_px / 2), round(y - side_px / 2)) for x, y in centres]
    if openslide.OpenSlide.detect_format(path) is None:
        image = read_rgb(path).convert("RGBA")
        return [to_rgb(image.crop((x, y, x + side_px, y + side_px))) for x, y in corners]
    try:
        with openslide.OpenSlide(path) as slide:
            return [to_rgb(slide.read_region(corner, 0, (side_px, side_px))) for corner in corners]
    except _DAMAGED as error:
        raise InputError(f"{path} is a damaged slide: {error}") from error
