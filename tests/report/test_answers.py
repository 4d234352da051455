"""Each page's opening sentences say what its figures show, and no more: for a win, a tie, a loss and few patients."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import cohen_kappa_score, roc_auc_score

import histobench
from histobench import LabelSet
from histobench.leaderboard.gather import folder_to_report
from histobench.leaderboard.ranking import read_leaderboard
from histobench.notes import Alert, Caveat, Remark
from histobench.report import classifier, detection_answers, label_answers, label_tables
from histobench.report.answers import Answer, difference_sentence
from histobench.report.leaderboard_answers import _over_datasets, dataset_answer, leaderboard_answer
from histobench.stats.intervals import Estimate


def predictions(skill, patients=40, seed=0):
    label, rng = np.arange(10 * patients) % 2, np.random.default_rng(seed)
    positive = 1 / (1 + np.exp(-skill * (label - 0.5) - rng.normal(size=len(label))))
    rows = np.arange(len(label))
    return pd.DataFrame({"id": rows, "patient": rows // 10, "label": label, "prob_0": 1 - positive, "prob_1": positive})


def auroc(frame):
    return roc_auc_score(frame["label"], frame["prob_1"])


@pytest.mark.parametrize(
    ("skill", "patients", "claim"),
    [
        (2, 40, "which is better than chance"),
        (0, 40, "which was not told apart from chance"),
        (-2, 40, "which is worse than chance"),
        (2, 3, "with no interval, so it cannot be told from chance"),
    ],
)
def test_a_classifier_against_chance(skill, patients, claim):
    frame = predictions(skill, patients)
    sentence = classifier.finding(histobench.score(frame))
    assert sentence.startswith(f"AUROC is {auroc(frame):.3f}") and claim in sentence
    assert ("95% interval" in sentence) == (patients > 3)


@pytest.fixture
def board_of(tmp_path_factory):
    def read(**frames):
        return read_leaderboard(folder_to_report([frames], out=tmp_path_factory.mktemp("board"))[0])

    return read


def opening(board):
    return leaderboard_answer(board, [dataset_answer(one, "patient") for one in board.datasets])


def test_a_leaderboard_names_a_winner_only_if_it_beats_every_other_model(board_of):
    good, close, poor = predictions(2), predictions(2, seed=1), predictions(0.5, seed=2)
    won, tied = board_of(poor=poor, good=good), board_of(poor=poor, good=good, close=close)
    assert opening(won).subject.startswith("2 models were compared on 400 patches from 40 patients")
    assert opening(won).finding.startswith(
        f"“good” has the highest AUROC, {auroc(good):.3f}, and is better than “poor” by "
        f"{auroc(good) - auroc(poor):.3f} (95% interval 0."
    )
    first, second = ("good", "close") if auroc(good) > auroc(close) else ("close", "good")
    finding, p = opening(tied).finding, tied.datasets[0].standings[1].p_holm
    assert finding.startswith(f"“{first}” has the highest AUROC") and f"not told apart from “{second}”" in finding
    assert f"its lead is {abs(auroc(good) - auroc(close)):.3f} (95% interval -0." in finding
    assert finding.endswith(f"Holm-corrected p = {p:.4f}). “poor” is worse.") and "better" not in finding

    few = board_of(poor=predictions(0, 3), good=predictions(3, 3))
    assert opening(few).finding.endswith("but its lead over “poor” cannot be tested with fewer than 5 patients.")
    assert opening(few).caveat.startswith("No intervals: only 3")

    assert _over_datasets([board.datasets[0] for board in (won, tied, few)]) == (
        f"“good” is best on “Predictions”, with a lead of {auroc(good) - auroc(poor):.3f} in AUROC. "
        f"On “Predictions”, “{first}” was not told apart from “{second}”, and “poor” is worse. "
        "On “Predictions”, no difference can be tested."
    )


@given(st.floats(-0.5, 0.5), st.floats(0.001, 0.3), st.floats(0, 1))
def test_a_difference_is_claimed_only_if_its_interval_and_its_test_agree(value, half, p):
    sentence = difference_sentence("a", "b", "F1", Estimate(value, value - half, value + half), p)
    assert ("a higher" in sentence) == (value - half > 0 and p < 0.05)
    assert ("a lower" in sentence) == (value + half < 0 and p < 0.05)
    assert ("not told apart" in sentence) != (" has a " in sentence)


def cells(name, places):
    """`places` gives each image's cells, as numbers that stand for positions far apart."""
    rows = [{"image": f"c{case}", "x": 50 * x, "y": 0, "label": "mitosis"} for case, own in places.items() for x in own]
    return LabelSet.build(rows, [{"image": f"c{case}", "case": f"c{case}"} for case in places], name=name)


def drawn(name, among, share, cases=30, seed=0):
    rng = np.random.default_rng(seed)
    return cells(name, {case: [x for x in among if rng.random() < share] for case in range(cases)})


def scored(models, truths):
    return histobench.score_detections(models, truths, radius_px=5)


def test_two_detectors_on_one_label_set():
    truth, good, poor = drawn("truth", range(10), 1), drawn("good", range(10), 0.9), drawn("poor", range(10), 0.4)
    f1 = {one.name: 2 * len(one.points) / (len(one.points) + 300) for one in (good, poor)}
    for models in ([good, poor], [poor, good]):
        assert detection_answers.finding(scored(models, truth)).startswith(
            f"“good” has a higher F1 than “poor”, by {f1['good'] - f1['poor']:.3f} (95% interval 0."
        )
    assert "were not told apart" in detection_answers.finding(scored([good, drawn("b", range(10), 0.9, seed=1)], truth))
    few = [drawn(name, range(10), share, cases=3) for name, share in (("good", 0.9), ("poor", 0.4), ("truth", 1))]
    assert "cannot be tested with fewer than 5 cases" in detection_answers.finding(scored(few[:2], few[2]))
    assert detection_answers.finding(scored(poor, truth)).startswith(
        f"It found {len(poor.points)} of 300 labelled cells, with 0 false positives: F1 is {f1['poor']:.3f} (95%"
    )


def test_the_winner_is_said_to_change_only_if_each_winner_has_a_tested_lead():
    left, right = drawn("left", range(10), 1), drawn("right", range(5, 15), 1)
    models = [drawn("m", range(10), 0.8), drawn("n", range(5, 15), 0.8, seed=1)]
    assert detection_answers.finding(scored(models, [left, right])).startswith(
        "The winner changes with the labels: “m” is ahead under “left”"
    )

    # Each model is ahead by one cell under one label set.
    m, n = drawn("m", range(5, 10), 0.8), drawn("n", range(5, 10), 0.8)
    m, n = (
        LabelSet.build(pd.concat([one.points, cells("", {case: [x]}).points]), one.images.reset_index(), name=one.name)
        for one, case, x in ((m, 0, 0), (n, 1, 14))
    )
    result = scored([m, n], [left, right])
    finding, p = detection_answers.finding(result), result.differences[-1].f1_p_value
    assert result.winner_changes and p > 0.05
    assert finding.startswith("No model was shown to be best under any label set")
    assert finding.endswith(f"but that may be chance (p = {p:.4f}).") and "winner changes" not in finding
    assert "may be chance" in label_tables.verdict(result)[-1]

    always = scored([drawn("poor", range(5, 10), 0.2), drawn("good", range(5, 10), 0.9)], [left, right])
    assert detection_answers.finding(always).startswith("“good” has the highest F1 under every label set.")
    few = [drawn(name, among, 0.8, cases=3) for name, among in zip("mnlr", [range(9), range(5, 15)] * 2, strict=True)]
    assert detection_answers.finding(scored(few[:2], few[2:])) == (
        "Which model is best cannot be tested with fewer than 5 cases."
    )
    assert "The labels change it by" in detection_answers.finding(scored(models[0], [right, left]))


def test_a_label_comparison_names_its_worst_cases():
    a = cells("a", {1: [0], 2: range(6), 3: range(3), 4: [0], 5: [0, 1]})
    answer = label_answers.comparison_answer(
        histobench.compare_labels(a, cells("b", {1: [0], 2: [0], 3: [0, 9], 4: [0, 7], 5: [8]}), radius_px=5)
    )
    assert answer.subject == "The mitosis labels of “a” and “b” were matched on 5 images of 5 cases."
    assert answer.finding.startswith("They share 4 cells, with 9 only in the first and 3 only in the second: F1 is 0.4")
    assert answer.finding.endswith("They differ most in cases c2, c3 and c5, with 11 of the 12 disputed cells.")
    assert answer.caveat.startswith("Only 5 cases")
    assert "differ most" not in label_answers.comparison_answer(histobench.compare_labels(a, a, radius_px=5)).finding


def test_tupac16_differs_most_in_cases_04_21_and_18(real_data):
    names = ("TUPAC_stitched.sqlite", "TUPAC_alternativeLabels_augmented_training.sqlite")
    sets = [histobench.read_labels(real_data / "tupac16" / name, case_pattern=r"^\d+") for name in names]
    finding = label_answers.comparison_answer(histobench.compare_labels(*sets, radius_px=25)).finding
    assert finding.endswith("They differ most in cases 04, 21 and 18, with 418 of the 1,073 disputed cells.")


@pytest.mark.parametrize(
    ("same", "n", "claim"),
    [(0.9, 200, "better than"), (0.5, 200, "not told apart from"), (0.1, 200, "worse than"), (1, 4, "no interval")],
)
def test_readers_against_chance(same, n, claim):
    first = np.arange(n) % 2
    second = np.where(np.random.default_rng(0).random(n) < same, first, 1 - first)
    finding = label_answers.agreement_answer(histobench.reader_agreement(np.column_stack([first, second]))).finding
    assert finding.startswith(f"Cohen's kappa is {cohen_kappa_score(first, second):.3f}") and claim in finding


def test_counts_give_the_total_the_highest_and_the_scores():
    answer = label_answers.count_answer(histobench.count_cells(cells("a", {1: range(3), 2: range(20), 3: range(7)})))
    assert answer.finding == (
        "The count is 30 in all, and highest on c2, with 20. The score is 1 for 2 images and 3 for 1 image."
    )
    assert "is unknown, with no mpp" in answer.caveat


def test_the_caveat_is_the_weightiest_note_and_no_note_is_lost():
    notes = [Remark("remark"), "warning", Caveat("caveat"), Alert("alert")]
    for n, caveat in [(4, "alert"), (3, "caveat"), (2, "limit")]:
        answer = Answer("", "", notes[:n], limit="limit")
        assert answer.caveat == caveat
        assert sorted([caveat, *answer.other_warnings, *answer.remarks]) == sorted([*notes[:n], "limit"])
