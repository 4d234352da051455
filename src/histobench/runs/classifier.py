"""The results of a classifier's finished run, for Python callers."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from histobench.python_calls import with_argument_names
from histobench.results import Result
from histobench.runs.folder import RunFolder
from histobench.runs.predictions import call_columns
from histobench.runs.scoring import AtOperatingPoint, Scores, score_predictions


@dataclass(frozen=True)
class RunResult(Result, keys="run=path report test **scores operating_point folds"):
    """A classifier's finished run. Scores are computed from the stored predictions when they are first asked for."""

    path: Path

    @cached_property
    def scores(self) -> dict[str, Scores]:
        """The scores of each split. A probe also has `knn-val` and `knn-test`."""
        run = RunFolder(self.path)
        return {
            split: score_predictions(run.with_calls(run.predictions(split), split)) for split in run.scored_splits()
        }

    @cached_property
    def folds(self) -> dict[str, Scores]:
        """The scores of each fold, if this is a cross-validation. Its `test` is pooled out of fold."""
        folds = RunFolder(self.path).folds().items()
        return {name: score_predictions(run.with_calls(run.predictions("test"), "test")) for name, run in folds}

    @property
    def operating_point(self) -> AtOperatingPoint | None:
        """The scores at the threshold that was chosen on validation: those of test, or else of val."""
        return self.scores[self.main_split].operating_point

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

        The last columns are `call`, the class at the operating point, and `calibrated_<class>`.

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
        if calls := run.with_calls(found, split).calls:
            table = table.assign(**{k: v for k, v in call_columns(calls, found.classes).items() if k not in table})
        table.attrs["positive"] = found.classes[1] if len(found.classes) == 2 else None
        return table

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each split or fold, and each metric."""
        parts = self.scores | {f"fold {name}": scores for name, scores in self.folds.items()}
        return pd.concat({split: scores.to_frame() for split, scores in parts.items()}, names=["split"])

    def _remarks(self) -> list[str]:
        return self.scores[self.main_split]._remarks()

    def __fspath__(self) -> str:
        return str(self.path)
