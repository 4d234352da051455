"""Tell whether two models are the same, from the records of their weights and output that `models.trial` makes."""

import math
from typing import Any

import numpy as np

TOLERANCE = 1e-3
"""The difference allowed, as a share of the largest value.

Another processor, memory layout or engine moves float32 by about 1e-6.
"""

_NEAR_ZERO = 1e-5
_FEW_VALUES = 64


def same_output(stored: list[float] | None, now: list[float] | None) -> bool:
    """Whether two outputs agree within the tolerance. None means a random output, and equals only None."""
    if stored is None or now is None or len(stored) != len(now):
        return stored == now
    return bool(np.abs(np.subtract(stored, now)).max() <= TOLERANCE * np.abs(stored).max() + _NEAR_ZERO)


def model_difference(stored: dict[str, Any], now: dict[str, Any]) -> str | None:
    """How a model before training differs from the one that a run began with, or None if it does not."""
    before, after = stored["tensors"], now["tensors"]
    if [(name, of["shape"]) for name, of in before.items()] != [(name, of["shape"]) for name, of in after.items()]:
        return "has other layers"
    same = {
        "has other preprocessing": stored["preprocessing"] == now["preprocessing"],
        "computes something else": same_output(stored["output"], now["output"]),
        "has other dropout": stored["dropout"] == now["dropout"],
        "freezes other layers": all(of["trained"] == after[name]["trained"] for name, of in before.items()),
        "starts from other weights": all(_same_start(of, after[name]) for name, of in before.items()),
    }
    return next((difference for difference, alike in same.items() if not alike), None)


def _same_start(stored: dict[str, Any], now: dict[str, Any]) -> bool:
    """Whether two records of a tensor show the same initial values or, if those are random, a like spread.

    The spread of n random values varies by about 1 / sqrt(n) between draws, and six times that is allowed.
    """
    if None in (stored["spread"], now["spread"]):  # a mask that holds infinities
        return stored["spread"] == now["spread"]
    if (stored["values"] is None) != (now["values"] is None):
        return False
    if stored["values"] is not None:
        return same_output([stored["spread"], stored["values"]], [now["spread"], now["values"]])
    n = math.prod(stored["shape"])
    return n < _FEW_VALUES or math.isclose(stored["spread"], now["spread"], rel_tol=6 / math.sqrt(n))
