"""Optimal one-to-one assignment on a sparse bipartite graph, given as its edges.

SciPy's solvers need a dense matrix, or take time quadratic in the nodes even where each has one
neighbour. Here a search only visits the nodes that compete, so a whole slide is one problem.
"""

from collections.abc import Iterator
from heapq import heappop, heappush

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csgraph

from histobench.stats.bootstrap import Floats

Indices = NDArray[np.intp]

_BATCH_EDGES = 10_000


def _graph(start: Indices, end: Indices, n_nodes: int) -> sparse.csr_array:
    edges = (start.astype(np.int32), end.astype(np.int32))
    return sparse.csr_array((np.ones(len(start), dtype=np.int32), edges), shape=(n_nodes, n_nodes))


def _alone(left: Indices, right: Indices) -> NDArray[np.bool_]:
    """The edges that share no node with another."""
    return (np.bincount(left)[left] == 1) & (np.bincount(right)[right] == 1)


def _renumbered(nodes: Indices) -> Indices:
    """Close the gaps in the numbering, and keep the order."""
    return np.unique(nodes, return_inverse=True)[1]


def _batches(left: Indices, right: Indices, edges: Indices) -> Iterator[Indices]:
    """Split edges into runs of whole connected components. Small problems keep the time linear."""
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


def largest_size(left: Indices, right: Indices) -> int:
    """How many pairs the largest matching has."""
    alone = _alone(left, right)
    batches = _batches(left, right, np.flatnonzero(~alone))
    partners = (_some_largest(_renumbered(left[edges]), _renumbered(right[edges])) for edges in batches)
    return int(alone.sum() + sum((partner >= 0).sum() for partner in partners))


def _dispensable(left: Indices, right: Indices) -> NDArray[np.bool_]:
    """The left nodes that some largest matching leaves out (Dulmage and Mendelsohn 1958)."""
    partner = _some_largest(left, right)
    root = left.max() + 1
    free = np.flatnonzero(np.bincount(partner[partner >= 0], minlength=root) == 0)
    taken = partner[right] >= 0
    start = np.concatenate([left[taken], np.full(len(free), root)])
    end = np.concatenate([partner[right[taken]], free])
    reached = np.zeros(root + 1, dtype=bool)
    reached[csgraph.breadth_first_order(_graph(start, end, root + 1), root, return_predecessors=False)] = True
    return reached[:root]


class _Assignment:
    """Gives every row a column at the least total cost, by shortest augmenting paths (Tomizawa 1971)."""

    def __init__(self, row: Indices, column: Indices, cost: Floats) -> None:
        """The edges come sorted by row, then cost. A row starts at its cheapest column if that is free."""
        first = np.flatnonzero(np.diff(row, prepend=-1, append=-1))
        self.held = np.full(len(first) - 1, -1)
        owner = np.full(column.max() + 1, -1)
        claimed, claimant = np.unique(column[first[:-1]], return_index=True)
        self.held[claimant], owner[claimed] = first[claimant], claimant
        # Memory views give Python's own numbers, which the search reads far faster than NumPy's.
        self.first, self.row, self.column, self.edge_of = first.data, row.data, column.data, self.held.data
        self.owner, self.cost, self.price = owner.data, cost.data, np.zeros(len(owner)).data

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
    edges = edges[np.lexsort((column[edges], cost[edges], row[edges]))]
    return edges[_Assignment(_renumbered(row[edges]), column[edges], cost[edges]).solve()]


def _solve(left: Indices, right: Indices, cost: Floats) -> Indices:
    """Every largest matching covers the neighbours of the dispensable left nodes with those nodes, and the
    other left nodes with the other right ones. That makes two problems in which one side is covered whole."""
    spare = _dispensable(left, right)[left]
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
