"""Rank the models on one set of patches, and test each against the best."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from histobench.errors import InputError, counted
from histobench.leaderboard.entries import Entry
from histobench.leaderboard.metrics import DEFAULT_METRIC, METRIC_WORDS, METRICS, what_it_takes
from histobench.leaderboard.scores import FoldScore, ScoredRun, Standing, Verdict
from histobench.notes import Alert, Caveat, Remark, about
from histobench.results import Result
from histobench.runs.folder import RunFolder
from histobench.runs.scoring import METRIC_NAMES, gap_warning, interval_notes
from histobench.stats.intervals import Figure, holm
from histobench.stats.power import LEVEL, power_of

_POOLING_GAP = 0.02


@dataclass(frozen=True)
class DatasetBoard(
    Result, keys="dataset=name split **_sizes ranked_by=metric folds standings warnings notes", rows="standings"
):
    """The leaderboard of one dataset. `standings` are its rows, one for each model, from the best by `metric` down."""

    name: str
    split: str
    audit: dict[str, Any]
    standings: list[Standing]
    warnings: list[str]
    notes: list[str]
    metric: str = DEFAULT_METRIC

    @property
    def metric_name(self) -> str:
        return METRIC_WORDS[self.metric]

    @property
    def folds(self) -> list[str]:
        """The names of the folds, if the figures are pooled out of fold."""
        return list(self.standings[0].folds)

    @property
    def enough_patients(self) -> list[str]:
        """Say what it would take to tell the best model from the next one, if the test did not."""
        if len(self.standings) < 2 or not (power := self.standings[1].power):
            return []
        said = power.notes(self.metric_name, "patient" if self._sizes["groups"] else "patch")
        return [f"“{self.standings[0].arm}” against “{self.standings[1].arm}”: {text}" for text in said]

    @property
    def _sizes(self) -> dict[str, Any]:
        return {key: self.audit["splits"][self.split][key] for key in ("n", "groups")}


def board_of(root: Path, runs: list[ScoredRun], entries: list[Entry], metric: str = DEFAULT_METRIC) -> DatasetBoard:
    """Rank the runs of one dataset. `entries` tell how many seeds were planned."""
    name, split, folder = runs[0].entry.dataset, runs[0].split, RunFolder(root / runs[0].folder)
    if len({run.record["data_fingerprint"] for run in runs}) > 1:
        raise InputError(f"The runs of {name} in {root} saw different data, and cannot be compared.")
    standings = [
        Standing(
            [run for run in runs if run.entry.arm == arm],
            len({entry.seed for entry in entries if (entry.dataset, entry.arm) == (name, arm)}),
        )
        for arm in dict.fromkeys(run.entry.arm for run in runs)
    ]
    standings.sort(key=lambda standing: -np.nan_to_num(standing.figure(metric).value, nan=-1))
    audit = folder.audit()
    _test_against_best(standings, metric, audit["splits"][split]["groups"] or audit["splits"][split]["n"])
    _pair_on_folds(standings)
    warnings = [Alert(f"Leakage: {leak}") for leak in audit["leakage"]] + audit["warnings"]
    if audit["synthetic"]:
        warnings.insert(0, "The data is synthetic. These figures say nothing about real tissue.")
    if split == "val":
        warnings.append(Caveat("These are validation scores, which are optimistic if anything was chosen by them."))
    if unranked := [s.arm for s in standings if s.estimate(metric) is None]:
        why = f"for lack of {METRIC_WORDS[metric]}, which takes {what_it_takes(metric)}"
        warnings.append(Alert(f"Not ranked, {why}: {'; '.join(unranked)}."))
    for standing in standings:
        gap = gap_warning(standing.val_auroc, standing.figure("auroc").value)
        warnings += [f"{standing.arm}: {w}" for w in (gap, *standing.runs[0].record.get("cautions", [])) if w]
    shown = {
        f"{METRIC_NAMES.get(key, METRIC_WORDS[key])} of {standing.arm}": standing.figure(key)
        for standing in standings
        for key in dict.fromkeys((*METRICS, metric))
        if all(key in run.figures for run in standing.runs)
    }
    notes = audit["notes"] + interval_notes(replace(folder.predictions(split), notes=()), shown)
    notes += _fold_notes(standings, metric) + _import_notes(standings) + _seed_notes(standings)
    board = DatasetBoard(name, split, audit, standings, warnings, notes, metric)
    return replace(board, notes=board.enough_patients + notes)


def _pair_on_folds(standings: list[Standing]) -> None:
    best = standings[0]
    for standing in standings:
        for name, fold in standing.runs[0].folds.items():
            figure = standing.fold_figure(name)
            versus_best = None if standing is best else (figure - best.fold_figure(name)).estimate()
            standing.folds[name] = FoldScore(fold.n, fold.groups, figure.estimate(), versus_best)


def _fold_notes(standings: list[Standing], metric: str) -> list[str]:
    if not (folds := standings[0].folds):
        return []
    notes: list[str] = [
        Caveat(
            f"The figures are pooled over {counted(len(folds), 'fold')}, the same for every model trained here: each "
            "patch is predicted by the model that did not see its fold. Intervals and tests allow for other test "
            "patients, and not for other training data."
        )
    ]
    apart = []
    for standing in standings:
        own = [value for fold in standing.folds.values() if (value := fold.estimate.value) is not None]
        if len(own) > 1 and abs(np.mean(own) - (pooled := standing.figure(metric).value)) > _POOLING_GAP:
            apart.append(f"{standing.arm} ({np.mean(own):.3f} and {pooled:.3f})")
    if apart:
        notes.append(
            f"The mean of the folds' own {METRIC_WORDS[metric]} and the pooled one differ, as they do where folds "
            f"differ in their models, sizes or shares of each class. Report both: {'; '.join(apart)}."
        )
    return notes


def _import_notes(standings: list[Standing]) -> list[str]:
    imported = [standing for standing in standings if standing.imported]
    if not imported:
        return []
    names = "; ".join(standing.arm for standing in imported)
    notes = [f"Made elsewhere, so it cannot be checked that training left these patients out: {names}."]
    if lacking := [s.arm for s in imported if not s.operating_point and any(o.operating_point for o in standings)]:
        why = "each fold's validation predictions" if standings[0].folds else "labelled val rows in the file"
        notes.append(f"No operating point, which takes {why}: {'; '.join(lacking)}.")
    notes += [note for s in imported for run in s.runs for note in about(s.arm, run.record.get("notes", []))]
    return list(dict.fromkeys(notes))


def _seed_notes(standings: list[Standing]) -> list[str]:
    kinds = {
        Caveat("One seed only, so the intervals and tests leave out how seeds differ"): lambda s: len(s.runs) == 1,
        Remark("Every seed gives the same AUROC, as a probe with all labels does"): lambda s: s.sd("auroc") == 0,
    }
    found = {text: [s.arm for s in standings if applies(s)] for text, applies in kinds.items()}
    return [
        type(text)(f"{text}: {'all models' if len(arms) == len(standings) else '; '.join(arms)}.")
        for text, arms in found.items()
        if arms
    ]


def corrected(p_values: Sequence[float | None]) -> list[float | None]:
    """Apply Holm's correction to those of the p-values that exist."""
    known = [p for p in p_values if p is not None]
    adjusted = iter(holm(known) if known else [])
    return [None if p is None else next(adjusted) for p in p_values]


def pair_tests(figures: Sequence[Figure]) -> dict[tuple[int, int], float | None]:
    """Return the Holm-corrected p-value of each pair of figures, by their positions."""
    pairs = list(combinations(range(len(figures)), 2))
    return dict(zip(pairs, corrected([(figures[j] - figures[i]).p_value() for i, j in pairs]), strict=True))


def _test_against_best(standings: list[Standing], metric: str, patients: int) -> None:
    """Test each model's figure against the best one's.

    The best is chosen on these same data, so Holm's correction is for all pairs of models, not only those with the
    best. The number of patients that a difference takes is for Holm's strictest level, and so on the safe side.
    """
    figures = [standing.figure(metric) for standing in standings]
    standings[0].is_best = not np.isnan(figures[0].value)
    p_holm = pair_tests(figures)
    for j, standing in enumerate(standings[1:], 1):
        difference = figures[j] - figures[0]
        standing.versus_best, standing.p_value = difference.estimate(), difference.p_value()
        standing.p_holm = p_holm[0, j]
        if standing.p_holm is not None:
            level = LEVEL / sum(p is not None for p in p_holm.values())
            standing.power = power_of(difference, patients, level=level, told_apart=standing.verdict == Verdict.WORSE)
