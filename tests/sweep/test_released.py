"""Sweeps, studies and folders of predictions that the first release stored are found finished."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from histobench import detect_cells, run_study, run_sweep, train
from histobench.classify.config import FinetuneConfig
from histobench.leaderboard.entries import LATER_SETTINGS, NOT_OF_AN_ARM
from histobench.sweep.dispatch import Place
from histobench.training.recipes import Recipes


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).parents[1] / "stored/version-1", tmp_path / "stored")


def asked(run):
    return json.loads((run / "run.json").read_text())["settings"]


def test_a_sweep_and_its_run_are_not_trained_again(stored):
    (run,) = stored.glob("sweep/runs/*/*")
    settings, weights = asked(run), (run / "model.safetensors").read_bytes()
    result = run_sweep(settings | {"datasets": [str(stored / "patches")]}, stored / "sweep")
    assert [(entry["folder"], entry["skipped"]) for entry in result.runs] == [(str(run), True)]
    train(stored / "patches", run, **settings)
    assert (run / "model.safetensors").read_bytes() == weights


@pytest.fixture
def jobs(monkeypatch):
    """The runs that would be trained, with built-in recipes that have gained a setting, whatever else they have."""
    to_train, text = [], Recipes.text
    gained = {"classify": {"balance": "sampling"}, "detect": {"scanner_jitter": 0.5}}
    monkeypatch.setattr(
        Recipes, "text", lambda own, name: yaml.safe_dump(yaml.safe_load(text(own, name)) | gained[own.folder])
    )
    monkeypatch.setattr(Place, "carry_out", lambda _, to_do, *__: to_train.extend(to_do))
    monkeypatch.setattr("histobench.sweep.train.write_leaderboard", lambda _: None)
    monkeypatch.setattr("histobench.study.train.write_study_report", lambda _: None)
    return to_train


def test_a_sweep_goes_on_by_the_recipe_that_it_began_with(stored, jobs, caplog):
    (run,) = stored.glob("sweep/runs/*/*")
    spec = asked(run) | {"datasets": [str(stored / "patches")]}

    def to_train(**changes):
        jobs.clear()
        run_sweep(spec | changes, stored / "sweep")
        return [(job.settings["seed"], job.settings["balance"]) for job in jobs]

    assert to_train(seed=[42, 1]) == [(1, "none")] and "goes on without" in caplog.text
    assert to_train(balance=["none", "sampling"]) == to_train(balance="sampling") == [(42, "sampling")]
    assert to_train(epochs=3) == [(42, "sampling")]  # no stored run is asked for, so nothing holds the recipe back


def test_a_leaderboard_knows_the_settings_that_came_later(stored):
    (run,) = stored.glob("sweep/runs/*/*")
    defaults = FinetuneConfig(recipe="fast").identity()
    assert {key: defaults[key] for key in set(defaults) - {*asked(run), *NOT_OF_AN_ARM}} == LATER_SETTINGS


def test_a_study_is_not_trained_again(stored, jobs):
    runs = sorted(stored.glob("study/runs/*/*"))
    settings = {key: value for key, value in asked(runs[0]).items() if key not in ("min_score", "context_px")}
    result = run_study(
        stored / "cells/images.csv", [stored / "cells/labels.csv"], stored / "study", folds=2, **settings
    )
    assert not jobs and [run.path for run in result.runs("labels.csv", test=False)] == runs


def test_detections_are_kept_with_a_note_on_what_their_folder_did_not_record(stored):
    (run,) = stored.glob("study/runs/*/fold-1-*")
    found = detect_cells(
        run, stored / "cells/case-00.png", stored / "counted", mpp=0.5, threshold=0, hot_spot_mm2=0.001
    )
    assert found.skipped == ["case-00.png"] and any("did not record tile_px" in note for note in found.notes)
