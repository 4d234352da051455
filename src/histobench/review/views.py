"""What a reader is shown of their work. Blinding rests on this module and on `status`.

A cell is known to a reader only by its position in their own queue. Others' votes appear only at the stages
that settle disputes, and no score appears at all.
"""

from typing import Any

from histobench.review.access import Reader
from histobench.review.actions import VOTING_STAGES
from histobench.review.seats import Refused, Seat, batch_of, cell_at, own_votes, require_seat, seat_of, seats_at
from histobench.review.settings import CONSENSUS
from histobench.review.stages import BLIND_STAGES
from histobench.review.store import Store

AHEAD = 2
_YIELD_BLOCKS, _SMALLEST_BLOCK = 10, 10


def progress_of(store: Store, step: Any) -> list[dict[str, Any]]:
    names = dict(store.run("SELECT id, name FROM readers").fetchall())
    return [
        {"reader": names.get(number, CONSENSUS), "done": seat.done, "total": seat.due, "finished": seat.finished}
        for number, seat in (seats_at(store, step) if step else {}).items()
    ]


def _scale(store: Store, image: Any) -> dict[str, Any]:
    return {"mpp": image["mpp"], "radius_px": store.settings.radius_px(image["mpp"])}


def _earlier_votes(store: Store, seat: Seat, cell: int) -> list[dict[str, Any]]:
    """Of closed steps. A reader who did not mark the cell is listed with no label."""
    return store.dicts(
        "SELECT name AS reader, label FROM readers LEFT JOIN "
        "(SELECT reader, label FROM standing_votes WHERE cell = ? AND step < ?) ON reader = readers.id "
        "WHERE role = 'reader' OR label IS NOT NULL ORDER BY readers.id",
        *(cell, seat.step["id"]),
    )


def _cell(store: Store, seat: Seat) -> dict[str, Any]:
    cell = cell_at(store, seat, seat.done)
    image = store.row("SELECT * FROM images WHERE id = ?", cell["image"])
    if seat.stage in BLIND_STAGES:
        return _scale(store, image)
    return _scale(store, image) | {"image": image["name"], "votes": _earlier_votes(store, seat, cell["id"])}


def _own_yield(store: Store, seat: Seat) -> dict[str, Any]:
    """From the reader's own votes alone: a pooled yield would give the others' away."""
    size = max(batch_of(store, seat.step), _SMALLEST_BLOCK)
    start = max(0, (seat.done - 1) // size + 1 - _YIELD_BLOCKS) * size
    hits = [label == store.settings.classes[0] for label in own_votes(store, seat, start)]
    blocks = {start + at: hits[at : at + size] for at in range(0, len(hits), size)}
    recent = [{"start": at, "judged": len(block), "found": sum(block)} for at, block in blocks.items()]
    return {"found": seat.found, "recent": recent}


def _task(store: Store, seat: Seat) -> dict[str, Any]:
    task: dict[str, Any] = {"done": seat.done, "total": seat.due, "finished": seat.finished}
    if seat.stage in VOTING_STAGES:
        task["cell"] = _cell(store, seat) if seat.done < seat.due else None
        task["last_vote"] = next(iter(own_votes(store, seat, seat.done - 1)), None)
    if seat.stage == "search":
        task |= {"stopped": seat.stopped, "queued": seat.total, "yield": _own_yield(store, seat)}
    return task


def state(store: Store, reader: Reader) -> dict[str, Any]:
    """`task` is None for a reader who has no part in the open stage."""
    step, settings = store.open_step(), store.settings
    seat = seat_of(store, reader, step) if step else None
    return {
        "project": {key: getattr(settings, key) for key in ("id", "name", "protocol", "classes", "passes", "crop_px")},
        "reader": reader.name,
        "step": step["id"] if step else None,
        "round": store.value("SELECT max(id) FROM rounds"),
        "stage": step["stage"] if step else "done",
        "progress": progress_of(store, step),
        "task": _task(store, seat) if seat else None,
    }


def visible_cell(store: Store, reader: Reader, step: int, position: int) -> tuple[Any, Any]:
    """A cell that the reader has reached or is about to, and its image."""
    seat = require_seat(store, reader, step, VOTING_STAGES)
    if position > min(seat.done + AHEAD, seat.total - 1):
        raise Refused("Your queue has not reached that cell.", 404)
    cell = cell_at(store, seat, position)
    return cell, store.row("SELECT * FROM images WHERE id = ?", cell["image"])


def screened_image(store: Store, reader: Reader, step: int, number: int) -> Any:
    require_seat(store, reader, step, ("screening",))
    image = store.row("SELECT * FROM images WHERE id = ?", number)
    if image is None:
        raise Refused("The project has no such image.", 404)
    return image


def image_at(store: Store, reader: Reader, step: int, position: int) -> dict[str, Any]:
    """The image that holds a field of the route, with its fields in that pass and the reader's own marks."""
    seat = require_seat(store, reader, step, ("screening",))
    if position >= seat.total:
        raise Refused("The route has no such field.", 404)
    passed, field = divmod(position, seat.total // store.settings.passes)
    image = store.row("SELECT images.* FROM fields JOIN images ON images.id = image WHERE fields.id = ?", field)
    fields = store.run("SELECT id, x, y, width, height FROM fields WHERE image = ? ORDER BY id", image["id"]).fetchall()
    return {
        **{key: image[key] for key in ("id", "name", "width", "height")},
        **_scale(store, image),
        "pass": passed + 1,
        "first_position": position - field + fields[0]["id"],
        "fields": [row[1:] for row in fields],
        "marks": store.dicts(
            "SELECT mark, x, y, label FROM standing_marks WHERE reader = ? AND image = ?", reader.id, image["id"]
        ),
    }
