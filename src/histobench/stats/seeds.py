"""A figure averaged over training seeds, with an interval for both the patients and the seeds.

The bootstrap gives the patients' part of the uncertainty and the seeds' spread gives theirs. The two are
added as variances, with Welch and Satterthwaite's degrees of freedom.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from histobench.stats.intervals import Estimate, Resampled

Term = tuple[float, int]
"""A variance and its degrees of freedom."""


def _combined(terms: Sequence[Term]) -> tuple[float, float]:
    """The standard error and its degrees of freedom."""
    total = sum(variance for variance, _ in terms)
    if total < 1e-24:
        return 0.0, 1.0
    return float(np.sqrt(total)), total**2 / sum(variance**2 / freedom for variance, freedom in terms)


def _half_width(terms: Sequence[Term]) -> float:
    error, freedom = _combined(terms)
    return float(error * special.stdtrit(freedom, 0.975))


@dataclass(frozen=True)
class OverSeeds:
    """Subtracting two, of the same patients, gives their paired difference."""

    mean: Resampled
    seed_terms: tuple[Term, ...] = ()

    @classmethod
    def of(cls, runs: Sequence[Resampled]) -> "OverSeeds":
        values = [run.value for run in runs]
        mean = Resampled(float(np.mean(values)), np.mean([run.draws for run in runs], axis=0), runs[0].n_groups)
        if not np.ptp(values) > 0:
            return cls(mean)
        return cls(mean, ((float(np.var(values, ddof=1)) / len(values), len(values) - 1),))

    def __sub__(self, other: "OverSeeds") -> "OverSeeds":
        return OverSeeds(self.mean - other.mean, self.seed_terms + other.seed_terms)

    def sides(self) -> list[list[Term]] | None:
        """The terms below the value and above it: near 1, an AUROC's interval is lopsided."""
        patients, freedom = self.mean.estimate(), self.mean.n_groups - 1
        if patients.low is None or patients.high is None:
            return None
        reaches = (max(0, self.mean.value - patients.low), max(0, patients.high - self.mean.value))
        return [[((reach / special.stdtrit(freedom, 0.975)) ** 2, freedom), *self.seed_terms] for reach in reaches]

    def estimate(self, lowest: float = 0) -> Estimate:
        """With one seed, or seeds that agree, it is the bootstrap's own."""
        return mean_of_independent([self], lowest) if self.seed_terms else self.mean.estimate()

    def p_value(self) -> float | None:
        """Two-sided, against zero."""
        value, counted, sides = self.mean.value, self.mean.p_value(), self.sides()
        if sides is None or counted is None:
            return None
        error, freedom = _combined(sides[value < 0])
        if not error:
            return counted
        from_t = float(2 * special.stdtr(freedom, -abs(value) / error))
        if self.seed_terms:
            return from_t
        # If no resample reaches zero, counting them gives only a bound, too coarse to correct for many tests.
        return counted if (self.mean.draws * value <= 0).any() else min(counted, from_t)


def mean_of_independent(figures: Sequence[OverSeeds], lowest: float) -> Estimate:
    """The mean of figures from different datasets, with its interval kept between `lowest` and 1."""
    value = float(np.mean([figure.mean.value for figure in figures]))
    sides = [found for figure in figures if (found := figure.sides())]
    if len(sides) < len(figures):
        return Estimate(None if np.isnan(value) else value)
    below, above = (_half_width([term for of in sides for term in of[side]]) / len(figures) for side in (0, 1))
    return Estimate(value, max(lowest, value - below), min(1.0, value + above))


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values so that the chance of any false claim among them stays at the level tested."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return [float(p) for p in np.minimum(adjusted, 1)]
