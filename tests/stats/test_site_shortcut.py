"""A quick run of benchmarks/site_shortcut.py, on another seed."""

import runpy
from pathlib import Path

import pytest

measure = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "site_shortcut.py"))["measure"]


def test_a_model_that_knows_only_the_site_is_at_chance_within_sites_and_is_called_out():
    found = measure("The site", 100, 3, trials=40, seed=7)
    assert found["overall"] > 0.7 and found["within"] == pytest.approx(0.5, abs=0.01)
    assert found["warned"] == 100 and found["called_out"] >= 90


def test_a_model_that_knows_the_class_is_not():
    honest, both = (measure(knows, 100, 3, trials=40, seed=7) for knows in ("The class", "Both"))
    assert honest["warned"] <= 10 and both["warned"] >= 90 and honest["called_out"] == both["called_out"] == 0
