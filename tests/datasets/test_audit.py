import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from histobench import audit_data
from histobench.datasets import pixels
from histobench.datasets.load import load_patches


@pytest.fixture
def data(tmp_path, patches):
    return shutil.copytree(patches, tmp_path / "data")


def test_a_patient_in_two_splits_is_leakage(cli, data):
    (data / "test/normal/Ptest0_0.png").rename(data / "test/normal/PTRAIN3_9.png")
    outcome = cli("data", "audit", data, "--group-pattern", r"(P\w+)_", "--json")
    assert (outcome.status, outcome.json["leaked_groups"]) == (1, ["Ptrain3"])


def test_the_same_pixels_in_another_format_are_leakage(cli, data):
    Image.open(data / "train/normal/Ptrain0_0.png").save(data / "test/normal/other.tif")
    outcome = cli("data", "audit", data, "--json")
    assert (outcome.status, outcome.json["duplicates_across_splits"]) == (1, 1)
    assert outcome.json["shared_images"] == [["train/normal/Ptrain0_0.png", "test/normal/other.tif"]]


def test_copies_inside_a_split_are_a_note(cli, data):
    for name in ("normal/a.png", "tumour/b.png"):
        shutil.copy(data / "train/normal/Ptrain0_0.png", data / "train" / name)
    outcome = cli("data", "audit", data, "--json")
    assert (outcome.status, outcome.json["duplicates_within_splits"]) == (0, 2)
    assert "different labels" in outcome.json["warnings"][0]


def test_every_bad_file_is_named_before_training(cli, data, tmp_path):
    whole = (data / "train/normal/Ptrain0_0.png").read_bytes()
    (data / "train/normal/cut.png").write_bytes(whole[: len(whole) // 2])
    (data / "val/normal/empty.jpg").touch()
    (data / "test/normal/dangling.png").symlink_to(tmp_path / "gone")
    outcome = cli("train", data, "--out", tmp_path / "run", "--weights", "none")
    assert outcome.status == 2 and not (tmp_path / "run").exists()
    assert all(name in outcome.err for name in ("cut.png", "empty.jpg", "dangling.png"))


def test_real_pcam_has_its_known_duplicates(real_data):
    audit = audit_data(real_data / "pcam")
    assert {split: facts["n"] for split, facts in audit.splits.items()} == {"train": 6000, "val": 800, "test": 1500}
    assert (audit.duplicates_within_splits, audit.duplicates_across_splits) == (74 + 4 + 13, 0)


def scanned(data):
    return pixels.scan(load_patches(data).rows["path"].tolist(), keep_pixels=True)


def test_the_cache_decodes_once_and_notices_a_change(data, monkeypatch):
    Image.new("RGB", (50, 20), "red").save(data / "train/normal/A.png")
    first = scanned(data)
    with monkeypatch.context() as patch:
        patch.setattr(pixels, "read_patch", pytest.fail)
        cached = scanned(data)
        assert all(np.array_equal(cached[row], Image.open(path)) for row, path in enumerate(first.paths))
    Image.new("RGB", (50, 20), "blue").save(data / "train/normal/A.png")
    assert scanned(data)[0][0, 0].tolist() == [0, 0, 255]


def test_patches_are_streamed_where_the_cache_does_not_fit(data, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    found = scanned(data)
    assert found.store is None
    assert np.array_equal(found[5], Image.open(found.paths[5]))
