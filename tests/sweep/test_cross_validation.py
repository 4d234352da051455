"""Sweeps with `folds`, and the figures at the operating point."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from histobench import InputError, compare, open_run, plan_sweep, run_sweep, write_report
from histobench.classify import folds
from histobench.classify.config import FinetuneConfig, ProbeConfig
from histobench.sweep.grid import LIST_SETTINGS

pytestmark = pytest.mark.usefixtures("without_pages")


@pytest.fixture(scope="module")
def spec(tmp_path_factory, write_patches, tiny):
    """Some labels are wrong, so that no figure is perfect."""
    folder = tmp_path_factory.mktemp("folds")
    write_patches(folder, {"here": 12, "there": 6}, seed=3)
    for file in sorted(folder.glob("*/tumour/*.png"))[::5]:
        file.rename(file.parents[1] / "normal" / file.name.replace("_", "_9"))
    data = {"datasets": [str(folder / "here")], "external": [str(folder / "there")], "folds": 2}
    return tiny | data | {"recipe": "probe", "label_fraction": [0.3, 1]}


@pytest.fixture(scope="module")
def finished(tmp_path_factory, spec, without_pages):
    return run_sweep(spec, tmp_path_factory.mktemp("folds") / "sweep")


@pytest.fixture
def root(finished, tmp_path):
    return shutil.copytree(finished.report.page.parent, tmp_path / "sweep")


def auroc(table):
    return roc_auc_score(table["label"], table["prob_tumour"])


def test_models_are_paired_on_the_same_folds(finished):
    tables = {run["arm"]: open_run(run["folder"]).predictions() for run in finished.runs}
    pooled, by_fold = finished.to_frame().set_index("arm"), finished.to_frame("folds").set_index(["arm", "fold"])
    best, other = pooled.index
    assert tables[best]["fold"].equals(tables[other]["fold"]) and len(by_fold) == 4
    for arm, table in tables.items():
        assert pooled.loc[arm, "auroc"] == pytest.approx(auroc(table))
        called = balanced_accuracy_score(table["label"], table["call"])
        assert pooled.loc[arm, "operating_point_balanced_accuracy"] == pytest.approx(called)
        for fold, rows in table.groupby("fold"):
            assert by_fold.loc[(arm, fold), ["auroc", "n"]].tolist() == pytest.approx([auroc(rows), len(rows)])
    gaps = by_fold.loc[other, "auroc"] - by_fold.loc[best, "auroc"]
    assert by_fold.loc[other, "versus_best"].tolist() == pytest.approx(gaps.tolist())
    folders = [run["folder"] for run in finished.runs]
    assert pooled.loc[other, "p_value"] == pytest.approx(compare(*folders).p_values["auroc"])


def test_an_external_figure_is_the_mean_over_the_folds_models(finished):
    (found,), falls = finished.report.leaderboard.external, finished.to_frame("external").set_index("arm")
    for arm, row in falls.iterrows():
        tables = [open_run(one["folder"]).predictions() for one in finished.evaluations if one["arm"] == arm]
        assert len(tables) == 2 and row["external"] == pytest.approx(np.mean(list(map(auroc, tables))))
        called = np.mean([balanced_accuracy_score(table["label"], table["call"]) for table in tables])
        assert row["external_operating_point_balanced_accuracy"] == pytest.approx(called)
        (run,) = (one for one in finished.runs if one["arm"] == arm)
        inside = [rows for _, rows in open_run(run["folder"]).predictions().groupby("fold")]
        pairs = [rows["label"].value_counts().prod() for rows in inside]
        assert row["internal"] == pytest.approx(np.average(list(map(auroc, inside)), weights=pairs))
    assert any("mean over the models of the 2 folds" in note for note in found.notes)


def test_the_methods_say_once_what_the_models_share(finished):
    text = finished.report.page.with_name("methods.md").read_text(encoding="utf-8")
    for words in (
        "“here” held 48 patches from 12 groups.",
        "Cross-validation used 2 folds, drawn by group and stratified by class.",
        " The model was “test_resnet”, used as a frozen encoder with random weights.",
        "For “test_resnet, none, label_fraction=0.3”, of each class's training patches, 30% were used",
        "“there” held 24 patches from 6 groups.",
        "Each fold's model was scored on it alone, and their figures were averaged.",
        "- Holm 1979.",
    ):
        assert text.count(words) == 1, words
    assert not {"AdamW", "augmented", "seeds"} & set(text.split())


def test_a_sweep_that_broke_between_folds_trains_only_the_rest(spec, finished, tmp_path, monkeypatch):
    spec = spec | {"label_fraction": 1, "external": None}
    init, trained = folds.CrossValidation.__init__, []

    def breaking(self, config, data, train, world):
        def once(settings, part, out):
            trained.append((out.name, out.exists()))
            if len(trained) == 2:
                raise OSError("The disk is full.")
            train(settings, part, out)

        init(self, config, data, once, world)

    monkeypatch.setattr(folds.CrossValidation, "__init__", breaking)
    assert run_sweep(spec, tmp_path).failed
    (first,) = tmp_path.glob("runs/*/*/folds/1/model.safetensors")
    written = first.stat().st_mtime_ns
    (run,) = run_sweep(spec, tmp_path).runs
    assert first.stat().st_mtime_ns == written and trained[2:] == [("1", True), ("2", False)]
    again, whole = (Path(one["folder"], "predictions/test.csv").read_bytes() for one in (run, finished.runs[1]))
    assert again == whole


def test_a_lost_evaluation_of_a_fold_is_made_again_in_a_worker(spec, root):
    lost = next(root.glob("runs/*/*/folds/2/evaluations/there-*/predictions/all.csv"))
    before = pd.read_csv(lost)
    shutil.rmtree(lost.parents[1])
    result = run_sweep(spec, root, devices=["cpu"])
    assert not result.failed and sorted(one["skipped"] for one in result.evaluations) == [False, True, True, True]
    pd.testing.assert_frame_equal(pd.read_csv(lost), before, atol=1e-5)


def test_a_leaderboard_is_ranked_and_tested_by_the_figure_that_is_asked_for(cli, spec, root):
    result = run_sweep(spec, root, rank_by="Sensitivity")
    assert all(run["skipped"] for run in result.runs)
    for metric, table in (
        ("sensitivity", write_report(root)),
        ("f1", write_report(root, rank_by="operating_point_f1")),
    ):
        best, other = (figures := table.to_frame())[f"operating_point_{metric}"]
        assert best >= other and figures["versus_best"][1] == pytest.approx(other - best)
        falls = table.to_frame("external")
        assert falls["internal"].tolist() == pytest.approx([best, other])
        assert falls["external"].equals(falls[f"external_operating_point_{metric}"])
    assert "against the best F1 at the operating point" in (root / "leaderboard.md").read_text()
    assert "no model has patient-level AUROC" in cli("report", root, "--rank-by", "patient_auroc").err
    for fault, message in (("patient_auroc", "takes one label for each patient"), ("aurok", "Did you mean auroc")):
        with pytest.raises(InputError, match=message):
            run_sweep(spec | {"rank_by": fault}, root / "new")
    assert not (root / "new").exists()


def test_predictions_made_elsewhere_are_scored_on_our_folds(finished, root, tmp_path):
    ours = open_run(finished.runs[0]["folder"]).predictions()
    theirs = ours[["id", "prob_tumour"]].assign(fold=np.arange(len(ours)) % 2)
    report = write_report([root, {"theirs": theirs}], out=tmp_path / "both")
    by_fold = report.to_frame("folds").set_index("arm")["auroc"]
    assert by_fold["theirs"].tolist() == by_fold[finished.runs[0]["arm"]].tolist()
    assert any("has other folds" in note for note in report.leaderboard.datasets[0].notes)


def test_folds_belong_to_a_dataset_which_is_named_after_them():
    both = [{"data": "ami.csv", "folds": 5}, {"data": "ami.csv", "folds": "site"}]
    assert [run.dataset for run in plan_sweep({"datasets": both})] == ["ami.csv, 5 folds", "ami.csv, folds by site"]
    with pytest.raises(InputError, match="same for every model"):
        plan_sweep({"datasets": ["ami.csv"], "folds": [5, "site"]})


def test_a_setting_that_is_a_list_is_not_taken_for_a_grid():
    fields = FinetuneConfig.model_fields | ProbeConfig.model_fields
    assert {name for name, field in fields.items() if "tuple" in str(field.annotation)} == LIST_SETTINGS
