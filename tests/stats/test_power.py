import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from histobench.stats.intervals import CORRELATION, Figure, totals
from histobench.stats.power import power_of

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "power.py"))


def mean_difference(n, gap, sd=0.1):
    """The mean of a difference for each patient, whose power is that of the paired t test."""
    noise = np.random.default_rng(n).normal(size=n)
    values = gap + sd * (noise - noise.mean()) / noise.std(ddof=1)
    return replace(Figure.of(totals(values) / totals(np.ones(n)), CORRELATION), pair=(0.5 + gap, 0.5))


def t_test_power(n, gap, sd=0.1):
    return stats.nct.sf(stats.t.ppf(0.975, n - 1), n - 1, gap / sd * np.sqrt(n))


@pytest.mark.parametrize(("n", "gap"), [(30, 0.03), (30, -0.01), (200, 0.004)])
def test_the_numbers_give_a_paired_t_test_80_percent_power(n, gap):
    found = power_of(mean_difference(n, gap))
    assert (found.patients, found.told_apart) == (n, False)
    most = 0.8 + 2 / n  # the allowance for a variance that is estimated from n patients
    assert 0.8 <= t_test_power(found.patients_needed, abs(gap)) <= most
    assert 0.8 <= t_test_power(n, found.smallest_difference) <= most


@pytest.mark.parametrize("cell", [("mixed", 40, "equal"), ("points", 20, "equal")], ids=str)
def test_studies_of_the_stated_size_show_the_difference_4_times_in_5(cell):
    found = BENCHMARK["measure"](BENCHMARK["Cell"](*cell), pilots=200, seed=7)
    margin = 5  # points: about two standard errors from this many studies
    assert 75 - margin <= min(found) and max(found) <= 85 + margin


def test_nothing_is_asked_for_where_the_models_are_told_apart():
    clear = mean_difference(30, 0.05)
    assert power_of(clear).patients_needed is None and power_of(clear).notes("AUROC") == []
    corrected = power_of(clear, level=0.05 / 10)
    assert corrected.patients_needed > 30 and corrected.smallest_difference > power_of(clear).smallest_difference


def test_more_patients_do_not_remove_the_spread_between_seeds():
    plain = mean_difference(30, 0.03)
    little, much = (power_of(replace(plain, seed_terms=((sd**2, 4),))) for sd in (0.005, 0.02))
    assert little.patients_needed > power_of(plain).patients_needed
    assert much.patients_needed is None and "more seeds" in much.notes("AUROC")[0]


@pytest.mark.parametrize(
    ("difference", "reason"),
    [
        (mean_difference(4, 0.01), "at least 5"),
        (mean_difference(30, 0), "score the same"),
        (mean_difference(30, 1e-6), "over 1,000,000"),
        (mean_difference(30, 0, sd=0), "same whichever group"),
        (replace(mean_difference(30, 0.01), unknown_sd=0.3), "one group only"),
        (replace(mean_difference(30, 0.01), value=np.nan), "undefined"),
    ],
)
def test_no_number_is_given_without_ground(difference, reason):
    found = power_of(difference)
    assert found.patients_needed is None and reason in found.reason
