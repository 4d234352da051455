import io
import json

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from PIL import Image
from sklearn.metrics import roc_auc_score

import histobench
from histobench.review.access import tokens
from histobench.review.app import make_app
from histobench.review.store import Project

CLASSES = ("normal", "tumour")


def read(project, opinion, reader="Ann"):
    """Judge all that is open by the pixel at the centre. Returns those pixels, and all the text that was sent."""
    opened = Project(project)
    headers = {"Authorization": f"Bearer {tokens(opened)[reader]}"}
    client = TestClient(make_app(opened), base_url="http://127.0.0.1/api/v1/", headers=headers)
    state, seen, sent = client.get("state").json(), [], client.get("status").text

    def act(action, **details):
        body = {"action": action, "request": f"{state['step']:08}-{len(seen):08}-{action}", "step": state["step"]}
        return client.post("actions", json=body | details).raise_for_status().json()

    while state["task"]["cell"]:
        sent, position = sent + json.dumps(state["task"]), state["task"]["position"]
        picture = Image.open(io.BytesIO(client.get(f"steps/{state['step']}/cells/{position}").content))
        seen.append(picture.getpixel((picture.width // 2, picture.height // 2)))
        label = opinion(seen[-1])
        state = act("vote", position=position, label=label) if label else act("cannot_judge", position=position)
    act("finish")
    return seen, sent + client.get("status").text


@pytest.fixture
def ranked(tmp_path):
    """60 patches in a stack, whose red is their number. The first 8 are suspects, and 6 of them are given as tumour."""
    pixels = np.zeros((60, 16, 24, 3), np.uint8)
    pixels[..., 0] = np.arange(60)[:, None, None]
    np.save(tmp_path / "secret.npy", pixels)
    n = np.arange(60)
    rows = {"path": [f"secret.npy#{k}" for k in n], "label": np.where((n < 6) | (n >= 40), "tumour", "normal")}
    rows |= {"split": "test", "patient": n // 2, "id": [f"0{k}" for k in n], "stain": "=HE"}
    rows |= {"suspect_rank": n + 1, "suspected": n < 8, "source_row": 60 - n}
    pd.DataFrame(rows).to_csv(tmp_path / "list.csv", index=False)
    return tmp_path / "list.csv"


def test_a_read_of_suspects_gives_nothing_away_and_corrects_the_whole_table(ranked, tmp_path, cli):
    project, given = tmp_path / "p.sqlite", pd.read_csv(ranked)["label"]
    assert cli("review", "init", ranked, "--out", project, "--readers", "Ann,Bo", "--json").json["cells"] == 24

    def truth(pixel):
        return None if pixel[0] == 7 else "normal" if pixel[0] < 4 else given[pixel[0]]

    seen, sent = read(project, truth)
    numbers = [pixel[0] for pixel in seen]
    assert set(range(8)) < set(numbers)
    assert given[numbers].value_counts().tolist() == [12, 12]
    assert max(numbers[:8]) >= 8
    assert "still open" in cli("review", "export", project, "--out", tmp_path / "early.csv").err
    sent += read(project, lambda pixel: "tumour" if pixel[0] == 0 else truth(pixel), "Bo")[1]
    sent += read(project, truth)[1]
    assert '"votes"' in sent
    assert [word for word in ("secret", "suspect", "control", "list.csv") if word in sent] == []

    out = tmp_path / "elsewhere" / "corrected.csv"
    reads = cli("review", "export", project, "--out", out, "--json").json["reads"]
    assert {key: (of["read"], of["changed"]) for key, of in reads.items()} == {"suspect": (7, 4), "control": (16, 0)}
    rows = pd.read_csv(out, dtype={"id": str})
    assert rows["id"].tolist() == [f"0{k}" for k in range(60)][::-1]
    rows = rows[::-1].reset_index(drop=True)
    assert rows["label"].tolist() == ["normal"] * 4 + given[4:].tolist()
    assert rows["given_label"].tolist() == given.tolist()
    assert rows["class_index"].tolist() == [CLASSES.index(label) for label in rows["label"]]
    assert (rows["path"][7], rows["read_outcome"][7], rows["stain"][7]) == ("../secret.npy#7", "undecided", "'=HE")
    assert cli("labels", "agreement", out.with_suffix(".votes.csv")).status == 0

    rng, scores = np.random.default_rng(0), {}
    for name, labels in (("old", given), ("new", rows["label"])):
        scores[name] = 0.5 * (labels == "tumour") + 0.5 * rng.random(60)
        table = pd.read_csv(ranked)[["path", "patient"]].assign(label=labels, prob_tumour=scores[name])
        table.sample(frac=1, random_state=len(scores)).to_csv(tmp_path / f"{name}.csv", index=False)
    models = [str(tmp_path / f"{name}.csv") for name in scores]
    effect = cli("compare", *models, "--corrected", out, "--json").json
    before, after = ([roc_auc_score(y == "tumour", s) for s in scores.values()] for y in (given, rows["label"]))
    assert effect["models"][models[1]]["auroc"]["change"]["value"] == pytest.approx(after[1] - before[1])
    assert effect["differences"]["auroc"]["corrected"]["value"] == pytest.approx(after[0] - after[1])
    assert effect["ranking"] == {"given": models, "corrected": models[::-1]}
    assert (effect["changed"], effect["reads"]) == (4, reads)
    printed = cli("compare", *models, "--corrected", out).out
    assert "favours this model" in printed
    assert "order by AUROC changes" in printed
    assert histobench.score_correction(models[1:], out).changed == 4


@pytest.mark.parametrize(
    ("options", "cells"),
    [({"limit": 4}, 8), ({"controls": 0}, 8), ({"controls": 2}, 36), ({"plain": 1}, 60), ({"plain": 1, "limit": 5}, 5)],
)
def test_limit_and_controls_set_what_is_read(ranked, tmp_path, options, cells):
    if options.pop("plain", False):
        pd.read_csv(ranked)[["path", "label"]].to_csv(ranked, index=False)
    assert histobench.init_review(ranked, tmp_path / "p.sqlite", readers=["Ann"], **options).cells == cells


@pytest.mark.parametrize(
    "flag", ["--passes 1", "--classes a,b", "--crop-px 64", "--label-set a", "--controls -1", "--limit 0"]
)
def test_a_flag_that_cannot_apply_is_refused(ranked, tmp_path, cli, flag):
    refused = cli("review", "init", ranked, "--out", tmp_path / "p.sqlite", "--readers", "Ann", *flag.split())
    assert (refused.status, flag.split()[0] in refused.err) == (2, True)


def test_a_second_look_list_gives_corrected_cells(table, tmp_path, cli):
    study = tmp_path / "study"
    study.mkdir()
    images = pd.read_csv(table).assign(split="train", width=256, height=256)
    images.assign(file=[table.parent / name for name in images["image"]]).to_csv(study / "images.csv", index=False)
    cells = {"image": "a.png", "x": [20, 80, 140, 200], "y": 30, "label": ["mitosis"] * 2 + ["hard-negative"] * 2}
    pd.DataFrame(cells).to_csv(study / "own.csv", index=False)
    manifest = {"images": "images.csv", "label": "mitosis", "radius": "10px"}
    (study / "study.json").write_text(json.dumps(manifest | {"label_sets": {"own": "own.csv", "other": "own.csv"}}))
    listed = {"kind": ["doubted", "unlabelled", "unlabelled"], "x": [20, 143, 90], "y": [30, 30, 200], "score": 0.6}
    listed |= {"label_set": "own", "image": "a.png", "labelled_by": ["own", "", ""]}
    pd.DataFrame(listed).to_csv(study / "second-look.csv", index=False)
    ranked = histobench.find_suspects(study, out=tmp_path / "ranked.csv").out
    init = ("review", "init", ranked, "--out", tmp_path / "p.sqlite", "--readers", "Ann")
    assert "--label-set" in cli(*init).err
    assert cli(*init, "--label-set", "own", "--json").json["cells"] == 5
    read(tmp_path / "p.sqlite", lambda pixel: "mitosis" if 50 < pixel[0] < 170 else "hard-negative")
    points = histobench.read_labels(histobench.export_review(tmp_path / "p.sqlite", tmp_path / "l.csv").out).points
    assert points["x"].tolist() == [20, 80, 140, 200, 90]
    assert (points["label"] == "mitosis").tolist() == [False, True, True, False, True]
