"""Each pixel's colour is its own x, y and image, so a test's reader knows a cell only from its picture."""

import io
import itertools
import sqlite3
import subprocess
import sys
import uuid
from contextlib import closing

import httpx
import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from PIL import Image

from histobench import LabelSet, add_reader, export_review, init_review
from histobench.review.access import tokens
from histobench.review.app import make_app
from histobench.review.store import Project

IMAGES = ("a.png", "b.png")


@pytest.fixture(scope="session")
def table(tmp_path_factory):
    """Two images of 256 px that no test changes."""
    folder = tmp_path_factory.mktemp("images")
    y, x = np.mgrid[:256, :256]
    for number, name in enumerate(IMAGES):
        Image.fromarray(np.dstack([x, y, np.full_like(x, 100 * number)]).astype(np.uint8)).save(folder / name)
    (folder / "images.csv").write_text("image,case,mpp\na.png,A,0.25\nb.png,B,0.5\n")
    return folder / "images.csv"


def _cell_of(pixel):
    return IMAGES[round(pixel[2] / 100)], int(pixel[0]), int(pixel[1])


@pytest.fixture(scope="session")
def cell_of():
    return _cell_of


@pytest.fixture(scope="session")
def spots():
    """72 cells, 40 px apart."""
    return [(name, x, y) for name in IMAGES for y in range(20, 256, 40) for x in range(20, 256, 40)]


@pytest.fixture(scope="session")
def points():
    """A set from a mapping of cells to their labels, or to their scores."""

    def build(cells):
        key = "label" if all(isinstance(value, str) for value in cells.values()) else "score"
        return LabelSet.build([{"image": name, "x": x, "y": y, key: value} for (name, x, y), value in cells.items()])

    return build


class Desk:
    """A reader, who uses only the routes."""

    def __init__(self, client, token):
        self.client, self.headers = client, {"Authorization": f"Bearer {token}"}

    def get(self, path):
        return self.client.get(f"/api/v1/{path}", headers=self.headers)

    def post(self, body):
        return self.client.post("/api/v1/actions", json=body, headers=self.headers)

    @property
    def state(self):
        return self.get("state").raise_for_status().json()

    def body(self, action, state=None, **details):
        state = state or self.state
        task, place = state["task"], {}
        if task and action in ("vote", "skip", "cannot_judge", "seen", "undo"):
            next_cell = task["done"] if task.get("position") is None else task["position"]
            place["position"] = task["done"] - 1 if action == "undo" else next_cell
        return {"action": action, "request": uuid.uuid4().hex, "step": state["step"], **place, **details}

    def do(self, action, state=None, **details):
        return self.post(self.body(action, state, **details)).raise_for_status().json()

    def look(self, state=None, position=None):
        state = state or self.state
        position = state["task"]["position"] if position is None else position
        picture = self.get(f"steps/{state['step']}/cells/{position}").raise_for_status()
        image = Image.open(io.BytesIO(picture.content))
        return _cell_of(image.getpixel((image.width // 2, image.height // 2)))

    def judge(self, opinion, limit=None, *, hand_in=True):
        """Vote by a function of the cell, or for one class. None is "cannot judge". Returns the cells as shown."""
        state, shown = self.state, []
        while state["task"]["cell"] and len(shown) != limit:
            shown.append(self.look(state))
            label = opinion(shown[-1]) if callable(opinion) else opinion
            state = self.do("vote", state, label=label) if label else self.do("cannot_judge", state)
        if hand_in and limit is None:
            self.do("finish", state)
        return shown

    def revise(self, cell, label):
        state = self.state
        position = next(n for n in range(state["task"]["done"]) if self.look(state, n) == cell)
        was = self.get(f"steps/{state['step']}/answers/{position}").json()["answer"]["label"]
        return self.do("revise", state, position=position, was=was, label=label)

    def mark(self, cell, label, name=None):
        name = name or uuid.uuid4().hex
        self.do("mark", mark=name, image=IMAGES.index(cell[0]), x=cell[1], y=cell[2], label=label)
        return name

    def screen(self, marks=None, fields=None):
        for cell, label in (marks or {}).items():
            self.mark(cell, label)
        state = self.state
        for _ in range(state["task"]["total"] - state["task"]["done"] if fields is None else fields):
            state = self.do("seen", state)
        if fields is None:
            self.do("finish", state)


class Study:
    def __init__(self, path):
        self.path, self.process = path, None
        self.tokens = tokens(Project(path))
        self.client = TestClient(make_app(Project(path)), base_url="http://127.0.0.1")

    def __getitem__(self, reader):
        return Desk(self.client, self.tokens[reader])

    def add(self, name, **options):
        status = add_reader(self.path, name, **options)
        self.tokens[name] = status.token
        return status

    def labels(self, **options):
        """What an export holds, by cell."""
        out = export_review(self.path, self.path.with_name("labels.csv"), overwrite=True, **options).out
        return {(row.image, row.x, row.y): row.label for row in pd.read_csv(out).itertuples()}

    def votes(self):
        out, options = self.path.with_name("votes.csv"), {"unsettled": "unclassified", "unblind": True}
        rows = pd.read_csv(export_review(self.path, out, to="votes", overwrite=True, **options).out)
        return rows.assign(at=list(zip(rows["image"], rows["x"], rows["y"], strict=True)))

    def sql(self, query, *values):
        with closing(sqlite3.connect(self.path)) as database, database:
            return database.execute(query, values).fetchall()

    def serve(self, *options, port=None):
        """From here on, readers go through a server in a process of its own. A restart keeps the port."""
        port = port or self.client.base_url.port or 0
        command = [sys.executable, "-m", "histobench", "review", "serve", self.path, "--port", str(port), *options]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        lines = itertools.takewhile(lambda line: "Ctrl-C" not in line, self.process.stdout)
        self.links = dict(line.strip().rsplit(None, 1) for line in lines if "#" in line)
        self.links = {name.strip(): link for name, link in self.links.items()}
        address = next(iter(self.links.values())).partition("/#")[0]
        self.client = httpx.Client(base_url=address, trust_env=False, timeout=120)
        return self

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.communicate()
            self.process = None


@pytest.fixture
def study(table, tmp_path, points):
    """Make a project, or open the one at `path`. Its images are two fields each."""
    made = []

    def make(labels=None, *, path=None, images=table, **options):
        if path is None:
            path = tmp_path / str(len(made)) / "study.review"
            defaults = {"readers": ["reader-a", "reader-b"], "radius_px": 10, "field_px": 256, "crop_px": 32}
            init_review(
                images, path, labels=points(labels) if isinstance(labels, dict) else labels, **defaults | options
            )
        made.append(Study(path))
        return made[-1]

    yield make
    for each in made:
        each.kill()
