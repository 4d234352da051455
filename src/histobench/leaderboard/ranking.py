"""Compare the models of a sweep on each dataset and across datasets, from stored predictions alone."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from histobench.errors import InputError, counted, listing
from histobench.leaderboard.board import DatasetBoard, board_of
from histobench.leaderboard.entries import find_manifest, run_folders, without_pretraining
from histobench.leaderboard.external import ExternalBoard, read_external
from histobench.leaderboard.metrics import DEFAULT_METRIC, METRIC_WORDS, checked_metric, what_it_takes
from histobench.leaderboard.scores import Standing, score_run
from histobench.progress import progress
from histobench.results import Result, rows_as_frame
from histobench.runs.folder import RunFolder, state_of
from histobench.stats.intervals import Estimate, Figure, mean_over_datasets


@dataclass(frozen=True)
class Gain(Result):
    """The gain from pretraining: a model's scores minus those of the same model from random weights.

    `arm` and `baseline` name the two. A `dataset` of None means the mean over `n_datasets`.
    """

    arm: str
    baseline: str
    dataset: str | None
    n_datasets: int
    auroc: Estimate
    f1: Estimate


@dataclass(frozen=True)
class Leaderboard(
    Result, keys="runs ranked_by=metric datasets mean_ranks gains external evaluations notes", rows="_standings"
):
    """The comparison of all models on all datasets.

    `ranks` gives each model's rank by dataset, for the models that have `metric` on every dataset. `external` has
    the results on each external test set, and `evaluations` the state of each run on each.
    """

    runs: list[dict[str, Any]]
    datasets: list[DatasetBoard]
    ranks: dict[str, dict[str, float]]
    gains: list[Gain]
    notes: list[str]
    external: list[ExternalBoard] = field(default_factory=list)
    evaluations: list[dict[str, Any]] = field(default_factory=list)
    metric: str = DEFAULT_METRIC

    @property
    def metric_name(self) -> str:
        return METRIC_WORDS[self.metric]

    def to_frame(self, table: str = "scores") -> pd.DataFrame:
        """Return a row for each model and dataset ("scores"), external set ("external") or fold ("folds")."""
        if table == "scores":
            return super().to_frame()
        if table not in ("external", "folds"):
            raise InputError(f"A leaderboard has the tables scores, external and folds, not {table}.")
        parts = [one.to_frame() for one in self.external] if table == "external" else self._folds
        return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=["dataset", "arm"])

    @property
    def _folds(self) -> list[pd.DataFrame]:
        return [
            rows_as_frame(
                {"dataset": board.name, "arm": row.arm, "fold": name, "n": fold.n, "groups": fold.groups}
                | {board.metric: fold.estimate, "versus_best": fold.versus_best}
                for row in board.standings
                for name, fold in row.folds.items()
            )
            for board in self.datasets
            if board.folds
        ]

    @property
    def mean_ranks(self) -> dict[str, float]:
        means = {arm: float(np.mean(list(ranks.values()))) for arm, ranks in self.ranks.items()}
        return dict(sorted(means.items(), key=lambda item: item[1]))

    @property
    def not_finished(self) -> list[dict[str, Any]]:
        return [run for run in self.runs if run["state"] != "finished"]

    @property
    def _standings(self) -> list[dict[str, Any]]:
        return [
            {"dataset": board.name} | row.to_dict() | {"folds": ()}
            for board in self.datasets
            for row in board.standings
        ]


def read_leaderboard(root: Path, rank_by: str | None = None) -> Leaderboard:
    """Score and rank the runs in `root`: by `rank_by`, or else as its sweep asked."""
    manifest = find_manifest(root)
    entries, metric = manifest.runs, checked_metric(manifest.rank_by if rank_by is None else rank_by)
    runs, scored, notes = [], {}, []
    for entry in progress(entries, what="Scoring", unit="runs"):
        state, error = state_of(root / entry.folder) if entry.folder else ("missing", None)
        if (entry.dataset, entry.arm, entry.seed) in scored:
            notes.append(f"{entry.folder} repeats the settings and seed of another run, and is left out.")
            continue
        if state == "finished":
            try:
                scored[entry.dataset, entry.arm, entry.seed] = score_run(entry, RunFolder(root / entry.folder), metric)
            except InputError as damage:
                state, error = "failed", f"Its files are damaged. Delete the folder to run it again. {damage}"
        shown = {key: getattr(entry, key) for key in ("dataset", "arm", "seed", "folder")}
        runs.append(shown | {"state": state, "error": error})
    if others := sorted({f"runs/{f}" for f in run_folders(root / "runs")} - {e.folder for e in entries}):
        notes.append(f"Left out: {counted(len(others), 'run')} with other settings or data ({listing(others, 2)}).")
    if rank_by is not None and scored and not any(metric in run.figures for run in scored.values()):
        raise InputError(f"--rank-by: no model has {METRIC_WORDS[metric]}, which takes {what_it_takes(metric)}.")
    names = dict.fromkeys(dataset for dataset, _, _ in scored)
    boards = [board_of(root, [run for key, run in scored.items() if key[0] == name], entries, metric) for name in names]
    ranks = _ranks(boards)
    if len(boards) > 1 and (unranked := sorted({entry.arm for entry in entries} - set(ranks))):
        notes.append(f"No mean rank, for lack of {METRIC_WORDS[metric]} on some dataset: {'; '.join(unranked)}.")
    external, evaluations = [], []
    for board in boards:
        for listed in (one for one in manifest.external if one.dataset == board.name):
            found, states = read_external(root, listed, board, entries)
            external += [found] if found else []
            evaluations += states
    return Leaderboard(runs, boards, ranks, _gains(boards), notes, external, evaluations, metric)


def _ranks(boards: list[DatasetBoard]) -> dict[str, dict[str, float]]:
    figures = {b.name: {s.arm: s.figure(b.metric).value for s in b.standings} for b in boards}
    arms = dict.fromkeys(arm for values in figures.values() for arm in values)
    complete = [arm for arm in arms if not any(np.isnan(values.get(arm, np.nan)) for values in figures.values())]
    ranks = {name: rankdata([-round(values[arm], 12) for arm in complete]) for name, values in figures.items()}
    return {arm: {name: float(ranks[name][i]) for name in ranks} for i, arm in enumerate(complete)}


def _gain(pairs: list[tuple[Standing, Standing]], dataset: str | None) -> Gain:
    """The mean, over the datasets of `pairs`, of the first of each pair minus the second."""

    def difference(metric: str) -> Estimate:
        sides: list[Figure] = [mean_over_datasets([pair[side].figure(metric) for pair in pairs]) for side in (0, 1)]
        return (sides[0] - sides[1]).estimate()

    return Gain(pairs[0][0].arm, pairs[0][1].arm, dataset, len(pairs), difference("auroc"), difference("f1"))


def _gains(boards: list[DatasetBoard]) -> list[Gain]:
    paired: dict[tuple[str, str], dict[str, tuple[Standing, Standing]]] = {}
    for board in boards:
        from_scratch = [s for s in board.standings if s.arm_settings["weights"] == "none"]
        for standing in (s for s in board.standings if s.arm_settings["weights"] != "none" and not s.imported):
            for baseline in from_scratch:
                if without_pretraining(baseline.arm_settings) == without_pretraining(standing.arm_settings):
                    paired.setdefault((standing.arm, baseline.arm), {})[board.name] = standing, baseline
    gains = []
    for _, by_dataset in sorted(paired.items()):
        gains += [_gain([pair], name) for name, pair in by_dataset.items()]
        if len(by_dataset) > 1:
            gains.append(_gain(list(by_dataset.values()), None))
    return gains
