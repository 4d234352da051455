"""One class for each item from several readers' votes, and how well a reader's calls fit a reference.

`votes` has a row per item and a column per reader, and holds class indices, with -1 for no vote.
`group` gives each item's group, numbered from 0 without gaps.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from histobench.stats.assignment import Indices
from histobench.stats.intervals import CORRELATION, Figure, Floats, ratio, recomputed, share, totals

NO_CALL = -1
MAX_STEPS = 2000
_TIE = 1e-9
_SETTLED = 1e-7
# A reader's row of error rates starts from this share of a vote, so that no single vote can rule a class out.
_PRIOR_VOTES = 0.01


def tally(votes: Indices, n_classes: int) -> Indices:
    """Return how many votes each item has for each class."""
    cells = (np.arange(len(votes))[:, None] * n_classes + votes)[votes >= 0]
    return np.bincount(cells, minlength=len(votes) * n_classes).reshape(-1, n_classes)


def leading(support: Floats) -> tuple[Indices, np.ndarray]:
    """Return each row's class of most support, or `NO_CALL` for a tie, and which classes share the lead."""
    leads = support >= support.max(axis=1, keepdims=True) - _TIE
    return np.where((leads.sum(axis=1) == 1) & support.any(axis=1), support.argmax(axis=1), NO_CALL), leads


def majority_of_others(votes: Indices, reader: int, n_classes: int) -> Indices:
    """Return each item's class by the votes of all but one reader."""
    return leading(tally(np.delete(votes, reader, axis=1), n_classes).astype(float))[0]


@dataclass(frozen=True)
class DawidSkene:
    """Dawid and Skene's (1979) model, in which each reader errs independently, at rates of their own.

    Attributes:
        posterior: For each item, the probability of each class.
        sensitivity: For each reader and class, the chance that the reader calls an item of that class so.
        specificity: Likewise, the chance that the reader does not give that class to an item of another.
        converged: Whether the fit settled within `MAX_STEPS`.
    """

    posterior: Floats
    sensitivity: list[list[Figure]]
    specificity: list[list[Figure]]
    converged: bool


def dawid_skene(votes: Indices, group: Indices, n_classes: int) -> DawidSkene:
    """Fit the model by expectation maximisation, from the vote shares. Every item needs a vote.

    The fit is repeated without each group, for the intervals. Items with the same votes are worked as one.
    """
    patterns, of_item = np.unique(votes, axis=0, return_inverse=True)
    of_item, n_readers = of_item.ravel(), votes.shape[1]
    rows, readers = np.nonzero(patterns >= 0)
    cast = sparse.csr_array(
        (np.ones(len(rows)), (rows, readers * n_classes + patterns[rows, readers])),
        shape=(len(patterns), n_readers * n_classes),
    )
    items = sparse.csr_array((np.ones(len(votes)), (of_item, group)))
    counts = tally(patterns, n_classes)
    shares = counts / counts.sum(axis=1, keepdims=True)
    posterior, _, converged = _fit(cast, items.sum(axis=1)[:, None], shares[:, None])

    def rates(kept: Floats) -> dict[str, Floats]:
        expected = _fit(cast, items @ kept.T, posterior)[1]
        hits, truly, called = np.einsum("rkwk->wrk", expected), *(np.einsum(f"rcwt->wr{k}", expected) for k in "tc")
        others = truly.sum(axis=2, keepdims=True) - truly
        return {"sensitivity": ratio(hits, truly), "specificity": 1 - ratio(called - hits, others)}

    found = recomputed(rates, items.shape[1], n_classes * max(cast.shape))
    informing = [len(np.unique(group[column >= 0])) for column in votes.T]
    figures = {
        name: [
            [Figure.of(values[:, r, k].clip(0, 1), support=n) for k in range(n_classes)]
            for r, n in enumerate(informing)
        ]
        for name, values in found.items()
    }
    return DawidSkene(posterior[of_item, 0], figures["sensitivity"], figures["specificity"], converged)


def _fit(cast: sparse.csr_array, items: Floats, posterior: Floats) -> tuple[Floats, Floats, bool]:
    """Fit once for each column of `items`, which counts the items of each pattern of votes.

    Returns the posterior by pattern, fit and class; the expected votes by reader, call, fit and true class; and
    whether every fit settled.
    """
    n_classes, n_fits, by_call = posterior.shape[2], items.shape[1], cast.T.tocsr()
    for _ in range(MAX_STEPS):
        weighted = items[:, :, None] * posterior
        expected = (by_call @ weighted.reshape(len(items), -1)).reshape(-1, n_classes, n_fits, n_classes)
        smoothed = expected + _PRIOR_VOTES
        log_rates = np.log(smoothed / smoothed.sum(axis=1, keepdims=True)).reshape(cast.shape[1], -1)
        evidence = (cast @ log_rates).reshape(weighted.shape) + np.log(weighted.sum(axis=0) + _PRIOR_VOTES)
        earlier, posterior = posterior, special.softmax(evidence, axis=2)
        if np.abs(posterior - earlier).max() < _SETTLED:
            return posterior, expected, True
    return posterior, expected, False


def call_figures(calls: Indices, reference: Indices, group: Indices, n_classes: int) -> dict[str, Figure]:
    """Score calls on the items that have both a call and a reference. Figures of the same `group` can be subtracted.

    Returns `agreement`, `cohen_kappa`, and `sensitivity_<k>`, `specificity_<k>` and `f1_<k>` for each class index.
    """
    used, n_groups = (calls >= 0) & (reference >= 0), int(group.max()) + 1

    def by_group(classes: Indices, rows: np.ndarray) -> Indices:
        return np.bincount(group[rows] * n_classes + classes[rows], minlength=n_groups * n_classes).reshape(
            n_groups, -1
        )

    called, truly, hits = by_group(calls, used), by_group(reference, used), by_group(calls, used & (calls == reference))
    items, same = truly.sum(axis=1), hits.sum(axis=1)
    n, chance = totals(items), (totals(called) * totals(truly)).sum(axis=1)
    kappa = ratio(n * totals(same) - chance, n * n - chance)
    figures = {
        "agreement": share(same, items),
        "cohen_kappa": Figure.of(kappa, CORRELATION, support=int(np.count_nonzero(items))),
    }
    for k in range(n_classes):
        others = items - truly[:, k]
        figures[f"sensitivity_{k}"] = share(hits[:, k], truly[:, k])
        figures[f"specificity_{k}"] = share(others - called[:, k] + hits[:, k], others)
        figures[f"f1_{k}"] = share(2 * hits[:, k], called[:, k] + truly[:, k])
    return figures
