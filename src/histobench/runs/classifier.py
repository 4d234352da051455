"""A finished run, as a program sees it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from histobench.results import Result
from histobench.runs.folder import RunFolder
from histobench.runs.scoring import Scores, score_predictions


@dataclass(frozen=True)
class RunResult(Result, keys="run=path report test **scores"):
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

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each split and metric."""
        return pd.concat({split: scores.to_frame() for split, scores in self.scores.items()}, names=["split"])

    def _remarks(self) -> list[str]:
        return self.scores[self.main_split]._remarks()

    def __fspath__(self) -> str:
        return str(self.path)
