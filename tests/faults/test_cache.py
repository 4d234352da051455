"""The cache when it is damaged, cleared or built twice at once."""

import os
import shutil
import time

import pytest
from PIL import Image

from histobench import clear_cache, list_cache
from histobench.datasets.pixels import scan


def cut(file):
    os.truncate(file, file.stat().st_size // 2)


def overwrite(file):
    with file.open("rb+") as content:
        content.seek(file.stat().st_size // 2)
        content.write(bytes(file.stat().st_size // 4))


def written(child, *names):
    return [change for change in child.changes if change.startswith("os.rename") and change.endswith(names)]


@pytest.mark.parametrize(
    ("job", "name"), [("train", "index.npy"), ("train", "pixels.rgb"), ("probe", "0.npz"), ("detect", "pixels.npy")]
)
def test_a_damaged_entry_is_made_again(cli, jobs, results, tmp_path, cache, job, name):
    assert cli(*jobs[job], "--out", tmp_path / "whole").status == 0
    files = list(cache.rglob(name))
    assert files
    for damage in (cut, overwrite):
        for file in files:
            damage(file)
        assert cli(*jobs[job], "--out", tmp_path / damage.__name__).status == 0
        assert results(tmp_path / damage.__name__) == results(tmp_path / "whole")


@pytest.mark.parametrize(("job", "name"), [("train", "pixels.rgb"), ("probe", "0.npz"), ("detect", "pixels.npy")])
def test_two_runs_build_an_entry_once_and_clearing_leaves_it(
    start, jobs, results, wait_for, tmp_path, cache, job, name
):
    first = start(*jobs[job], "--out", tmp_path / "first", pause_at=name)
    wait_for((tmp_path / "paused").exists)
    (building,) = [file.parent for file in cache.rglob(f".{name}.*.partial")]
    second = start(*jobs[job], "--out", tmp_path / "second")
    wait_for(lambda: len(list(building.glob("*.claim"))) == 2)
    cleared = clear_cache()
    assert not cleared.removed and building in [entry.folder for entry in cleared.in_use]
    (tmp_path / "paused").unlink()
    assert (first.wait().status, second.wait().status) == (0, 0), first.err + second.err
    assert len(written(first, name) + written(second, name)) == len(list(cache.rglob(name)))
    assert results(tmp_path / "first") == results(tmp_path / "second")
    assert not clear_cache().in_use and not list_cache().entries


def test_a_killed_job_keeps_nothing_in_use(start, jobs, wait_for, tmp_path):
    child = start(*jobs["train"], "--out", tmp_path / "run", pause_at="checkpoint.pt")
    wait_for((tmp_path / "paused").exists)
    assert [entry.in_use for entry in list_cache().entries] == [True]
    child.process.kill()
    child.wait()
    assert [entry.kind for entry in clear_cache().removed] == ["pixels"]


def test_an_image_is_decoded_again_only_when_it_changes(cli, jobs, cell_images, tmp_path, cache):
    data = shutil.copytree(cell_images, tmp_path / "data")
    command = [str(word).replace(str(cell_images), str(data)) for word in jobs["detect"]]
    assert cli(*command, "--out", tmp_path / "a").status == 0
    before = {file: file.stat().st_mtime_ns for file in cache.rglob("pixels.npy")}
    Image.open(data / "case-04.png").rotate(90).save(data / "case-04.png")
    assert cli(*command, "--out", tmp_path / "b").status == 0
    after = {file: file.stat().st_mtime_ns for file in cache.rglob("pixels.npy")}
    assert before.items() <= after.items() and (len(before), len(after)) == (5, 6)


def test_the_commands_show_and_clear_by_kind_and_by_age(cli, jobs, patches, tmp_path, cache):
    assert cli("cache", "list", "--json").json["entries"] == cli("cache", "clear", "--json").json["removed"] == []
    assert not cache.exists()
    cli(*jobs["probe"], "--out", tmp_path / "run")
    embeddings, pixels = cli("cache", "list", "--json").json["entries"]
    assert (pixels["source"], pixels["in_use"]) == (f"68 patches in {patches}", False)
    assert 68 * 32 * 32 * 3 < pixels["size_bytes"] < 68 * 32 * 32 * 4 and "test_resnet" in embeddings["source"]
    assert pixels["source"] in cli("cache", "list", "pixels").out

    for file in cache.rglob("*"):
        os.utime(file, (time.time() - 10 * 86400,) * 2)
    assert cli("cache", "clear", "--older-than-days", 11, "--json").json["removed"] == []
    cli("data", "audit", patches)
    cleared = cli("cache", "clear", "--older-than-days", 9, "--json").json
    assert [entry["folder"] for entry in cleared["removed"]] == [embeddings["folder"]]
    assert cleared["freed_bytes"] == embeddings["size_bytes"]
    assert "Freed 0 bytes" in cli("cache", "clear", "weights").out
    assert len(cli("cache", "clear", "pixels", "--json").json["removed"]) == 1


@pytest.mark.parametrize("words", [["../data"], ["--older-than-days", "-1"], ["--older-than-days", "nan"]])
def test_a_bad_kind_or_age_clears_nothing(cli, one_message, patches, words):
    cli("data", "audit", patches)
    one_message(cli("cache", "clear", *words), 2)
    assert len(list_cache().entries) == 1


def test_clearing_leaves_other_files(patches, tmp_path, cache):
    names = ["notes.txt", f"images/{'a' * 32}.npy", f"pixels/{'b' * 32}/index.npy", "weights/histobench-mine/a.pt"]
    mine = [*(cache / name for name in names), tmp_path / "elsewhere/a.txt"]
    for file in mine:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("mine")
    (cache / "images" / f"histobench-{'c' * 32}").symlink_to(tmp_path / "elsewhere")
    scan([str(path) for path in patches.rglob("*.png")], keep_pixels=True)
    assert len(clear_cache().removed) == 1
    assert all(file.read_text() == "mine" for file in mine) and not list(cache.rglob("pixels.rgb"))
