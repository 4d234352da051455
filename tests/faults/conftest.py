import multiprocessing
import os
import runpy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

from histobench.demo.examples import SMALL_DETECTOR
from histobench.demo.synthetic_cells import write_cell_images

_SLOW_IMPORTS = ["histobench.cli", "histobench.sweep.train", "torch._dynamo", "matplotlib.backends.backend_svg"]


def _drain(pipe):
    with pipe, open(pipe.fileno(), closefd=False) as stream:
        return stream.read()


class Child:
    """A command in another process. After `wait` it has `status`, `out`, `err` and the `changes` that it made."""

    def __init__(self, command, folder, faults):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(_SLOW_IMPORTS)
        ours, theirs = zip(*(context.Pipe(duplex=False) for _ in range(3)), strict=True)
        job = {"command": list(map(str, command)), "folder": str(folder), "environment": dict(os.environ)}
        script = str(Path(__file__).with_name("child.py"))
        arguments = script, {"JOB": job | {"pipes": theirs} | faults}, "__main__"
        self.process = context.Process(target=runpy.run_path, args=arguments)
        self.process.start()
        for pipe in theirs:
            pipe.close()
        self._readers = ThreadPoolExecutor(3)
        self._texts = self._readers.map(_drain, ours)

    def wait(self):
        self.process.join(300)
        assert self.process.exitcode is not None, "it hangs"
        self.status, (self.out, self.err, changes) = self.process.exitcode, self._texts
        self.changes = changes.splitlines()
        self._readers.shutdown()
        return self


@pytest.fixture
def start(tmp_path):
    """Start a command in another process, with the faults that `child.run` takes."""
    children = []

    def started(*command, **faults):
        children.append(Child(command, tmp_path, faults))
        return children[-1]

    yield started
    for child in children:
        child.process.kill()


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HISTOBENCH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def cell_images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("few-cells")
    write_cell_images(folder, n_cases=5, side_px=192)
    return folder


@pytest.fixture
def jobs(patches, cell_images, tiny, as_flags):
    """Short commands of each kind, without their --out."""
    detector = SMALL_DETECTOR | {"device": "cpu", "crops_per_epoch": 32, "batch_size": 16}
    detect = ["detect", "train", cell_images / "images.csv", "--labels", cell_images / "labels.csv"]
    return {
        "train": ["train", patches, *as_flags(tiny | {"epochs": 2})],
        "probe": ["train", patches, "--recipe", "probe", *as_flags(tiny)],
        "detect": [*detect, *as_flags(detector)],
    }


@pytest.fixture
def results():
    """What a run or a sweep must end with, whatever happened on the way."""

    def read(folder):
        patterns = ("model.safetensors", "predictions/*.csv", "metrics.json", "mistakes/*.jpg", "patches.csv")
        found = {path: path.read_bytes() for pattern in patterns for path in folder.rglob(pattern)}
        found |= {path: pd.read_csv(path).drop(columns="seconds").to_dict() for path in folder.rglob("history.csv")}
        assert found and (folder / "report.html").exists()
        return {path.relative_to(folder): content for path, content in found.items()}

    return read


@pytest.fixture
def one_message():
    def check(outcome, status, *words):
        last = outcome.err.splitlines()[-1]
        assert (outcome.status, outcome.out) == (status, ""), outcome.err
        assert last.startswith("error: ") and all(str(word) in last for word in words), outcome.err
        assert "Traceback" not in outcome.err and "Warning" not in outcome.err

    return check
