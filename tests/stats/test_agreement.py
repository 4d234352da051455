import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import cohen_kappa_score, confusion_matrix, f1_score

from histobench.stats.agreement import confusion, count_statistics, pair_statistics, panel_statistics

seeds = st.integers(0, 10**6)


def value_of(kind, votes, n_classes):
    found = kind(votes, np.zeros(len(votes), dtype=int), n_classes)(np.ones((1, 1)))
    return {name: value[0] for name, value in found.items()}


@given(seeds)
def test_a_pair_equals_scikit_learn(seed):
    votes = np.random.default_rng(seed).choice(3, (60, 2), p=[0.5, 0.3, 0.2])
    found = value_of(pair_statistics, votes, 3)
    assert found["cohen_kappa"] == pytest.approx(cohen_kappa_score(*votes.T))
    assert [found[f"positive_{n}"] for n in range(3)] == pytest.approx(f1_score(*votes.T, average=None))
    assert confusion(votes, 3).tolist() == confusion_matrix(*votes.T).tolist()


def test_kappa_is_undefined_when_every_vote_is_for_one_class():
    votes = np.zeros((5, 2), dtype=int)
    assert np.isnan(value_of(pair_statistics, votes, 2)["cohen_kappa"])
    assert np.isnan(list(value_of(panel_statistics, votes, 2).values())).all()


def test_alpha_of_krippendorffs_example_with_missing_votes():
    """Example C of "Computing Krippendorff's Alpha-Reliability" (2011), without its unit of one vote."""
    readers = ["123321412..", "1233224125.", ".3332342251", "12332441251"]
    votes = np.array([[-1 if mark == "." else int(mark) - 1 for mark in reader] for reader in readers]).T
    assert value_of(panel_statistics, votes, 5)["krippendorff_alpha"] == pytest.approx(0.743, abs=5e-4)


@given(seeds)
def test_fleiss_kappa_equals_the_textbook_formula(seed):
    votes = np.random.default_rng(seed).integers(0, 3, (30, 4))
    tallies = np.array([np.bincount(row, minlength=3) for row in votes])
    observed = ((tallies * (tallies - 1)).sum(axis=1) / (4 * 3)).mean()
    chance = ((tallies.sum(axis=0) / votes.size) ** 2).sum()
    expected = (observed - chance) / (1 - chance)
    assert value_of(panel_statistics, votes, 3)["fleiss_kappa"] == pytest.approx(expected)


@pytest.mark.parametrize(("kind", "readers"), [(pair_statistics, 2), (panel_statistics, 4)])
def test_a_group_drawn_twice_counts_as_two_copies(kind, readers):
    votes, group = np.random.default_rng(0).integers(0, 3, (60, readers)), np.arange(60) % 3
    weighted = kind(votes, group, 3)(np.array([[2.0, 0, 1]]))
    copied = value_of(kind, np.concatenate([votes[group == drawn] for drawn in (0, 0, 2)]), 3)
    assert {name: value[0] for name, value in weighted.items()} == pytest.approx(copied)


@given(seeds)
def test_iccs_and_limits_equal_an_analysis_of_variance_of_the_drawn_cases(seed):
    rng = np.random.default_rng(seed)
    counts, times = rng.poisson(rng.uniform(1, 50, (12, 1)) * [1, 1.2]), rng.integers(1, 4, 12)
    drawn = np.repeat(counts, times, axis=0)
    n, cases, raters = len(drawn), drawn.mean(axis=1, keepdims=True), drawn.mean(axis=0)
    between, judges = 2 * cases.var(ddof=1), n * raters.var(ddof=1)
    within = ((drawn - cases) ** 2).sum() / n
    error = ((drawn - cases - raters + drawn.mean()) ** 2).sum() / (n - 1)
    difference = drawn[:, 0] - drawn[:, 1]
    found = count_statistics(*counts.T)(times[None].astype(float))
    assert {name: value[0] for name, value in found.items()} == pytest.approx(
        {
            "icc_1_1": (between - within) / (between + within),
            "icc_2_1": (between - error) / (between + error + 2 * (judges - error) / n),
            "icc_3_1": (between - error) / (between + error),
            "mean_difference": difference.mean(),
            "lower_limit": difference.mean() - 1.96 * difference.std(ddof=1),
            "upper_limit": difference.mean() + 1.96 * difference.std(ddof=1),
        }
    )
