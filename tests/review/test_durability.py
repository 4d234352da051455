import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pandas as pd
import pytest

from histobench import export_review, review_status

MF, HN = "mitosis", "hard-negative"


def votes_in(path):
    out = path.with_name("votes.csv")
    export_review(path, out, to="votes", unsettled="unclassified", unblind=True, overwrite=True)
    return {(row.reader, (row.image, row.x, row.y)): row.vote for row in pd.read_csv(out).itertuples()}


def test_eight_readers_at_once_lose_and_mix_up_nothing_even_through_kill_9(study, spots, tmp_path):
    names, cells = [f"reader-{n}" for n in range(8)], spots[:16]
    project = study(dict.fromkeys(cells, MF), readers=names, labels_as="cells").serve()
    acknowledged, unanswered, enough = {}, {}, threading.Event()

    def opinion(name, cell):
        """No two readers vote alike."""
        return MF if (names.index(name) + 1) >> (cells.index(cell) % 4) & 1 else HN

    def vote_until_cut_off(name):
        reader = project[name]
        try:
            while (state := reader.state)["task"]["cell"]:
                cell = reader.look(state)
                unanswered[name] = reader.body("vote", state, label=opinion(name, cell))
                reader.post(unanswered[name]).raise_for_status()
                acknowledged[name, cell] = opinion(name, cell)
                if len(acknowledged) >= 40:
                    enough.set()
        except httpx.TransportError:
            pass
        finally:
            enough.set()

    with ThreadPoolExecutor(8) as pool:
        running = pool.map(vote_until_cut_off, names)
        enough.wait()
        project.kill()
        list(running)
    assert len(acknowledged) >= 40 and acknowledged.items() <= votes_in(project.path).items()
    assert project.sql("PRAGMA integrity_check") == [("ok",)]

    def go_on(name):
        if name in unanswered:
            project[name].post(unanswered[name]).raise_for_status()
        project[name].judge(lambda cell: opinion(name, cell))

    project.serve()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(go_on, names))
    project.kill()
    copy = shutil.copy(project.path, tmp_path / "the-one-file.review")
    assert votes_in(copy) == {(name, cell): opinion(name, cell) for name in names for cell in cells}
    assert project.sql("SELECT count(*) FROM votes") == [(8 * 16,)]
    assert project.sql("SELECT stage FROM steps") == [("read",), ("consensus",)]


def test_a_repeated_request_counts_once_however_late_it_comes(study, spots):
    project = study(dict.fromkeys(spots[:2], MF))
    reader = project["reader-b"]
    vote = reader.body("vote", label=HN)
    with ThreadPoolExecutor(4) as pool:
        assert [answer.json()["task"]["done"] for answer in pool.map(reader.post, [vote] * 4)] == [1] * 4
    reader.post(undo := reader.body("undo"))
    assert reader.post(vote).json()["task"]["done"] == 0
    reader.judge(MF, 1)
    assert reader.post(undo).json()["task"]["done"] == 1
    assert reader.post(vote | {"label": MF}).status_code == 409
    reader.judge(MF)
    assert reader.post(vote).json()["stage"] == "done"
    assert project.sql("SELECT label FROM votes WHERE reader = 2") == [(HN,), (None,), (MF,), (MF,)]


def test_a_vote_from_a_window_that_is_behind_is_refused_rather_than_moved_to_another_cell(study, spots):
    project = study(dict.fromkeys(spots[:3], MF))
    a, b = project["reader-a"], project["reader-b"]
    late = b.body("vote", label=MF)
    b.judge(HN, 1)
    assert b.post(late).status_code == 409
    b.judge(HN)
    assert b.post(late).status_code == 409  # position 0 is now another stage's
    at_once = a.body("vote", label=MF), b.body("vote", label=HN)
    assert [a.post(at_once[0]).status_code, b.post(at_once[1]).status_code] == [200, 409]
    assert project.sql("SELECT reader, label FROM votes WHERE seat = 0") == [(1, MF)]


def test_undo_keeps_the_history_and_only_the_standing_vote_counts(study, spots):
    project = study({spots[0]: MF}, readers=["a", "b", "c"])
    b = project["b"]
    b.judge(HN)
    assert b.do("undo")["task"]["finished"] is False
    assert b.post(b.body("undo", position=0)).status_code == 409
    project["c"].judge(MF)
    assert b.state["stage"] == "read"
    b.judge(MF)
    assert project.sql("SELECT label FROM votes WHERE reader = 2 ORDER BY id") == [(HN,), (None,), (MF,)]
    assert review_status(project.path).rounds[0]["disputed"] == 0
    assert set(votes_in(project.path).values()) == {MF}
    for table in ("votes", "marks", "actions"):
        for change in (f"DELETE FROM {table}", f"UPDATE {table} SET time = ''"):
            with pytest.raises(sqlite3.IntegrityError, match="append only"):
                project.sql(change)


def test_a_vote_that_cannot_be_stored_whole_is_not_acknowledged_and_can_be_sent_again(study, spots):
    project = study({spots[0]: MF})
    reader = project["reader-b"]
    project.sql("CREATE TRIGGER full BEFORE INSERT ON actions BEGIN SELECT RAISE(FAIL, 'disk is full'); END")
    assert reader.post(vote := reader.body("vote", label=HN)).status_code == 503
    assert reader.state["task"]["done"] == 0 and project.sql("SELECT * FROM votes WHERE reader = 2") == []
    project.sql("DROP TRIGGER full")
    assert reader.post(vote).json()["task"]["done"] == 1
