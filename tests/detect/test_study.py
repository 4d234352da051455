import json
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from histobench import InputError, LabelSet, RunFailed, run_study, write_report
from histobench.detect.config import make_config
from histobench.detect.data import read_data
from histobench.detect.folds import assign_folds, in_folds
from histobench.labels.alignment import Distance
from histobench.labels.second_look import second_look
from histobench.sweep.dispatch import Place


@pytest.fixture(scope="module")
def study(tmp_path_factory, cells, small):
    labels = [cells / "labels.csv", cells / "hasty-labels.csv"]
    return run_study(cells / "images.csv", labels, tmp_path_factory.mktemp("study"), folds=2, **small)


def test_each_case_is_scored_by_one_model_that_never_saw_it(study):
    for name in ("labels.csv", "hasty-labels.csv"):
        tables = [run.images for run in study.runs(name, test=False)]
        scored = [case for table in tables for case in table["case"][table["split"] == "test"]]
        assert sorted(scored) == [f"case-{n:02}" for n in range(7)]
        assert all(set(table["case"]) == set(scored) and table["case"].is_unique for table in tables)


def test_the_cross_table_holds_each_runs_own_score(study):
    table = {(score.detections, score.labels): score for score in study.cross_table.table}
    assert len(table) == 4
    for name in ("labels.csv", "hasty-labels.csv"):
        assert table[f"trained on {name}", name].f1 == study.runs(name, test=True)[0].test.f1


def test_cell_scores_are_the_highest_nearby_with_no_threshold(study):
    found = pd.concat(pd.read_csv(run.path / "predictions/test.csv") for run in study.runs("labels.csv", test=False))
    scores = pd.read_csv(study.path / "cell-scores.csv")
    near = (cdist(scores[["x", "y"]], found[["x", "y"]]) <= 15) & (
        scores[["image"]].to_numpy() == found["image"].to_numpy()
    )
    assert np.allclose(scores["trained on labels.csv"], (near * found["score"].to_numpy()).max(axis=1))
    assert all(run.record["settings"]["min_score"] == 0 for run in study.runs("labels.csv", test=False))


def test_the_second_look_finds_what_hasty_labels_lack(study):
    counts, listed = study.second_look_counts(), study.second_look.query("label_set == 'hasty-labels.csv'")
    removed = counts["labels.csv"]["cells"] - counts["hasty-labels.csv"]["cells"]
    assert ((listed["kind"] == "unlabelled") & (listed["labelled_by"] == "labels.csv")).sum() > removed / 2


def test_the_second_look_list_is_ranked_as_suspects_and_starts_a_blind_read(study, tmp_path, cli):
    found = cli("labels", "suspects", study.path, "--out", tmp_path / "suspects.csv", "--json").json
    assert len(found["suspects"]) == len(study.second_look)
    options = ("--readers", "Ann", "--label-set", "hasty-labels.csv", "--limit", 2, "--controls", 0, "--json")
    for name, table in (("a", tmp_path / "suspects.csv"), ("b", study.path / "second-look.csv")):
        assert cli("review", "init", table, "--out", tmp_path / name, *options).json["cells"] in (1, 2)


def test_the_second_look_on_a_worked_example():
    def points(*x, score=np.nan):
        return LabelSet.build({"image": "i", "x": x, "y": 0, "score": score})

    cells = {"A": points(0, 100, 200), "B": points(0, 300)}
    every = {"A": points(2, 199, 300, 400, score=[0.9, 0.1, 0.7, 0.8]), "B": points(110, score=0.6)}
    believed = {name: found.select(found.points["score"] > 0.5) for name, found in every.items()}
    listed = second_look(cells, every, believed, Distance(10, "px"))
    assert listed[["label_set", "kind", "x", "score", "labelled_by"]].to_numpy().tolist() == [
        ["A", "doubted", 200, 0.1, "A"],
        ["A", "unlabelled", 400, 0.8, ""],
        ["A", "unlabelled", 300, 0.7, "B"],
        ["B", "unlabelled", 110, 0.6, "A"],
    ]


def test_the_same_command_repeats_only_what_is_missing_also_on_another_device(
    cli, as_flags, study, cells, small, tmp_path
):
    moved = shutil.copytree(study.path, tmp_path / "moved")
    shutil.rmtree(moved / study.manifest["runs"][-1]["folder"])
    labels = ["--labels", cells / "labels.csv", "--labels", cells / "hasty-labels.csv", "--folds", 2]
    outcome = cli(
        "detect", "study", cells / "images.csv", *labels, "--out", moved, "--devices", "cpu", *as_flags(small)
    )
    assert outcome.status == 0 and "1 run to do, 5 finished already" in outcome.err
    assert (moved / "second-look.csv").read_text() == (study.path / "second-look.csv").read_text()
    assert "Out-of-fold scores" in write_report(moved).page.read_text()


def test_without_test_cases_the_table_is_out_of_fold(cells, small, tmp_path):
    images = pd.read_csv(cells / "images.csv")
    images = images.drop(columns="split").assign(file=[cells / name for name in images["image"]])
    images.assign(site=[*"AB" * 5, "A", ""]).to_csv(tmp_path / "i.csv", index=False)
    result = run_study(tmp_path / "i.csv", [cells / "labels.csv"], tmp_path / "s", folds="site", **small)
    assert any("Left out: 1 image with no site" in note for note in result.notes)
    runs = result.runs("labels.csv", test=False)
    assert result.to_dict()["scored_on"] == "folds" and len(runs) == 2
    assert (result.cross_table.tp, result.cross_table.fp, result.cross_table.fn) == tuple(
        sum(getattr(r.test, n) for r in runs) for n in ("tp", "fp", "fn")
    )


@pytest.mark.parametrize("folds", [3, "scanner"])
def test_a_study_has_the_folds_of_detect_train(cells, small, tmp_path, monkeypatch, folds):
    images, jobs = pd.read_csv(cells / "images.csv").drop(columns="split"), []
    images.assign(file=[cells / name for name in images["image"]], scanner=list("ABC") * 4).to_csv(
        tmp_path / "i.csv", index=False
    )
    monkeypatch.setattr(Place, "carry_out", lambda _, to_do, *__: jobs.extend(to_do))
    with pytest.raises(RunFailed):
        run_study(tmp_path / "i.csv", [cells / "labels.csv"], tmp_path / "s", folds=folds, **small)
    config = make_config("fast", small | {"data": str(tmp_path / "i.csv"), "labels": str(cells / "labels.csv")})
    parts = in_folds(read_data(config), folds, allow_leakage=False).folds.values()
    assert len(jobs) == 3 and [job.data_fingerprint for job in jobs] == [part.fingerprint for part in parts]
    (tmp_path / "r.yaml").write_text("folds: 5")
    with pytest.raises(InputError, match="Take folds out of"):
        run_study(tmp_path / "i.csv", [cells / "labels.csv"], tmp_path / "s", recipe=tmp_path / "r.yaml", **small)


def test_the_papers_folds_are_read(real_data):
    labels = LabelSet.build([], {"image": list(map(str, range(73))), "case": [f"{n:02}" for n in range(1, 74)]})
    folds = assign_folds(labels, ["mitosis"], real_data / "tupac16/folds.json")
    assert folds.value_counts().to_dict() == {"1": 25, "2": 24, "3": 24} and folds["4"] == "1"


@pytest.mark.parametrize(
    ("folds", "message"),
    [([["a"], ["b"]], "no fold for the cases c"), ([["a", "b"], ["b", "c"]], "more than one fold")],
)
def test_bad_folds(tmp_path, folds, message):
    (tmp_path / "f.json").write_text(json.dumps({"folds": [{"test": cases} for cases in folds]}))
    with pytest.raises(InputError, match=message):
        assign_folds(LabelSet.build([], {"image": list("abc"), "case": list("abc")}), ["mitosis"], tmp_path / "f.json")


@pytest.mark.parametrize("in_file", [False, True])
def test_a_study_keeps_the_min_score_that_it_is_given(cells, small, tmp_path, in_file):
    (tmp_path / "r.yaml").write_text("min-score: 0.015")
    settings = small | {"epochs": 1, "crops_per_epoch": 32}
    settings |= {"recipe": tmp_path / "r.yaml"} if in_file else {"min_score": 0.015}
    result = run_study(cells / "images.csv", [cells / "labels.csv"], tmp_path / "s", folds=2, **settings)
    assert {run.record["settings"]["min_score"] for run in result.runs("labels.csv", test=False)} == {0.015}
    assert any("With min_score 0.015" in note for note in result.notes)
