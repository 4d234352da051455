"""Reopen a closed stage, or correct one settled cell. Both are recorded in the history."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from histobench.errors import InputError, counted, listing
from histobench.labels.names import resolve
from histobench.review.access import reader_named
from histobench.review.instructions import class_named
from histobench.review.seats import seats_at
from histobench.review.settings import check_choice
from histobench.review.stages import BLIND_STAGES, STAGES, go_back_to
from histobench.review.status import ReviewStatus, status_of
from histobench.review.store import JOINT, Project, Store, now

MAX_REASON = 500
_POSITION = re.compile(r"(.+):\s*(\d+(?:\.\d*)?)\s*,\s*(\d+(?:\.\d*)?)")


def _with_reason(text: str, reason: str | None) -> str:
    if reason and len(reason) > MAX_REASON:
        raise InputError(f"--reason takes at most {MAX_REASON} characters, not {len(reason):,}.")
    return f"{text} Reason: {reason.strip()}" if reason else text


def keep_hand_ins(store: Store, *, but: set[int]) -> None:
    """In a step that was just reopened, count those with no work left as handed in, except the readers in `but`."""
    for number, seat in seats_at(store, store.open_step()).items():
        if number not in but and seat.done == seat.due:
            store.run("UPDATE seats SET finished = 1 WHERE step = ? AND seat = ?", *seat.key)


def _stages_behind(store: Store) -> list[str]:
    """The stages of the last round that come before the open one, whether or not they had anything to do."""
    round, step, settings = store.last_round(), store.open_step(), store.settings
    has = {
        "screening": not round and settings.passes > 0,
        "read": not round and settings.protocol == "blinded",
        "search": round > 0,
        "panel": bool(store.reader_ids("panel")),
        "consensus": True,
    }
    if not round and store.row("SELECT 1 FROM cells WHERE state = 'imported'"):
        return []
    return [stage for stage in STAGES[: STAGES.index(step["stage"]) if step else None] if has[stage]]


def _chosen_stage(store: Store, stage: str | None) -> str:
    behind = _stages_behind(store)
    if stage is None:
        held = "SELECT stage FROM steps WHERE round = ? AND closed IS NOT NULL AND withdrawn IS NULL ORDER BY id DESC"
        stage = next((name for name in store.column(held, store.last_round()) if name in behind), None)
    else:
        check_choice("--stage", stage, STAGES)
    if stage is None or stage not in behind:
        possible = f"These can be: {listing(behind)}." if behind else "No stage of the last round has closed."
        raise InputError(
            f"{f'The stage {stage} cannot' if stage else 'Nothing can'} be reopened. {possible} While a stage is open, "
            "readers take back their own hand-in. `review correct` changes a settled cell of any round."
        )
    return stage


def reopen_review(
    project: str | Path, *, stage: str | None = None, readers: Sequence[str] = (), reason: str | None = None
) -> ReviewStatus:
    """Open a closed stage of the last round again, with all its votes. Returns the status.

    Args:
        project: The project file.
        stage: "screening", "read", "search", "panel" or "consensus". The default is the one that closed last.
        readers: Only these have to hand in again, and anyone who has new work. The default is everyone.
        reason: Why, for the history.

    Example:
        >>> reopen_review("in-consensus.review", stage="panel", reason="Handed in too early.").stage
        'panel'
    """
    opened = Project(project)
    with opened.writing() as store:
        stage, round = _chosen_stage(store, stage), store.last_round()
        named = [reader_named(store, name) for name in ([readers] if isinstance(readers, str) else readers)]
        go_back_to(store, round, stage)
        step = store.open_step()
        if step is None or step["stage"] != stage:
            raise InputError(f"Nobody would have anything to do in the stage {stage}. Choose an earlier --stage.")
        seats = seats_at(store, step)
        if outsiders := [reader.name for reader in named if reader.id not in seats]:
            why = "It is handed in jointly" if JOINT in seats else f"It has no work for {listing(outsiders)}"
            raise InputError(f"--readers does not fit the stage {stage}. {why}.")
        if named:
            keep_hand_ins(store, but={reader.id for reader in named})
        store.record("reopen", _with_reason(f"The stage {stage} was reopened.", reason), stage=stage)
        notes = [
            f"The stage {stage} is open again, with its work as it was handed in. What it settled is unsettled until "
            "it closes. Votes of later stages come back for the cells that reach them again."
        ]
        if stage in BLIND_STAGES and store.row("SELECT 1 FROM steps WHERE round = ? AND revealed", round):
            notes.append(
                "Readers may have seen each other's votes, so a changed vote does not count for the agreement."
            )
        corrected = "SELECT count(DISTINCT cell) FROM corrections JOIN cells ON cells.id = cell WHERE round = ?"
        if number := store.value(corrected, round):
            notes.append(f"The corrections of {counted(number, 'cell')} will outrank what the readers settle.")
    status = status_of(opened, unblind=False)
    return replace(status, notes=notes + status.notes)


def _cell_named(store: Store, cell: int | str) -> Any:
    query = (
        "SELECT cells.*, name, mpp FROM cells JOIN images ON images.id = image WHERE state NOT IN ('removed', 'unseen')"
    )
    text = str(cell).strip()
    if re.fullmatch(r"[0-9]{1,15}", text):
        if (row := store.row(f"{query} AND cells.id = ?", int(text))) is None:
            raise InputError(f"The project has no cell {text}. The vote table of `review export` has the numbers.")
        return row
    if (match := _POSITION.fullmatch(text)) is None:
        raise InputError(f"A cell is named by its number in the vote table, or as IMAGE:X,Y. {text} is neither.")
    image, x, y = match[1].strip(), float(match[2]), float(match[3])
    found = resolve([image], store.column("SELECT name FROM images"), source="The cell", target="the project")
    if image not in found:
        raise InputError(f"The project has no image {image}.")
    rows = [(abs(complex(row["x"] - x, row["y"] - y)), row) for row in store.run(f"{query} AND name = ?", found[image])]
    near = [row for away, row in rows if away < 1] or [
        row for away, row in rows if away <= store.settings.radius_px(row["mpp"])
    ]
    if len(near) != 1:
        which = f" Name one by its number: {listing(row['id'] for row in near)}." if near else ""
        raise InputError(f"There are {len(near) or 'no'} cells within {store.settings.distance} of {text}.{which}")
    return near[0]


def correct_cell(
    project: str | Path, cell: int | str, label: str | None, *, by: str | None = None, reason: str | None = None
) -> ReviewStatus:
    """Give a settled or an excluded cell another class. The votes and the agreement stay. Returns the status.

    Args:
        project: The project file.
        cell: Its number in the vote table, or its position as "IMAGE:X,Y".
        label: The right class, or None to exclude the cell from the labels.
        by: The reader or member of the panel who decided it, for the vote table and the history.
        reason: Why, for the history.

    Example:
        >>> labels = {"labels": "cells/labels.csv", "labels_as": "settled"}
        >>> _ = init_review("cells/images.csv", "study.review", readers=["Ann", "Bo"], **labels)
        >>> correct_cell("study.review", 1, "mitosis", reason="Seen at higher power.").counts["mitosis"]
        14
    """
    opened = Project(project)
    with opened.writing() as store:
        row, label = _cell_named(store, cell), None if label is None else class_named(store, label)
        name = f"Cell {row['id']}, at ({row['x']:g}, {row['y']:g}) on {row['name']},"
        if row["label"] is None and row["state"] != "excluded":
            raise InputError(f"{name} is not settled yet. The readers can still change their votes on it.")
        was = (store.row("SELECT label FROM corrections WHERE cell = ? ORDER BY id DESC", row["id"]) or row)["label"]
        if was == label:
            raise InputError(f"{name} is {label or 'excluded'} already.")
        who = reader_named(store, by).name if by is not None else ""
        store.add("corrections", cell=row["id"], label=label, entered_by=who, time=now())
        text = f"{name} was corrected from {was or 'excluded'} to {label or 'excluded'}{who and f' by {who}'}."
        store.record("correct", _with_reason(text, reason), round=row["round"], cell=row["id"], was=was, label=label)
    status = status_of(opened, unblind=False)
    return replace(status, notes=[text, *status.notes])
