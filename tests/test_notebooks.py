"""Arrays, DataFrames and our own results give what files give, or a clear error."""

import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.special import softmax
from sklearn.metrics import cohen_kappa_score, roc_auc_score

import histobench as hb
from histobench import Estimate, InputError
from histobench.files.documents import plain
from histobench.files.frames import Frame
from histobench.files.tables import read_own_table, read_table, write_table
from histobench.notes import Alert
from histobench.python_calls import with_argument_names

STORED = Path(__file__).parent / "stored" / "version-1"
(CLASSIFIER,), (DETECTOR,) = STORED.glob("sweep/runs/*/*"), STORED.glob("study/runs/*/fold-1-*")
RNG = np.random.default_rng(0)
LABELS, GROUPS = RNG.integers(0, 2, 120), np.arange(120) // 4
A, B = (1 / (1 + np.exp(0.5 - LABELS - RNG.normal(0, noise, 120))) for noise in (0.7, 2))


def figures(result):
    return {key: value for key, value in plain(result).items() if key != "notes"}


def table(scores):
    return pd.DataFrame({"label": LABELS, "patient": GROUPS, "prob_0": 1 - scores, "prob_1": scores})


def test_every_form_of_predictions_scores_as_the_file_does(tmp_path):
    table(A).to_csv(tmp_path / "a.csv", index=False)
    expected = hb.score(tmp_path / "a.csv")
    assert float(expected.auroc) == pytest.approx(roc_auc_score(LABELS, A))
    forms = [
        hb.score(table(A)),
        hb.score(table(A).to_dict("list")),
        hb.score(table(A).to_dict("records")),
        hb.score(table(A).astype({"label": "category", "patient": float}).set_axis(range(500, 620))),
        hb.score(table(A).astype({"label": "Int64"}).set_index("patient")),
        hb.score(LABELS, A, groups=GROUPS),
        hb.score(LABELS.astype(float).tolist(), A[:, None], groups=pd.Series(GROUPS)),
        hb.score(LABELS, np.column_stack([1 - A, A]), groups=GROUPS),
        hb.score(LABELS, table(A)[["prob_1", "prob_0"]], groups=GROUPS),
    ]
    assert [figures(found) == figures(expected) for found in forms] == [True] * len(forms)


def test_floats_keep_every_digit():
    values = np.array([0.1 + 0.2, np.nextafter(0.3, 0), 5e-324, 1e22, np.float32(0.1), -7.0])
    assert read_table(Frame.of({"x": values}), ["x"]).numbers("x").tolist() == values.tolist()


def test_the_classes_of_columns_are_those_of_scikit_learn_or_are_named():
    names = np.array(["tumour", "fat", "stroma"])[np.arange(120) % 3]
    logits = RNG.normal(size=(120, 3)) + (names[:, None] == np.unique(names))
    expected = roc_auc_score(names, softmax(logits, axis=1), multi_class="ovr")
    assert float(hb.score(names, logits, logits=True).auroc) == pytest.approx(expected)
    turned = hb.score(names, logits[:, ::-1], logits=True, classes=np.unique(names)[::-1])
    assert float(turned.auroc) == pytest.approx(expected)
    for found in (hb.score(LABELS, 1 - A, classes=[1, 0]), hb.score(LABELS, 1 - A, positive=0)):
        assert found.positive == "0" and float(found.auroc) == pytest.approx(roc_auc_score(LABELS, A))
    assert float(hb.score(LABELS == 1, np.column_stack([1 - A, A])).auroc) == pytest.approx(roc_auc_score(LABELS, A))


def test_tensors_may_need_gradients():
    import torch

    logits = torch.tensor(np.column_stack([-A, A]), dtype=torch.bfloat16, requires_grad=True)
    found = hb.score(torch.tensor(LABELS), logits, groups=list(torch.tensor(GROUPS)), logits=True)
    assert found.groups == 30
    assert float(found.auroc) == pytest.approx(roc_auc_score(LABELS, logits[:, 1].detach().float()))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hb.score([0, 1], [-2.0, 3.0]), "logits=True"),
        (lambda: hb.score([0, 1], [0.1, np.nan]), "index 1: probability is empty"),
        (lambda: hb.score(["a", np.nan], [0.1, 0.2]), "index 1: label is empty"),
        (lambda: hb.score([0, 1], [0.1, 0.9], groups=["p", None]), "index 1: group is empty"),
        (lambda: hb.score(np.eye(2), np.eye(2)), "one value for each row"),
        (lambda: hb.score(["a", "b"], np.full((2, 3), 1 / 3)), "`classes`"),
        (lambda: hb.score([0, 1], np.full((2, 2), 0.9)), "add up to 1.8"),
        (lambda: hb.score(A), r"score\(labels, probabilities\)"),
        (lambda: hb.score(table(A), groups=GROUPS), "Only arrays take `groups`"),
        (lambda: hb.score(pd.Series(LABELS), pd.Series(A)[::-1]), "different indexes"),
        (lambda: hb.compare(pd.Series(A), pd.Series(B)[::-1], labels=LABELS), "different indexes"),
        (lambda: hb.compare(A, B), "labels=labels"),
        (lambda: hb.compare_labels(np.ones((2, 5)), np.ones((2, 2)), radius_px=1), "shape"),
        (lambda: hb.compare_labels([[1, np.nan]], [[1, 2]], radius_px=1), "y is empty"),
        (lambda: hb.reader_agreement([1, 0, 1]), "a column for each reader"),
        (lambda: hb.audit_data(np.zeros((2, 8, 8, 3)), labels=[0, 1]), "uint8"),
        (lambda: hb.audit_data(np.zeros((2, 3, 8, 8), np.uint8), labels=[0, 1]), "channels"),
        (lambda: hb.audit_data(np.zeros((2, 8, 8, 3), np.uint8), labels=[0, 1, 1]), "2 patches for 3 labels"),
        (lambda: hb.split_data(table(A), "never-written.csv"), "Leave `out` out"),
    ],
)
def test_what_cannot_be_meant_is_refused(call, message):
    with pytest.raises(ValueError, match=message) as refusal:
        call()
    assert isinstance(refusal.value, InputError)


def test_a_comparison_pairs_rows_by_the_index():
    found = hb.compare(A, B, labels=LABELS, groups=GROUPS)
    assert float(found.auroc_difference) == pytest.approx(roc_auc_score(LABELS, A) - roc_auc_score(LABELS, B))
    assert figures(hb.compare(table(A), table(B).sort_values("prob_1"))) == figures(found)
    assert found.to_frame().loc["auroc", "low"] == found.auroc_difference.low


def test_points_and_votes_in_memory(tmp_path):
    labels = pd.read_csv(STORED / "cells/labels.csv")
    found = labels.assign(x=labels["x"] + RNG.normal(0, 4, len(labels)), score=RNG.random(len(labels)))[::-1]
    found.to_csv(tmp_path / "found.csv", index=False)
    of_files = hb.score_detections(tmp_path / "found.csv", STORED / "cells/labels.csv", radius_px=4)
    of_frames = hb.score_detections(found, labels, radius_px=4)
    assert of_frames.table[0].per_case.equals(of_files.table[0].per_case) and 0 < of_frames.tp < 13
    two = hb.score_detections([np.array([[1.0, 1, 0.9]]), np.empty((0, 2))], [[1, 2], [50, 50]], radius_px=3)
    assert two.to_frame()[["tp", "fn"]].to_numpy().tolist() == [[1, 1], [0, 2]]
    votes = RNG.integers(0, 3, (60, 3)).astype(float)
    votes[:5, 2] = votes[7] = np.nan
    both = ~np.isnan(votes[:, 2])
    for form in (votes, pd.DataFrame(votes), pd.DataFrame(votes, columns=["Ann", "Bo", "Cy"])):
        agreement = hb.reader_agreement(form, groups=np.arange(60) // 6)
        assert float(agreement.pairs[1].cohen_kappa) == pytest.approx(cohen_kappa_score(votes[both, 0], votes[both, 2]))
        assert (agreement.unit, agreement.classes) == ("case", ["0", "1", "2"])


def test_a_consensus_is_a_label_set():
    votes = {"image": "a", "x": [1, 50], "y": [1, 50]}
    votes |= {f"reader_{n}": ["mitosis" if n else "hard-negative", "hard-negative"] for n in range(3)}
    found = hb.score_detections({"image": "a", "x": [1, 50], "y": [1, 50]}, hb.find_consensus(votes), radius_px=2)
    assert (found.tp, found.fp, found.fn) == (1, 1, 0)


def test_a_split_keeps_the_callers_table_and_its_patients_and_copies_together():
    given = table(A).set_axis(range(900, 780, -1)).astype({"label": "category"})
    split = hb.split_data(given)
    pd.testing.assert_frame_equal(split.drop(columns="split"), given)
    assert split.groupby("patient")["split"].nunique().max() == 1 and split["split"].nunique() == 3
    assert sorted(hb.split_data(given, folds=3)["fold"].unique()) == [1, 2, 3]
    pixels = RNG.integers(0, 256, (120, 8, 8, 3), dtype=np.uint8)
    pixels[60:] = pixels[:60, ::-1]
    split = hb.split_data(pixels, labels=LABELS, groups=GROUPS)
    assert split["split"][:60].tolist() == split["split"][60:].tolist() and hb.audit_data(split, pixels=pixels).passed
    halves = np.repeat(["train", "test"], 60)
    assert hb.audit_data(pixels, labels=LABELS, splits=halves).duplicates_across_splits == 60


def test_a_split_in_memory_is_the_split_that_is_written(tmp_path):
    options = {"group_pattern": r"patient-\d+"}
    audit, returned = (hb.split_data(STORED / "patches", out, **options) for out in (tmp_path / "split.csv", None))
    assert returned["split"].tolist() == pd.read_csv(tmp_path / "split.csv")["split"].tolist()
    assert hb.audit_data(returned).splits == audit.splits


def test_a_run_gives_its_predictions_with_the_tables_columns_and_without_pytorch(tmp_path):
    run = hb.open_run(shutil.copytree(CLASSIFIER, tmp_path / "run"))
    pd.read_csv(run.path / "patches.csv").assign(site="007").to_csv(run.path / "patches.csv", index=False)
    assert set(run.predictions()["site"]) == {"007"}
    needing_validation = {"operating_point": None, "calibrated": None}
    assert figures(hb.score(run)) == figures(run.test)
    assert figures(hb.score(run.predictions())) == figures(run.test) | needing_validation
    assert float(hb.compare(run, run.predictions()[::-1]).auroc_difference) == 0
    script = (
        f"import sys, histobench; histobench.open_run({str(run.path)!r}).predictions(); print('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "False\n"


def test_a_run_predicts_and_embeds_images_as_it_did_its_files():
    import torch

    run = hb.open_run(CLASSIFIER)
    stored = run.predictions()
    images = [Image.open(STORED / "patches" / name) for name in stored["id"]]
    state = torch.get_rng_state()
    found = run.predict(images, device="cpu")
    assert torch.equal(state, torch.get_rng_state())
    assert np.allclose(found, stored[found.columns], atol=1e-4)
    assert np.allclose(run.predict(np.asarray(images[3]), device="cpu"), found[3:4], atol=1e-5)
    features = run.embed(np.stack(images), device="cpu")
    weights = run._loaded[None, None].module.get_classifier()
    assert np.allclose(weights(torch.from_numpy(features)).softmax(1).detach(), found, atol=1e-5)
    assert pickle.loads(pickle.dumps(run)) == run


def test_a_detectors_run_stands_for_its_test_detections_and_detects_in_an_array():
    run = hb.open_run(DETECTOR)
    found = hb.score_detections(run, hb.read_labels(STORED / "cells/labels.csv", mpp=0.5), radius_um=run.distance.value)
    assert (found.tp, found.fp, found.fn) == (run.test.tp, run.test.fp, run.test.fn)
    every = run.to_labels(every_score=True).points["score"]
    assert hb.count_cells(run, threshold=0.01).count == (every > 0.01).sum() > hb.count_cells(run).count
    with pytest.raises(InputError, match="is a run"):
        hb.count_cells(DETECTOR)
    name, stored = next(iter(run.predictions().groupby("image")))
    image = np.asarray(Image.open(STORED / "cells" / name))
    columns = ["x", "y", "score"]
    assert np.allclose(run.predict(image, mpp=0.5, device="cpu")[columns], stored[columns], atol=0.1)
    with pytest.raises(InputError, match="`mpp`"):
        run.predict(image)


def test_a_result_is_a_table_with_escaped_text_and_its_notes():
    hostile = "<script>alert(1)</script>"
    scores = hb.score(np.where(LABELS, hostile, "0"), A)
    agreement = hb.reader_agreement({hostile: [1, 0, 1], "Bo": [1, 0, 0]})
    for result in (scores, agreement, hb.read_labels({"image": [hostile], "x": [1], "y": [1]})):
        assert "<script>" not in result._repr_html_() and "&lt;script&gt;" in result._repr_html_()
        assert len(repr(result)) < 300
    assert "No patient or slide is known" in scores._repr_html_()
    assert agreement.to_frame()["low"].dtype == float
    assert "<td>0.000</td>" not in hb.compare(A, 1 - A, labels=LABELS)._repr_html_()
    assert scores.to_frame().loc["f1"].to_dict() == scores.f1.to_dict()


def test_an_estimate_is_a_number():
    estimate = Estimate(0.5, 0.25, 0.75)
    assert (float(estimate), f"{estimate:.1f}", f"{estimate:.0%}") == (0.5, "0.5", "50%")
    assert (f"{estimate}", f"{estimate:>22}") == ("0.500 [0.250, 0.750]", "  0.500 [0.250, 0.750]")
    assert np.isnan(float(Estimate(None)))


def test_a_python_caller_is_told_of_arguments_and_the_command_line_of_flags(cli, tmp_path):
    file = STORED / "cells/labels.csv"
    with pytest.raises(InputError, match="Give one of `radius_px` and `radius_um`"):
        hb.compare_labels(file, file)
    assert "--radius-px and --radius-um" in cli("labels", "compare", file, file).err
    with pytest.raises(InputError, match=r"Pass `read_labels\(mpp=...\)`"):
        hb.compare_labels(file, file, radius_um=1)
    first = hb.score_detections(file, file, radius_px=1, threshold_step=0.1).notes[0]
    assert first.startswith("`threshold_step` has no effect") and isinstance(first, Alert)
    assert pickle.loads(pickle.dumps(hb.score)) is hb.score


@pytest.mark.parametrize(
    ("message", "reworded"),
    [
        ("Lower it (--set lr=1e+29), with a new --out.", "Lower it (lr=1e+29), with a new `out`."),
        ("Pass --column label=NAME.", 'Pass `columns={"label": "NAME"}`.'),
        ("Run `histobench report --out x`, or see --json.", "Run `histobench report --out x`, or see --json."),
        ("a/b --out.png and a --out/b.png", "a/b --out.png and a --out/b.png"),
    ],
)
def test_only_a_flag_that_is_an_argument_is_reworded(message, reworded):
    assert with_argument_names(lambda out, columns: [message])("run", None) == [reworded]


def test_the_users_own_text_is_never_reworded(tmp_path):
    path = tmp_path / "my --split copy.csv"
    with pytest.raises(InputError) as refusal:
        hb.score(path)
    assert str(path) in str(refusal.value)
    rows = pd.DataFrame({"label": ["a --positive b"], "prob_x": [0.5], "prob_y": [0.5]})
    rows.to_csv(tmp_path / "rows.csv")
    for source in (rows, tmp_path / "rows.csv"):
        with pytest.raises(InputError, match="the label a --positive b is"):
            hb.score(source)


def test_crops_without_effect_are_named(tmp_path, caplog):
    hb.write_label_report(hb.reader_agreement([[1, 1], [1, 0], [0, 0]]), tmp_path, crops=3)
    assert "`crops` has no effect" in caplog.text


def test_our_own_tables_come_back_whole_or_are_called_damaged(tmp_path):
    file = tmp_path / "own.csv"
    written = pd.DataFrame({"id": ["007", "NA", "=1+1", "'=x", "'a", "-5"], "x": [*RNG.random(5), np.nan]})
    write_table(file, written)
    pd.testing.assert_frame_equal(
        read_own_table(file, ["id"], numbers="x"), written, check_dtype=False, check_exact=True
    )
    for content in (b"", b"id\n1\n", b"id,x\n1,2,3\n", b"id,x\n1,two\n", b"id,x\n1,2\n3", b"id,x\n\xff,1"):
        file.write_bytes(content)
        with pytest.raises(InputError, match="is damaged"):
            read_own_table(file, ["id", "x"], numbers="x")


@pytest.mark.parametrize(
    "scores",
    [
        pd.DataFrame({1: [0.1, 0.2, 0.8, 0.9], 0: [0.9, 0.8, 0.2, 0.1]}),
        pd.DataFrame([[0.9, 0.1], [0.8, 0.2], [0.2, 0.8], [0.1, 0.9]]).iloc[:, ::-1],
        pd.DataFrame({"prob_0": [0.9, 0.8, 0.2, 0.1]}),
        pd.Series([0.9, 0.8, 0.2, 0.1], name="prob_0"),
        pd.Series([0.1, 0.2, 0.8, 0.9], name="mine"),
    ],
)
def test_a_column_of_scores_is_of_the_class_that_it_names(scores):
    assert hb.score([0, 0, 1, 1], scores).auroc.value == 1


def test_votes_keep_their_index_their_mask_and_their_numbers():
    votes = pd.DataFrame({"A": [0, 1, 0, 1, 0], "B": [0, 1, 1, 1, 0]}, index=[9, 7, 5, 3, 1])
    found = hb.find_consensus(votes.rename_axis("idx"), positive=1, ties=1)
    assert (list(found.readers), found.positive) == (["A", "B"], "1")
    assert votes.assign(label=hb.find_consensus(votes, ties=0).table["label"])["label"].tolist() == list("01010")
    masked = np.ma.array(votes.to_numpy(), mask=np.arange(10).reshape(5, 2) == 5)
    assert (hb.find_consensus(masked).disputed, hb.find_consensus(masked).missing_votes) == (0, 1)
    with pytest.raises(InputError, match="cases already, patient"):
        hb.reader_agreement(votes.assign(patient=1), groups=range(5))
    with pytest.raises(InputError):
        hb.reader_agreement(votes.to_numpy(), readers=[0, 1])


def test_names_of_points_may_be_numbers():
    points = pd.DataFrame({"image": [1, 1, 2], "x": [5, 50, 5], "y": 5, "label": [1, 0, 1], "score": [0.9, 0.4, 0.3]})
    assert hb.read_labels(points, classes={1: "mitosis"}, where={"image": 1}).counts == {"0": 1, "mitosis": 1}
    assert hb.count_cells(points, label=1).count == 2
    assert hb.count_cells(points.assign(label="hard-negative"), label="mitosis").count == 0
    assert any("percentage" in note for note in hb.count_cells(points, label=1, threshold=60).notes)
    assert any("No scan has" in note for note in hb.read_labels(points, mpp=250).notes)
    hb.score_detections([points, points], points, label=1, radius_px=5, threshold=np.array([0.5, 0.2]))
    with pytest.raises(InputError, match="are paths"):
        hb.read_labels(points, images=points)
