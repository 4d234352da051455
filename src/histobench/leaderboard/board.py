"""Rank the models on one set of patches, and test each against the best."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from histobench.errors import InputError
from histobench.leaderboard.entries import Entry
from histobench.leaderboard.scores import ScoredRun, Standing
from histobench.notes import about
from histobench.results import Result
from histobench.runs.folder import RunFolder
from histobench.runs.scoring import METRIC_NAMES, gap_warning, interval_notes
from histobench.stats.intervals import Figure, holm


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


def board_of(root: Path, runs: list[ScoredRun], entries: list[Entry]) -> DatasetBoard:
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
    return DatasetBoard(
        name, split, audit, standings, warnings, notes + _import_notes(standings) + _seed_notes(standings)
    )


def _import_notes(standings: list[Standing]) -> list[str]:
    imported = [standing for standing in standings if standing.imported]
    if not imported:
        return []
    names = "; ".join(standing.arm for standing in imported)
    notes = [f"Made elsewhere, so it cannot be checked that training left these patients out: {names}."]
    notes += [note for s in imported for run in s.runs for note in about(s.arm, run.record.get("notes", []))]
    return list(dict.fromkeys(notes))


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


def corrected(p_values: Sequence[float | None]) -> list[float | None]:
    """Apply Holm's correction to those of the p-values that exist."""
    known = [p for p in p_values if p is not None]
    adjusted = iter(holm(known) if known else [])
    return [None if p is None else next(adjusted) for p in p_values]


def pair_tests(figures: Sequence[Figure]) -> dict[tuple[int, int], float | None]:
    """Return the Holm-corrected p-value of each pair of figures, by their positions."""
    pairs = list(combinations(range(len(figures)), 2))
    return dict(zip(pairs, corrected([(figures[j] - figures[i]).p_value() for i, j in pairs]), strict=True))


def _test_against_best(standings: list[Standing]) -> None:
    """Test each model's AUROC against the best one's.

    The best is chosen on these same data, so Holm's correction is for all pairs of models, not only those with the
    best.
    """
    figures = [standing.figure("auroc") for standing in standings]
    standings[0].is_best = not np.isnan(figures[0].value)
    p_holm = pair_tests(figures)
    for j, standing in enumerate(standings[1:], 1):
        difference = figures[j] - figures[0]
        standing.versus_best, standing.p_value = difference.estimate(), difference.p_value()
        standing.p_holm = p_holm[0, j]
