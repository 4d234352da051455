import json

import pytest
import wandb
from wandb.proto.wandb_internal_pb2 import Record

from histobench import train
from histobench.classify.config import FinetuneConfig
from histobench.runs.folder import RunFolder
from histobench.training.tracking import Tracker


def records(file):
    """W&B's offline log: a 7-byte header, then LevelDB's log format in blocks of 32 KiB."""
    content, at, parts = file.read_bytes(), 7, b""
    while at + 7 <= len(content):
        if -at % 32768 in range(1, 7):
            at += -at % 32768
        length, kind = int.from_bytes(content[at + 4 : at + 6], "little"), content[at + 6]
        parts += content[at + 7 : at + 7 + length]
        at += 7 + length
        if kind in (1, 4):
            yield Record.FromString(parts)
            parts = b""


def values(items):
    return {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in items}


def test_the_real_client_gets_configuration_curves_and_test_metrics(tmp_path, patches, tiny, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "wandb"))
    result = train(patches, tmp_path / "run", epochs=2, wandb=True, **tiny)
    wandb.teardown()
    logged = list(records(next(result.path.glob("wandb/offline-run-*/*.wandb"))))
    assert values(item for record in logged for item in record.run.config.update)["model"] == "test_resnet"
    curves = [values(record.history.item) for record in logged if record.HasField("history")]
    assert [row["epoch"] for row in curves] == [1, 2] and "val_auroc" in curves[0]
    summary = values(item for record in logged for item in record.summary.update)
    assert summary["test/auroc"] == pytest.approx(result.test.auroc.value)


def test_an_epochs_row_is_sent_at_once(tmp_path, monkeypatch):
    """The client counts a step as done only when it has sent its row."""
    monkeypatch.setenv("WANDB_MODE", "offline")
    for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "wandb"))
    RunFolder(tmp_path).update()
    with Tracker(RunFolder(tmp_path), FinetuneConfig(recipe="fast"), enabled=True) as tracker:
        tracker.epoch({"epoch": 1, "val_loss": 0.5})
        assert tracker._session.step == 2
    wandb.teardown()
