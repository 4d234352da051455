"""The results of a detector's finished run, for Python callers. Everything comes from the files in its folder."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from histobench.cohort.splits import split_key
from histobench.errors import InputError, listing
from histobench.files.documents import read_yaml
from histobench.files.tables import read_own_table
from histobench.labels.alignment import Distance, positions
from histobench.labels.cross_table import DetectionScores, score_detections
from histobench.labels.model import LabelSet
from histobench.results import Result
from histobench.runs.folder import RunFolder
from histobench.stats.matching import highest_nearby, match_points

MISTAKES_SHOWN = 18


def stored_points(file: Path, images: pd.DataFrame, name: str) -> LabelSet:
    """Read the points, perhaps none, that histobench wrote for exactly these images."""
    points = read_own_table(file, ["image", "x", "y", "label"], numbers="x|y|score")
    return LabelSet.build(points, images, name=name).on_images(images["image"])


def stored_images(file: Path) -> pd.DataFrame:
    return read_own_table(file, ["image", "case", "split"], numbers="mpp|width|height").assign(case_chosen=True)


def scored(found: Any, truth: Any, distance: Distance, **options: Any) -> DetectionScores:
    """Call `score_detections` with `distance` as the radius."""
    options[f"radius_{distance.unit}"] = distance.value
    return score_detections(found, truth, **options)


@dataclass(frozen=True)
class DetectorResult(Result, keys="run=path report threshold test **scores", rows="split=_scores"):
    """A detector's finished run: its threshold, detections and scores."""

    path: Path

    @cached_property
    def record(self) -> dict[str, Any]:
        return RunFolder(self.path).record()

    @property
    def threshold(self) -> float:
        return self.record["threshold"]

    @cached_property
    def distance(self) -> Distance:
        return Distance.parse(read_yaml(RunFolder(self.path).config_file)["radius"])

    @cached_property
    def images(self) -> pd.DataFrame:
        return stored_images(RunFolder(self.path).images_file)

    def cells(self, split: str) -> LabelSet:
        labels = stored_points(RunFolder(self.path).labels_file, self.images[self.images["split"] == split], "labels")
        return labels.select(labels.points["label"] == self.record["label"])

    def detections(self, split: str) -> LabelSet:
        """Return a split's stored detections, including those below the threshold."""
        file = RunFolder(self.path).predictions_file(split)
        return stored_points(file, self.images[self.images["split"] == split], "detections")

    def predictions(self, split: str | None = None, *, threshold: float | None = None) -> pd.DataFrame:
        """Return a row for each detection: `image`, `x`, `y`, `label`, `score`, and its image's `case` and `mpp`.

        Args:
            split: "test" or "val". By default test, or else val.
            threshold: Keep the scores above this. By default, the run's own. With 0, all that were stored are kept.

        Example:
            >>> run = open_run("runs/detector")
            >>> bool(run.predictions("val")["score"].min() > run.threshold)
            True
        """
        split, stored = split_key(split or self.main_split), RunFolder(self.path).scored_splits()
        if split not in stored:
            raise InputError(f"{self.path} has no {split} detections. It has: {listing(stored)}.")
        found = self.detections(split)
        points = found.points[found.points["score"] > (self.threshold if threshold is None else threshold)]
        return points.join(found.images[["case", "mpp"]], on="image").reset_index(drop=True)

    def to_labels(self, *, every_score: bool = False) -> LabelSet:
        """Return the test detections, or else val's. Whatever they are compared with leaves the other images out.

        Args:
            every_score: Keep those below the run's threshold too.
        """
        found = self.detections(self.main_split)
        others = tuple(name for name in self.images["image"] if name not in found.images.index)
        note = f"These are its detections on the {self.main_split} images. Its threshold is {self.threshold:g}."
        found = replace(found, name=self.path.resolve().name, excluded_images=others).noting(note)
        return found if every_score else found.select(found.points["score"] > self.threshold)

    @cached_property
    def scores(self) -> dict[str, DetectionScores]:
        options = {"threshold": self.threshold, "label": self.record["label"]}
        splits = RunFolder(self.path).scored_splits()
        found = {split: scored(self.detections(split), self.cells(split), self.distance, **options) for split in splits}
        optimistic = "The threshold was chosen on these cases, so these figures are optimistic."
        return found | {"val": replace(found["val"], notes=[optimistic, *found["val"].notes])}

    @property
    def test(self) -> DetectionScores | None:
        return self.scores.get("test")

    @property
    def val(self) -> DetectionScores:
        return self.scores["val"]

    @property
    def main_split(self) -> str:
        return "test" if self.test else "val"

    @property
    def report(self) -> Path:
        return RunFolder(self.path).report_file

    def mistakes(self) -> pd.DataFrame:
        """Return the false positives with the highest scores, and the missed cells with the lowest."""
        every, cells, distance = self.detections(self.main_split), self.cells(self.main_split), self.distance
        scores, truth = every.points["score"].to_numpy(), positions(cells, distance.unit)
        found = every.select(scores > self.threshold)
        pairs = match_points(truth, positions(found, distance.unit), distance.value)
        nearby = np.maximum(highest_nearby(truth, positions(every, distance.unit), scores, distance.value), 0)
        false = found.points.drop(index=pairs.b).nlargest(MISTAKES_SHOWN, "score").assign(kind="false positive")
        missed = cells.points.assign(score=nearby, kind="missed").drop(index=pairs.a).nsmallest(MISTAKES_SHOWN, "score")
        return pd.concat([false, missed], ignore_index=True)

    @property
    def _scores(self) -> dict[str, Any]:
        return {split: scores._scores[0] for split, scores in self.scores.items()}

    def _remarks(self) -> list[str]:
        return self.scores[self.main_split]._remarks()

    def __fspath__(self) -> str:
        return str(self.path)
