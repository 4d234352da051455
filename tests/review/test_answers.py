"""Skipping, "cannot judge", and changing an earlier vote."""

import shutil

import pytest

from histobench import correct_cell, export_review, propose_cells, read_labels, reopen_review, review_status
from histobench.review.images import require_files, stored_images
from histobench.review.store import Project

MF, HN = "mitosis", "hard-negative"


def test_correcting_an_earlier_vote_leaves_the_later_ones(study, spots):
    project = study(dict.fromkeys(spots[:4], MF))
    reader = project["reader-b"]
    shown = reader.judge(MF, 3)
    assert reader.revise(shown[0], HN)["task"]["position"] == 3
    stale = reader.body("revise", position=0, was=MF, label=None)
    ahead = reader.body("revise", position=3, was=None, label=MF)
    assert [reader.post(body).status_code for body in (stale, ahead)] == [409, 409]
    assert reader.get("steps/2/answers/3").status_code == 404
    own = project.votes().query("reader == 'reader-b'")
    assert dict(zip(own["at"], own["vote"], strict=True)) == dict(zip(shown, [HN, MF, MF], strict=True))
    assert project.sql("SELECT label FROM votes WHERE reader = 2 ORDER BY id") == [(MF,)] * 3 + [(HN,)]


def test_skipped_cells_come_back_last_and_must_be_answered(study, spots):
    reader = study(dict.fromkeys(spots[:4], MF))["reader-b"]
    skipped = []
    for _ in range(2):
        skipped.append(reader.look())
        reader.do("skip")
        reader.judge(HN, 1)
    state = reader.state
    assert (state["task"]["skipped"], state["progress"][0]["done"], reader.look()) == (2, 2, skipped[0])
    assert reader.post(reader.body("finish")).status_code == 409
    reader.do("skip")
    late = reader.body("vote", label=HN)
    assert reader.judge(MF, hand_in=False) == skipped[::-1]
    assert reader.post(late).status_code == 409
    assert reader.get("steps/2/summary").json() == {
        "counts": {MF: 2, HN: 2},
        "cannot_judge": 0,
        "not_reached": 0,
        "closes_stage": True,
    }
    assert reader.do("finish")["stage"] == "consensus"


def test_cannot_judge_is_no_vote_and_a_cell_that_nobody_can_judge_is_excluded(study, spots, points, tmp_path):
    project = study(dict.fromkeys(spots[:5], MF), labels_as="cells")
    a, b = project["reader-a"], project["reader-b"]
    a.judge(dict(zip(spots, [None, MF, MF, MF, HN], strict=False)).get)
    b.judge(dict(zip(spots, [None, None, None, MF, HN], strict=False)).get)
    assert a.state["task"]["cell"]["votes"][1] == {"reader": "reader-b", "label": None, "cannot_judge": True}
    assert sorted(a.judge({spots[1]: HN}.get)) == spots[1:3]

    status = review_status(project.path)
    manual = status.rounds[0]
    assert (status.stage, status.unsettled, manual["excluded"], manual["disputed"]) == ("done", 0, 2, 2)
    assert (manual["cannot_judge"], manual["agreement"].pairs[0].n) == ({"reader-a": 1, "reader-b": 3}, 2)
    settled = {spots[1]: HN, spots[3]: MF, spots[4]: HN}
    assert project.labels() == settled
    assert project.labels(unsettled="unclassified") == settled | dict.fromkeys(spots[0:3:2], "unclassified")
    result = export_review(project.path, tmp_path / "labels.csv")
    assert "2 excluded cells" in result.notes[0] and len(read_labels(result.votes_out).votes) == 7
    assert set(project.votes().query("state == 'excluded'")["at"]) == {spots[0], spots[2]}
    assert propose_cells(project.path, points({spots[0]: 0.9})).dropped["already_labelled"] == 1


def test_the_yield_follows_skips_and_corrections(study, spots, points):
    project = study({spots[-1]: MF}, labels_as="settled")
    propose_cells(project.path, points(dict.fromkeys(spots[:12], 0.5)), batch=10)
    reader = project["reader-a"]
    reader.do("skip")
    first, *_ = reader.judge(MF, 10)
    assert reader.revise(first, None)["task"]["yield"] == {
        "found": 9,
        "recent": [{"start": 0, "judged": 9, "found": 8}, {"start": 10, "judged": 1, "found": 1}],
    }


def test_a_hand_in_is_taken_back_only_on_purpose_if_the_sender_asks_for_that(study, spots):
    reader = study(protocol="independent", passes=1)["reader-a"]
    reader.screen()
    stray = reader.body("mark", mark="m", image=0, x=5, y=5, label=MF, unless_handed_in=True)
    assert reader.post(stray).status_code == 409 and reader.state["task"]["finished"]
    assert not reader.do("take_back")["task"]["finished"]
    assert reader.post(stray).json()["task"]["revision"] == 1
    twin = reader.body("mark", mark="n", image=0, x=9, y=9, label=MF, apart=True)
    assert [reader.post(body).status_code for body in (twin, twin | {"x": 16})] == [409, 200]


@pytest.mark.parametrize("damage", ["cut", "lost"])
def test_a_damaged_image_does_not_block_the_study(study, spots, table, tmp_path, caplog, damage):
    folder = shutil.copytree(table.parent, tmp_path / "images")
    project = study({spots[0]: MF, spots[40]: MF}, images=folder / "images.csv", passes=1)
    file = folder / "b.png"
    file.write_bytes(file.read_bytes()[:200]) if damage == "cut" else file.unlink()
    require_files(stored_images(Project(project.path)), every=False)
    a, b = project["reader-a"], project["reader-b"]
    assert a.get("steps/1/images/1/tiles/0/0/0").json()["damaged"] and "b.png" in caplog.text
    for cannot_judge in (False, False, True, True):
        a.do("seen", cannot_judge=cannot_judge)
    assert a.get("steps/1/fields/2").json()["unjudged"] == [2, 3]
    a.do("finish")
    for position in range(2):
        b.do("vote", label=MF) if b.get(f"steps/2/cells/{position}").is_success else b.do("cannot_judge")
    b.do("finish")
    b.do("cannot_judge")
    b.do("finish")
    assert project.labels() == {spots[0]: MF}
    assert any("2 fields" in note for note in review_status(project.path).notes)


def test_a_hand_in_is_refused_once_its_summary_is_no_longer_true(study):
    project = study(protocol="independent", passes=1)
    a = project["reader-a"]
    a.screen()
    a.do("take_back")
    shown = a.get("steps/1/summary").json()
    project["reader-b"].screen()
    assert not shown["closes_stage"] and a.post(a.body("finish", summary=shown)).status_code == 409
    assert a.post(a.body("finish", summary=a.get("steps/1/summary").json())).is_success


@pytest.mark.parametrize(("moved_px", "label"), [(5, HN), (90, MF)])
def test_a_correction_follows_a_mark_that_is_nudged_in_a_reopened_screening(study, moved_px, label):
    project = study(readers=["me"], passes=1)
    me = project["me"]
    me.do("mark", mark="m", image=0, x=20, y=20, label=MF)
    me.screen()
    correct_cell(project.path, project.sql("SELECT id FROM cells")[0][0], HN)
    reopen_review(project.path, stage="screening")
    me.do("mark", mark="m", image=0, x=20 + moved_px, y=20, label=MF)
    me.do("finish")
    assert list(project.labels().values()) == [label]
    assert "correction" in project.sql("SELECT text FROM history ORDER BY id DESC")[0][0]
