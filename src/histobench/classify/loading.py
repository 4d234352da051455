"""Batches of patches, as uint8 of shape (batch, height, width, 3)."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from histobench.datasets.pixels import Pixels
from histobench.training.config import Settings
from histobench.training.seeding import Use, seed_globals

_MAX_WORKERS = 8


@dataclass
class Batches(Dataset[Tensor]):
    """Batch `i` holds `rows[i]`. With `position` (seed, epoch, rank), it is the same in any worker."""

    pixels: Pixels
    rows: Sequence[NDArray] | NDArray
    transform: Callable[[NDArray[np.uint8]], NDArray[np.uint8]]
    position: tuple[int, int, int] | None = None

    def __getitem__(self, index: int) -> Tensor:
        if self.position is not None:
            seed, epoch, rank = self.position
            seed_globals(seed, Use.TRANSFORM, epoch, index, rank)
        return torch.from_numpy(np.stack([self.transform(self.pixels[row]) for row in self.rows[index]]))


def on_device(batches: Batches, config: Settings, device: torch.device, first: int = 0) -> Iterator[Tensor]:
    """On a CPU the model has a use for every core, so by default there are no workers."""
    steps: Any = range(first, len(batches.rows))
    spare_cores = (os.cpu_count() or 1) // max(1, torch.cuda.device_count()) - 1
    automatic = 0 if device.type == "cpu" else min(_MAX_WORKERS, max(0, spare_cores), len(steps) // 8)
    loader = DataLoader(
        batches,
        batch_size=None,
        sampler=steps,
        num_workers=automatic if config.workers == "auto" else config.workers,
        pin_memory=device.type == "cuda",
    )
    for images in loader:
        yield images.to(device, non_blocking=device.type == "cuda")
