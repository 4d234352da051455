import io

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import cohen_kappa_score

from histobench import init_review, review_status

MF, HN = "mitosis", "hard-negative"


def test_two_passes_a_blinded_read_and_consensus_give_the_papers_counts(study, spots):
    project = study()
    a, b = project["reader-a"], project["reader-b"]
    assert (a.state["task"]["total"], b.state["task"]) == (8, None)
    moved, removed, renamed = a.mark(("a.png", 5, 5), MF), a.mark(spots[9], MF), a.mark(spots[1], MF)
    a.screen({spots[2]: HN}, fields=4)
    a.mark(spots[0], MF, moved)
    a.mark(spots[9], None, removed)
    a.mark(spots[1], HN, renamed)
    assert a.post(a.body("finish")).status_code == 409
    a.screen({spots[40]: MF, spots[41]: HN, spots[42]: HN})

    first = {spots[0]: MF, spots[1]: HN, spots[2]: HN, spots[40]: MF, spots[41]: HN, spots[42]: HN}
    second = first | {spots[1]: MF, spots[40]: HN}
    assert a.state["task"] is None
    assert sorted(b.judge(second.get)) == sorted(first)

    assert a.state["task"] == b.state["task"]
    cell = a.look()
    assert a.state["task"]["cell"]["votes"] == [
        {"reader": "reader-a", "label": first[cell]},
        {"reader": "reader-b", "label": second[cell]},
    ]
    assert sorted(a.judge(MF, 1) + b.judge(MF)) == [spots[1], spots[40]]

    assert project.labels() == first | {spots[1]: MF}
    manual = review_status(project.path).rounds[0]
    assert [row["counts"] for row in manual["passes"]] == [{MF: 3, HN: 1}, {MF: 2, HN: 4}]
    assert manual["votes"] == {"reader-a": {MF: 2, HN: 4}, "reader-b": {MF: 2, HN: 4}}
    assert (manual["agreed"], manual["disputed"], manual["settled"]) == ({MF: 1, HN: 3}, 2, {MF: 3, HN: 3})
    kappa = cohen_kappa_score(list(first.values()), list(second.values()))
    assert manual["agreement"].pairs[0].cohen_kappa.value == pytest.approx(kappa)


def test_each_reader_has_an_order_of_their_own_that_the_seed_repeats(study, spots):
    def orders(seed):
        project = study(dict.fromkeys(spots[:12], MF), readers=["a", "b", "c"], seed=seed)
        return [project[name].judge(MF) for name in "bc"]

    b, c = orders(0)
    assert sorted(b) == sorted(c) == sorted(spots[:12]) and spots[:12] != b != c
    assert orders(0) == [b, c] != orders(1)


def test_context_doubles_the_picture_about_the_cell_and_is_white_past_the_edge(study):
    reader = study({("b.png", 20, 100): MF})["reader-b"]
    step = reader.state["step"]
    near, wide = (
        np.array(Image.open(io.BytesIO(reader.get(f"steps/{step}/cells/0?context={n}").content))) for n in "01"
    )
    assert near.shape == (32, 32, 3) and np.array_equal(wide[16:48, 16:48], near)
    assert wide[32, 32].tolist() == [20, 100, 100] and (wide[:, :12] == 255).all()


def test_tiles_are_where_the_viewer_expects_them(study, tmp_path):
    pixels = np.zeros((600, 1100, 3), np.uint8)
    pixels[520:560, 1040:1080] = 200
    Image.fromarray(pixels).save(tmp_path / "wide.png")
    (tmp_path / "wide.csv").write_text("image\nwide.png\n")
    reader = study(images=tmp_path / "wide.csv")["reader-a"]
    for tile, (x, y) in {"0/2/1": (36, 28), "1/1/0": (18, 270), "2/0/0": (265, 135)}.items():
        picture = Image.open(io.BytesIO(reader.get(f"steps/1/images/0/tiles/{tile}").content))
        assert picture.getpixel((x, y)) == pytest.approx((200, 200, 200), abs=5)
    assert {reader.get(f"steps/1/images/0/tiles/{tile}").status_code for tile in ("0/3/0", "1/0/1", "3/0/0")} == {404}


def test_independent_screenings_are_matched_by_distance_and_a_panel_settles_the_rest(study):
    project = study(protocol="independent", panel=["c", "d"], passes=1, radius_px=None, radius_um=3)
    both = {("a.png", 50, 50): MF, ("a.png", 150, 50): MF, ("b.png", 50, 50): MF}
    project["reader-a"].screen(both | {("a.png", 200, 200): HN})
    assert project["reader-b"].state["stage"] == "screening"
    # 12 px is 3 um on the first image, and 6 um on the second.
    project["reader-b"].screen({("a.png", 62, 50): MF, ("a.png", 150, 54): HN, ("b.png", 62, 50): MF})

    assert project["reader-a"].state["task"] is None
    disputed = {("a.png", 150, 52): MF, ("a.png", 200, 200): HN, ("b.png", 50, 50): MF, ("b.png", 62, 50): HN}
    c, d, tie = project["c"], project["d"], ("b.png", 62, 50)
    assert sorted(c.judge(disputed.get)) == sorted(disputed)
    d.judge((disputed | {tie: MF}).get)

    assert (c.state["stage"], project["reader-a"].state["task"]) == ("consensus", None)
    assert [vote["label"] for vote in c.state["task"]["cell"]["votes"]] == [None, MF, HN, MF]
    assert d.judge(HN) == [tie]
    assert project.labels() == disputed | {("a.png", 56, 50): MF}
    manual = review_status(project.path).rounds[0]
    assert (manual["agreed"], manual["disputed"], manual["agreement"].n) == ({MF: 1, HN: 0}, 4, 2)


def test_matching_is_one_to_one_and_agreement_takes_every_reader(study):
    project = study(protocol="independent", readers=["a", "b", "c"], passes=1)
    project["a"].screen({("a.png", 50, 50): MF, ("a.png", 56, 50): MF})
    project["b"].screen({("a.png", 50, 52): MF, ("a.png", 56, 52): MF})
    project["c"].screen({("a.png", 50, 54): MF})
    assert project["a"].judge(HN) == [("a.png", 56, 51)]
    assert project.labels() == {("a.png", 50, 52): MF, ("a.png", 56, 51): HN}


@pytest.mark.parametrize("votes", [[HN], [HN, MF, HN]])
def test_a_further_reader_or_a_panels_majority_needs_no_meeting(study, spots, votes):
    panel = [f"panel-{n}" for n in range(len(votes))]
    project = study({spots[0]: MF, spots[1]: MF}, panel=panel)
    project["reader-b"].judge({spots[0]: MF, spots[1]: HN}.get)
    for name, vote in zip(panel, votes, strict=True):
        assert project[name].judge(vote) == [spots[1]]
    assert project.labels() == {spots[0]: MF, spots[1]: HN}


def test_a_screening_that_finds_nothing_ends_the_round(study):
    project = study(passes=1)
    project["reader-a"].screen()
    status = review_status(project.path)
    assert (status.stage, status.counts, status.unsettled) == ("done", {MF: 0, HN: 0}, 0)


def test_imported_labels_can_be_screened_further_or_be_read_by_everyone(study, spots):
    labels = {spots[0]: MF, spots[1]: HN}
    project = study(labels, passes=1)
    marks = project["reader-a"].get("steps/1/fields/0").json()["marks"]
    assert {("a.png", mark["x"], mark["y"]): mark["label"] for mark in marks} == labels
    project["reader-a"].mark(spots[1], None, marks[1]["mark"])
    project["reader-a"].screen({spots[2]: MF})
    project["reader-b"].judge(MF)
    assert project.labels() == {spots[0]: MF, spots[2]: MF}
    assert [row["counts"] for row in review_status(project.path).rounds[0]["passes"]] == [
        {MF: 1, HN: 1},
        {MF: 2, HN: 0},
    ]

    project = study(labels, labels_as="cells")
    for name in project.tokens:
        project[name].judge(HN)
    assert project.labels() == dict.fromkeys(labels, HN)


def test_a_pass_under_way_is_not_counted_as_a_whole_one(study, spots, cli):
    project = study()
    project["reader-a"].screen({spots[0]: MF}, fields=5)
    shown = cli("review", "status", project.path, "--unblind").out
    assert "after pass 1" in shown and "so far, in pass 2" in shown


def test_labels_of_one_class_are_said_to_spoil_the_blinding(table, points, spots, tmp_path):
    for second, warned in [(MF, True), (HN, False)]:
        labels = points({spots[0]: MF, spots[1]: second})
        made = init_review(table, tmp_path / f"{second}.review", readers=["a", "b"], labels=labels)
        assert any("not blind" in note for note in made.notes) == warned
