"""Readers and members of the panel who join and leave."""

import pytest
from sklearn.metrics import cohen_kappa_score

from histobench import drop_reader, propose_cells, reopen_review, review_status

MF, HN = "mitosis", "hard-negative"


def test_a_dropped_readers_votes_count_where_they_gave_one(study, spots, cli):
    truth = dict(zip(spots, [MF, HN] * 4, strict=False))
    project = study(truth, readers=["a", "b", "c"])
    leaver = project["b"]
    disputed = leaver.look()
    opinion = truth | {disputed: HN if truth[disputed] == MF else MF}
    seen = leaver.judge(opinion.get, 5)
    project["c"].judge(truth.get)
    status = cli("review", "drop-reader", project.path, "B", "--json").json
    assert status.keys() == cli("review", "status", project.path, "--json").json.keys()
    assert status["stage"] == "consensus" and "They had answered 5 of 8 cells" in status["notes"][1]
    assert leaver.get("state").status_code == 401
    assert project["a"].judge(truth.get) == [disputed] and project.labels() == truth

    pairs = {pair.readers: pair for pair in review_status(project.path).rounds[0]["agreement"].pairs}
    assert {readers: pair.n for readers, pair in pairs.items()} == {("a", "b"): 5, ("a", "c"): 8, ("b", "c"): 5}
    expected = cohen_kappa_score([truth[cell] for cell in seen], [opinion[cell] for cell in seen])
    assert pairs["a", "b"].cohen_kappa.value == pytest.approx(expected)


@pytest.mark.parametrize("order", ["add first", "drop first"])
def test_the_second_reader_is_replaced_in_either_order(study, spots, order):
    project = study(dict.fromkeys(spots[:4], MF))
    (kept,) = project["reader-b"].judge(HN, 1)
    steps = [lambda: project.add("c"), lambda: drop_reader(project.path, "reader-b")]
    for step in steps if order == "add first" else steps[::-1]:
        status = step()
    assert (status.stage, status.progress) == ("read", [{"reader": "c", "done": 0, "total": 4, "finished": False}])
    assert status.rounds[0]["votes"] is None
    project["c"].judge(MF)
    assert project["c"].judge(HN) == [kept]
    assert project.labels() == dict.fromkeys(spots[:4], MF) | {kept: HN}
    assert set(project.votes()["stage"]) == {"screening", "read", "consensus"}


def test_cells_that_one_reader_settled_are_not_called_agreed(study, spots):
    project = study(dict.fromkeys(spots[:3], MF))
    project["reader-b"].judge(MF, 1)
    status = drop_reader(project.path, "reader-b")
    assert (status.stage, status.rounds[0]["agreed"][MF], status.rounds[0]["single"][MF]) == ("done", 1, 2)
    assert any("no second opinion: 2 cells" in note for note in status.notes)
    assert sorted(project.votes()["state"]) == ["agreed", "agreed", "single", "single"]


def test_a_reader_who_comes_back_goes_on_where_they_were_under_a_new_link(study, spots):
    project = study(dict.fromkeys(spots[:3], MF), readers=["a", "b", "c"])
    old = project["b"]
    old.judge(HN, 2)
    drop_reader(project.path, "b")
    project.add("b")
    assert old.get("state").status_code == 401 and project["b"].state["task"]["done"] == 2


def test_the_next_reader_takes_over_a_screening_and_reads_the_leavers_marks_blind(study, spots):
    project = study(readers=["a", "b", "c"], passes=1)
    project["a"].screen({spots[0]: MF, spots[1]: HN}, fields=2)
    assert "b takes over the screening after 2 of 4 fields." in drop_reader(project.path, "a").notes
    assert project["b"].get("steps/1/fields/0").json()["marks"] == []
    project["b"].screen({spots[40]: MF, spots[1]: HN})
    truth = {spots[0]: MF, spots[1]: HN, spots[40]: MF}
    assert project["b"].judge(truth.get) == [spots[0]] and len(project["c"].judge(truth.get)) == 3
    assert project.labels() == truth


def test_what_an_independent_screener_left_unscreened_is_no_dispute(study, spots):
    project = study(protocol="independent", passes=1)
    project["reader-b"].screen({spots[0]: HN}, fields=1)
    project.add("c")
    drop_reader(project.path, "reader-b")
    for name in ("reader-a", "c"):
        project[name].screen({spots[0]: MF, spots[40]: MF})
    assert [vote["label"] for vote in project["c"].state["task"]["cell"]["votes"]] == [MF, HN, MF]
    assert project["c"].judge(MF) == [spots[0]]


def test_the_panel_changes_and_its_majority_with_it(study, spots):
    project = study(dict.fromkeys(spots[:3], MF), panel=["c", "d"])
    project["reader-b"].judge(HN)
    (outvoted,) = project["d"].judge(HN, 1)
    assert "A majority is 2 of 3" in project.add("e", panel=True).notes[0]
    project["c"].judge(MF)
    (split,) = [cell for cell in spots[:3] if cell != outvoted][:1]
    project["e"].judge(lambda cell: HN if cell == split else MF)
    assert drop_reader(project.path, "d").stage == "consensus"
    for name in "ce":
        drop_reader(project.path, name)
    assert project["reader-a"].judge(HN) == [split]
    assert project.labels() == dict.fromkeys(spots[:3], MF) | {split: HN}


def test_a_panel_can_be_called_in_when_the_readers_cannot_settle(study, spots):
    project = study(dict.fromkeys(spots[:2], MF))
    project["reader-b"].judge(HN)
    assert "reopen --stage panel" in project.add("c", panel=True).notes[0]
    reopen_review(project.path, stage="panel")
    project["c"].judge(HN)
    assert project.labels() == dict.fromkeys(spots[:2], HN)


def test_a_late_reader_can_read_a_closed_round_and_joins_a_search_as_far_as_anyone_got(study, spots, points):
    truth = {spots[-1]: MF, spots[-2]: HN}
    project = study(truth)
    project["reader-b"].judge(truth.get)
    assert "reopen --stage read" in project.add("c").notes[0]
    assert [row["finished"] for row in reopen_review(project.path, readers=["c"]).progress] == [True, False]
    project["c"].judge(truth.get)
    assert [pair.n for pair in review_status(project.path).rounds[0]["agreement"].pairs] == [2, 2, 2]

    propose_cells(project.path, points({cell: 1 - n / 100 for n, cell in enumerate(spots[:6])}), batch=2)
    project["reader-b"].judge(MF, 3)
    drop_reader(project.path, "reader-b")
    project.add("d")
    for name in ("reader-a", "c", "d"):
        project[name].do("stop", stopped=True)
        assert sorted(project[name].judge(MF)) == spots[:4]
    assert project.labels() == truth | dict.fromkeys(spots[:4], MF)


def test_changes_that_make_no_sense_are_refused_and_leave_no_trace(study, cli):
    project = study(panel=["c"])
    added = cli("review", "add-reader", project.path, "d", "--panel")
    project.tokens["d"] = added.out.split("#")[-1].strip()
    assert "d joined the panel." in added.out and project["d"].state["reader"] == "d"
    for name in ("c", "reader-b"):
        drop_reader(project.path, name)
    before = project.path.read_bytes()
    for command, message in {
        "add-reader READER-A": "takes part already",
        "add-reader consensus": "cannot be called",
        "add-reader c": "with --panel",
        "drop-reader c": "has no reader c",
        "revoke c": "has no reader c",
        "drop-reader reader-a": "the only reader",
    }.items():
        verb, name = command.split()
        outcome = cli("review", verb, project.path, name)
        assert outcome.status == 2 and message in outcome.err
    assert project.path.read_bytes() == before
