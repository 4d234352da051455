"""The files behind image names: what a slide says of itself, and crops round cells."""

import math
from collections.abc import Sequence
from pathlib import Path

import openslide
from PIL import Image

from histobench.errors import InputError
from histobench.images.rgb import size_of
from histobench.images.slide import Slide
from histobench.labels.names import SLIDE_SUFFIXES


def slide_facts(path: Path) -> dict[str, float]:
    """A slide's size, mpp and bounds. Of a plain image, only the size, from its header."""
    if openslide.OpenSlide.detect_format(path) is None:
        try:
            size = dict(zip(("width", "height"), size_of(path), strict=True))
        except InputError:  # the labels are still of use, and whatever needs the pixels reports it
            size = {}
        return {**size, "bounds_x": 0, "bounds_y": 0}
    with Slide(path) as slide:
        facts = {"width": slide.width, "height": slide.height, "bounds_x": slide.bounds[0], "bounds_y": slide.bounds[1]}
        return facts | ({"mpp": slide.mpp} if slide.mpp else {})


def longer_side(path: Path) -> float:
    """Return an image's longer side in pixels, from its header.

    It is infinite for a scanner's format, and for a TIFF that only a slide reader might open.
    """
    if path.suffix.lower() in SLIDE_SUFFIXES:
        return math.inf
    try:
        return max(size_of(path))
    except InputError:  # whatever reads the pixels reports it
        return math.inf if path.suffix.lower() in (".tif", ".tiff") else 0


def read_crops(path: Path, centres: Sequence[tuple[float, float]], side_px: int) -> list[Image.Image]:
    with Slide(path) as slide:
        return [Image.fromarray(slide.around(x, y, side_px)) for x, y in centres]
