import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from histobench import InputError, compare_labels
from histobench.files.documents import plain

M, HN = "mitosis", "hard-negative"


def counts(result):
    return result.agreed, result.only_a, result.only_b


def test_what_the_other_set_calls_each_unmatched_point(made):
    a = made(("i", 0, 0, M), ("i", 100, 0, M), ("i", 110, 0, M), ("j", 0, 0, M), ("i", 300, 0, HN))
    b = made(("i", 3, 4, M), ("i", 1, 1, HN), ("i", 102, 0, HN), ("i", 300, 0, M))
    result = compare_labels(a, b, radius_px=10)
    assert counts(result) == (1, 3, 1)
    assert (result.only_a_in_b, result.only_b_in_a) == ({HN: 1, "unlabelled": 2}, {HN: 1})
    assert result.disagreements.fillna(-1).to_numpy().tolist() == [
        ["i", 100, 0, "A", HN, pytest.approx(np.hypot(97, 4))],
        ["i", 110, 0, "A", "unlabelled", pytest.approx(np.hypot(107, 4))],
        ["i", 300, 0, "B", HN, 190],
        ["j", 0, 0, "A", "unlabelled", -1],
    ]
    assert result.by_radius[["radius_px", "agreed"]].to_numpy().tolist()[:2] == [[2.5, 0], [5, 1]]
    assert result.f1.value == 2 / 6


def test_points_of_different_images_never_match(made):
    a, b = made(("i", 0, 0), ("j", 50, 0)), made(("j", 0, 0), ("i", 50, 0))
    assert counts(compare_labels(a, b, radius_px=10)) == (0, 2, 2)


def test_no_image_name_in_common_is_an_error_with_a_name_from_each(made):
    with pytest.raises(InputError, match=r"no image in common: one has 01\.tif, the other case1\.tif"):
        compare_labels(made(("01.tif", 0, 0)), made(("case1.tif", 0, 0)), radius_px=10)


def test_a_radius_in_micrometres_uses_each_images_mpp(made):
    images = [{"image": "fine", "mpp": 0.25}, {"image": "coarse", "mpp": 0.5}]
    a, b = made(("fine", 0, 0), ("coarse", 0, 0), images=images), made(("fine", 30, 0), ("coarse", 30, 0))
    result = compare_labels(a, b, radius_um=7.5)
    assert result.per_case.set_index("case")["agreed"].to_dict() == {"coarse": 0, "fine": 1}
    with pytest.raises(InputError, match=r"mpp=..."):
        compare_labels(b, b, radius_um=7.5)


def test_sets_that_differ_on_an_images_mpp_are_refused(made):
    a, b = (made(("i", 0, 0), images=[{"image": "i", "mpp": mpp}]) for mpp in (0.25, 0.5))
    with pytest.raises(InputError, match="differ on the mpp of i"):
        compare_labels(a, b, radius_px=5)


@pytest.mark.parametrize("radius", [{}, {"radius_px": 1, "radius_um": 1}, {"radius_px": -1}, {"radius_px": np.nan}])
def test_one_valid_radius_is_needed(made, radius):
    with pytest.raises(InputError, match="`radius_px`"):
        compare_labels(made(("i", 0, 0)), made(("i", 0, 0)), **radius)


def test_any_class_can_be_compared(made):
    a = made(("i", 0, 0, "lymphocyte"), ("i", 50, 0, "tumour"))
    b = made(("i", 0, 0, "Lymphocyte"), ("i", 50, 0, "Lymphocyte"))
    result = compare_labels(a, b, radius_px=5, label="lymphocyte")
    assert (counts(result), result.only_b_in_a) == ((1, 0, 1), {"tumour": 1})
    with pytest.raises(InputError, match="Choose a class with `label`"):
        compare_labels(a, b, radius_px=5)


def test_another_name_for_the_class_never_passes_as_disagreement(made):
    with pytest.raises(InputError, match=r'classes={"NAME": "mitosis"}'):
        compare_labels(made(("i", 0, 0, M)), made(("i", 0, 0, "MF")), radius_px=5)
    result = compare_labels(made(("i", 0, 0, M)), made(("i", 0, 0, M), ("i", 9, 9, "mitossis")), radius_px=5)
    assert any("not counted as mitosis: 1 mitossis" in note for note in result.notes)


def test_common_images_says_what_it_leaves_out(made):
    a, b = made(("i", 0, 0), ("j", 0, 0), name="A"), made(("i", 0, 0), name="B")
    assert counts(compare_labels(a, b, radius_px=5)) == (1, 1, 0)
    result = compare_labels(a, b, radius_px=5, common_images=True)
    assert counts(result) == (1, 0, 0)
    assert "Left out: 1 image that not every set names (j), with 1 point of A." in result.notes


cells = st.lists(
    st.tuples(st.sampled_from("ijklmn"), st.integers(0, 4), st.integers(0, 1), st.sampled_from([M, M, HN, "x"])),
    max_size=30,
).map(lambda points: [*points, ("i", 0, 0, M)])


@settings(max_examples=20)
@given(cells, cells, st.randoms())
def test_the_whole_result_is_the_same_in_any_order(made, a, b, random):
    def result(a, b):
        found = compare_labels(made(*a), made(*b), radius_px=2)
        return plain([found, found.disagreements.to_dict("records")])

    first, second = result(a, b), result(random.sample(a, len(a)), random.sample(b, len(b)))
    for found in (first, second):
        del found[0]["notes"]
        found[1].sort(key=str)
    assert first == second


def test_the_interval_of_f1_is_close_to_scipys_bootstrap_of_many_cases(made):
    rng = np.random.default_rng(0)
    agreed = rng.binomial(20, rng.uniform(0.2, 1, 60))
    images = [{"image": f"{case}-{n}", "case": f"P{case}"} for case in range(60) for n in range(20)]
    a = made(*((image["image"], 0, 0) for image in images), images=images)
    b = made(*((f"{case}-{n}", 0, 0) for case in range(60) for n in range(agreed[case])))
    result = compare_labels(a, b, radius_px=5)

    def f1(hits):
        return 2 * hits.sum() / (hits + 20).sum()

    expected = stats.bootstrap([agreed], f1, method="percentile", random_state=rng).confidence_interval
    assert (result.unit, len(result.per_case), result.f1.value) == ("case", 60, f1(agreed))
    assert (result.f1.low, result.f1.high) == pytest.approx(expected, abs=0.006)


def test_each_cell_gets_its_highest_score_within_the_radius_or_zero(made):
    a, b = made(("i", 0, 0, M), ("i", 100, 0, M)), made(("i", 8, 0, M), ("i", 200, 0, M), ("i", 300, 0, HN))
    model = made(("i", 1, 0, M, 0.5), ("i", 16, 0, M, 0.9), ("i", 200, 10, M, 0.3), ("i", 100, 11, M, 1))
    result = compare_labels(a, b, radius_px=10, detections=[model])
    assert {entry.group: entry.scores.tolist() for entry in result.model_scores} == {
        "agreed": [0.9],
        "only A": [0],
        "only B": [0.3],
        "hard-negative in B": [0],
    }


@pytest.mark.parametrize(
    ("point", "message"),
    [(("1", 0.9), "has no mitosis, only 1"), ((M, -2), "scores below 0"), ((M,), "needs scores")],
)
def test_detections_that_would_give_misleading_scores_are_refused(made, point, message):
    labels = made(("i", 0, 0, M))
    with pytest.raises(InputError, match=message):
        compare_labels(labels, labels, radius_px=5, detections=[made(("i", 0, 0, *point))])


def of_sizes(made, widths, mpp):
    """Both sets find 1 to 3 cells in each 1,000 px of a case's width, and agree only by chance on how many."""
    images = [{"image": f"i{n}", "width": width, "height": 2000, "mpp": mpp} for n, width in enumerate(widths)]
    counts = np.random.default_rng(0).integers(1, 4, (2, len(widths))) * np.nan_to_num(widths, nan=1000) // 1000
    sets = [[(f"i{n}", 20 * k, 0) for n, count in enumerate(own) for k in range(int(count))] for own in counts]
    return compare_labels(*(made(*points, images=images) for points in sets), radius_px=5), counts


def test_counts_of_unequal_areas_are_also_compared_per_2_mm2(made):
    widths = np.array([1000, 16_000] * 10)
    result, counts = of_sizes(made, widths, mpp=0.5)
    a, b = 2 * counts / (widths * 2000 * 0.5**2 / 1e6)
    assert result.per_case["area_mm2"].sum() == pytest.approx(10 * 0.5 + 10 * 8)
    assert result.per_2_mm2["mean_difference"].value == pytest.approx((a - b).mean())
    assert result.per_2_mm2["icc_3_1"].value == pytest.approx(2 * np.cov(a, b)[0, 1] / (a.var(ddof=1) + b.var(ddof=1)))
    assert result.count_agreement["icc_2_1"].value > result.per_2_mm2["icc_2_1"].value + 0.4
    assert "differ in area (0.5 to 8 mm²)" in result.notes[-1]


@pytest.mark.parametrize(
    ("widths", "mpp", "note"),
    [
        ([1000, 4000], None, "the largest has 4 times the pixels of the smallest"),
        ([1000, np.nan], 0.5, "Not every image's area is known"),
        ([1000, 1000], None, "Not every mpp is known"),
    ],
)
def test_unknown_areas_give_a_note_and_no_figures_per_area(made, widths, mpp, note):
    result, _ = of_sizes(made, widths, mpp)
    assert result.to_dict()["per_2_mm2"] is None and note in result.notes[-1]


def test_equal_areas_need_no_note(made):
    result, _ = of_sizes(made, [4000] * 6, mpp=0.5)
    assert result.per_2_mm2 == result.count_agreement and not any("area" in note for note in result.notes)
