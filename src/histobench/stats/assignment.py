"""Optimal one-to-one assignment on a sparse bipartite graph, given as its edges.

SciPy's solvers need a dense matrix, or take time quadratic in the nodes even where each has one
neighbour. Here a search only visits the nodes that compete, so a whole slide is one problem. Where nearly all
of them compete, SciPy's dense solver is the quicker.
"""

from collections.abc import Iterator
from heapq import heappop, heappush

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csgraph

from histobench.stats.intervals import Floats

Indices = NDArray[np.intp]

_BATCH_EDGES = 10_000
_RUN_EDGES = 50_000
_DENSE_EDGES, _DENSE_SHARE = 5_000, 0.2


def _graph(start: NDArray[np.integer], end: NDArray[np.integer], n_nodes: int) -> sparse.csr_array:
    edges = (start.astype(np.int32, copy=False), end.astype(np.int32, copy=False))
    return sparse.csr_array((np.ones(len(start), dtype=np.int32), edges), shape=(n_nodes, n_nodes))


def _alone(left: Indices, right: Indices) -> NDArray[np.bool_]:
    """The edges that share no node with another."""
    return (np.bincount(left)[left] == 1) & (np.bincount(right)[right] == 1)


def _renumbered(nodes: Indices) -> Indices:
    """Close the gaps in the numbering, and keep the order."""
    return np.unique(nodes, return_inverse=True)[1]


def _batches(left: Indices, right: Indices, edges: Indices) -> Iterator[Indices]:
    """Split edges into batches of whole connected components. Small problems keep the time linear."""
    if not len(edges):
        return
    start, end = left[edges], left.max() + 1 + right[edges]
    component = csgraph.connected_components(_graph(start, end, end.max() + 1), directed=False)[1][start]
    order = np.argsort(component, kind="stable")
    firsts = np.flatnonzero(np.diff(component[order], prepend=-1))
    yield from np.split(edges[order], firsts[1:][np.diff(firsts // _BATCH_EDGES) > 0])


def _some_largest(left: Indices, right: Indices) -> Indices:
    """Each right node's partner, or -1, in one of the largest matchings.

    As a flow, since SciPy's `maximum_bipartite_matching` can run for minutes on densely packed cells.
    """
    n_left = left.max() + 1
    source = n_left + right.max() + 1
    lefts, rights = np.arange(n_left), np.arange(n_left, source)
    start = np.concatenate([np.full_like(lefts, source), left, rights])
    end = np.concatenate([lefts, n_left + right, np.full_like(rights, source + 1)])
    flow = csgraph.maximum_flow(_graph(start, end, source + 2), source, source + 1).flow[:n_left].tocoo()
    partner = np.full(len(rights), -1)
    partner[flow.col[flow.data > 0] - n_left] = flow.row[flow.data > 0]
    return partner


def _spare(left: Indices, right: Indices, partner: Indices) -> NDArray[np.bool_]:
    """Mark the left nodes that are unmatched, or that an unmatched one can displace.

    `partner` is each right node's matched left node, or -1.
    """
    root = max(left.max(), partner.max()) + 1
    free = np.flatnonzero(np.bincount(partner[partner >= 0], minlength=root) == 0)
    taken = (partner >= 0)[right]
    start = np.concatenate([left[taken], np.full(len(free), root)], dtype=np.int32)
    end = np.concatenate([partner[right[taken]], free], dtype=np.int32)
    reached = np.zeros(root + 1, dtype=bool)
    reached[csgraph.breadth_first_order(_graph(start, end, root + 1), root, return_predecessors=False)] = True
    return reached[:root]


def _match_into(partner: Indices, left: Indices, right: Indices) -> None:
    """Record one of the largest matchings of these edges."""
    if len(left):
        lefts, rights = (np.unique(nodes, return_inverse=True) for nodes in (left, right))
        found = _some_largest(lefts[1], rights[1])
        partner[rights[0]] = np.where(found >= 0, lefts[0][found], -1)


def largest_size(left: Indices, right: Indices) -> int:
    """How many pairs the largest matching has. The edges come sorted by left node.

    Packed cells form one component, on which a flow takes more than linear time. So runs of left nodes are
    matched apart, which is nearly right if near nodes have near numbers, and then only the nodes that lie
    between a free left and a free right one are matched again.
    """
    if not len(left):
        return 0
    of_right, of_left = np.full(right.max() + 1, -1), np.full(left.max() + 1, -1)
    alone = _alone(left, right)
    of_right[right[alone]] = left[alone]
    contested = np.flatnonzero(~alone)
    ends = np.searchsorted(contested, np.searchsorted(left, left[contested[::_RUN_EDGES]]))
    for edges in np.split(contested, ends[1:]):
        edges = edges[of_right[right[edges]] < 0]
        _match_into(of_right, left[edges], right[edges])
    of_left[of_right[of_right >= 0]] = np.flatnonzero(of_right >= 0)
    between = _spare(left, right, of_right)[left] & _spare(right, left, of_left)[right]
    for edges in _batches(left, right, np.flatnonzero(between)):
        _match_into(of_right, left[edges], right[edges])
    return int((of_right >= 0).sum())


class _Assignment:
    """Gives every row a column at the least total cost, by shortest augmenting paths (Tomizawa 1971)."""

    def __init__(self, row: Indices, column: Indices, cost: Floats) -> None:
        """Set up the search.

        The edges come sorted by row, then cost. A row starts at its cheapest column if that is free.
        """
        first = np.flatnonzero(np.diff(row, prepend=-1, append=-1))
        self.held = np.full(len(first) - 1, -1)
        owner = np.full(column.max() + 1, -1)
        claimed, claimant = np.unique(column[first[:-1]], return_index=True)
        self.held[claimant], owner[claimed] = first[claimant], claimant
        # Memory views give Python's own numbers, which the search reads far faster than NumPy's.
        self.first, self.row, self.column, self.edge_of = first.data, row.data, column.data, self.held.data
        self.owner, self.cost = owner.data, cost.data
        self.price = memoryview(bytearray(8 * len(owner))).cast("d")

    def solve(self) -> Indices:
        """The edge that each row takes."""
        for row in np.flatnonzero(self.held < 0).tolist():
            self._augment(row)
        return self.held

    def _augment(self, row: int) -> None:
        column, cost, price, owner, edge_of = self.column, self.cost, self.price, self.owner, self.edge_of
        queue: list[tuple[float, bool, int]] = []
        settled: dict[int, tuple[float, int]] = {}
        so_far = 0.0
        while row >= 0:
            for edge in range(self.first[row], self.first[row + 1]):
                to = column[edge]
                if to not in settled:
                    heappush(queue, (so_far + cost[edge] + price[to], owner[to] >= 0, edge))
            length, _, edge = heappop(queue)
            while column[edge] in settled:
                length, _, edge = heappop(queue)
            settled[column[edge]] = (length, edge)
            row = owner[column[edge]]
            if row >= 0:
                so_far = length - cost[edge_of[row]] - price[column[edge]]
        for to, (shorter, _) in settled.items():
            price[to] += length - shorter
        while edge >= 0:
            row = self.row[edge]
            released, edge_of[row], owner[column[edge]] = edge_of[row], edge, row
            edge = settled[column[released]][1] if released >= 0 else -1


def _cover_rows(row: Indices, column: Indices, cost: Floats, edges: Indices) -> Indices:
    if not len(edges):
        return edges
    n_rows, n_columns = (np.count_nonzero(np.bincount(nodes[edges])) for nodes in (row, column))
    if len(edges) > max(_DENSE_EDGES, _DENSE_SHARE * n_rows * n_columns):
        rows, columns = _renumbered(row[edges]), _renumbered(column[edges])
        costs = np.full((n_rows, n_columns), np.inf)
        costs[rows, columns] = cost[edges]
        return edges[linear_sum_assignment(costs)[1][rows] == columns]
    edges = edges[np.lexsort((column[edges], cost[edges], row[edges]))]
    return edges[_Assignment(_renumbered(row[edges]), column[edges], cost[edges]).solve()]


def _solve(left: Indices, right: Indices, cost: Floats) -> Indices:
    """Return the edges of the cheapest of the largest matchings.

    Every largest matching pairs the neighbours of the `_spare` left nodes with those nodes, and the other left nodes
    with the other right ones (Dulmage and Mendelsohn 1958). That makes two problems, in each of which one side is
    matched completely.
    """
    spare = _spare(left, right, _some_largest(left, right))[left]
    scarce = np.bincount(right, weights=spare)[right] > 0
    by_right = _cover_rows(right, left, cost, np.flatnonzero(spare))
    return np.concatenate([by_right, _cover_rows(left, right, cost, np.flatnonzero(~scarce))])


def assign(left: Indices, right: Indices, cost: Floats) -> Indices:
    """The edges of the largest matching that has, among the largest, the least total cost."""
    alone = _alone(left, right)
    chosen = [
        edges[_solve(_renumbered(left[edges]), _renumbered(right[edges]), cost[edges])]
        for edges in _batches(left, right, np.flatnonzero(~alone))
    ]
    return np.concatenate([np.flatnonzero(alone), *chosen])
