"""From download to training, on miniature archives in the published layouts, served on loopback."""

import gzip
import hashlib
import io
import shutil
import tarfile
import zipfile
from dataclasses import replace
from types import SimpleNamespace

import h5py
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.model_selection import train_test_split

import histobench
from histobench import CheckFailed, InputError, RunFailed, prepare_task
from histobench.datasets import prepare
from histobench.datasets.load import load_patches
from histobench.datasets.tasks import tasks
from histobench.images.patch import read_patch

REAL = dict(tasks())


def png(rng):
    file = io.BytesIO()
    Image.fromarray(rng.integers(256, size=(32, 32, 3), dtype=np.uint8)).save(file, "PNG")
    return file.getvalue()


def zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def pcam(task, rng):
    files = {}
    for split, n in (("train", 12), ("valid", 4), ("test", 6)):
        stem, labels = f"camelyonpatch_level_2_split_{split}", np.arange(n, dtype=np.uint8) % 2
        pixels = rng.integers(256, size=(n, 96, 96, 3), dtype=np.uint8)
        pixels[:, 0, 0, 0] = labels
        for key, values in (("x", pixels), ("y", labels.reshape(-1, 1, 1, 1))):
            file = io.BytesIO()
            with h5py.File(file, "w") as stored:
                stored[key] = values
            files[f"{stem}_{key}.h5.gz"] = gzip.compress(file.getvalue())
        rows = "".join(f"{i},0,0,False,False,camelyon16_{split}_{i // 2}\n" for i in range(n))
        files[f"{stem}_meta.csv"] = f",coord_y,coord_x,tumor_patch,center_tumor_patch,wsi\n{rows}".encode()
    return files, {"train": [6, 6], "val": [2, 2], "test": [3, 3]}


def tils(task, rng):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        for number, split in enumerate(["train"] * 6 + ["val"] * 2 + ["test"] * 3):
            for label in task.classes:
                content = png(rng)
                name = f"{split}/{label}/TCGA-3T-AA{number:02}_{hashlib.md5(content).hexdigest()}.png"
                for study in ("pancancer", "brca"):
                    member = tarfile.TarInfo(f"TCGA-TILs/images-tcga-tils/{study}/{name}")
                    if study == "pancancer" and number % 2:
                        member.type, member.linkname = tarfile.SYMTYPE, f"../../../brca/{name}"
                    else:
                        member.size = len(content)
                    archive.addfile(member, io.BytesIO(content))
    return {"TCGA-TILs.tar.gz": file.getvalue()}, {"train": [6, 6], "val": [2, 2], "test": [3, 3]}


def msi(task, rng):
    files = {}
    for site, name in enumerate(task.files):
        label = name.removesuffix(".zip").rpartition("_")[2]
        names = [
            f"{label}/blk-{'ABCD'[tile] * 12}-TCGA-G{site}-{patient:04}-01Z-00-DX1.png"
            for patient, tile in np.ndindex(5, 4)
        ]
        files[name] = zipped({f"{label}/": b""} | {name: png(rng) for name in names})
    return files, {"train": [16, 16], "val": [4, 4], "test": [20, 20]}


def mhist(task, rng):
    votes = [0, 7, 3, 4, 1, 6, 2, 5] * 4
    names = [f"MHIST_a{i:02}.png" for i in range(len(votes))]
    header = "Image Name,Majority Vote Label,Number of Annotators who Selected SSA (Out of 7),Partition"
    rows = [f"{names[i]},{task.classes[n > 3]},{n},{'train' if i < 24 else 'test'}" for i, n in enumerate(votes)]
    files = {"annotations.csv": "\r\n".join([header, *rows, ""]).encode()}
    files["images.zip"] = zipped({f"images/{name}": png(rng) for name in names})
    sizes = [np.bincount(part) for part in train_test_split(np.arange(24) % 2, train_size=0.8, random_state=42)]
    return files, {"train": sizes[0].tolist(), "val": sizes[1].tolist(), "test": [4, 4]}


@pytest.fixture
def archives(server, tmp_path, monkeypatch):
    """Serves every task and returns a folder of the same files. Checksums and sizes are the miniatures'."""
    monkeypatch.setenv("HISTOBENCH_MIRROR", server.url)
    monkeypatch.setenv("HISTOBENCH_DATA", str(tmp_path / "tasks"))
    (tmp_path / "archives").mkdir()
    for name, task in REAL.items():
        files, sizes = globals()[task.layout](task, np.random.default_rng(0))
        md5s = {file: hashlib.md5(files[file]).hexdigest() for file in task.files}
        monkeypatch.setitem(tasks(), name, replace(task, files=md5s, sizes=sizes))
        server.files |= files
        for file, content in files.items():
            (tmp_path / "archives" / file).write_bytes(content)
    return tmp_path / "archives"


@pytest.mark.parametrize("name", REAL)
def test_from_download_to_training(cli, archives, tmp_path, name):
    prepared = cli("data", "prepare", name, "--json", *(["--from", archives] if name == "mhist" else [])).json
    assert prepared["sizes_match_paper"]
    assert [task["name"] for task in cli("data", "list", "--json").json["tasks"] if task["state"] == "ready"] == [name]
    result = histobench.train(name, tmp_path / "run", model="test_resnet", weights="none", epochs=1)
    assert (result.test.n, result.test.positive) == (sum(tasks()[name].sizes["test"]), REAL[name].classes[1])
    assert result.test.groups == {"pcam": 3, "tils": 3, "mhist": None}.get(name, 10)
    assert ("By annotator agreement" in result.report.read_text()) == (name == "mhist")


def test_pcam_keeps_pixels_with_their_labels_and_writes_no_images(archives, server, monkeypatch):
    monkeypatch.setattr("histobench.datasets.layouts.pcam._CHUNK_PATCHES", 5)
    del server.files["camelyonpatch_level_2_split_test_meta.csv"]
    folder = prepare_task("pcam").folder
    patches = load_patches("pcam")
    assert [read_patch(path)[0, 0, 0] for path in patches.rows["path"]] == patches.label_indices().tolist()
    assert not patches.has_groups
    assert {path.suffix for path in folder.rglob("*.*")} <= {".npy", ".csv", ".json", ".lock"}
    assert server.requests[0][0] == "/record/2546921/files/camelyonpatch_level_2_split_train_x.h5.gz?download=1"


def test_msi_validation_is_by_patient_unless_the_papers_is_asked_for(archives):
    prepare_task("msi-stad")
    assert histobench.audit_data("msi-stad").passed
    papers = histobench.audit_data("msi-stad", paper_split=True)
    assert papers.leaked_groups and "It leaks patients" in " ".join(papers.notes)
    assert set(load_patches("msi-stad").rows["site"]) == {"G0", "G1", "G2", "G3"}


def test_mhist_has_champkits_validation_set_and_the_votes(archives):
    prepare_task("mhist", source=archives)
    rows, table = load_patches("mhist").rows, pd.read_csv(archives / "annotations.csv")
    _, expected = train_test_split(table[table["Partition"] == "train"], train_size=0.8, random_state=42)
    assert {path.rpartition("/")[2] for path in rows["id"][rows["split"] == "val"]} == set(expected["Image Name"])
    assert rows[["votes", "agreement"]][:3].to_numpy().tolist() == [["0", "7 of 7"], ["7", "7 of 7"], ["3", "4 of 7"]]


def test_mhist_explains_its_form(cli, archives):
    outcome = cli("data", "prepare", "mhist")
    assert outcome.status == 2 and "bmirds.github.io/MHIST" in outcome.err and "--from DIR" in outcome.err


def test_an_interrupted_preparation_never_looks_finished(archives, server, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(prepare, "write_json", interrupt)
        prepare_task("tils")
    with pytest.raises(InputError, match="incomplete"):
        load_patches("tils")
    assert prepare_task("tils").sizes_match_paper
    assert len(server.requests) == 1


def test_the_disk_is_checked_before_any_download(archives, server, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(RunFailed, match="HISTOBENCH_DATA"):
        prepare_task("pcam")
    assert not server.requests


def test_other_checksums_are_refused_and_other_sizes_reported(archives, monkeypatch):
    monkeypatch.setitem(tasks(), "tils", REAL["tils"])
    with pytest.raises(CheckFailed, match="MD5"):
        prepare_task("tils", source=archives)
    prepared = prepare_task("tils", source=archives, verify=False)
    assert not prepared.sizes_match_paper and "has 6, not 170,015" in prepared.notes[0]


@pytest.mark.parametrize(
    ("content", "message"), [(zipped({"../../../out.png": b"x"}), "outside its folder"), (b"PK", "damaged")]
)
def test_a_bad_archive_is_refused(archives, tmp_path, content, message):
    (archives / "images.zip").write_bytes(content)
    with pytest.raises(InputError, match=message):
        prepare_task("mhist", source=archives, verify=False)
    assert not list(tmp_path.rglob("out.png"))


def test_a_folder_that_champkit_prepared_works_as_it_is(archives, tmp_path, write_patches):
    folder = write_patches(tmp_path / "champkit/data/task5_msi_stad_ffpe/images", classes=["MSS", "MSIMUT"])
    (folder / "classmap.txt").write_text("MSS\nMSIMUT\n")
    assert (load_patches(folder).task, load_patches(folder).classes) == ("msi-stad", ("MSS", "MSIMUT"))
    prepare_task("msi-stad", source=tmp_path / "champkit")
    assert set(load_patches("msi-stad").rows["path"]) == set(load_patches(folder).rows["path"])


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, {"auroc": 0.717, "f1": 0.465}),
        ({"model": "resnet18.tv_in1k", "weights": "imagenet", "seed": 1}, {"auroc": 0.705, "f1": 0.479}),
        ({"model": "resnet50", "weights": "none"}, {"auroc": 0.576, "f1": 0.370}),
        ({"weights": "imagenet"}, None),  # timm's resnet18 is no longer the paper's
        ({"epochs": 5}, None),
        ({"recipe": "fast"}, None),
        ({"paper_split": False}, None),
        ({"positive": "MSS"}, None),
    ],
)
def test_the_papers_figure_goes_only_with_the_papers_run(archives, settings, expected):
    from histobench.classify.config import make_config
    from histobench.classify.data import training_data
    from histobench.classify.results import published_figures

    prepare_task("msi-stad")
    settings = {"data": "msi-stad", "paper_split": True, "weights": "ssl-ciga", "recipe": "champkit-code"} | settings
    config = make_config(settings["recipe"], settings)
    assert published_figures(config, training_data(config).patches) == expected


def test_a_sweep_prepares_its_tasks_and_says_what_leaks(cli, archives, tmp_path):
    outcome = cli("sweep", "champkit", "--out", tmp_path / "out")
    assert outcome.status == 2 and "form" in outcome.err and tasks()["pcam"].state == "not prepared"
    prepare_task("mhist", source=archives)
    small = {"model": "test_resnet", "weights": "none", "epochs": 1, "img_size": 32}
    result = histobench.run_sweep("champkit", tmp_path / "out", only=["msi-stad", "mhist"], **small)
    page = result.report.page.read_text()
    assert not result.failed and len(result.report.leaderboard.not_finished) == 4
    assert "It leaks patients" in page and "by annotator agreement" in page and "4 of 7" in page
