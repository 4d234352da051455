"""Agreement between readers, and between two counts of the same cases.

`votes` has a row per cell and a column per reader, and holds class indices, with -1 for no vote.
`group` gives each cell's group, numbered from 0 without gaps.
"""

import numpy as np
from numpy.typing import NDArray

from histobench.stats.assignment import Indices
from histobench.stats.intervals import CORRELATION, UNBOUNDED, Figure, Floats, ratio, share, totals

LIMITS_OF_AGREEMENT_SD = 1.96


def _tallies(votes: Indices, group: Indices, n_classes: int) -> Indices:
    """How many votes each group has for each class."""
    cells = (group[:, None] * n_classes + votes)[votes >= 0]
    return np.bincount(cells, minlength=(group.max() + 1) * n_classes).reshape(-1, n_classes)


def _coefficient(values: Floats) -> Figure:
    """Make a `Figure` of a kappa or an ICC. Its range is -1 to 1, but the ICC(2,1) of opposed counts can be lower."""
    return Figure.of(values, (min(-1.0, 2 * values[0]), 1.0) if values[0] < -1 else CORRELATION)


def confusion(votes: Indices, n_classes: int) -> Indices:
    """Return two readers' confusion matrix, with the first reader's classes as rows."""
    return np.bincount(votes[:, 0] * n_classes + votes[:, 1], minlength=n_classes**2).reshape(n_classes, -1)


def pair_figures(votes: Indices, group: Indices, n_classes: int) -> dict[str, Figure]:
    """Return `observed`, `cohen_kappa`, `positive_<k>` and `agreed_share_<k>` of two readers with no missing vote."""
    one, other = votes[:, :1], votes[:, 1:]
    first, second, both = (_tallies(v, group, n_classes) for v in (one, other, np.where(one == other, one, -1)))
    n, same = totals(first.sum(axis=1)), totals(both.sum(axis=1))
    chance = (totals(first) * totals(second)).sum(axis=1)
    return {
        "observed": share(both.sum(axis=1), first.sum(axis=1)),
        "cohen_kappa": _coefficient(ratio(n * same - chance, n * n - chance)),
        **{f"positive_{k}": share(2 * both[:, k], first[:, k] + second[:, k]) for k in range(n_classes)},
        **{f"agreed_share_{k}": share(both[:, k], first[:, k] + second[:, k] - both[:, k]) for k in range(n_classes)},
    }


def panel_figures(votes: Indices, group: Indices, n_classes: int) -> dict[str, Figure]:
    """Return nominal `krippendorff_alpha`, and `fleiss_kappa`, which holds only if no vote is missing.

    Every cell must have two or more votes.

    Both set the votes' disagreement within cells against that of all votes pooled. Alpha draws the pooled
    pairs without replacement, kappa with.
    """
    tallies = _tallies(votes, np.arange(len(votes)), n_classes)
    cast = tallies.sum(axis=1)
    within = totals(np.bincount(group, weights=(cast**2 - (tallies**2).sum(axis=1)) / (cast - 1)))
    per_class = totals(_tallies(votes, group, n_classes))
    n = per_class.sum(axis=1)
    disagreement = ratio(within, n**2 - (per_class**2).sum(axis=1))
    return {
        "fleiss_kappa": _coefficient(1 - n * disagreement),
        "krippendorff_alpha": _coefficient(1 - (n - 1) * disagreement),
    }


def weighted_kappa(a: NDArray, b: NDArray) -> Figure:
    """Cohen's kappa with quadratic weights, of two grades for each case."""
    n, expected = totals(np.ones(len(a))), totals(a**2 + b**2)
    return _coefficient(1 - ratio(n * totals((a - b) ** 2), n * expected - 2 * totals(a) * totals(b)))


def count_figures(a: NDArray, b: NDArray) -> dict[str, Figure]:
    """Return Shrout and Fleiss's ICCs of two counts per case, and Bland and Altman's figures for `a - b`."""
    total, difference = (a + b).astype(float), (a - b).astype(float)
    n = totals(np.ones(len(a)))

    def variance(values: Floats) -> Floats:
        squares = n * totals(values**2)
        spread = squares - totals(values) ** 2
        return ratio(np.where(spread > 1e-12 * squares[0], spread, 0), n * (n - 1))  # rounding is no spread

    bias = ratio(totals(difference), n)
    cases, residual = variance(total) / 2, variance(difference) / 2
    raters, within = n * bias**2 / 2, ratio(totals(difference**2), 2 * n)
    reach = LIMITS_OF_AGREEMENT_SD * np.sqrt(2 * residual)
    return {
        "icc_1_1": _coefficient(ratio(cases - within, cases + within)),
        "icc_2_1": _coefficient(ratio(cases - residual, cases + residual + ratio(2 * (raters - residual), n))),
        "icc_3_1": _coefficient(ratio(cases - residual, cases + residual)),
        "mean_difference": Figure.of(bias, UNBOUNDED),
        "lower_limit": Figure.of(bias - reach, UNBOUNDED),
        "upper_limit": Figure.of(bias + reach, UNBOUNDED),
    }
