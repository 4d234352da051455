import json

import pytest
import timm
import torch
import transformers
from safetensors.torch import load_file, save_file
from timm.optim import create_optimizer_v2

from histobench import train
from histobench.classify.config import make_config
from histobench.classify.model import build_classifier
from histobench.classify.task import ClassificationTask
from histobench.detect import config as detector_config
from histobench.detect.model import build_detector
from histobench.training import identity
from histobench.training.optimiser import build_optimiser, freeze_early_stages

DECAYS = {"lr": 0.1, "layer_decay": 0.5, "weight_decay": 0.05}


def decays(model, optimiser):
    """Each parameter's share of the learning rate, and its weight decay."""
    of = {
        p: (group.get("lr_scale", 1), group["weight_decay"])
        for group in optimiser.param_groups
        for p in group["params"]
    }
    return {name: of[parameter] for name, parameter in model.named_parameters()}


def built(**settings):
    found = build_classifier(make_config("fast", {"weights": "none", "img_size": 32} | settings), ("a", "b"))
    return found.module, found.config


def frozen(model):
    return {name for name, parameter in model.named_parameters() if not parameter.requires_grad}


@pytest.mark.parametrize("layer_decay", [None, 0.5])
@pytest.mark.parametrize("name", ["test_vit", "test_resnet", "test_convnext"])
def test_a_wrapped_model_has_the_decays_that_timm_gives_the_bare_one(name, layer_decay):
    settings, bare = DECAYS | {"layer_decay": layer_decay}, timm.create_model(name, num_classes=2)
    expected = decays(bare, create_optimizer_v2(bare, "adamw", **settings))
    model, config = built(model=name, pooling="mean", **settings)
    found = decays(model, build_optimiser(model, config))
    assert (found.pop("head.weight"), found.pop("head.bias")) == ((1, 0.05), (1, 0))
    assert found == {key: expected[key.removeprefix("encoder.backbone.")] for key in found}


def test_a_transformers_model_decays_block_by_block_and_spares_its_tokens(tmp_path):
    shape = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 1, "intermediate_size": 8}
    transformers.ViTConfig(image_size=32, patch_size=8, **shape).save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(json.dumps({"size": 32, "do_normalize": False}))
    model, config = built(model=str(tmp_path), **DECAYS)
    found = decays(model, build_optimiser(model, config))
    assert [found[f"encoder.backbone.embeddings.{name}"] for name in ("cls_token", "position_embeddings")] == [
        (0.125, 0)
    ] * 2
    assert list(dict.fromkeys(scale for scale, _ in found.values())) == [0.125, 0.25, 0.5, 1]


def test_a_users_own_model_has_layer_decay(stalling_model):
    model, config = built(model=stalling_model, **DECAYS)
    found = decays(model, build_optimiser(model, config))
    assert [found[f"{layer}.weight"] for layer in (0, 1, 5)] == [(0.5, 0.05), (0.5, 0), (1, 0.05)]


@pytest.mark.parametrize("name", ["test_resnet", "test_convnext"])
def test_wrapped_models_and_detectors_freeze_the_stages_of_the_bare_model(name):
    bare, (wrapped, _) = timm.create_model(name), built(model=name, pooling="mean")
    detector = build_detector(detector_config.make_config("fast", {"model": name, "weights": "none", **DECAYS}))
    assert all(freeze_early_stages(model, 4) for model in (bare, wrapped, detector))
    early = ("conv1.", "bn1.", "layer1.", "stem.", "stages.0.")
    assert frozen(bare) == {name for name, _ in bare.named_parameters() if name.startswith(early)}
    assert {name.removeprefix("encoder.backbone.") for name in frozen(wrapped)} == frozen(bare)
    assert {name.replace("_", ".") for name in frozen(detector)} == {
        f"{stage}backbone.{n.replace('_', '.')}" for n in frozen(bare) for stage in ("", "second.")
    }
    found = decays(detector.requires_grad_(True), build_optimiser(detector, detector.config))
    scales = [scale for name, (scale, _) in found.items() if not name.startswith("second.")]
    assert scales == sorted(scales) and len(set(scales)) > 3
    assert {scale for name, (scale, _) in found.items() if "backbone." not in name} == {1}


def test_a_stride_that_freezes_nothing_is_said(tmp_path, patches, tiny, caplog):
    train(patches, tmp_path, epochs=1, freeze_stride=4, **tiny | {"model": "test_vit"})
    assert "freeze_stride has no effect" in caplog.text


@pytest.mark.parametrize("revision", [1, 2])
def test_a_run_goes_on_as_its_revision_began_it(tmp_path, patches, tiny, monkeypatch, revision):
    save_file(before := timm.create_model("test_resnet").state_dict(), tmp_path / "w.safetensors")
    settings = tiny | {"weights": tmp_path / "w.safetensors", "pooling": "mean", "epochs": 2, "layer_decay": 0.5}
    batches = ClassificationTask.batches

    def first_epoch_only(task, epoch, first_step):
        if epoch:
            raise KeyboardInterrupt
        return batches(task, epoch, first_step)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ClassificationTask, "batches", first_epoch_only)
        patch.setattr("histobench.training.lifecycle.REVISION", revision)
        patch.setattr("histobench.classify.train.unwraps", lambda _: revision == identity.REVISION)
        train(patches, tmp_path / "run", **settings)
    after = load_file(train(patches, tmp_path / "run", **settings).path / "model.safetensors")
    assert torch.equal(after["encoder.backbone.conv1.0.weight"], before["conv1.0.weight"]) == (revision == 2)
