"""The results of a classifier's finished run, for Python callers."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from histobench.python_calls import with_argument_names
from histobench.results import Result
from histobench.runs.folder import RunFolder
from histobench.runs.scoring import Scores, score_predictions


@dataclass(frozen=True)
class RunResult(Result, keys="run=path report test **scores"):
    """A classifier's finished run. Scores are computed from the stored predictions when they are first asked for."""

    path: Path

    @cached_property
    def scores(self) -> dict[str, Scores]:
        """The scores of each split. A probe also has `knn-val` and `knn-test`."""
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

    @with_argument_names
    def predictions(self, split: str | None = None) -> pd.DataFrame:
        """Return a row for each patch: `id`, `label`, `group`, `prob_<class>` and the data table's other columns.

        Args:
            split: "test", "val" or another of `scores`. By default test, or else val.

        Example:
            >>> table = open_run("runs/classifier").predictions("test")
            >>> score(table).n
            10
        """
        run = RunFolder(self.path)
        stored = run.scored_splits()
        split = split or next(name for name in ("test", "val", "all", "train") if name in stored)
        found = run.predictions(split)
        table = run.with_patch_columns(found, split)
        table.attrs["positive"] = found.classes[1] if len(found.classes) == 2 else None
        return table

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each split and metric."""
        return pd.concat({split: scores.to_frame() for split, scores in self.scores.items()}, names=["split"])

    def _remarks(self) -> list[str]:
        return self.scores[self.main_split]._remarks()

    def __fspath__(self) -> str:
        return str(self.path)
