"""95% intervals and p-values from resampling whole groups (patients, slides or cases).

A statistic is written once, as a function of how often each group is drawn. All weights 1 give its value.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from histobench.errors import InputError, counted

Floats = NDArray[np.float64]
Statistics = Callable[[Floats], Mapping[str, Floats]]
"""Maps weights of shape (resamples, groups) to named arrays of shape (resamples,), NaN where undefined."""

RESAMPLES = 2000
MIN_GROUPS = 5
FEW_GROUPS = 20
MAX_UNDEFINED_SHARE = 0.05
_CHUNK_VALUES = 2_000_000


@dataclass(frozen=True)
class Estimate:
    """A figure with its 95% interval. What is undefined is None, and `reason` says why."""

    value: float | None
    low: float | None = None
    high: float | None = None
    reason: str | None = None

    def to_dict(self) -> dict[str, float | None]:
        return {"value": self.value, "low": self.low, "high": self.high}

    def __str__(self) -> str:
        if self.value is None:
            return "undefined"
        interval = "" if self.low is None else f" [{self.low:.3f}, {self.high:.3f}]"
        return f"{self.value:.3f}{interval}"


@dataclass(frozen=True)
class Resampled:
    """One statistic on the data and on each resample. Resamples depend only on the seed and the number of
    groups, so subtracting two statistics of the same groups gives their paired difference."""

    value: float
    draws: Floats
    n_groups: int

    def __sub__(self, other: "Resampled") -> "Resampled":
        return Resampled(self.value - other.value, self.draws - other.draws, self.n_groups)

    def _no_interval(self) -> str | None:
        if self.n_groups < MIN_GROUPS:
            return f"no interval from {counted(self.n_groups, 'group')}: it takes at least {MIN_GROUPS}"
        undefined = float(np.isnan(self.draws).mean())
        if undefined > MAX_UNDEFINED_SHARE:
            return f"no interval: it is undefined in {undefined:.0%} of the resamples"
        return None

    def estimate(self, if_undefined: str = "its denominator is zero") -> Estimate:
        """The expanded percentile interval: a plain one is too narrow with few groups (Hesterberg 2015)."""
        if np.isnan(self.value):
            return Estimate(None, reason=if_undefined)
        if reason := self._no_interval():
            return Estimate(self.value, reason=reason)
        n = self.n_groups
        tail = special.ndtr(np.sqrt(n / (n - 1)) * special.stdtrit(n - 1, 0.025))
        low, high = np.nanquantile(self.draws, [tail, 1 - tail])
        return Estimate(self.value, float(low), float(high))

    def p_value(self) -> float | None:
        """Two-sided, against zero: the level at which the interval of `estimate` would just reach zero."""
        if np.isnan(self.value) or self._no_interval():
            return None
        draws = np.round(self.draws[~np.isnan(self.draws)], 12)
        tail = (min((draws <= 0).sum(), (draws >= 0).sum()) + 1) / (len(draws) + 1)
        n = self.n_groups
        return float(2 * special.stdtr(n - 1, special.ndtri(min(tail, 0.5)) * np.sqrt((n - 1) / n)))


def bootstrap(
    statistics: Statistics, n_groups: int, *, resamples: int = RESAMPLES, seed: int = 0, width: int = 0
) -> dict[str, Resampled]:
    """Draw groups with replacement. `width`, the values held per resample, serves to bound memory."""
    if resamples < 100:
        raise InputError(f"An interval takes at least 100 resamples, not {resamples}.")
    values = statistics(np.ones((1, n_groups)))
    draws = {name: np.full(resamples, np.nan) for name in values}
    if n_groups >= MIN_GROUPS:
        rng = np.random.default_rng(seed)
        step = max(1, _CHUNK_VALUES // max(n_groups, width))
        for start in range(0, resamples, step):
            picks = (rng.integers(n_groups, size=n_groups) for _ in range(min(step, resamples - start)))
            weights = np.array([np.bincount(pick, minlength=n_groups) for pick in picks], dtype=float)
            for name, chunk in statistics(weights).items():
                draws[name][start : start + step] = chunk
    return {name: Resampled(float(values[name][0]), draws[name], n_groups) for name in values}


def ratio(numerator: ArrayLike, denominator: ArrayLike) -> Floats:
    """Divide, with NaN where the denominator is zero."""
    below = np.asarray(denominator, dtype=float)
    return np.asarray(numerator, dtype=float) / np.where(below == 0, np.nan, below)


def few_groups_note(n_groups: int, noun: str) -> str | None:
    """What a reader must know about intervals from this many groups."""
    if n_groups < MIN_GROUPS:
        return f"No intervals: only {counted(n_groups, noun)} to resample, and it takes at least {MIN_GROUPS}."
    if n_groups < FEW_GROUPS:
        return f"Only {counted(n_groups, noun)} to resample: with fewer than {FEW_GROUPS}, intervals are rough."
    return None
