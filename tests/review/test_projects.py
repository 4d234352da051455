import itertools
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from histobench import InputError, export_review, init_review, propose_cells, review_status, write_labels
from histobench.demo.review import make_review_demo
from histobench.images.slide import Slide
from histobench.review.fields import grid
from histobench.review.images import relink, require_files, stored_images
from histobench.review.store import Project

MF, HN = "mitosis", "hard-negative"


@given(st.integers(1, 900), st.integers(1, 900), st.integers(128, 400), st.integers(0, 64))
def test_every_square_the_size_of_the_overlap_lies_whole_in_some_field(width, height, side, overlap):
    fields = list(grid(width, height, side, overlap))
    reach_x, reach_y = (min(max(overlap, 1), length) for length in (width, height))
    corners = np.zeros((height - reach_y + 1, width - reach_x + 1), bool)
    for x, y, across, down in fields:
        assert 0 <= x <= width - across and 0 <= y <= height - down
        corners[y : y + down - reach_y + 1, x : x + across - reach_x + 1] = True
    assert corners.all()
    assert all(abs(a[0] - b[0]) <= a[2] and abs(a[1] - b[1]) <= a[3] for a, b in itertools.pairwise(fields))


def test_the_route_over_a_slide_covers_its_tissue_and_skips_glass(study, real_data, tmp_path):
    file = real_data / "slides" / "cmu-1-small-region.svs"
    (tmp_path / "slide.csv").write_text(f"image\n{file}\n")
    image, whole = (
        study(images=tmp_path / "slide.csv", whole_images=whole)["reader-a"].get("steps/1/fields/0").json()
        for whole in (False, True)
    )
    with Slide(file) as slide:
        stained = np.ptp(slide.region(0, 0, slide.width, slide.height), axis=2) > 60
    for x, y, width, height in image["fields"]:
        stained[y : y + height, x : x + width] = False
    assert stained.sum() < 100 and len(image["fields"]) < 0.8 * len(whole["fields"]) and image["mpp"] == 0.499


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--readers ,", "one name or more"),
        ("--readers a --protocol independent", "two readers or more"),
        ("--readers a --labels labels.csv --labels-as marks", "settled unseen"),
        ("--labels-as cells", "need --labels"),
        ("--hot-spot", "that `detect predict` wrote"),
        ("--meaning tumour=large", "no class tumour"),
        ("--meaning mitosis", "CLASS=TEXT"),
        ("--meaning mitosis=a --meaning Mitose=b", "twice"),
        ("--readers a,A", "named twice"),
        ("--panel b", "named twice"),
        ("--readers a,consensus", "cannot be called"),
        ("--classes mitosis", "2 to 9 names"),
        ("--classes Mitose,mitosis", "named twice"),
        ("--protocol other", "one of blinded, independent"),
        ("--passes 0", "need --labels"),
        ("--overlap-px 500", "from 0 to 400"),
        ("--radius-px 0", "above 0"),
        ("--radius-px 5 --radius-um 5", "Give one of"),
        ("--map a=b", "go with --labels"),
        ("--labels labels.csv", "has the class tumour"),
        ("--labels outside.csv", "1 point outside the images"),
        ("--labels elsewhere.csv", "does not list"),
        ("--labels labels.csv --protocol independent", "start from nothing"),
        ("--labels labels.csv --labels-as settled --passes 1", "nothing is screened"),
        ("--out labels.csv", "never overwritten"),
    ],
)
def test_bad_options_get_one_message_and_make_no_project(cli, table, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    for name, row in {"labels": "a.png,1,1,tumour", "outside": "a.png,1,300,mitosis", "elsewhere": "z,1,1,x"}.items():
        Path(f"{name}.csv").write_text(f"image,x,y,label\n{row}\n")
    outcome = cli("review", "init", table, "--out", "new.review", "--readers", "a,b", *options.split())
    assert (outcome.status, outcome.err.count("\n"), len(list(tmp_path.iterdir()))) == (2, 1, 3)
    assert message in outcome.err


def test_images_that_cannot_be_screened_are_named(tmp_path):
    Image.new("RGB", (200, 200), "white").save(tmp_path / "glass.png")
    (tmp_path / "broken.png").write_text("no image")
    problems = [("absent.png", {}, "no file"), ("broken.png", {}, "damaged"), ("glass.png", {}, "No tissue")]
    for name, options, message in [*problems, ("glass.png", {"radius_um": 5}, "needs each image's mpp")]:
        (tmp_path / "images.csv").write_text(f"image\n{name}\n")
        with pytest.raises(InputError, match=message):
            init_review(tmp_path / "images.csv", tmp_path / "new.review", readers=["a", "b"], **options)


def test_the_command_starts_from_labels_in_another_format(cli, table, tmp_path, points, spots):
    write_labels(points({spots[0]: "MF", spots[40]: HN}), tmp_path / "old.sqlite", format="sliderunner")
    options = ["--readers", "a, b", "--labels", tmp_path / "old.sqlite", "--map", "MF=mitosis", "--json"]
    made = cli("review", "init", table, "--out", tmp_path / "new.review", *options).json
    assert [made[key] for key in ("images", "cells", "passes")] == [2, 2, 0]
    status = cli("review", "status", tmp_path / "new.review", "--unblind", "--json").json
    assert status["progress"] == [{"reader": "b", "done": 0, "total": 2, "finished": False}]
    assert status["rounds"][0]["votes"]["a"] == {MF: 1, HN: 1}


def test_files_that_are_not_projects_are_refused_untouched(study, cli, table, tmp_path):
    later = study()
    later.sql("PRAGMA user_version = 3")
    (tmp_path / "empty").touch()
    problems = {later.path: "later histobench", table: "cannot be opened", tmp_path / "empty": "not a review project"}
    for path, message in (problems | {tmp_path / "absent": "no project"}).items():
        outcome = cli("review", "status", path)
        assert outcome.status == 2 and message in outcome.err
    assert not (tmp_path / "absent").exists() and not (tmp_path / "empty").stat().st_size


def test_a_project_moves_with_its_images_or_without_and_finds_them_again(study, table, tmp_path, spots, points):
    shutil.copytree(table.parent, tmp_path / "old")
    init_review(tmp_path / "old/images.csv", tmp_path / "old/p", readers=["a", "b"], labels=points({spots[40]: MF}))
    (tmp_path / "old").rename(tmp_path / "new")
    assert study(path=tmp_path / "new/p")["b"].look() == spots[40]
    moved = (tmp_path / "new/p").rename(tmp_path / "p")
    with pytest.raises(InputError, match="Missing: 2 images"):
        require_files(stored_images(Project(moved)))
    relink(Project(moved), tmp_path / "new/images.csv")
    (tmp_path / "far").mkdir()
    assert study(path=moved.rename(tmp_path / "far/p"))["b"].look() == spots[40]


def test_a_project_of_version_1_opens_and_goes_on(study, table, tmp_path):
    """Stored in the middle of a search. Never make this file anew: add one for each later version."""
    shutil.copytree(table.parent, tmp_path / "images")
    with closing(sqlite3.connect(path := tmp_path / "stored.review")) as database:
        database.executescript(Path(__file__).with_name("project-v1.sql").read_text())
    status = review_status(path)
    assert (status.stage, status.counts, status.rounds[0]["disputed"]) == ("search", {MF: 2, HN: 1}, 1)
    project = study(path=path)
    assert project.tokens == {"reader-a": "a" * 32, "reader-b": "b" * 32}
    assert (project["reader-a"].judge(HN), project["reader-a"].state["task"]["yield"]["found"]) == (
        [("b.png", 60, 20)],
        1,
    )
    project["reader-b"].judge({("b.png", 20, 20): MF, ("b.png", 60, 20): HN}.get)
    result = export_review(path, tmp_path / "labels.csv")
    assert pd.read_csv(result.out)["label"].tolist() == [MF, MF, HN, MF, HN] and result.votes == 11


def test_the_demo_is_ready_for_every_stage_and_keeps_its_work(study, tmp_path):
    project = study(path=make_review_demo(tmp_path))
    assert project["reader-a"].get("steps/1/images/0/tiles/0/0/0").status_code == 200
    project["reader-a"].screen()
    assert propose_cells(make_review_demo(tmp_path), tmp_path / "synthetic-detections.csv").queued > 20


def test_the_owner_sets_what_readers_are_told_and_changes_it_while_they_work(study, cli, table, tmp_path):
    options = ["--readers", "a,b", "--classes", "mitosis,hard-negative,apoptosis", "--task", "Grade these."]
    made = cli("review", "init", table, "--out", tmp_path / "p", *options, "--meaning", "Mitose=M = phase", "--json")
    assert "not told what is meant by apoptosis" in made.json["notes"][-1]
    reader = study(path=tmp_path / "p")["a"]
    told = reader.state["project"]
    assert (told["task"], told["meanings"][::2]) == ("Grade these.", ["M = phase", ""])
    assert "Not a mitotic figure" in told["meanings"][1]
    shown = cli(
        "review", "describe", tmp_path / "p", "--task", "", "--meaning", "apoptosis=A dying cell.", "--json"
    ).json
    assert list(shown["meanings"].values()) == reader.state["project"]["meanings"]
    assert shown["meanings"]["apoptosis"] == "A dying cell." and "mitotic figures" in shown["task"]
    assert "mitosis: M = phase" in cli("review", "describe", tmp_path / "p").out
    assert [change["event"] for change in review_status(tmp_path / "p").history] == ["describe"]


def test_options_that_have_no_effect_are_warned_of_and_older_scripts_still_run(
    study, spots, cli, table, tmp_path, caplog
):
    project, found = study({spots[0]: MF}, labels_as="settled"), tmp_path / "found.csv"
    found.write_text("image,x,y,label,score\na.png,99,99,mitosis,0.5\n")
    init = ["init", table, "--readers", "a,b", "--out"]
    for *command, option, value in [
        ["export", project.path, "--out", tmp_path / "labels.csv", "--box-px", 50],
        ["propose", project.path, found, "--device", "cpu"],
        [*init, tmp_path / "read.review", "--labels", found, "--field-px", 800],
        [*init, tmp_path / "screen.review", "--labels-as", "marks"],
    ]:
        caplog.clear()
        assert cli("review", *command, option, value).status == 0
        assert option in caplog.text and "no effect" in caplog.text
