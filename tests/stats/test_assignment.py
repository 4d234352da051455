import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.sparse.csgraph import maximum_bipartite_matching

from histobench.stats import assignment
from histobench.stats.assignment import assign, largest_size


def random_graph(seed, most_nodes):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, most_nodes, size=2)
    left, right = np.nonzero(rng.random(shape) < rng.uniform(0.5, 4) / shape.max())
    return left, right, rng.integers(0, 6, len(left)).astype(float), shape


@given(st.integers(0, 10**6), st.sampled_from([3, 10_000]))
def test_size_and_cost_equal_scipys_dense_solver(seed, batch):
    left, right, cost, shape = random_graph(seed, 80)
    matrix = np.full(shape, 1e6)
    matrix[left, right] = cost
    best = matrix[linear_sum_assignment(matrix)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(assignment, "_BATCH_EDGES", batch)
        chosen = assign(left, right, cost)
    assert len(set(left[chosen])) == len(set(right[chosen])) == len(chosen) == (best < 1e6).sum()
    assert cost[chosen].sum() == best[best < 1e6].sum()


@pytest.mark.parametrize("run", [1, 7, 50, 50_000])
@given(seed=st.integers(0, 10**6))
def test_largest_size_equals_scipys_however_the_graph_is_cut(seed, run):
    left, right, _, shape = random_graph(seed, 60)
    graph = sparse.csr_matrix((np.ones(len(left)), (left, right)), shape=shape)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(assignment, "_RUN_EDGES", run)
        patch.setattr(assignment, "_BATCH_EDGES", run)
        assert largest_size(left, right) == (maximum_bipartite_matching(graph) >= 0).sum()


def test_a_chain_is_shifted_whole_to_gain_one_pair():
    n = 5000
    left = np.repeat(np.arange(n), 2)[:-1]
    right = np.repeat(np.arange(n), 2)[1:]
    chosen = assign(left, right, (left == right).astype(float))
    assert sorted(chosen) == np.flatnonzero(left == right).tolist()
