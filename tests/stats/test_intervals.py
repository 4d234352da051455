"""Do the 95% intervals hold the truth 95% of the time? Patches of one patient are correlated throughout."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from histobench.stats.classification import Metrics
from histobench.stats.intervals import Resampled, bootstrap
from histobench.stats.seeds import OverSeeds, holm, mean_of_independent

PATIENTS, PATCHES, TRIALS = 40, 15, 300
GROUPS = np.repeat(np.arange(PATIENTS), PATCHES)


def true_auroc(shift):
    """Scores are normal with variance 2: half from the patient, half from the patch."""
    return special.ndtr(shift / 2)


def auroc(labels, scores, groups=GROUPS):
    positive = special.expit(scores)
    metrics = Metrics(labels, np.column_stack([1 - positive, positive]), groups)
    return bootstrap(metrics, metrics.n_groups, resamples=400)["auroc"]


def patients(rng, one_label_each):
    labels = GROUPS % 2 if one_label_each else (rng.random(len(GROUPS)) < rng.beta(1, 1, PATIENTS)[GROUPS]).astype(int)
    return labels, rng.normal(size=(PATIENTS, 2))[GROUPS, labels]


def covers(estimate, truth):
    return estimate.low <= truth <= estimate.high


@pytest.mark.parametrize("one_label_each", [True, False])
@pytest.mark.parametrize("shift", [1.0, 2.5])
def test_the_interval_covers_the_true_auroc(one_label_each, shift):
    rng, hits = np.random.default_rng(0), []
    for _ in range(TRIALS):
        labels, effect = patients(rng, one_label_each)
        scores = shift * labels + effect + rng.normal(size=len(GROUPS))
        hits.append(covers(auroc(labels, scores).estimate(), true_auroc(shift)))
    assert 0.90 <= np.mean(hits) <= 0.98


def test_resampling_patches_would_not():
    rng, hits = np.random.default_rng(0), []
    for _ in range(40):
        labels, effect = patients(rng, True)
        scores = labels + effect + rng.normal(size=len(GROUPS))
        hits.append(covers(auroc(labels, scores, np.arange(len(GROUPS))).estimate(), true_auroc(1)))
    assert np.mean(hits) < 0.75


def test_equal_models_are_told_apart_one_time_in_twenty():
    rng, claims = np.random.default_rng(1), []
    for _ in range(TRIALS):
        labels, effect = patients(rng, True)
        a, b = (auroc(labels, labels + effect + rng.normal(size=len(GROUPS))) for _ in "ab")
        claims.append((a - b).p_value() < 0.05)
    assert 0.015 <= np.mean(claims) <= 0.09


@pytest.mark.parametrize(("n_seeds", "seed_sd"), [(2, 0.2), (3, 0.05), (3, 0.5)])
def test_the_difference_over_seeds_covers_the_truth(n_seeds, seed_sd):
    """Two equal recipes, whose seeds give models of unequal worth."""
    rng, hits = np.random.default_rng(2), []
    for _ in range(100):
        labels, effect = patients(rng, True)
        shifts = rng.normal(1.5, seed_sd, (2, n_seeds))
        a, b = (
            OverSeeds.of([auroc(labels, s * labels + effect + rng.normal(size=600)) for s in arm]) for arm in shifts
        )
        hits.append(covers((a - b).estimate(-1), 0))
        assert hits[-1] == ((a - b).p_value() >= 0.05)
    assert np.mean(hits) >= 0.9


def exactly(value):
    return Resampled(value, np.full(200, value), 30)


def test_without_patient_noise_seeds_give_welchs_test():
    a, b = [0.71, 0.74, 0.70, 0.77], [0.66, 0.69, 0.68]
    difference = OverSeeds.of(list(map(exactly, a))) - OverSeeds.of(list(map(exactly, b)))
    expected, estimate = stats.ttest_ind(a, b, equal_var=False), difference.estimate(-1)
    assert difference.p_value() == pytest.approx(expected.pvalue)
    assert (estimate.low, estimate.high) == pytest.approx(tuple(expected.confidence_interval()))


def test_seeds_that_agree_give_the_bootstraps_interval():
    one = Resampled(0.8, np.random.default_rng(0).normal(0.8, 0.02, 2000), 40)
    expected = one.estimate()
    for found in (OverSeeds.of([one, one]).estimate(), mean_of_independent([OverSeeds.of([one])], 0)):
        assert found.to_dict() == pytest.approx(expected.to_dict())


def test_a_mean_of_four_datasets_is_about_twice_as_sure():
    one = OverSeeds.of([Resampled(0.1, np.random.default_rng(0).normal(0.1, 0.02, 2000), 1000)])
    single, mean = one.estimate(), mean_of_independent([one] * 4, -1)
    assert mean.high - mean.low == pytest.approx((single.high - single.low) / 2, rel=0.01)


def test_holm_on_a_worked_example():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])


@given(st.lists(st.floats(0, 1), min_size=1, max_size=12))
def test_holm_rejects_what_the_step_down_procedure_does(p_values):
    rejected = 0
    while rejected < len(p_values) and sorted(p_values)[rejected] * (len(p_values) - rejected) < 0.05:
        rejected += 1
    assert sum(p < 0.05 for p in holm(p_values)) == rejected
