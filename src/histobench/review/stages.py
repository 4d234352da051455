"""The stages of a review, and their order.

The manual round is screening, then the blinded read (unless the screenings were independent), then disputes. A search
round is the search, then disputes. Disputes go to the panel if there is one, and what is left to consensus.

A step is one opening of a stage. One step is open at a time, and cells are settled only when a step closes. `seat` is
the id of the reader whose queue it is, or `JOINT` in consensus.

Reopening marks steps as withdrawn, and deletes nothing. The reopened stage is a new step, which starts with a copy of
the withdrawn step's votes. So a position in a step's queue always names the same cell.
"""

import math
from typing import Any

import numpy as np
import pandas as pd

from histobench.review.merging import merge_marks
from histobench.review.seats import seats_at
from histobench.review.store import JOINT, Store, now

STAGES = ("screening", "read", "search", "panel", "consensus")
BLIND_STAGES = STAGES[:3]
_PLACE = ["image", "x", "y"]


def _new_step(store: Store, round: int, stage: str) -> Any:
    return store.row("SELECT * FROM steps WHERE id = ?", store.add("steps", round=round, stage=stage, opened=now()))


def _withdrawn_seats(store: Store, round: int, stage: str) -> dict[int, dict[str, Any]]:
    """Return each reader's row of `seats` as it was when the stage was last withdrawn."""
    rows = store.dicts(
        "SELECT seats.* FROM seats JOIN steps ON steps.id = step "
        "WHERE round = ? AND stage = ? AND withdrawn IS NOT NULL ORDER BY step",
        *(round, stage),
    )
    return {row["seat"]: row for row in rows}


def add_screeners(store: Store, step: Any) -> None:
    """Assign the screening: to every reader if it is independent, or else to one, from where the last one stopped."""
    readers = store.reader_ids("reader")
    done = dict(store.run("SELECT seat, done FROM seats WHERE step = ?", step["id"]).fetchall())
    total = store.value("SELECT count(*) FROM fields") * store.settings.passes
    if store.settings.protocol == "independent":
        for seat in [reader for reader in readers if reader not in done]:
            store.add("seats", step=step["id"], seat=seat, total=total)
    elif not done.keys() & set(readers):
        store.add("seats", step=step["id"], seat=readers[0], total=total, done=max(done.values(), default=0))


def open_screening(store: Store) -> None:
    step, readers = _new_step(store, 0, "screening"), store.reader_ids("reader")
    for seat, row in _withdrawn_seats(store, 0, "screening").items():
        store.add("seats", **row | {"step": step["id"], "finished": row["finished"] and seat not in readers})
    add_screeners(store, step)


def _cells_for(store: Store, round: int, stage: str, seat: int) -> pd.DataFrame:
    """Return the round's cells that a reader is to vote on.

    A screener's mark is their vote, so they do not read that cell.
    """
    return store.frame(
        "SELECT id, batch FROM cells WHERE round = ? AND state IN ('open', 'disputed') AND (? != 'read' OR NOT EXISTS "
        "(SELECT 1 FROM standing_votes WHERE cell = cells.id AND seat = ?)) ORDER BY image, y, x",
        *(round, stage, seat),
    )


def _withdrawn_answers(store: Store, step: Any, seat: int) -> pd.DataFrame:
    """Return a reader's last answer on each cell in withdrawn steps of this stage, in the order first answered."""
    rows = store.frame(
        "SELECT cell, reader, label, cannot_judge, time FROM votes WHERE seat = ? AND step IN "
        "(SELECT id FROM steps WHERE round = ? AND stage = ? AND withdrawn IS NOT NULL) ORDER BY id",
        *(seat, step["round"], step["stage"]),
    )
    last = rows.drop_duplicates("cell", keep="last").set_index("cell").loc[rows["cell"].unique()].reset_index()
    return last[last["label"].notna() | (last["cannot_judge"] == 1)]


def add_voter(store: Store, step: Any, seat: int) -> None:
    """Give a reader their queue: the cells that they have answered before, then the rest in their own random order.

    Shuffling starts from the order of positions, so that undoing it tells nothing about classes or scores.
    """
    cells = _cells_for(store, step["round"], step["stage"], seat)
    if cells.empty:
        return
    shuffled = cells.iloc[np.random.default_rng([store.settings.seed, step["id"], seat]).permutation(len(cells))]
    if step["stage"] == "search":
        shuffled = shuffled.sort_values("batch", kind="stable")
    kept = _withdrawn_answers(store, step, seat)
    kept = kept[kept["cell"].isin(cells["id"])]
    order = kept["cell"].tolist() + shuffled["id"][~shuffled["id"].isin(kept["cell"])].tolist()
    stopped = _withdrawn_seats(store, step["round"], step["stage"]).get(seat, {}).get("stopped", False)
    found = int((kept["label"] == store.settings.classes[0]).sum())
    store.add("seats", step=step["id"], seat=seat, total=len(order), done=len(kept), found=found, stopped=stopped)
    store.insert("queue", ["step", "seat", "position", "cell"], ((step["id"], seat, *at) for at in enumerate(order)))
    store.insert_frame("votes", kept.assign(step=step["id"], seat=seat))


def open_queue(store: Store, round: int, stage: str) -> None:
    """Open a stage of voting, or pass over it if nobody has anything to vote on."""
    taking_part = [JOINT] if stage == "consensus" else store.reader_ids("panel" if stage == "panel" else "reader")
    seats = sorted({*taking_part, *_withdrawn_seats(store, round, stage)})  # a dropped reader's votes are copied too
    if all(_cells_for(store, round, stage, seat).empty for seat in seats):
        return _move_on(store, round, stage)
    step = _new_step(store, round, stage)
    for seat in seats:
        add_voter(store, step, seat)
    close_if_handed_in(store, step)


def _answers(store: Store, round: int, stages: tuple[str, ...]) -> pd.DataFrame:
    """Return a round's current votes in these stages. One with no label is a reader's "cannot judge"."""
    rows = store.frame(
        "SELECT cell, seat, label, stage FROM answers JOIN steps ON steps.id = step "
        "WHERE round = ? AND withdrawn IS NULL",
        round,
    )
    return rows[rows["stage"].isin(stages)]


def _settle(store: Store, state: str, labels: pd.Series) -> None:
    rows = ((state, label, cell) for cell, label in zip(labels.index.tolist(), labels.tolist(), strict=True))
    store.run_each("UPDATE cells SET state = ?, label = ? WHERE id = ?", rows)


def _exclude_without_votes(store: Store, round: int) -> None:
    """Exclude the disputed cells that nobody could judge, since there is nothing to discuss."""
    store.run(
        "UPDATE cells SET state = 'excluded' WHERE round = ? AND state = 'disputed' "
        "AND NOT EXISTS (SELECT 1 FROM standing_votes WHERE cell = cells.id)",
        round,
    )


def _compare_readers(store: Store, round: int) -> None:
    """Settle the cells that every reader gave the same class, and mark the other answered ones as disputed.

    A dropped reader's vote counts where there is one.
    """
    needed = set(store.reader_ids("reader"))
    if round == 0 and store.settings.protocol == "independent":  # a screener who handed in saw every field
        finished = "SELECT seat FROM seats JOIN steps ON steps.id = step WHERE withdrawn IS NULL AND finished"
        needed |= set(store.column(finished))
    answers = _answers(store, round, BLIND_STAGES)
    votes = answers.dropna(subset="label").assign(needed=lambda rows: rows["seat"].isin(needed))
    cells = votes.groupby("cell").agg(
        label=("label", "first"), classes=("label", "nunique"), votes=("label", "size"), needed=("needed", "sum")
    )
    same = cells[(cells["classes"] == 1) & (cells["needed"] == len(needed))]
    store.run("UPDATE cells SET state = 'unseen' WHERE round = ? AND state = 'open'", round)
    _settle(store, "disputed", pd.Series(None, answers["cell"].unique(), dtype=object))
    _settle(store, "agreed", same["label"][same["votes"] > 1])
    _settle(store, "single", same["label"][same["votes"] == 1])


def _count_panel(store: Store, round: int) -> None:
    """Settle the cells on which more than half of the panel agree.

    A dropped member counts on the cells that they answered.
    """
    members, answers = store.reader_ids("panel"), _answers(store, round, ("panel",))
    size = len(members) + (~answers["seat"].isin(members)).groupby(answers["cell"]).sum()
    tallies = answers.groupby(["cell", "label"]).size().reset_index(name="votes")
    _settle(store, "panel", tallies[2 * tallies["votes"] > tallies["cell"].map(size)].set_index("cell")["label"])


def _make_cells(store: Store, step: Any) -> None:
    """Turn the screening's marks into cells and votes.

    After a reopening, a cell at the same position keeps its id and its other votes.
    """
    cells, votes = merge_marks(store)
    old = store.frame("SELECT id, image, x, y FROM cells ORDER BY id")
    known: dict[tuple[Any, ...], list[int]] = {}
    for number, *place in old.itertuples(index=False):
        known.setdefault(tuple(place), []).append(int(number))
    in_use = set(store.column("SELECT id FROM cells WHERE state != 'removed'"))
    store.run("UPDATE cells SET state = 'removed', label = NULL")
    ids = {}
    for number, image, x, y in cells[["id", *_PLACE]].itertuples(index=False):
        same = known.get((image, x, y))
        ids[number] = same.pop(0) if same else store.add("cells", round=0, image=image, x=x, y=y)
    store.run_each("UPDATE cells SET state = 'open' WHERE id = ?", ([number] for number in ids.values()))
    store.insert_frame("votes", votes.assign(cell=votes["cell"].map(ids), step=step["id"], seat=votes["reader"]))
    _carry_corrections(store, in_use, old["id"].max() if len(old) else -1)


def _carry_corrections(store: Store, in_use: set[int], last_old: int) -> None:
    """Move each correction along with its mark, if that moved within the radius.

    If the mark is gone, the correction lapses, and the history says so.
    """
    lost = (
        "SELECT DISTINCT cells.*, mpp FROM corrections JOIN cells ON cells.id = cell JOIN images ON images.id = image"
    )
    taken: set[int] = set()
    for cell in (row for row in store.dicts(f"{lost} WHERE state = 'removed'") if row["id"] in in_use):
        new = store.dicts("SELECT * FROM cells WHERE image = ? AND id > ?", cell["image"], int(last_old))
        away = {
            row["id"]: math.dist((row["x"], row["y"]), (cell["x"], cell["y"])) for row in new if row["id"] not in taken
        }
        nearest = min(away, key=away.__getitem__, default=None)
        if nearest is not None and away[nearest] <= store.settings.radius_px(cell["mpp"]):
            taken.add(nearest)
            store.run(
                "INSERT INTO corrections (cell, label, entered_by, time) "
                "SELECT ?, label, entered_by, time FROM corrections WHERE cell = ? ORDER BY id",
                *(nearest, cell["id"]),
            )
            text = f"The mark of cell {cell['id']} was moved. It is cell {nearest}, and keeps its correction."
        else:
            text = f"The mark of cell {cell['id']} is gone, so its correction has no effect."
        store.record("correct", text, cell=cell["id"])


def _move_on(store: Store, round: int, stage: str) -> None:
    if stage == "screening" and store.settings.protocol == "blinded":
        open_queue(store, round, "read")
    elif stage in BLIND_STAGES:
        _compare_readers(store, round)
        open_queue(store, round, "panel")
    elif stage == "panel":
        _count_panel(store, round)
        _exclude_without_votes(store, round)
        open_queue(store, round, "consensus")
    else:
        decided = _answers(store, round, ("consensus",)).set_index("cell")["label"]
        _settle(store, "consensus", decided.dropna())
        _settle(store, "excluded", decided[decided.isna()])


def close_step(store: Store, step: Any) -> None:
    """Close a step, settle what it decided, and open the next stage that has work."""
    store.run("UPDATE steps SET closed = ? WHERE id = ?", now(), step["id"])
    if step["stage"] == "screening":
        _make_cells(store, step)
    _move_on(store, step["round"], step["stage"])


def close_if_handed_in(store: Store, step: Any) -> bool:
    """Close the step if everyone who takes part in it has handed in, and say whether that was so."""
    if handed_in := all(seat.finished for seat in seats_at(store, step).values()):
        close_step(store, step)
    return handed_in


def go_back_to(store: Store, round: int, stage: str) -> None:
    """Withdraw a stage of the last round and those after it, unsettle what they settled, and open it again."""
    steps, current = store.dicts("SELECT * FROM steps WHERE round = ?", round), store.open_step()
    revealed = current is None or current["stage"] not in BLIND_STAGES or any(step["revealed"] for step in steps)
    for step in steps:
        if step["withdrawn"] is None and STAGES.index(step["stage"]) >= STAGES.index(stage):
            store.run("UPDATE steps SET withdrawn = ?, revealed = ? WHERE id = ?", now(), revealed, step["id"])
    if stage in BLIND_STAGES:
        store.run("UPDATE cells SET state = 'open', label = NULL WHERE round = ? AND state != 'removed'", round)
    else:
        store.run(
            "UPDATE cells SET state = 'disputed', label = NULL "
            "WHERE round = ? AND state IN (?, 'consensus', 'excluded')",
            *(round, stage),
        )
    if stage == "screening":
        open_screening(store)
    else:
        open_queue(store, round, stage)
