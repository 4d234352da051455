import numpy as np
import pytest
from scipy import stats

from histobench import InputError, score_detections

M = "mitosis"


def counts(result):
    return result.tp, result.fp, result.fn


@pytest.mark.parametrize("rule", ["optimal", "midog", "tupac-paper"])
def test_an_image_with_only_labels_gives_misses_and_with_only_detections_false_positives(made, rule):
    labels = made(("both", 0, 0), ("labelled", 0, 0), ("labelled", 90, 0))
    result = score_detections(made(("both", 1, 1), ("detected", 0, 0)), labels, radius_px=10, rule=rule)
    assert counts(result) == (1, 1, 2)
    per_case = result.table[0].per_case[["case", "tp", "fp", "fn"]].to_numpy().tolist()
    assert per_case == [["both", 1, 0, 0], ["detected", 0, 1, 0], ["labelled", 0, 0, 2]]


def test_a_detector_that_found_nothing_has_no_precision(made, write):
    result = score_detections(write("none.csv", "image,x,y,score\n"), made(("i", 0, 0, M)), radius_px=10)
    assert counts(result) == (0, 0, 1)
    assert (result.precision.value, result.recall.value, result.f1.value) == (None, 0, 0)
    assert result.table[0].ap.value == 0


@pytest.mark.parametrize(("lowest", "noted"), [(0.62, True), (0.02, False)])
def test_detections_that_were_cut_at_a_threshold_get_a_note_on_their_ap(made, write, lowest, noted):
    found = write("found.csv", f"image,x,y,score\ni,0,0,0.9\ni,50,0,{lowest}\n")
    notes = score_detections(found, made(("i", 0, 0, M)), radius_px=10).notes
    assert any("no score below" in note and "AP and FROC are too low" in note for note in notes) == noted


def test_no_image_name_in_common_is_an_error(made):
    with pytest.raises(InputError, match="one has i, the other j"):
        score_detections(made(("j", 0, 0)), made(("i", 0, 0)), radius_px=10)


def test_a_hit_on_a_hard_negative_is_a_false_positive(made):
    labels = made(("i", 0, 0, M), ("i", 90, 0, "hard-negative"))
    assert counts(score_detections(made(("i", 90, 0)), labels, radius_px=10)) == (0, 1, 1)


def test_the_midog_rule_follows_the_order_of_the_label_file(made):
    found, points = made(("i", 10, 0), ("i", -20, 0)), [("i", 0, 0), ("i", 30, 0)]
    results = [score_detections(found, made(*p), radius_px=25, rule="midog") for p in (points, points[::-1])]
    assert [counts(result) for result in results] == [(1, 1, 1), (2, 0, 0)]


@pytest.fixture
def ranked(made):
    """Down by score: a hit, a second detection of that cell, a false positive, a hit. One label is missed."""
    found = made(*(("i", x, 0, M, score) for x, score in [(0, 0.9), (8, 0.8), (500, 0.6), (100, 0.4)]))
    return found, made(*(("i", x, 0, M) for x in (0, 100, 200)), images=[{"image": "i", "mpp": 0.25}])


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, (2, 2, 1)), ({"threshold": 0.4}, (1, 2, 2)), ({"nms_px": 8}, (2, 1, 1)), ({"nms_um": 1.9}, (2, 2, 1))],
)
def test_threshold_and_suppression(ranked, options, expected):
    assert counts(score_detections(*ranked, radius_px=10, **options)) == expected


def test_ap_froc_and_the_best_threshold_do_not_depend_on_the_threshold(ranked):
    (score,) = score_detections(*ranked, radius_px=10, threshold=0.85, rule="midog").table
    assert score.ap.value == pytest.approx((1 + 2 / 4) / 3)
    assert score.froc.value == pytest.approx((2 * 1 / 3 + 6 * 2 / 3) / 8)
    assert score.midog_ap.value == pytest.approx((34 * 1 + 33 * 2 / 4) / 101)
    assert (score.best["f1"], score.best["tuned_on_this_data"]) == (4 / 7, True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": 0.5}, "`threshold` needs scores"),
        ({"nms_px": 5}, "`nms_px` needs scores"),
        ({"threshold": [0.5, 0.6]}, "once or for each"),
        ({"threshold": np.nan}, "Give `threshold` a number"),
        ({"rule": "greedy"}, "The rules are: optimal, midog, tupac-paper"),
    ],
)
def test_options_that_cannot_apply_are_refused(made, options, message):
    with pytest.raises(InputError, match=message):
        score_detections(made(("i", 0, 0)), made(("i", 0, 0)), radius_px=10, **options)


@pytest.fixture
def first_cells(made):
    """A set with the first few cells of each case."""
    return lambda name, sizes: made(
        *((f"P{case}", 100 * n, 0) for case, size in enumerate(sizes) for n in range(size)), name=name
    )


def test_a_difference_is_paired_as_scipy_pairs_it(first_cells):
    rng = np.random.default_rng(0)
    one = rng.integers(2, 20, 60)
    other = one - rng.integers(0, 2, 60)
    models = [first_cells("one", one), first_cells("other", other)]
    result = score_detections(models, first_cells("labels", [20] * 60), radius_px=5)

    def lead(one, other):
        return 2 * one.sum() / (one + 20).sum() - 2 * other.sum() / (other + 20).sum()

    expected = stats.bootstrap([one, other], lead, paired=True, method="percentile", random_state=rng)
    found = result.differences[0].f1_difference
    assert found.value == pytest.approx(lead(one, other))
    assert (found.low, found.high) == pytest.approx(expected.confidence_interval, abs=0.001)


@pytest.mark.parametrize(("second", "winners"), [(9, ["few", "many"]), (4, ["few", "few"])])
def test_whether_the_label_set_changes_the_winner(first_cells, second, winners):
    models = [first_cells("few", [3] * 8), first_cells("many", [10] * 8)]
    result = score_detections(models, [first_cells("A", [3] * 8), first_cells("B", [second] * 8)], radius_px=5)
    assert [winner.detections for winner in result.winners] == [[name] for name in winners]
    assert result.winner_changes == (winners[0] != winners[1])
    f1 = [2 * min(found, true) / (found + true) for found in (3, 10) for true in (3, second)]
    assert [score.f1.value for score in result.table] == pytest.approx(f1)
    assert result.differences[-1].f1_difference.value == pytest.approx((f1[0] - f1[2]) - (f1[1] - f1[3]))


def test_equal_models_have_no_clear_winner(first_cells):
    model = first_cells("model", [3] * 8)
    (winner,) = score_detections([model, model], first_cells("A", [4] * 8), radius_px=5).winners
    assert (winner.detections, winner.clear) == (["model (2)", "model (3)"], False)


def test_a_case_typed_in_two_ways_is_one_case(write):
    labels = write("labels.csv", "image,x,y,case\na,0,0,p1\na,50,0,P1\nb,0,0,P1\nc,0,0,p2\n")
    found = write("found.csv", "image,x,y,case\na,0,0,P1\nb,0,0,p1\nc,90,0,P2\n")
    result = score_detections(found, labels, radius_px=10)
    assert result.table[0].per_case[["case", "tp", "fp", "fn"]].to_numpy().tolist() == [
        ["p1", 2, 0, 1],
        ["p2", 0, 1, 1],
    ]
    assert any("count as one: P1" in note for note in result.notes)
