import json
from dataclasses import replace

import pandas as pd
import pytest

from histobench import InputError, export_review, propose_cells, read_labels, review_status, train_detector
from histobench.demo.examples import SMALL_DETECTOR
from histobench.demo.synthetic_cells import write_cell_images
from histobench.labels.model import LabelSet
from histobench.review.images import on_images

MF, HN = "mitosis", "hard-negative"


@pytest.fixture
def searching(study, spots, points):
    """30 candidates by falling score, in batches of 10."""
    project = study({spots[-1]: MF}, labels_as="settled")
    propose_cells(project.path, points({cell: 1 - n / 100 for n, cell in enumerate(spots[:30])}), batch=10)
    return project


def test_only_new_cells_are_queued_and_every_detection_is_accounted_for(study, cli, tmp_path):
    project = study({("a.png", 50, 50): MF, ("a.png", 150, 50): HN}, labels_as="settled")
    (tmp_path / "found.csv").write_text(
        """image,x,y,label,score
        a.png,60,50,MF,0.99
        a.png,150,52,MF,0.98
        a.png,61,50,MF,0.6
        b.png,50,50,MF,0.9
        b.png,55,50,MF,0.8
        b.png,100,100,MF,0.5
        b.png,200,200,MF,0.51
        b.png,300,10,MF,0.9
        b.png,10,200,hard-negative,0.9
        c.png,10,10,MF,0.9
        """
    )
    command = ["review", "propose", project.path, tmp_path / "found.csv", "--threshold", 0.5, "--limit", 2]
    assert "--map" in cli(*command).err
    result = cli(*command, "--map", "MF=mitosis", "--batch", 1, "--json").json
    reasons = ("other_image", "other_class", "outside_image", "below_threshold", "duplicate", "beyond_limit")
    assert result["dropped"] == dict.fromkeys(reasons, 1) | {"already_labelled": 2}
    assert (result["round"], result["detections"], result["queued"]) == (1, 10, 2)
    assert project["reader-a"].judge(MF) == [("b.png", 50, 50), ("a.png", 61, 50)]
    assert "still open" in cli(*command).err


def test_batches_fall_by_score_and_the_yield_is_the_readers_own(searching, spots):
    a, b = searching["reader-a"], searching["reader-b"]
    truth = {cell: MF if n in (0, 1, 2, 12) else HN for n, cell in enumerate(spots[:30])}
    shown = a.judge(truth.get, hand_in=False)
    assert shown != spots[:30] and all(set(shown[n : n + 10]) == set(spots[n : n + 10]) for n in (0, 10, 20))
    a.do("undo")
    a.do("vote", label=MF)
    assert a.state["task"]["yield"]["found"] == 5
    assert a.do("undo")["task"]["yield"] == {
        "found": 4,
        "recent": [
            {"start": 0, "judged": 10, "found": 3},
            {"start": 10, "judged": 10, "found": 1},
            {"start": 20, "judged": 9, "found": 0},
        ],
    }
    a.judge(HN)
    b.judge((truth | {spots[25]: MF}).get)
    assert a.judge(MF) == [spots[25]]
    status = review_status(searching.path)
    assert [(batch["judged"], batch["found"]) for batch in status.rounds[1]["yield"]] == [(10, 3), (10, 1), (10, 1)]
    assert (status.counts, status.rounds[1]["disputed"]) == ({MF: 6, HN: 25}, 1)


def test_stopping_leaves_no_cell_half_judged_and_the_rest_can_be_proposed_again(searching, spots, points, tmp_path):
    a, b = searching["reader-a"], searching["reader-b"]
    a.judge(HN, 3)
    assert a.do("stop", stopped=True)["task"]["total"] == 10
    assert a.do("stop", stopped=False)["task"]["total"] == 30
    a.do("stop", stopped=True)
    assert len(a.judge(HN)) == 7
    b.judge(HN, 11)
    b.do("stop", stopped=True)
    assert len(b.judge(HN)) == 9
    assert (a.state["stage"], a.state["task"]["finished"]) == ("search", False)
    assert len(a.judge(HN)) == 10

    status = review_status(searching.path)
    assert (status.stage, status.unsettled, status.rounds[1]["unjudged"]) == ("done", 0, 10)
    assert not any("fewer than two votes" in note for note in status.notes)
    assert export_review(searching.path, tmp_path / "all.csv").counts == {MF: 1, HN: 20}
    assert export_review(searching.path, tmp_path / "manual.csv", manual_only=True).counts == {MF: 1}
    again = propose_cells(searching.path, points(dict.fromkeys(spots[:30], 0.5)))
    assert (again.round, set(a.judge(HN))) == (2, set(spots[20:30]))


def test_detections_that_cannot_be_used_open_no_search(study, spots, points, tmp_path):
    project = study({spots[0]: MF}, labels_as="settled")
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "run.json").write_text(json.dumps({"format_version": 1, "kind": "classifier"}))
    halved = LabelSet.build([], [{"image": "a.png", "width": 128, "height": 128}])
    problems = {
        "needs scores": (points({spots[1]: MF}), {}),
        "none of the project's images": (points({("z.png", 1, 1): 0.5}), {}),
        "128 x 128 px": (halved, {}),
        "not a detector's": (tmp_path / "run", {}),
        "`batch`": (points({spots[1]: 0.5}), {"batch": 0}),
        "at least 5 settled": (tmp_path / "run", {"rescore": True}),
    }
    for message, (source, options) in problems.items():
        with pytest.raises(InputError, match=message):
            propose_cells(project.path, source, **options)
    assert propose_cells(project.path, points({spots[0]: 0.5})).round is None
    assert propose_cells(project.path, LabelSet.build([])).round is None
    assert project.sql("SELECT id FROM rounds") == [(0,)]


def test_qupaths_origin_is_added_once():
    images = LabelSet.build(
        [], [{"image": "s.mrxs", "width": 900, "height": 900, "bounds_x": 100, "bounds_y": 200}]
    ).images
    found = replace(LabelSet.build([{"image": "s.mrxs", "x": 1, "y": 2}]), format="geojson")
    assert on_images(found, images).xy.tolist() == [[101, 202]]
    assert on_images(on_images(found, images), images).xy.tolist() == [[101, 202]]


def test_a_detectors_run_and_the_rescoring_classifier_find_the_mitoses_that_were_missed(study, tmp_path):
    write_cell_images(tmp_path, n_cases=8)
    table, hasty = tmp_path / "images.csv", tmp_path / "hasty-labels.csv"
    drawn = read_labels(tmp_path / "labels.csv").points
    known = read_labels(hasty)
    # Half of the look-alikes are unlabelled too, and a poor detector ranks them above the missed mitoses.
    known = known.select((known.points["label"] == MF) | (known.points.index % 2 == 0))
    project = study(known, images=table, labels_as="settled")
    poor = LabelSet.build(drawn.assign(score=(drawn["label"] == HN) * 0.5 + 0.2, label=MF))
    training = {"model": "test_resnet", "weights": "none", "epochs": 12, "batch_size": 16, "lr": 5e-3}
    result = propose_cells(project.path, poor, rescore=True, training=training, batch=1, device="cpu")
    assert result.queued == len(drawn) - len(known.points) and (result.classifier / "model.safetensors").exists()
    assert "held-out cells the classifier's AUROC is" in result.notes[-1]
    queued = "SELECT name, x, y FROM cells JOIN images ON images.id = image WHERE round = 1 ORDER BY batch"
    order = pd.DataFrame(project.sql(queued), columns=["image", "x", "y"]).merge(drawn)["label"]
    assert (order[: (order == MF).sum()] == MF).mean() > 0.75

    run = train_detector(table, tmp_path / "labels.csv", tmp_path / "run", **SMALL_DETECTOR, device="cpu")
    project = study(hasty, images=table, labels_as="settled")
    result = propose_cells(project.path, run.path, device="cpu")
    missed = drawn.merge(read_labels(hasty).points, how="left", indicator=True).query("_merge == 'left_only'")
    near = (
        pd.DataFrame(project.sql(queued), columns=["image", "u", "v"]).merge(missed).query("(x-u)**2 + (y-v)**2 < 100")
    )
    assert result.dropped["already_labelled"] > 0 and len(near) > len(missed) / 2
