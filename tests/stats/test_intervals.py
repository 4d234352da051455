"""The intervals and the test against known answers. test_coverage.py measures how often they hold the truth."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from histobench.stats import classification, intervals
from histobench.stats.intervals import Figure, holm, mean_over_datasets, mean_over_seeds, share

PATIENTS = 40
GROUPS = np.repeat(np.arange(PATIENTS), 15)
LABELS = GROUPS % 2


def two_columns(scores):
    return special.expit(np.column_stack([-scores, scores]))


def auroc(labels, scores, groups=GROUPS):
    return classification.mean_auroc(labels, two_columns(scores), groups)


def covers(estimate, truth):
    return estimate.low <= truth <= estimate.high


def test_with_independent_patches_the_variance_of_auroc_is_delongs():
    labels = np.arange(1000) % 2
    scores = labels + np.random.default_rng(0).normal(size=1000)
    wins = scores[labels == 1][:, None] > scores[labels == 0]
    expected = sum(wins.mean(axis=axis).var(ddof=1) / 500 for axis in (0, 1))
    assert auroc(labels, scores, np.arange(1000)).variance == pytest.approx(expected, rel=0.002)


def test_patients_of_one_size_give_the_paired_t_test():
    a, b = np.array([[11, 14, 12, 15, 12, 17, 13, 17], [10, 10, 11, 11, 11, 13, 12, 13]])
    difference = share(a, [30] * 8) - share(b, [30] * 8)
    expected = stats.ttest_rel(a / 30, b / 30)
    assert difference.p_value() == pytest.approx(expected.pvalue)
    assert difference.estimate().low == pytest.approx(expected.confidence_interval().low)


@pytest.mark.parametrize("n", [5, 30])
def test_a_perfect_score_gets_the_exact_binomial_bound_of_its_patients(n):
    expected = stats.binomtest(n, n).proportion_ci().low
    best, worst = (share([hits] * n, [20] * n) for hits in (20, 0))
    assert best.estimate().to_dict() == pytest.approx({"value": 1, "low": expected, "high": 1})
    assert worst.estimate().to_dict() == pytest.approx({"value": 0, "low": 0, "high": 1 - expected})
    assert (best - worst).p_value() == pytest.approx(stats.binomtest(n, n).pvalue)
    assert (best - best).estimate().low == pytest.approx(expected - 1)  # two perfect models may yet differ


@given(st.integers(0, 10**6), st.integers(5, 12), st.integers(1, 3), st.sampled_from([0, 1, 4, 30]))
def test_every_figure_has_an_interval_and_every_p_value_agrees_with_its_own(seed, n, n_seeds, skill):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(n), rng.integers(1, 6, n))
    labels = (groups < rng.integers(1, n)).astype(int)

    def model(shift):
        draws = (shift * (labels - 0.5) + rng.normal(size=len(labels)) for _ in range(n_seeds))
        runs = [classification.metrics(labels, two_columns(scores), groups) for scores in draws]
        return [mean_over_seeds([run[name] for run in runs]) for name in runs[0]]

    for a, b in zip(model(skill), model(rng.choice([-30, 0, skill])), strict=True):
        own, difference = a.estimate(), (a - b).estimate()
        assert 0 <= own.low <= own.value <= own.high <= 1 and own.low < own.high
        assert -1 <= difference.low <= difference.value <= difference.high <= 1
        assert covers(difference, 0) == ((a - b).p_value() >= 0.05)
        assert (b - a).estimate().low == pytest.approx(-difference.high)


@pytest.mark.parametrize("positive_patients", [1, 2, 3])
def test_the_interval_covers_when_a_class_is_rare(positive_patients):
    rng, labels = np.random.default_rng(0), (positive_patients > GROUPS).astype(int)
    draws = (2.5 * labels + rng.normal(size=PATIENTS)[GROUPS] + rng.normal(size=len(GROUPS)) for _ in range(200))
    assert np.mean([covers(auroc(labels, scores).estimate(), special.ndtr(1.25)) for scores in draws]) >= 0.92


def test_taking_patches_as_independent_would_not_cover():
    rng = np.random.default_rng(0)
    draws = (LABELS + rng.normal(size=PATIENTS)[GROUPS] + rng.normal(size=len(GROUPS)) for _ in range(60))
    found = [auroc(LABELS, scores, np.arange(len(GROUPS))).estimate() for scores in draws]
    assert np.mean([covers(estimate, special.ndtr(0.5)) for estimate in found]) < 0.75


@pytest.mark.parametrize("excess", [0, 0.1])
def test_the_interval_covers_the_calibration_error_even_where_it_is_zero(excess):
    rng, hits = np.random.default_rng(0), []
    for _ in range(200):
        chance = rng.uniform(0.1, 0.8, len(GROUPS))
        labels = (rng.random(len(GROUPS)) < chance + rng.uniform(-0.1, 0.1, PATIENTS)[GROUPS]).astype(int)
        probabilities = np.column_stack([1 - chance - excess, chance + excess])
        hits.append(covers(classification.calibration_error(labels, probabilities, GROUPS), excess))
    assert np.mean(hits) >= 0.92


def test_a_calibration_error_near_zero_has_a_narrow_interval():
    """Patients are 10 points too high or too low in turn, so the true error is 0, with a standard error of 0.01."""
    groups = np.repeat(np.arange(100), 50)
    labels = (np.arange(5000) % 50 < np.where(groups % 2, 10, 20)).astype(int)
    found = classification.calibration_error(labels, np.tile([0.699, 0.301], (5000, 1)), groups)
    assert found.value == pytest.approx(0.001) and found.low == 0 and 0.002 < found.high < 0.03


def test_very_many_patches_without_groups_take_little_memory_and_give_the_same_variance():
    n, rng = 300_000, np.random.default_rng(0)
    labels = np.arange(n) % 2
    probabilities = two_columns(labels - 0.5 + rng.normal(size=n))
    tracemalloc.start()
    figures = classification.metrics(labels, probabilities, np.arange(n))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    accuracy = figures["accuracy"]
    assert peak < 200e6 and accuracy.n_groups == intervals.MAX_GROUPS
    assert accuracy.variance == pytest.approx(accuracy.value * (1 - accuracy.value) / n, rel=0.05)


@pytest.mark.parametrize(("n_seeds", "seed_sd"), [(2, 0.2), (3, 0.05), (3, 0.5)])
def test_the_difference_over_seeds_covers_the_truth(n_seeds, seed_sd):
    """Two equal recipes, whose seeds give models of unequal worth."""
    rng, hits = np.random.default_rng(2), []
    for _ in range(100):
        effect, shifts = rng.normal(size=PATIENTS)[GROUPS], rng.normal(1.5, seed_sd, (2, n_seeds))
        a, b = (
            mean_over_seeds([auroc(LABELS, shift * LABELS + effect + rng.normal(size=600)) for shift in recipe])
            for recipe in shifts
        )
        hits.append(covers((a - b).estimate(), 0))
    assert np.mean(hits) >= 0.9


def test_without_patient_noise_seeds_give_welchs_test():
    a, b = [0.71, 0.74, 0.70, 0.77], [0.66, 0.69, 0.68]
    one, other = (mean_over_seeds([Figure.of(np.full(31, value)) for value in values]) for values in (a, b))
    expected, estimate = stats.ttest_ind(a, b, equal_var=False), (one - other).estimate()
    assert (one - other).p_value() == pytest.approx(expected.pvalue)
    assert (estimate.low, estimate.high) == pytest.approx(tuple(expected.confidence_interval()))


def test_seeds_that_agree_give_the_interval_of_one_run():
    one = share(np.random.default_rng(0).integers(10, 20, 40), [20] * 40)
    for found in (mean_over_seeds([one, one]), mean_over_datasets([one])):
        assert found.estimate().to_dict() == pytest.approx(one.estimate().to_dict())


def test_a_mean_of_four_datasets_is_about_twice_as_sure():
    one = share(np.random.default_rng(0).integers(10, 20, 1000), [20] * 1000)
    single, mean = one.estimate(), mean_over_datasets([one] * 4).estimate()
    assert mean.high - mean.low == pytest.approx((single.high - single.low) / 2, rel=0.01)
    assert mean_over_datasets([one, share([1, 2], [3, 3])]).estimate().low is None


def test_holm_on_a_worked_example():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])


@given(st.lists(st.floats(0, 1), min_size=1, max_size=12))
def test_holm_rejects_what_the_step_down_procedure_does(p_values):
    rejected = 0
    while rejected < len(p_values) and sorted(p_values)[rejected] * (len(p_values) - rejected) < 0.05:
        rejected += 1
    assert sum(p < 0.05 for p in holm(p_values)) == rejected
