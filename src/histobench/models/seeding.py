"""Randomness that depends on the position in a run and on nothing before it, so resuming is exact."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import numpy as np
import torch


class Use(IntEnum):
    """What random numbers are drawn for. Each use has an independent stream."""

    INITIAL_WEIGHTS = 0
    ORDER = 1
    AUGMENTATION = 2
    STEP = 3
    TRANSFORM = 4


def generator(seed: int, use: Use, *position: int) -> np.random.Generator:
    """Return the random generator for this seed, use and position in the run, such as an epoch and a step."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(use, *position)))


def seed_globals(seed: int, use: Use, *position: int) -> None:
    """Seed the global generators of Python, NumPy and PyTorch. timm's transforms draw from all three."""
    value = int(generator(seed, use, *position).integers(2**32))
    random.seed(value)
    np.random.seed(value)  # noqa: NPY002
    if torch.backends.mps.is_available():
        torch.manual_seed(value)  # elsewhere it spends most of its time on devices that are not there
        return
    torch.default_generator.manual_seed(value)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(value)


@contextmanager
def keeping_random_state() -> Iterator[None]:
    """Restore the global random generators afterwards.

    Building a model seeds them and draws from them, which must not change the caller's own random numbers.
    """
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        with torch.random.fork_rng(devices=range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002
