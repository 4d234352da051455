"""Where an image has tissue. The mask errs towards tissue: what it leaves out is never looked at."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from histobench.images.slide import Rgb, Slide

_LONGEST_SIDE_PX = 3000
_FINEST_DOWNSAMPLE = 8
_COLOURED, _DARK = 10, 205  # glass is bright, and its channels are nearly equal


@dataclass(frozen=True)
class Tissue:
    """A pixel of `mask` covers `downsample` level-0 pixels each way."""

    mask: NDArray[np.bool_]
    downsample: float

    def holds(self, xy: NDArray) -> NDArray[np.bool_]:
        columns, rows = np.minimum(xy // self.downsample, np.array(self.mask.shape[::-1]) - 1).astype(int).T
        return self.mask[rows, columns]

    def touches(self, x: float, y: float, width: float, height: float) -> bool:
        rows, columns = (
            slice(max(0, math.floor(start / self.downsample)), max(0, math.ceil((start + length) / self.downsample)))
            for start, length in ((y, height), (x, width))
        )
        return bool(self.mask[rows, columns].any())


def find_tissue(slide: Slide) -> Tissue:
    downsample = max(_FINEST_DOWNSAMPLE, max(slide.width, slide.height) / _LONGEST_SIDE_PX)
    return _stained(slide.region(0, 0, *slide.size_at(downsample), downsample), downsample)


def tissue_in(pixels: Rgb) -> Tissue:
    return _stained(np.asarray(Image.fromarray(pixels).reduce(_FINEST_DOWNSAMPLE)), _FINEST_DOWNSAMPLE)


def _stained(small: Rgb, downsample: float) -> Tissue:
    darkest, brightest = small.min(axis=2), small.max(axis=2)
    stained = (brightest - darkest > _COLOURED) | (darkest < _DARK)
    return Tissue(ndimage.binary_dilation(stained, iterations=2), downsample)
