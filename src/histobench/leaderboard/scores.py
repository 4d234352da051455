"""One model's scores on one dataset, averaged over its seeds."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from histobench.files.conventions import in_natural_order
from histobench.files.tables import read_own_table
from histobench.leaderboard.entries import Entry
from histobench.leaderboard.metrics import (
    AT_OPERATING_POINT,
    DEFAULT_METRIC,
    METRICS,
    figure_of,
    leaderboard_figures,
    undefined,
)
from histobench.results import Result
from histobench.runs.folder import RunFolder
from histobench.runs.predictions import Predictions
from histobench.stats.classification import point_metrics
from histobench.stats.intervals import Estimate, Figure, mean_over_seeds
from histobench.stats.power import Power


def by_agreement(run: RunFolder, predictions: Predictions) -> dict[str, dict[str, float]]:
    """`n` and the metrics for each value of the data's `agreement` column. Empty if it has none."""
    table = read_own_table(run.patches_file, ["id"])
    if "agreement" not in table:
        return {}
    known = dict(zip(table["id"], table["agreement"], strict=True))
    levels = pd.Series(predictions.ids).map(known)
    parts = {level: predictions.take((levels == level).to_numpy()) for level in sorted(set(levels) - {""})}
    return {level: {"n": len(p)} | point_metrics(p.labels, p.probabilities) for level, p in parts.items()}


class Verdict(StrEnum):
    """How a model compares with the best. The values are those of the JSON and the CSV."""

    BEST = "best"
    NOT_TOLD_APART = "not told apart"
    WORSE = "worse"
    NOT_TESTABLE = "not testable"


@dataclass(frozen=True)
class FoldFigure:
    """One run's figure on the `n` patches and `groups` of one fold."""

    n: int
    groups: int | None
    figure: Figure


@dataclass(frozen=True)
class FoldScore(Result):
    """A model's figure on one fold, as the mean over its seeds, and that minus the best model's on the same fold."""

    n: int
    groups: int | None
    estimate: Estimate
    versus_best: Estimate | None


@dataclass(frozen=True)
class ScoredRun:
    """One run's scores on `split`. `aurocs` are those of its other predictions: val, and a probe's kNN.

    `rule` is what its threshold was chosen for. `folds` hold the figure that the leaderboard is ranked by.
    """

    entry: Entry
    record: dict[str, Any]
    split: str
    figures: dict[str, Figure]
    aurocs: dict[str, float]
    by_agreement: dict[str, dict[str, float]]
    rule: str | None = None
    folds: dict[str, FoldFigure] = field(default_factory=dict)

    def figure(self, metric: str) -> Figure:
        return self.figures.get(metric) or undefined(self.figures["auroc"])

    @property
    def folder(self) -> str:
        return str(self.entry.folder)


def scored_split(run: RunFolder) -> str:
    """Return the split that a run is ranked on. If the file of its test predictions is lost, no other stands in."""
    splits = run.audit()["splits"]
    return next((split for split in ("test", "val") if split in splits), next(iter(splits)))


def folds_of_patches(run: RunFolder, ids: NDArray) -> NDArray | None:
    """Return each patch's fold, if these are predictions out of fold."""
    record = run.record()
    if not (record.get("folds") or record.get("imported", {}).get("in_folds")):
        return None
    return read_own_table(run.patches_file, ["id", "fold"]).set_index("id")["fold"].reindex(ids).to_numpy()


def _by_fold(run: RunFolder, predictions: Predictions, metric: str) -> dict[str, FoldFigure]:
    if (folds := folds_of_patches(run, predictions.ids)) is None:
        return {}
    parts = {name: predictions.take(folds == name) for name in in_natural_order(folds)}
    return {
        name: FoldFigure(len(part), None if part.groups is None else len(set(part.groups)), figure_of(part, metric))
        for name, part in parts.items()
    }


def score_run(entry: Entry, run: RunFolder, metric: str = DEFAULT_METRIC) -> ScoredRun:
    record, stored = run.record(), run.scored_splits()
    split = scored_split(run)
    predictions = run.with_calls(run.predictions(split), split)
    others = {name: run.predictions(name) for name in ("val", f"knn-{split}") if name in stored}
    aurocs = {name: point_metrics(found.labels, found.probabilities)["auroc"] for name, found in others.items()}
    figures, rule = leaderboard_figures(predictions), predictions.calls.rule if predictions.calls else None
    folds = _by_fold(run, predictions, metric)
    return ScoredRun(entry, record, split, figures, aurocs, by_agreement(run, predictions), rule, folds)


def _mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None and not np.isnan(value)]
    return float(np.mean(known)) if len(known) == len(values) else None


@dataclass
class Standing(
    Result,
    keys="arm **_figures knn_auroc val_auroc versus_best p_value p_holm verdict training_seconds published imported "
    "operating_point power folds",
):
    """A row of the leaderboard: one model's runs on one dataset, a run for each seed.

    `arm` is the model's name. `versus_best` is its figure minus the best model's, by the metric that the leaderboard is
    ranked by, with `p_value` and, after Holm's correction, `p_holm`. `power` says what that test could show.
    `folds` has that metric for each fold.
    """

    runs: list[ScoredRun]
    seeds_planned: int
    is_best: bool = False
    versus_best: Estimate | None = None
    p_value: float | None = None
    p_holm: float | None = None
    power: Power | None = None
    folds: dict[str, FoldScore] = field(default_factory=dict)

    @property
    def arm(self) -> str:
        return self.runs[0].entry.arm

    @property
    def arm_settings(self) -> dict[str, Any]:
        return self.runs[0].entry.arm_settings

    def figure(self, metric: str) -> Figure:
        return mean_over_seeds([run.figure(metric) for run in self.runs])

    def fold_figure(self, fold: str) -> Figure:
        return mean_over_seeds([run.folds[fold].figure for run in self.runs])

    def estimate(self, metric: str) -> Estimate | None:
        return self.figure(metric).estimate() if all(metric in run.figures for run in self.runs) else None

    def sd(self, metric: str) -> float | None:
        values = [run.figures[metric].value for run in self.runs if metric in run.figures]
        return float(np.std(values, ddof=1)) if len(values) > 1 else None

    @property
    def operating_point(self) -> dict[str, Any] | None:
        """The figures at the threshold that each run chose on its validation patches, and the `rule` that chose it."""
        figures = {short: self.estimate(key) for key, short in AT_OPERATING_POINT.items()}
        return {"rule": self.runs[0].rule} | figures if all(figures.values()) else None

    @property
    def val_auroc(self) -> float | None:
        return _mean([run.aurocs.get("val") for run in self.runs])

    @property
    def knn_auroc(self) -> float | None:
        return _mean([run.aurocs.get(f"knn-{run.split}") for run in self.runs])

    @property
    def imported(self) -> bool:
        """Whether its predictions were made elsewhere."""
        return self.runs[0].entry.imported

    @property
    def training_seconds(self) -> float | None:
        return _mean([run.record.get("training_seconds") for run in self.runs])

    @property
    def published(self) -> dict[str, float] | None:
        """The paper's AUROC and F1, if task, split, model and recipe are the paper's."""
        return self.runs[0].record.get("published")

    @property
    def verdict(self) -> Verdict:
        if self.is_best:
            return Verdict.BEST
        if self.p_holm is None:
            return Verdict.NOT_TESTABLE
        return Verdict.WORSE if self.p_holm < 0.05 else Verdict.NOT_TOLD_APART

    def by_agreement(self) -> dict[str, dict[str, float | None]]:
        return {
            level: {key: _mean([run.by_agreement[level][key] for run in self.runs]) for key in figures}
            for level, figures in self.runs[0].by_agreement.items()
        }

    @property
    def _figures(self) -> dict[str, Any]:
        figures = {name: self.estimate(name) for name in METRICS} | {f"{name}_sd": self.sd(name) for name in METRICS}
        return {"seeds": [run.entry.seed for run in self.runs]} | figures
