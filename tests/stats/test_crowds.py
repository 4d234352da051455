"""Points so close together that nearly all of them compete."""

import numpy as np
import pandas as pd
import pytest

from histobench.stats import assignment
from histobench.stats.matching import match_points


@pytest.mark.parametrize("radius", [0.35, 2])
@pytest.mark.parametrize("n_b", [140, 200, 260])
def test_the_dense_solver_agrees_with_the_search(monkeypatch, radius, n_b):
    rng = np.random.default_rng(n_b)
    a, b = rng.random((200, 2)), rng.random((n_b, 2))
    dense = match_points(a, b, radius)
    monkeypatch.setattr(assignment, "_DENSE_EDGES", np.inf)
    searched = match_points(a, b, radius)
    assert set(zip(dense.a, dense.b, strict=True)) == set(zip(searched.a, searched.b, strict=True))


def test_thousands_of_points_in_one_pixel_are_refused_before_memory_runs_out(cli, tmp_path):
    pd.DataFrame(np.random.default_rng(0).random((6500, 2)), columns=["x", "y"]).assign(image="a").to_csv(
        tmp_path / "a.csv"
    )
    outcome = cli("labels", "compare", tmp_path / "a.csv", tmp_path / "a.csv", "--radius-px", 25)
    assert outcome.status == 2 and "42,250,000 pairs" in outcome.err and "10,000,000" in outcome.err


def test_running_out_of_memory_is_one_message(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("histobench.stats.matching.assign", lambda *_: np.empty(2**58))
    (tmp_path / "a.csv").write_text("image,x,y\na,1,2\n")
    outcome = cli("labels", "compare", tmp_path / "a.csv", tmp_path / "a.csv", "--radius-px", 25)
    assert (outcome.status, outcome.err.count("\n")) == (1, 1) and outcome.err.startswith("error: Out of memory.")
