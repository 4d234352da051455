import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml
from PIL import Image

from histobench import HistobenchError, InputError, run_sweep
from histobench.classify.task import ClassificationTask


@pytest.fixture
def spec(patches, tiny):
    return tiny | {"datasets": [str(patches)], "seeds": [0, 1], "epochs": 2}


def predictions(root):
    return {path.relative_to(root): path.read_bytes() for path in root.glob("runs/*/*/predictions/test.csv")}


def skipped(result):
    return [run["skipped"] for run in result.runs]


def test_only_new_settings_or_new_data_run_again(spec, tmp_path, patches):
    data = shutil.copytree(patches, tmp_path / "data")
    spec |= {"datasets": [str(data)], "seeds": [0]}
    assert skipped(run_sweep(spec, tmp_path / "out")) == [False]
    first = predictions(tmp_path / "out")
    assert skipped(run_sweep(spec | {"seeds": [0, 1]}, tmp_path / "out")) == [True, False]
    assert skipped(run_sweep(spec | {"lr": 0.01}, tmp_path / "out")) == [False]
    Image.new("RGB", (32, 32)).save(data / "train/normal/Ptrain0_0.png")
    changed = run_sweep(spec, tmp_path / "out")
    assert skipped(changed) == [False] and "Left out: 3 runs" in changed.report.leaderboard.notes[0]
    assert first.items() <= predictions(tmp_path / "out").items()


def test_one_failure_does_not_stop_the_rest(cli, spec, tmp_path):
    (tmp_path / "s.yaml").write_text(yaml.safe_dump(spec | {"opt": "sgd", "lr": [1e30, 0.01], "seeds": [0]}))
    outcome = cli("sweep", tmp_path / "s.yaml", "--out", tmp_path / "out", "--json")
    assert (outcome.status, [run["state"] for run in outcome.json["runs"]]) == (1, ["failed", "finished"])
    assert "loss became nan" in (tmp_path / "out/report.html").read_text()


def test_a_magnification_is_no_resolution_in_any_run(spec, tmp_path):
    datasets = [{"name": name, "data": spec["datasets"][0], "mpp": mpp} for name, mpp in (("a", 0.5), ("b", 20))]
    with pytest.raises(InputError, match=r"`mpp` must be .* not 20"):
        run_sweep(spec | {"datasets": datasets}, tmp_path)
    assert not predictions(tmp_path)


def test_a_broken_run_is_resumed(spec, tmp_path, monkeypatch):
    run_sweep(spec, tmp_path / "whole")
    loss, steps = ClassificationTask.loss, []
    monkeypatch.setattr(ClassificationTask, "loss", lambda *a: steps.append(1) or loss(*a) * (1 / (len(steps) != 6)))
    assert run_sweep(spec, tmp_path / "out").failed[0]["error"].startswith("ZeroDivisionError")
    steps[:] = [1] * 10
    again = run_sweep(spec, tmp_path / "out")
    assert (skipped(again), again.failed, len(steps)) == ([False, True], [], 10 + 4)
    assert predictions(tmp_path / "out") == predictions(tmp_path / "whole")


@pytest.mark.parametrize(
    "fault",
    [
        lambda spec: {"datasets": [*spec["datasets"], "absent"]},
        lambda spec: {
            "datasets": [*spec["datasets"], {"data": spec["datasets"][0], "name": "x", "group_pattern": r"(\d)_"}]
        },
        lambda spec: {"opt": ["adamw", "adamx"]},
        lambda spec: {"aa": [None, "nonsense"]},
        lambda spec: {"model_args": [{}, {"depth": 1}]},
    ],
)
def test_everything_is_checked_before_the_first_run(spec, tmp_path, fault):
    with pytest.raises(HistobenchError):
        run_sweep(spec | fault(spec), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_shards_and_devices_give_the_serial_results(spec, tmp_path):
    run_sweep(spec, tmp_path / "serial")
    half = run_sweep(spec, tmp_path / "shards", shard="1/2")
    assert [run["state"] for run in half.report.leaderboard.runs] == ["finished", "missing"] and not half.failed
    assert not run_sweep(spec, tmp_path / "shards", shard="2/2").report.leaderboard.not_finished
    assert not run_sweep(spec, tmp_path / "devices", devices=["cpu", "cpu"]).failed
    assert predictions(tmp_path / "serial") == predictions(tmp_path / "shards") == predictions(tmp_path / "devices")


def test_each_gpu_gets_runs(spec, tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(
        "histobench.workers.processes.on_devices", lambda jobs, devices: asked.append((len(jobs), devices)) or []
    )
    run_sweep(spec | {"device": "auto"}, tmp_path / "out")
    assert asked == [(2, ["cuda:0", "cuda:1"])]


def test_a_run_folder_is_not_taken_for_a_sweep(spec, tmp_path):
    (tmp_path / "run.json").write_text("{}")
    with pytest.raises(InputError, match="is not a sweep"):
        run_sweep(spec, tmp_path)


def test_an_address_without_a_cluster_is_refused(spec, tmp_path, server):
    server.shutdown()
    server.server_close()
    with pytest.raises(InputError, match="No Ray cluster answers"):
        run_sweep(spec, tmp_path, ray=server.url.removeprefix("http://"))


def test_a_ray_cluster_that_loses_a_worker_gives_the_serial_results(spec, tmp_path, stalling_model):
    isolated = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if not (shutil.which("unshare") and shutil.which("ip")) or subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("needs Linux network namespaces, with unshare and ip")
    (tmp_path / "spec.yaml").write_text(
        yaml.safe_dump(spec | {"model": stalling_model, "seeds": [0, 1, 2], "epochs": 3})
    )
    script = Path(__file__).with_name("two_nodes.py")
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    ended = subprocess.run(
        [*isolated, sys.executable, script], cwd=tmp_path, env=environment, capture_output=True, timeout=600
    )
    assert ended.returncode == 0, ended.stderr.decode()
    assert json.loads((tmp_path / "facts.json").read_text()) == {"interfaces": ["lo"], "nodes_used": 2, "killed": True}
    assert len(predictions(tmp_path / "ray")) == 3 and predictions(tmp_path / "ray") == predictions(tmp_path / "serial")
