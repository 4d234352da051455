"""Progress, counts and agreement. While a round is still read blind, it shows nothing that depends on a vote."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from histobench.labels.agreement import reader_agreement
from histobench.review.images import stored_images
from histobench.review.records import Records
from histobench.review.seats import pass_under_way
from histobench.review.stages import BLIND_STAGES
from histobench.review.store import Project, Store
from histobench.review.views import progress_of

_DISPUTED = ("disputed", "panel", "consensus")
_FIGURES = ("origin", "cells", "passes", "votes", "agreed", "disputed", "settled", "unjudged", "agreement", "yield")


@dataclass(frozen=True)
class ReviewStatus:
    """`counts` are of settled cells. A round's figures are None until they exist and may be seen."""

    name: str
    protocol: str
    classes: list[str]
    stage: str
    progress: list[dict[str, Any]]
    counts: dict[str, int]
    unsettled: int | None
    rounds: list[dict[str, Any]]
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))


def _counts(labels: pd.Series, classes: list[str]) -> dict[str, int]:
    return {name: int((labels == name).sum()) for name in classes}


def _passes(store: Store) -> list[dict[str, Any]]:
    """Each screener's marks as they stood at the end of each pass, or stand now in an unfinished one."""
    marks, settings = store.frame("SELECT reader, mark, pass, label FROM marks ORDER BY id"), store.settings
    screeners = store.dicts(
        "SELECT seat, name, done, total FROM seats JOIN steps ON steps.id = step JOIN readers ON readers.id = seat "
        "WHERE stage = 'screening' ORDER BY seat"
    )
    rows = []
    for screener in screeners:
        own = marks[marks["reader"] == screener["seat"]]
        reached = pass_under_way(screener["done"], screener["total"], settings.passes)
        for number in range(0 if (own["pass"] == 0).any() else 1, reached + 1):
            standing = own[own["pass"] <= number].drop_duplicates("mark", keep="last")["label"]
            rows.append({"reader": screener["name"], "pass": number, "counts": _counts(standing, settings.classes)})
    return rows


def _yield(cells: pd.DataFrame, sought: str) -> list[dict[str, int]]:
    judged = cells[cells["state"] != "unseen"]
    tallies = pd.DataFrame({"judged": 1, "found": judged["label"] == sought, "unsettled": judged["label"].isna()})
    return [
        {"batch": int(batch) + 1, **row.astype(int).to_dict()}
        for batch, row in tallies.groupby(judged["batch"]).sum().iterrows()
    ]


def _of_votes(records: Records, images: pd.DataFrame, readers: list[str], classes: list[str]) -> dict[str, Any]:
    """Only the votes given blind are independent."""
    judged = records.cells[records.cells["state"] != "unseen"]
    blind = Records(judged, records.votes[records.votes["stage"].isin(BLIND_STAGES)])
    votes, agreement = blind.votes, None
    if votes["cell"].duplicated().any():
        agreement = reader_agreement(blind.label_set(images, "the project", readers), readers=readers)
    by_reader = {name: _counts(votes["label"][votes["reader"] == name], classes) for name in readers}
    return {"cells": len(records.cells), "votes": by_reader if len(votes) else None, "agreement": agreement}


def _of_outcomes(cells: pd.DataFrame, classes: list[str], is_search: bool) -> dict[str, Any]:
    return {
        "agreed": _counts(cells["label"][cells["state"] == "agreed"], classes),
        "disputed": int(cells["state"].isin(_DISPUTED).sum()),
        "settled": _counts(cells["label"], classes),
        "unjudged": int((cells["state"] == "unseen").sum()),
        "yield": _yield(cells, classes[0]) if is_search else None,
    }


def status_of(project: Project, *, unblind: bool) -> ReviewStatus:
    settings, images = project.settings, stored_images(project)
    with project.reading() as store:
        step, records, passes = store.open_step(), Records.read(store), _passes(store)
        progress, stored = progress_of(store, step), store.dicts("SELECT id, origin FROM rounds ORDER BY id")
        readers = store.column("SELECT name FROM readers WHERE role = 'reader' ORDER BY id")
    stage, rounds, notes = step["stage"] if step else "done", [], list[str]()
    for row in stored:
        number, own = row["id"], records.where(records.cells["round"] == row["id"])
        blinded = stage in BLIND_STAGES and step["round"] == number
        figures: dict[str, Any] = dict.fromkeys(_FIGURES)
        if unblind or not blinded:
            figures |= _of_votes(own, images, readers, settings.classes)
            figures |= {"origin": json.loads(row["origin"]), "passes": None if number else passes}
        if not blinded:
            figures |= _of_outcomes(own.cells, settings.classes, number > 0)
        rounds.append({"round": number, "blinded": blinded, **figures})
        if figures["agreement"]:  # a project's classes cannot be misspelt
            notes += [note for note in figures["agreement"].notes if "--map" not in note]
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
    )


def review_status(project: str | Path, *, unblind: bool = False) -> ReviewStatus:
    """Whoever runs a project is often one of its readers, so the open round's votes show only with `unblind`."""
    return status_of(Project(project), unblind=unblind)
