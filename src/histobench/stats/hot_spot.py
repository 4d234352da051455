"""The upright square of a given side that holds the most points."""

import math

import numpy as np
from numpy.typing import NDArray

from histobench.stats.assignment import Indices
from histobench.stats.intervals import Floats

_CELLS_PER_POINT = 4


def fullest_square(xy: Floats, side: float) -> Indices:
    """Return the rows of the points in the square that holds most, edges included. It is exact, in O(n log n)."""
    if not len(xy):
        return np.empty(0, np.intp)
    rows = _contenders(xy, side)
    return rows[_by_sweeping(xy[rows], side)]


def _contenders(xy: Floats, side: float) -> Indices:
    """The points that a fullest square could hold. Counts on a grid rule out most of the others, in linear time."""
    origin, extent = xy.min(axis=0), np.ptp(xy, axis=0)
    finest = max(math.sqrt(extent.prod() / (_CELLS_PER_POINT * len(xy))), extent.max() / len(xy))
    if not 2 * finest <= side < extent.max():
        return np.arange(len(xy))
    across = int(side / finest)
    pitch = side / (across - 1e-6)  # so that, rounding or not, a square lies within `across + 1` cells each way
    cells = ((xy - origin) / pitch).astype(np.intp)
    shape = tuple(cells.max(axis=0) + 1)
    cell = np.ravel_multi_index(tuple(cells.T), shape)
    at_most = _block_sums(np.bincount(cell, minlength=math.prod(shape)).reshape(shape), across + 1)
    beyond = cells - np.unravel_index(at_most.argmax(), shape)
    at_least = len(_by_sweeping(xy[(np.abs(beyond - across / 2) <= 0.6 * across + 1).all(axis=1)], side))
    in_reach = _block_sums((at_most >= at_least)[::-1, ::-1], across + 1)[::-1, ::-1] > 0
    return np.flatnonzero(in_reach.ravel()[cell])


def _block_sums(grid: NDArray, size: int) -> NDArray:
    """For each cell, the sum of the square block that starts there."""
    onward = np.cumsum(grid[:, ::-1], axis=1, dtype=np.int32)[:, ::-1]
    onward[:, :-size] -= onward[:, size:]
    for row in range(len(onward) - 2, -1, -1):  # down the columns, cumsum would be several times slower
        onward[row] += onward[row + 1]
    onward[:-size] -= onward[size:]
    return onward


def _by_sweeping(xy: Floats, side: float) -> Indices:
    """Find the fullest square by a sweep. Some fullest square has a point on its left edge and one on its top edge.

    The left edge sweeps across the points, and each point, while it is within reach, adds 1 to the range of top edges
    that would hold it.
    """
    (enters, leaves), (first, past) = (_edges_that_hold(along, side) for along in xy.T)
    # A range is +1 at its start and -1 past its end. In this order, no step on the way counts more than a square holds.
    edges = np.concatenate([leaves, leaves, enters, enters])
    order = np.argsort(edges, kind="stable")
    places, changes = np.concatenate([first, past, past, first]), np.repeat(np.array([-1, 1, -1, 1], np.int8), len(xy))
    left = edges[order[_highest_running_sums(places[order], changes[order]).argmax()]]
    in_reach = (enters <= left) & (left < leaves)
    starts, ends = (np.bincount(edge[in_reach], minlength=past.max() + 1) for edge in (first, past))
    top = np.cumsum(starts - ends).argmax()
    return np.flatnonzero(in_reach & (first <= top) & (top < past))


def _edges_that_hold(along: Floats, side: float) -> tuple[Indices, Indices]:
    """Return the range of the square's edges along one axis that would hold each point, as its start and its end.

    The candidate edges are the points' distinct positions, numbered in order. The end is exclusive.
    """
    edges, own = np.unique(along, return_inverse=True)
    return np.searchsorted(edges + side, edges)[own], own + 1


def _highest_running_sums(places: Indices, changes: NDArray[np.int8]) -> NDArray[np.int32]:
    """Add each change in turn to its place in a row of zeros, and after each give the row's largest prefix sum.

    This is a segment tree, worked a level at a time. Each node's steps are kept together, in order, with how each
    changes the node's highest sum. A place's changes add up to 0, so one cumulative sum serves all of a level's nodes.
    """
    step = np.argsort(places, kind="stable")
    node, changes = places[step], changes[step]
    highest = np.maximum(np.cumsum(changes, dtype=np.int32), 0)
    for _ in range(int(places.max()).bit_length()):
        order = np.argsort((node >> 1) * len(step) + step, kind="stable")  # merges runs that are sorted
        node, step, changes = node[order], step[order], changes[order]
        rises, is_left = np.diff(highest, prepend=0).astype(np.int8)[order], node & 1 == 0
        of_left = np.cumsum(rises * is_left, dtype=np.int32)
        highest = np.maximum(of_left, np.cumsum(np.where(is_left, changes, rises), dtype=np.int32))
        node >>= 1
    return highest
