"""Sweeps, studies and folders of predictions that the first release stored are found finished."""

import json
import shutil
from pathlib import Path

import pytest

from histobench import detect_cells, run_study, run_sweep, train
from histobench.sweep.dispatch import Place


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).parents[1] / "stored/version-1", tmp_path / "stored")


def asked(run):
    return json.loads((run / "run.json").read_text())["settings"]


def test_a_sweep_and_its_run_are_not_trained_again(stored, caplog):
    (run,) = stored.glob("sweep/runs/*/*")
    settings, weights = asked(run), (run / "model.safetensors").read_bytes()
    result = run_sweep(settings | {"datasets": [str(stored / "patches")]}, stored / "sweep")
    assert [(entry["folder"], entry["skipped"]) for entry in result.runs] == [(str(run), True)]
    train(stored / "patches", run, **settings)
    assert (run / "model.safetensors").read_bytes() == weights and "earlier histobench" not in caplog.text


def test_a_study_is_not_trained_again(stored, monkeypatch):
    jobs, runs = [], sorted(stored.glob("study/runs/*/*"))
    monkeypatch.setattr(Place, "carry_out", lambda _, to_do, *__: jobs.extend(to_do))
    settings = {key: value for key, value in asked(runs[0]).items() if key != "min_score"}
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
