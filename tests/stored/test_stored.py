"""Folders that earlier releases wrote, of tiny models on synthetic data. They are never made again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import histobench
from histobench.detect.config import make_config
from histobench.runs.folder import RunFolder
from histobench.training.identity import as_first_asked, is_finished


@pytest.fixture(params=sorted(Path(__file__).parent.glob("version-*")), ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def test_a_sweep_gives_its_figures_and_its_model_its_predictions(stored):
    before = pd.read_csv(stored / "sweep/leaderboard.csv")
    histobench.write_report(stored / "sweep")
    after = pd.read_csv(stored / "sweep/leaderboard.csv")[before.columns]
    bounds = before.filter(regex="_(low|high)$").columns  # version 1 holds those of a bootstrap
    pd.testing.assert_frame_equal(after.drop(columns=bounds), before.drop(columns=bounds))
    assert after[bounds].notna().all(axis=None)
    (run,) = (stored / "sweep").glob("runs/*/*")
    assert histobench.write_report(run).page.exists()
    histobench.evaluate(run, data=stored / "patches", out=stored / "again", device="cpu")
    old, new = (pd.read_csv(folder / "predictions/test.csv") for folder in (run, stored / "again"))
    pd.testing.assert_frame_equal(old, new, atol=1e-4)


def test_a_study_gives_its_figures_and_its_detectors_their_cells(stored):
    before = json.loads((stored / "study/result.json").read_text())
    histobench.write_report(stored / "study")
    after = json.loads((stored / "study/result.json").read_text())
    assert all(after["cross_table"][key] == before["cross_table"][key] for key in ("tp", "fp", "fn"))
    assert after["second_look"] == before["second_look"]
    run = stored / "study" / before["runs"][0]["folder"]
    assert histobench.write_report(run).page.exists()
    old = pd.read_csv(run / "predictions/test.csv")
    files = [stored / "cells" / name for name in old["image"].unique()]
    found = histobench.detect_cells(run, files, stored / "found", mpp=0.5, threshold=0).cells.points
    assert len(old) > 1 and found["image"].tolist() == old["image"].tolist()
    assert np.allclose(found[["x", "y"]], old[["x", "y"]], atol=0.11)
    assert np.allclose(found["score"], old["score"], atol=1e-5)


def test_a_detector_is_found_finished_by_the_settings_that_began_it(stored):
    """They named none of those that the default recipe has set since."""
    (run,) = stored.glob("study/runs/*/fold-1-*")
    record = json.loads((run / "run.json").read_text())
    asked = {key: value for key, value in record["settings"].items() if key not in ("context_px", "recipe")}
    config, notes = as_first_asked(RunFolder(run), make_config("fast", asked))
    assert is_finished(RunFolder(run), config, record["data_fingerprint"]) and "context_px" in notes[0]


@pytest.mark.parametrize("folder", ["map", "classified", "counted"])
def test_a_folder_of_predictions_is_taken_as_finished(stored, folder):
    """Its pictures and pages were emptied, to keep the repository small."""
    out, slide = stored / folder, stored / "cells/case-00.png"
    tables = {file: pd.read_csv(file) for file in out.rglob("*.csv")}
    (classifier,), (detector,) = stored.glob("sweep/runs/*/*"), stored.glob("study/runs/*/fold-1-*")
    if folder == "map":
        histobench.predict(classifier, slide, out, treat_as="slides", mpp=0.5, model_mpp=0.5, patch_px=64)
    elif folder == "classified":
        histobench.predict(classifier, stored / "patches/test", out)
    else:
        histobench.detect_cells(detector, slide, out, mpp=0.5, threshold=0, hot_spot_mm2=0.001)
    for file, table in tables.items():
        pd.testing.assert_frame_equal(pd.read_csv(file)[table.columns], table, atol=1e-4)
    assert not any(picture.stat().st_size for picture in out.glob("slides/*.png"))
    assert (out / "report.html").exists()


@pytest.mark.parametrize(
    ("folder", "answer"),
    [("map", "It calls 0 of them"), ("classified", "It calls 9 of them"), ("counted", "It found 20 cells.")],
)
def test_a_folder_of_predictions_gets_its_report_again(stored, folder, answer):
    records = list((stored / folder).glob("slides/*.json"))
    page = histobench.write_report(stored / folder).page.read_text()
    assert answer in page and ("has moved" in page) == bool(records)
    for record in records:
        record.write_text(record.read_text().replace('"/stored/', f'"{stored.as_posix()}/'))
        assert "has moved" not in histobench.write_report(stored / folder).page.read_text()
        assert answer in record.with_suffix(".html").read_text()


def test_a_detector_of_two_stages_gives_its_scores(stored):
    """Only its weights are stored. They stand in the folder of another run."""
    (run,), folder = stored.glob("study/runs/*/fold-1-*"), Path(__file__).with_name("two-stages-1")
    shutil.copy(folder / "model.safetensors", run)
    images = [Image.open(file) for file in sorted(stored.glob("cells/*.png"))]
    found, before = histobench.open_run(run).predict(images, mpp=0.5, threshold=0.02), pd.read_csv(folder / "found.csv")
    assert np.allclose(found[["x", "y", "score"]], before[["x", "y", "score"]], atol=[0.11, 0.11, 1e-4])
