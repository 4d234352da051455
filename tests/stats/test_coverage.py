"""A quick run of benchmarks/coverage.py, on another seed and on the cells that are hardest to cover."""

import runpy
from pathlib import Path

import numpy as np
import pytest

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
TRIALS = 300
MARGIN = 3  # points: two standard errors of a percentage from this many trials


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return runpy.run_path(str(BENCHMARKS / "coverage.py"))


@pytest.mark.parametrize(
    "cell",
    [
        (10, "lognormal", "one", 0.98),
        (20, "lognormal", "mixed", 0.98),
        (40, "equal", "one", 0.75),
        (10, "lognormal", "points", 0.5),
    ],
    ids=str,
)
def test_intervals_cover_and_false_claims_are_rare(benchmark, cell):
    found = benchmark["measure"](benchmark["Cell"](*cell), TRIALS, seed=7, with_baseline=False)
    covered = found[["coverage", "difference_coverage"]].to_numpy()
    assert covered.min() >= 92 - MARGIN and covered.mean() <= 99
    assert found["false_claims"].max() <= 6.5 + MARGIN and not found["no_interval"].any()


def test_the_bootstrap_covers_less_in_an_ordinary_study(benchmark):
    found = benchmark["measure"](benchmark["Cell"](20, "lognormal", "one", 0.98), 100, seed=7)
    coverage = found[found["figure"] == "auroc"].set_index("method")["coverage"]
    assert coverage["bootstrap"] < 88 < coverage["jackknife"]


@pytest.mark.parametrize("labels", ["mixed", "one", "points"])
def test_the_simulations_true_figures_are_those_of_a_very_large_study(benchmark, labels):
    study = benchmark["_detectors" if labels == "points" else "_classifiers"]
    cell = benchmark["Cell"](4000, "equal", labels, 0.9)
    for _, truths, figures, _ in study(cell, np.random.default_rng(0), False):
        assert [figure.value for figure in figures] == pytest.approx(truths, abs=0.015)


def test_pooled_out_of_fold_intervals_cover_with_a_learner_that_is_refitted(benchmark):
    found = benchmark["measure_folds"](benchmark["Cell"](40, "equal", "mixed", 0.75), 150, seed=7)
    assert found.pop("False differences") <= 12 and min(found.values()) >= 87


def test_the_true_pooled_figure_is_that_of_a_very_large_study(benchmark):
    truths, figures = benchmark["cross_validated"](
        benchmark["Cell"](2000, "equal", "mixed", 0.9), np.random.default_rng(0)
    )
    assert [figure.value for figure in figures] == pytest.approx(truths, abs=0.015)
