"""What a leaderboard says of an external set, for made-up predictions whose truth is known."""

import numpy as np
import pytest
from scipy import special, stats

from histobench import write_report
from histobench.leaderboard.entries import ExternalEntry, Manifest, update_manifest
from histobench.leaderboard.imported import Reference, paired
from histobench.leaderboard.ranking import read_leaderboard
from histobench.runs.folder import RunFolder
from histobench.runs.predictions import Predictions
from histobench.stats.classification import mean_auroc
from histobench.stats.intervals import share, unpaired_difference


def made_up(skill, patients, rng):
    """Ten patches a patient. A patient's effect on each class is as large as the noise."""
    groups, labels = np.repeat(np.arange(patients), 10), np.arange(10 * patients) % 2
    scores = skill * labels + rng.normal(size=(patients, 2))[groups, labels] + rng.normal(size=len(labels))
    probabilities = special.expit(np.column_stack([-scores, scores]))
    return Predictions(np.arange(len(labels)).astype(str), labels, probabilities, ("a", "b"), groups.astype(str))


def leaderboard(root, skills, patients=60):
    """`skills` gives each model's inside and outside."""
    rng, entries = np.random.default_rng(0), []
    for name, (inside, outside) in skills.items():
        for folder, found in ((f"{name}/out", made_up(outside, patients, rng)), (name, made_up(inside, 60, rng))):
            imported = paired(name, "a file", found, Reference.of_file("here", found, None))
            imported.store(RunFolder(root / folder))
        entries.append(imported.entry("here", 0, name))
    there = ExternalEntry("here", "there", "", "out", "test", ["a", "b"], {}, [])
    update_manifest(root, lambda _: Manifest(entries, [there]))
    return read_leaderboard(root)


@pytest.mark.parametrize(
    ("skills", "patients", "falls", "ranking", "words"),
    [
        ({"A": (4, 4), "B": (1, 1)}, 60, ["not told apart"] * 2, "holds", "no model's AUROC is shown to fall"),
        (
            {"A": (4, 0), "B": (1.5, 4)},
            60,
            ["falls", "rises"],
            "reversed",
            "“A” is better than “B” on “here”, and worse",
        ),
        ({"A": (4, 0.2), "B": (2, 0.5)}, 60, ["falls"] * 2, "not confirmed", "falls for 2 of 2 models: for “A”"),
        ({"A": (2, 4), "B": (2, 4)}, 60, ["rises"] * 2, "no ranking", "no two models are told apart on “here”"),
        ({"A": (4, 0), "B": (1, 4)}, 4, ["not testable"] * 2, "not testable", "cannot be tested"),
    ],
)
def test_the_conclusion_says_what_the_tests_show(tmp_path, skills, patients, falls, ranking, words):
    (found,) = leaderboard(tmp_path, skills, patients).external
    assert ([fall.verdict for fall in found.falls], found.ranking) == (falls, ranking) and words in found.conclusion
    if falls[0] == "falls":
        assert f"by {found.falls[0].fall}" in found.conclusion and found.falls[0].fall.low > 0


def test_a_large_fall_that_few_patients_cannot_show_is_still_named(tmp_path):
    board = leaderboard(tmp_path, {"A": (2, 1)}, 8)
    (fall,) = board.external[0].falls
    assert fall.verdict == "not told apart" and fall.fall.value > 0.05
    figures = f"goes from {fall.internal:.3f} to {fall.external:.3f}"
    assert figures in board.external[0].conclusion and figures in write_report(tmp_path).page.read_text()


def test_the_interval_of_a_fall_covers_the_true_one():
    rng, truth, covered = np.random.default_rng(0), stats.norm.cdf(2.5 / 2) - stats.norm.cdf(1 / 2), []
    for _ in range(200):
        sides = made_up(2.5, 40, rng), made_up(1, 15, rng)
        figures = ([mean_auroc(side.labels, side.probabilities, side.group_indices())] for side in sides)
        fall = unpaired_difference(*figures).estimate()
        covered.append(fall.low <= truth <= fall.high)
    assert 0.94 <= np.mean(covered) < 1, np.mean(covered)


def test_a_perfect_score_on_a_few_patients_is_no_proof_of_a_rise():
    inside, outside = share(np.tile([8, 9], 100), np.full(200, 10)), share(np.ones(6), np.ones(6))
    assert outside.estimate().low < inside.value < outside.value
    assert unpaired_difference([inside], [outside]).p_value() > 0.05


def test_enough_patients_is_answered_where_models_are_not_told_apart(tmp_path):
    (board,) = leaderboard(tmp_path, {"A": (2.2, 2), "B": (2, 2), "C": (0, 2)}).datasets
    best, close, poor = board.standings
    assert (close.verdict, poor.verdict, poor.power.patients_needed) == ("not told apart", "worse", None)
    error = (best.figure("auroc") - close.figure("auroc")).variance ** 0.5
    z = stats.norm.ppf(1 - 0.025 / 3) + stats.norm.ppf(0.8)  # there are three pairs
    assert close.power.smallest_difference == pytest.approx(z * error, rel=0.1)
    assert close.power.patients_needed == pytest.approx(60 * (z * error / float(close.versus_best)) ** 2, rel=0.1)
    assert board.notes[0].startswith(f"“{best.arm}” against “{close.arm}”: These 60 patients would show")
