"""Read the results of a finished cross-label study. Everything comes from the files in its folder."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any

import pandas as pd

from histobench.errors import InputError
from histobench.files.documents import read_record
from histobench.labels.alignment import Distance
from histobench.labels.comparison import LabelComparison, compare_labels
from histobench.labels.cross_table import DetectionScores
from histobench.labels.model import LabelSet
from histobench.labels.second_look import DOUBTED, UNLABELLED, cell_scores, second_look
from histobench.notes import Alert
from histobench.results import Result
from histobench.runs.detector import DetectorResult, scored, stored_images, stored_points

FORMAT_VERSION = 1
STUDY = "study.json"


@dataclass(frozen=True)
class StudyResult(
    Result, keys="report **_runs cross_table comparisons second_look=_second_look notes", rows="cross_table._scores"
):
    """A finished cross-label study, as `run_study` returns it."""

    path: Path

    @cached_property
    def manifest(self) -> dict[str, Any]:
        stored = read_record(self.path / STUDY)
        if stored.get("format_version") != FORMAT_VERSION:
            raise InputError(f"{self.path / STUDY} is damaged, or was written by a later histobench.")
        return stored

    @property
    def distance(self) -> Distance:
        return Distance.parse(self.manifest["radius"])

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def notes(self) -> list[str]:
        own = [Alert(note) if note.startswith("Leakage") else note for note in self.manifest["notes"]]
        return own + self.cross_table.notes

    @cached_property
    def images(self) -> pd.DataFrame:
        return stored_images(self.path / self.manifest["images"])

    @property
    def has_test(self) -> bool:
        return bool((self.images["split"] == "test").any())

    def _images(self, *, test: bool) -> pd.DataFrame:
        return self.images[(self.images["split"] == "test") == test]

    def labels(self, *, test: bool = False) -> dict[str, LabelSet]:
        """Return each label set by its name, on the test cases or else on the cases of the folds."""
        files = self.manifest["label_sets"]
        return {name: stored_points(self.path / file, self._images(test=test), name) for name, file in files.items()}

    def cells(self, *, test: bool = False) -> dict[str, LabelSet]:
        sets = self.labels(test=test).items()
        return {name: found.select(found.points["label"] == self.manifest["label"]) for name, found in sets}

    def runs(self, name: str, *, test: bool) -> list[DetectorResult]:
        listed = (run for run in self.manifest["runs"] if run["labels"] == name and (run["fold"] is None) == test)
        return [DetectorResult(self.path / run["folder"]) for run in listed]

    def detections(self, *, test: bool = False, believed: bool = False) -> dict[str, LabelSet]:
        """Return detections from models that never saw the case, by the label set that they were trained on.

        With `believed`, only those above their run's threshold are kept.
        """
        found = {}
        for name in self.manifest["label_sets"]:
            parts = [(run.detections("test").points, run.threshold) for run in self.runs(name, test=test)]
            points = pd.concat([part[part["score"] > threshold] if believed else part for part, threshold in parts])
            found[name] = LabelSet.build(points, self._images(test=test), name=f"trained on {name}")
        return found

    @cached_property
    def cross_table(self) -> DetectionScores:
        """Each model's scores against each label set, on the test cases or, if there are none, out of fold."""
        test, label = self.has_test, self.manifest["label"]
        models, truths = self.detections(test=test, believed=not test), list(self.cells(test=test).values())
        if test:
            thresholds = [self.runs(name, test=True)[0].threshold for name in models]
            return scored(list(models.values()), truths, self.distance, threshold=thresholds, label=label)
        # Each fold has a threshold of its own, so the scores of different folds cannot be ranked together.
        unranked = [replace(found, points=found.points.assign(score=float("nan"))) for found in models.values()]
        return scored(unranked, truths, self.distance, label=label)

    @cached_property
    def comparisons(self) -> list[LabelComparison]:
        """Each pair of label sets, with every model's out-of-fold scores by group of cells."""
        options: dict[str, Any] = {f"radius_{self.distance.unit}": self.distance.value, "label": self.manifest["label"]}
        models = list(self.detections().values())
        return [compare_labels(a, b, detections=models, **options) for a, b in combinations(self.labels().values(), 2)]

    @cached_property
    def cell_scores(self) -> pd.DataFrame:
        """Every labelled cell of the folds, with each model's out-of-fold score."""
        models = {found.name: found for found in self.detections().values()}
        parts = {
            name: own.points.drop(columns="score").join(cell_scores(own, models, self.distance))
            for name, own in self.labels().items()
        }
        return pd.concat(parts, names=["label_set", None]).reset_index(level=0)

    @cached_property
    def second_look(self) -> pd.DataFrame:
        """The labelled cells that no model detects, and each model's detections that its own label set lacks."""
        return second_look(self.cells(), self.detections(), self.detections(believed=True), self.distance)

    def second_look_counts(self) -> dict[str, dict[str, int]]:
        rows = self.second_look
        kinds = {kind: rows["kind"] == kind for kind in (DOUBTED, UNLABELLED)} | {
            "in_no_set": rows["labelled_by"] == ""
        }
        return {
            name: {"cells": len(own.points)}
            | {kind: int((of & (rows["label_set"] == name)).sum()) for kind, of in kinds.items()}
            for name, own in self.cells().items()
        }

    @property
    def _runs(self) -> dict[str, Any]:
        return {"runs": self.manifest["runs"], "scored_on": "test" if self.has_test else "folds"}

    _second_look = property(second_look_counts)

    def __fspath__(self) -> str:
        return str(self.path)
