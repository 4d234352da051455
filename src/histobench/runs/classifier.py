"""A finished run, as a program sees it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from histobench.runs.folder import RunFolder
from histobench.runs.scoring import Scores, score_predictions


@dataclass(frozen=True)
class RunResult:
    """Scores are computed from the stored predictions when they are first asked for."""

    path: Path

    @cached_property
    def scores(self) -> dict[str, Scores]:
        """By split. A probe also has `knn-val` and `knn-test`."""
        run = RunFolder(self.path)
        return {split: score_predictions(run.predictions(split)) for split in run.scored_splits()}

    @property
    def test(self) -> Scores | None:
        return self.scores.get("test")

    @property
    def val(self) -> Scores | None:
        return self.scores.get("val")

    @property
    def main_split(self) -> str:
        return next(split for split in ("test", "val", "all", "train") if split in self.scores)

    @property
    def report(self) -> Path:
        return RunFolder(self.path).report_file

    def to_dict(self) -> dict[str, Any]:
        return {"run": self.path, "report": self.report, "test": None} | self.scores
