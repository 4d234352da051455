"""Pairing points by distance. Points are rows of x, y and any more coordinates; every radius is inclusive."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from histobench.errors import InputError
from histobench.stats.assignment import Indices, assign, largest_size
from histobench.stats.intervals import Floats

MAX_PAIRS = 10_000_000  # matching this many fits in 3 GB
_MAX_COUNTED_PAIRS = 2 * MAX_PAIRS  # and so does counting the matches among this many
# Decimal coordinates and micrometres are inexact in binary: a distance of just the radius must still count.
SLACK = 1e-9
_SAMPLE, _LONGEST_STRIDE = 500, 97


class TooManyPairs(InputError):
    """The radius takes in far more than a cell's neighbours."""


@dataclass(frozen=True)
class Pairs:
    """Point `a[k]` of one set and point `b[k]` of the other lie `distance[k]` apart."""

    a: Indices
    b: Indices
    distance: Floats

    def __len__(self) -> int:
        return len(self.a)

    def __getitem__(self, which: Indices | NDArray[np.bool_]) -> "Pairs":
        return Pairs(self.a[which], self.b[which], self.distance[which])


def _tree(points: Floats) -> KDTree:
    return KDTree(points, balanced_tree=False, compact_nodes=False)


def near_pairs(a: Floats, b: Floats, radius: float, limit: int = MAX_PAIRS) -> Pairs:
    """Every pair within the radius, without a matrix of all distances."""
    if not len(a) or not len(b):
        return Pairs(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0))
    tree = _tree(b)
    if len(a) * len(b) > limit:
        sample = a[:: min(max(1, len(a) // _SAMPLE), _LONGEST_STRIDE)]
        expected = tree.query_ball_point(sample, radius, return_length=True).mean() * len(a)
        if expected > limit:
            raise TooManyPairs(
                f"About {expected:,.0f} pairs of points lie within {radius:g} of each other, and the limit "
                f"is {limit:,}. Check the radius and its unit: it should be about the size of a cell."
            )
    found = _tree(a).sparse_distance_matrix(tree, radius + SLACK, output_type="ndarray")
    return Pairs(found["i"].copy(), found["j"].copy(), found["v"].copy())


def by_position(points: Floats) -> Indices:
    """Return the order of points by position. It breaks ties without depending on the order in the file."""
    order = np.argsort(points[:, 1] + 1j * points[:, 0], kind="stable")  # by y, then x, and quick if sorted
    for column in points.T[2:]:
        order = order[np.argsort(column[order], kind="stable")]
    return order


def match_points(a: Floats, b: Floats, radius: float) -> Pairs:
    """Pair as many points as possible, each at most once and within the radius, at the least total distance.

    The same positions are paired whatever order they come in.
    """
    order_a, order_b = by_position(a), by_position(b)
    near = near_pairs(a[order_a], b[order_b], radius)
    chosen = near[assign(near.a, near.b, near.distance)]
    return Pairs(order_a[chosen.a], order_b[chosen.b], chosen.distance)


def join_sets(sets: Sequence[Floats], radius: float) -> Indices:
    """Join the points of several sets into cells. Return each point's cell number, with the sets concatenated.

    Every two sets are matched, and a cell is the points that those pairs link. Where that would put two points of one
    set in a cell, the links are taken from the shortest up, and one that would do so is passed over.
    """
    starts = np.cumsum([0, *map(len, sets)])
    matched = {(a, b): match_points(sets[a], sets[b], radius) for a, b in combinations(range(len(sets)), 2)}
    ends = np.concatenate([np.column_stack([p.a + starts[a], p.b + starts[b]]) for (a, b), p in matched.items()])
    lengths = np.concatenate([pairs.distance for pairs in matched.values()])
    links = coo_array((np.ones(len(ends)), (ends[:, 0], ends[:, 1])), shape=(starts[-1],) * 2)
    cell, owner = connected_components(links, directed=False)[1], np.repeat(np.arange(len(sets)), np.diff(starts))
    keys, repeats = np.unique(cell.astype(np.intp) * len(sets) + owner, return_counts=True)
    crowded = np.isin(cell, keys[repeats > 1] // len(sets))
    members = {point: [point] for point in np.flatnonzero(crowded).tolist()}
    by_length = ends[np.argsort(lengths, kind="stable")]
    for one, other in by_length[crowded[by_length[:, 0]]].tolist():
        joined = members[one] + members[other]
        if len(set(owner[joined])) == len(joined):
            members.update(dict.fromkeys(joined, joined))
    cell[crowded] = [starts[-1] + min(points) for points in members.values()]
    return np.unique(cell, return_inverse=True)[1]


def matches_by_radius(a: Floats, b: Floats, radii: Sequence[float]) -> dict[float, int]:
    """The size of the largest matching at each radius, leaving out those past the limit on pairs."""
    a, b, radii = a[_tree(a).indices], b[_tree(b).indices], sorted(radii)  # near points get near numbers
    try:
        near = near_pairs(a, b, radii[-1], _MAX_COUNTED_PAIRS)
    except TooManyPairs:
        return matches_by_radius(a, b, radii[:-1]) if len(radii) > 1 else {}
    near = near[np.argsort(near.a, kind="stable")]
    within = ((radius, near.distance <= radius + SLACK) for radius in radii)
    return {radius: largest_size(near.a[kept], near.b[kept]) for radius, kept in within}


def nearest_distance(points: Floats, others: Floats, limit: float) -> Floats:
    """How far each point is from the nearest of the others: infinite if none is within the limit."""
    return _tree(others).query(points, distance_upper_bound=limit)[0]


def highest_nearby(points: Floats, others: Floats, values: Floats, radius: float) -> Floats:
    """The highest value among the others within the radius of each point: minus infinity if there is none."""
    near = near_pairs(points, others, radius)
    highest = np.full(len(points), -np.inf)
    np.maximum.at(highest, near.a, values[near.b])
    return highest


def ranks(points: Floats, scores: Floats) -> Indices:
    """Each point's place going down by score, from 0. Equal scores go by position."""
    return np.argsort(np.lexsort((*points.T, -scores)))


def suppress(points: Floats, scores: Floats, distance: float) -> NDArray[np.bool_]:
    """Apply non-maximum suppression: by falling score, keep each point not within `distance` of one already kept."""
    rank = ranks(points, scores)
    near = near_pairs(points, points, distance)
    near = near[rank[near.a] < rank[near.b]]
    near = near[np.argsort(rank[near.a])]
    kept = [True] * len(points)
    for stronger, weaker in zip(near.a.data, near.b.data, strict=True):
        if kept[stronger]:
            kept[weaker] = False
    return np.array(kept, dtype=bool)
