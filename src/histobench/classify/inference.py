"""Run a network over patches, in float32."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from histobench.classify.loading import Batches
from histobench.classify.model import Classifier
from histobench.datasets.pixels import Pixels
from histobench.progress import progress
from histobench.training.augment import VIEWS, orient
from histobench.training.devices import World, full_precision
from histobench.training.loading import load_batches


def over_views(classifier: Classifier, network: nn.Module, images: torch.Tensor, views: int) -> torch.Tensor:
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
    """The output for each row, averaged over the views. `module` stands in for the classifier's own."""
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
