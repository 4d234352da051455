"""Batches of patches, as uint8 of shape (batch, height, width, 3)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from histobench.datasets.pixels import Pixels
from histobench.training.seeding import Use, seed_globals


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
