"""Where a reader stands in the open step. Every look-up here goes by an index, whatever the project's size."""

import math
from dataclasses import dataclass
from typing import Any

from histobench.review.access import Reader
from histobench.review.store import JOINT, Store


class Refused(Exception):
    """A request that does not fit the project as it stands. Nothing was changed."""

    def __init__(self, message: str, status: int = 409) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Seat:
    """`done` of the `due` cells or fields are done. Fewer than the `total` are due after stopping a search."""

    step: Any
    number: int
    total: int
    due: int
    done: int
    found: int
    stopped: bool
    finished: bool

    @property
    def stage(self) -> str:
        return self.step["stage"]

    @property
    def key(self) -> tuple[int, int]:
        return self.step["id"], self.number


def pass_under_way(done: int, total: int, passes: int) -> int:
    return min(done * passes // max(total, 1) + 1, passes)


def batch_of(store: Store, step: Any) -> int:
    return store.value("SELECT batch FROM rounds WHERE id = ?", step["round"]) or 1


def seats_at(store: Store, step: Any) -> dict[int, Seat]:
    """Who has stopped a search still judges every batch that anybody has begun, so no cell is half judged."""
    rows, batch = store.dicts("SELECT * FROM seats WHERE step = ?", step["id"]), batch_of(store, step)
    begun = math.ceil(max(row["done"] for row in rows) / batch) * batch
    seats = {}
    for row in rows:
        total, done, stopped = row["total"], row["done"], bool(row["stopped"])
        due = min(total, begun) if stopped else total
        finished = bool(row["finished"]) and done == due
        seats[row["seat"]] = Seat(step, row["seat"], total, due, done, row["found"], stopped, finished)
    return seats


def seat_of(store: Store, reader: Reader, step: Any) -> Seat | None:
    if step["stage"] != "consensus":
        return seats_at(store, step).get(reader.id)
    deciding = "panel" if store.reader_ids("panel") else "reader"
    return seats_at(store, step)[JOINT] if reader.role == deciding else None


def require_seat(store: Store, reader: Reader, step_id: int, stages: tuple[str, ...] | None = None) -> Seat:
    step = store.open_step()
    if step is None or step["id"] != step_id:
        raise Refused("That stage is not open.")
    seat = seat_of(store, reader, step)
    if seat is None or (stages and seat.stage not in stages):
        raise Refused("That is not a part of your work at this stage.", 403)
    return seat


def cell_at(store: Store, seat: Seat, position: int) -> Any:
    return store.row(
        "SELECT cells.* FROM queue JOIN cells ON cells.id = cell WHERE step = ? AND seat = ? AND position = ?",
        *(*seat.key, position),
    )


def own_votes(store: Store, seat: Seat, start: int) -> list[str]:
    """The seat's standing votes from a position on."""
    return store.column(
        "SELECT label FROM queue CROSS JOIN standing_votes USING (cell, step, seat) "
        "WHERE step = ? AND seat = ? AND position >= ? AND position < ? ORDER BY position",
        *(*seat.key, start, seat.done),
    )
