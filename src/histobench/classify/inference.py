"""Run a classifier on patches, in float32: those of a dataset, or a stream of them from slides and files."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils.data import Dataset

from histobench.classify.model import Average, Classifier
from histobench.datasets.pixels import Pixels
from histobench.errors import InputError, RunFailed
from histobench.images.ahead import work_ahead
from histobench.images.slide import Rgb
from histobench.inference.engine import Network, choose_engine, converted, trial_images
from histobench.inference.onnx_models import INPUT
from histobench.models.devices import World, choose_device, explaining_memory, full_precision
from histobench.models.seeding import Use, seed_globals
from histobench.progress import progress
from histobench.stats.classification import softmax
from histobench.stats.intervals import Floats
from histobench.training.augment import VIEWS, orient
from histobench.training.loading import load_batches
from histobench.training.memory import reusing_memory_of

AXES = {name: {0: "batch"} for name in (INPUT, "logits", "probabilities")}
_CPU_BATCH_PIXELS, _GPU_BATCH_PIXELS = 1_200_000, 6_400_000
_ONNX_BATCHES_AT_ONCE = 2  # with one, its threads wait for each other after every layer, and some layers use only one
_WORTH_CONVERTING_PX = 5_000_000  # of all views together. On fewer, PyTorch has finished before ONNX Runtime can start
_TRIAL_PATCHES = 5


@dataclass
class Batches(Dataset[Tensor]):
    """A dataset whose item `i` is the batch of the patches in `rows[i]`.

    With `position` (seed, epoch, process rank), a random transform gives the same batch in any loader worker.
    """

    pixels: Pixels
    rows: Sequence[NDArray] | NDArray
    transform: Callable[[NDArray[np.uint8]], NDArray[np.uint8]]
    position: tuple[int, int, int] | None = None

    def __getitem__(self, index: int) -> Tensor:
        if self.position is not None:
            seed, epoch, rank = self.position
            seed_globals(seed, Use.TRANSFORM, epoch, index, rank)
        return torch.from_numpy(np.stack([self.transform(self.pixels[row]) for row in self.rows[index]]))


def over_views(classifier: Classifier, network: nn.Module, images: torch.Tensor, views: int) -> torch.Tensor:
    """Return the network's output, averaged over `views` flips and turns of each image."""
    return torch.stack([network(classifier.as_input(orient(images, view))) for view in VIEWS[:views]]).mean(dim=0)


def outputs(
    classifier: Classifier,
    pixels: Pixels,
    rows: NDArray,
    world: World,
    *,
    module: nn.Module | None = None,
    views: int | None = None,
    what: str = "Predicting",
) -> NDArray[np.float32]:
    """Return the output for each row, averaged over flips and turns. `module` replaces the classifier's network."""
    network = (classifier.module if module is None else module).eval()
    preprocessing, config = classifier.preprocessing, classifier.config
    mine = np.array_split(rows, world.size)[world.rank]
    chunks = [mine[start : start + config.batch_size] for start in range(0, len(mine), config.batch_size)]
    results = []
    with full_precision(), progress(what=what, unit="patches", total=len(mine)) as bar:
        for images in load_batches(
            Batches(pixels, chunks, preprocessing.fit), range(len(chunks)), config, world.device
        ):
            results.append(over_views(classifier, network, images, views or preprocessing.views).cpu().numpy())
            bar.update(len(images))
    return np.concatenate([result for part in world.gather(results) for result in part])


class Embedding(nn.Module):
    """Gives what the classifier's head is given, whatever the architecture."""

    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        if isinstance(classifier.module, Average):
            raise InputError("Averaged networks each have their own embedding. Open one of the folds or seeds.")
        if not classifier.head:
            raise InputError(
                f"An embedding is the input of the last nn.Linear, and {classifier.config.model} has none."
            )
        self.network, self.head = classifier.module, classifier.head[0]

    def forward(self, images: Tensor) -> Tensor:
        seen: list[Tensor] = []
        with self.network.get_submodule(self.head).register_forward_pre_hook(lambda _, given: seen.append(given[0])):
            self.network(images)
        features = seen[-1]
        if features.ndim != 2 and (features.ndim != 4 or features.shape[2:] != (1, 1)):
            raise InputError("This model's head is applied before pooling, so it has no one embedding for a patch.")
        return features.flatten(1)


def outputs_in_memory(
    classifier: Classifier, patches: Sequence[Rgb], device: str, *, embed: bool
) -> NDArray[np.float32]:
    """The logits or the embedding of patches of any size, averaged over the views."""
    classifier.move_to(chosen := choose_device(device))
    network = (Embedding(classifier) if embed else classifier.module).eval()
    preprocessing, size, results = classifier.preprocessing, classifier.config.batch_size, []
    with torch.no_grad(), full_precision(), progress(what="Predicting", unit="patches", total=len(patches)) as bar:
        for start in range(0, len(patches), size):
            images = torch.from_numpy(np.stack([preprocessing.fit(patch) for patch in patches[start : start + size]]))
            results.append(over_views(classifier, network, images.to(chosen), preprocessing.views).cpu().numpy())
            bar.update(len(images))
    return np.concatenate(results)


class Viewed(nn.Module):
    """The classifier's network, with its logits averaged over flips and turns. It takes normalised images."""

    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.network, self.views = classifier.module, classifier.preprocessing.views
        self.layout = torch.contiguous_format

    def forward(self, images: Tensor) -> Tensor:
        seen = torch.cat([orient(images.permute(0, 2, 3, 1), view) for view in VIEWS[: self.views]])
        logits = self.network(seen.permute(0, 3, 1, 2).contiguous(memory_format=self.layout))
        return logits.reshape(self.views, -1, logits.shape[1]).mean(dim=0)


class WholeClassifier(nn.Module):
    """The classifier as one module, from pixels to logits and probabilities.

    It takes uint8 of shape (batch, size, size, 3), as `Preprocessing.fit` gives it.
    """

    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.classifier, self.viewed = classifier, Viewed(classifier)
        self.eval()

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.viewed(self.classifier.preprocessing.normalise(pixels))
        return logits, logits.softmax(dim=1)

    def move_to(self, device: torch.device) -> None:
        self.classifier.move_to(device)
        self.viewed.layout = self.classifier.layout


class Predictor:
    """Runs a classifier on a stream of patches, in batches, with PyTorch or ONNX Runtime."""

    def __init__(self, classifier: Classifier, *, engine: str, device: str, batch_size: int | None) -> None:
        if batch_size is not None and batch_size < 1:
            raise InputError(f"--batch-size must be 1 or more, not {batch_size}.")
        self.classifier, (self._engine, self._device) = classifier, choose_engine(engine, device)
        self._batch_size, self._n_patches = batch_size, 0
        self._networks: dict[str, tuple[Network, int]] = {}

    @property
    def _network(self) -> tuple[Network, int]:
        """The network to run, and how many batches it takes at once."""
        preprocessing = self.classifier.preprocessing
        few = self._n_patches * preprocessing.views * preprocessing.size_px**2 < _WORTH_CONVERTING_PX
        if (engine := "torch" if few and self._engine == "auto" else self._engine) not in self._networks:
            self._networks[engine] = self._built(engine)
        return self._networks[engine]

    def _built(self, engine: str) -> tuple[Network, int]:
        whole, side = WholeClassifier(self.classifier), self.classifier.preprocessing.size_px
        trials = trial_images(2, side, side), trial_images(3, side, side)
        at_once = min(_ONNX_BATCHES_AT_ONCE, torch.get_num_threads())
        if quick := converted(whole, engine, trials, AXES, at_once):
            return quick, at_once
        whole.move_to(self._device)
        return whole, 1

    def _logits(self, patches: Iterator[Rgb]) -> Iterator[NDArray[np.float32]]:
        if (first := next(patches, None)) is None:  # converting takes seconds; reading goes on meanwhile
            return
        patches = chain([first], patches)
        (network, at_once), preprocessing = self._network, self.classifier.preprocessing
        room = _CPU_BATCH_PIXELS if self._device.type == "cpu" else _GPU_BATCH_PIXELS
        size = self._batch_size or max(1, room // (at_once * preprocessing.views * preprocessing.size_px**2))

        def run(batch: list[Rgb]) -> NDArray[np.float32]:
            return network(torch.from_numpy(np.stack(batch)).to(self._device))[0].cpu().numpy().copy()

        batches = iter(lambda: list(islice(patches, size)), [])
        with reusing_memory_of(network):
            yield from map(run, batches) if at_once == 1 else work_ahead(run, batches, at_once)

    def probabilities(self, patches: Iterable[Rgb], *, what: str, total: int) -> Floats:
        """Return the class probabilities of patches that have already been through `Preprocessing.fit`."""
        self._n_patches += total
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


def trial_patches(classifier: Classifier) -> tuple[Tensor, Tensor, Tensor]:
    """Synthetic patches as they would be stored, the same after `Preprocessing.fit`, and their logits."""
    side = classifier.scale.px or classifier.preprocessing.size_px
    patches = trial_images(_TRIAL_PATCHES, side, side)
    fitted = torch.from_numpy(np.stack([classifier.preprocessing.fit(patch) for patch in patches.numpy()]))
    with torch.no_grad():
        return patches, fitted, over_views(classifier, classifier.module.eval(), fitted, classifier.preprocessing.views)
