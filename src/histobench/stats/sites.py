"""How well the site alone, such as the hospital or the scanner, predicts the label."""

import numpy as np

from histobench.stats.classification import Indices, mean_auroc
from histobench.stats.intervals import Figure

_FOLDS = 5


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
