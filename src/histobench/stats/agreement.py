"""Agreement between readers, as functions of how often each group of cells is drawn.

`votes` has a row per cell and a column per reader, and holds class indices, with -1 for no vote.
`group` gives each cell's group, numbered from 0 without gaps.
"""

import numpy as np

from histobench.stats.assignment import Indices
from histobench.stats.intervals import Floats, Statistics, ratio

LIMITS_OF_AGREEMENT_SD = 1.96


def _totals(values: Floats, group: Indices) -> Floats:
    """Add the rows of each group."""
    return np.column_stack([np.bincount(group, weights=column) for column in values.T])


def _tallies(votes: Indices, n_classes: int) -> Floats:
    return np.column_stack([(votes == index).sum(axis=1) for index in range(n_classes)]).astype(float)


def confusion(votes: Indices, n_classes: int) -> Indices:
    """The first reader's classes by the second's."""
    return np.bincount(votes[:, 0] * n_classes + votes[:, 1], minlength=n_classes**2).reshape(n_classes, -1)


def pair_statistics(votes: Indices, group: Indices, n_classes: int) -> Statistics:
    """For two readers with no vote missing: `observed`, `cohen_kappa` and `positive_<class index>`."""
    one, other = _tallies(votes[:, :1], n_classes), _tallies(votes[:, 1:], n_classes)
    totals = [_totals(values, group) for values in (one, other, one * other)]

    def statistics(weights: Floats) -> dict[str, Floats]:
        first, second, both = (weights @ total for total in totals)
        n, same, chance = first.sum(axis=1), both.sum(axis=1), (first * second).sum(axis=1)
        positive = ratio(2 * both, first + second)
        return {
            "observed": ratio(same, n),
            "cohen_kappa": ratio(n * same - chance, n * n - chance),
            **{f"positive_{index}": positive[:, index] for index in range(n_classes)},
        }

    return statistics


def panel_statistics(votes: Indices, group: Indices, n_classes: int) -> Statistics:
    """For cells of two or more votes: nominal `krippendorff_alpha`, and `fleiss_kappa` if none is missing.

    Both set the votes' disagreement within cells against that of all votes pooled. Alpha draws the pooled
    pairs without replacement, kappa with.
    """
    tallies = _tallies(votes, n_classes)
    cast = tallies.sum(axis=1)
    within = np.bincount(group, weights=(cast**2 - (tallies**2).sum(axis=1)) / (cast - 1))
    totals = _totals(tallies, group)

    def statistics(weights: Floats) -> dict[str, Floats]:
        per_class = weights @ totals
        n = per_class.sum(axis=1)
        share = ratio(weights @ within, n**2 - (per_class**2).sum(axis=1))
        return {"fleiss_kappa": 1 - n * share, "krippendorff_alpha": 1 - (n - 1) * share}

    return statistics


def count_statistics(a: Indices, b: Indices) -> Statistics:
    """For two counts per case: Shrout and Fleiss's ICCs, and Bland and Altman's figures for `a - b`."""
    total, difference = (a + b).astype(float), (a - b).astype(float)

    def statistics(weights: Floats) -> dict[str, Floats]:
        n = weights.sum(axis=1)

        def variance(values: Floats) -> Floats:
            return np.maximum(0, ratio(n * (weights @ values**2) - (weights @ values) ** 2, n * (n - 1)))

        bias = weights @ difference / n
        cases, residual = variance(total) / 2, variance(difference) / 2
        raters, within = n * bias**2 / 2, weights @ difference**2 / (2 * n)
        reach = LIMITS_OF_AGREEMENT_SD * np.sqrt(2 * residual)
        return {
            "icc_1_1": ratio(cases - within, cases + within),
            "icc_2_1": ratio(cases - residual, cases + residual + 2 * (raters - residual) / n),
            "icc_3_1": ratio(cases - residual, cases + residual),
            "mean_difference": bias,
            "lower_limit": bias - reach,
            "upper_limit": bias + reach,
        }

    return statistics
