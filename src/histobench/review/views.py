"""What a reader is shown of their work. Blinding rests on this module and on `status`.

A cell is known to a reader only by its position in their own queue. Others' votes appear only at the stages
that settle disputes, and no score appears at all.
"""

from typing import Any

from histobench.review.access import Reader
from histobench.review.actions import VOTING_STAGES
from histobench.review.instructions import instructions_of
from histobench.review.seats import (
    Refused,
    Seat,
    batch_of,
    cell_at,
    next_position,
    own_answer,
    own_answers,
    require_seat,
    seat_of,
    seats_at,
)
from histobench.review.settings import CONSENSUS, PATCH
from histobench.review.stages import BLIND_STAGES
from histobench.review.store import Store

AHEAD = 2
_YIELD_BLOCKS, _SMALLEST_BLOCK = 10, 10


def progress_of(store: Store, step: Any) -> list[dict[str, Any]]:
    names = dict(store.run("SELECT id, name FROM readers").fetchall())
    return [
        {
            "reader": names.get(number, CONSENSUS),
            "done": seat.done - seat.skipped,
            "total": seat.due,
            "finished": seat.finished,
        }
        for number, seat in (seats_at(store, step) if step else {}).items()
    ]


def _scale(store: Store, image: Any) -> dict[str, Any]:
    whole = {"side_px": max(image["width"], image["height"])} if store.settings.unit == PATCH else {}
    return {"mpp": image["mpp"], "radius_px": store.settings.radius_px(image["mpp"])} | whole


def _earlier_votes(store: Store, seat: Seat, cell: int) -> list[dict[str, Any]]:
    """Of closed steps. An independent screener who handed in and did not mark the cell is listed with no label."""
    closed = "SELECT id FROM steps WHERE round = ?2 AND closed IS NOT NULL AND withdrawn IS NULL"
    rows = store.run(
        "SELECT name, label, cannot_judge FROM readers LEFT JOIN "
        f"(SELECT seat, label, cannot_judge FROM answers WHERE cell = ?1 AND step IN ({closed})) ON seat = readers.id "
        "WHERE seat IS NOT NULL OR (?3 AND role = 'reader' AND readers.id IN "
        f"(SELECT seat FROM seats WHERE finished AND step IN ({closed}))) ORDER BY readers.id",
        *(cell, seat.step["round"], store.settings.protocol == "independent" and seat.step["round"] == 0),
    )
    return [
        {"reader": name, "label": label} | ({"cannot_judge": True} if cannot_judge else {})
        for name, label, cannot_judge in rows
    ]


def _cell(store: Store, seat: Seat, position: int) -> dict[str, Any]:
    cell = cell_at(store, seat, position)
    image = store.row("SELECT * FROM images WHERE id = ?", cell["image"])
    if seat.stage in BLIND_STAGES:
        return _scale(store, image)
    return _scale(store, image) | {"image": image["name"], "votes": _earlier_votes(store, seat, cell["id"])}


def _own_yield(store: Store, seat: Seat) -> dict[str, Any]:
    """From the reader's own votes alone: a pooled yield would give the others' away."""
    size = max(batch_of(store, seat.step), _SMALLEST_BLOCK)
    first = max(0, (seat.done - 1) // size + 1 - _YIELD_BLOCKS) * size
    recent = []
    for start in range(first, seat.done, size):
        labels = [answer["label"] for answer in own_answers(store, seat, start, start + size).values()]
        recent.append({"start": start, "judged": len(labels), "found": labels.count(store.settings.classes[0])})
    return {"found": seat.found, "recent": recent}


def _task(store: Store, seat: Seat) -> dict[str, Any]:
    task: dict[str, Any] = {"done": seat.done, "total": seat.due, "finished": seat.finished}
    if seat.stage == "screening":
        return task | {"revision": seat.revision}
    position, last = next_position(store, seat), own_answer(store, seat, seat.done - 1)
    task |= {"position": position, "cell": None if position is None else _cell(store, seat, position)}
    task |= {"skipped": seat.skipped, "last_vote": last and last["label"]}
    if seat.stage == "search":
        task |= {"stopped": seat.stopped, "queued": seat.total, "yield": _own_yield(store, seat)}
    return task


def state(store: Store, reader: Reader) -> dict[str, Any]:
    """`task` is None for a reader who has no part in the open stage."""
    step, settings = store.open_step(), store.settings
    seat = seat_of(store, reader, step) if step else None
    project = {key: getattr(settings, key) for key in ("id", "name", "protocol", "classes", "passes", "crop_px")}
    project |= {"unit": PATCH} if settings.unit == PATCH else {}
    people = {"readers": len(store.reader_ids("reader")), "panel": len(store.reader_ids("panel"))}
    return {
        "project": project | people | instructions_of(store),
        "reader": reader.name,
        "step": step["id"] if step else None,
        "round": store.last_round(),
        "changes": store.value("SELECT count(*) FROM history"),
        "stage": step["stage"] if step else "done",
        "progress": progress_of(store, step),
        "task": _task(store, seat) if seat else None,
    }


def earlier_cell(store: Store, reader: Reader, step: int, position: int) -> dict[str, Any]:
    """A cell that lies behind the reader, with their answer. In consensus the answer may be a colleague's."""
    seat = require_seat(store, reader, step, VOTING_STAGES)
    if position >= seat.done:
        raise Refused("Your queue has not passed that cell.", 404)
    given, answer = own_answer(store, seat, position), None
    if given:
        answer = {"label": given["label"], "by": store.value("SELECT name FROM readers WHERE id = ?", given["reader"])}
    return {"position": position, "cell": _cell(store, seat, position), "answer": answer}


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
    first = position - field + fields[0]["id"]
    hot_spot = store.row("SELECT x, y, side_px, side_px FROM hot_spots WHERE image = ?", image["id"])
    return {
        **{key: image[key] for key in ("id", "name", "width", "height")},
        **_scale(store, image),
        "pass": passed + 1,
        "first_position": first,
        "revision": seat.revision,
        "hot_spot": hot_spot and tuple(hot_spot),
        "unjudged": store.column(
            "SELECT position FROM unjudged_fields WHERE reader = ? AND position >= ? AND position < ?",
            *(reader.id, first, first + len(fields)),
        ),
        "fields": [row[1:] for row in fields],
        "marks": store.dicts(
            "SELECT mark, x, y, label FROM standing_marks WHERE reader = ? AND image = ?", reader.id, image["id"]
        ),
    }
