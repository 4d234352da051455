import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score, roc_auc_score

import histobench
from histobench import InputError


def predictions(seed=0, skill=1.0, patients=30):
    rng = np.random.default_rng(seed)
    group = np.repeat(np.arange(patients), 6)
    positive = 1 / (1 + np.exp(-skill * (2 * (group % 2) - 1) - rng.normal(size=len(group))))
    columns = {"id": [f"p{i}" for i in range(len(group))], "label": np.array(["no", "yes"])[group % 2]}
    return pd.DataFrame(columns | {"group": [f"g{g}" for g in group], "prob_no": 1 - positive, "prob_yes": positive})


@pytest.fixture
def saved(tmp_path):
    def save(content, name="predictions.csv", **options):
        if isinstance(content, str):
            (tmp_path / name).write_text(content)
        else:
            content.to_csv(tmp_path / name, index=False, **options)
        return tmp_path / name

    return save


def test_score_gives_scikit_learns_figures(cli, saved):
    frame = predictions(skill=0.3)
    found, truth = cli("score", saved(frame), "--json").json, frame["label"] == "yes"
    assert (found["n"], found["groups"]) == (180, 30)
    assert found["auroc"]["value"] == pytest.approx(roc_auc_score(truth, frame["prob_yes"]))
    assert found["auroc"]["low"] < found["auroc"]["value"] < found["auroc"]["high"]
    assert found["f1"]["value"] == pytest.approx(f1_score(truth, frame["prob_yes"] >= 0.5))
    assert found["per_class"]["yes"]["tp"] == (truth & (frame["prob_yes"] >= 0.5)).sum()
    pooled = frame.assign(truth=truth).groupby("group")[["truth", "prob_yes"]].mean()
    assert found["patient_auroc"]["value"] == pytest.approx(roc_auc_score(pooled["truth"], pooled["prob_yes"]))


def test_the_positive_class_can_be_chosen(saved):
    frame = predictions()
    expected = f1_score(frame["label"] == "no", frame["prob_no"] >= 0.5)
    assert histobench.score(saved(frame), positive="no").f1.value == pytest.approx(expected)


def test_patients_with_both_labels_have_no_patient_auroc_and_a_note_says_why(saved):
    scores = histobench.score(saved(predictions().assign(group=np.arange(180) % 7)))
    assert scores.patient_auroc is None
    assert "No patient-level AUROC: it takes one label for each group, and there are several in 7 of 7." in scores.notes


@pytest.mark.parametrize(
    "resave",
    [
        lambda frame, save: save(frame, sep=";", decimal=","),
        lambda frame, save: save(frame, sep="\t", encoding="utf-16"),
        lambda frame, save: save(frame.rename(columns={"id": "ID", "label": "Label"}), encoding="utf-8-sig"),
        lambda frame, save: save("Model A,,,,\n\n" + frame.to_csv(index=False) + ",,,,\n"),
        lambda frame, save: save(frame.sample(frac=1, random_state=0)),
        lambda frame, save: save(frame.drop(columns="prob_no")),
        lambda frame, save: save(frame.assign(label=(frame["label"] == "yes").astype(int))),
        lambda frame, save: save(frame.rename(columns={"group": "Patient"})),
    ],
)
def test_other_ways_to_save_give_the_same_figures(saved, resave):
    clean = histobench.score(saved(predictions(), "clean.csv"))
    other = histobench.score(resave(predictions(), saved))
    assert (other.auroc, other.f1, other.groups) == (clean.auroc, clean.f1, clean.groups)


def test_ids_and_groups_stay_text(saved):
    rows = "007,a,007,1,0\n7,b,7,0,1\nNA,a,NA,1,0\n1e5,b,1e5,0,1\n100000,b,100000,0,1\n"
    assert histobench.score(saved("id,label,group,prob_a,prob_b\n" + rows)).groups == 5


def test_saturated_logits_keep_their_order(saved):
    assert histobench.score(saved("id,label,logit_1\na,0,98\nb,1,99\n")).auroc.value == 1


def test_one_class_is_undefined_with_the_reason(cli, saved):
    file = saved(predictions().assign(label="no"))
    assert cli("score", file, "--json").json["auroc"] == {"value": None, "low": None, "high": None}
    assert "undefined, because every patch is labelled no" in cli("score", file).out


@pytest.mark.parametrize(("rare", "note"), [(["g1"], "Only one group is labelled yes"), (["g1", "g3"], "is rare")])
def test_a_rare_class_widens_the_intervals_and_takes_none_away(saved, rare, note):
    frame = predictions()
    common = histobench.score(saved(frame)).auroc
    scores = histobench.score(saved(frame.assign(label=np.where(frame["group"].isin(rare), "yes", "no"))))
    for found in [*scores.estimates().values(), *scores.per_class_intervals["yes"].values()]:
        assert 0 <= found.low <= found.value <= found.high <= 1 and found.low < found.high
    assert scores.auroc.high - scores.auroc.low > 2 * (common.high - common.low)
    assert note in " ".join(scores.notes)


def test_each_class_and_the_calibration_have_intervals_beside_their_plain_numbers(cli, saved):
    found = cli("score", saved(predictions()), "--json").json
    assert found["per_class_intervals"]["yes"]["auroc"] == found["auroc"]
    for name, rates in found["per_class_intervals"].items():
        for key, rate in rates.items():
            assert rate["low"] < found["per_class"][name][key] == rate["value"] < rate["high"]
    interval = found["calibration_interval"]
    assert interval["low"] < found["calibration_error"] == interval["value"] < interval["high"]
    assert (
        str(histobench.Estimate(**found["per_class_intervals"]["no"]["tpr"])) in cli("score", saved(predictions())).out
    )


@pytest.mark.parametrize("command", ["score", "compare"])
def test_resamples_and_seed_are_accepted_and_said_to_have_no_effect(cli, saved, command):
    files = [saved(predictions(n), f"{n}.csv") for n in range(1 + (command == "compare"))]
    plain, given = (cli(command, *files, *more, "--json").json for more in ([], ["--resamples", "500", "--seed", "0"]))
    assert given["notes"].pop().startswith("--resamples and --seed have no effect")
    assert given == plain


def test_a_clear_difference_in_five_patients_has_no_floor_to_its_p_value(cli, saved):
    files = [saved(predictions(skill=skill, patients=5), f"{skill}.csv") for skill in (6, 0.2, -0.2, -0.6)]
    p_values = [histobench.compare(files[0], other).p_values["auroc"] for other in files[1:]]
    assert p_values[0] > p_values[1] > p_values[2] > 0
    files = [saved(predictions(skill=skill, patients=200), f"{skill}.csv") for skill in (1, 0)]
    assert "< 0.0001" in cli("compare", *files).out


@pytest.mark.parametrize(
    ("frame", "note", "has_interval"),
    [
        (predictions().drop(columns="group"), "No patient or slide is known", True),
        (predictions(patients=12), "Only 12 groups", True),
        (predictions(patients=4), "No intervals: only 4 groups", False),
        (predictions(skill=20), "rests on their number alone", True),
    ],
)
def test_what_limits_an_interval_is_said(saved, frame, note, has_interval):
    scores = histobench.score(saved(frame))
    assert note in " ".join(scores.notes)
    assert (scores.auroc.low is not None) == has_interval


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("", "no predictions"),
        ("x,a,0.5,0.5\nx,b,0.5,0.5", "line 3: the id x is given twice"),
        ("x,a,nan,0.5", "line 2: prob_a is 'nan'"),
        ("x,a,-3,4", "logit_<class>"),
        ("x,a,0.2,0.2", "add up to 0.4"),
        ("x,a,0.5,0.5\ny,c,0.5,0.5", "line 3: the label c"),
    ],
)
def test_bad_predictions_get_one_message(cli, saved, rows, message):
    outcome = cli("score", saved(f"id,label,prob_a,prob_b\n{rows}\n"))
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err and outcome.err.count("\n") == 1


def test_compare_is_paired_whatever_the_row_order(cli, saved):
    a, b = predictions(skill=0.6), predictions(skill=0.5)
    found = cli("compare", saved(a, "a.csv"), saved(b[::-1], "b.csv"), "--json").json
    expected = [roc_auc_score(frame["label"], frame["prob_yes"]) for frame in (a, b)]
    assert found["auroc_difference"]["value"] == pytest.approx(expected[0] - expected[1])
    assert found["auroc_difference"]["low"] > 0 and found["p_values"]["auroc"] < 0.05
    assert found["a"]["auroc"]["low"] < found["b"]["auroc"]["value"]  # unpaired, they could not be told apart


def test_a_model_does_not_differ_from_itself(saved):
    found = histobench.compare(saved(predictions()), saved(predictions()))
    assert (found.auroc_difference, found.p_values["auroc"]) == (histobench.Estimate(0, 0, 0), 1)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (predictions()[1:], "1 id only in A"),
        (predictions().assign(label="no"), "different labels"),
        (predictions().assign(group="one"), "different groups"),
        (predictions()[["id", "label", "prob_yes", "prob_no"]], "`positive`"),
    ],
)
def test_compare_refuses_different_patches(saved, other, message):
    with pytest.raises(InputError, match=message):
        histobench.compare(saved(predictions(), "a.csv"), saved(other, "b.csv"))


@pytest.mark.parametrize("more", [{}, {"slide": np.arange(180) // 3}])
def test_tcga_ids_give_the_patients(saved, more):
    ids = [f"blk-{n}-TCGA-AA-{n // 6:04}-01Z.png" for n in range(180)]
    assert histobench.score(saved(predictions().drop(columns="group").assign(id=ids, **more))).groups == 30


def test_a_patient_typed_in_two_ways_is_one_patient(saved):
    frame = predictions(skill=0.3)
    clean = histobench.score(saved(frame))
    frame.loc[1::2, "group"] = frame["group"].str.upper()
    mixed = histobench.score(saved(frame))
    assert (mixed.groups, mixed.auroc) == (30, clean.auroc)
    assert any("count as one: G0, G1" in note for note in mixed.notes)
