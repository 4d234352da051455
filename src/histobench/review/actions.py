"""What a reader can do. An action names no reader and no cell, only a place in the sender's own queue."""

import json
from typing import Annotated, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field

from histobench.review.access import Reader
from histobench.review.seats import Refused, Seat, cell_at, own_votes, pass_under_way, require_seat, seats_at
from histobench.review.stages import close_step
from histobench.review.store import Store, now

VOTING_STAGES = ("read", "search", "panel", "consensus")
MAX_INDEX = 2**31
_Index = Annotated[int, Field(ge=0, le=MAX_INDEX)]
_Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
_MOVED_ON = "The queue had moved on, in another window or at a colleague's keyboard."


class _Action(BaseModel):
    """The sender makes up `request`. The same request again changes nothing."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)
    stages: ClassVar[tuple[str, ...] | None] = None

    request: _Name
    step: _Index


def _update(store: Store, seat: Seat, **values: int) -> None:
    """Any change takes back a hand-in."""
    values = {"finished": False} | values
    changes = ", ".join(f"{name} = ?" for name in values)
    store.run(f"UPDATE seats SET {changes} WHERE step = ? AND seat = ?", *values.values(), *seat.key)


def _check_class(store: Store, label: str | None) -> None:
    if label is not None and label not in store.settings.classes:
        raise Refused("The project has no such class.", 422)


def _append_vote(store: Store, reader: Reader, seat: Seat, position: int, label: str | None) -> None:
    cell = cell_at(store, seat, position)["id"]
    store.add("votes", cell=cell, step=seat.step["id"], seat=seat.number, reader=reader.id, label=label, time=now())


class Vote(_Action):
    stages = VOTING_STAGES
    action: Literal["vote"]
    position: _Index
    label: str

    def apply(self, store: Store, reader: Reader, seat: Seat) -> None:
        _check_class(store, self.label)
        if not self.position == seat.done < seat.due:
            raise Refused(_MOVED_ON)
        _append_vote(store, reader, seat, self.position, self.label)
        _update(store, seat, done=seat.done + 1, found=seat.found + (self.label == store.settings.classes[0]))


class Undo(_Action):
    stages = VOTING_STAGES
    action: Literal["undo"]
    position: _Index

    def apply(self, store: Store, reader: Reader, seat: Seat) -> None:
        if self.position != seat.done - 1:
            raise Refused(_MOVED_ON)
        was_found = own_votes(store, seat, self.position) == store.settings.classes[:1]
        _append_vote(store, reader, seat, self.position, None)
        _update(store, seat, done=self.position, found=seat.found - was_found)


class Mark(_Action):
    """Place, move or reclassify the sender's mark of this name. With no label, remove it."""

    stages = ("screening",)
    action: Literal["mark"]
    mark: _Name
    image: _Index
    x: float
    y: float
    label: str | None

    def apply(self, store: Store, reader: Reader, seat: Seat) -> None:
        _check_class(store, self.label)
        image = store.row("SELECT width, height FROM images WHERE id = ?", self.image)
        if image is None or not (0 <= self.x <= image["width"] and 0 <= self.y <= image["height"]):
            raise Refused("That position is not on an image of the project.", 422)
        row = self.model_dump(include={"mark", "image", "x", "y", "label"})
        row["pass"] = pass_under_way(seat.done, seat.total, store.settings.passes)
        store.add("marks", reader=reader.id, time=now(), **row)
        _update(store, seat)


class Seen(_Action):
    stages = ("screening",)
    action: Literal["seen"]
    position: _Index

    def apply(self, store: Store, reader: Reader, seat: Seat) -> None:
        if not self.position == seat.done < seat.due:
            raise Refused(_MOVED_ON)
        _update(store, seat, done=seat.done + 1)


class Stop(_Action):
    stages = ("search",)
    action: Literal["stop"]
    stopped: bool

    def apply(self, store: Store, reader: Reader, seat: Seat) -> None:
        _update(store, seat, stopped=self.stopped)


class Finish(_Action):
    """Hand in. The last vote alone closes nothing, or it could not be undone."""

    action: Literal["finish"]

    def apply(self, store: Store, reader: Reader, seat: Seat) -> None:
        if seat.done < seat.due:
            raise Refused("There is more to look at before you hand in.")
        _update(store, seat, finished=True)
        if all(other.finished for other in seats_at(store, seat.step).values()):
            close_step(store, seat.step)


Action = Annotated[Vote | Undo | Mark | Seen | Stop | Finish, Field(discriminator="action")]


def perform(store: Store, reader: Reader, action: Action) -> None:
    content = action.model_dump(exclude={"request"})
    earlier = store.value("SELECT content FROM actions WHERE reader = ? AND request = ?", reader.id, action.request)
    if earlier is None:
        action.apply(store, reader, require_seat(store, reader, action.step, action.stages))
        store.add("actions", reader=reader.id, request=action.request, content=json.dumps(content), time=now())
    elif json.loads(earlier) != content:
        raise Refused("That request's name was used for another action.")
