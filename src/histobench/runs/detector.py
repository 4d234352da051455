"""The results of a detector's finished run, for Python callers. Everything comes from the files in its folder."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import special

from histobench.cohort.splits import split_key
from histobench.errors import InputError, listing
from histobench.files.documents import read_yaml
from histobench.files.tables import read_own_table
from histobench.labels.alignment import Distance, positions
from histobench.labels.cross_table import DetectionScores, score_detections
from histobench.labels.model import LabelSet
from histobench.notes import Alert, Remark
from histobench.results import Result
from histobench.runs.folder import RunFolder
from histobench.stats.intervals import Estimate
from histobench.stats.matching import highest_nearby, match_points

MISTAKES_SHOWN = 18
_STEP = 1e-7  # scores are stored with seven decimals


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


def on_one_threshold(found: pd.DataFrame, own: Mapping[str, float], common: Mapping[str, float]) -> pd.DataFrame:
    """Move each detection's logit so that its class's `own` threshold falls on the `common` one.

    The same detections count as before, and those of several folds or classes can be ranked together.
    """
    scores, (before, after) = found["score"], (found["label"].map(each).astype(float) for each in (own, common))
    logits = [special.logit(values.clip(_STEP, 1 - _STEP)) for values in (scores, before, after)]
    moved = special.expit(logits[0] - logits[1] + logits[2]).round(7)
    return found.assign(score=np.where(scores > before, np.maximum(moved, after + _STEP), np.minimum(moved, after)))


@dataclass(frozen=True)
class DetectorResult(Result, keys="run=path report threshold test **scores **_further", rows="split=_scores"):
    """A detector's finished run or evaluation: its threshold, detections and scores.

    With several classes, `test` and `val` say how well cells are found whatever their class, and `per_class` how well
    each class is.
    """

    STRATA_FILE: ClassVar[str] = "by.csv"

    path: Path

    @cached_property
    def record(self) -> dict[str, Any]:
        return RunFolder(self.path).record()

    @property
    def threshold(self) -> float:
        """The score above which a detection counts. With several classes, the lowest of `thresholds`."""
        return self.record["threshold"]

    @property
    def thresholds(self) -> dict[str, float]:
        """Each class's threshold, also if there is only one."""
        return self.record.get("thresholds") or {self.record["label"]: self.threshold}

    @cached_property
    def distance(self) -> Distance:
        return Distance.parse(read_yaml(RunFolder(self.path).config_file)["radius"])

    @cached_property
    def images(self) -> pd.DataFrame:
        return stored_images(RunFolder(self.path).images_file)

    def cells(self, split: str) -> LabelSet:
        labels = stored_points(RunFolder(self.path).labels_file, self.images[self.images["split"] == split], "labels")
        return labels.select(labels.points["label"].isin(self.thresholds))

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
        points = (self._counted(found) if threshold is None else found.select(found.points["score"] > threshold)).points
        return points.join(found.images[["case", "mpp"]], on="image").reset_index(drop=True)

    def to_labels(self, *, every_score: bool = False) -> LabelSet:
        """Return the test detections, or else val's. Whatever they are compared with leaves the other images out.

        Args:
            every_score: Keep those below the run's threshold too.
        """
        found = self.detections(self.main_split)
        others = tuple(name for name in self.images["image"] if name not in found.images.index)
        note = f"These are its detections on the {self.main_split} images. Its threshold is {self.threshold:g}."
        if every_score and len(self.thresholds) > 1:  # whoever asks for every score cuts them at `threshold`
            found = replace(found, points=self._on_lowest_threshold(found))
            note += " Each class's scores are moved so that its own threshold falls on that."
        else:
            found = found if every_score else self._counted(found)
        return replace(found, name=self.path.resolve().name, excluded_images=others).noting(note)

    def _counted(self, found: LabelSet) -> LabelSet:
        return found.select(found.points["score"] > found.points["label"].map(self.thresholds).astype(float))

    def _on_lowest_threshold(self, found: LabelSet) -> pd.DataFrame:
        return on_one_threshold(found.points, self.thresholds, dict.fromkeys(self.thresholds, self.threshold))

    def _as_one_class(self, split: str) -> tuple[LabelSet, LabelSet]:
        """Return a split's detections, which count above `threshold`, and its cells, with no regard to class."""
        found, cells, label = self.detections(split), self.cells(split), self.record["label"]
        if len(self.thresholds) == 1:
            return found, cells
        found = replace(found, points=self._on_lowest_threshold(found).assign(label=label))
        return found, replace(cells, points=cells.points.assign(label=label))

    @cached_property
    def scores(self) -> dict[str, DetectionScores]:
        return {split: self._scored(split) for split in RunFolder(self.path).scored_splits()}

    def _scored(self, split: str) -> DetectionScores:
        label, by = self.record["label"], self.record.get("by") if split == "test" else None
        values = read_own_table(self.path / self.STRATA_FILE, ["image", "value"]).set_index("image") if by else None

        def score(found: LabelSet, cells: LabelSet, name: str, threshold: float) -> DetectionScores:
            found, cells = (points.select(points.points["label"] == name) for points in (found, cells))
            cells = cells if values is None else replace(cells, image_columns=(values.set_axis([by], axis=1),))
            return scored(found, cells, self.distance, threshold=threshold, label=name, by=by)

        whole = score(*self._as_one_class(split), label, self.threshold)
        several = self.thresholds.items() if len(self.thresholds) > 1 else ()
        per_class = {name: score(self.detections(split), self.cells(split), name, own) for name, own in several}
        parts = {
            value: replace(part, per_class={name: scores.by[value] for name, scores in per_class.items()})
            for value, part in whole.by.items()
        }
        return replace(whole, per_class=per_class, by=parts, notes=self._notes(split) + whole.notes)

    def _notes(self, split: str) -> list[str]:
        notes: list[str] = [Alert(note) for note in self.record.get("cautions", [])]
        if split == "val":
            notes.append("The threshold was chosen on these cases, so these figures are optimistic.")
        if folds := self.record.get("folds"):
            notes.append(
                f"Pooled over {len(folds)} folds: each image is scored by the model that did not see its fold, at that "
                f"model's threshold. Each fold's scores are moved so that its threshold falls on {self.threshold:g}. "
                "The intervals allow for other test cases, and not for other training data."
            )
        if len(self.thresholds) > 1:
            notes.append(Remark(f"For the class {self.record['label']}, any detection can hit any cell."))
        return notes

    @cached_property
    def folds(self) -> dict[str, DetectionScores]:
        """The scores of each fold, if this is a cross-validation. Its `test` is pooled out of fold."""
        return {name: DetectorResult(fold.path)._scored("test") for name, fold in RunFolder(self.path).folds().items()}

    @property
    def by(self) -> dict[str, DetectionScores]:
        """The test scores for each value of a column, if this is an evaluation that was given one."""
        return self.test.by if self.test else {}

    @cached_property
    def uncalibrated(self) -> DetectionScores | None:
        """If this is a calibration, the test scores at the threshold that the model had before."""
        if not (self.test and (before := self.record.get("thresholds_before"))):
            return None
        earlier = DetectorResult(self.path)
        earlier.record.update(thresholds=before, threshold=min(before.values()), cautions=[], by=None)
        return earlier._scored("test")

    @property
    def per_class(self) -> dict[str, DetectionScores]:
        """With several classes, each one's scores on the test split, or else on val."""
        return self.scores[self.main_split].per_class

    @property
    def mean_f1(self) -> Estimate | None:
        return self.scores[self.main_split].mean_f1

    @property
    def test(self) -> DetectionScores | None:
        return self.scores.get("test")

    @property
    def val(self) -> DetectionScores | None:
        return self.scores.get("val")

    @property
    def main_split(self) -> str:
        return "test" if self.test else "val"

    @property
    def report(self) -> Path:
        return RunFolder(self.path).report_file

    def mistakes(self, limit: int | None = MISTAKES_SHOWN) -> pd.DataFrame:
        """Return the false positives with the highest scores, and the missed cells with the lowest: `limit` of each."""
        (every, cells), distance = self._as_one_class(self.main_split), self.distance
        scores, truth = every.points["score"].to_numpy(), positions(cells, distance.unit)
        counts = scores > self.threshold
        found, limit = every.select(counts), len(scores) + len(truth) if limit is None else limit
        pairs = match_points(truth, positions(found, distance.unit), distance.value)
        nearby = np.maximum(highest_nearby(truth, positions(every, distance.unit), scores, distance.value), 0)
        false = self.detections(self.main_split).select(counts).points.assign(kind="false positive").drop(index=pairs.b)
        missed = self.cells(self.main_split).points.assign(score=nearby, kind="missed").drop(index=pairs.a)
        false, missed = false.nlargest(limit, "score"), missed.nsmallest(limit, "score")
        return pd.concat([false, missed], ignore_index=True)

    @property
    def _further(self) -> dict[str, Any]:
        """The JSON keys that only some runs have."""
        several = {"thresholds": self.thresholds, "per_class": self.per_class, "mean_f1": self.mean_f1}
        keys = (several if self.per_class else {}) | ({"folds": self.folds} if self.folds else {})
        if self.test and self.by:
            by = {value: {"threshold": self.threshold, "test": scores} for value, scores in self.by.items()}
            keys |= {"by_column": self.test.by_column, "by": by, "worst": self.test.worst}
        if "thresholds_before" in self.record:
            keys["uncalibrated"] = self.uncalibrated
        return keys

    @property
    def _scores(self) -> dict[str, Any]:
        parts = self.scores | {f"fold {name}": scores for name, scores in self.folds.items()}
        return {split: scores._scores[0] for split, scores in parts.items()}

    def _remarks(self) -> list[str]:
        return self.scores[self.main_split]._remarks()

    def __fspath__(self) -> str:
        return str(self.path)
