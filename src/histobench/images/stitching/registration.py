"""Find tiles that overlap: every shift on thumbnails first, then the exact one at full resolution."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import fft, ndimage

from histobench.images.stitching.texture import Detail, correlation, detail, strength
from histobench.images.stitching.tiles import Link, Tile, shared
from histobench.progress import progress

_THUMBNAIL_PX = 180
_WINDOW_PX = 320
_OUTLINE_PX = 61  # how wide the filters smear an outline
_LEAST_THUMBNAIL_R, _LEAST_R = 0.4, 0.6
_LEAST_STRENGTH = 12.0
_CONTRADICTING_R, _ENOUGH_TO_CONTRADICT = 0.2, 200

Spectra = tuple[NDArray[np.complex64], NDArray[np.complex64]]


def _overlap(a: Detail, b: Detail, x: int, y: int) -> tuple[Detail, Detail]:
    (rows_a, rows_b), (columns_a, columns_b) = shared(len(a), len(b), y), shared(a.shape[1], b.shape[1], x)
    return a[rows_a, columns_a], b[rows_b, columns_b]


def _spectra(image: Detail, shape: tuple[int, ...]) -> Spectra:
    return fft.rfft2(image, shape), fft.rfft2((image != 0).astype(np.float32), shape)


def _scores(a: Spectra, b: Spectra, shape: tuple[int, ...]) -> Detail:
    """For each shift, the sum of products over its spread by chance, so that small overlaps compete with large."""
    sums, tissue = (fft.irfft2(one * other.conj(), shape) for one, other in zip(a, b, strict=True))
    return sums / np.sqrt(tissue + 30)


class Thumbnails:
    def __init__(self, tiles: Sequence[Tile]) -> None:
        self._tiles = tiles
        self._factor = math.ceil(max(max(tile.width, tile.height) for tile in tiles) / _THUMBNAIL_PX)
        small = (np.asarray(Image.fromarray(tile.grey()).reduce(self._factor)) for tile in tiles)
        self._images = [detail(grey, 0.7, 2, axes=(0, 1)) for grey in small]

    def contradict(self, a: int, b: int, x: int, y: int) -> bool:
        """Whether the tiles would show different things in one place, with `b` at `x`, `y` from `a`."""
        one, other = _overlap(self._images[a], self._images[b], round(x / self._factor), round(y / self._factor))
        if min(one.shape) < 4 or max(np.vdot(one, one), np.vdot(other, other)) < _ENOUGH_TO_CONTRADICT:
            return False
        return correlation(one, other) < _CONTRADICTING_R

    def register(self, pairs: Sequence[tuple[int, int]]) -> list[Link]:
        largest = np.max([image.shape for image in self._images], axis=0)
        shape = tuple(fft.next_fast_len(2 * int(side), real=True) for side in largest)
        spectra = {i: _spectra(self._images[i], shape) for i in {i for pair in pairs for i in pair}}
        links = []
        for a, b in progress(pairs, what="Registering", unit="pairs"):
            peak = np.unravel_index(_scores(spectra[a], spectra[b], shape).argmax(), shape)
            y, x = (int(at) if at < side else int(at) - n for at, side, n in zip(peak, largest, shape, strict=True))
            one, other = _overlap(self._images[a], self._images[b], x, y)
            if correlation(one, other) < _LEAST_THUMBNAIL_R or strength(one, other) < _LEAST_STRENGTH / 3:
                continue
            agreement = ndimage.uniform_filter(one * other, max(1, _WINDOW_PX // self._factor), mode="constant")
            row, column = np.unravel_index(agreement.argmax(), agreement.shape)
            centre = int(column) * self._factor, int(row) * self._factor
            if link := self._exactly(a, b, x * self._factor, y * self._factor, centre):
                links.append(link)
        return links

    def _exactly(self, a: int, b: int, x: int, y: int, centre: tuple[int, int]) -> Link | None:
        """Search round `x`, `y` in one window, whose centre is measured from the corner of the overlap."""
        first, second = self._tiles[a], self._tiles[b]
        rows = [_window(part, centre[1]) for part in shared(first.height, second.height, y)]
        columns = [_window(part, centre[0]) for part in shared(first.width, second.width, x)]
        if rows[0].start == rows[0].stop or columns[0].start == columns[0].stop:
            return None
        one = detail(first.grey(rows[0], columns[0]), 0.7, 4, axes=(0, 1))
        other = detail(second.grey(rows[1], columns[1]), 0.7, 4, axes=(0, 1))
        reach = 2 * self._factor + 1
        shape = tuple(fft.next_fast_len(side + 2 * reach + 1, real=True) for side in one.shape)
        near = np.arange(-reach, reach + 1)
        scores = _scores(_spectra(one, shape), _spectra(other, shape), shape)[np.ix_(near, near)]
        down, right = (int(near[at]) for at in np.unravel_index(scores.argmax(), scores.shape))
        one, other = _overlap(one, other, right, down)
        # Two outlines of tissue can be alike by chance, so only what lies within them counts.
        within = ndimage.minimum_filter((one != 0) | (other != 0), _OUTLINE_PX)
        one, other = one * within, other * within
        if max(abs(down), abs(right)) == reach or correlation(one, other) < _LEAST_R:
            return None
        found = strength(one, other)
        return Link(a, b, x + right, y + down, found) if found >= _LEAST_STRENGTH else None


def _window(part: slice, centre: int) -> slice:
    start = max(part.start, min(part.start + centre - _WINDOW_PX // 2, part.stop - _WINDOW_PX))
    return slice(start, min(start + _WINDOW_PX, part.stop))
