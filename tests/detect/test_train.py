import json
import shutil

import pandas as pd
import pytest

from histobench import CheckFailed, InputError, train_detector, write_labels, write_report
from histobench.detect.config import make_config
from histobench.detect.data import detection_data
from histobench.detect.task import DetectionTask


@pytest.fixture
def copy(cells, tmp_path):
    return shutil.copytree(cells, tmp_path / "cells")


def rewrite(file, change):
    change(pd.read_csv(file)).to_csv(file, index=False)


def test_it_learns_and_its_figures_are_those_of_detect_score(cli, as_flags, detector, cells, small):
    images, labels = cells / "images.csv", cells / "labels.csv"
    found = cli("detect", "train", images, "--labels", labels, "--out", detector.path, *as_flags(small), "--json").json
    assert found["test"]["f1"]["value"] > 0.8 and found["test"]["f1"]["low"] is not None
    options = ["--images", images, "--split", "test", "--radius-um", 7.5, "--threshold", found["threshold"], "--json"]
    scored = cli("detect", "score", detector.path / "predictions/test.csv", labels, *options).json
    assert all(scored[key] == found["test"][key] for key in ("tp", "fp", "fn", "f1"))


def test_the_report_is_made_again_from_a_moved_run(cli, detector, tmp_path):
    moved = shutil.copytree(detector.path, tmp_path / detector.path.name)
    (moved / "report.html").unlink()
    assert write_report(moved).page.read_text() == detector.report.read_text()
    assert "is the run of a detector" in cli("evaluate", moved).err


def test_the_test_labels_choose_nothing(detector, copy, small, tmp_path):
    rewrite(copy / "labels.csv", lambda labels: labels[(labels["image"] < "case-07") | (labels["x"] < 100)])
    other = train_detector(copy / "images.csv", copy / "labels.csv", tmp_path / "run", **small)
    assert (other.path / "model.safetensors").read_bytes() == (detector.path / "model.safetensors").read_bytes()
    assert other.test.fp > detector.test.fp and "The surest false positives" in other.report.read_text()


def test_a_run_resumes_to_the_same_weights_with_its_mined_negatives(cells, small, tmp_path, monkeypatch):
    monkeypatch.setattr("histobench.training.loop.CHECKPOINT_EVERY_S", 0)
    monkeypatch.setattr("histobench.training.loop.CHECK_EVERY_STEPS", 1)
    settings = small | {"epochs": 3, "crops_per_epoch": 128, "min_score": 0}
    batches, mined = DetectionTask.batches, []

    def run(name):
        return train_detector(cells / "images.csv", cells / "labels.csv", tmp_path / name, **settings).path

    def interrupted(task, epoch, first_step):
        for step, batch in enumerate(batches(task, epoch, first_step)):
            if (epoch, step) == (1, 2):
                mined.append(len(task.sites.mined))
                raise KeyboardInterrupt
            yield batch

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(DetectionTask, "batches", interrupted)
        run("broken")
    assert mined[0] > 0
    assert (run("broken") / "model.safetensors").read_bytes() == (run("whole") / "model.safetensors").read_bytes()


def test_tupac_learns_another_class_in_pixels_alone(copy, tmp_path, small):
    rewrite(copy / "images.csv", lambda images: images.drop(columns="mpp"))
    rewrite(copy / "labels.csv", lambda labels: labels.replace({"hard-negative": "lymphocyte"}))
    settings = {key: small[key] for key in ("model", "model_args", "weights", "head_channels")}
    settings |= {"crop_px": 64, "jitter_px": 24, "epochs": 2, "crops_per_epoch": 1200, "lr": 4e-3, "head_depth": 1}
    result = train_detector(
        copy / "images.csv", copy / "labels.csv", tmp_path / "run", recipe="tupac", label="lymphocyte", **settings
    )
    assert (result.test.label, str(result.test.protocol.radius)) == ("lymphocyte", "25 px")
    assert result.test.f1.value > 0.5
    history = pd.read_csv(result.path / "history.csv")
    assert json.loads((result.path / "run.json").read_text())["kept_epoch"] == history["val_map"].idxmax() + 1


@pytest.mark.parametrize(
    ("file", "change", "error", "message"),
    [
        ("images.csv", lambda t: t.replace({"case-11": "CASE-00"}), CheckFailed, "more than one split: case-00"),
        ("images.csv", lambda t: t.replace({"test": "holdout"}), InputError, "line 9: the split is holdout"),
        ("images.csv", lambda t: t.drop(columns="mpp"), InputError, "`mpp`"),
        ("images.csv", lambda t: t[1:], InputError, "does not list: case-00.png"),
        ("images.csv", lambda t: t.assign(case="one", split="train"), InputError, "at least two cases"),
        ("labels.csv", lambda t: t.assign(x=t["x"].mask(t.index == 0, 999)), InputError, r"1 label outside .*\(999,"),
        ("labels.csv", lambda t: t[t["image"] > "case-07"], InputError, "have no mitosis"),
        ("labels.csv", lambda t: t[t["image"] < "case-07"], InputError, "none of the test images"),
    ],
)
def test_faults_in_the_data_are_named_before_training(copy, small, tmp_path, file, change, error, message):
    rewrite(copy / file, change)
    with pytest.raises(error, match=message):
        train_detector(copy / "images.csv", copy / "labels.csv", tmp_path / "run", **small)
    assert not (tmp_path / "run").exists()


def test_missing_images_and_copies_across_splits_are_named(copy, small, tmp_path):
    shutil.copy(copy / "case-00.png", copy / "case-11.png")
    with pytest.raises(CheckFailed, match=r"identical images .* case-00.png, case-11.png"):
        train_detector(copy / "images.csv", copy / "labels.csv", tmp_path / "run", **small)
    (copy / "case-03.png").unlink()
    (copy / "case-04.png").write_bytes(b"nothing")
    with pytest.raises(InputError, match=r"(?s)2 images cannot be read.*case-03.*case-04"):
        train_detector(copy / "images.csv", copy / "labels.csv", tmp_path / "run", **small)


def test_other_labels_are_a_different_run(detector, cells, small):
    with pytest.raises(InputError, match="different run"):
        train_detector(cells / "images.csv", cells / "hasty-labels.csv", detector.path, **small)


def test_a_table_as_a_spreadsheet_saves_it_is_the_same_data(detector, copy, small):
    table = pd.read_csv(copy / "images.csv").rename(columns=str.title).replace({"test": "Test"})[::-1]
    (copy / "images.csv").write_text("Our images;;;\n" + table.to_csv(index=False, sep=";", decimal=","))
    assert train_detector(copy / "images.csv", copy / "labels.csv", detector.path, **small).test.tp == detector.test.tp


def test_an_image_that_nobody_labelled_does_not_pass_for_an_empty_one(cli, copy, tmp_path):
    rewrite(copy / "labels.csv", lambda labels: labels[labels["image"] != "case-11.png"])
    data = detection_data(make_config("fast", {"data": str(copy / "images.csv")}), copy / "labels.csv")
    assert "does not name 1 image of the table (case-11.png)" in " ".join(data.labels.notes)
    write_labels(copy / "labels.csv", tmp_path / "part.sqlite", format="sliderunner")
    outcome = cli(
        "detect", "train", copy / "images.csv", "--labels", tmp_path / "part.sqlite", "--out", tmp_path / "run"
    )
    assert outcome.status == 2 and "does not name 1 image" in outcome.err


def test_boxes_that_no_anchor_fits_are_refused():
    with pytest.raises(InputError, match="nothing to learn"):
        make_config("fast", {"box_px": 80})
