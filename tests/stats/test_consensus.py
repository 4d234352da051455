import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import expit
from sklearn import metrics

from histobench.stats.agreement import weighted_kappa
from histobench.stats.consensus import call_figures, dawid_skene, leading, tally
from histobench.stats.matching import join_sets


def planted(seed, n, sensitivity, specificity, missing=0.0):
    rng = np.random.default_rng(seed)
    truth = rng.random(n) < 0.3
    right = rng.random((n, len(sensitivity))) < np.where(truth[:, None], sensitivity, specificity)
    votes = np.where(right, truth[:, None], ~truth[:, None]).astype(np.intp)
    votes[:, 1:][rng.random(votes[:, 1:].shape) < missing] = -1
    return truth, votes


def values(figures):
    return [reader[1].value for reader in figures]


def test_dawid_skene_recovers_planted_error_rates_despite_missing_votes():
    sensitivity, specificity = [0.6, 0.8, 0.95, 0.9], [0.99, 0.9, 0.8, 0.7]
    _, votes = planted(0, 20_000, sensitivity, specificity, missing=0.2)
    fit = dawid_skene(votes, np.arange(len(votes)) % 40, 2)
    assert fit.converged
    assert values(fit.sensitivity) == pytest.approx(sensitivity, abs=0.015)
    assert values(fit.specificity) == pytest.approx(specificity, abs=0.015)


def test_dawid_skene_beats_the_majority_where_one_reader_is_poor():
    rates = [0.97, 0.8, 0.55]
    truth, votes = planted(1, 10_000, rates, rates)
    by_model = leading(dawid_skene(votes, np.arange(len(votes)) % 10, 2).posterior)[0]
    by_majority = leading(tally(votes, 2).astype(float))[0]
    assert (by_model == truth).mean() > 0.96 and (by_majority == truth).mean() < 0.91


def test_dawid_skene_finds_the_maximum_of_the_likelihood():
    _, votes = planted(2, 2000, [0.7, 0.8, 0.9, 0.8], [0.9, 0.9, 0.8, 0.7])

    def loss(logits):
        prior, hit, alarm = expit(logits[0]), expit(logits[1:5]), 1 - expit(logits[5:])
        yes, no = (np.where(votes, rate, 1 - rate).prod(axis=1) for rate in (hit, alarm))
        return -np.log(prior * yes + (1 - prior) * no).sum()

    fit = dawid_skene(votes, np.zeros(len(votes), np.intp), 2)
    best = expit(minimize(loss, np.r_[0, np.ones(8)]).x)
    assert values(fit.sensitivity) + values(fit.specificity) == pytest.approx(best[1:], abs=1e-3)


def test_the_intervals_of_dawid_skene_cover_the_planted_rates():
    rates, held = [0.7, 0.85, 0.9], []
    for seed in range(40):
        _, votes = planted(seed, 900, rates, [0.9] * 3)
        found = [reader[1].estimate() for reader in dawid_skene(votes, np.arange(900) % 30, 2).sensitivity]
        held += [estimate.low <= rate <= estimate.high for estimate, rate in zip(found, rates, strict=True)]
    assert 0.9 <= np.mean(held) < 1


@given(st.integers(0, 10_000))
def test_calls_are_scored_as_by_scikit_learn(seed):
    calls, reference = np.random.default_rng(seed).integers(-1, 3, (2, 200))
    figures = call_figures(calls, reference, np.arange(200) % 7, 3)
    used = (calls >= 0) & (reference >= 0)
    calls, reference = calls[used], reference[used]
    expected = {
        "agreement": metrics.accuracy_score(reference, calls),
        "cohen_kappa": metrics.cohen_kappa_score(reference, calls),
        "sensitivity_2": metrics.recall_score(reference == 2, calls == 2),
        "specificity_2": metrics.recall_score(reference != 2, calls != 2),
        "f1_2": metrics.f1_score(reference == 2, calls == 2),
    }
    assert {name: figures[name].value for name in expected} == pytest.approx(expected)


@given(st.integers(0, 10_000))
def test_the_weighted_kappa_is_that_of_scikit_learn(seed):
    a, b = np.random.default_rng(seed).choice([1, 2, 4], (2, 30))
    expected = metrics.cohen_kappa_score(a, b, labels=[1, 2, 3, 4], weights="quadratic")
    assert weighted_kappa(a, b).value == pytest.approx(expected)


@given(st.integers(0, 10_000))
def test_a_cell_has_at_most_one_point_of_each_set_in_whatever_order(seed):
    rng = np.random.default_rng(seed)
    sets = [rng.uniform(0, 60, (n, 2)) for n in rng.integers(0, 25, 3)]

    def cells(given):
        cell, points = join_sets(given, 10), np.concatenate(given)
        owner = np.repeat(range(3), [len(own) for own in given])
        assert len(set(zip(cell, owner, strict=True))) == len(cell)
        return {frozenset(map(tuple, points[cell == n])) for n in set(cell)}

    assert cells(sets) == cells([own[::-1] for own in sets[::-1]])
