from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score, roc_auc_score

from histobench import InputError, compare, open_run, score
from histobench.stats.intervals import Figure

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
    assert found.auroc_within.value == 0.5 and "may have learnt the Site, and not the class" in found.notes[0]


def test_the_auroc_within_sites_is_that_of_the_pairs_from_one_site(table):
    def within(rows):
        sites = [own for _, own in rows.groupby("Site")]
        pairs = [own["label"].sum() * (1 - own["label"]).sum() for own in sites]
        return np.average([roc_auc_score(own["label"], own["prob_1"]) for own in sites], weights=pairs)

    table.loc[::7, "Site"] = "east"  # so that patients are in two
    left_out = [within(table[table["patient"] != patient]) for patient in range(30)]
    expected = Figure.of(np.array([within(table), *left_out])).estimate()
    assert score(table, by="site").auroc_within.to_dict() == pytest.approx(expected.to_dict())


def test_a_failed_lookup_is_no_site_and_a_failed_formula_is_refused(table):
    table.loc[:9, "Site"] = ["#NV", "#N/A"] * 5
    found = score(table, by="site")
    assert list(found.by) == ["(empty)", "north", "south", "west"] and found.by["(empty)"].n == 10
    assert any("No site is known for 10 patches" in note for note in found.notes)
    table.loc[0, "Site"] = "#BEZUG!"
    with pytest.raises(InputError, match="site holds #BEZUG!"):
        score(table, by="site")


def test_barcodes_give_the_site_where_no_column_does(table):
    barcodes = [f"TCGA-{site[:2].upper()}-{1000 + patient}" for site, patient in table[["Site", "patient"]].values]
    named = table.assign(patient=barcodes)
    assert list(score(named, by="site").by) == ["north", "south", "west"]
    assert list(score(named.drop(columns="Site"), by="site").by) == ["NO", "SO", "WE"]


def test_a_comparison_names_its_worst_site_and_says_how_many_patients_it_takes(table, cli, tmp_path):
    noise = np.random.default_rng(1).random(600)
    found = compare(table.assign(prob_1=table["prob_1"].where(table["Site"] != "west", noise)), table, by="site")
    assert found.worst == "west" and found.to_frame()["difference"].idxmin() == "west"
    table.to_csv(tmp_path / "a.csv", index=False)
    table.assign(prob_1=0.9 * table["prob_1"] + 0.1 * noise).to_csv(tmp_path / "b.csv", index=False)
    power = cli("compare", tmp_path / "a.csv", tmp_path / "b.csv", "--json").json["power"]["auroc"]
    assert power["patients_needed"] > power["patients"] == 30 and power["smallest_difference"] > power["difference"]
    assert "These 30 patients would show a true difference" in cli("compare", *sorted(tmp_path.glob("*.csv"))).out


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
