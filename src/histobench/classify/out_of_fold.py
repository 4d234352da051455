"""Class probabilities for every patch, from heads on a frozen encoder that never saw the patch's patient."""

import math

import numpy as np
from numpy.typing import NDArray
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge

from histobench.classify.config import ProbeConfig
from histobench.classify.data import AuditedData
from histobench.classify.probe import Labelled, Neighbours, ProbeFit, embed, fit_linear
from histobench.errors import InputError
from histobench.models.devices import World, choose_device
from histobench.progress import progress
from histobench.stats.classification import softmax
from histobench.stats.intervals import Floats

_PENALTY_UNTRIED, _NEIGHBOURS_UNTRIED = 0.1, 5  # where the patients are too few to choose
_LANDMARKS = 2_000  # patches that the Gaussian kernel is approximated from
_MAX_SEARCHED = 20_000  # patches, or the time to find neighbours would grow with the square of their number


def embeddings_of(config: ProbeConfig, data: AuditedData, device: str) -> NDArray:
    """Embed every patch with the encoder as it is before any training, or take that from the cache."""
    world = World(choose_device(device))
    probe = ProbeFit(config, data, world)
    return embed(probe.classifier, probe.digest, data.pixels, world)[0]


def _thinned(patches: Labelled, most: int = _MAX_SEARCHED) -> Labelled:
    step = math.ceil(len(patches[1]) / most)
    return patches[0][::step], patches[1][::step]


def _kernel_head(known: Labelled, judged: NDArray, n_classes: int) -> Floats:
    """Ridge regression of the classes with a Gaussian kernel, which follows borders that a linear head cannot."""
    embeddings, labels = _thinned(known)
    learnt, judged = (np.sign(rows) * np.sqrt(np.abs(rows), dtype=np.float32) for rows in (embeddings, judged))
    width = float(learnt.var(axis=0).sum()) or 1.0
    kernel = Nystroem(gamma=1 / width, n_components=min(_LANDMARKS, len(learnt)), random_state=0)
    head = Ridge().fit(kernel.fit_transform(learnt), np.eye(n_classes, dtype=np.float32)[labels])
    parts = np.array_split(judged, math.ceil(len(judged) / _MAX_SEARCHED))
    shares = np.concatenate([head.predict(kernel.transform(part)) for part in parts]).clip(0, None).astype(float)
    return shares / shares.sum(axis=1, keepdims=True)


def out_of_fold(
    embeddings: NDArray, labels: NDArray, folds: NDArray, learnable: NDArray, config: ProbeConfig, n_classes: int
) -> Floats:
    """Predict each fold with a weighted mean of a kernel head, a linear head and neighbours, fitted on the others.

    Only their `learnable` rows are used. The largest of these folds chooses the penalty and the number of neighbours,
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
        probabilities[folds == fold] = (2 * _kernel_head(whole, judged, n_classes) + linear + voted) / 4
    return probabilities
