"""Each reader's progress in the open step. Every query here uses an index, so it is quick in any project."""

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
    """One reader's progress in a step, which is a row of the table `seats`.

    `number` is the reader's id, or `JOINT` for the shared queue of the consensus stage. The reader has passed `done` of
    the `due` cells or fields, and `skipped` of those still need an answer. After they stop a search, fewer than the
    `total` are due. `found` counts their votes for the class sought, and `revision` the changes to their marks.
    `finished` says that they have handed in.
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
    """Return the screening pass, from 1, that a reader is in after `done` of the `total` fields of all passes."""
    return min(done * passes // max(total, 1) + 1, passes)


def batch_of(store: Store, step: Any) -> int:
    """Return the size of a search's batches, or 1 in the manual round."""
    return store.value("SELECT batch FROM rounds WHERE id = ?", step["round"]) or 1


def seats_at(store: Store, step: Any) -> dict[int, Seat]:
    """Return the progress of everyone in a step who has not been dropped, by `Seat.number`.

    A reader who has stopped a search still judges every batch that anybody has begun, so no cell is half judged.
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
    """Return a reader's progress in a step, which in consensus is shared, or None if they take no part in it."""
    if step["stage"] != "consensus":
        return seats_at(store, step).get(reader.id)
    deciding = "panel" if store.reader_ids("panel") else "reader"
    return seats_at(store, step)[JOINT] if reader.role == deciding else None


def require_seat(store: Store, reader: Reader, step_id: int, stages: tuple[str, ...] | None = None) -> Seat:
    """Return a reader's progress in a step. Refuse if it is not open, not one of `stages`, or not their work."""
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
    """Return the queue position of the cell to judge next, or None. Skipped cells come back after all the others."""
    if seat.done < seat.due:
        return seat.done
    return store.value(
        "SELECT position FROM queue INDEXED BY queue_skipped WHERE step = ? AND seat = ? AND skipped > 0 "
        "ORDER BY skipped LIMIT 1",
        *seat.key,
    )


def own_answers(store: Store, seat: Seat, start: int, end: int) -> dict[int, Any]:
    """Return a queue's answers by position, from `start` to before `end`. One with no label is "cannot judge"."""
    rows = store.run(
        "SELECT position, label, reader FROM queue CROSS JOIN answers USING (cell, step, seat) "
        "WHERE step = ? AND seat = ? AND position >= ? AND position < ? ORDER BY position",
        *(*seat.key, start, end),
    )
    return {row["position"]: row for row in rows}


def own_answer(store: Store, seat: Seat, position: int) -> Any:
    return own_answers(store, seat, position, position + 1).get(position)
