"""Compare the models of a sweep on each dataset and across datasets, from stored predictions alone."""

from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import rankdata

from histobench.errors import InputError, counted, listing
from histobench.leaderboard.entries import Entry, find_entries, run_folders, without_pretraining
from histobench.leaderboard.scores import ScoredRun, Standing, score_run
from histobench.progress import progress
from histobench.results import Result
from histobench.runs.folder import RunFolder, state_of
from histobench.runs.scoring import METRIC_NAMES, gap_warning, interval_notes
from histobench.stats.intervals import Estimate, Figure, holm, mean_over_datasets


@dataclass(frozen=True)
class DatasetBoard(Result, keys="dataset=name split **_sizes standings warnings notes", rows="standings"):
    """The leaderboard of one dataset. `standings` are its rows, one for each model, from the highest AUROC down."""

    name: str
    split: str
    audit: dict[str, Any]
    standings: list[Standing]
    warnings: list[str]
    notes: list[str]

    @property
    def _sizes(self) -> dict[str, Any]:
        return {key: self.audit["splits"][self.split][key] for key in ("n", "groups")}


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
class Leaderboard(Result, keys="runs datasets mean_ranks gains notes", rows="_standings"):
    """The comparison of all models on all datasets.

    `ranks` gives each model's rank by dataset, for the models that have an AUROC on every dataset.
    """

    runs: list[dict[str, Any]]
    datasets: list[DatasetBoard]
    ranks: dict[str, dict[str, float]]
    gains: list[Gain]
    notes: list[str]

    @property
    def mean_ranks(self) -> dict[str, float]:
        means = {arm: float(np.mean(list(ranks.values()))) for arm, ranks in self.ranks.items()}
        return dict(sorted(means.items(), key=lambda item: item[1]))

    @property
    def not_finished(self) -> list[dict[str, Any]]:
        return [run for run in self.runs if run["state"] != "finished"]

    @property
    def _standings(self) -> list[dict[str, Any]]:
        return [{"dataset": board.name} | row.to_dict() for board in self.datasets for row in board.standings]


def read_leaderboard(root: Path) -> Leaderboard:
    entries = find_entries(root)
    runs, scored, notes = [], {}, []
    for entry in progress(entries, what="Scoring", unit="runs"):
        state, error = state_of(root / entry.folder) if entry.folder else ("missing", None)
        if (entry.dataset, entry.arm, entry.seed) in scored:
            notes.append(f"{entry.folder} repeats the settings and seed of another run, and is left out.")
            continue
        if state == "finished":
            try:
                scored[entry.dataset, entry.arm, entry.seed] = score_run(entry, RunFolder(root / entry.folder))
            except InputError as damage:
                state, error = "failed", f"Its files are damaged. Delete the folder to run it again. {damage}"
        shown = {key: getattr(entry, key) for key in ("dataset", "arm", "seed", "folder")}
        runs.append(shown | {"state": state, "error": error})
    if others := sorted({f"runs/{f}" for f in run_folders(root / "runs")} - {e.folder for e in entries}):
        notes.append(f"Left out: {counted(len(others), 'run')} with other settings or data ({listing(others, 2)}).")
    names = dict.fromkeys(dataset for dataset, _, _ in scored)
    boards = [_board(root, [run for key, run in scored.items() if key[0] == name], entries) for name in names]
    ranks = _ranks(boards)
    if len(boards) > 1 and (unranked := sorted({entry.arm for entry in entries} - set(ranks))):
        notes.append(f"No mean rank, for lack of an AUROC on some dataset: {'; '.join(unranked)}.")
    return Leaderboard(runs, boards, ranks, _gains(boards), notes)


def _board(root: Path, runs: list[ScoredRun], entries: list[Entry]) -> DatasetBoard:
    name, split, folder = runs[0].entry.dataset, runs[0].split, RunFolder(root / str(runs[0].entry.folder))
    if len({run.record["data_fingerprint"] for run in runs}) > 1:
        raise InputError(f"The runs of {name} in {root} saw different data, and cannot be compared.")
    standings = [
        Standing(
            [run for run in runs if run.entry.arm == arm],
            len({entry.seed for entry in entries if (entry.dataset, entry.arm) == (name, arm)}),
        )
        for arm in dict.fromkeys(run.entry.arm for run in runs)
    ]
    standings.sort(key=lambda standing: -np.nan_to_num(standing.figure("auroc").value))
    _test_against_best(standings)
    audit = folder.audit()
    warnings = [f"Leakage: {leak}" for leak in audit["leakage"]] + audit["warnings"]
    if audit["synthetic"]:
        warnings.insert(0, "The data is synthetic. These figures say nothing about real tissue.")
    if split == "val":
        warnings.append("These are validation scores, which are optimistic if anything was chosen by them.")
    for standing in standings:
        gap = gap_warning(standing.val_auroc, standing.figure("auroc").value)
        warnings += [f"{standing.arm}: {w}" for w in (gap, *standing.runs[0].record.get("cautions", [])) if w]
    shown = {
        f"{METRIC_NAMES[metric]} of {standing.arm}": standing.figure(metric)
        for standing in standings
        for metric in standing.runs[0].figures
    }
    notes = audit["notes"] + interval_notes(replace(folder.predictions(split), notes=()), shown)
    return DatasetBoard(name, split, audit, standings, warnings, notes + _seed_notes(standings))


def _seed_notes(standings: list[Standing]) -> list[str]:
    kinds = {
        "One seed only, so the intervals and tests leave out how seeds differ": lambda s: len(s.runs) == 1,
        "Every seed gives the same AUROC, as a probe with all labels does": lambda s: s.sd("auroc") == 0,
    }
    found = {text: [s.arm for s in standings if applies(s)] for text, applies in kinds.items()}
    return [
        f"{text}: {'all models' if len(arms) == len(standings) else '; '.join(arms)}."
        for text, arms in found.items()
        if arms
    ]


def _test_against_best(standings: list[Standing]) -> None:
    """Test each model's AUROC against the best one's.

    The best is chosen on these same data, so Holm's correction is for all pairs of models, not only those with the
    best.
    """
    figures = [standing.figure("auroc") for standing in standings]
    standings[0].is_best = not np.isnan(figures[0].value)
    raw = {(i, j): (figures[j] - figures[i]).p_value() for i, j in combinations(range(len(figures)), 2)}
    known = {pair: p for pair, p in raw.items() if p is not None}
    corrected = dict(zip(known, holm(list(known.values())), strict=True)) if known else {}
    for j, standing in enumerate(standings[1:], 1):
        standing.versus_best = (figures[j] - figures[0]).estimate()
        standing.p_value, standing.p_holm = raw[0, j], corrected.get((0, j))


def _ranks(boards: list[DatasetBoard]) -> dict[str, dict[str, float]]:
    aurocs = {b.name: {s.arm: s.figure("auroc").value for s in b.standings} for b in boards}
    arms = dict.fromkeys(arm for values in aurocs.values() for arm in values)
    complete = [arm for arm in arms if not any(np.isnan(values.get(arm, np.nan)) for values in aurocs.values())]
    ranks = {name: rankdata([-round(values[arm], 12) for arm in complete]) for name, values in aurocs.items()}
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
        for standing in (s for s in board.standings if s.arm_settings["weights"] != "none"):
            for baseline in from_scratch:
                if without_pretraining(baseline.arm_settings) == without_pretraining(standing.arm_settings):
                    paired.setdefault((standing.arm, baseline.arm), {})[board.name] = standing, baseline
    gains = []
    for _, by_dataset in sorted(paired.items()):
        gains += [_gain([pair], name) for name, pair in by_dataset.items()]
        if len(by_dataset) > 1:
            gains.append(_gain(list(by_dataset.values()), None))
    return gains
