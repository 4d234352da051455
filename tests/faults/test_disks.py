"""A disk that fills up, and data that must not be written to."""

import io
import resource
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from histobench.files.atomic import writing


@pytest.mark.parametrize(
    ("job", "max_file_bytes", "name"),
    [
        ("train", 100_000, "pixels.rgb"),
        ("train", 300_000, "checkpoint.pt"),
        ("detect", 110_000, "pixels.npy"),
    ],
)
def test_a_full_disk_is_named_and_the_same_command_finishes_later(
    start, jobs, results, one_message, tmp_path, job, max_file_bytes, name
):
    """A limit on the size of files fails a write part of the way through, as a full disk does."""
    one_message(start(*jobs[job], "--out", tmp_path / "run", max_file_bytes=max_file_bytes).wait(), 1, name)
    assert not list(tmp_path.rglob(name)) and not list(tmp_path.rglob("*.partial"))
    assert start(*jobs[job], "--out", tmp_path / "run").wait().status == 0
    shutil.rmtree(tmp_path / "cache")
    start(*jobs[job], "--out", tmp_path / "whole").wait()
    assert results(tmp_path / "run") == results(tmp_path / "whole")


def test_a_disk_that_fills_in_a_resumed_run_keeps_its_checkpoint(start, jobs, one_message, wait_for, tmp_path):
    command = [*jobs["train"], "--out", tmp_path / "run"]
    child = start(*command, pause_at="history.csv")
    wait_for((tmp_path / "paused").exists)
    child.process.kill()
    child.wait()
    one_message(start(*command, max_file_bytes=300_000).wait(), 1, "checkpoint.pt")
    assert "Resuming after 1 epochs" in start(*command).wait().err


def test_a_disk_that_fills_in_a_download_is_named(start, jobs, one_message, server, tmp_path):
    torch.save({"a": torch.zeros(100_000)}, content := io.BytesIO())
    server.files["w.pt"] = content.getvalue()
    command = ["train", jobs["train"][1], "--model", "test_resnet", "--weights", f"{server.url}/w.pt"]
    one_message(start(*command, "--out", tmp_path / "run", max_file_bytes=300_000).wait(), 1, "weights.pt")
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "save", [np.save, lambda file, pixels: Image.fromarray(pixels).save(file, "JPEG")], ids=["numpy", "pillow"]
)
def test_a_small_file_is_never_cut_in_silence(tmp_path, save):
    pixels = np.random.default_rng(0).integers(256, size=(30, 30, 3), dtype=np.uint8)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError, match="small"):
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (700, before[1]))
            with writing(tmp_path / "small") as file:
                save(file, pixels)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert not list(tmp_path.iterdir())


def test_nothing_is_written_to_the_data(start, jobs, patches, cell_images, tmp_path):
    """Root ignores permissions, so the proof is that no write is tried and that no file's or folder's time moves."""
    data = tmp_path / "data"
    copies = {str(folder): str(shutil.copytree(folder, data / folder.name)) for folder in (patches, cell_images)}
    others = [["data", "split", patches], ["evaluate", tmp_path / "out-0", "--data", patches]]
    paths = [data, *data.rglob("*")]
    for path in paths:
        path.chmod(0o555)
    before = [path.stat().st_ctime_ns for path in paths]
    for number, command in enumerate([*jobs.values(), *others]):
        for old, new in copies.items():
            command = [str(word).replace(old, new) for word in command]
        child = start(*command, "--out", tmp_path / f"out-{number}").wait()
        assert child.status == 0 and child.changes, child.err
        assert not [change for change in child.changes if str(data) in change]
    assert [path.stat().st_ctime_ns for path in paths] == before
