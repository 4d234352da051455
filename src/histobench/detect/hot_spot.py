"""The square of a given area with the most cells on a slide. Imports no PyTorch."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from histobench.images.tissue import Tissue
from histobench.results import Result
from histobench.stats.hot_spot import fullest_square
from histobench.stats.intervals import Floats

_PLACES_TRIED = 65
_MOSTLY_TISSUE = 0.9


@dataclass(frozen=True)
class HotSpot(Result):
    """The square with the most cells.

    `x`, `y` and `side_px` are the square's, in level-0 pixels. The density is per mm2 of the whole square.
    """

    count: int
    area_mm2: float
    density_per_mm2: float
    tissue_share: float
    slide_tissue_mm2: float
    enough_tissue: bool
    x: float
    y: float
    side_px: float
    notes: list[str]


def find_hot_spot(
    xy: Floats, tissue: Tissue, size: tuple[int, int], mpp: float, area_mm2: float
) -> tuple[HotSpot, NDArray[np.bool_]]:
    """The hot spot, and which of the cells it counts."""
    side = math.sqrt(area_mm2) * 1000 / mpp
    rows = fullest_square(xy, side)
    corner, share = _on_most_tissue(xy[rows], tissue, size, side)
    slide_mm2 = min(tissue.area_px, size[0] * size[1]) * mpp**2 / 1e6
    enough, notes = slide_mm2 >= area_mm2, []
    what = "tissue" if tissue.outlined is None else "tissue inside the outlines"
    if not enough:
        notes.append(
            f"The {what} is {slide_mm2:.3g} mm2, less than the hot spot's {area_mm2:g} mm2. The count and the "
            "density are not scaled up, and cannot be compared with those of a full area."
        )
    elif share < _MOSTLY_TISSUE:
        notes.append(f"Only {share:.0%} of the hot spot is {what}. The count and the density are not scaled up.")
    if not len(rows):
        notes.append("No cell was found, so the square only marks where there is most tissue.")
    spot = HotSpot(len(rows), area_mm2, len(rows) / area_mm2, share, slide_mm2, enough, *corner, side, notes)
    return spot, np.isin(np.arange(len(xy)), rows)


def _on_most_tissue(
    xy: Floats, tissue: Tissue, size: tuple[int, int], side: float
) -> tuple[tuple[float, float], float]:
    """Place a square round these cells, and return its corner and its share of tissue.

    The place with most tissue wins, and then the most central. The square stays on the slide if it fits.
    """
    spare = np.subtract(size, side)
    lowest = np.maximum(xy.max(axis=0, initial=-np.inf) - side, np.minimum(spare, 0))
    highest = np.minimum(xy.min(axis=0, initial=np.inf), np.maximum(spare, 0))
    steps = (np.arange(_PLACES_TRIED) + 0.5) / _PLACES_TRIED
    xs, ys = (lowest + np.outer(steps, highest - lowest)).T
    shares = tissue.shares(xs, ys, side)
    off_centre = np.hypot(*np.meshgrid(steps - 0.5, steps - 0.5))
    row, column = np.unravel_index(np.argmax(shares - 1e-4 * off_centre), shares.shape)
    return (float(xs[column]), float(ys[row])), float(shares[row, column])
