"""The upright square of a given side that holds the most points."""

import numpy as np
from numpy.typing import NDArray

from histobench.stats.intervals import Floats


def fullest_square(xy: Floats, side: float) -> NDArray[np.intp]:
    """The rows of the points in it, its edges included. The search is exact, and on no grid.

    Some fullest square has a point on its left edge and one on its top edge. Branch and bound goes through
    ranges of such corners: none of a range's squares holds more than all of them cover together.
    """
    best = np.empty(0, np.intp)
    if not len(xy):
        return best
    edges = [np.unique(xy[:, axis]) for axis in (0, 1)]
    open_ranges = [([(0, len(edges[0]) - 1), (0, len(edges[1]) - 1)], np.arange(len(xy)))]
    while open_ranges:
        ranges, rows = open_ranges.pop()
        if len(rows) <= len(best):
            continue
        spans = [edge[last] - edge[first] for edge, (first, last) in zip(edges, ranges, strict=True)]
        if not any(spans):
            best = rows
            continue
        axis = int(spans[1] > spans[0])
        (first, last), along, halves = ranges[axis], xy[rows, axis], []
        for low, high in ((first, (first + last) // 2), ((first + last) // 2 + 1, last)):
            covered = rows[(along >= edges[axis][low]) & (along <= edges[axis][high] + side)]
            halves.append(([(low, high) if i == axis else ranges[i] for i in (0, 1)], covered))
        open_ranges += sorted(halves, key=lambda half: len(half[1]))
    return best
