"""The actions that readers send. One names no reader and no cell, only a position in the sender's own queue."""

import json
from collections import Counter
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field

from histobench.review.access import Reader
from histobench.review.seats import (
    Refused,
    Seat,
    cell_at,
    own_answer,
    own_answers,
    pass_under_way,
    require_seat,
    seats_at,
)
from histobench.review.stages import close_if_handed_in
from histobench.review.store import Store, now

VOTING_STAGES = ("read", "search", "panel", "consensus")
MAX_INDEX = 2**31
_Index = Annotated[int, Field(ge=0, le=MAX_INDEX)]
_Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
_MOVED_ON = "The queue had moved on, in another window or at a colleague's keyboard."


class _Action(BaseModel):
    """The base of the actions. `request` is an id that the sender makes up, so that a repeat changes nothing.

    A reader hands in when they have finished a stage. A later change takes that back or, with `unless_handed_in`, is
    refused.
    """

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)
    stages: ClassVar[tuple[str, ...] | None] = None

    request: _Name
    step: _Index
    unless_handed_in: bool = False


def _update(store: Store, seat: Seat, **values: int) -> None:
    """Update a reader's progress. Unless `finished` is given, this takes back their hand-in."""
    values = {"finished": False} | values
    changes = ", ".join(f"{name} = ?" for name in values)
    store.run(f"UPDATE seats SET {changes} WHERE step = ? AND seat = ?", *values.values(), *seat.key)


def _check_class(store: Store, label: str | None) -> None:
    if label is not None and label not in store.settings.classes:
        raise Refused("The project has no such class.", 422)


def _answer(store: Store, reader: Reader, seat: Seat, position: int, label: str | None, *, done: int) -> None:
    """Store a vote, which replaces the reader's earlier one on that cell.

    With no label, it means "cannot judge" if `position` is below `done`, and otherwise it is an undo.
    """
    _check_class(store, label)
    sought, earlier = store.settings.classes[0], own_answer(store, seat, position)
    vote = {"cell": cell_at(store, seat, position)["id"], "label": label, "reader": reader.id}
    store.add(
        "votes", step=seat.key[0], seat=seat.number, cannot_judge=not label and position < done, time=now(), **vote
    )
    _set_skipped(store, seat, position, 0)
    found = seat.found + (label == sought) - (earlier is not None and earlier["label"] == sought)
    _update(store, seat, done=done, found=found)


def _set_skipped(store: Store, seat: Seat, position: int, turn: int) -> None:
    store.run("UPDATE queue SET skipped = ? WHERE step = ? AND seat = ? AND position = ?", turn, *seat.key, position)


def _done_after(store: Store, seat: Seat, position: int) -> int:
    """Return `done` after an answer at this position. Only the next cell and the skipped ones can be answered."""
    if position == seat.done < seat.due:
        return seat.done + 1
    if position < seat.done and cell_at(store, seat, position)["skipped"]:
        return seat.done
    raise Refused(_MOVED_ON)


class Vote(_Action):
    stages = VOTING_STAGES
    action: Literal["vote"]
    position: _Index
    label: str

    def apply(self, store: Store, reader: Reader, seat: Seat) -> None:
        _answer(store, reader, seat, self.position, self.label, done=_done_after(store, seat, self.position))


class CannotJudge(_Action):
    """An answer that is no vote: the cell is left to the others."""

    stages = VOTING_STAGES
    action: Literal["cannot_judge"]
    position: _Index

    def apply(self, store: Store, reader: Reader, seat: Seat) -> None:
        _answer(store, reader, seat, self.position, None, done=_done_after(store, seat, self.position))


class Skip(_Action):
    """Put a cell off. It comes back after all the others, and must be answered before the reader hands in."""

    stages = VOTING_STAGES
    action: Literal["skip"]
    position: _Index

    def apply(self, store: Store, reader: Reader, seat: Seat) -> None:
        done = _done_after(store, seat, self.position)
        last = store.value(
            "SELECT max(skipped) FROM queue INDEXED BY queue_skipped WHERE step = ? AND seat = ? AND skipped > 0",
            *seat.key,
        )
        _set_skipped(store, seat, self.position, (last or 0) + 1)
        _update(store, seat, done=done)


class Revise(_Action):
    """Change an earlier answer from `was` to `label`, and leave the later ones. None is "cannot judge" in both."""

    stages = VOTING_STAGES
    action: Literal["revise"]
    position: _Index
    was: str | None
    label: str | None

    def apply(self, store: Store, reader: Reader, seat: Seat) -> None:
        earlier = own_answer(store, seat, self.position)
        if earlier is None or earlier["label"] != self.was:
            raise Refused("That cell's answer had been changed, in another window or at a colleague's keyboard.")
        if self.label != self.was:
            _answer(store, reader, seat, self.position, self.label, done=seat.done)


class Undo(_Action):
    stages = VOTING_STAGES
    action: Literal["undo"]
    position: _Index

    def apply(self, store: Store, reader: Reader, seat: Seat) -> None:
        if self.position != seat.done - 1:
            raise Refused(_MOVED_ON)
        _answer(store, reader, seat, self.position, None, done=self.position)


class Mark(_Action):
    """Place, move or reclassify the sender's mark of this name. With no label, remove it.

    `apart` says that the sender saw no other mark of theirs within the radius. If there is one, this is refused.
    """

    stages = ("screening",)
    action: Literal["mark"]
    mark: _Name
    image: _Index
    x: float
    y: float
    label: str | None
    apart: bool = False

    def apply(self, store: Store, reader: Reader, seat: Seat) -> None:
        _check_class(store, self.label)
        image = store.row("SELECT width, height, mpp FROM images WHERE id = ?", self.image)
        if image is None or not (0 <= self.x <= image["width"] and 0 <= self.y <= image["height"]):
            raise Refused("That position is not on an image of the project.", 422)
        if self.apart and store.row(
            "SELECT 1 FROM standing_marks WHERE reader = ?1 AND image = ?2 AND mark != ?3 "
            "AND (x - ?4) * (x - ?4) + (y - ?5) * (y - ?5) < ?6 * ?6",
            *(reader.id, self.image, self.mark, self.x, self.y, store.settings.radius_px(image["mpp"])),
        ):
            raise Refused("That cell had been marked in another window.")
        row = self.model_dump(include={"mark", "image", "x", "y", "label"})
        row["pass"] = pass_under_way(seat.done, seat.total, store.settings.passes)
        store.add("marks", reader=reader.id, time=now(), **row)
        _update(store, seat, revision=seat.revision + 1)


class Seen(_Action):
    """Move on from a field. For a field that was already passed, `cannot_judge` sets or clears that remark."""

    stages = ("screening",)
    action: Literal["seen"]
    position: _Index
    cannot_judge: bool | None = None

    def apply(self, store: Store, reader: Reader, seat: Seat) -> None:
        is_next = self.position == seat.done < seat.due
        if not is_next and (self.position >= seat.done or self.cannot_judge is None):
            raise Refused(_MOVED_ON)
        store.run("DELETE FROM unjudged_fields WHERE reader = ? AND position = ?", reader.id, self.position)
        if self.cannot_judge:
            store.add("unjudged_fields", reader=reader.id, position=self.position)
        _update(store, seat, done=seat.done + is_next)


class Stop(_Action):
    """Stop a search early, or resume it. Every batch that anybody has begun must still be judged."""

    stages = ("search",)
    action: Literal["stop"]
    stopped: bool

    def apply(self, store: Store, reader: Reader, seat: Seat) -> None:
        _update(store, seat, stopped=self.stopped)


def summary_of(store: Store, reader: Reader, seat: Seat) -> dict[str, Any]:
    """The reader's own work in a stage, which they are shown before they hand in."""
    if seat.stage == "screening":
        labels = Counter(store.column("SELECT label FROM standing_marks WHERE reader = ?", reader.id))
        labels[None] = store.value("SELECT count(*) FROM unjudged_fields WHERE reader = ?", reader.id)
    else:
        labels = Counter(answer["label"] for answer in own_answers(store, seat, 0, seat.done).values())
    return {
        "counts": {name: labels[name] for name in store.settings.classes},
        "cannot_judge": labels[None],
        "not_reached": seat.total - seat.done,
        "closes_stage": all(other.finished or other == seat for other in seats_at(store, seat.step).values()),
    }


class Finish(_Action):
    """Hand in a stage's work. The last vote does not do so by itself, because it could then not be undone.

    `summary` is the one that the reader agreed to. If it is no longer true, this is refused.
    """

    action: Literal["finish"]
    summary: dict[str, int | bool | dict[str, int]] | None = None

    def apply(self, store: Store, reader: Reader, seat: Seat) -> None:
        if seat.done < seat.due or seat.skipped:
            raise Refused("There is more to look at before you hand in.")
        if self.summary not in (None, summary_of(store, reader, seat)):
            raise Refused("The summary had changed, by a colleague's work or in another window. Look at it again.")
        _update(store, seat, finished=True)
        close_if_handed_in(store, seat.step)


class TakeBack(_Action):
    """Take back a hand-in, while the stage is open."""

    action: Literal["take_back"]

    def apply(self, store: Store, reader: Reader, seat: Seat) -> None:
        _update(store, seat)


Action = Annotated[
    Vote | CannotJudge | Skip | Revise | Undo | Mark | Seen | Stop | Finish | TakeBack, Field(discriminator="action")
]


def perform(store: Store, reader: Reader, action: Action) -> None:
    """Apply a reader's action and record it. A request that was already applied changes nothing."""
    content = action.model_dump(exclude={"request"}, exclude_unset=True)
    earlier = store.value("SELECT content FROM actions WHERE reader = ? AND request = ?", reader.id, action.request)
    if earlier is None:
        seat = require_seat(store, reader, action.step, action.stages)
        if seat.finished and action.unless_handed_in:
            raise Refused("You had handed in, in another window.")
        action.apply(store, reader, seat)
        store.add("actions", reader=reader.id, request=action.request, content=json.dumps(content), time=now())
    elif json.loads(earlier) != content:
        raise Refused("That request's name was used for another action.")
