"""Fit heads on a frozen encoder."""

import json
import time
from dataclasses import replace
from typing import Any

import torch
from numpy.typing import NDArray

from histobench.classify import results
from histobench.classify.config import ProbeConfig
from histobench.classify.data import AuditedData
from histobench.classify.embeddings import embed
from histobench.classify.fit import ClassifierFit
from histobench.classify.heads import Neighbours, fit_linear
from histobench.classify.model import Classifier, build_classifier
from histobench.classify.storage import save_classifier
from histobench.runs.folder import RunFolder
from histobench.runs.predictions import write_predictions
from histobench.stats.classification import softmax
from histobench.training.devices import World
from histobench.training.identity import input_digests
from histobench.training.seeding import Use, seed_globals
from histobench.training.sources import model_source
from histobench.training.tracking import Tracker
from histobench.training.weights import digest_weights

_OF_THE_HEADS = {"seed", "label_fraction", "mpp", "penalties", "neighbours"}
_last_encoder: dict[str, tuple[Classifier, str]] = {}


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
        linear = fit_linear(train, val, len(patches.classes), self.asked.penalties)
        seconds = embedding_s + time.monotonic() - began
        self.classifier.module.head.load_state_dict(
            {"weight": torch.tensor(linear.weight), "bias": torch.tensor(linear.bias)}
        )
        save_classifier(run.weights_file, self.classifier, data.scale(self.asked), encoder_digest=self.digest)
        neighbours = Neighbours(train, val, len(patches.classes), self.asked.neighbours)
        for split in patches.splits[1:]:
            chosen = embeddings[patches.indices(split)]
            results.store_predictions(run, data, split, softmax(linear.logits(chosen)))
            by_votes = results.as_predictions(data, split, neighbours.probabilities(chosen))
            write_predictions(run.predictions_file(f"knn-{split}"), by_votes)
        return {"penalty": linear.penalty, "neighbours": neighbours.k, "training_seconds": round(seconds, 1)}
