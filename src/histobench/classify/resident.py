"""The training patches held on the device, so that a step takes nothing from the host but a few numbers."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from histobench.classify.config import FinetuneConfig
from histobench.classify.loading import Batches
from histobench.datasets.pixels import Pixels
from histobench.progress import progress
from histobench.training.loading import load_batches, send

_SHARE_OF_FREE_MEMORY = 0.5
_CHUNK_BYTES = 8 * 1024**2


def spare_bytes(device: torch.device) -> float:
    """Ask after a step, when the model has taken what it needs. A CPU reads the mapped cache as it lies."""
    return _SHARE_OF_FREE_MEMORY * torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0


class Resident:
    """The patches `rows`, which ascend, each fitted once to `config.img_size`."""

    def __init__(
        self, pixels: Pixels, rows: NDArray, fit: Callable[..., NDArray], config: FinetuneConfig, device: torch.device
    ) -> None:
        self._rows, size_px = rows, int(config.img_size)
        self._patches = torch.empty((len(rows), size_px, size_px, 3), dtype=torch.uint8, device=device)
        size = max(1, _CHUNK_BYTES // self._patches[0].numel())
        chunks = [rows[start : start + size] for start in range(0, len(rows), size)]
        loaded = load_batches(Batches(pixels, chunks, fit), range(len(chunks)), config, device)
        with progress(what="Loading", unit="patches", total=len(rows)) as bar:
            for place, images in zip(self._patches.split(size), loaded, strict=True):
                place.copy_(images)
                bar.update(len(images))

    def batches(self, rows: NDArray) -> Iterator[Tensor]:
        """`rows` is (steps, batch)."""
        places = send(np.searchsorted(self._rows, rows), self._patches.device)
        return (self._patches.index_select(0, places[step]) for step in range(len(rows)))
