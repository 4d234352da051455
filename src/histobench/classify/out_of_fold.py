"""Class probabilities for every patch, from heads on a frozen encoder that never saw the patch's patient."""

import numpy as np
from numpy.typing import NDArray

from histobench.classify.config import ProbeConfig
from histobench.classify.data import AuditedData
from histobench.classify.probe import ProbeFit, embed, fit_linear
from histobench.errors import InputError
from histobench.models.devices import World, choose_device
from histobench.progress import progress
from histobench.stats.classification import softmax
from histobench.stats.intervals import Floats

_PENALTY_UNTRIED = 0.1  # where the patients are too few to choose one


def embeddings_of(config: ProbeConfig, data: AuditedData, device: str) -> NDArray:
    """Embed every patch with the encoder as it is before any training, or take that from the cache."""
    world = World(choose_device(device))
    probe = ProbeFit(config, data, world)
    return embed(probe.classifier, probe.digest, data.pixels, world)[0]


def out_of_fold(
    embeddings: NDArray, labels: NDArray, folds: NDArray, learnable: NDArray, config: ProbeConfig, n_classes: int
) -> Floats:
    """Predict each fold with a linear head that is fitted on the `learnable` rows of the other folds.

    The largest of those other folds chooses the penalty, so that a label has no part even in that.
    """
    probabilities = np.zeros((len(labels), n_classes))
    for fold in progress(np.unique(folds), what="Fitting", unit="folds"):
        known = learnable & (folds != fold)
        if len(np.unique(labels[known])) < 2:
            raise InputError("Without one of the folds, fewer than two classes are left to learn. Add patients.")
        names, sizes = np.unique(folds[known], return_counts=True)
        choosing = known & (folds == names[sizes.argmax()])
        whole, inner, held = ((embeddings[rows], labels[rows]) for rows in (known, known & ~choosing, choosing))
        can_choose = len(np.unique(inner[1])) == len(np.unique(whole[1]))
        penalty = fit_linear(inner, held, n_classes, config.penalties).penalty if can_choose else _PENALTY_UNTRIED
        head = fit_linear(whole, held, n_classes, [penalty])
        probabilities[folds == fold] = softmax(head.logits(embeddings[folds == fold]))
    return probabilities
