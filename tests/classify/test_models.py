import argparse
import io
import os

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import yaml
from PIL import Image
from safetensors.torch import load_file, save_file
from timm.data import create_transform

import histobench
from histobench import InputError, train
from histobench.classify.config import make_config
from histobench.classify.model import build_classifier
from histobench.datasets.load import load_patches


def build(recipe="fast", native_px=32, **settings):
    return build_classifier(make_config(recipe, settings), ("a", "b"), native_px)


@pytest.mark.parametrize("model", ["resnet18", "resnet50", "vit_small_r26_s32_224"])
def test_the_papers_models_take_a_training_step(tmp_path, write_patches, model):
    data = write_patches(tmp_path / "data", {"train": 1, "val": 1})
    frozen = train(
        data, tmp_path / "a", recipe="champkit-code", model=model, weights="none", epochs=1, img_size=64, warmup_lr=0
    )
    stepped = train(
        data, tmp_path / "b", recipe="champkit-code", model=model, weights="none", epochs=1, img_size=64, warmup_lr=1e-3
    )
    before, after = (load_file(result.path / "model.safetensors") for result in (frozen, stepped))
    first = next(name for name in before if name in ("conv1.weight", "patch_embed.backbone.stem.conv.weight"))
    assert not torch.equal(before[first], after[first]) and after[first].isfinite().all()


@pytest.mark.parametrize("weights", ["imagenet", "a1_in1k"])
def test_pretrained_weights_are_timms(weights):
    built = build(weights=weights)
    assert built.config.weights == "a1_in1k"
    assert torch.equal(built.module.conv1.weight, timm.create_model("resnet18.a1_in1k", pretrained=True).conv1.weight)


@pytest.mark.parametrize(
    ("model", "native_px", "size_px"), [("resnet18", 150, 150), ("test_vit", 100, 112), ("mixer_s32_224", 96, 224)]
)
def test_the_native_size_is_kept_where_the_model_allows(model, native_px, size_px):
    assert build(model=model, weights="none", native_px=native_px).preprocessing.size_px == size_px


def test_ssl_weights_load_from_their_published_layout(server, monkeypatch):
    source = timm.create_model("resnet18", num_classes=0)
    state = {f"model.resnet.{name}": tensor for name, tensor in source.state_dict().items()}
    state |= {f"model.resnet.fc.{layer}.{part}": torch.zeros(2) for layer in (1, 3) for part in ("weight", "bias")}
    torch.save({"state_dict": state, "epoch": 9}, file := io.BytesIO())
    server.files["ciga.ckpt"] = file.getvalue()
    monkeypatch.setattr("histobench.models.sources.CIGA_URL", f"{server.url}/ciga.ckpt")
    built = build("champkit-code", weights="ssl-ciga")
    assert torch.equal(built.module.layer4[1].conv1.weight, source.layer4[1].conv1.weight)
    assert (built.preprocessing.mean, built.preprocessing.crop_pct) == ((0.5, 0.5, 0.5), 0.875)
    assert torch.equal(build(weights=f"{server.url}/ciga.ckpt").module.conv1.weight, source.conv1.weight)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda state: {f"net.{name}": tensor for name, tensor in state.items()},
        lambda state: {name: tensor for name, tensor in state.items() if name != "bn1.bias"},
        lambda state: state | {"layer9.weight": torch.zeros(1)},
        lambda state: state | {"bn1.bias": torch.zeros(1)},
    ],
)
def test_weights_that_do_not_fit_are_an_error(tmp_path, spoil):
    save_file(spoil(timm.create_model("test_resnet").state_dict()), tmp_path / "w.safetensors")
    with pytest.raises(InputError, match="do not fit"):
        build(model="test_resnet", weights=str(tmp_path / "w.safetensors"))


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_checkpoint_never_runs_code(tmp_path):
    torch.save({"state_dict": MakesAFolder(tmp_path / "made")}, tmp_path / "w.pth")
    with pytest.raises(InputError, match="could run code"):
        build(model="test_resnet", weights=str(tmp_path / "w.pth"))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "resnet19"}, "Did you mean .*resnet18"),
        ({"weights": "in22k"}, "Choose from: .*tv_in1k"),
        ({"model": "resnet50", "weights": "ssl-ciga"}, "for resnet18"),
        ({"weights": "gone.pth"}, "no weights file"),
        ({"model": "test_vit", "weights": "none", "img_size": 100}, "multiple of 16"),
    ],
)
def test_a_bad_model_names_the_fix(settings, message):
    with pytest.raises(InputError, match=message):
        build(**settings)


def test_a_frozen_encoder_stays_as_it_is(tmp_path, patches, tiny):
    save_file(before := timm.create_model("test_resnet", num_classes=2).state_dict(), tmp_path / "w.safetensors")
    train(patches, tmp_path / "run", epochs=1, freeze_encoder=True, **tiny | {"weights": tmp_path / "w.safetensors"})
    after = load_file(tmp_path / "run/model.safetensors")
    assert {name for name in after if not torch.equal(after[name], before[name])} == {"fc.weight", "fc.bias"}


def test_a_users_own_model_runs_only_when_named(tmp_path, patches, tiny, stalling_model):
    result = train(patches, tmp_path / "run", epochs=2, **tiny | {"model": stalling_model})
    with pytest.raises(InputError, match="If you trust it"):
        histobench.evaluate(result.path, data=patches)
    assert histobench.evaluate(result.path, data=patches, model=stalling_model).auroc.value == result.test.auroc.value


def test_a_champkit_run_is_evaluated_with_its_raw_weights_and_its_preprocessing(tmp_path, patches):
    model = timm.create_model("resnet18", num_classes=2).eval()
    options = {"model": "resnet18", "data_dir": str(patches), "img_size": 64, "crop_pct": None, "mean": None}
    options |= {"interpolation": "", "pretrained": True, "num_classes": 2, "local_rank": 0, "lr": 1e-4}
    (tmp_path / "args.yaml").write_text(yaml.safe_dump(options))
    states = {
        "state_dict": model.state_dict(),
        "state_dict_ema": timm.create_model("resnet18", num_classes=2).state_dict(),
    }
    torch.save(
        states | {"arch": "resnet18", "epoch": 3, "args": argparse.Namespace(**options)},
        tmp_path / "model_best.pth.tar",
    )
    assert histobench.evaluate(tmp_path, out=tmp_path / "e").n == 24
    rows, transform = load_patches(patches).rows, create_transform(64, crop_pct=0.875, interpolation="bilinear")
    with torch.no_grad():
        expected = model(torch.stack([transform(Image.open(path)) for path in rows["path"][rows["split"] == "test"]]))
    assert np.allclose(
        pd.read_csv(tmp_path / "e/predictions/test.csv")["prob_tumour"], expected.softmax(1)[:, 1], atol=1e-6
    )
