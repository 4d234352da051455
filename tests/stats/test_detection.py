import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, precision_recall_fscore_support

from histobench.stats.detection import Sweep, rates
from histobench.stats.hit_rules import Steps

seeds = st.integers(0, 10**6)
ONCE = np.ones((1, 1))


def sweep_of(scores, hits, labels, images=(1,), cases=None):
    hits = np.array(hits, dtype=int)
    steps = Steps(np.array(scores, dtype=float), hits, 1 - hits, np.arange(len(hits)))
    return Sweep(steps, 0 * hits if cases is None else cases, np.array(labels), np.array(images))


def random_detections(seed):
    """Scores with ties, which are hits, and the number of labels."""
    rng = np.random.default_rng(seed)
    scores = rng.integers(1, 30, 40) / 30
    hits = np.append(rng.random(39) < scores[:39], True)
    return scores, hits, hits.sum() + rng.integers(0, 5)


def test_rates_equal_scikit_learns():
    expected = precision_recall_fscore_support([1] * 5 + [0] * 2 + [1] * 3, [1] * 7 + [0] * 3, average="binary")
    assert list(rates(5, 2, 3).values()) == pytest.approx(expected[:3])


def test_precision_without_detections_is_undefined_and_not_zero():
    figures = rates(0, 0, 3)
    assert np.isnan(figures["precision"])
    assert figures["recall"] == figures["f1"] == 0


@given(seeds)
def test_ap_is_scikit_learns_scaled_by_the_labels_never_found(seed):
    scores, hits, labels = random_detections(seed)
    expected = average_precision_score(hits, scores) * hits.sum() / labels
    assert sweep_of(scores, hits, [labels]).areas(ONCE)["ap"] == pytest.approx(expected)


@given(seeds, st.integers(1, 4))
def test_froc_is_the_mean_of_the_best_sensitivity_at_each_number_of_false_positives(seed, images):
    scores, hits, labels = random_detections(seed)
    points = [((~hits[scores > t]).sum(), hits[scores > t].sum() / labels) for t in [0, *scores]]
    expected = np.mean([max(found for fp, found in points if fp <= most) for most in range(8 * images)])
    assert sweep_of(scores, hits, [labels], [images]).areas(ONCE)["froc"] == pytest.approx(expected)


@given(seeds)
def test_interpolated_ap_is_the_mean_over_101_recalls(seed):
    scores, hits, labels = random_detections(seed)
    points = [(hits[scores >= t].sum(), hits[scores >= t].mean()) for t in scores]
    best = [max((p for tp, p in points if 100 * tp >= recall * labels), default=0) for recall in range(101)]
    assert sweep_of(scores, hits, [labels]).interpolated_ap(ONCE) == pytest.approx(np.mean(best))


@given(seeds)
def test_a_case_drawn_twice_counts_as_two_copies(seed):
    scores, hits, _ = random_detections(seed)
    cases = np.arange(40) % 3
    weighted = sweep_of(scores, hits, [20, 15, 30], [1, 2, 3], cases).areas(np.array([[2.0, 0, 1]]))
    rows = np.concatenate([np.flatnonzero(cases == case) for case in (0, 0, 2)])
    copied = sweep_of(scores[rows], hits[rows], [70], [5]).areas(ONCE)
    np.testing.assert_allclose(list(weighted.values()), list(copied.values()))


@given(seeds, st.sampled_from([None, 0.1, 0.01]), st.sampled_from([0, -3]))
def test_the_best_threshold_gives_the_highest_f1(seed, step, shift):
    scores, hits, labels = random_detections(seed)
    scores = scores + shift

    def f1(threshold):
        return 2 * hits[scores > threshold].sum() / ((scores > threshold).sum() + labels)

    candidates = [-9, *scores] if step is None else np.round(np.arange(-400, 101) * step, 9)
    best = sweep_of(scores, hits, [labels]).best_threshold(step)
    assert f1(best) == max(map(f1, candidates))
    assert step is None or best in candidates


def test_the_best_threshold_is_short_enough_to_type():
    assert sweep_of([0.91234, 0.6789, 0.61234], [1, 1, 0], [2]).best_threshold() == 0.62


def test_a_score_equal_to_the_threshold_is_not_kept():
    assert sweep_of([0.9, 0.5], [1, 1], [2]).counts(0.5).tolist() == [[1, 0, 1]]


def test_froc_counts_a_false_positive_that_a_lower_threshold_takes_back():
    steps = Steps(np.array([4.0, 3, 2, 1]), np.array([0, 1, 0, 0]), np.array([1, 0, -1, 1]), np.arange(4))
    sweep = Sweep(steps, np.zeros(4, dtype=int), np.array([1]), np.array([1]))
    assert sweep.areas(ONCE)["froc"] == 1
