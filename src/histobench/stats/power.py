"""Enough patients? What the paired test of `Figure.p_value` could show, and how many patients a difference takes.

The patients' part of the variance falls in proportion to their number, and the part that training seeds add stays.
benchmarks/power.py measures the power that the stated numbers give.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass

from scipy import special

from histobench.errors import counted
from histobench.results import Result
from histobench.stats.intervals import MIN_GROUPS, Figure

POWER = 0.8
LEVEL = 0.05
MAX_PATIENTS = 1_000_000


@dataclass(frozen=True)
class Power(Result):
    """What it takes to show a difference 4 times in 5. "Patients" are whatever the interval leaves out in turn.

    Attributes:
        patients: How many the test set has.
        difference: The size of the difference seen, or None if it is undefined.
        told_apart: Whether the test showed it.
        smallest_difference: The smallest true difference that this many patients would show.
        patients_needed: How many like these, in all, would show a true difference of the size seen. It is given only
            where the models are not told apart.
        reason: Why one of these two figures is missing, other than that the models are told apart.
    """

    patients: int
    difference: float | None
    told_apart: bool
    smallest_difference: float | None = None
    patients_needed: int | None = None
    reason: str | None = None

    def notes(self, metric: str, unit: str = "patient") -> list[str]:
        """Say it in words, where a test was made and did not tell the models apart. `unit` names what is counted."""
        if self.told_apart or self.difference is None or self.patients < MIN_GROUPS:
            return []
        said = []
        if self.smallest_difference is not None:
            said.append(
                f"These {counted(self.patients, unit)} would show a true difference in {metric} of "
                f"{self.smallest_difference:.2g} or more, 4 times in 5."
            )
        if self.patients_needed is not None:
            rounded = round(self.patients_needed, 2 - len(str(self.patients_needed)))
            said.append(
                f"To show one of {self.difference:.2g}, as seen here, would take about {counted(rounded, unit)}. "
                "That is a rough guide: the true difference may be larger, smaller or none."
            )
        else:
            said.append(f"No number can be given for a test set that would tell the models apart: {self.reason}.")
        return [" ".join(said)]


def _detectable(difference: Figure, times: float, level: float) -> float:
    """Return the true difference that is shown with a chance of `POWER`, given `times` as many groups.

    The variance is itself an estimate, and more often too low than too high. The quantile of a noncentral t
    distribution, with that estimate's degrees of freedom, makes the chance right on average.
    """
    variance, freedom = difference.variance / times, difference._freedom()
    error, known_to = difference._total(variance, freedom)
    tested_with = difference._total(variance, min(freedom * times, difference.n_groups * times - 1))[1]
    return error * float(special.nctdtrit(known_to, special.stdtrit(tested_with, 1 - level / 2), POWER))


def power_of(
    difference: Figure, patients: int | None = None, *, level: float = LEVEL, told_apart: bool | None = None
) -> Power:
    """Say what a paired difference, `a - b` of two `Figure`s, could show and how many patients it would take.

    Args:
        difference: The difference. Its seeds' variance, if it has any, is taken to stay as it is.
        patients: How many there are. The default, the figure's own count, is too low where patients were merged into
            sets: past 10,000, and for AP and FROC past 200.
        level: The level of the test. With Holm's correction for k tests, 0.05 / k errs on the safe side.
        told_apart: The verdict, where a correction for several tests makes it. By default, whether p is below `level`.
    """
    n, p = patients or difference.n_groups, difference.p_value()
    size = None if math.isnan(difference.value) else abs(difference.value)
    if p is None or size is None:
        why = "the difference is undefined" if size is None else f"it takes at least {MIN_GROUPS} groups"
        return Power(n, size, False, reason=why)
    told_apart = p < level if told_apart is None else told_apart
    if difference.unknown_sd:
        return Power(n, size, told_apart, reason="a class is in one group only, so its spread is unknown")
    if difference.is_constant:
        return Power(n, size, told_apart, reason="the difference is the same whichever group is left out")
    smallest: float | None = _detectable(difference, 1, level)
    reason = needed = None
    if smallest is not None and smallest > difference.span[1]:
        smallest, reason = None, "no difference is large enough for this test set to show it reliably"
    if not told_apart:
        counts = range(n, max(n, MAX_PATIENTS) + 1)
        first = bisect_left(counts, True, key=lambda count: _detectable(difference, count / n, level) <= size)
        needed = counts[first] if first < len(counts) else None
        reason = reason if needed else _why_none(difference, size, level)
    return Power(n, size, told_apart, smallest, needed, reason)


def _why_none(difference: Figure, size: float, level: float) -> str:
    if size < 1e-12:
        return "the models score the same here"
    if difference.seed_terms and _detectable(difference, math.inf, level) > size:
        return "the spread between seeds alone hides a difference of the size seen, so it takes more seeds"
    return f"a difference of the size seen would take over {MAX_PATIENTS:,}"
