"""The embedding cache: an encoder sees each distinct patch once, whatever the seed, split or labels."""

import hashlib
import json
import time
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from histobench.classify.inference import outputs
from histobench.classify.model import Classifier
from histobench.datasets.pixels import Pixels
from histobench.errors import RunFailed, counted
from histobench.files.atomic import writing
from histobench.files.cache import Entry
from histobench.runs.likeness import same_output
from histobench.training.devices import World
from histobench.training.identity import input_digests
from histobench.training.sources import model_source

SHARD_PATCHES = 16_384  # what an interrupted run loses at most
_PATCHES_CHECKED = 4


def embed(classifier: Classifier, weights_digest: str, pixels: Pixels, world: World) -> tuple[NDArray, float]:
    """An embedding per row, and the seconds that the encoder took, now or when it first ran."""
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
    """The key cannot tell that the user's code has changed, so such an encoder embeds a few patches again."""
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
