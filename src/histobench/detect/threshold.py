"""Choose the score above which a detection counts. Imports no PyTorch."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from histobench.detect.config import DetectorConfig
from histobench.labels.alignment import positions
from histobench.labels.model import LabelSet
from histobench.stats.detection import Sweep
from histobench.stats.hit_rules import Steps, box_overlap, optimal


def best_threshold(found: LabelSet, cells: LabelSet, config: DetectorConfig) -> tuple[float, float]:
    """Return the multiple of 0.01 with the highest F1, and that F1. Of several that tie, the middle one is taken.

    With few cells, F1 jumps about as the threshold moves. `threshold_smoothing` lets a detection near the
    threshold count in part, over that many logits, so that one lucky cell does not decide.
    """
    distance, scores = config.distance, found.points["score"].to_numpy()
    steps = optimal(positions(cells, distance.unit), positions(found, distance.unit), scores, distance.value)
    low, high = config.threshold_range
    choices = np.unique(np.clip(np.arange(100) / 100, low, high))

    def f1(threshold: float, smoothing: float) -> float:
        share = steps.score > threshold
        if smoothing:
            share = special.expit(
                (special.logit(steps.score.clip(1e-9, 1 - 1e-9)) - special.logit(threshold)) / smoothing
            )
        return float(2 * (share @ steps.tp) / (share.sum() + len(cells.points)))

    values = np.array([f1(choice, config.threshold_smoothing) for choice in choices])
    best = choices[values == values.max()]
    return float(best[len(best) // 2]), f1(best[len(best) // 2], 0)


def best_thresholds(
    found: LabelSet, cells: LabelSet, classes: Sequence[str], config: DetectorConfig
) -> dict[str, float]:
    """Return the best threshold of each class. A detection can hit only a cell of the class that it names."""
    thresholds = {}
    for name in classes:
        own_found, own_cells = (points.select(points.points["label"] == name) for points in (found, cells))
        thresholds[name] = best_threshold(own_found, own_cells, config)[0]
    return thresholds


def box_ap(found: LabelSet, cells: LabelSet, side_px: float) -> float:
    """Average precision at an IoU of 0.5, with a square of this many level-0 pixels on every point."""
    steps: Steps = box_overlap(
        positions(cells, "px"), positions(found, "px"), found.points["score"].to_numpy(), side_px
    )
    one_case = np.zeros(len(found.points) + len(cells.points), dtype=np.intp)
    sweep = Sweep(steps, one_case, np.array([len(cells.points)]), np.array([len(cells.images)]))
    return float(sweep.interpolated_ap(np.ones((1, 1)))[0])
