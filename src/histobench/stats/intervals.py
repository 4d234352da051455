"""95% intervals and p-values, from leaving out each group (a patient, slide or case) in turn: the jackknife.

Every interval and test comes from a `Figure`. docs/guides/scores.md gives the method, and
benchmarks/coverage.py measures it.
"""

import math
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import special

from histobench.errors import counted
from histobench.notes import Caveat
from histobench.results import Result

Floats = NDArray[np.float64]
Span = tuple[float, float]
"""The lowest and the highest value that a figure can take."""
Term = tuple[float, float]
"""A variance and its degrees of freedom."""

SHARE: Span = (0.0, 1.0)
CORRELATION: Span = (-1.0, 1.0)
UNBOUNDED: Span = (-math.inf, math.inf)

MIN_GROUPS = 5
FEW_GROUPS = 20
MAX_GROUPS = 10_000
MAX_RECOMPUTED = 200
_TAIL = 0.025
# These two were chosen in simulations, on other seeds than those that the docs report.
_FEWEST_EFFECTIVE = 3
_DIFFERENCE_LOPSIDED = 0.3
_NO_VARIANCE = 1e-24
_CHUNK_VALUES = 2_000_000


@dataclass(frozen=True)
class Estimate(Result, keys="value low high"):
    """A figure with its 95% interval. `float` gives its value, and NaN if it is undefined.

    Attributes:
        value: The figure, or None if it is undefined.
        low: The lower end of the interval, or None if there is none.
        high: Its upper end.
        reason: Why the value or the interval is missing.

    Example:
        >>> auroc = Estimate(0.8125, 0.7, 0.9)
        >>> float(auroc), f"{auroc:.1%}", str(auroc)
        (0.8125, '81.2%', '0.812 [0.700, 0.900]')
    """

    value: float | None
    low: float | None = None
    high: float | None = None
    reason: str | None = None

    def __float__(self) -> float:
        return math.nan if self.value is None else float(self.value)

    def __format__(self, spec: str) -> str:
        """A spec of numbers, such as `.2f`, formats the value. One of text, such as `>25`, pads the whole interval."""
        is_of_numbers = re.search(r"(\.\d+|[eEfFgGn%])$", spec)
        return format(float(self) if is_of_numbers else str(self), spec)

    def to_frame(self) -> pd.DataFrame:
        """Return one row, with `value`, `low` and `high`."""
        return pd.DataFrame([self.to_dict()], dtype=float)

    def __str__(self) -> str:
        if self.value is None:
            return "undefined"
        interval = "" if self.low is None else f" [{self.low:.3f}, {self.high:.3f}]"
        return f"{self.value:.3f}{interval}"


@dataclass(frozen=True, eq=False)
class Figure:
    """A figure with what is known of its error. Subtracting two, of the same groups, gives their paired difference.

    Attributes:
        value: The figure on all the data, or NaN if it is undefined.
        deviations: How far each group pulls it. Their squares add up to the jackknife's variance.
        span: The values that it can take.
        parts: For each figure that it was made of, that one's variance and the number of groups that inform it.
        seed_terms: The variance that training seeds add.
        unknown_sd: Stands in for the error that a class of only one group hides.
        pair: The two values, if this is a difference.
    """

    value: float
    deviations: Floats
    span: Span
    parts: tuple[tuple[float, int], ...]
    seed_terms: tuple[Term, ...] = ()
    unknown_sd: float = 0.0
    pair: tuple[float, float] | None = None

    @classmethod
    def of(cls, values: Floats, span: Span = SHARE, support: int | None = None) -> "Figure":
        """Make a figure from its values with each group left out.

        Args:
            values: The figure on all the data, and then without each group in turn. NaN where it is undefined.
            span: The values that it can take.
            support: How many groups inform it, such as those that hold the rarer class. By default, all.
        """
        left_out, n = values[1:], len(values) - 1
        known = ~np.isnan(left_out)
        deviations = np.zeros(n)
        if known.any():
            deviations[known] = (left_out[known].mean() - left_out[known]) * math.sqrt((n - 1) / n)
        # How one group would differ from others like it cannot be measured, so it is taken as even over the span.
        alone = (support == 1 or not known.all()) and span != UNBOUNDED
        unknown_sd = (span[1] - span[0]) / math.sqrt(12) if alone else 0.0
        parts = ((float(deviations @ deviations), n if alone or not support else min(support, n)),)
        return cls(float(values[0]), deviations, span, parts, unknown_sd=unknown_sd)

    def __sub__(self, other: "Figure") -> "Figure":
        return Figure(
            self.value - other.value,
            self.deviations - other.deviations,
            (self.span[0] - other.span[1], self.span[1] - other.span[0]),
            self.parts + other.parts,
            self.seed_terms + other.seed_terms,
            math.hypot(self.unknown_sd, other.unknown_sd),
            (self.value, other.value),
        )

    @property
    def n_groups(self) -> int:
        return len(self.deviations)

    @property
    def variance(self) -> float:
        """The groups' part of the variance."""
        return float(self.deviations @ self.deviations)

    @property
    def is_constant(self) -> bool:
        """Whether no group and no seed moves it, as with a perfect score."""
        return self.variance < _NO_VARIANCE and not self.seed_terms and not self.unknown_sd

    @property
    def cancels(self) -> bool:
        """Whether it is the difference of two figures that vary, and are equal whichever group is left out."""
        sides_vary = self.pair is not None and any(variance >= _NO_VARIANCE for variance, _ in self.parts)
        return sides_vary and abs(self.value) < 1e-12 and self.variance < _NO_VARIANCE and not self.seed_terms

    @property
    def _support(self) -> int:
        return min(support for _, support in self.parts)

    def _freedom(self, lopsided: float = _DIFFERENCE_LOPSIDED) -> float:
        """Return the degrees of freedom of the variance: few, if a few groups make up most of it.

        Satterthwaite's suit an error that is symmetric. Near the end of a span it is not: a sample that lacks the rare
        hard patient looks both better and surer than it is. So as `lopsided` goes from 0 to 1, the degrees fall to the
        effective number of groups in the variance, which is about a third as many.
        """
        if self.variance < _NO_VARIANCE:
            return self.n_groups - 1
        shares = self.deviations**2 / self.variance
        concentration = float(shares @ shares)
        symmetric = max(concentration - 1 / self.n_groups, 1e-12) / 2
        found = 1 / ((1 - lopsided) * symmetric + lopsided * min(concentration, 1 / _FEWEST_EFFECTIVE))
        # A class of two groups shows next to nothing of how groups differ, however many the other class has.
        most = sum(v for v, _ in self.parts) / sum(v / max(1, 2 * support - 2) for v, support in self.parts)
        return min(found, most, self.n_groups - 1)

    def _total(self, variance: float, freedom: float) -> tuple[float, float]:
        """Add the seeds' and the unknown variance, and return the standard error and Welch's degrees of freedom."""
        terms = [(variance, freedom), *self.seed_terms, (self.unknown_sd**2, math.inf)]
        total = sum(v for v, _ in terms)
        if not total:
            return 0.0, freedom
        return math.sqrt(total), 1 / max(sum((v / total) ** 2 / f for v, f in terms), 1e-6)

    def _widened(self, reach: float, freedom: float) -> float:
        """Widen one side of the interval, `reach` from the groups alone, by the seeds' and the unknown variance."""
        error, total_freedom = self._total((reach / _t(freedom)) ** 2, freedom)
        return error * _t(total_freedom)

    def _reaches(self) -> tuple[float, float]:
        """How far the interval goes below the value, and above it."""
        below, above = self.value - self.span[0], self.span[1] - self.value
        if self.cancels:
            return abs(self.value), abs(self.value)  # what is left is rounding
        if self.is_constant and self.span == UNBOUNDED:
            return 0.0, 0.0
        lone_class = self.unknown_sd and self.pair is None and self.variance < _NO_VARIANCE
        if self.is_constant or lone_class:  # the largest share of quite different groups that such a sample could miss
            unseen = 1 - _TAIL ** (1 if lone_class else 1 / self._support)
            return unseen * below, unseen * above
        if self.pair is None:
            return self._bent(below, above), self._bent(above, below)
        error, freedom = math.sqrt(self.variance), self._freedom()
        inward = outward = self._widened(error * _t(freedom), freedom)
        if error and self.span == CORRELATION:
            # Two shares near 1 leave little room between them, so a sample that flatters both understates their gap.
            room = max(min(self.pair), 1 - max(self.pair))
            outward += max(0.0, self._bent(room, 1 - room) - inward) * min(1.0, 2 * abs(self.value) / error)
        return (inward, outward) if self.value > 0 else (outward, inward)

    def _bent(self, ahead: float, behind: float) -> float:
        """Return the length of one side of a t interval that is made on the logit scale.

        `ahead` is the distance from the value to the end of the span on that side, and `behind` to the other end.
        """
        width = ahead + behind
        if not (ahead > 0 and behind > 0 and width < math.inf):
            return self._widened(math.sqrt(self.variance) * _t(self._freedom()), self._freedom())
        freedom = self._freedom(lopsided=abs(ahead - behind) / width)
        step = _t(freedom) * math.sqrt(self.variance) * width / (ahead * behind)
        return self._widened(ahead - width * float(special.expit(math.log(ahead / behind) - step)), freedom)

    def estimate(self, if_undefined: str = "its denominator is zero") -> Estimate:
        """Return the value with its 95% interval. `if_undefined` is the reason to give if there is no value."""
        if math.isnan(self.value):
            return Estimate(None, reason=if_undefined)
        if self.n_groups < MIN_GROUPS:
            reason = f"no interval from {counted(self.n_groups, 'group')}: it takes at least {MIN_GROUPS}"
            return Estimate(self.value, reason=reason)
        below, above = self._reaches()
        low, high = max(self.span[0], self.value - below), min(self.span[1], self.value + above)
        return Estimate(self.value, min(low, self.value), max(high, self.value))

    def p_value(self) -> float | None:
        """Test a difference against zero, two-sided. It is below 0.05 just when the interval excludes zero."""
        if math.isnan(self.value) or self.n_groups < MIN_GROUPS:
            return None
        if self.is_constant:  # for a difference that is as large as it can be, this is the sign test
            p = 2 * (1 + abs(self.value) / self.span[1]) ** -self._support
        else:
            error, freedom = self._total(self.variance, self._freedom())
            p = 2 * float(special.stdtr(freedom, -abs(self.value) / error))
        return min(1.0, max(p, sys.float_info.min))


def _t(freedom: float) -> float:
    return float(special.stdtrit(freedom, 1 - _TAIL))


def ratio(numerator: ArrayLike, denominator: ArrayLike) -> Floats:
    """Divide, with NaN where the denominator is zero."""
    below = np.asarray(denominator, dtype=float)
    return np.asarray(numerator, dtype=float) / np.where(below == 0, np.nan, below)


def totals(per_group: ArrayLike) -> Floats:
    """Add up the rows, one per group: first all of them, and then all but each in turn."""
    rows = np.asarray(per_group, dtype=float)
    total = rows.sum(axis=0, keepdims=True)
    return np.concatenate([total, total - rows])


def share(part: ArrayLike, whole: ArrayLike, support: int | None = None) -> Figure:
    """Return the pooled ratio of two amounts that are given per group. `support` is as in `Figure.of`."""
    return Figure.of(ratio(totals(part), totals(whole)), support=support or int(np.count_nonzero(whole)))


def merged(groups: NDArray[np.intp], most: int = MAX_GROUPS) -> NDArray[np.intp]:
    """Merge groups, numbered from 0 without gaps, into at most `most` sets that the jackknife leaves out together.

    This bounds time and memory. The sets are random, but always the same for the same number of groups.
    """
    n_groups = int(groups.max()) + 1
    return groups if n_groups <= most else (np.random.RandomState(0).permutation(n_groups) % most)[groups]


def recomputed(statistics: Callable[[Floats], Mapping[str, Floats]], n_groups: int, width: int) -> dict[str, Floats]:
    """Compute, for `Figure.of`, statistics that no sum over groups gives, such as average precision.

    Args:
        statistics: Maps rows of weights, 1 or 0 for each group, to named arrays with a value for each row.
        n_groups: How many groups there are. Past `MAX_RECOMPUTED`, several are left out at a time.
        width: How many values `statistics` holds for each row. It serves to bound memory.
    """
    sets = merged(np.arange(n_groups), MAX_RECOMPUTED)
    left_out, step = np.arange(-1, sets.max() + 1), max(1, _CHUNK_VALUES // max(n_groups, width))
    kept = (sets != left_out[start : start + step, None] for start in range(0, len(left_out), step))
    chunks = [statistics(rows.astype(float)) for rows in kept]
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def mean(figures: Sequence[Figure]) -> Figure:
    """Average figures of the same groups, such as those of each class."""
    n = len(figures)
    return Figure(
        float(np.mean([figure.value for figure in figures])),
        np.mean([figure.deviations for figure in figures], axis=0),
        figures[0].span,
        tuple(part for figure in figures for part in figure.parts),
        unknown_sd=sum(figure.unknown_sd for figure in figures) / n,
    )


def mean_over_seeds(runs: Sequence[Figure]) -> Figure:
    """Average one figure over training seeds, and add the variance of that mean."""
    return replace(mean(runs), seed_terms=_seed_terms([run.value for run in runs]))


def _seed_terms(values: Sequence[float]) -> tuple[Term, ...]:
    freedom = len(values) - 1
    variance = float(np.var(values, ddof=1)) / len(values) if freedom else 0.0
    return ((variance, freedom),) if variance >= _NO_VARIANCE else ()


def mean_over_datasets(figures: Sequence[Figure]) -> Figure:
    """Average figures of different groups. If one of them is too small for an interval, so is the mean."""
    n, smallest = len(figures), min(figures, key=lambda figure: figure.n_groups)
    pooled = np.concatenate([figure.deviations for figure in figures]) / n
    return Figure(
        float(np.mean([figure.value for figure in figures])),
        pooled if smallest.n_groups >= MIN_GROUPS else smallest.deviations,
        figures[0].span,
        tuple(part for figure in figures for part in figure.parts),
        tuple((variance / n**2, freedom) for figure in figures for variance, freedom in figure.seed_terms),
        math.hypot(*(figure.unknown_sd for figure in figures)) / n,
    )


def unpaired_difference(first: Sequence[Figure], second: Sequence[Figure]) -> Figure:
    """Subtract figures of different groups, such as a model's scores in two hospitals, and average over its seeds.

    Each side has a figure for each seed, in the same order. The groups are independent, and the seeds are paired. If
    one side is too small for an interval, so is the difference.
    """
    a, b = mean(first), mean(second)
    a, b = _facing(a, b.value), _facing(b, a.value)
    apart = replace(a, deviations=np.pad(a.deviations, (0, b.n_groups))) - replace(
        b, deviations=np.pad(b.deviations, (a.n_groups, 0))
    )
    smaller = min(a, b, key=lambda figure: figure.n_groups)
    return replace(
        apart,
        deviations=apart.deviations if smaller.n_groups >= MIN_GROUPS else smaller.deviations,
        seed_terms=_seed_terms([one.value - other.value for one, other in zip(first, second, strict=True)]),
    )


def _facing(figure: Figure, other: float) -> Figure:
    """Enlarge a figure's error to that which its own interval shows on the side of `other`.

    Near an end of its span, a small sample looks surer than it is, and at the very end it shows no error at all.
    """
    if math.isnan(figure.value + other) or figure.n_groups < MIN_GROUPS or figure.unknown_sd:
        return figure
    reach = figure._reaches()[other > figure.value]
    if figure.is_constant:
        return replace(figure, unknown_sd=reach / _t(math.inf))
    symmetric = math.sqrt(figure.variance) * _t(figure._freedom())
    return replace(figure, deviations=figure.deviations * max(1.0, reach / symmetric))


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values by Holm's method, so that the chance of any false positive stays at the level tested."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return [float(p) for p in np.minimum(adjusted, 1)]


def p_text(p: float | None) -> str:
    """Write a p-value for people. One that is tiny is given as a bound, since its digits rest on the t distribution."""
    return "none" if p is None else "< 0.0001" if p < 0.0001 else f"{p:.4f}"


def few_groups_note(n_groups: int, noun: str) -> str | None:
    """Say what a reader must know about intervals from this many groups, which `noun` names."""
    if n_groups < MIN_GROUPS:
        return Caveat(f"No intervals: only {counted(n_groups, noun)}, and it takes at least {MIN_GROUPS}.")
    if n_groups < FEW_GROUPS:
        return Caveat(f"Only {counted(n_groups, noun)}: with fewer than {FEW_GROUPS}, intervals are rough.")
    return None


def unused_option_notes(resamples: int | None, seed: int | None) -> list[str]:
    """Say so if `resamples` or `seed`, which are accepted so that older scripts run, was given."""
    given = [name for name, value in (("--resamples", resamples), ("--seed", seed)) if value is not None]
    why = "intervals leave out each patient in turn, and draw nothing at random"
    return [f"{' and '.join(given)} {'has' if len(given) == 1 else 'have'} no effect: {why}."] if given else []
