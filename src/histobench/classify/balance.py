"""Make every class count alike in training: by weights in the loss, or by drawing rare classes more often."""

import numpy as np
from numpy.typing import NDArray

from histobench.stats.intervals import Floats


def class_weights(labels: NDArray, n_classes: int) -> Floats:
    """Return a weight for each class, so that all classes weigh the same in all and a patch weighs 1 on average.

    A class with no patch among `labels` has the weight 1.
    """
    counts = np.bincount(labels, minlength=n_classes)
    return np.where(counts, len(labels) / np.count_nonzero(counts) / np.maximum(counts, 1), 1.0)


def balanced_sample(rows: NDArray, labels: NDArray, rng: np.random.Generator) -> NDArray:
    """Draw as many rows as there are, equally many of each class. A row comes again only after all of its class."""
    classes = rng.permutation(np.unique(labels))
    sizes = np.bincount(np.arange(len(rows)) % len(classes))
    drawn = [np.resize(rng.permutation(rows[labels == label]), n) for label, n in zip(classes, sizes, strict=True)]
    return np.concatenate(drawn)
