"""Training in other processes: killed, interrupted, and two at once."""

import json
import os
import signal
import socket
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from histobench import InputError, train
from histobench.classify.task import ClassificationTask


def results(run):
    history = pd.read_csv(run / "history.csv").drop(columns="seconds").round(5).to_dict()
    return history, (run / "model.safetensors").read_bytes(), (run / "predictions/test.csv").read_bytes()


@pytest.mark.parametrize(("stop", "recipe"), [(signal.SIGKILL, "fast"), (signal.SIGINT, "champkit-code")])
def test_a_stopped_run_resumes_to_the_same_weights(
    cli, as_flags, wait_for, tmp_path, patches, tiny, stalling_model, stop, recipe
):
    settings = tiny | {"model": stalling_model, "epochs": 3}
    unbroken = train(patches, tmp_path / "unbroken", recipe=recipe, **settings).path
    command = ["train", str(patches), "--out", str(tmp_path / "run"), "--recipe", recipe, *as_flags(settings)]
    (tmp_path / "armed").touch()
    heeding = "import signal; signal.signal(2, signal.default_int_handler); from histobench.cli import main; main()"
    with subprocess.Popen([sys.executable, "-c", heeding, *command], stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_for((tmp_path / "stalled").exists, process)
            with pytest.raises(InputError, match="Another process"):
                train(patches, tmp_path / "run", recipe=recipe, **settings)
        finally:
            process.send_signal(stop)
        assert "Traceback" not in process.stderr.read()
    assert "has not finished" in cli("evaluate", tmp_path / "run").err
    assert "Resuming after 1 epochs" in cli(*command).err
    assert results(tmp_path / "run") == results(unbroken)


def test_a_run_resumes_in_the_middle_of_an_epoch(tmp_path, patches, tiny, monkeypatch):
    monkeypatch.setattr("histobench.training.loop.CHECKPOINT_EVERY_S", 0)
    monkeypatch.setattr("histobench.training.loop.CHECK_EVERY_STEPS", 1)
    settings = tiny | {"recipe": "champkit-code", "epochs": 3, "mixup": 0.5}
    unbroken, loss, steps = train(patches, tmp_path / "unbroken", **settings).path, ClassificationTask.loss, []

    def interrupted_once(*arguments):
        steps.append(None)
        if len(steps) == 7:
            raise KeyboardInterrupt
        return loss(*arguments)

    monkeypatch.setattr(ClassificationTask, "loss", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        train(patches, tmp_path / "run", **settings)
    assert results(train(patches, tmp_path / "run", **settings).path) == results(unbroken)
    assert len(steps) == 3 * 4 + 1


def test_two_processes_under_torchrun_train_the_model_that_one_does(as_flags, tmp_path, patches, tiny):
    """With no batch norm and no augmentation, sharing a batch out changes nothing but rounding."""
    settings = tiny | {"model": "test_vit", "epochs": 2, "no_aug": True, "amp": False, "opt": "sgd", "lr": 0.05}
    alone = train(patches, tmp_path / "alone", **settings).path
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    command = ["-m", "histobench", "train", patches, "--out", tmp_path / "run", "--json", *as_flags(settings)]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    ended = subprocess.run([sys.executable, *torchrun, *command], capture_output=True, env=environment, timeout=300)
    assert ended.returncode == 0, ended.stderr.decode()
    assert json.loads(ended.stdout)["test"]["n"] == 24
    assert json.loads((tmp_path / "run/run.json").read_text())["hardware"]["processes"] == 2
    one, two = (pd.read_csv(run / "predictions/test.csv") for run in (alone, tmp_path / "run"))
    assert one["id"].equals(two["id"]) and np.allclose(one["prob_tumour"], two["prob_tumour"], atol=1e-4)
