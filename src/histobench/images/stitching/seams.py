"""Find tiles that flank each other, or overlap by a sliver, from the lines of pixels along their borders."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import fft

from histobench.images.stitching.texture import Detail, correlation, detail, strength
from histobench.images.stitching.tiles import Link, Tile, shared
from histobench.progress import progress

_DEPTH_PX = 64
_SEARCHED = slice(0, _DEPTH_PX - 8, 5)  # a line still resembles the one two pixels away
_SLIP_PX = 3  # scanners' own seams are out by this much
_WORTH_A_LOOK = 0.3
_LEAST_R = 0.4
_LEAST_FLUSH, _LEAST_ELSEWHERE = 6.0, 9.0  # a search of every shift has more chances to be lucky


def _lines(tile: Tile, axis: int, part: slice) -> Detail:
    """Columns for axis 0, where tiles lie side by side, and rows for axis 1."""
    grey = tile.grey(columns=part).T if axis == 0 else tile.grey(rows=part)
    return detail(grey, 1, 6, axes=(1,))


def _aligned(last: Detail, line: Detail, shift: int) -> tuple[Detail, Detail]:
    in_last, in_line = shared(len(last), len(line), shift)
    return last[in_last], line[in_line]


def _best_line(last: Detail, first: Detail, near: int) -> tuple[float, int, int]:
    """The correlation, depth and shift of the line of `first` that is most like `last`."""
    best = (0.0, 0, near)
    for shift in range(near - _SLIP_PX, near + _SLIP_PX + 1):
        in_last, in_first = shared(len(last), first.shape[1], shift)
        a, b = last[in_last], first[:, in_first]
        r = b @ a / np.sqrt(np.einsum("ij,ij->i", b, b) * (a @ a) + 1e-6)
        best = max(best, (float(r.max()), int(r.argmax()), shift))
    return best


def _seam(end: Detail, first: Detail, near: int) -> tuple[int, int, float] | None:
    """The overlap, the shift along the border and the strength. `end` and `first` are two tiles' outer lines."""
    last = end[-1]
    r, _, shift = _best_line(last, first[:1], near)
    deep_r, depth, deep_shift = _best_line(last, first, near)
    # The same line, seen in both tiles, agrees far better than neighbouring lines do.
    if depth and 1 - deep_r < 0.5 * (1 - r):
        if depth == _DEPTH_PX - 1:
            return None
        r, shift, overlap = deep_r, deep_shift, depth + 1
    else:
        depth, overlap = 0, int(1 - r < 0.1 * (1 - correlation(last, end[0])))
    if r < _LEAST_R:
        return None
    found = strength(*_aligned(last, first[depth], shift))
    if overlap == 0 and abs(shift) <= _SLIP_PX:
        return (0, 0, found) if found >= _LEAST_FLUSH else None
    return (overlap, shift, found) if found >= _LEAST_ELSEWHERE else None


def _candidates(ends: list[Detail], firsts: list[Detail]) -> Iterator[tuple[int, int, int]]:
    """Pairs worth a closer look, each with a shift. Every depth and shift is tried at once, by FFT."""
    longest = max(first.shape[1] for first in firsts)
    n = fft.next_fast_len(2 * longest, real=True)
    spectra = [fft.rfft(first[_SEARCHED], n).conj() for first in firsts]
    energies = [np.square(first[_SEARCHED]).sum(axis=1) for first in firsts]
    for a, end in enumerate(progress(ends, what="Comparing borders", unit="tiles")):
        last = end[-1]
        if not last.any():
            continue
        spectrum = fft.rfft(last, n)
        for b, first in enumerate(firsts):
            if a == b or not energies[b].any():
                continue
            if correlation(*_aligned(last, first[0], 0)) > _WORTH_A_LOOK / 2:
                yield a, b, 0
            sums = fft.irfft(spectra[b] * spectrum, n)
            depth, at = np.unravel_index(sums.argmax(), sums.shape)
            shift = int(at) if at < longest else int(at) - n
            if correlation(*_aligned(last, first[_SEARCHED][depth], shift)) > _WORTH_A_LOOK:
                yield a, b, shift


def find_seams(tiles: Sequence[Tile]) -> list[Link]:
    links = set()
    for axis in (0, 1):
        ends = [_lines(tile, axis, slice(-2, None)) for tile in tiles]
        firsts = [_lines(tile, axis, slice(_DEPTH_PX)) for tile in tiles]
        for a, b, near in _candidates(ends, firsts):
            if seam := _seam(ends[a], firsts[b], near):
                overlap, shift, found = seam
                x, y = (tiles[a].width - overlap, shift) if axis == 0 else (shift, tiles[a].height - overlap)
                links.add(Link(a, b, x, y, found, flush=overlap == shift == 0))
    return sorted(links)
