"""Each rule, solved for all thresholds at once, against its definition run anew at each threshold."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from histobench.stats.hit_rules import RULES, box_overlap

points = st.lists(st.tuples(st.integers(0, 9), st.integers(0, 5)), max_size=10).map(
    lambda rows: np.array(rows, dtype=float).reshape(-1, 2)
)


def optimal(labels, found, radius):
    near = cdist(labels, found) <= radius
    tp = near[linear_sum_assignment(near, maximize=True)].sum()
    return tp, len(found) - tp


def midog(labels, found, radius):
    unused = found.tolist()
    for label in labels:
        nearest = min(unused, key=lambda point: math.dist(point, label), default=None)
        if nearest is not None and math.dist(nearest, label) <= radius:
            unused.remove(nearest)
    return len(found) - len(unused), len(unused)


def tupac_paper(labels, found, radius):
    both = np.concatenate([labels, found])
    hit = np.zeros(len(both), dtype=bool)
    for disc in cdist(both, both) <= radius:
        if disc[: len(labels)].any() and disc[len(labels) :].any():
            hit |= disc
    return hit[: len(labels)].sum(), (~hit[len(labels) :]).sum()


def counts(steps, threshold):
    return steps.tp[steps.score > threshold].sum(), steps.fp[steps.score > threshold].sum()


@pytest.mark.parametrize(("rule", "definition"), [("optimal", optimal), ("midog", midog), ("tupac-paper", tupac_paper)])
@settings(max_examples=150)
@given(labels=points, found=points, radius=st.integers(0, 4), seed=st.integers(0, 1000))
def test_a_rule_equals_its_definition_at_every_threshold(rule, definition, labels, found, radius, seed):
    scores = np.random.default_rng(seed).integers(1, 6, len(found)).astype(float)
    steps = RULES[rule](labels, found, scores, radius)
    for threshold in range(6):
        assert counts(steps, threshold) == definition(labels, found[scores > threshold], radius)


@pytest.mark.parametrize(
    ("labels", "found", "expected"),
    [
        ([0], [5, 10], ["1/1/0", "1/1/0", "1/0/0"]),
        ([0, 40], [20], ["1/0/1", "1/0/1", "2/0/0"]),
        ([0], [20, 40], ["1/1/0", "1/1/0", "1/0/0"]),
        ([0, 30], [10, -20], ["2/0/0", "1/1/1", "2/0/0"]),
        ([30, 0], [10, -20], ["2/0/0", "2/0/0", "2/0/0"]),
    ],
)
def test_points_on_a_line_tell_the_rules_apart(labels, found, expected):
    a, b = (np.column_stack([xs, np.zeros(len(xs))]) for xs in (labels, found))
    results = [counts(RULES[n](a, b, np.ones(len(b)), 25), 0) for n in ("optimal", "midog", "tupac-paper")]
    assert [f"{tp}/{fp}/{len(a) - tp}" for tp, fp in results] == expected


@given(st.integers(0, 10**6))
def test_box_overlap_equals_cocos_greedy_rule(seed):
    rng = np.random.default_rng(seed)
    labels, found, scores = rng.uniform(0, 20, (8, 2)), rng.uniform(0, 20, (12, 2)), rng.random(12)

    def iou(one, other):
        shared = np.maximum(0, np.minimum(one, other) + 15 - np.maximum(one, other)).prod()
        return shared / (2 * 15**2 - shared)

    free, expected = labels.tolist(), np.zeros(12)
    for index in np.argsort(-scores):
        best = max(free, key=lambda label: iou(label, found[index]), default=None)
        if best is not None and iou(best, found[index]) >= 0.5:
            free.remove(best)
            expected[index] = 1
    assert box_overlap(labels, found, scores, 15).tp.tolist() == expected.tolist()
