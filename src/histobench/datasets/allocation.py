"""Share groups out among splits, so that each split gets its share of every class."""

import numpy as np
from numpy.typing import NDArray

_MISSING_FROM_FIRST = 1000.0  # a class that training never sees is the worst outcome
_EMPTY_SPLIT = 10_000.0
_MISSING = 10.0
_SEARCHED_GROUPS = 3000
_MAX_ROUNDS = 20


def allocate(counts: NDArray, shares: NDArray, rng: np.random.Generator) -> NDArray[np.intp]:
    """Give each group (a row of patch counts per class) the index of its split.

    Groups are dealt at random, and then moved one at a time while that helps. Few groups can trap such a
    search, so it starts again several times.
    """
    portions = counts / counts.sum(axis=0)
    restarts = int(np.clip(600 // len(counts), 1, 40))
    attempts = [_improve(portions, _deal(portions, shares, rng), shares, rng) for _ in range(restarts)]
    return min(attempts, key=lambda attempt: attempt[0])[1]


def _deal(portions: NDArray, shares: NDArray, rng: np.random.Generator) -> NDArray[np.intp]:
    """Shuffle the groups that a class dominates, and cut them at the shares."""
    chosen = np.empty(len(portions), dtype=np.intp)
    dominant = portions.argmax(axis=1)
    for label in np.unique(dominant):
        members = rng.permutation(np.flatnonzero(dominant == label))
        sizes = portions[members, label]
        position = (sizes.cumsum() - sizes * rng.random()) / sizes.sum()
        chosen[members] = np.searchsorted(shares.cumsum()[:-1], position)
    return chosen


def _cost(held: NDArray, shares: NDArray) -> NDArray:
    """`held` is (..., splits, classes): the portion of each class that each split holds."""
    missing = held < 1e-10
    return (
        ((held - shares[:, None]) ** 2 / shares[:, None]).mean(axis=-1).sum(axis=-1)
        + _MISSING * missing.sum(axis=(-2, -1))
        + _MISSING_FROM_FIRST * missing[..., 0, :].sum(axis=-1)
        + _EMPTY_SPLIT * held.shape[-1] * missing.all(axis=-1).sum(axis=-1)
    )


def _improve(
    portions: NDArray, chosen: NDArray[np.intp], shares: NDArray, rng: np.random.Generator
) -> tuple[float, NDArray[np.intp]]:
    one_hot = np.eye(len(shares))
    held = one_hot[chosen].T @ portions
    # Groups that hold much of some class come first, so that a rare class is placed among many groups too.
    candidates = np.argsort(-portions.max(axis=1), kind="stable")[:_SEARCHED_GROUPS]
    for _ in range(_MAX_ROUNDS):
        before = chosen.copy()
        for group in rng.permutation(candidates):
            options = held + (one_hot - one_hot[chosen[group]])[:, :, None] * portions[group]
            costs = _cost(options, shares)
            if costs.min() < costs[chosen[group]] - 1e-12:
                chosen[group] = costs.argmin()
                held = options[chosen[group]]
        if (chosen == before).all():
            break
    return float(_cost(held, shares)), chosen
