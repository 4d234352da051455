"""The named rules that decide which detections are hits, each solved for every threshold at once."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from histobench.stats.assignment import Indices, assign
from histobench.stats.intervals import Floats
from histobench.stats.matching import SLACK, highest_nearby, near_pairs, ranks


@dataclass(frozen=True)
class Steps:
    """How the counts change as the threshold falls: once it is below `score[k]`, by `tp[k]` and `fp[k]`.

    `point[k]` is the point that causes the change, as an index into the detections followed by the labels.
    """

    score: Floats
    tp: Indices
    fp: Indices
    point: Indices


def _one_step_each(scores: Floats, gainers: Indices | list[int]) -> Steps:
    tp = np.zeros(len(scores), dtype=np.intp)
    tp[gainers] = 1
    return Steps(scores, tp, 1 - tp, np.arange(len(scores)))


def optimal(labels: Floats, found: Floats, scores: Floats, radius: float) -> Steps:
    """Count as hits the detections of the largest one-to-one matching.

    The largest matching that prefers high scores is also the largest among the detections above any
    threshold, because the sets of detections that can be matched form a matroid.
    """
    near = near_pairs(labels, found, radius)
    return _one_step_each(scores, near.b[assign(near.a, near.b, ranks(found, scores)[near.b].astype(float))])


def midog(labels: Floats, found: Floats, scores: Floats, radius: float) -> Steps:
    """Apply MIDOG's rule: each label, in order, takes its nearest unused detection (of equals, the first given)."""
    near = near_pairs(labels, found, radius)
    near = near[np.argsort(near.a)]
    suitors = defaultdict(list)
    for label, detection, distance in zip(near.a.data, near.b.data, near.distance.tolist(), strict=True):
        suitors[detection].append((label, distance))
    held: dict[int, tuple[float, int]] = {}

    def offer(detection: int) -> bool:
        """Add a detection, and return whether that gains a hit.

        The first label that prefers it takes it, and that label's earlier detection is offered to later labels.
        """
        while True:
            keen = (s for s in suitors[detection] if (s[1], detection) < held.get(s[0], (np.inf, 0)))
            label, distance = next(keen, (-1, 0.0))
            if label < 0:
                return False
            released, held[label] = held.get(label), (distance, detection)
            if released is None:
                return True
            detection = released[1]

    return _one_step_each(scores, [d for d in np.argsort(ranks(found, scores)).tolist() if offer(d)])


def tupac_paper(labels: Floats, found: Floats, scores: Floats, radius: float) -> Steps:
    """Apply the TUPAC16 paper's rule: every point is hit in a disc that holds both a label and a detection.

    The discs lie round every label and every detection.
    """
    points = np.concatenate([found, labels])
    present = np.concatenate([scores, np.full(len(labels), np.inf)])
    near_label = highest_nearby(found, labels, np.zeros(len(labels)), radius) == 0
    mixed = np.concatenate([np.where(near_label, scores, -np.inf), highest_nearby(labels, found, scores, radius)])
    hit_below = np.minimum(present, highest_nearby(points, points, mixed, radius))
    hit = np.flatnonzero(np.isfinite(hit_below))
    is_label = (hit >= len(found)).astype(np.intp)
    ones = np.ones(len(found), dtype=np.intp)
    return Steps(
        score=np.concatenate([scores, hit_below[hit]]),
        tp=np.concatenate([0 * ones, is_label]),
        fp=np.concatenate([ones, is_label - 1]),
        point=np.concatenate([np.arange(len(found)), hit]),
    )


def box_overlap(labels: Floats, found: Floats, scores: Floats, side: float) -> Steps:
    """Apply COCO's rule to squares: from the highest score down, a detection takes the free label of highest IoU.

    The IoU must be at least 0.5.
    """
    near = near_pairs(labels, found, side / 3)  # no two squares further apart than this reach 0.5
    shared = (side - np.abs(labels[near.a, :2] - found[near.b, :2])).prod(axis=1)
    iou = shared / (2 * side**2 - shared)
    order = np.lexsort((near.a, -iou, ranks(found, scores)[near.b]))
    near = near[order[iou[order] >= 0.5 - SLACK]]
    taken, gainers = set(), set()
    for label, detection in zip(near.a.data, near.b.data, strict=True):
        if label not in taken and detection not in gainers:
            taken.add(label)
            gainers.add(detection)
    return _one_step_each(scores, list(gainers))


RULES: dict[str, Callable[[Floats, Floats, Floats, float], Steps]] = {
    "optimal": optimal,
    "midog": midog,
    "tupac-paper": tupac_paper,
}
