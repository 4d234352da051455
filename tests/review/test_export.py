import json

import pandas as pd
import pytest

from histobench import (
    InputError,
    export_review,
    init_review,
    propose_cells,
    read_labels,
    reader_agreement,
    review_status,
)
from histobench.labels.formats.registry import FORMATS

MF, HN = "mitosis", "hard-negative"
# A MIDOG submission is a file for each image, and holds only the two mitosis classes.
READABLE = ["votes", *(name for name, f in FORMATS.items() if f.write and f.read and name != "midog-submission")]


def cells_in(path, format):
    rows = read_labels(path, format=format).points.itertuples()
    return {(row.image.rpartition("/")[2].removesuffix(".png") + ".png", row.x, row.y): row.label for row in rows}


@pytest.fixture
def disputed(study, spots):
    """Two cells are agreed and one is not."""
    project = study({spots[0]: MF, spots[1]: HN, spots[40]: MF})
    project["reader-b"].judge({spots[0]: MF, spots[1]: HN, spots[40]: HN}.get)
    return project


def test_every_format_gets_the_settled_labels_with_all_votes_beside_them(disputed, spots, tmp_path):
    disputed["reader-b"].judge(HN)
    for format in READABLE:
        result = export_review(disputed.path, tmp_path / f"{format}.json", to=format)
        assert cells_in(result.out, format) == {spots[0]: MF, spots[1]: HN, spots[40]: HN}
        assert read_labels(result.votes_out, format="votes").votes["reader"].value_counts().to_dict() == {
            "reader-a": 3,
            "reader-b": 3,
            "Consensus": 1,
        }
        assert not any("vote" in note for note in result.notes if format != "midog")
    assert len(read_labels(tmp_path / "sliderunner.json").votes) == 7
    joint = pd.read_csv(tmp_path / "csv.votes.csv").iloc[-1]
    assert joint[["reader", "entered_by", "state", "case"]].tolist() == ["Consensus", "reader-b", "consensus", "B"]
    ours = review_status(disputed.path).rounds[0]["agreement"].pairs
    assert reader_agreement(tmp_path / "csv.votes.csv").pairs == ours


def test_an_unsettled_cell_never_passes_for_a_settled_one(disputed, spots, tmp_path, cli):
    disputed["reader-a"].judge(MF, hand_in=False)  # this can still be undone
    refused = cli("review", "export", disputed.path, "--out", tmp_path / "new" / "labels.csv")
    assert refused.status == 2 and "1 unsettled cell" in refused.err and not (tmp_path / "new").exists()
    agreed = {spots[0]: MF, spots[1]: HN}
    for format in READABLE:
        for choice in ("unclassified",) if format == "votes" else ("omit", "unclassified"):
            result = export_review(disputed.path, tmp_path / f"{format}-{choice}.json", to=format, unsettled=choice)
            kept = {spots[40]: "unclassified"} if choice == "unclassified" and format != "tupac" else {}
            assert cells_in(result.out, format) == agreed | kept
            assert result.unsettled == 1 and "1 unsettled cell" in result.notes[0]
            assert sum(result.counts.values()) == len(agreed | kept)
            assert cells_in(result.votes_out, "votes") == agreed | {spots[40]: "unclassified"}
    export_review(disputed.path, tmp_path / "submission", to="midog-submission", unsettled="unclassified")
    assert '"points": []' in (tmp_path / "submission" / "b.json").read_text()


def test_marks_can_be_had_during_screening_but_only_as_unsettled_votes(study, spots, tmp_path):
    project = study()
    with pytest.raises(InputError, match="screening is still open"):
        export_review(project.path, tmp_path / "labels.csv")
    project["reader-a"].mark(spots[0], MF)
    with pytest.raises(InputError, match="No cell is settled"):
        export_review(project.path, tmp_path / "labels.csv", unsettled="unclassified")
    with pytest.raises(InputError, match="need `unblind`"):
        export_review(project.path, tmp_path / "votes.csv", to="votes", unsettled="unclassified")
    export_review(project.path, tmp_path / "votes.csv", to="votes", unsettled="unclassified", unblind=True)
    so_far = read_labels(tmp_path / "votes.csv", format="votes")
    assert so_far.counts == {"unclassified": 1} and so_far.votes["label"].tolist() == [MF]


def test_during_a_search_the_manual_labels_are_still_whole(study, spots, points, tmp_path):
    project = study({spots[0]: MF}, labels_as="settled")
    propose_cells(project.path, points({spots[1]: 0.9, spots[2]: 0.8}))
    project["reader-a"].judge(MF, 1)
    assert export_review(project.path, tmp_path / "manual.csv", manual_only=True).counts == {MF: 1}
    result = export_review(project.path, tmp_path / "all.csv", unsettled="unclassified", unblind=True)
    assert result.counts == {MF: 1, "unclassified": 1} and "1 candidate that nobody has judged" in result.notes[0]
    assert pd.read_csv(result.votes_out)["model_score"].isna().tolist() == [True]
    result = export_review(project.path, tmp_path / "votes.csv", to="votes", unsettled="unclassified", unblind=True)
    assert result.counts == {"unclassified": 1} and "1 cell with no vote" in result.notes[-1]


def test_nothing_is_overwritten_unasked_and_the_project_never(disputed, tmp_path):
    disputed["reader-a"].judge(MF)
    before, out = disputed.path.read_bytes(), tmp_path / "labels.csv"
    for target, options in [(disputed.path, {}), (disputed.path, {"to": "votes"}), (out, {"votes_out": disputed.path})]:
        with pytest.raises(InputError, match="would change the input"):
            export_review(disputed.path, target, overwrite=True, **options)
    with pytest.raises(InputError, match="apart"):
        export_review(disputed.path, out, votes_out=out)
    (tmp_path / "labels.votes.csv").write_text("mine")
    with pytest.raises(InputError, match="exists"):
        export_review(disputed.path, out)
    assert disputed.path.read_bytes() == before and not out.exists()


def test_names_stay_text_in_the_store_and_in_spreadsheets(study, spots, tmp_path, cli):
    readers, classes = ["=1+1", "x'); DROP TABLE votes; --"], ["@sum", "[bold]007"]
    project = study({spots[0]: classes[0]}, readers=readers, classes=classes)
    project[readers[1]].judge(classes[1])
    project[readers[0]].judge(classes[0])
    result = export_review(project.path, tmp_path / "labels.csv")
    written = pd.read_csv(result.votes_out)
    assert (written["reader"][0], written["vote"][0], written["label"][0]) == ("'=1+1", "'@sum", "'@sum")
    assert read_labels(result.votes_out, format="votes").readers[:2] == tuple(readers)
    assert all(name in cli("review", "status", project.path).out for name in readers + classes)


def test_the_vote_table_is_recognised_and_counts_each_cell_once(disputed, tmp_path):
    disputed["reader-b"].judge(HN)
    result = export_review(disputed.path, tmp_path / "labels.csv")
    assert read_labels(result.votes_out).counts == result.counts == {MF: 1, HN: 2}


@pytest.mark.parametrize("unsettled", ["omit", "unclassified"])
def test_blind_votes_are_exported_only_on_request(study, spots, points, tmp_path, unsettled):
    project = study({spots[0]: MF}, panel=["c", "d"])
    project["reader-b"].judge(MF)

    def exported(**options):
        out = tmp_path / "labels.sqlite"
        result = export_review(project.path, out, to="sliderunner", unsettled=unsettled, overwrite=True, **options)
        stages = pd.read_csv(result.votes_out)["stage"].tolist()
        assert len(read_labels(out).votes) == (2 if unsettled == "omit" else len(stages))
        assert result.unsettled == 1
        return stages[2:], [note for note in result.notes if "`unblind`" in note]

    propose_cells(project.path, points({spots[1]: 0.9}))
    project["reader-a"].judge(MF)
    assert exported() == ([], ["Left out: 1 vote still blind (`unblind`)."])
    assert exported(unblind=True) == (["search"], [])
    project["reader-b"].judge(HN)
    project["c"].judge(HN)
    assert exported()[0] == ["search", "search"]
    assert exported(unblind=True)[0] == ["search", "search", "panel"]


def test_an_export_is_what_its_name_and_options_say(study, spots, tmp_path, cli):
    project = study({spots[0]: MF}, labels_as="settled")
    with pytest.raises(InputError, match="with `to`"):
        export_review(project.path, tmp_path / "labels.sqlite")
    with pytest.raises(InputError, match="no votes"):
        export_review(project.path, tmp_path / "votes.csv", to="votes")
    out = tmp_path / "labels.json"
    assert cli("review", "export", project.path, "--to", "coco", "--out", out, "--box-px", "20").status == 0
    assert json.loads(out.read_text())["annotations"][0]["bbox"][2:] == [20, 20]


def test_cells_that_may_be_one_are_pointed_out(table, points, tmp_path):
    labels = points({("a.png", 20, 20): MF, ("a.png", 40, 20): MF, ("b.png", 20, 20): HN})
    made = init_review(table, tmp_path / "a.review", readers=["a", "b"], labels=labels, labels_as="settled")
    for result in (made, export_review(made.project, tmp_path / "labels.csv")):
        assert any("2 cells within 25 px of another, such as (20, 20) on a.png" in note for note in result.notes)


def test_exports_of_one_name_in_two_formats_each_get_their_vote_table(disputed, tmp_path):
    early = export_review(disputed.path, tmp_path / "e2.csv", unsettled="omit")
    disputed["reader-a"].judge(MF)
    late = export_review(disputed.path, tmp_path / "e2.sqlite", to="sliderunner")
    assert [(each.votes_out.name, len(pd.read_csv(each.votes_out))) for each in (early, late)] == [
        ("e2.votes.csv", 6),
        ("e2.sqlite.votes.csv", 7),
    ]
    for each, to in [(late, "sliderunner"), (early, "csv")]:
        assert export_review(disputed.path, each.out, to=to, overwrite=True).votes_out == each.votes_out
