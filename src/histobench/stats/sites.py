"""How far the site, such as the hospital or the scanner, gives away the label, and what a score owes to that."""

from dataclasses import dataclass

import numpy as np

from histobench.notes import Alert
from histobench.stats.classification import Indices, mean_auroc
from histobench.stats.intervals import Estimate, Figure, Floats, mean, merged, ratio, totals
from histobench.stats.ranking import auroc, class_ranks

_FOLDS = 5
MIN_FALL = 0.02
"""The least fall in a score that is worth a warning."""


def label_from_site(labels: Indices, sites: Indices, patients: Indices) -> Figure:
    """Return the AUROC of a model that knows only how common each class is among other patients of a site.

    Each argument has a number for each patch, counted from 0.
    """
    fold = (np.random.default_rng(0).permutation(patients.max() + 1) % _FOLDS)[patients]
    counts = np.zeros((_FOLDS, sites.max() + 1, max(2, labels.max() + 1)))
    np.add.at(counts, (fold, sites, labels), 1)
    others = counts.sum(axis=0) - counts
    # With the classes weighted alike, a fold's own mix of classes does not shift the scores of its patches.
    others = (others + 1 / others.shape[1]) / (others.sum(axis=1, keepdims=True) + 1)
    return mean_auroc(labels, (others / others.sum(axis=2, keepdims=True))[fold, sites], patients)


@dataclass(frozen=True)
class WithinSites:
    """A model's AUROC over all pairs of patches, and over the pairs from one site. Both are of the same classes."""

    overall: Figure
    within: Figure

    @property
    def is_part_shortcut(self) -> bool:
        """Whether the AUROC is shown to be lower within sites."""
        fall = (self.overall - self.within).estimate()
        return fall.low is not None and fall.low > 0 and float(fall) >= MIN_FALL

    @property
    def is_all_shortcut(self) -> bool:
        """Whether, besides, it is not shown to be above chance there, and has lost most of its lead over chance."""
        if not self.is_part_shortcut or self.overall.value <= 0.5:
            return False
        low = self.within.estimate().low
        return low is not None and low <= 0.5 and self.within.value - 0.5 < (self.overall.value - 0.5) / 2


def _within(positive: np.ndarray, ranks: Indices, patients: Indices, sites: list[Indices]) -> Figure:
    n = int(patients.max()) + 1
    won, pairs, informed = np.zeros(n + 1), np.zeros(n + 1), np.zeros((2, n), dtype=bool)
    for rows in (rows for rows in sites if 0 < positive[rows].sum() < len(rows)):
        present, own = np.unique(patients[rows], return_inverse=True)
        of_class = [np.bincount(own, side) for side in (positive[rows], ~positive[rows])]
        own_pairs = totals(of_class[0]) * totals(of_class[1])
        own_won = np.nan_to_num(auroc(positive[rows], np.unique(ranks[rows], return_inverse=True)[1], own)) * own_pairs
        for total, part in ((won, own_won), (pairs, own_pairs)):
            total += part[0]
            total[present + 1] -= part[0] - part[1:]
        informed[:, present] |= np.array(of_class) > 0
    return Figure.of(ratio(won, pairs), support=int(informed.sum(axis=1).min()))


def auroc_within(labels: Indices, probabilities: Floats, patients: Indices, sites: Indices) -> WithinSites:
    """Score a model on the pairs of patches from one site, where knowing the site is of no help.

    `labels`, `patients` and `sites` have a number for each patch, counted from 0. Of more than two classes, those that
    share a site with another are averaged.
    """
    patients, order = merged(patients), np.argsort(sites, kind="stable")
    rows = np.split(order, np.flatnonzero(np.diff(sites[order])) + 1)
    found = []
    for index in [1] if probabilities.shape[1] == 2 else np.unique(labels).tolist():
        positive, ranks = labels == index, class_ranks(probabilities, index)
        found.append([_within(positive, ranks, patients, parts) for parts in ([order], rows)])
    defined = [pair for pair in found if not np.isnan(pair[1].value)] or found
    return WithinSites(mean([pair[0] for pair in defined]), mean([pair[1] for pair in defined]))


def shortcut_notes(found: WithinSites, column: str) -> tuple[Estimate, list[str]]:
    """Return the AUROC within sites, and a warning if the overall one owes much to them. `column` is their name."""
    within = found.within.estimate(f"no {column} has patches of two classes")
    figures = f"AUROC is {found.overall.value:.3f} overall, but {within} between patches of the same {column}"
    if found.is_all_shortcut:
        return within, [Alert(f"{figures}. The model may have learnt the {column}, and not the class.")]
    if found.is_part_shortcut:
        return within, [Alert(f"{figures}. Part of the score comes from telling one {column} from another.")]
    return within, []
