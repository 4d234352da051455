"""Bring a dataset of whole batches to the device, without making the host wait for it."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from histobench.training.config import Settings

_MAX_WORKERS = 8


@contextmanager
def _without_the_users_script() -> Iterator[None]:
    """A worker that is spawned, as on macOS and Windows, first runs the main script again, training and all, unless
    that has a `__main__` guard. Our workers need nothing from it, so they are started as if there were none."""
    script, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = script


def load_batches(batches: Dataset[Any], steps: range, config: Settings, device: torch.device) -> Iterator[Any]:
    """Yield the batches of these steps, on the device.

    On a CPU the model has a use for every core, so by default there are no workers.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    spare_cores = cores // max(1, torch.cuda.device_count()) - 1
    automatic = 0 if device.type == "cpu" else min(_MAX_WORKERS, max(0, spare_cores), len(steps) // 8)
    workers = automatic if config.workers == "auto" else config.workers
    copier = torch.cuda.Stream(device) if device.type == "cuda" else None
    with _without_the_users_script() if workers else nullcontext():
        loaded = iter(DataLoader(batches, None, sampler=steps, num_workers=workers, pin_memory=copier is not None))
    for batch in loaded:
        if isinstance(batch, Tensor):
            yield _copied(batch, device, copier)
        else:
            yield tuple(_copied(part, device, copier) for part in batch)


def _copied(tensor: Tensor, device: torch.device, copier: torch.cuda.Stream | None) -> Tensor:
    """Copy a tensor to the device.

    On a stream of its own, the copy overlaps the steps that the GPU is still working through.
    """
    if copier is None:
        return tensor.to(device)
    with torch.cuda.stream(copier):
        copy = tensor.to(device, non_blocking=True)
    user = torch.cuda.current_stream(device)
    user.wait_stream(copier)
    copy.record_stream(user)
    return copy
