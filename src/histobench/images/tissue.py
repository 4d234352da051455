"""Where an image has tissue."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from histobench.images.regions import Region
from histobench.images.slide import Rgb, Slide

_LONGEST_SIDE_PX = 3000
_FINEST_DOWNSAMPLE = 8
_MARGIN_PX = 2
_COLOURED, _DARK = 10, 205  # glass is bright, and its channels are nearly equal
_BLOCK_PX, _FLAT = 4, 8  # a block of the thumbnail is flat if its values span no more than this
_MOST_TINTED, _MOST_PINK = 45, 16  # both haematoxylin and eosin take away green
_DARKEST_YELLOWED = 160  # old mounting medium takes away blue alone
_MOST_BACKGROUNDS, _FEWEST_BLOCKS, _SMALLEST_SHARE, _LOOKS = 6, 8, 0.01, 7


@dataclass(frozen=True)
class Tissue:
    """A slide's tissue mask. A pixel of `mask`, or of `thumbnail`, covers `downsample` level-0 pixels each way.

    The mask has a margin round the tissue, because what it leaves out is never looked at. Areas are measured without
    that margin, and only where `outlined` is true, if it is given.
    """

    mask: NDArray[np.bool_]
    downsample: float
    thumbnail: Rgb
    outlined: NDArray[np.bool_] | None = None

    @cached_property
    def _summed(self) -> NDArray[np.int32]:
        exact = ndimage.binary_erosion(self.mask, iterations=_MARGIN_PX, border_value=1)
        exact = exact if self.outlined is None else exact & self.outlined
        return np.pad(exact, ((1, 0), (1, 0))).cumsum(axis=0, dtype=np.int32).cumsum(axis=1, dtype=np.int32)

    @property
    def area_px(self) -> float:
        return float(self._summed[-1, -1]) * self.downsample**2

    def within(self, region: Region | None) -> "Tissue":
        """The same tissue, whose area and shares count only what lies inside the region."""
        if region is None:
            return self
        left, top, right, bottom = region.box
        rows, columns = self._window(left, top, right - left, bottom - top)
        places = np.argwhere(self.mask[rows, columns]) + np.array([rows.start, columns.start])
        outlined = np.zeros_like(self.mask)
        outlined[tuple(places.T)] = region.holds((places[:, ::-1] + 0.5) * self.downsample)
        return replace(self, outlined=outlined)

    def shares(self, xs: NDArray, ys: NDArray, side: float, height: float | None = None) -> NDArray[np.float64]:
        """Return the share of tissue in the square at each corner, by y and then x. `height` makes it a rectangle."""
        height = height or side

        def before(x: NDArray, y: NDArray) -> NDArray[np.float64]:
            places = np.meshgrid(y / self.downsample, x / self.downsample, indexing="ij")
            return ndimage.map_coordinates(self._summed, places, np.float64, order=1, mode="nearest")

        inside = before(xs + side, ys + height) - before(xs, ys + height) - before(xs + side, ys) + before(xs, ys)
        return (inside * self.downsample**2 / (side * height)).round(6).clip(0, 1)

    def resampled(self, across: float, down: float) -> "Tissue":
        """The same tissue, for positions in pixels that are `across` by `down` level-0 pixels."""
        rows = (np.arange(math.ceil(len(self.mask) * across / down)) + 0.5) * down / across
        rows = np.minimum(rows.astype(int), len(self.mask) - 1)
        stretched = {} if across == down else {"mask": self.mask[rows], "thumbnail": self.thumbnail[rows]}
        return replace(self, downsample=self.downsample / across, **stretched)

    def holds(self, xy: NDArray) -> NDArray[np.bool_]:
        """Return which of the points lie on the mask."""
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
    """Find the tissue: whatever is more coloured or darker than white glass, and unlike the slide's background."""
    downsample = max(_FINEST_DOWNSAMPLE, max(slide.width, slide.height) / _LONGEST_SIDE_PX)

    def is_empty_up_close(row: int, column: int) -> bool:
        """Whether a block is blank at a higher resolution.

        In a coarse thumbnail, pale and even tissue is as flat as glass. Up close it has nuclei.
        """
        side_px = min(64, round(_BLOCK_PX * downsample / _FINEST_DOWNSAMPLE) * 2)
        x, y = ((at + 0.5) * _BLOCK_PX * downsample for at in (column, row))
        darkest = slide.around(x, y, side_px, _FINEST_DOWNSAMPLE).min(axis=2)
        return bool(np.ptp(np.percentile(darkest, [1, 90])) <= 2 * _FLAT)

    small = slide.region(0, 0, *slide.size_at(downsample), downsample)
    return _stained(small, downsample, is_empty_up_close if downsample > _FINEST_DOWNSAMPLE else None)


def tissue_in(pixels: Rgb) -> Tissue:
    return _stained(np.asarray(Image.fromarray(pixels).reduce(_FINEST_DOWNSAMPLE)), _FINEST_DOWNSAMPLE, None)


def _stained(small: Rgb, downsample: float, is_empty: Callable[[int, int], bool] | None) -> Tissue:
    channels = np.moveaxis(small, 2, 0).copy()  # NumPy is slow along an axis of 3
    stained = _unlike_white_glass(channels)
    for background in _backgrounds(small, is_empty):
        stained &= ~_with_blended_edge(_is_like(channels, background), channels, background)
    return Tissue(ndimage.binary_dilation(stained, iterations=_MARGIN_PX), downsample, small)


def _unlike_white_glass(channels: NDArray) -> NDArray[np.bool_]:
    darkest, brightest = channels.min(axis=0), channels.max(axis=0)
    return (brightest - darkest > _COLOURED) | (darkest < _DARK)


def _is_like(channels: NDArray, background: NDArray[np.int16]) -> NDArray[np.bool_]:
    """Return which pixels have the background's hue, and are no darker than the shading that glass may have."""
    difference = channels - background[:, None, None]
    lowest, highest = difference.min(axis=0), difference.max(axis=0)
    shade = max(_COLOURED, (255 - _DARK) * background.max() / 300)
    return (highest - lowest <= _COLOURED) & (lowest >= -shade) & (highest <= 255 - _DARK)


def _with_blended_edge(ground: NDArray[np.bool_], channels: NDArray, background: NDArray) -> NDArray[np.bool_]:
    """Add to a background's mask the pixels at its edge, where the thumbnail blends its colour with white."""
    edge = ndimage.binary_dilation(ground, iterations=_MARGIN_PX) & ~ground
    absorbed, by_background = 255.0 - channels[:, edge], 255.0 - background[:, None]
    share = absorbed.mean(axis=0) / by_background.mean()
    ground[edge] = (share <= 1) & (np.ptp(absorbed - share * by_background, axis=0) <= _COLOURED)
    return ground


def _backgrounds(small: Rgb, is_empty: Callable[[int, int], bool] | None) -> Iterator[NDArray[np.int16]]:
    """The colours, other than white, of glass and of what was never scanned. An image full of tissue has none.

    A background is flat, has not the colour of a stain, and reaches the image's edge, white padding or another
    background. The search works on blocks of the thumbnail, from the outside inwards.
    """
    rows, columns = (length // _BLOCK_PX for length in small.shape[:2])
    if not rows or not columns:
        return
    whole = small[: rows * _BLOCK_PX, : columns * _BLOCK_PX]
    colours = np.moveaxis(np.asarray(Image.fromarray(whole).reduce(_BLOCK_PX), np.int16), 2, 0).copy()
    greens = np.array([whole[y::_BLOCK_PX, x::_BLOCK_PX, 1] for y, x in np.ndindex(_BLOCK_PX, _BLOCK_PX)])
    red, green, blue = colours
    yellowed = (blue >= _DARKEST_YELLOWED) & (green > blue) & (red - green <= _MOST_PINK)
    unstained = ((np.ptp(colours, axis=0) <= _MOST_TINTED) | yellowed) & (np.minimum(red, blue) - green <= _MOST_PINK)
    left = _unlike_white_glass(colours)
    flat = ndimage.binary_erosion((np.ptp(greens, axis=0) <= _FLAT) & unstained, np.ones((3, 3)), border_value=1)
    outside = colours.min(axis=0) == 255
    for _ in range(_MOST_BACKGROUNDS):
        rim = flat & left & ndimage.binary_dilation(outside, iterations=3, border_value=1)
        if not rim.any():
            return
        found = colours[:, rim]
        colour = found[:, np.argsort(found.sum(axis=0))[found.shape[1] // 2]]
        alike = _is_like(colours, colour)
        places = np.argwhere(flat & left & alike)
        enough = len(places) >= max(_FEWEST_BLOCKS, _SMALLEST_SHARE * left.sum())
        looked_at = places[np.linspace(0, len(places) - 1, _LOOKS).astype(int)].tolist()
        if enough and (is_empty is None or sum(is_empty(*place) for place in looked_at) > _LOOKS / 2):
            yield np.median(colours[:, flat & left & alike], axis=1).round().astype(np.int16)
            left, outside = left & ~alike, outside | alike
        else:
            flat &= ~alike
