import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import cohen_kappa_score, confusion_matrix, f1_score

from histobench.stats.agreement import confusion, count_figures, pair_figures, panel_figures

seeds = st.integers(0, 10**6)


def value_of(kind, votes, n_classes):
    found = kind(votes, np.zeros(len(votes), dtype=int), n_classes)
    return {name: figure.value for name, figure in found.items()}


@given(seeds)
def test_a_pair_equals_scikit_learn(seed):
    votes = np.random.default_rng(seed).choice(3, (60, 2), p=[0.5, 0.3, 0.2])
    found = value_of(pair_figures, votes, 3)
    assert found["cohen_kappa"] == pytest.approx(cohen_kappa_score(*votes.T))
    assert [found[f"positive_{n}"] for n in range(3)] == pytest.approx(f1_score(*votes.T, average=None))
    assert confusion(votes, 3).tolist() == confusion_matrix(*votes.T).tolist()


def test_kappa_is_undefined_when_every_vote_is_for_one_class():
    votes = np.zeros((5, 2), dtype=int)
    assert np.isnan(value_of(pair_figures, votes, 2)["cohen_kappa"])
    assert np.isnan(list(value_of(panel_figures, votes, 2).values())).all()


def test_alpha_of_krippendorffs_example_with_missing_votes():
    """Example C of "Computing Krippendorff's Alpha-Reliability" (2011), without its unit of one vote."""
    readers = ["123321412..", "1233224125.", ".3332342251", "12332441251"]
    votes = np.array([[-1 if mark == "." else int(mark) - 1 for mark in reader] for reader in readers]).T
    assert value_of(panel_figures, votes, 5)["krippendorff_alpha"] == pytest.approx(0.743, abs=5e-4)


@given(seeds)
def test_fleiss_kappa_equals_the_textbook_formula(seed):
    votes = np.random.default_rng(seed).integers(0, 3, (30, 4))
    tallies = np.array([np.bincount(row, minlength=3) for row in votes])
    observed = ((tallies * (tallies - 1)).sum(axis=1) / (4 * 3)).mean()
    chance = ((tallies.sum(axis=0) / votes.size) ** 2).sum()
    expected = (observed - chance) / (1 - chance)
    assert value_of(panel_figures, votes, 3)["fleiss_kappa"] == pytest.approx(expected)


@pytest.mark.parametrize(("kind", "readers"), [(pair_figures, 2), (panel_figures, 4)])
def test_leaving_a_group_out_equals_the_figure_of_the_others(kind, readers):
    votes, group = np.random.default_rng(0).integers(0, 3, (60, readers)), np.arange(60) % 3
    without = [value_of(kind, votes[group != g], 3) for g in range(3)]
    for name, figure in kind(votes, group, 3).items():
        values = np.array([found[name] for found in without])
        assert figure.deviations == pytest.approx((values.mean() - values) * np.sqrt(2 / 3))


def test_the_interval_of_kappa_covers_with_twenty_cases():
    rng, group, hits = np.random.default_rng(0), np.repeat(np.arange(20), 25), []
    for _ in range(300):
        truth, sure = rng.random(500) < 0.5, rng.random(500) < rng.beta(3, 1, 20)[group]
        votes = np.column_stack([truth, np.where(sure, truth, rng.random(500) < 0.5)]).astype(int)
        found = pair_figures(votes, group, 2)["cohen_kappa"].estimate()
        hits.append(found.low <= 0.75 <= found.high)
    assert 0.92 <= np.mean(hits) <= 0.99


@given(seeds)
def test_iccs_and_limits_equal_an_analysis_of_variance(seed):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(rng.uniform(1, 50, (12, 1)) * [1, 1.2])
    n, cases, raters = len(counts), counts.mean(axis=1, keepdims=True), counts.mean(axis=0)
    between, judges = 2 * cases.var(ddof=1), n * raters.var(ddof=1)
    within = ((counts - cases) ** 2).sum() / n
    error = ((counts - cases - raters + counts.mean()) ** 2).sum() / (n - 1)
    difference = counts[:, 0] - counts[:, 1]
    found = count_figures(*counts.T)
    assert {name: figure.value for name, figure in found.items()} == pytest.approx(
        {
            "icc_1_1": (between - within) / (between + within),
            "icc_2_1": (between - error) / (between + error + 2 * (judges - error) / n),
            "icc_3_1": (between - error) / (between + error),
            "mean_difference": difference.mean(),
            "lower_limit": difference.mean() - 1.96 * difference.std(ddof=1),
            "upper_limit": difference.mean() + 1.96 * difference.std(ddof=1),
        }
    )
