"""Bring a dataset of whole batches to the device."""

import os
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from histobench.training.config import Settings

_MAX_WORKERS = 8


def load_batches(batches: Dataset[Any], steps: range, config: Settings, device: torch.device) -> Iterator[Any]:
    """On a CPU the model has a use for every core, so by default there are no workers."""
    spare_cores = (os.cpu_count() or 1) // max(1, torch.cuda.device_count()) - 1
    automatic = 0 if device.type == "cpu" else min(_MAX_WORKERS, max(0, spare_cores), len(steps) // 8)
    on_gpu = device.type == "cuda"
    workers = automatic if config.workers == "auto" else config.workers
    for batch in DataLoader(batches, batch_size=None, sampler=steps, num_workers=workers, pin_memory=on_gpu):
        if isinstance(batch, torch.Tensor):
            yield batch.to(device, non_blocking=on_gpu)
        else:
            yield tuple(part.to(device, non_blocking=on_gpu) for part in batch)
