"""`kill -9`. What is on the disk moves on only at a change to a file, so the moments are drawn from those."""

import os
import random
import shutil
import signal
import subprocess
import sys

import filelock
import pytest
import yaml

MORE = int(os.environ.get("HISTOBENCH_TEST_KILLS", "0"))


@pytest.fixture
def sweep(tmp_path, patches, tiny):
    spec = tiny | {"datasets": [str(patches)], "recipe": ["fast", "probe"], "epochs": 1}
    (tmp_path / "spec.yaml").write_text(yaml.safe_dump(spec))
    return ["sweep", tmp_path / "spec.yaml"]


def moments(changes, n, seed):
    """One from each of `n` stretches of the changes that leave something behind."""
    lasting = [i for i, change in enumerate(changes) if not change.startswith("os.mkdir") and ".partial" not in change]
    n, rng = min(max(n, MORE), len(lasting)), random.Random(seed)
    return [rng.choice(lasting[len(lasting) * i // n : len(lasting) * (i + 1) // n]) for i in range(n)]


@pytest.mark.parametrize(("job", "n"), [("train", 5), ("probe", 3), ("detect", 3), ("sweep", 3)])
def test_the_same_command_ends_as_if_never_killed(start, jobs, sweep, results, tmp_path, cache, job, n):
    out = tmp_path / "out"
    command = [*(jobs | {"sweep": sweep})[job], "--out", out]
    whole = start(*command).wait()
    assert whole.status == 0, whole.err
    expected = results(out)
    for moment in moments(whole.changes, n, job):
        shutil.rmtree(out)
        shutil.rmtree(cache)
        assert start(*command, kill_at=moment).wait().status == -signal.SIGKILL
        again = start(*command).wait()
        assert again.status == 0, (whole.changes[moment], again.err)
        assert results(out) == expected, whole.changes[moment]
        assert not list(cache.rglob("*.partial"))


@pytest.mark.parametrize("kind", ["classifier", "detector"])
def test_a_batch_of_slides_ends_as_if_never_killed(cli, start, jobs, classifier, cell_images, tmp_path, kind):
    command = ["predict", classifier.path, "--as", "slides"]
    if kind == "detector":
        cli(*jobs["detect"], "--out", tmp_path / "run")
        command = [
            "detect",
            "predict",
            tmp_path / "run",
            "--threshold",
            0.01,
            "--hot-spot-mm2",
            0.001,
            "--to",
            "geojson",
        ]
    out = tmp_path / "out"
    command += [*sorted(cell_images.glob("*.png"))[:2], "--mpp", 0.5, "--engine", "torch", "--out", out]

    def written():
        return {path: path.read_bytes() for path in out.rglob("*") if path.is_file() and path.name != "result.json"}

    whole = start(*command).wait()
    assert whole.status == 0, whole.err
    expected = written()
    for moment in moments(whole.changes, 3, kind):
        shutil.rmtree(out)
        assert start(*command, kill_at=moment).wait().status == -signal.SIGKILL
        assert start(*command).wait().status == 0 and written() == expected, whole.changes[moment]


def test_a_run_killed_as_it_begins_is_reported_as_unfinished(cli, start, jobs, tmp_path):
    changes = start(*jobs["train"], "--out", tmp_path / "runs/a").wait().changes
    second_record = [i for i, change in enumerate(changes) if change.endswith("run.json")][1]
    shutil.rmtree(tmp_path / "cache")
    start(*jobs["train"], "--seed", 1, "--out", tmp_path / "runs/b", kill_at=second_record).wait()
    states = [run["state"] for run in cli("report", tmp_path / "runs", "--json").json["runs"]]
    assert sorted(states) == ["finished", "unfinished"]


def test_the_runs_of_a_killed_sweep_end_with_it(cli, wait_for, tmp_path, patches, tiny, stalling_model):
    spec = tiny | {"datasets": [str(patches)], "model": stalling_model, "epochs": 2}
    (tmp_path / "spec.yaml").write_text(yaml.safe_dump(spec))
    (tmp_path / "armed").touch()
    command = ["sweep", str(tmp_path / "spec.yaml"), "--out", str(tmp_path / "out")]
    with subprocess.Popen([sys.executable, "-m", "histobench", *command, "--devices", "cpu"]) as process:
        try:
            wait_for((tmp_path / "stalled").exists, process)
        finally:
            process.kill()
    (lock,) = tmp_path.glob("out/runs/*/*/.lock")
    with filelock.FileLock(lock, timeout=60):
        pass
    again = cli(*command)
    assert again.status == 0 and "Resuming after 1 epochs" in again.err
