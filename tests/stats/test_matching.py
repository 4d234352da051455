import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from histobench.errors import InputError
from histobench.stats.matching import match_points, matches_by_radius, nearest_distance, suppress


def as_points(rows):
    return np.array(rows, dtype=float).reshape(-1, 2)


def on_grid(most):
    """A coarse grid, for many ties, duplicates and distances of just the radius."""
    return st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7)), max_size=most).map(as_points)


def brute_force(a, b, radius):
    """Minus the most pairs, and their least total distance, of every possible matching."""
    if not a:
        return 0, 0
    outcomes = [brute_force(a[1:], b, radius)]
    for index, other in enumerate(b):
        if (distance := math.dist(a[0], other)) <= radius:
            pairs, total = brute_force(a[1:], b[:index] + b[index + 1 :], radius)
            outcomes.append((pairs - 1, total + distance))
    return min(outcomes)


@settings(max_examples=200)
@given(on_grid(6), on_grid(6), st.integers(0, 5))
def test_matching_equals_brute_force(a, b, radius):
    pairs = match_points(a, b, radius)
    most, least = brute_force(a.tolist(), b.tolist(), radius)
    assert len(set(pairs.a)) == len(set(pairs.b)) == len(pairs) == -most
    assert np.linalg.norm(a[pairs.a] - b[pairs.b], axis=1).sum() == pytest.approx(least)
    assert matches_by_radius(a, b, [radius, 20]) == {radius: -most, 20: min(len(a), len(b))}


@settings(max_examples=100)
@given(on_grid(25), on_grid(25), st.integers(0, 4), st.integers(0, 1000))
def test_the_same_positions_are_paired_in_any_order(a, b, radius, seed):
    def paired(a, b):
        pairs = match_points(a, b, radius)
        return sorted(np.hstack([a[pairs.a], b[pairs.b]]).tolist())

    rng = np.random.default_rng(seed)
    assert paired(rng.permutation(a), rng.permutation(b)) == paired(a, b)


@pytest.mark.parametrize("radius", [10, 25, 60])
def test_packed_cells_equal_scipys_dense_solver(radius):
    rng = np.random.default_rng(radius)
    a, b = rng.uniform(0, 800, (700, 2)), rng.uniform(0, 800, (650, 2))
    cost = np.where(cdist(a, b) <= radius, cdist(a, b), 1e6)
    best = cost[linear_sum_assignment(cost)]
    pairs = match_points(a, b, radius)
    assert len(pairs) == (best < 1e6).sum() == matches_by_radius(a, b, [radius])[radius]
    assert pairs.distance.sum() == pytest.approx(best[best < 1e6].sum())


def test_the_radius_applies_before_the_assignment():
    labels, found = as_points([100, 100, 200, 200, 300, 300]), as_points([101, 101, 201, 201, 50, 50])
    pairs = match_points(labels, found, 10)
    assert sorted(zip(pairs.a, pairs.b, strict=True)) == [(0, 0), (1, 1)]


@pytest.mark.parametrize(("x", "pairs"), [(32.2, 1), (32.2001, 0)])
def test_a_distance_of_just_the_radius_counts_despite_rounding(x, pairs):
    assert 32.2 - 7.2 > 25
    assert len(match_points(as_points([7.2, 0]), as_points([x, 0]), 25)) == pairs


def test_memory_grows_with_the_points_and_not_their_product():
    a, b = np.random.default_rng(0).uniform(0, 20_000, (2, 50_000, 2))
    tracemalloc.start()
    match_points(a, b, 25)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * len(a)


def test_a_radius_that_takes_in_the_whole_slide_is_refused():
    a, b = np.random.default_rng(0).uniform(0, 5000, (2, 10_000, 2))
    with pytest.raises(InputError, match="Check the radius and its unit"):
        match_points(a, b, 10_000)
    assert list(matches_by_radius(a, b, [5, 10_000])) == [5]


def test_nearest_distance_is_infinite_beyond_the_limit_and_with_no_others():
    points = as_points([0, 0, 100, 0])
    assert nearest_distance(points, as_points([3, 4]), 50).tolist() == [5, np.inf]
    assert nearest_distance(points, as_points([]), 50).tolist() == [np.inf, np.inf]


@given(on_grid(20), st.integers(0, 3), st.integers(0, 1000))
def test_suppression_equals_the_plain_loop(points, distance, seed):
    scores = np.random.default_rng(seed).random(len(points))
    kept = []
    for index in np.argsort(-scores):
        if all(math.dist(points[index], points[other]) > distance for other in kept):
            kept.append(index)
    assert np.flatnonzero(suppress(points, scores, distance)).tolist() == sorted(kept)


@given(on_grid(20), st.integers(0, 1000))
def test_suppression_of_equal_scores_keeps_the_same_positions_in_any_order(points, seed):
    def kept(points):
        return sorted(points[suppress(points, np.ones(len(points)), 2)].tolist())

    assert kept(np.random.default_rng(seed).permutation(points)) == kept(points)
