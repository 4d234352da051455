"""Progress, counts and agreement. While a round is still read blind, it shows nothing that depends on a vote."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from histobench.errors import counted
from histobench.labels.agreement import MaybeMisspelt, reader_agreement
from histobench.results import Result
from histobench.review.hot_spots import in_hot_spots, stored_hot_spots
from histobench.review.images import stored_images
from histobench.review.records import REOPENED, Records
from histobench.review.seats import pass_under_way
from histobench.review.stages import BLIND_STAGES
from histobench.review.store import Project, Store
from histobench.review.views import progress_of

_DISPUTED = ("disputed", "panel", "consensus")
_FIGURES = (
    *("origin", "cells", "passes", "votes", "agreed", "disputed", "settled", "unjudged", "agreement", "yield"),
    *("cannot_judge", "single", "excluded", "corrected"),
)


@dataclass(frozen=True)
class ReviewStatus(Result, rows="progress"):
    """A project's progress and results.

    `counts` has the settled cells of each class. A round's figures are None until they exist and may be seen.
    """

    name: str
    protocol: str
    classes: list[str]
    stage: str
    progress: list[dict[str, Any]]
    counts: dict[str, int]
    unsettled: int | None
    rounds: list[dict[str, Any]]
    notes: list[str]
    people: list[dict[str, Any]] = field(default_factory=list)
    history: list[dict[str, Any]] = field(default_factory=list)
    hot_spots: list[dict[str, Any]] = field(default_factory=list)


def _counts(labels: pd.Series, classes: list[str]) -> dict[str, int]:
    return {name: int((labels == name).sum()) for name in classes}


def _passes(store: Store) -> list[dict[str, Any]]:
    """Each screener's marks as they stood at the end of each pass, or stand now in an unfinished one."""
    marks, settings = store.frame("SELECT reader, mark, pass, label FROM marks ORDER BY id"), store.settings
    screeners = store.dicts(
        "SELECT seat, name, done, total FROM seats JOIN steps ON steps.id = step JOIN readers ON readers.id = seat "
        "WHERE stage = 'screening' AND withdrawn IS NULL ORDER BY seat"
    )
    rows = []
    for screener in screeners:
        own = marks[marks["reader"] == screener["seat"]]
        reached = pass_under_way(screener["done"], screener["total"], settings.passes)
        for number in range(0 if (own["pass"] == 0).any() else 1, reached + 1):
            standing = own[own["pass"] <= number].drop_duplicates("mark", keep="last")["label"]
            rows.append({"reader": screener["name"], "pass": number, "counts": _counts(standing, settings.classes)})
    return rows


def _yield(records: Records, sought: str) -> list[dict[str, int]]:
    cells = records.cells
    tallies = pd.DataFrame({"judged": 1, "found": cells["label"] == sought, "unsettled": records.unsettled})
    return [
        {"batch": int(batch) + 1, **row.astype(int).to_dict()}
        for batch, row in tallies[cells["state"] != "unseen"].groupby(cells["batch"]).sum().iterrows()
    ]


def _of_votes(records: Records, images: pd.DataFrame, readers: list[str], classes: list[str]) -> dict[str, Any]:
    """Return a round's vote counts and agreement, from the blind votes alone, since only those are independent."""
    judged = records.cells[records.cells["state"] != "unseen"]
    blind = Records(judged, records.votes[records.votes["stage"].isin(BLIND_STAGES)])
    answers, agreement = blind.votes, None
    votes = answers.dropna(subset="label")
    if votes["cell"].duplicated().any():
        voters = [name for name in readers if (votes["reader"] == name).any()]
        agreement = reader_agreement(blind.label_set(images, "the project", voters), readers=voters)
    by_reader = {name: _counts(votes["label"][votes["reader"] == name], classes) for name in readers}
    return {
        "cells": len(records.cells),
        "votes": by_reader if len(answers) else None,
        "cannot_judge": {name: int(n) for name, n in answers["reader"][answers["label"].isna()].value_counts().items()},
        "agreement": agreement,
    }


def _of_outcomes(records: Records, classes: list[str], is_search: bool) -> dict[str, Any]:
    """Count a round's outcomes. `agreed`, `single` and `disputed` are before corrections, and `settled` after."""
    cells, state = records.cells, records.cells["state"]
    has_votes = cells.index.isin(records.votes.dropna(subset="label")["cell"])
    return {
        "agreed": _counts(cells["uncorrected"][state == "agreed"], classes),
        "single": _counts(cells["uncorrected"][state == "single"], classes),
        "disputed": int((state.isin(_DISPUTED) | ((state == "excluded") & has_votes)).sum()),
        "excluded": int(records.excluded.sum()),
        "corrected": int(cells["corrected"].sum()),
        "settled": _counts(cells["label"], classes),
        "unjudged": int((state == "unseen").sum()),
        "yield": _yield(records, classes[0]) if is_search else None,
    }


def _hot_spots(spots: pd.DataFrame, records: Records, images: pd.DataFrame, sought: str, ended: bool) -> list[Any]:
    """Return a row for each hot spot. Its count is None until every cell is settled, since it would be too low."""
    cells = records.cells.assign(image=images.index[records.cells["image"].to_numpy(dtype=int)])
    inside, rows = in_hot_spots(cells, spots), []
    found, excluded = (
        cells["image"][inside & kind].value_counts() for kind in (cells["label"] == sought, records.excluded)
    )
    for name, spot in spots.iterrows():
        count = int(found.get(name, 0))
        figures = {"count": count, "density_per_mm2": count / spot["area_mm2"], "excluded": int(excluded.get(name, 0))}
        known = {"image": name, "area_mm2": float(spot["area_mm2"]), "detected": int(spot["detected"])}
        rows.append(known | (figures if ended else dict.fromkeys(figures)))
    return rows


def _caveats(store: Store, records: Records, hidden: int | None) -> list[str]:
    """Return notes on what the figures do not show by themselves. `hidden` is a round that is still blind."""
    shown, notes = records.where(records.cells["round"] != hidden), []
    if single := int((shown.cells["state"] == "single").sum()):
        notes.append(f"Settled by one reader's vote, with no second opinion: {counted(single, 'cell')}.")
    if changed := int((shown.votes["stage"] == REOPENED).sum()):
        notes.append(
            f"Changed after a reopening: {counted(changed, 'vote')}. The labels follow the change. "
            "The readers' counts and their agreement are of the votes as they were given blind."
        )
    if store.value("SELECT count(*) FROM steps WHERE stage = 'screening' AND revealed"):
        notes.append("The screening was reopened after its votes had been shown. Marks made since then are not blind.")
    if hidden != 0 and (fields := store.value("SELECT count(*) FROM unjudged_fields")):
        notes.append(f"Passed over as impossible to judge, counting each pass and reader: {counted(fields, 'field')}.")
    if store.value("SELECT count(*) FROM hot_spots"):
        missed = "" if store.settings.passes else " Cells that it missed are not counted: `init --passes 1` finds them."
        notes.append(f"A hot spot lies where the detector counted most, and is not moved afterwards.{missed}")
    return notes


def status_of(project: Project, *, unblind: bool) -> ReviewStatus:
    settings, images = project.settings, stored_images(project)
    with project.reading() as store:
        step, records, passes = store.open_step(), Records.read(store), _passes(store)
        progress, stored = progress_of(store, step), store.dicts("SELECT id, origin FROM rounds ORDER BY id")
        readers = store.column("SELECT name FROM readers WHERE role = 'reader' ORDER BY id")
        people = store.dicts("SELECT name, role, dropped FROM readers ORDER BY id")
        stage, spots = step["stage"] if step else "done", stored_hot_spots(store)
        hidden = step["round"] if stage in BLIND_STAGES else None
        notes = _caveats(store, records, hidden)
        history = store.dicts(
            "SELECT time, event, text FROM history WHERE ? OR event != 'correct' OR round IS NOT ? ORDER BY id",
            *(unblind, hidden),
        )
    rounds = []
    for row in stored:
        number, own = row["id"], records.where(records.cells["round"] == row["id"])
        blinded = number == hidden
        figures: dict[str, Any] = dict.fromkeys(_FIGURES)
        if unblind or not blinded:
            figures |= _of_votes(own, images, readers, settings.classes)
            figures |= {"origin": json.loads(row["origin"]), "passes": None if number else passes}
        if not blinded:
            figures |= _of_outcomes(own, settings.classes, number > 0)
        rounds.append({"round": number, "blinded": blinded, **figures})
        if figures["agreement"]:  # a project's classes cannot be misspelt
            notes += [note for note in figures["agreement"].notes if not isinstance(note, MaybeMisspelt)]
    if stage in BLIND_STAGES and not unblind:
        notes.insert(0, "The counts and the agreement of this round stay hidden until every reader has handed in.")
    if settings.protocol == "independent" and rounds[0]["agreement"]:
        notes.append("Kappa is of the cells that both readers marked. A cell that one passed over is a dispute.")
    return ReviewStatus(
        name=settings.name,
        protocol=settings.protocol,
        classes=settings.classes,
        stage=stage,
        progress=progress,
        counts=_counts(records.cells["label"], settings.classes),
        unsettled=None if stage == "screening" else int(records.unsettled.sum()),
        rounds=rounds,
        notes=list(dict.fromkeys(notes)),
        people=people,
        history=history,
        hot_spots=_hot_spots(spots, records, images, settings.classes[0], stage == "done"),
    )


def review_status(project: str | Path, *, unblind: bool = False) -> ReviewStatus:
    """Return a project's progress, counts, agreement and history.

    Args:
        project: The project file.
        unblind: Also count the votes of a round that is still blind. Whoever runs a project is often one of its
            readers, so they are hidden by default.

    Example:
        >>> _ = init_review("cells/images.csv", "study.review", readers=["Ann", "Bo"])
        >>> review_status("study.review").stage
        'screening'
    """
    return status_of(Project(project), unblind=unblind)
