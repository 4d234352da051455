from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score, roc_auc_score

from histobench import InputError, compare, open_run, score

(RUN,) = (Path(__file__).parents[1] / "stored" / "version-1").glob("sweep/runs/*/*")


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    patient = np.repeat(np.arange(30), 20)
    site = patient % 3
    label = (rng.random(600) < np.array([0.1, 0.5, 0.9])[site]).astype(int)
    chance = 1 / (1 + np.exp(-((2 * label - 1) * np.array([2, 0.3, 1])[site] + rng.normal(size=600))))
    names = np.array(["north", "south", "west"])[site]
    return pd.DataFrame({"id": range(600), "label": label, "patient": patient, "Site": names, "prob_1": chance})


def test_each_site_scores_as_its_rows_alone(table, cli, tmp_path):
    table.to_csv(tmp_path / "a.csv", index=False)
    found, whole = (cli("score", tmp_path / "a.csv", *flags, "--json").json for flags in (["--by", "site"], []))
    assert (found["worst"], found["auroc"], "by" in whole) == ("south", whole["auroc"], False)
    for name, rows in table.groupby("Site"):
        own = found["by"][name]
        assert set(own) == set(whole)
        assert own["auroc"]["value"] == pytest.approx(roc_auc_score(rows["label"], rows["prob_1"]))
        assert own["f1"]["value"] == pytest.approx(f1_score(rows["label"], rows["prob_1"] >= 0.5))
        assert own["auroc"] == pytest.approx(score(rows).auroc.to_dict())
    assert "lowest where site is south" in cli("score", tmp_path / "a.csv", "--by", "site").out
    assert score(table, by="site").to_frame()["n"].to_dict() == {"north": 200, "south": 200, "west": 200}


def test_a_model_that_knows_only_the_site_is_at_chance_within_each(table):
    found = score(table.assign(prob_1=table["Site"].map({"north": 0.1, "south": 0.5, "west": 0.9})), by="Site")
    assert found.auroc.value > 0.8
    assert [one.auroc.value for one in found.by.values()] == [0.5] * 3


def test_a_comparison_takes_the_column_from_either_side_in_any_order(table):
    other = table.assign(prob_1=np.random.default_rng(1).random(600)).sample(frac=1, random_state=0)
    for a, b in ((table, other), (table.drop(columns="Site"), other), (table, other.drop(columns="Site"))):
        for name, found in compare(a, b, by="site").by.items():
            alone = compare(table[table["Site"] == name], other[other["Site"] == name])
            assert (found.differences, found.p_values) == (alone.differences, alone.p_values)
    with pytest.raises(InputError, match="differ for 400 patches"):
        compare(table, other.assign(Site="west"), by="site")


def test_spellings_gaps_and_tiny_strata(table):
    table.loc[0, "Site"], table.loc[1, "Site"], table.loc[599, "Site"] = "east", None, "WEST"
    found = score(table, by="site")
    assert {name: one.n for name, one in found.by.items()} == {
        "(empty)": 1,
        "east": 1,
        "north": 198,
        "south": 200,
        "west": 200,
    }
    assert found.by["east"].auroc.value is None
    for words in ("No AUROC where site is (empty), east", "No intervals where", "more than one site: 1 group"):
        assert any(words in note for note in found.notes)


def test_a_run_is_divided_by_a_column_of_its_patches():
    rows = open_run(RUN).predictions()
    assert {name: one.n for name, one in score(RUN, by="group").by.items()} == rows["group"].value_counts().to_dict()
    assert {name: one.n for name, one in compare(RUN, RUN, by="split").by.items()} == {"test": len(rows)}


@pytest.mark.parametrize(("by", "message"), [("ward", "no column named ward.*Site"), ([1, 2], "names a column")])
def test_what_is_no_column_is_refused(table, by, message):
    with pytest.raises(InputError, match=message):
        score(table, by=by)
