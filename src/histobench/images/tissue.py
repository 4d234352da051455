"""Where an image has tissue."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from histobench.images.slide import Rgb, Slide

_LONGEST_SIDE_PX = 3000
_FINEST_DOWNSAMPLE = 8
_MARGIN_PX = 2
_COLOURED, _DARK = 10, 205  # glass is bright, and its channels are nearly equal


@dataclass(frozen=True)
class Tissue:
    """A pixel of `mask` covers `downsample` level-0 pixels each way. `thumbnail` has the same extent.

    The mask has a margin, because what it leaves out is never looked at. Areas are measured without it.
    """

    mask: NDArray[np.bool_]
    downsample: float
    thumbnail: Rgb

    @cached_property
    def _summed(self) -> NDArray[np.int32]:
        exact = ndimage.binary_erosion(self.mask, iterations=_MARGIN_PX, border_value=1)
        return np.pad(exact, ((1, 0), (1, 0))).cumsum(axis=0, dtype=np.int32).cumsum(axis=1, dtype=np.int32)

    @property
    def area_px(self) -> float:
        return float(self._summed[-1, -1]) * self.downsample**2

    def shares(self, xs: NDArray, ys: NDArray, side: float) -> NDArray[np.float64]:
        """How much of the square at each corner is tissue, by y and then x."""

        def before(x: NDArray, y: NDArray) -> NDArray[np.float64]:
            places = np.meshgrid(y / self.downsample, x / self.downsample, indexing="ij")
            return ndimage.map_coordinates(self._summed, places, np.float64, order=1, mode="nearest")

        inside = before(xs + side, ys + side) - before(xs, ys + side) - before(xs + side, ys) + before(xs, ys)
        return (inside * (self.downsample / side) ** 2).round(6).clip(0, 1)

    def holds(self, xy: NDArray) -> NDArray[np.bool_]:
        columns, rows = np.minimum(xy // self.downsample, np.array(self.mask.shape[::-1]) - 1).astype(int).T
        return self.mask[rows, columns]

    def touches(self, x: float, y: float, width: float, height: float) -> bool:
        return bool(self.mask[self._window(x, y, width, height)].any())

    def extent(self, x: float, y: float, width: float, height: float) -> NDArray[np.float64]:
        """The two corners of the box round the tissue that a rectangle touches."""
        rows, columns = self._window(x, y, width, height)
        down, across = (np.flatnonzero(self.mask[rows, columns].any(axis=axis)) for axis in (1, 0))
        box = np.array([[across[0], down[0]], [across[-1] + 1, down[-1] + 1]])
        return np.add(box, (columns.start, rows.start)) * float(self.downsample)

    def _window(self, x: float, y: float, width: float, height: float) -> tuple[slice, slice]:
        rows, columns = (
            slice(max(0, math.floor(start / self.downsample)), max(0, math.ceil((start + length) / self.downsample)))
            for start, length in ((y, height), (x, width))
        )
        return rows, columns


def find_tissue(slide: Slide) -> Tissue:
    downsample = max(_FINEST_DOWNSAMPLE, max(slide.width, slide.height) / _LONGEST_SIDE_PX)
    return _stained(slide.region(0, 0, *slide.size_at(downsample), downsample), downsample)


def tissue_in(pixels: Rgb) -> Tissue:
    return _stained(np.asarray(Image.fromarray(pixels).reduce(_FINEST_DOWNSAMPLE)), _FINEST_DOWNSAMPLE)


def _stained(small: Rgb, downsample: float) -> Tissue:
    channels = np.moveaxis(small, 2, 0).copy()  # NumPy is slow along an axis of 3
    darkest, brightest = channels.min(axis=0), channels.max(axis=0)
    stained = (brightest - darkest > _COLOURED) | (darkest < _DARK)
    return Tissue(ndimage.binary_dilation(stained, iterations=_MARGIN_PX), downsample, small)
