"""Prediction files as other programs write them, and choosing their rows."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score, roc_auc_score

import histobench

rng = np.random.default_rng(0)
TRUTH = (rng.random(60) < 0.3).astype(int)
SCORE = np.clip(rng.normal(0.35 + 0.3 * TRUTH, 0.2), 0.01, 0.99)
IDS = [f"s{n}" for n in range(60)]
NAMED = np.array(["normal", "tumour"])[TRUTH]


def written(tmp_path, columns, name="p.csv"):
    pd.DataFrame(columns).to_csv(tmp_path / name, index=False)
    return tmp_path / name


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"id": IDS, "label": TRUTH, "prob_1": SCORE, "prob_0": 1 - SCORE}, {}),
        ({"id": IDS, "label": TRUTH, "prob_0": 1 - SCORE}, {}),
        ({"id": IDS, "label": TRUTH * 8 + 2, "prob_10": SCORE, "prob_2": 1 - SCORE}, {}),
        ({"y_true": TRUTH, "y_score": SCORE}, {}),
        ({"y_true": TRUTH.astype(float), "y_score": np.log(SCORE / (1 - SCORE))}, {}),
        ({"y_true": TRUTH == 1, "y_pred": SCORE > 0.5, "y_prob": SCORE}, {}),
        ({"slide_id": IDS, "Y": TRUTH * 1.0, "Y_hat": (SCORE > 0.5) * 1.0, "p_0": 1 - SCORE, "p_1": SCORE}, {}),
        ({"label": TRUTH, "probability": SCORE}, {}),
        ({"label": TRUTH, "prob_0": 1 - SCORE, "prob_1": SCORE}, {"columns": {"score": "prob_0"}}),
        ({"label": NAMED, "dx_normal": 1 - SCORE}, {"columns": {"score": "dx_normal"}, "positive": "tumour"}),
        ({"label": NAMED, "probability": SCORE}, {}),
        ({"label": np.array(["normal", "atypical"])[TRUTH], "probability": SCORE}, {"positive": "atypical"}),
        ({"tile": IDS, "dx": NAMED, "out": SCORE}, {"columns": {"id": "tile", "label": "dx", "score": "out"}}),
    ],
)
def test_the_same_predictions_in_any_form_get_the_same_scores(tmp_path, columns, options):
    scores = histobench.score(written(tmp_path, columns), **options)
    assert scores.auroc.value == pytest.approx(roc_auc_score(TRUTH, SCORE))
    assert scores.f1.value == pytest.approx(f1_score(TRUTH, SCORE >= 0.5))


def test_a_run_keeps_the_positive_class_that_it_was_given(tmp_path, write_patches, tiny):
    data = write_patches(tmp_path / "data", classes=("0", "1"))
    run = histobench.train(data, tmp_path / "run", positive="0", epochs=1, **tiny)
    assert run.test.positive == histobench.score(run.path / "predictions" / "test.csv", split="test").positive == "0"


@pytest.mark.parametrize(
    ("columns", "advice"),
    [({"dx": TRUTH, "probability": SCORE}, 'columns={"ROLE"'), ({"label": TRUTH, "out": SCORE}, 'columns={"score"')],
)
def test_an_error_about_columns_shows_the_argument(tmp_path, columns, advice):
    with pytest.raises(histobench.InputError, match=advice):
        histobench.score(written(tmp_path, columns))


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"y_score": 100 * SCORE}, "percentages"),
        ({"pred": SCORE > 0.5, "probability": np.maximum(SCORE, 1 - SCORE)}, "confidence in pred"),
    ],
)
def test_a_score_that_is_no_probability_of_one_class_is_refused(tmp_path, columns, cause):
    with pytest.raises(histobench.InputError, match=cause):
        histobench.score(written(tmp_path, {"label": TRUTH} | columns))


def test_one_positive_patient_gives_no_surer_a_perfect_score_than_two(tmp_path):
    def lowest(labels):
        columns = {"patient": range(5), "label": labels, "prob_1": np.multiply(labels, 0.8) + 0.1}
        return histobench.score(written(tmp_path, columns)).auroc.low

    assert lowest([0, 0, 0, 0, 1]) < lowest([0, 0, 0, 1, 1])


def test_split_chooses_the_rows_of_a_file(tmp_path):
    splits = np.repeat(["train", "Valid", "test"], 20)
    columns = {"id": IDS[:20] * 3, "label": TRUTH, "prob_1": SCORE, "split": splits, "patient": np.arange(60) // 3}
    scores = histobench.score(written(tmp_path, columns), split="val")
    assert scores.n == 20 and scores.auroc.value == pytest.approx(roc_auc_score(TRUTH[20:40], SCORE[20:40]))
    assert "Leakage: 1 group is in both train and val: 6." in scores.notes

    mistyped = written(
        tmp_path, columns | {"split": ["tset", "\N{FULLWIDTH LATIN SMALL LETTER T}est", *splits[2:]], "id": IDS}
    )
    scores = histobench.score(mistyped, split="test")
    assert scores.n == 21 and "Left out: 1 row of the split tset." in scores.notes

    every = written(tmp_path, columns | {"id": IDS})
    assert "several splits" in histobench.score(every).notes[0]
    with pytest.raises(histobench.InputError, match="has no split external"):
        histobench.score(every, split="external")
    own = written(tmp_path, {"id": IDS[20:40], "label": TRUTH[20:40], "prob_1": SCORE[20:40]}, "val.csv")
    assert histobench.compare(every, own, split="val").n == 20
    for refused in (lambda: histobench.score(own, split="test"), lambda: histobench.compare(own, own, split="test")):
        with pytest.raises(histobench.InputError, match="needs a column named split"):
            refused()


def test_a_model_is_set_among_readers_from_the_table_that_predict_writes(tmp_path, cli):
    rows = [(f"{n}.png", "ab"[n % 2], "ab"[n % 2], "ab"[n % 3 % 2], 0.1 + 0.8 * (n % 2)) for n in range(12)]
    votes = "".join(f"{name},{ann},{bo},{cy}\n" for name, ann, bo, cy, _ in rows)
    (tmp_path / "votes.csv").write_text(f"path,Ann,Bo,Cy\n{votes}")
    scores = "".join(f"{name},0,0,32,32,{1 - b},{b}\n" for name, *_, b in rows)
    (tmp_path / "patches.csv").write_text(f"id,minx,miny,width,height,prob_a,prob_b\n{scores}")
    options = ("--readers", "Ann,Bo,Cy", "--predictions", tmp_path / "patches.csv", "--json")
    assert cli("labels", "consensus", tmp_path / "votes.csv", *options).json["model"]["auroc"]["all"]["value"] == 1
    assert "label" in cli("score", tmp_path / "patches.csv").err
