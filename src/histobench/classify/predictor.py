"""A trained classifier, ready for a stream of patches."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from histobench.classify.model import Classifier
from histobench.classify.storage import load_classifier
from histobench.classify.whole import AXES, WholeClassifier
from histobench.errors import InputError, RunFailed
from histobench.images.ahead import work_ahead
from histobench.images.slide import Rgb
from histobench.progress import progress
from histobench.runs.folder import RunFolder
from histobench.stats.classification import softmax
from histobench.stats.intervals import Floats
from histobench.training.conversion_check import trial_images
from histobench.training.devices import explaining_memory, full_precision
from histobench.training.engine import Network, choose_engine, converted

_CPU_BATCH_PIXELS, _GPU_BATCH_PIXELS = 1_200_000, 6_400_000
_ONNX_BATCHES_AT_ONCE = 2  # with one, its threads wait for each other after every layer, and some layers use only one


def trained_classifier(
    run: Path,
    *,
    model: str | None,
    weights: str | None,
    test_views: int | None,
    patch_px: int | None,
    model_mpp: float | None,
) -> tuple[Classifier, list[str]]:
    """A finished run's model with the user's changes, and notes on those."""
    if test_views not in (None, 1, 2, 4, 8):
        raise InputError(f"--test-views is 1, 2, 4 or 8, not {test_views}.")
    folder = RunFolder(run)
    folder.finished_record("classifier")
    classifier = load_classifier(folder.weights_file, model=model, weights=weights)
    classifier.preprocessing = replace(classifier.preprocessing, views=test_views or classifier.preprocessing.views)
    classifier.scale, notes = classifier.scale.replaced(patch_px, model_mpp)
    return classifier, classifier.notes + notes


class Predictor:
    def __init__(self, classifier: Classifier, *, engine: str, device: str, batch_size: int | None) -> None:
        if batch_size is not None and batch_size < 1:
            raise InputError(f"--batch-size must be 1 or more, not {batch_size}.")
        self.classifier, (self._engine, self._device) = classifier, choose_engine(engine, device)
        self._batch_size = batch_size

    @cached_property
    def _network(self) -> tuple[Network, int]:
        """With how many batches it takes at once."""
        whole, side = WholeClassifier(self.classifier), self.classifier.preprocessing.size_px
        trials = trial_images(2, side, side), trial_images(3, side, side)
        at_once = min(_ONNX_BATCHES_AT_ONCE, torch.get_num_threads())
        if quick := converted(whole, self._engine, trials, AXES, at_once):
            return quick, at_once
        whole.move_to(self._device)
        return whole, 1

    def _logits(self, patches: Iterator[Rgb]) -> Iterator[NDArray[np.float32]]:
        if (first := next(patches, None)) is None:  # converting takes seconds, in which the readers go on
            return iter(())
        patches = chain([first], patches)
        (network, at_once), preprocessing = self._network, self.classifier.preprocessing
        room = _CPU_BATCH_PIXELS if self._device.type == "cpu" else _GPU_BATCH_PIXELS
        size = self._batch_size or max(1, room // (at_once * preprocessing.views * preprocessing.size_px**2))

        def run(batch: list[Rgb]) -> NDArray[np.float32]:
            return network(torch.from_numpy(np.stack(batch)).to(self._device))[0].cpu().numpy().copy()

        batches = iter(lambda: list(islice(patches, size)), [])
        return map(run, batches) if at_once == 1 else work_ahead(run, batches, at_once)

    def probabilities(self, patches: Iterable[Rgb], *, what: str, total: int) -> Floats:
        """`patches` have been through `Preprocessing.fit`."""
        logits = [np.empty((0, len(self.classifier.classes)), np.float32)]
        with (
            full_precision(),
            explaining_memory("Use a smaller --batch-size."),
            progress(what=what, unit="patches", total=total) as bar,
        ):
            for batch in self._logits(iter(patches)):
                logits.append(batch)
                bar.update(len(batch))
        if not np.isfinite(found := np.concatenate(logits)).all():
            raise RunFailed(f"The model gives NaN for some patches of {what}.")
        return softmax(found)
