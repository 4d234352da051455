"""Classifiers on embeddings, each with one setting that is chosen on the validation split."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import special
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from histobench.progress import log
from histobench.stats.intervals import Floats

Labelled = tuple[NDArray, NDArray]
"""Embeddings and their class indices."""

_MAX_ITERATIONS = 1000
_NEVER = -1e4  # the logit of a class that training does not have
_WORSE_IN_A_ROW = 2


@dataclass(frozen=True)
class LinearHead:
    weight: Floats
    bias: Floats
    penalty: float

    def logits(self, embeddings: NDArray) -> Floats:
        return embeddings @ self.weight.T + self.bias


def fit_linear(train: Labelled, val: Labelled, n_classes: int, penalties: Sequence[float]) -> LinearHead:
    """Logistic regression on standardised embeddings: the mean loss plus `penalty / 2` times the squared weights.

    The search goes from the strongest penalty down. Weak ones are slow to fit, so it ends once the validation
    loss has been worse than its best twice in a row.
    """
    features = train[0].astype(np.float64)
    mean, spread = features.mean(axis=0), features.std(axis=0)
    spread = np.maximum(spread, 1e-3 * spread.mean() or 1)
    features -= mean
    features /= spread
    model = LogisticRegression(max_iter=_MAX_ITERATIONS, warm_start=True)
    heads: list[LinearHead] = []
    losses = []
    for penalty in sorted(penalties, reverse=True):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", category=ConvergenceWarning)
            warnings.filterwarnings("ignore", "The number of unique classes")  # few-shot data, not regression
            model.set_params(C=1 / (penalty * len(features))).fit(features, train[1])
        if model.n_iter_.max() >= _MAX_ITERATIONS:
            log.warning(f"The linear head with penalty {penalty:g} did not converge in {_MAX_ITERATIONS} steps.")
        weight, bias = np.zeros((n_classes, len(mean))), np.full(n_classes, _NEVER)
        bias[model.classes_] = 0
        scored = model.classes_[-len(model.coef_) :]  # of two classes, only the second has a logit
        weight[scored] = model.coef_ / spread
        bias[scored] = model.intercept_ - weight[scored] @ mean
        heads.append(LinearHead(weight, bias, penalty))
        log_probabilities = special.log_softmax(heads[-1].logits(val[0]), axis=1)
        losses.append(-log_probabilities[np.arange(len(val[1])), val[1]].mean())
        if len(losses) - 1 - np.argmin(losses) >= _WORSE_IN_A_ROW:
            break
    return heads[np.argmin(losses)]


class Neighbours:
    """Votes of the `k` training patches nearest by cosine, with one more vote shared among all classes."""

    def __init__(self, train: Labelled, val: Labelled, n_classes: int, choices: Sequence[int]) -> None:
        self._labels, self._classes = train[1], np.arange(n_classes)
        sizes = sorted({min(k, len(train[1])) for k in choices})
        self._index = NearestNeighbors(n_neighbors=sizes[-1], algorithm="brute").fit(normalize(train[0]))
        votes, truth = self._votes(val[0]), val[1][:, None] == self._classes
        self.k = min(sizes, key=lambda k: ((self._shares(votes, k) - truth) ** 2).sum())

    def _votes(self, embeddings: NDArray) -> NDArray:
        return self._labels[self._index.kneighbors(normalize(embeddings), return_distance=False)]

    def _shares(self, votes: NDArray, k: int) -> Floats:
        counts = (votes[:, :k, None] == self._classes).sum(axis=1)
        return (counts + 1 / len(self._classes)) / (k + 1)

    def probabilities(self, embeddings: NDArray) -> Floats:
        return self._shares(self._votes(embeddings), self.k)
