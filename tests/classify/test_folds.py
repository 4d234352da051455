import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.special import logit
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import histobench
from histobench import CheckFailed, InputError, evaluate, open_run, train
from histobench.classify import probe
from histobench.classify.train import FinetuneFit

pytestmark = pytest.mark.usefixtures("without_pages")
SITES = ["North", "north/east", "Süd <b>"]
PROBE = {"recipe": "probe", "model": "test_resnet", "weights": "none", "img_size": 32, "device": "cpu"}
TUNED = {"model": "test_resnet", "weights": "none", "batch_size": 16, "epochs": 2, "lr": 5e-3, "test_views": 2}


@pytest.fixture(scope="module")
def table(tmp_path_factory, write_patches):
    """Patches of 18 patients from three sites, not split. Some labels are wrong, so that no score is perfect."""
    root = write_patches(tmp_path_factory.mktemp("folds"), {"all": 18}, seed=3)
    rows = pd.DataFrame({"path": sorted(file.relative_to(root).as_posix() for file in root.rglob("*.png"))})
    rows["label"], rows["patient"] = rows["path"].str.split("/").str[1], rows["path"].str.extract(r"(P\w+)_")
    rows.loc[::7, "label"] = rows["label"][::7].map({"normal": "tumour", "tumour": "normal"})
    rows["site"] = [SITES[int(name[4:]) % 3] for name in rows["patient"]]
    rows.to_csv(root / "patches.csv", index=False)
    return root / "patches.csv"


@pytest.fixture(scope="module")
def tuned(table, tmp_path_factory):
    return train(table, tmp_path_factory.mktemp("runs") / "tuned", folds=3, **TUNED)


@pytest.fixture(scope="module")
def by_site(table, tmp_path_factory):
    return train(table, tmp_path_factory.mktemp("runs") / "by-site", folds="Site", **PROBE)


def parts(run):
    return [open_run(folder) for folder in sorted(run.path.glob("folds/*"))]


def edited(table, change):
    change(pd.read_csv(table)).to_csv(table.with_name("edited.csv"), index=False)
    return table.with_name("edited.csv")


def test_every_patch_is_predicted_once_by_a_model_that_never_saw_its_patient(tuned, table):
    pooled = tuned.predictions()
    assert pooled["id"].tolist() == pd.read_csv(table)["path"].tolist()
    assert tuned.test.auroc.value == pytest.approx(roc_auc_score(pooled["label"], pooled["prob_tumour"]))
    assert (tuned.test.groups, list(tuned.folds)) == (18, ["1", "2", "3"])
    for name, fold in zip(tuned.folds, parts(tuned), strict=True):
        used = pd.read_csv(fold.path / "patches.csv")
        assert set(used["split"]) == {"train", "val", "test"}
        assert (used.groupby("group")["split"].nunique() == 1).all()
        held_out = pooled[pooled["fold"] == name]
        for column in ("id", "prob_tumour", "call", "calibrated_tumour"):
            assert held_out[column].tolist() == fold.predictions()[column].tolist()
        assert tuned.folds[name].auroc == fold.test.auroc
    point = tuned.operating_point
    assert point.threshold is None
    assert point.balanced_accuracy.value == pytest.approx(balanced_accuracy_score(pooled["label"], pooled["call"]))


def test_the_command_gives_the_pooled_score_and_each_site_left_out(cli, by_site, table, as_flags):
    flags = as_flags({key: value for key, value in PROBE.items() if key != "recipe"})
    command = ["train", table, "--out", by_site.path, "--recipe", "probe", *flags, "--folds"]
    found = cli(*command, "Site", "--json").json
    assert (found["test"]["n"], set(found["folds"])) == (72, set(SITES))
    strata = cli("evaluate", by_site.path, "--by", "site", "--json").json["by"]
    for site in SITES:
        assert strata[site]["auroc"] == found["folds"][site]["auroc"]
        assert strata[site]["operating_point"]["f1"] == found["folds"][site]["operating_point"]["f1"]
    assert "Out of fold" in (printed := cli(*command, "Site").out)
    assert all(site in printed for site in SITES)
    assert "folds was Site and is now 3" in cli(*command, "3").err
    assert json.loads((by_site.path / "metrics.json").read_text())["folds"].keys() == found["folds"].keys()


def test_a_file_of_predictions_keeps_the_columns_of_the_table(cli, by_site, tmp_path):
    copy = shutil.copy(by_site.path / "predictions/test.csv", tmp_path)
    assert list(pd.read_csv(copy)) == ["id", "label", "group", "prob_normal", "prob_tumour", "site", "fold"]
    assert set(cli("score", copy, "--by", "site", "--json").json["by"]) == set(SITES)


def test_folds_are_the_same_for_every_model_and_seed_and_a_probe_embeds_once(tuned, table, tmp_path, monkeypatch):
    monkeypatch.setenv("HISTOBENCH_CACHE", str(tmp_path / "cache"))
    embedded, compute = [], probe._compute
    monkeypatch.setattr(probe, "_compute", lambda *given: embedded.append(len(given[2])) or compute(*given))
    other = train(table, tmp_path / "probe", folds=3, seed=7, **PROBE)
    assert embedded == [72]
    assert other.predictions()["fold"].equals(tuned.predictions()["fold"])
    difference = histobench.compare(tuned, other).auroc_difference
    assert difference.value == pytest.approx(tuned.test.auroc.value - other.test.auroc.value)


def test_an_interrupted_cross_validation_goes_on_with_the_next_fold(tuned, table, tmp_path, monkeypatch):
    fitted, run = [], FinetuneFit.run

    def stopping_once(self, folder, tracker):
        fitted.append(folder.path.name)
        if fitted == ["1", "2"]:
            raise KeyboardInterrupt
        return run(self, folder, tracker)

    monkeypatch.setattr(FinetuneFit, "run", stopping_once)
    with pytest.raises(KeyboardInterrupt):
        train(table, tmp_path / "run", folds=3, **TUNED)
    with pytest.raises(InputError, match="has not finished"):
        open_run(tmp_path / "run")
    pd.testing.assert_frame_equal(train(table, tmp_path / "run", folds=3, **TUNED).predictions(), tuned.predictions())
    assert fitted == ["1", "2", "2", "3"]


@pytest.mark.parametrize("name", ["tuned", "by_site"])
def test_the_model_of_a_cross_validation_is_the_mean_of_its_folds_logits(request, name, patches, tmp_path):
    run, files = request.getfixturevalue(name), sorted(patches.glob("test/*/*.png"))
    images = [Image.open(file) for file in files]
    expected = np.mean([logit(fold.predict(images)["prob_tumour"]) for fold in parts(run)], axis=0)
    assert np.allclose(logit(run.predict(images)["prob_tumour"]), expected, atol=1e-3)
    scores = evaluate(run, data=patches, out=tmp_path / "other")
    assert np.allclose(logit(pd.read_csv(tmp_path / "other/predictions/test.csv")["prob_tumour"]), expected, atol=1e-3)
    thresholds = [fold.operating_point.threshold for fold in run.folds.values()]
    assert logit(scores.operating_point.threshold) == pytest.approx(logit(thresholds).mean())
    assert not any("Leakage" in note for note in scores.notes)


def test_the_average_is_not_scored_on_its_own_patches_without_a_warning(by_site, table, tmp_path):
    with pytest.raises(InputError, match="has seen all of the run's own patches"):
        evaluate(by_site, split="all")
    assert "72 patches" in evaluate(by_site, data=table, out=tmp_path / "own").notes[0]
    fold = parts(by_site)[0]
    again = evaluate(fold, out=tmp_path / "fold")
    assert (again.n, again.auroc.value) == (24, pytest.approx(fold.test.auroc.value))


def test_a_test_split_that_is_kept_out_of_the_folds_is_never_trained_on(table, tmp_path):
    split = edited(table, lambda rows: rows.assign(split=np.where(rows["site"] == "North", "test", "train")))
    histobench.split_data(split, kept := table.with_name("kept.csv"), folds=2, keep_test=True)
    run = train(kept, tmp_path / "run", folds="fold", **PROBE)
    assert "North" not in set(run.predictions()["site"])
    held_out = evaluate(run, data=kept)
    assert (run.test.n, held_out.n, any("Leakage" in note for note in held_out.notes)) == (48, 24, False)
    assert histobench.find_suspects(run, folds=2).ranked == 72


def test_a_patient_in_two_folds_is_leakage(table, tmp_path):
    mixed = edited(table, lambda rows: rows.assign(scanner=np.where(rows.index == 0, "new", rows["site"] == "North")))
    with pytest.raises(CheckFailed, match="more than one fold of the column scanner: Pall0"):
        train(mixed, tmp_path / "run", folds="scanner", **PROBE)
    run = train(mixed, tmp_path / "run", folds="scanner", allow_leakage=True, **PROBE)
    assert run.test.notes[0].startswith("Leakage: Fold")


@pytest.mark.parametrize(
    ("folds", "message"),
    [
        (1, "from 2 to the 18 patients"),
        ("19", "from 2 to the 18 patients"),
        ("hospital", "no column named hospital"),
        (True, "true or false has no meaning"),
    ],
)
def test_impossible_folds_are_refused_before_anything_is_written(table, tmp_path, folds, message):
    with pytest.raises(InputError, match=message):
        train(table, tmp_path / "run", folds=folds, **PROBE)
    assert not (tmp_path / "run").exists()


def test_a_fold_that_leaves_one_class_to_train_on_is_named(table, tmp_path):
    confounded = edited(table, lambda rows: rows.assign(label=np.where(rows["site"] == "North", "tumour", "normal")))
    with pytest.raises(InputError, match="Without fold North, too little is left"):
        train(confounded, tmp_path / "run", folds="site", **PROBE)


def test_a_comparison_says_if_the_folds_differ_and_pairs_the_calls_of_each(tuned, by_site, cli):
    found = histobench.compare(tuned, by_site)
    assert "cross-validated on different folds (3 and 3)" in found.notes[0]
    assert "on the same 3 folds" in histobench.compare(tuned, tuned.predictions()[::-1]).notes[0]
    ours, theirs = (balanced_accuracy_score(*run.predictions()[["label", "call"]].T.values) for run in (tuned, by_site))
    assert found.operating_point.differences["balanced_accuracy"].value == pytest.approx(ours - theirs)
    assert found.operating_point.a["sensitivity"] == tuned.operating_point.sensitivity
    turned = histobench.compare(tuned, by_site, positive="normal", by="site")
    assert turned.operating_point.b["specificity"].value == by_site.operating_point.sensitivity.value
    assert all(one.operating_point for one in turned.by.values())
    assert "Each at its own operating point" in cli("compare", tuned.path, by_site.path).out
    lacking = histobench.compare(tuned, by_site.predictions())
    assert lacking.operating_point is None and any("B has no stored operating point" in note for note in lacking.notes)


def test_the_average_of_probes_knows_a_class_that_one_fold_lacked(write_patches, tmp_path):
    root = write_patches(tmp_path / "data", {"all": 18, "other": 6}, classes=("a", "b", "c"))
    rows = pd.DataFrame({"path": sorted(map(str, root.glob("all/*/*.png")))})
    rows[["label", "patient"]] = rows["path"].str.extract(r"(\w)/(P\w+)_")
    rows["site"] = [SITES[int(name[4:]) % 3] for name in rows["patient"]]
    rows[(rows["label"] != "c") | (rows["site"] == "North")].to_csv(tmp_path / "rare.csv", index=False)
    run = train(tmp_path / "rare.csv", tmp_path / "run", folds="site", **PROBE)
    assert any("fold North was trained without c" in note for note in run.test.notes)
    assert evaluate(run, data=root / "other").per_class["c"]["auroc"] > 0.9


def test_a_corrected_column_reaches_a_finished_run_and_its_evaluations(table, tmp_path):
    wards = edited(table, lambda rows: rows.assign(ward=rows["site"], scanner=np.where(rows.index < 9, "X", "Y")))
    run = train(wards, tmp_path / "run", folds=2, operating_point="sensitivity=0.9", **PROBE)
    assert parts(run)[0].scores["knn-test"].operating_point.rule == "sensitivity=0.9"
    before = run.predictions()
    assert set(evaluate(run, data=wards, by="site").by) == set(SITES)
    assert set(evaluate(run, data=wards, by="site", columns={"site": "scanner"}).by) == {"X", "Y"}
    edited(table, lambda rows: rows.assign(ward=np.where(rows["site"] == "North", "U", "V")))
    train(wards, run.path, folds=2, operating_point="sensitivity=0.9", **PROBE)
    for source in (run.path, run.path / "predictions/test.csv"):
        assert set(histobench.score(source, by="ward").by) == {"U", "V"}
    assert open_run(run.path).predictions()["prob_tumour"].equals(before["prob_tumour"])


def test_a_correction_is_not_confused_with_other_folds(tuned, by_site, table):
    assert any("different folds" in note for note in histobench.score_correction([tuned, by_site], table).notes)
