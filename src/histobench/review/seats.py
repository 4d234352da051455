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
    """`done` of the `due` cells or fields lie behind the reader, and `skipped` of those still want an answer.

    Fewer than the `total` are due after stopping a search.
    """

    step: Any
    number: int
    total: int
    due: int
    done: int
    found: int
    stopped: bool
    finished: bool
    skipped: int
    revision: int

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
    """The seats of those who have not been dropped.

    Who has stopped a search still judges every batch that anybody has begun, so no cell is half judged.
    """
    rows = store.dicts(
        "SELECT seats.*, dropped, (SELECT count(*) FROM queue INDEXED BY queue_skipped WHERE step = seats.step "
        "AND seat = seats.seat AND skipped > 0) AS skipped FROM seats LEFT JOIN readers ON readers.id = seat "
        "WHERE step = ? ORDER BY seat",
        step["id"],
    )
    batch, seats = batch_of(store, step), {}
    begun = math.ceil(max(row["done"] for row in rows) / batch) * batch
    for row in rows:
        total, done, stopped, skipped = row["total"], row["done"], bool(row["stopped"]), row["skipped"]
        due = min(total, begun) if stopped else total
        finished = bool(row["finished"]) and done == due
        if row["dropped"] is None:
            progress = (total, due, done, row["found"], stopped, finished, skipped, row["revision"])
            seats[row["seat"]] = Seat(step, row["seat"], *progress)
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
        "SELECT cells.*, skipped FROM queue JOIN cells ON cells.id = cell WHERE step = ? AND seat = ? AND position = ?",
        *(*seat.key, position),
    )


def next_position(store: Store, seat: Seat) -> int | None:
    """The place of the cell that is to be judged now. Skipped cells come back after all the others."""
    if seat.done < seat.due:
        return seat.done
    return store.value(
        "SELECT position FROM queue INDEXED BY queue_skipped WHERE step = ? AND seat = ? AND skipped > 0 "
        "ORDER BY skipped LIMIT 1",
        *seat.key,
    )


def own_answers(store: Store, seat: Seat, start: int, end: int) -> dict[int, Any]:
    """The seat's answers by position, from `start` to before `end`. One with no label is "cannot judge"."""
    rows = store.run(
        "SELECT position, label, reader FROM queue CROSS JOIN answers USING (cell, step, seat) "
        "WHERE step = ? AND seat = ? AND position >= ? AND position < ? ORDER BY position",
        *(*seat.key, start, end),
    )
    return {row["position"]: row for row in rows}


def own_answer(store: Store, seat: Seat, position: int) -> Any:
    return own_answers(store, seat, position, position + 1).get(position)
