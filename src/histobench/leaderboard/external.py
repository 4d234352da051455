"""How far each model falls on an external test set, and whether the ranking of the models survives there."""

from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from histobench.errors import InputError, counted, listing
from histobench.leaderboard.board import DatasetBoard, board_of, corrected, pair_tests
from histobench.leaderboard.entries import Entry, ExternalEntry
from histobench.leaderboard.metrics import METRIC_WORDS, figure_of, leaderboard_figures, undefined
from histobench.leaderboard.scores import ScoredRun, Standing, folds_of_patches
from histobench.notes import Alert, Remark
from histobench.results import Result
from histobench.runs.folder import RunFolder, state_of
from histobench.stats.intervals import MIN_GROUPS, Estimate, Figure, mean, mean_over_seeds, unpaired_difference
from histobench.stats.sites import MIN_FALL, auroc_within

_LEVEL = 0.05


class Change(StrEnum):
    """What a model's figure does on the external set. The values are those of the JSON and the CSV."""

    FALLS = "falls"
    RISES = "rises"
    NOT_TOLD_APART = "not told apart"
    NOT_TESTABLE = "not testable"


class Ranking(StrEnum):
    """What becomes, on the external set, of the differences between models that the internal test shows."""

    HOLDS = "holds"
    NOT_CONFIRMED = "not confirmed"
    REVERSED = "reversed"
    NONE = "no ranking"
    NOT_TESTABLE = "not testable"


@dataclass(frozen=True)
class Fall(Result, keys="* verdict"):
    """A model's figure inside and outside, over the same seeds and classes. `fall` is the first minus the second."""

    arm: str
    internal: Estimate
    external: Estimate
    fall: Estimate
    p_value: float | None
    p_holm: float | None

    @property
    def verdict(self) -> Change:
        if self.p_holm is None:
            return Change.NOT_TESTABLE
        if self.p_holm >= _LEVEL:
            return Change.NOT_TOLD_APART
        return Change.FALLS if float(self.fall) > 0 else Change.RISES


@dataclass(frozen=True)
class Pair(Result):
    """The figure of `first` minus that of `second`, inside and outside. `first` has the higher one inside."""

    first: str
    second: str
    internal: Estimate
    internal_p_holm: float | None
    external: Estimate
    external_p_holm: float | None

    @property
    def inside(self) -> bool:
        """Whether the two are told apart on the internal test."""
        return self.internal_p_holm is not None and self.internal_p_holm < _LEVEL

    @property
    def outside(self) -> bool:
        return self.external_p_holm is not None and self.external_p_holm < _LEVEL

    @property
    def reverses(self) -> bool:
        return self.inside and self.outside and float(self.external) < 0


@dataclass(frozen=True)
class ExternalBoard(
    Result,
    keys="dataset name split=board.split **board._sizes ranked_by=board.metric classes=entry.mapping "
    "leakage=entry.leakage falls ranking conclusion pairs standings=board.standings warnings notes",
    rows="_by_model",
):
    """The results on one external test set.

    `board` ranks the models on it alone. `falls` are in the order of the internal figures, and `pairs` holds every pair
    of models. All are of the metric that the leaderboard is ranked by.
    """

    entry: ExternalEntry
    board: DatasetBoard
    falls: list[Fall]
    pairs: list[Pair]
    warnings: list[str]
    notes: list[str]

    @property
    def dataset(self) -> str:
        return self.entry.dataset

    @property
    def name(self) -> str:
        return self.entry.name

    def standing(self, arm: str) -> Standing:
        return next(standing for standing in self.board.standings if standing.arm == arm)

    @property
    def ranking(self) -> Ranking:
        shown = [pair for pair in self.pairs if pair.inside]
        if not shown:
            return Ranking.NONE
        if any(pair.reverses for pair in shown):
            return Ranking.REVERSED
        if all(pair.external_p_holm is None for pair in shown):
            return Ranking.NOT_TESTABLE
        return Ranking.HOLDS if all(pair.outside for pair in shown) else Ranking.NOT_CONFIRMED

    @property
    def conclusion(self) -> str:
        """Say how far the models fall and whether their ranking survives, as far as the tests show."""
        leak = f"“{self.name}” shares patients or patches with “{self.dataset}”, so it is not a true external test."
        parts = [
            _about_falls(self.name, self.falls, self.board.metric_name),
            _about_ranking(self),
            leak * bool(self.entry.leakage),
        ]
        return " ".join(filter(None, parts))

    @property
    def _by_model(self) -> list[dict[str, Any]]:
        about = {"dataset": self.dataset, "external_set": self.name, "metric": self.board.metric}
        facts = {"ranking": self.ranking, "leakage": bool(self.entry.leakage), **self.board._sizes}
        return [
            about
            | fall.to_dict()
            | {f"external_{key}": getattr(standing, key) for key in ("versus_best", "verdict")}
            | {"external_f1": standing.estimate("f1"), "seeds": len(standing.runs)}
            | {"external_operating_point": standing.operating_point}
            | facts
            for fall in self.falls
            for standing in [self.standing(fall.arm)]
        ]

    def _remarks(self) -> list[str]:
        return [self.conclusion, *self.warnings, *self.notes]


def left_open(falls: list[Fall]) -> str:
    """Where no fall is shown, give a clause on the largest one seen, or else on the largest that is not ruled out."""
    tested = [fall for fall in falls if fall.verdict != Change.NOT_TESTABLE]
    if float((seen := max(tested, key=lambda fall: float(fall.fall))).fall) >= MIN_FALL:
        figures = f"from {seen.internal:.3f} to {seen.external:.3f}"
        return f", though that of “{seen.arm}” goes {figures}: the sets are too small to tell that from chance"
    most = max(tested, key=lambda fall: fall.fall.high or 0)
    return f", though that of “{most.arm}” may fall by up to {most.fall.high:.3f}" * ((most.fall.high or 0) > 0)


def _about_falls(name: str, falls: list[Fall], metric: str) -> str:
    tested = [fall for fall in falls if fall.verdict != Change.NOT_TESTABLE]
    if not tested:
        return f"A fall in {metric} on “{name}” cannot be tested: each set needs {MIN_GROUPS} groups and two classes."
    falling, rising = ([fall for fall in tested if fall.verdict == way] for way in (Change.FALLS, Change.RISES))
    higher = listing((f"“{fall.arm}”" for fall in rising), 3)
    rises = f" It is higher there for {higher}." * bool(rising)
    if not falling:
        return f"On “{name}”, no model's {metric} is shown to fall{left_open(tested)}.{rises}"
    most = max(falling, key=lambda fall: float(fall.fall))
    figures = f"from {most.internal:.3f} to {most.external:.3f}, by {most.fall}"
    if len(falling) == 1:
        return f"On “{name}”, the {metric} of “{most.arm}” falls {figures}.{rises}"
    share = f"{len(falling)} of {len(falls)} models"
    return f"On “{name}”, the {metric} falls for {share}: for “{most.arm}” {figures}.{rises}"


def _about_ranking(found: ExternalBoard) -> str:
    if not found.pairs:
        return ""
    shown = [pair for pair in found.pairs if pair.inside]
    of_shown = f"{counted(len(shown), 'pair')} of models told apart on “{found.dataset}”"
    if found.ranking == Ranking.NONE:
        outside = sum(pair.outside for pair in found.pairs)
        there = f" On “{found.name}”, {outside} of {counted(len(found.pairs), 'pair')} can be." * bool(outside)
        return f"There is no ranking to survive: no two models are told apart on “{found.dataset}”.{there}"
    if found.ranking == Ranking.REVERSED:
        pair = next(pair for pair in shown if pair.reverses)
        return (
            f"The ranking does not survive: “{pair.first}” is better than “{pair.second}” on “{found.dataset}”, "
            f"and worse on “{found.name}”."
        )
    if found.ranking == Ranking.NOT_TESTABLE:
        return "Whether the ranking survives cannot be tested."
    if found.ranking == Ranking.HOLDS:
        return f"The ranking holds: “{found.name}” shows the same order for the {of_shown}."
    return (
        f"The ranking is neither confirmed nor overturned: “{found.name}” shows the same order for "
        f"{sum(pair.outside for pair in shown)} of the {of_shown}, and the opposite order for none."
    )


def evaluation_folders(run: Path, folder: str) -> list[Path]:
    """Return where a run holds an evaluation: in itself or, if it is cross-validated, in each of its folds."""
    stored = RunFolder(run)
    return [model.path / folder for model in stored.folds().values() or [stored]]


def read_external(
    root: Path, listed: ExternalEntry, internal: DatasetBoard, entries: list[Entry]
) -> tuple[ExternalBoard | None, list[dict[str, Any]]]:
    """Return the results on an external set, or None if there are none yet, and the state of each run on it."""
    states, inside, outside, without = [], {}, [], []
    for run in (run for standing in internal.standings for run in standing.runs):
        folders = evaluation_folders(root / run.folder, listed.folder)
        state, error = next((found for found in map(state_of, folders) if found[0] != "finished"), ("finished", None))
        if run.entry.imported and state == "missing":
            without.append(run.entry.arm)
            continue
        if state == "finished":
            try:
                outside.append(_scored(root, run, listed, folders))
                inside[run.entry.arm, run.entry.seed] = run
            except InputError as damage:
                state, error = "failed", f"Its files are damaged. Delete {folders[0]} to evaluate again. {damage}"
        shown = {key: getattr(run.entry, key) for key in ("dataset", "arm", "seed", "folder")}
        states.append(shown | {"external": listed.name, "state": state, "error": error})
    if not outside:
        return None, states
    outside.sort(key=lambda run: run.entry.imported)  # the audit is taken from the first
    board = board_of(root, outside, entries, internal.metric)
    own = {s.arm: [inside[s.arm, run.entry.seed] for run in s.runs] for s in board.standings}
    lacking = [name for name in internal.audit["classes"] if name not in listed.classes]
    before = {arm: [_figure_inside(root, run, board.metric, lacking) for run in runs] for arm, runs in own.items()}
    after = {s.arm: [run.figure(board.metric) for run in s.runs] for s in board.standings}
    arms = sorted(own, key=lambda arm: -np.nan_to_num(mean(before[arm]).value, nan=-1))
    sides = [[side[arm] for arm in arms] for side in (before, after)]
    leakage = listed.leakage or board.audit["leakage"]
    warnings: list[str] = [Alert(f"Leakage: {leak}") for leak in leakage]
    warnings += [warning for warning in board.warnings if not warning.startswith("Leakage")]
    warnings += dict.fromkeys(note for run in outside if not run.entry.imported for note in run.record["notes"])
    notes = _notes(listed, lacking, without, internal) + board.notes
    board = replace(board, name=listed.name, warnings=warnings)
    found = ExternalBoard(
        replace(listed, leakage=leakage), board, _falls(arms, *sides), _pairs(arms, *sides), warnings, notes
    )
    return found, states


def _scored(root: Path, run: ScoredRun, listed: ExternalEntry, folders: list[Path]) -> ScoredRun:
    """Score a run on the external set. The models of its folds are scored one by one, as they were inside."""
    parts = map(RunFolder, folders)
    each = [leaderboard_figures(part.with_calls(part.predictions(listed.split), listed.split)) for part in parts]
    figures = {key: mean([found[key] for found in each]) for key in each[0] if all(key in found for found in each)}
    record = RunFolder(folders[0]).record() | {"training_seconds": run.record.get("training_seconds")}
    entry = replace(run.entry, folder=f"{run.folder}/{folders[0].relative_to(root / run.folder).as_posix()}")
    return ScoredRun(entry, {"notes": []} | record, listed.split, figures, {}, {}, run.rule)


def _figure_inside(root: Path, run: ScoredRun, metric: str, lacking: list[str]) -> Figure:
    """Return the internal figure that is like the external one.

    It leaves out the classes that the external set lacks. With folds, an AUROC ranks only patches of the same fold,
    since outside no model's scores are ranked against another's.
    """
    folder, by_fold = RunFolder(root / run.folder), bool(run.folds) and metric in ("auroc", "patient_auroc")
    if not (lacking or by_fold):
        return run.figure(metric)
    found = folder.predictions(run.split)
    kept = found.take(~pd.Index(found.classes).isin(lacking)[found.labels])
    pooled = figure_of(kept, metric) if len(kept) else undefined(run.figure(metric))
    if not by_fold or np.isnan(pooled.value):
        return pooled
    labels, scores, groups = kept.labels, kept.probabilities, kept.group_indices()
    folds = pd.factorize(folds_of_patches(folder, kept.ids))[0]
    if metric == "patient_auroc":
        scores = pd.DataFrame(scores).groupby(groups).mean().to_numpy()
        groups, first = np.unique(groups, return_index=True)
        labels, folds = labels[first], folds[first]
    return auroc_within(labels, scores, groups, folds).within


def _falls(arms: list[str], internal: list[list[Figure]], external: list[list[Figure]]) -> list[Fall]:
    falls = list(map(unpaired_difference, internal, external))
    p_values = [fall.p_value() for fall in falls]
    return [
        Fall(arm, mean_over_seeds(inside).estimate(), mean_over_seeds(outside).estimate(), fall.estimate(), p, p_holm)
        for arm, inside, outside, fall, p, p_holm in zip(
            arms, internal, external, falls, p_values, corrected(p_values), strict=True
        )
    ]


def _pairs(arms: list[str], internal: list[list[Figure]], external: list[list[Figure]]) -> list[Pair]:
    inside, outside = (list(map(mean_over_seeds, side)) for side in (internal, external))
    p_outside = pair_tests(outside)
    return [
        Pair(
            arms[i],
            arms[j],
            (inside[i] - inside[j]).estimate(),
            p,
            (outside[i] - outside[j]).estimate(),
            p_outside[i, j],
        )
        for (i, j), p in pair_tests(inside).items()
    ]


def _notes(listed: ExternalEntry, lacking: list[str], without: list[str], internal: DatasetBoard) -> list[str]:
    notes, metric = [], METRIC_WORDS[internal.metric]
    if lacking:
        notes.append(
            f"{listed.name} has no {listing(lacking, 20)}, so the internal {metric} here leaves those patches out too."
        )
    if listed.mapping:
        meanings = (f"{old} is {'left out' if new is None else new}" for old, new in listed.mapping.items())
        notes.append(Remark(f"The classes of {listed.name}: {listing(meanings, 50)}."))
    if internal.folds:
        notes.append(
            f"A figure on {listed.name} is the mean over the models of the {len(internal.folds)} folds. Each is scored "
            "alone and at its own threshold, as it is out of fold."
            + " The internal AUROC here likewise ranks only patches of the same fold."
            * internal.metric.endswith("auroc")
        )
    if without:
        notes.append(f"No predictions for {listed.name} were given for: {'; '.join(dict.fromkeys(without))}.")
    return notes
