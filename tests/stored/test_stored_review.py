"""Review projects of schema version 1, with what that release showed each reader. They are never made again."""

import io
import json
import shutil
import sqlite3
import uuid
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from fastapi.testclient import TestClient
from PIL import Image

import histobench
from histobench.review import store
from histobench.review.app import make_app

MF, HN = "mitosis", "hard-negative"
SPOTS = [(name, x, y) for name in ("a.png", "b.png") for y in (40, 120, 200) for x in (60, 180)]
TRUTH = {spot: MF if number % 3 else HN for number, spot in enumerate(SPOTS)}
_NAMES = "SELECT name FROM sqlite_schema"


@pytest.fixture(params=["half-read", "in-consensus"])
def path(request, tmp_path):
    return shutil.copytree(Path(__file__).with_name("review-1"), tmp_path / "stored") / f"{request.param}.review"


def query(path, sql):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(sql).fetchall()


def tables_of(path):
    return {name: query(path, f"SELECT * FROM {name}") for (name,) in query(path, _NAMES + " WHERE type = 'table'")}


def votes_of(path):
    out, options = path.with_name("now.csv"), {"unsettled": "unclassified", "unblind": True, "overwrite": True}
    return pd.read_csv(histobench.export_review(path, out, to="votes", **options).out)


def holds(new, old):
    """Whether the new JSON has all that the old one had."""
    return all(key in new and holds(new[key], old[key]) for key in old) if isinstance(old, dict) else new == old


class Link:
    def __init__(self, path, token):
        app, headers = make_app(store.Project(path)), {"Authorization": f"Bearer {token}"}
        self.client = TestClient(app, base_url="http://127.0.0.1/api/v1/", headers=headers)

    @property
    def state(self):
        return self.client.get("state").raise_for_status().json()

    def cell(self):
        state = self.state
        picture = Image.open(
            io.BytesIO(self.client.get(f"steps/{state['step']}/cells/{state['task']['done']}").content)
        )
        x, y, blue = picture.getpixel((picture.width // 2, picture.height // 2))
        return ("a.png", "b.png")[blue // 100], x, y

    def work(self):
        """With the requests of the first release."""
        while (task := (state := self.state)["task"]) and not task["finished"]:
            vote = task.get("cell") and {"action": "vote", "position": task["done"], "label": TRUTH[self.cell()]}
            body = {"request": uuid.uuid4().hex, "step": state["step"], **(vote or {"action": "finish"})}
            self.client.post("actions", json=body).raise_for_status()


def test_it_is_read_whole_without_being_changed(path):
    before = path.read_bytes()
    pd.testing.assert_frame_equal(votes_of(path), pd.read_csv(path.with_suffix(".votes.csv")))
    assert histobench.review_status(path).stage == {"half-read": "read", "in-consensus": "consensus"}[path.stem]
    assert path.read_bytes() == before


def test_the_upgrade_keeps_every_row_and_gives_the_schema_of_a_new_project(path):
    def schema(file):
        names = query(file, _NAMES + " ORDER BY name")
        return {name: [query(file, f"PRAGMA {kind}_info({name})") for kind in ("table", "index")] for (name,) in names}

    before = tables_of(path)
    store.Project(path).upgrade()
    after = tables_of(path)
    for name, rows in before.items():
        assert [new[: len(old)] for old, new in zip(rows, after[name], strict=True)] == rows
    new = histobench.init_review(path.with_name("images.csv"), path.with_name("new"), readers=["a", "b"]).project
    assert schema(path) == schema(new) and query(path, "PRAGMA user_version") == [(store.SCHEMA_VERSION,)]
    assert query(path, "PRAGMA foreign_key_check") == [] and query(path, "PRAGMA integrity_check") == [("ok",)]


def test_an_upgrade_that_fails_leaves_the_project_as_it_was(path, monkeypatch):
    before, script = tables_of(path), store._script
    monkeypatch.setattr(store, "_script", lambda name: script(name) + "SELECT * FROM nowhere;")
    with pytest.raises(histobench.RunFailed, match="left as it was"):
        store.Project(path).upgrade()
    assert tables_of(path) == before and query(path, "PRAGMA user_version") == [(1,)]


def test_every_link_shows_what_it_showed_and_the_study_can_be_finished(path):
    links, done = {}, query(path, "SELECT name, request, content FROM actions JOIN readers ON readers.id = reader")
    for name, stored in json.loads(path.with_suffix(".readers.json").read_text()).items():
        link = links[name] = Link(path, stored["token"])
        assert holds(link.state, stored["state"])
        assert stored["cell"] is None or list(link.cell()) == stored["cell"]
    name, request, content = done[-1]  # a browser may still hold its last action, and send it again
    assert links[name].client.post("actions", json=json.loads(content) | {"request": request}).is_success
    for link in [*links.values()] * 2:
        link.work()
    labels = pd.read_csv(histobench.export_review(path, path.with_name("labels.csv")).out)
    assert {(row.image, row.x, row.y): row.label for row in labels.itertuples()} == TRUTH
    old, keys = pd.read_csv(path.with_suffix(".votes.csv")), ["cell", "reader", "vote", "stage", "time"]
    assert len(old[keys].merge(votes_of(path)[keys])) == len(old)


def test_a_stage_that_closed_before_the_upgrade_can_be_reopened(path):
    assert histobench.reopen_review(path, stage="screening").stage == "screening"
    links = [
        Link(path, stored["token"]) for stored in json.loads(path.with_suffix(".readers.json").read_text()).values()
    ]
    for link in links * 3:
        link.work()
    old, keys = pd.read_csv(path.with_suffix(".votes.csv")), ["cell", "reader", "vote", "stage", "time"]
    assert histobench.review_status(path).stage == "done" and len(old[keys].merge(votes_of(path)[keys])) == len(old)
