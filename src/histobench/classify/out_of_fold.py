"""Class probabilities for every patch, from heads on a frozen encoder that never saw the patch's patient."""

import math

import numpy as np
from numpy.typing import NDArray

from histobench.classify.config import ProbeConfig
from histobench.classify.data import AuditedData
from histobench.classify.probe import Labelled, Neighbours, ProbeFit, embed, fit_linear
from histobench.errors import InputError
from histobench.models.devices import World, choose_device
from histobench.progress import progress
from histobench.stats.classification import softmax
from histobench.stats.intervals import Floats

_PENALTY_UNTRIED, _NEIGHBOURS_UNTRIED = 0.1, 5  # where the patients are too few to choose
_MAX_SEARCHED = 20_000  # patches, or the time to find neighbours would grow with the square of their number


def embeddings_of(config: ProbeConfig, data: AuditedData, device: str) -> NDArray:
    """Embed every patch with the encoder as it is before any training, or take that from the cache."""
    world = World(choose_device(device))
    probe = ProbeFit(config, data, world)
    return embed(probe.classifier, probe.digest, data.pixels, world)[0]


def _thinned(patches: Labelled, most: int = _MAX_SEARCHED) -> Labelled:
    step = math.ceil(len(patches[1]) / most)
    return patches[0][::step], patches[1][::step]


def out_of_fold(
    embeddings: NDArray, labels: NDArray, folds: NDArray, learnable: NDArray, config: ProbeConfig, n_classes: int
) -> Floats:
    """Predict each fold with the mean of a linear head and nearest neighbours, fitted on the other folds.

    Only their `learnable` rows are used. The largest of those folds chooses the penalty and the number of neighbours,
    so a patch's own label affects neither.
    """
    probabilities = np.zeros((len(labels), n_classes))
    for fold in progress(np.unique(folds), what="Fitting", unit="folds"):
        known = learnable & (folds != fold)
        if len(np.unique(labels[known])) < 2:
            raise InputError("Without one of the folds, fewer than two classes are left to learn. Add patients.")
        names, sizes = np.unique(folds[known], return_counts=True)
        choosing = known & (folds == names[sizes.argmax()])
        whole, inner, held = ((embeddings[rows], labels[rows]) for rows in (known, known & ~choosing, choosing))
        penalty, k, judged = _PENALTY_UNTRIED, _NEIGHBOURS_UNTRIED, embeddings[folds == fold]
        if len(np.unique(inner[1])) == len(np.unique(whole[1])):
            penalty = fit_linear(inner, held, n_classes, config.penalties).penalty
            k = Neighbours(_thinned(inner), _thinned(held), n_classes, config.neighbours).k
        linear = softmax(fit_linear(whole, held, n_classes, [penalty]).logits(judged))
        voted = Neighbours(_thinned(whole), _thinned(held, 1), n_classes, [k]).probabilities(judged)
        probabilities[folds == fold] = (linear + voted) / 2
    return probabilities
