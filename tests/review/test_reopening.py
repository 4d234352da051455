"""Reopened stages and corrected cells."""

import sqlite3

import pytest
from sklearn.metrics import cohen_kappa_score

from histobench import (
    correct_cell,
    export_review,
    propose_cells,
    read_labels,
    reader_agreement,
    reopen_review,
    review_status,
)

MF, HN = "mitosis", "hard-negative"


@pytest.fixture
def finished(study, spots):
    """Six cells. The readers differed on the first two, which became mitoses."""
    first = dict(zip(spots, [MF, HN, MF, MF, HN, HN], strict=False))
    second = first | {spots[0]: HN, spots[1]: MF}
    project = study(first)
    project["reader-b"].judge(second.get)
    project["reader-a"].judge(MF)
    project.kappa = pytest.approx(cohen_kappa_score(list(first.values()), list(second.values())))
    project.settled = first | {spots[1]: MF}
    return project


def kappa_of(project):
    return review_status(project.path).rounds[0]["agreement"].pairs[0].cohen_kappa.value


def test_a_screening_that_was_handed_in_empty_is_reopened_and_goes_on(study, spots, cli):
    project = study(passes=1)
    project["reader-a"].screen()
    status = cli("review", "reopen", project.path, "--reason", "Handed in by mistake.", "--json").json
    assert status["stage"] == "screening" and status["history"][0]["text"].endswith("Handed in by mistake.")
    project["reader-a"].screen({spots[0]: MF})
    project["reader-b"].judge(MF)
    assert project.labels() == {spots[0]: MF}


def test_reopening_the_screening_keeps_the_read_of_every_cell_that_stays(study, spots):
    project = study(passes=1)
    a, b = project["reader-a"], project["reader-b"]
    names = {cell: a.mark(cell, MF) for cell in spots[:4]}
    a.screen()
    removed, moved, kept = b.judge(MF, 3)
    late = b.body("vote", label=HN)
    reopen_review(project.path)
    a.mark(removed, None, names[removed])
    a.mark(spots[10], MF, names[moved])
    a.mark(kept, HN, names[kept])
    a.screen({spots[11]: MF})
    assert b.post(late).status_code == 409 and b.state["task"]["done"] == 1
    rest = set(spots[:4]) - {removed, moved, kept} | {spots[10], spots[11]}
    assert set(b.judge(MF)) == rest and a.judge(HN) == [kept]
    assert project.labels() == dict.fromkeys(rest, MF) | {kept: HN}
    assert "reopened" not in set(project.votes()["stage"])  # nobody had seen another's vote


def test_a_vote_changed_after_unblinding_changes_the_label_but_not_the_agreement(finished, spots, tmp_path):
    status = reopen_review(finished.path, stage="read")
    assert (status.stage, status.unsettled, status.rounds[0]["agreement"]) == ("read", 6, None)
    b = finished["reader-b"]
    b.revise(spots[1], HN)
    b.revise(spots[2], HN)
    b.do("finish")
    assert b.state["task"]["done"] == 1 and b.judge(HN) == [spots[2]]  # the decision on the first cell stands
    assert finished.labels() == finished.settled | {spots[1]: HN, spots[2]: HN}
    assert kappa_of(finished) == finished.kappa

    votes = finished.votes().query("reader == 'reader-b'")
    assert votes[votes["at"] == spots[1]][["vote", "stage"]].values.tolist() == [[MF, "read"], [HN, "reopened"]]
    assert reader_agreement(finished.path.with_name("votes.csv")).pairs[0].cohen_kappa.value == finished.kappa

    reopen_review(finished.path, stage="read")
    b.revise(spots[1], MF)
    b.do("finish")
    assert b.judge(HN) == [] and finished.labels() == finished.settled | {spots[2]: HN}
    assert kappa_of(finished) == finished.kappa


def test_reopening_and_handing_in_again_changes_nothing(finished):
    before, votes = review_status(finished.path).rounds, finished.votes()
    for stage in (None, "read", "consensus"):
        reopen_review(finished.path, stage=stage)
        while finished["reader-b"].state["stage"] != "done":
            finished["reader-b"].do("finish")
        assert finished.votes().equals(votes) and review_status(finished.path).rounds == before


def test_a_stopped_search_is_reopened_and_goes_further(study, spots, points):
    project = study({spots[-1]: MF}, labels_as="settled")
    propose_cells(project.path, points({cell: 1 - n / 100 for n, cell in enumerate(spots[:4])}), batch=2)
    for name in project.tokens:
        project[name].judge(MF, 2)
        project[name].do("stop", stopped=True)
        project[name].do("finish")
    reopen_review(project.path)
    assert project["reader-a"].do("stop", stopped=False)["task"]["yield"]["found"] == 2
    assert [sorted(project[name].judge(HN)) for name in project.tokens] == [spots[2:4]] * 2
    assert review_status(project.path).counts == {MF: 3, HN: 2}


def test_a_correction_changes_the_label_and_is_kept_in_the_history(finished, spots, cli, tmp_path):
    command = ["review", "correct", finished.path]
    status = cli(
        *command, "a:103,22", "--label", "Hard negative", "--by", "reader-b", "--reason", "Pyknotic.", "--json"
    )
    text = "Cell 3, at (100, 20) on a.png, was corrected from mitosis to hard-negative by reader-b. Reason: Pyknotic."
    assert [change["text"] for change in status.json["history"]] == [text]
    assert "Excluded" in cli(*command, "1", "--exclude").out
    expected = finished.settled | {spots[2]: HN}
    del expected[spots[0]]
    assert finished.labels() == expected and kappa_of(finished) == finished.kappa
    manual = review_status(finished.path).rounds[0]
    assert (manual["agreed"], manual["settled"], manual["corrected"]) == ({MF: 2, HN: 2}, {MF: 2, HN: 3}, 2)
    last = finished.votes().query("cell == 3").iloc[-1]
    assert last[["vote", "stage", "entered_by", "state"]].tolist() == [HN, "correction", "reader-b", "corrected"]
    export_review(finished.path, tmp_path / "labels.sqlite", to="sliderunner")
    assert read_labels(tmp_path / "labels.sqlite").counts == {MF: 2, HN: 3}

    correct_cell(finished.path, 1, HN)
    assert [change["event"] for change in reopen_review(finished.path, stage="read").history] == ["reopen"]
    for _ in range(2):
        finished["reader-b"].do("finish")
    assert finished.labels() == expected | {spots[0]: HN} and len(review_status(finished.path).history) == 4
    for table in ("corrections", "history"):
        with pytest.raises(sqlite3.IntegrityError, match="append only"):
            finished.sql(f"DELETE FROM {table}")


def test_what_cannot_be_reopened_or_corrected_is_refused_untouched(finished, study, spots, cli):
    reading, imported = study({spots[0]: MF}), study({spots[0]: MF, ("a.png", 26, 20): MF}, labels_as="settled")
    for project, command, message in [
        (finished, "reopen --stage screening", "These can be: read, consensus"),
        (finished, "reopen --stage lunch", "is one of"),
        (finished, "reopen --readers reader-a", "handed in jointly"),
        (finished, "reopen --stage read --readers reader-a", "no work for reader-a"),
        (reading, "reopen", "Nothing can be reopened"),
        (imported, "reopen --stage read", "cannot be reopened"),
        (reading, "correct 1 --exclude", "not settled yet"),
        (finished, "correct 1 --label mitosis", "mitosis already"),
        (finished, "correct 1 --label tumour", "no class tumour"),
        (finished, "correct 1", "one of --label and --exclude"),
        (finished, "correct 99 --exclude", "no cell 99"),
        (finished, "correct a.png --exclude", "IMAGE:X,Y"),
        (finished, "correct z.png:1,1 --exclude", "no image z.png"),
        (finished, "correct b.png:20,20 --exclude", "no cells within 10 px"),
        (imported, "correct a.png:23,20 --exclude", "by its number: 1, 2"),
    ]:
        before, (verb, *options) = project.path.read_bytes(), command.split()
        outcome = cli("review", verb, project.path, *options)
        assert (outcome.status, project.path.read_bytes() == before) == (2, True) and message in outcome.err, command
    correct_cell(imported.path, "a.png:26,20", HN)
    assert imported.labels() == {spots[0]: MF, ("a.png", 26, 20): HN}
