import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from PIL import Image
from safetensors.torch import load_file
from sklearn.metrics import roc_auc_score

import histobench
from histobench import CheckFailed, InputError, RunFailed, train
from histobench.classify.task import ClassificationTask
from histobench.datasets.load import load_patches
from histobench.runs.folder import RunFolder


def weights(run):
    return load_file(run / "model.safetensors")


def same_weights(a, b):
    return all(torch.equal(tensor, weights(b)[name]) for name, tensor in weights(a).items())


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def run(tmp_path_factory, patches, tiny):
    return train(patches, tmp_path_factory.mktemp("runs") / "run", epochs=8, lr=5e-3, **tiny).path


def test_a_run_learns_and_its_figures_come_from_its_predictions(cli, run):
    stored = pd.read_csv(run / "predictions/test.csv")
    assert list(stored) == ["id", "label", "group", "prob_normal", "prob_tumour"]
    found = cli("evaluate", run, "--json").json
    assert found["auroc"]["value"] == pytest.approx(roc_auc_score(stored["label"], stored["prob_tumour"]))
    assert found["auroc"]["value"] > 0.9
    assert found == json.loads((run / "metrics.json").read_text())["test"]
    assert found == cli("score", run / "predictions/test.csv", "--json").json
    assert pd.read_csv(run / "history.csv")["epoch"].tolist() == list(range(1, 9))


def test_the_stored_configuration_repeats_the_run(run, tmp_path, patches):
    assert "auto" not in (
        yaml.safe_load((run / "config.yaml").read_text())[key] for key in ("lr", "mean", "warmup_epochs")
    )
    assert same_weights(run, train(patches, tmp_path / "again", recipe=run / "config.yaml").path)
    assert not same_weights(run, train(patches, tmp_path / "other", recipe=run / "config.yaml", seed=1).path)


def test_the_cache_and_the_workers_do_not_change_the_result(tmp_path, patches, tiny):
    for name, settings in (("a", {}), ("b", {"cache": False, "workers": 2})):
        train(patches, tmp_path / name, recipe="champkit-code", epochs=1, **tiny, **settings)
    assert same_weights(tmp_path / "a", tmp_path / "b")


def test_a_finished_or_different_run_is_never_overwritten(cli, as_flags, run, tmp_path, patches, tiny):
    before = contents(run)
    again = cli("train", patches, "--out", run, "--epochs", 8, *as_flags(tiny | {"lr": 5e-3}), "--json")
    assert again.json["test"]["n"] == 24 and "finished already" in again.err
    with pytest.raises(InputError, match="epochs was 8 and is now 9"):
        train(patches, run, epochs=9, lr=5e-3, **tiny)
    changed = shutil.copytree(patches, tmp_path / "data")
    Image.new("RGB", (32, 32)).save(changed / "test/normal/Ptest0_0.png")
    with pytest.raises(InputError, match="pixels"):
        train(changed, run, epochs=8, lr=5e-3, **tiny)
    with pytest.raises(InputError, match="holds other files"):
        train(patches, changed, **tiny)
    assert contents(run) == before


def test_two_writers_cannot_share_a_run(tmp_path, patches, tiny):
    with RunFolder(tmp_path).locked(), pytest.raises(InputError, match="Another process"):
        train(patches, tmp_path, **tiny)


def test_a_moved_run_keeps_its_own_preprocessing(tmp_path, patches, tiny):
    own = {"img_size": 40, "crop_pct": 0.7, "mean": [0.2, 0.3, 0.9], "std": 0.4, "test_views": 2}
    train(patches, tmp_path / "a", epochs=2, **tiny | own)
    moved = (tmp_path / "a").rename(tmp_path / "b")
    histobench.evaluate(moved, data=patches, out=tmp_path / "e")
    first, second = (pd.read_csv(folder / "predictions/test.csv")["prob_tumour"] for folder in (moved, tmp_path / "e"))
    assert np.allclose(first, second, atol=1e-6) and first.std() > 1e-4


def test_evaluating_on_seen_patches_says_so(run, patches, tmp_path):
    scores = histobench.evaluate(run, data=patches, split="all", out=tmp_path / "e")
    assert "trained or chosen on the pixels of 44 patches" in " ".join(scores.notes)


def test_no_test_split_means_no_test_score(cli, as_flags, tmp_path, write_patches, tiny):
    data = write_patches(tmp_path / "data", {"train": 8})
    found = cli("train", data, "--out", tmp_path / "run", "--epochs", 1, *as_flags(tiny), "--json").json
    assert found["test"] is None and found["val"]["n"] == 4
    outcome = cli("evaluate", tmp_path / "run")
    assert outcome.status == 2 and "no test predictions" in outcome.err


def test_leakage_stops_a_run_or_stays_in_its_report(tmp_path, patches, tiny):
    leaking = tiny | {"group_pattern": r"(\d)_"}
    with pytest.raises(CheckFailed, match=r"(?s)6 groups are in both train and test.*`allow_leakage`"):
        train(patches, tmp_path / "run", **leaking)
    result = train(patches, tmp_path / "run", epochs=1, allow_leakage=True, **leaking)
    assert "Leakage: 6 groups" in result.report.read_text() and "Leakage" in result.test.notes[0]


def test_many_classes_and_mixed_sizes(tmp_path, write_patches, tiny):
    data = write_patches(tmp_path / "data", classes=["0", "2", "10"], side=40)
    Image.new("L", (17, 90), 200).save(data / "test/0/Ptest0_9.png")
    result = train(data, tmp_path / "run", epochs=1, **tiny | {"img_size": "native"})
    assert (result.test.classes, result.test.n) == (("0", "2", "10"), 37)
    assert yaml.safe_load((result.path / "config.yaml").read_text())["img_size"] == 40


def test_a_nan_loss_says_what_to_change(tmp_path, patches, tiny):
    with pytest.raises(RunFailed, match=r"loss became nan.*\(lr="):
        train(patches, tmp_path / "run", epochs=3, opt="sgd", lr=1e30, **tiny)


def test_running_out_of_memory_says_what_to_change(tmp_path, patches, tiny, monkeypatch):
    monkeypatch.setattr(ClassificationTask, "loss", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(RunFailed, match="batch_size=4"):
        train(patches, tmp_path / "run", **tiny)


def test_early_stopping_keeps_the_best_epochs_weights(tmp_path, patches, tiny, monkeypatch):
    losses, seen = iter([0.5, 0.3, 0.4, 0.6]), []

    def validate(_, model):
        seen.append(model.fc.weight.detach().clone())
        return {"loss": next(losses), "auroc": 0.5, "f1": 0.5, "accuracy": 0.5}

    monkeypatch.setattr(ClassificationTask, "validate", validate)
    train(patches, tmp_path, epochs=9, eval_metric="loss", early_stopping_patience=2, **tiny)
    assert [torch.equal(weights(tmp_path)["fc.weight"], of_epoch) for of_epoch in seen] == [False, True, False, False]


OPTIONS = [{"mixup": 0.8, "cutmix": 1.0}, {"layer_decay": 0.5}, {"clip_grad": 1e-4}, {"no_aug": True}, {"opt": "lamb"}]
OPTIONS += [{"sched": "step", "decay_epochs": 1}, {"model_ema": True, "keep_ema": True}, {"reprob": 1.0}]
OPTIONS += [{"aa": "rand-m9"}, {"smoothing": 0.2}, {"drop": 0.5}, {"drop_path": 0.5}, {"label_fraction": 0.5}]


@pytest.fixture(scope="module")
def plain_run(tmp_path_factory, patches, tiny):
    return train(patches, tmp_path_factory.mktemp("plain"), epochs=2, **tiny).path


@pytest.mark.parametrize("option", OPTIONS, ids=str)
def test_no_option_is_ignored(plain_run, tmp_path, patches, tiny, option):
    assert not same_weights(plain_run, train(patches, tmp_path, epochs=2, **tiny, **option).path)


def test_kather_goes_from_a_split_by_slide_to_a_report(cli, real_data, tmp_path):
    table = tmp_path / "kather.csv"
    split = cli("data", "split", real_data / "kather2016", "--out", table, "--group-pattern", r"CRC-Prim-HE-(\d\d)")
    assert split.status == 0 and "08_EMPTY is missing from" in split.out and "2 groups only" in split.out
    assert pd.read_csv(table).groupby("group")["split"].nunique().tolist() == [1] * 10
    result = train(table, tmp_path / "run", epochs=4, img_size=64)
    assert len(result.test.classes) == 8 and result.test.auroc.value > 0.8
    assert "No intervals: only" in result.report.read_text()


@pytest.mark.parametrize("recipe", ["fast", "champkit-code", "probe"])
def test_a_model_from_the_best_device_predicts_the_same_on_the_cpu(tmp_path, patches, tiny, recipe):
    """The CUDA test, where there is a GPU."""
    epochs = None if recipe == "probe" else 2
    run = train(patches, tmp_path / "run", recipe=recipe, epochs=epochs, **tiny | {"device": "auto"}).path
    has_gpu = torch.cuda.is_available() or torch.backends.mps.is_available()
    assert (RunFolder(run).record()["hardware"]["device"] != "cpu") == has_gpu
    histobench.evaluate(run, data=patches, out=tmp_path / "e", device="cpu")
    first, second = (pd.read_csv(folder / "predictions/test.csv")["prob_tumour"] for folder in (run, tmp_path / "e"))
    assert np.allclose(first, second, atol=1e-3)


def test_evaluating_other_data_keeps_the_runs_groups(run, tmp_path, write_patches):
    scores = histobench.evaluate(run, data=write_patches(tmp_path / "new", seed=9), split="all", out=tmp_path / "e")
    assert scores.groups == 17 and "11 groups scored here" in scores.notes[0]


def test_runs_on_a_folder_and_on_its_table_are_paired(run, tmp_path, patches, tiny):
    histobench.split_data(patches, tmp_path / "s.csv", group_pattern=tiny["group_pattern"], keep_test=True)
    other = train(tmp_path / "s.csv", tmp_path / "run", epochs=1, **tiny)
    expected = histobench.score(run).auroc.value - other.test.auroc.value
    assert histobench.compare(run, other.path).auroc_difference.value == pytest.approx(expected)


def test_a_run_repeated_from_its_configuration_is_another_seed_of_the_same_model(run, tmp_path, patches):
    shutil.copytree(run, tmp_path / "a")
    train(patches, tmp_path / "b", recipe=run / "config.yaml", seed=1)
    assert [len(s.runs) for s in histobench.write_report(tmp_path).leaderboard.datasets[0].standings] == [2]


def test_a_weights_file_is_known_by_its_content(run, tmp_path, patches, tiny, monkeypatch):
    shutil.copy(run / "model.safetensors", tmp_path / "w.safetensors")
    monkeypatch.chdir(tmp_path)
    first = train(patches, tmp_path / "probe", recipe="probe", **tiny | {"weights": "w.safetensors"})
    monkeypatch.chdir(patches)
    assert histobench.evaluate(first.path, data=patches).auroc == first.test.auroc
    moved = (tmp_path / "w.safetensors").rename(tmp_path / "moved.safetensors")
    assert train(patches, first.path, recipe="probe", **tiny | {"weights": moved}).test == first.test
    assert histobench.evaluate(first.path, data=patches, weights=str(moved)).auroc == first.test.auroc


def test_evaluating_on_data_of_another_scale_says_so(classifier, tmp_path, write_patches, monkeypatch):
    larger = write_patches(tmp_path / "larger", {"test": 2}, side=64, seed=3)
    for _ in range(2):
        (note,) = [n for n in histobench.evaluate(classifier.path, data=larger, out=tmp_path / "e").notes if "px" in n]
        assert "trained on patches of 32 px, and is given 8 patches of another size, such as 64 x 64" in note
    assert note in (tmp_path / "e/report.html").read_text() and note in histobench.evaluate(tmp_path / "e").notes
    same = write_patches(tmp_path / "same", {"test": 2}, seed=3)
    assert not [n for n in histobench.evaluate(classifier.path, data=same, out=tmp_path / "s").notes if "px" in n]
    load_patches(same).rows[["path", "label"]].assign(MPP="0,25").to_csv(tmp_path / "t.csv", index=False, sep=";")
    stated = histobench.evaluate(classifier.path, data=tmp_path / "t.csv", out=tmp_path / "t")
    assert "is given 8 patches at 0.25" in " ".join(stated.notes)
    of_pcam = replace(load_patches(same), task="pcam")
    monkeypatch.setattr("histobench.classify.evaluate.load_patches", lambda *_, **__: of_pcam)
    assert "trained at 0.5 um/px" in " ".join(histobench.evaluate(classifier.path, data=same, out=tmp_path / "p").notes)


def test_other_weights_cannot_be_put_into_a_trained_model(run, patches):
    for data in (None, patches):
        with pytest.raises(InputError, match="holds all of its own weights"):
            histobench.evaluate(run, data=data, weights="other.safetensors")
