"""Readers and members of the panel who join or leave a study that is under way."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from histobench.errors import InputError, counted
from histobench.review import stages
from histobench.review.access import Reader, new_token, reader_named
from histobench.review.reopening import keep_hand_ins
from histobench.review.seats import Seat, seats_at
from histobench.review.settings import CONSENSUS, MAX_READERS, check_names
from histobench.review.status import ReviewStatus, status_of
from histobench.review.store import Project, Store, now


@dataclass(frozen=True)
class StatusWithLink(ReviewStatus):
    """The status after a reader was added. `token` is the last part of their link."""

    reader: str = ""
    token: str = ""


def _last_action(store: Store) -> int | None:
    return store.value("SELECT max(id) FROM actions")


def _enrol(store: Store, name: str, role: str, token: str) -> Reader:
    """Add a person to the project. Somebody who was dropped comes back with their earlier votes."""
    check_names("reader", [name], reserved=CONSENSUS)
    people = store.dicts("SELECT * FROM readers")
    if sum(row["dropped"] is None for row in people) >= MAX_READERS:
        raise InputError(f"A project has at most {MAX_READERS} people at a time.")
    known = next((row for row in people if row["name"].casefold() == name.casefold()), None)
    if known is None:
        return Reader(store.add("readers", name=name, role=role, token=token), name, role)
    if known["dropped"] is None:
        raise InputError(f"{known['name']} takes part already. `review revoke` gives them a new link.")
    if known["role"] != role:
        was, remedy = ("on the panel", "with") if known["role"] == "panel" else ("a reader", "without")
        raise InputError(f"{known['name']} was {was}, and can come back only as that: {remedy} --panel.")
    store.run("UPDATE readers SET dropped = NULL, token = ? WHERE id = ?", token, known["id"])
    return Reader(known["id"], known["name"], role)


def _stage_left_by_predecessor(store: Store, role: str) -> str | None:
    """Return the stage that closed because somebody of this role was dropped, if nothing has happened since."""
    last = store.row("SELECT * FROM history ORDER BY id DESC LIMIT 1")
    if last is None or last["event"] != "drop-reader" or last["round"] != store.last_round():
        return None
    details = json.loads(last["details"])
    return details["closed"] if (details["role"], details["last_action"]) == (role, _last_action(store)) else None


def _join_open_step(store: Store, reader: Reader) -> None:
    step = store.open_step()
    if step is None or step["stage"] == "consensus" or (step["stage"] == "panel") != (reader.role == "panel"):
        return
    if step["stage"] == "screening":
        stages.add_screeners(store, step)
    elif not store.row("SELECT 1 FROM seats WHERE step = ? AND seat = ?", step["id"], reader.id):
        stages.add_voter(store, step, reader.id)


def _effect_of_joining(store: Store, reader: Reader) -> str:
    step, name = store.open_step(), reader.name
    stage = step["stage"] if step else "done"
    if reader.role == "panel":
        size = len(store.reader_ids("panel"))
        rule = f"A majority is {size // 2 + 1} of {size}. The readers' agreement does not change."
        if stage == "consensus":
            return (
                f"The panel, {name} included, enters the joint decisions that are left. To have its members vote "
                f"alone first, run `review reopen --stage panel`. {rule}"
            )
        return f"{name} votes on {'every' if stage == 'panel' else 'any later'} dispute that the panel gets. {rule}"
    if stage in stages.BLIND_STAGES:
        work = "screens every field" if stage == "screening" and reader.id in seats_at(store, step) else "reads blind"
        return (
            f"{name} {work}, and the round waits for them. A cell is agreed only if their vote is the same too, so "
            "expect more disputes. Agreement gains their pairs, and Fleiss' kappa takes in their votes."
        )
    later = f"The cells so far keep their labels and their agreement. {name} takes part in any later search."
    if not store.value("SELECT count(*) FROM steps WHERE round = ?", store.last_round()):
        return later
    blind = "search" if store.last_round() else "read" if store.settings.protocol == "blinded" else "screening"
    return (
        f"{later} To have them judge this round too, run `review reopen --stage {blind}` before they open their link."
    )


def add_reader(project: str | Path, name: str, *, panel: bool = False) -> StatusWithLink:
    """Add a reader, on a running server too. Returns the status, whose first notes say what this changes.

    Args:
        project: The project file.
        name: The new reader's name, or that of one who was dropped and comes back.
        panel: Add them to the panel, which settles the disputes.

    Example:
        >>> _ = init_review("cells/images.csv", "study.review", readers=["Ann", "Bo"])
        >>> len(add_reader("study.review", "Cy").people)
        3
    """
    opened, token, notes = Project(project), new_token(), []
    with opened.writing() as store:
        reader = _enrol(store, name.strip(), "panel" if panel else "reader", token)
        if stage := _stage_left_by_predecessor(store, reader.role):  # so the order of the two commands does not matter
            stages.go_back_to(store, store.last_round(), stage)
            keep_hand_ins(store, but={reader.id})
            notes.append(f"The stage {stage}, which had closed when somebody was dropped, is open again.")
        _join_open_step(store, reader)
        store.record("add-reader", " ".join([f"{reader.name} joined{' the panel' * panel}.", *notes]))
        notes.append(_effect_of_joining(store, reader))
    status = status_of(opened, unblind=False)
    return StatusWithLink(**vars(replace(status, notes=notes + status.notes)), reader=reader.name, token=token)


def _effect_of_leaving(store: Store, reader: Reader, seat: Seat | None) -> list[str]:
    name, left = reader.name, len(store.reader_ids(reader.role))
    notes = [f"The link of {name} has ended. Their votes and marks stay, and count wherever they gave one."]
    if reader.role == "panel":
        rest = f"a majority is {left // 2 + 1} of {left}" if left else "the readers settle a dispute jointly"
        return [*notes, f"Where they gave none, {rest}. The readers' agreement does not change."]
    if seat and seat.stage == "screening" and store.settings.protocol == "independent" and not seat.finished:
        notes.append(
            f"They had screened {seat.done:,} of {counted(seat.total, 'field')}: a cell they left is no dispute."
        )
    elif seat and seat.stage != "screening":
        notes.append(
            f"They had answered {seat.done - seat.skipped:,} of {counted(seat.total, 'cell')}. Their pairs' kappas, "
            "and Fleiss' kappa, are of those cells alone, with wider intervals. Krippendorff's alpha uses every cell."
        )
    if left == 1:
        return [
            *notes,
            "One reader is left. A cell with no other vote rests on theirs, and adds nothing to the agreement.",
        ]
    return [*notes, f"A cell without their vote is agreed if the other {left} readers agree."]


def _hand_over_screening(store: Store, step: Any) -> list[str]:
    """If the only screener left before the end, let the next reader go on from that field. Return notes.

    The new screener sees no earlier mark, and reads those cells blind afterwards.
    """
    if seats_at(store, step) or store.value("SELECT max(done) = max(total) FROM seats WHERE step = ?", step["id"]):
        return []
    stages.add_screeners(store, step)
    ((number, seat),) = seats_at(store, step).items()
    name = store.value("SELECT name FROM readers WHERE id = ?", number)
    return [f"{name} takes over the screening after {seat.done:,} of {counted(seat.total, 'field')}."]


def drop_reader(project: str | Path, name: str) -> ReviewStatus:
    """Let a study go on without somebody. Returns the status, whose first notes say what this changes.

    Args:
        project: The project file.
        name: A reader, or a member of the panel. Their link ends at once, and their votes are kept.

    Example:
        >>> _ = init_review("cells/images.csv", "study.review", readers=["Ann", "Bo", "Cy"])
        >>> drop_reader("study.review", "Cy").stage
        'screening'
    """
    opened = Project(project)
    with opened.writing() as store:
        reader, step, closed = reader_named(store, name), store.open_step(), None
        if store.reader_ids("reader") == [reader.id]:
            raise InputError(f"{reader.name} is the only reader. Add another first, with `review add-reader`.")
        seat = seats_at(store, step).get(reader.id) if step else None
        store.run("UPDATE readers SET dropped = ?, token = ? WHERE id = ?", now(), new_token(), reader.id)
        sequel = _hand_over_screening(store, step) if seat and seat.stage == "screening" else []
        if seat and stages.close_if_handed_in(store, step):
            closed = seat.stage
            sequel.append(f"Nobody else had work left, so the stage {closed} has closed.")
        notes = _effect_of_leaving(store, reader, seat) + sequel
        if closed == "screening" and store.settings.protocol == "blinded":
            closed = None  # a newcomer joins the read
        if closed:
            notes.append("If you add somebody in their place before anyone goes on, it opens again for them.")
        text = " ".join([f"{reader.name} left{' the panel' * (reader.role == 'panel')}.", *sequel])
        store.record("drop-reader", text, role=reader.role, closed=closed, last_action=_last_action(store))
    status = status_of(opened, unblind=False)
    return replace(status, notes=notes + status.notes)
