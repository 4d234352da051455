"""Probe a frozen encoder: embed each distinct patch once, and fit a linear head and nearest neighbours."""

import hashlib
import json
import time
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import special
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from histobench.classify import results
from histobench.classify.balance import class_weights
from histobench.classify.config import ProbeConfig
from histobench.classify.data import AuditedData
from histobench.classify.inference import outputs
from histobench.classify.model import NEVER, Classifier, build_classifier
from histobench.classify.results import ClassifierFit
from histobench.classify.storage import save_classifier
from histobench.datasets.pixels import Pixels
from histobench.errors import RunFailed, counted
from histobench.files.atomic import writing
from histobench.files.cache import Entry
from histobench.models.devices import World
from histobench.models.seeding import Use, seed_globals
from histobench.models.sources import model_source
from histobench.models.weights import digest_weights
from histobench.progress import log
from histobench.runs.folder import RunFolder
from histobench.runs.likeness import same_output
from histobench.runs.predictions import write_predictions
from histobench.stats.classification import softmax
from histobench.stats.intervals import Floats
from histobench.training.identity import input_digests
from histobench.training.tracking import Tracker

Labelled = tuple[NDArray, NDArray]
"""Embeddings and their class indices."""

_MAX_ITERATIONS = 1000
_WORSE_IN_A_ROW = 2
SHARD_PATCHES = 16_384  # what an interrupted run loses at most
_PATCHES_CHECKED = 4
_OF_THE_HEADS = {"seed", "label_fraction", "mpp", "penalties", "neighbours", "balance", "operating_point", "folds"}
_last_encoder: dict[str, tuple[Classifier, str]] = {}


@dataclass(frozen=True)
class LinearHead:
    weight: Floats
    bias: Floats
    penalty: float

    def logits(self, embeddings: NDArray) -> Floats:
        return embeddings @ self.weight.T + self.bias


def fit_linear(
    train: Labelled, val: Labelled, n_classes: int, penalties: Sequence[float], *, balanced: bool = False
) -> LinearHead:
    """Logistic regression on standardised embeddings: the mean loss plus `penalty / 2` times the squared weights.

    The search goes from the strongest penalty down. Weak ones are slow to fit, so it ends once the validation
    loss has been worse than its best twice in a row. If `balanced`, every class weighs the same in both losses.
    """
    weights = class_weights(train[1], n_classes) if balanced else np.ones(n_classes)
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
            model.set_params(C=1 / (penalty * len(features))).fit(features, train[1], weights[train[1]])
        if model.n_iter_.max() >= _MAX_ITERATIONS:
            log.warning(f"The linear head with penalty {penalty:g} did not converge in {_MAX_ITERATIONS} steps.")
        weight, bias = np.zeros((n_classes, len(mean))), np.full(n_classes, NEVER)
        bias[model.classes_] = 0
        scored = model.classes_[-len(model.coef_) :]  # of two classes, only the second has a logit
        weight[scored] = model.coef_ / spread
        bias[scored] = model.intercept_ - weight[scored] @ mean
        heads.append(LinearHead(weight, bias, penalty))
        log_probabilities = special.log_softmax(heads[-1].logits(val[0]), axis=1)
        losses.append(-np.average(log_probabilities[np.arange(len(val[1])), val[1]], weights=weights[val[1]]))
        if len(losses) - 1 - np.argmin(losses) >= _WORSE_IN_A_ROW:
            break
    return heads[np.argmin(losses)]


class Neighbours:
    """Classifies by the votes of the `k` nearest training patches, by the cosine of their embeddings.

    One more vote is shared among all classes. `k` is the one of `choices` with the best Brier score on `val`.
    """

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


def embed(classifier: Classifier, weights_digest: str, pixels: Pixels, world: World) -> tuple[NDArray, float]:
    """Return an embedding for each patch, from the cache if possible, and the seconds that computing them took."""
    digests, first_rows, of_row = np.unique(pixels.digests, return_index=True, return_inverse=True)
    config = classifier.config
    model = [config.model, config.model_args, config.pooling, input_digests(config), weights_digest]
    key = hashlib.sha256(json.dumps([model, asdict(classifier.preprocessing)], sort_keys=True).encode())
    key.update(digests.tobytes())
    source = f"{config.model} (weights {config.weights}) on {counted(len(digests), 'patch')} of {config.data}"
    entry = Entry("embeddings", key.hexdigest(), source)
    shards, seconds = [], 0.0
    with ExitStack() as stack:
        world.on_main(lambda: stack.enter_context(entry.locked()))
        for start in range(0, len(first_rows), SHARD_PATCHES):
            file = entry.folder / f"{start}.npz"
            rows, shard = first_rows[start : start + SHARD_PATCHES], world.on_main(partial(_read, entry, file))
            if shard is None or not world.on_main(partial(_still_holds, shard, classifier, pixels, rows, world)):
                shard = _compute(classifier, pixels, rows, world)
                world.on_main(partial(_write, entry, file, shard))
            shards.append(shard["embeddings"])
            seconds += float(shard["seconds"])
    classifier.module.cpu()
    return np.concatenate(shards)[of_row], seconds


def _compute(classifier: Classifier, pixels: Pixels, rows: NDArray, world: World) -> dict[str, Any]:
    began = time.monotonic()
    classifier.move_to(world.device)
    embeddings = outputs(classifier, pixels, rows, world, module=classifier.module.encoder, what="Embedding")
    if not np.isfinite(embeddings).all():
        raise RunFailed(f"{classifier.config.model} gives NaN for some patches. Check its weights.")
    return {"embeddings": embeddings, "seconds": time.monotonic() - began}


def _still_holds(shard: dict[str, Any], classifier: Classifier, pixels: Pixels, rows: NDArray, world: World) -> bool:
    """Whether cached embeddings still match the encoder.

    The cache key cannot tell that the user's code has changed, so such an encoder embeds a few patches again.
    """
    if model_source(classifier.config.model).kind != "custom":
        return True
    again = _compute(classifier, pixels, rows[:_PATCHES_CHECKED], World(world.device))["embeddings"]
    return same_output(shard["embeddings"][:_PATCHES_CHECKED].ravel().tolist(), again.ravel().tolist())


def _read(entry: Entry, file: Path) -> dict[str, Any] | None:
    if not entry.has(file):
        return None
    with np.load(file) as shard:
        return dict(shard)


def _write(entry: Entry, file: Path, shard: dict[str, Any]) -> None:
    with writing(file) as sink:
        np.savez(sink, **shard)
    entry.seal(file)


def _encoder(config: ProbeConfig, data: AuditedData) -> tuple[Classifier, str]:
    """The encoder and the digest of its weights. The last one is kept, since loading can take minutes.

    One that the user's code builds is always built again, since that code may have changed.
    """
    shape = [data.patches.classes, data.native_px, input_digests(config)]
    key = json.dumps([config.model_dump(exclude=_OF_THE_HEADS), shape])
    if key not in _last_encoder or model_source(config.model).kind == "custom":
        _last_encoder.clear()
        seed_globals(0, Use.INITIAL_WEIGHTS)  # a random encoder is the same for every seed
        classifier = build_classifier(config, data.patches.classes, data.native_px)
        _last_encoder[key] = classifier, digest_weights(classifier.module.encoder)
    classifier, digest = _last_encoder[key]
    own = {name: getattr(config, name) for name in _OF_THE_HEADS}
    return replace(classifier, config=classifier.config.model_copy(update=own)), digest


class ProbeFit(ClassifierFit):
    """Fits a probe: a linear head and nearest neighbours on the embeddings of a frozen encoder."""

    def __init__(self, config: ProbeConfig, data: AuditedData, world: World) -> None:
        self.asked, self.data, self.world = config, data, world
        self.classifier, self.digest = _encoder(config, data)
        self.config = self.classifier.config

    def run(self, run: RunFolder, tracker: Tracker) -> dict[str, Any]:
        """Embed, store the head and both heads' predictions, and return the facts for `run.json`."""
        embeddings, seconds = embed(self.classifier, self.digest, self.data.pixels, self.world)
        return self.world.on_main(lambda: self._fit_heads(run, embeddings, seconds))

    def _fit_heads(self, run: RunFolder, embeddings: NDArray, embedding_s: float) -> dict[str, Any]:
        began = time.monotonic()
        data, patches = self.data, self.data.patches
        labels = patches.label_indices()
        train, val = (
            (embeddings[rows], labels[rows]) for rows in (data.train_rows(self.asked), patches.indices("val"))
        )
        linear = fit_linear(
            train, val, len(patches.classes), self.asked.penalties, balanced=self.asked.balance != "none"
        )
        seconds = embedding_s + time.monotonic() - began
        self.classifier.module.head.load_state_dict(
            {"weight": torch.tensor(linear.weight), "bias": torch.tensor(linear.bias)}
        )
        self.classifier.move_to(torch.device("cpu"))  # its trial output must not depend on whether it has just run
        save_classifier(run.weights_file, self.classifier, data.scale(self.asked), encoder_digest=self.digest)
        neighbours = Neighbours(train, val, len(patches.classes), self.asked.neighbours)
        for split in patches.splits[1:]:
            chosen = embeddings[patches.indices(split)]
            results.store_predictions(run, data, split, softmax(linear.logits(chosen)))
            by_votes = results.as_predictions(data, split, neighbours.probabilities(chosen))
            write_predictions(run.predictions_file(f"knn-{split}"), by_votes)
        return {"penalty": linear.penalty, "neighbours": neighbours.k, "training_seconds": round(seconds, 1)}
