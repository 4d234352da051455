"""Files that are damaged, too large, or made to do harm."""

import io
import json
import os
import random
import shutil
import struct
import tarfile
import zlib

import pytest
import timm
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from histobench import InputError, list_cache, prepare_task, train
from histobench.classify.task import ClassificationTask
from histobench.files.text import MAX_TEXT_BYTES
from histobench.models.weights import read_state


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def saved(content, **options):
    torch.save(content, file := io.BytesIO(), **options)
    return file.getvalue()


def with_a_changed_byte(content, at):
    return content[:at] + bytes([content[at] ^ 0x10]) + content[at + 1 :]


def test_a_runs_checkpoint_is_taken_whole_or_not_at_all(cli, jobs, one_message, results, tmp_path, monkeypatch):
    command, checkpoint = [*jobs["train"], "--out", tmp_path / "run"], tmp_path / "run/checkpoint.pt"
    loss = ClassificationTask.loss
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(ClassificationTask, "loss", lambda *given: loss(*given) * (1 / (not checkpoint.exists())))
        cli(*command)
    whole, state = checkpoint.read_bytes(), torch.load(checkpoint, weights_only=True)
    a_weight = whole.index(state["model"]["fc.weight"].numpy().tobytes())
    for content in (
        saved(state | {"position": MakesAFolder(tmp_path / "made")}),
        saved(state | {"model": {}}),
        saved(state | {"position": {"epoch": 1}}),
        saved([1]),
        with_a_changed_byte(whole, a_weight),
        whole[: len(whole) // 2],
        b"",
    ):
        checkpoint.write_bytes(content)
        one_message(cli(*command), 2, checkpoint, "Delete it")
    assert not (tmp_path / "made").exists()
    checkpoint.unlink()
    assert cli(*command).status == cli(*jobs["train"], "--out", tmp_path / "whole").status == 0
    assert results(tmp_path / "run") == results(tmp_path / "whole")


def test_a_weights_file_with_any_byte_changed_is_refused_or_reads_the_same(tmp_path):
    weight, rng, refused = torch.arange(200.0), random.Random(0), 0
    whole = saved({"weight": weight})
    for at in rng.sample(range(len(whole)), 300):
        (tmp_path / "w.pt").write_bytes(with_a_changed_byte(whole, at))
        try:
            assert torch.equal(read_state(tmp_path / "w.pt")["weight"], weight)
        except InputError:
            refused += 1
    assert refused > 100


@pytest.mark.parametrize("odd", [torch.Tensor.to_sparse, lambda tensor: tensor.to("meta")], ids=["sparse", "meta"])
def test_tensors_without_plain_values_are_refused(patches, tiny, tmp_path, odd):
    state = timm.create_model("test_resnet").state_dict()
    torch.save(state | {"bn1.weight": odd(state["bn1.weight"])}, tmp_path / "w.pt")
    with pytest.raises(InputError, match=r"w\.pt"):
        train(patches, tmp_path / "run", **tiny | {"weights": tmp_path / "w.pt"})


def test_a_runs_own_files_cannot_run_code_or_end_in_a_traceback(cli, jobs, one_message, patches, tmp_path):
    run, weights = tmp_path / "run", tmp_path / "run/model.safetensors"
    cli(*jobs["train"], "--out", run)
    with safe_open(weights, "pt") as file:
        facts = json.loads(file.metadata()["histobench"])
    state = {name: tensor.clone() for name, tensor in load_file(weights).items()}
    (tmp_path / "code.py").write_text(f"import os; os.mkdir({str(tmp_path / 'made')!r})")
    by_code = facts | {"config": facts["config"] | {"model": f"{tmp_path / 'code.py'}:build"}}
    for changed in (by_code, [], {}, facts | {"config": 1}, {k: v for k, v in facts.items() if k != "classes"}):
        save_file(state, weights, {"histobench": json.dumps(changed)})
        one_message(cli("evaluate", run, "--data", patches), 2)
    assert not (tmp_path / "made").exists()
    (run / "run.json").write_text('{"format_version": 1, "kind": "classifier"}')
    one_message(cli(*jobs["train"], "--out", run), 2, "run.json", "lacks settings")


@pytest.mark.parametrize("first", [lambda whole: whole[:-100], lambda _: b"<html>Sign in</html>"], ids=["cut", "page"])
def test_corrupt_weights_are_downloaded_again(server, patches, tiny, tmp_path, cache, first):
    whole = saved(timm.create_model("test_resnet").state_dict())
    settings = tiny | {"weights": f"{server.url}/w.pt?token=secret", "recipe": "probe"}
    server.files["w.pt"] = first(whole)
    with pytest.raises(InputError, match="fetches it again"):
        train(patches, tmp_path / "run", **settings)
    server.files["w.pt"] = whole
    assert train(patches, tmp_path / "run", **settings).test.n == 24
    (file,) = cache.rglob("weights.pt")
    os.truncate(file, 1000)
    train(patches, tmp_path / "other", **settings | {"recipe": "fast", "epochs": 1})
    assert file.read_bytes() == whole and len(server.requests) == 3
    assert [entry.source for entry in list_cache("weights").entries] == [f"{server.url}/w.pt"]


@pytest.mark.parametrize("name", ["../../../train/til-positive/a.png", "{out}/train/til-positive/a.png", "..\\a.png"])
def test_a_tar_with_a_path_outside_its_folder_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setenv("HISTOBENCH_DATA", str(tmp_path / "a/b/tasks"))
    with tarfile.open(tmp_path / "TCGA-TILs.tar.gz", "w:gz") as archive:
        archive.addfile(tarfile.TarInfo(name.format(out=tmp_path)), io.BytesIO())
    with pytest.raises(InputError, match="outside its folder"):
        prepare_task("tils", source=tmp_path, verify=False)
    assert not list(tmp_path.rglob("*.png"))


def test_a_link_in_a_tar_leads_nowhere(tmp_path, monkeypatch):
    monkeypatch.setenv("HISTOBENCH_DATA", str(tmp_path / "tasks"))
    (tmp_path / "outside").mkdir()
    link = tarfile.TarInfo("train/til-positive")
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "outside")
    with tarfile.open(tmp_path / "TCGA-TILs.tar.gz", "w:gz") as archive:
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo("train/til-positive/a.png"), io.BytesIO())
    with pytest.raises(InputError, match="layout"):
        prepare_task("tils", source=tmp_path, verify=False)
    assert [path.parts[-4] for path in tmp_path.rglob("a.png")] == ["unpacked"]


def png_that_claims(side_px):
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side_px, side_px, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(100))) + chunk(b"IEND", b"")


@pytest.mark.parametrize("side_px", [9_000, 10_000, 100_000])
def test_an_image_past_the_limit_is_named_without_being_decoded(start, patches, tmp_path, side_px):
    data = shutil.copytree(patches, tmp_path / "data")
    (data / "train/normal/vast.png").write_bytes(png_that_claims(side_px))
    audit = start("data", "audit", data, "--json").wait()
    (message,) = json.loads(audit.out)["unreadable"]
    assert (audit.status, audit.err) == (1, "") and "vast.png" in message and "80,000,000" in message


@pytest.mark.parametrize(
    ("content", "size", "message"),
    [
        ("{}", MAX_TEXT_BYTES + 1, "larger than the limit"),
        ("[" * 100_000, None, "nested too deeply"),
        ('{"images": ' + "9" * 10_000 + "}", None, "not valid JSON"),
    ],
    ids=["size", "depth", "digits"],
)
def test_json_past_a_limit(cli, one_message, tmp_path, content, size, message):
    (tmp_path / "a.json").write_text(content)
    os.truncate(tmp_path / "a.json", size or len(content))  # sparse, so it takes no disk
    one_message(cli("labels", "summary", tmp_path / "a.json"), 2, message)
