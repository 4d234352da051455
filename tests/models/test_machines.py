"""Devices, launchers and systems that the tests do not run on, as far as stand-ins for them can tell."""

import subprocess
import sys

import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download

from histobench import InputError, RunFailed, train
from histobench.classify.config import FinetuneConfig
from histobench.classify.model import build_classifier
from histobench.detect.config import DetectorConfig
from histobench.detect.model import build_detector
from histobench.models import devices, sources
from histobench.models.backbones import build_backbone


@pytest.fixture
def gpus(monkeypatch):
    def have(capability, built_for, count=1):
        answers = {"is_available": True, "device_count": count, "get_device_name": "Old GPU", "set_device": None}
        for name, answer in (answers | {"get_device_capability": capability, "get_arch_list": built_for}).items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
        monkeypatch.setattr(torch.version, "cuda", "13.0")

    return have


@pytest.mark.parametrize(
    ("capability", "runs"), [((6, 1), False), ((7, 0), False), ((7, 5), True), ((8, 9), True), ((13, 0), True)]
)
def test_a_gpu_that_pytorch_was_not_built_for_is_named(gpus, capability, runs):
    gpus(capability, ["sm_75", "sm_80", "sm_90a", "sm_120", "compute_120"])
    if runs:
        assert devices.choose_device("auto").type == "cuda"
    else:
        with pytest.raises(InputError, match=r"Old GPU has compute capability .* built for 7\.5, 8\.0, 9\.0, 12\.0"):
            devices.choose_device("auto")
        assert devices.choose_device("cpu").type == "cpu"


def test_a_launcher_other_than_torchrun_works_or_is_told_what_it_lacks(gpus, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(InputError, match=r"lacks RANK, MASTER_ADDR, MASTER_PORT, LOCAL_RANK.*torchrun"):
        devices.join_world("cpu")
    monkeypatch.setattr(devices.dist, "is_initialized", lambda: True)
    monkeypatch.setattr(devices.dist, "get_rank", lambda: 1)
    gpus((8, 0), ["sm_80"], count=1)
    assert str(devices.join_world("auto").device) == "cuda:0"
    gpus((8, 0), ["sm_80"], count=2)
    with pytest.raises(InputError, match="lacks LOCAL_RANK"):
        devices.join_world("auto")
    monkeypatch.setenv("SLURM_LOCALID", "1")
    assert str(devices.join_world("auto").device) == "cuda:1"


@pytest.mark.parametrize("callers", ["ieee", "tf32"])
def test_full_precision_goes_with_the_callers_own_precision(request, callers):
    request.addfinalizer(lambda: setattr(torch.backends.cudnn, "allow_tf32", True))
    torch.backends.cudnn.conv.fp32_precision = callers
    with devices.full_precision():
        assert torch.backends.cudnn.conv.fp32_precision == "ieee"
        assert torch.nn.functional.conv2d(torch.ones(1, 1, 2, 2), torch.ones(1, 1, 2, 2)).item() == 4
    assert torch.backends.cudnn.conv.fp32_precision == callers


@pytest.mark.parametrize(("device", "channels_last"), [("mps", False), ("cpu", True)])
def test_mps_never_gets_channels_last(monkeypatch, device, channels_last):
    settings = {"recipe": "fast", "model": "test_resnet", "weights": "none", "channels_last": True}
    classifier = build_classifier(FinetuneConfig(**settings, img_size=32), ("a", "b"))
    detector, move = build_detector(DetectorConfig(**settings)), torch.nn.Module.to
    monkeypatch.setattr(torch.nn.Module, "to", lambda module, *_, **options: move(module, "cpu", **options))
    classifier.move_to(torch.device(device)), detector.move_to(torch.device(device))
    tensors = (
        classifier.as_input(torch.zeros(2, 8, 8, 3)),
        next(classifier.module.parameters()),
        next(detector.parameters()),
    )
    assert [not tensor.is_contiguous() for tensor in tensors] == [channels_last] * 3


def test_a_script_without_a_main_guard_runs_once_where_workers_are_spawned(tmp_path):
    (tmp_path / "script.py").write_text(
        """
import multiprocessing, types, torch
from histobench.training.loading import load_batches
multiprocessing.set_start_method("spawn", force=True)
print("started", flush=True)
batches = torch.utils.data.TensorDataset(torch.arange(3))
print([int(b) for b, in load_batches(batches, range(3), types.SimpleNamespace(workers=1), torch.device("cpu"))])
"""
    )
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True)
    assert done.stdout == "started\n[0, 1, 2]\n", done.stderr


@pytest.mark.parametrize(("decay", "warned"), [(0.9999, True), (0.1, False)])
def test_a_weight_average_that_stays_near_its_start_gets_a_warning(tmp_path, patches, tiny, caplog, decay, warned):
    train(patches, tmp_path, epochs=1, model_ema=True, model_ema_decay=decay, **tiny)
    assert ("the weight average is still 100% the initial weights" in caplog.text) == warned


@pytest.fixture
def no_hub(monkeypatch):
    def refuse(*_, **__):
        pytest.fail("the hub was asked")

    monkeypatch.setattr("timm.models._hub.hf_hub_download", refuse)
    monkeypatch.setattr("transformers.configuration_utils.cached_file", refuse)


@pytest.mark.parametrize(
    ("preset", "millions", "interpolation"),
    [
        ("uni", 303, "bilinear"),
        ("uni2-h", 681, "bilinear"),
        ("virchow2", 631, "bicubic"),
        ("h-optimus-0", 1135, "bilinear"),
        ("prov-gigapath", 1135, "bicubic"),
    ],
)
def test_a_preset_has_its_size_and_its_resizing_without_the_hub(no_hub, preset, millions, interpolation):
    with torch.device("meta"):
        built = build_backbone(preset, "none", n_classes=0, arguments={})
    assert round(sum(parameter.numel() for parameter in built.module.parameters()) / 1e6) == millions
    assert built.preprocessing["interpolation"] == interpolation


def test_a_preset_with_a_weights_file_gives_what_the_hubs_model_gives(request, tmp_path):
    from_hub = build_backbone("dinov2-small", "pretrained", n_classes=0, arguments={}).module.eval()
    (tmp_path / "w.safetensors").symlink_to(hf_hub_download("facebook/dinov2-small", "model.safetensors"))
    request.getfixturevalue("no_hub")
    from_file = build_backbone("dinov2-small", str(tmp_path / "w.safetensors"), n_classes=0, arguments={}).module.eval()
    images = torch.rand(1, 3, 56, 56)
    assert torch.equal(from_file(images).last_hidden_state, from_hub(images).last_hidden_state)


def test_phikon_takes_the_configuration_beside_its_weights(tmp_path):
    shape = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    saved = transformers.ViTModel(transformers.ViTConfig(**shape), add_pooling_layer=False).eval()
    saved.save_pretrained(tmp_path)
    built = build_backbone("phikon", str(tmp_path / "model.safetensors"), n_classes=0, arguments={})
    images = torch.rand(1, 3, 224, 224)
    assert torch.equal(built.module.eval()(images).last_hidden_state, saved(images).last_hidden_state)
    assert built.preprocessing["interpolation"] == "bilinear"


def test_other_weights_at_the_address_of_ssl_ciga_are_refused(server, monkeypatch):
    server.files["ciga.ckpt"], url = b"other weights", f"{server.url}/ciga.ckpt"
    monkeypatch.setitem(sources._SHA256, url, sources._SHA256[sources.CIGA_URL])
    monkeypatch.setattr(sources, "CIGA_URL", url)
    with pytest.raises(RunFailed, match="SHA-256"), sources.weights_file("ssl-ciga"):
        pass
