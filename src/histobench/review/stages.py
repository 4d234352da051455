"""The order of the stages. One step is open at a time, and a cell is settled only when a step closes.

Manual round: screening, then the blinded read (unless the screenings were independent), then disputes.
Search round: the search, then disputes. Disputes go to the panel if there is one, and what is left to consensus.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from histobench.review.merging import merge_marks
from histobench.review.store import JOINT, Store, now

BLIND_STAGES = ("screening", "read", "search")


def open_screening(store: Store) -> None:
    readers = store.reader_ids("reader")
    step = store.add("steps", round=0, stage="screening", opened=now())
    total = store.value("SELECT count(*) FROM fields") * store.settings.passes
    for seat in readers if store.settings.protocol == "independent" else readers[:1]:
        store.add("seats", step=step, seat=seat, total=total)


def open_queue(store: Store, round: int, stage: str, seats: Sequence[int]) -> None:
    """Give each seat the round's unsettled cells, if there are any, in its own random order within each batch.

    Shuffling starts from the order of positions, so that undoing it tells nothing about classes or scores.
    """
    cells = store.frame(
        "SELECT id, batch FROM cells WHERE round = ? AND state IN ('open', 'disputed') ORDER BY image, y, x", round
    )
    if cells.empty:
        return
    step = store.add("steps", round=round, stage=stage, opened=now())
    for seat in seats:
        shuffled = cells.iloc[np.random.default_rng([store.settings.seed, step, seat]).permutation(len(cells))]
        if stage == "search":
            shuffled = shuffled.sort_values("batch", kind="stable")
        store.add("seats", step=step, seat=seat, total=len(cells))
        rows = ((step, seat, position, cell) for position, cell in enumerate(shuffled["id"].tolist()))
        store.insert("queue", ["step", "seat", "position", "cell"], rows)


def _settle(store: Store, round: int, state: str, needed: int, step: int | None = None) -> None:
    """Settle each cell that has the votes `needed` for one class, in a step or in all so far."""
    tallies = store.run(
        "SELECT v.label, cell FROM cells JOIN standing_votes AS v ON cell = cells.id "
        "WHERE round = ? AND step = coalesce(?, step) GROUP BY cell, v.label HAVING count(*) >= ?",
        *(round, step, needed),
    ).fetchall()
    for label, cell in tallies:
        store.run("UPDATE cells SET state = ?, label = ? WHERE id = ?", state, label, cell)


def _compare_readers(store: Store, round: int) -> None:
    _settle(store, round, "agreed", len(store.reader_ids("reader")))
    store.run(
        "UPDATE cells SET state = CASE WHEN EXISTS (SELECT 1 FROM standing_votes WHERE cell = cells.id) "
        "THEN 'disputed' ELSE 'unseen' END WHERE round = ? AND state = 'open'",
        round,
    )
    panel = store.reader_ids("panel")
    open_queue(store, round, "panel" if panel else "consensus", panel or [JOINT])


def close_step(store: Store, step: Any) -> None:
    store.run("UPDATE steps SET closed = ? WHERE id = ?", now(), step["id"])
    round, stage = step["round"], step["stage"]
    if stage == "screening":
        cells, votes = merge_marks(store)
        store.insert_frame("cells", cells.assign(round=round))
        store.insert_frame("votes", votes.assign(step=step["id"], seat=votes["reader"]))
    if stage == "screening" and store.settings.protocol == "blinded":
        open_queue(store, round, "read", store.reader_ids("reader")[1:])
    elif stage in BLIND_STAGES:
        _compare_readers(store, round)
    elif stage == "panel":
        _settle(store, round, "panel", len(store.reader_ids("panel")) // 2 + 1, step["id"])
        open_queue(store, round, "consensus", [JOINT])
    else:
        _settle(store, round, "consensus", 1, step["id"])
