"""A run's operating point, from training through scores to exports, and the average of several seeds."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy.special import logit
from sklearn.metrics import balanced_accuracy_score, brier_score_loss, f1_score, recall_score

from histobench import InputError, average_runs, evaluate, export_model, open_run, score, train

pytestmark = [pytest.mark.usefixtures("without_pages"), pytest.mark.filterwarnings("ignore:.*torch.jit")]
QUICK = {"model": "test_resnet", "weights": "none", "batch_size": 16, "epochs": 3, "lr": 5e-3, "test_views": 2}


@pytest.fixture(scope="module")
def table(tmp_path_factory, write_patches):
    """Some labels are wrong, so that the threshold matters."""
    root = write_patches(tmp_path_factory.mktemp("calls"), {"train": 8, "val": 8, "test": 8}, seed=5)
    rows = pd.DataFrame({"path": sorted(file.relative_to(root).as_posix() for file in root.rglob("*.png"))})
    rows[["split", "label", "patient"]] = rows["path"].str.extract(r"(\w+)/(\w+)/(P\w+)_")
    rows.loc[::5, "label"] = "normal"
    rows.to_csv(root / "patches.csv", index=False)
    return root / "patches.csv"


@pytest.fixture(scope="module")
def seeds(table, tmp_path_factory):
    return [train(table, tmp_path_factory.mktemp("seed"), seed=seed, mpp=0.5, **QUICK) for seed in (2, 1)]


def images_of(run, table):
    return np.stack([Image.open(table.parent / name) for name in run.predictions()["id"]])


def test_the_figures_at_the_threshold_are_scikit_learns_and_the_old_keys_stay_at_a_half(cli, seeds):
    found, rows = cli("evaluate", seeds[0].path, "--json").json, seeds[0].predictions()
    point, truth = found["operating_point"], rows["label"] == "tumour"
    called = rows["prob_tumour"] >= point["threshold"]
    assert called.equals(rows["call"] == "tumour") and point["threshold"] != 0.5
    expected = {
        "balanced_accuracy": balanced_accuracy_score(truth, called),
        "sensitivity": recall_score(truth, called),
        "specificity": recall_score(~truth, ~called),
        "f1": f1_score(truth, called),
    }
    assert {key: point[key]["value"] for key in expected} == pytest.approx(expected)
    assert found["f1"]["value"] == pytest.approx(f1_score(truth, rows["prob_tumour"] >= 0.5))
    assert found["calibrated"]["brier"]["value"] == pytest.approx(brier_score_loss(truth, rows["calibrated_tumour"]))


def test_the_test_labels_do_not_move_the_threshold_and_a_rule_does(seeds, table, tmp_path):
    rows, run = pd.read_csv(table), seeds[0]
    rows.loc[rows["split"] == "test", "label"] = rows["label"].map({"normal": "tumour", "tumour": "normal"})
    rows.to_csv(swapped := table.with_name("swapped.csv"), index=False)
    found = evaluate(run, data=swapped, out=tmp_path / "swapped").operating_point
    assert found.threshold == run.operating_point.threshold
    assert found.balanced_accuracy.value == pytest.approx(1 - run.operating_point.balanced_accuracy.value)
    strict = score(run, split="val", operating_point="specificity=1").operating_point
    assert strict.specificity.value == 1 and strict.threshold > found.threshold
    again = evaluate(run, data=swapped, out=tmp_path / "swapped", operating_point="specificity=1")
    assert again.operating_point.threshold == strict.threshold
    trained = train(table, tmp_path / "strict", seed=2, operating_point="Specificity: 100%", **QUICK)
    assert trained.operating_point.threshold == strict.threshold


def test_the_other_class_as_positive_swaps_sensitivity_and_specificity(seeds):
    ours, other = seeds[0].operating_point, score(seeds[0], positive="normal").operating_point
    assert (other.sensitivity.value, other.specificity.value) == (ours.specificity.value, ours.sensitivity.value)
    assert other.threshold == pytest.approx(1 - ours.threshold)


def test_a_table_from_elsewhere_gets_its_threshold_from_its_val_rows(seeds):
    columns = ["id", "label", "group", "prob_normal", "prob_tumour"]
    frame = pd.concat([seeds[0].predictions(split)[columns].assign(split=split) for split in ("val", "test")])
    assert score(frame, split="test").operating_point is None
    assert score(frame, split="test", operating_point="balanced_accuracy").operating_point == seeds[0].operating_point
    with pytest.raises(InputError, match="chosen on validation predictions"):
        score(frame[frame["split"] == "test"][columns], operating_point="f1")


def test_a_run_that_stored_none_gets_it_from_its_validation_predictions(seeds, tmp_path):
    record = shutil.copytree(seeds[0].path, tmp_path / "old") / "run.json"
    record.write_text(json.dumps({k: v for k, v in json.loads(record.read_text()).items() if k != "operating_point"}))
    assert open_run(tmp_path / "old").operating_point == seeds[0].operating_point


def test_three_classes_are_calibrated_and_refuse_a_rule(write_patches, tmp_path):
    data = write_patches(tmp_path / "data", classes=("a", "b", "c"))
    with pytest.raises(InputError, match="between two classes, not 3"):
        train(data, tmp_path / "run", operating_point="f1", **QUICK)
    run = train(data, tmp_path / "run", **QUICK)
    assert run.operating_point is None and run.test.calibrated.brier.value < run.test.brier.value


@pytest.mark.parametrize("calibrated", [False, True])
def test_arrays_and_exports_give_the_calls_of_the_run(seeds, table, tmp_path, calibrated):
    import onnxruntime

    run, rows, images = seeds[0], seeds[0].predictions(), images_of(seeds[0], table)
    assert run.predict(images, operating_point=True)["call"].equals(rows["call"])
    expected = rows["calibrated_tumour" if calibrated else "prob_tumour"]
    export_model(run, tmp_path / "onnx", to="onnx", calibrated=calibrated)
    point = json.loads((tmp_path / "onnx/model.json").read_text())["operating_point"]
    found = onnxruntime.InferenceSession(tmp_path / "onnx/model.onnx").run(["probabilities"], {"pixels": images})[0]
    assert np.allclose(found[:, 1], expected, atol=1e-4)
    assert ((found[:, 1] >= point["threshold"]) == (rows["call"] == "tumour")).all()
    by_formula = torch.tensor(point["slope"] * np.log(found) + point["offsets"]).softmax(dim=1)
    assert np.allclose(by_formula[:, 1], rows["calibrated_tumour"], atol=1e-4)
    for_wsinfer = export_model(run, tmp_path / "wsinfer", to="wsinfer", calibrated=calibrated)
    assert for_wsinfer.to_dict()["operating_point"].threshold == point["threshold"]


def test_the_average_of_seeds_is_a_run_that_needs_none_of_them(cli, seeds, table, tmp_path):
    copies = [shutil.copytree(run.path, tmp_path / name) for run, name in zip(seeds, "ab", strict=True)]
    found = cli("average", *copies, "--out", tmp_path / "both", "--json").json
    for copy in copies:
        shutil.rmtree(copy)
    both, expected = open_run(tmp_path / "both"), np.mean([logit(s.predictions()["prob_tumour"]) for s in seeds], 0)
    assert np.allclose(logit(both.predictions()["prob_tumour"]), expected)
    assert np.allclose(logit(both.predict(images_of(both, table))["prob_tumour"]), expected, atol=1e-3)
    assert "average of the seeds 1, 2" in " ".join(found["test"]["notes"])
    assert export_model(both, tmp_path / "onnx", to="onnx").difference < 1e-4
    with pytest.raises(InputError, match="it is the average of the seeds 1, 2"):
        train(table, both.path, seed=1, mpp=0.5, **QUICK)


def test_only_seeds_of_one_recipe_on_the_same_patches_are_averaged(seeds, table, classifier, patches, tmp_path):
    for runs, data, message in [
        (seeds[:1], None, "two runs or more"),
        ([seeds[0], seeds[0]], None, "the same seed, 2"),
        ([seeds[0], classifier], None, "differ in more than their seed"),
        (seeds, patches, "not those that the runs were trained on"),
    ]:
        with pytest.raises(InputError, match=message):
            average_runs(runs, tmp_path / "out", data=data)
    assert not (tmp_path / "out").exists()
    moved = shutil.copytree(table.parent, tmp_path / "moved")
    assert average_runs(seeds, tmp_path / "out", data=moved / table.name).test.n == 32
