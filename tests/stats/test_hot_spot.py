import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from histobench.stats.hot_spot import fullest_square

whole = st.integers(0, 24)


@given(st.lists(st.tuples(whole, whole), max_size=40), st.integers(1, 30))
def test_the_count_is_that_of_trying_every_place(points, side):
    xy = np.array(points, dtype=float).reshape(-1, 2)
    places = np.mgrid[-side:25:0.5, -side:25:0.5].reshape(2, -1).T[:, None]
    expected = ((xy >= places) & (xy <= places + side)).all(axis=2).sum(axis=1).max()
    rows = fullest_square(xy, side)
    assert len(set(rows)) == len(rows) == expected
    assert not len(rows) or (np.ptp(xy[rows], axis=0) <= side).all()


@given(st.integers(0, 10_000))
def test_clusters_of_real_positions(seed):
    rng = np.random.default_rng(seed)
    xy = rng.uniform(0, 5000, (6, 2))[rng.integers(6, size=120)] + rng.normal(0, 400, (120, 2))
    side = rng.uniform(50, 3000)
    in_x, in_y = ((along >= along[:, None]) & (along <= along[:, None] + side) for along in xy.T)
    assert len(fullest_square(xy, side)) == (in_x.astype(int) @ in_y.T).max()


@given(st.integers(0, 10_000))
def test_evenly_spread_cells_on_whole_pixels(seed):
    rng = np.random.default_rng(seed)
    size, side = rng.integers(20, 120, 2), int(rng.integers(4, 40))
    xy = rng.integers(0, size, (2000, 2))
    sums = np.histogram2d(*xy.T, [np.arange(-1, n + side + 1) for n in size])[0].cumsum(axis=0).cumsum(axis=1)
    n = side + 1
    assert (
        len(fullest_square(xy.astype(float), side))
        == (sums[n:, n:] - sums[:-n, n:] - sums[n:, :-n] + sums[:-n, :-n]).max()
    )


def test_a_cluster_is_found_among_many_cells():
    rng = np.random.default_rng(0)
    xy = np.vstack([rng.uniform(0, 100_000, (200_000, 2)), rng.uniform(41_000, 42_000, (400, 2))])
    assert set(range(200_000, 200_400)) <= set(fullest_square(xy, 5657))
