"""Reports and leaderboards of predictions that were made elsewhere."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from histobench import InputError, compare, open_run, score, write_report

pytestmark = pytest.mark.usefixtures("without_pages")


def made_up(skill, seed=0):
    truth, rng = np.arange(240) % 2, np.random.default_rng(seed)
    columns = {"id": [f"slides/{n}.png" for n in range(240)], "patient": [f"P{n // 8}" for n in range(240)]}
    positive = 1 / (1 + np.exp(-skill * (truth - 0.5) - rng.normal(size=240)))
    return pd.DataFrame(columns | {"label": np.where(truth, "tumour", "normal"), "prob_tumour": positive})


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    made_up(2).to_csv("good.csv", index=False)
    made_up(0.2, 1).sample(frac=1, random_state=0).to_csv("poor.csv", index=False)


def test_a_lone_file_becomes_a_folder_that_outlives_it(cli, tmp_path):
    assert cli("report", "good.csv", "--json").json["report"] == "good-report/report.html"
    expected = score("good.csv").auroc
    (tmp_path / "good.csv").unlink()
    assert cli("report", "good-report").status == 0 and score("good-report").auroc == expected


def test_files_are_paired_by_id_and_tested_as_compare_does(cli):
    (board,) = cli("report", "poor.csv", "Ours β=good.csv", "--out", "both", "--json").json["datasets"]
    best, other = board["standings"]
    assert (best["arm"], other["arm"], other["verdict"], board["groups"]) == ("Ours β", "poor.csv", "worse", 30)
    assert other["p_value"] == pytest.approx(compare("poor.csv", "good.csv").p_values["auroc"])


def test_several_tables_of_one_name_are_its_seeds():
    seeds = [made_up(1, seed) for seed in range(3)]
    row = write_report({"theirs": seeds, "other": "poor.csv"}, out="board").to_frame().iloc[0]
    aurocs = [roc_auc_score(table["label"], table["prob_tumour"]) for table in seeds]
    assert (row["auroc"], row["auroc_sd"]) == pytest.approx((np.mean(aurocs), np.std(aurocs, ddof=1)))


def test_a_file_without_labels_stands_beside_a_run(classifier):
    ours = classifier.predictions()
    theirs = pd.DataFrame({"path": "/data/" + ours["id"], "probability": 1 - ours["prob_tumour"]})
    table = write_report({"ours": classifier.path, "upside down": theirs}, out="board").to_frame().set_index("arm")
    assert table["auroc"].sum() == pytest.approx(1) and table["imported"].to_dict() == {"ours": 0, "upside down": 1}
    assert write_report("board").to_frame()["auroc"].tolist() == table["auroc"].tolist()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda table: table[1:], "lacks 1 of the 240 patches"),
        (lambda table: table.assign(label=np.roll(table["label"], 1)), "different labels for 240"),
        (lambda table: table.replace({"normal": "stroma"}), "has the classes"),
    ],
)
def test_predictions_of_another_task_are_refused(spoil, message, tmp_path):
    for sources in (["good.csv", spoil(made_up(1))], [spoil(made_up(1)), "good.csv"]):
        with pytest.raises(InputError, match=message):
            write_report(sources, out="board")
    assert not (tmp_path / "board").exists()


def test_nothing_but_an_earlier_report_is_written_over(classifier):
    for sources in ("good.csv", ["good.csv", "poor.csv"]):
        with pytest.raises(InputError, match="holds other files"):
            write_report(sources, out=classifier.path)
    write_report("good.csv", out="one")
    write_report("poor.csv", out="one")
    assert score("one").auroc == score("poor.csv").auroc


def test_val_rows_give_a_file_its_operating_point():
    val = made_up(2, 5).assign(
        split="val", id=lambda rows: "v" + rows["id"], patient=lambda rows: "v" + rows["patient"]
    )
    table = pd.concat([val, made_up(2).assign(split="test")], ignore_index=True)
    (board,) = write_report({"with": table, "without": "poor.csv"}, out="o", rank_by="specificity").leaderboard.datasets
    expected = score(table, split="test", operating_point="balanced_accuracy").operating_point
    assert board.standings[0].operating_point["specificity"] == expected.specificity
    assert board.standings[1].verdict == "not testable" and board.warnings[0].startswith("Not ranked")


def test_rows_that_are_scored_choose_no_threshold():
    made_up(2).assign(split="Validation").to_csv("held-out.csv", index=False)
    (board,) = write_report(["poor.csv", "held-out.csv"], out="beside").leaderboard.datasets
    assert [standing.operating_point for standing in board.standings] == [None, None]
    alone = open_run(write_report("held-out.csv").page.parent)
    assert (alone.test, alone.val.operating_point) == (None, None)
