"""The files behind image names: what a slide says of itself, and crops round cells."""

from collections.abc import Sequence
from pathlib import Path

import openslide
from PIL import Image

from histobench.images.slide import Slide


def slide_facts(path: Path) -> dict[str, float]:
    """A slide's size, mpp and bounds. A plain image is not opened."""
    if openslide.OpenSlide.detect_format(path) is None:
        return {"bounds_x": 0, "bounds_y": 0}
    with Slide(path) as slide:
        facts = {"width": slide.width, "height": slide.height, "bounds_x": slide.bounds[0], "bounds_y": slide.bounds[1]}
        return facts | ({"mpp": slide.mpp} if slide.mpp else {})


def read_crops(path: Path, centres: Sequence[tuple[float, float]], side_px: int) -> list[Image.Image]:
    with Slide(path) as slide:
        return [Image.fromarray(slide.around(x, y, side_px)) for x, y in centres]
