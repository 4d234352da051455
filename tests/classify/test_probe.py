import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import histobench
from histobench import train
from histobench.classify import probe as embeddings
from histobench.classify.config import make_config
from histobench.classify.model import build_classifier
from histobench.classify.probe import Neighbours, fit_linear
from histobench.stats.classification import softmax


def blobs(seed, n_classes, n=90, signal=1.0):
    labels = np.arange(n) % n_classes
    return np.random.default_rng(seed).normal(size=(n, 12)) + signal * np.eye(12)[labels] + 1, labels


@pytest.mark.parametrize("n_classes", [2, 4])
def test_the_heads_equal_scikit_learn(n_classes):
    train, val = blobs(0, n_classes), blobs(1, n_classes)
    linear = make_pipeline(StandardScaler(), LogisticRegression(C=1 / (0.1 * 90))).fit(*train)
    assert np.allclose(
        softmax(fit_linear(train, val, n_classes, [0.1]).logits(val[0])), linear.predict_proba(val[0]), atol=1e-3
    )
    votes = KNeighborsClassifier(5, metric="cosine").fit(*train).predict_proba(val[0]) * 5
    assert np.allclose(Neighbours(train, val, n_classes, [5]).probabilities(val[0]), (votes + 1 / n_classes) / 6)


@pytest.mark.parametrize(("signal", "penalty"), [(0, 10), (8, 0.001)])
def test_validation_chooses_the_penalty(signal, penalty):
    assert fit_linear(blobs(0, 2, signal=signal), blobs(1, 2, signal=signal), 2, [0.001, 10]).penalty == penalty


def test_the_encoder_runs_again_only_for_other_weights_preprocessing_pooling_or_data(
    tmp_path, write_patches, tiny, monkeypatch
):
    data, calls, compute = write_patches(tmp_path / "data", seed=5), [], embeddings._compute
    monkeypatch.setattr(embeddings, "_compute", lambda *arguments: calls.append(1) or compute(*arguments))
    file = tmp_path / "w.safetensors"

    def encodes(name, **settings):
        calls.clear()
        train(data, tmp_path / name, recipe="probe", **tiny | {"model": "test_vit", "weights": file} | settings)
        return bool(calls)

    save_file(timm.create_model("test_vit").state_dict(), file)
    assert encodes("first")
    assert not encodes("seed", seed=1, label_fraction=0.25)
    assert encodes("mean", mean=0.1) and encodes("pooling", pooling="cls+mean")
    Image.new("RGB", (32, 32)).save(data / "test/normal/Ptest0_0.png")
    assert encodes("pixels")
    save_file(timm.create_model("test_vit").state_dict(), file)
    assert encodes("weights")


def test_dinov2_gives_the_embedding_that_transformers_does():
    patch = np.random.default_rng(0).integers(256, size=(96, 96, 3), dtype=np.uint8)
    name = "facebook/dinov2-small"
    inputs = transformers.AutoImageProcessor.from_pretrained(name)(Image.fromarray(patch), return_tensors="pt")
    built = build_classifier(make_config("probe", {"model": "dinov2-small"}), ("a", "b"))
    with torch.no_grad():
        expected = transformers.AutoModel.from_pretrained(name)(**inputs).pooler_output
        found = built.module.encoder(built.as_input(torch.from_numpy(built.preprocessing.fit(patch))[None]))
    assert torch.cosine_similarity(found, expected).item() > 0.999


def test_dinov2_is_probed_and_evaluated_again(tmp_path, patches):
    result = train(patches, tmp_path / "run", recipe="probe", model="dinov2-small", img_size="native")
    assert result.test.auroc.value > 0.8 and result.scores["knn-test"].auroc.value > 0.7
    assert (result.path / "model.safetensors").stat().st_size < 100_000
    assert histobench.evaluate(result.path, data=patches).auroc.value == result.test.auroc.value


def stored_model(folder, architecture, arguments, **in_code):
    model = timm.create_model(architecture, num_classes=0, **arguments, **in_code).eval()
    folder.mkdir(parents=True)
    save_file(model.state_dict(), folder / "model.safetensors")
    facts = {"input_size": [3, 224, 224], "num_classes": 0}
    config = {"architecture": architecture, "num_classes": 0, "model_args": arguments, "pretrained_cfg": facts}
    (folder / "config.json").write_text(json.dumps(config))
    return model


def test_a_tiny_virchow2_gets_its_activation_and_its_pooling(tmp_path, monkeypatch):
    shape = {"img_size": 224, "embed_dim": 32, "depth": 2, "num_heads": 2, "reg_tokens": 4, "mlp_ratio": 5.375}
    shape |= {"init_values": 1.0, "global_pool": "", "dynamic_img_size": True}
    layers = {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": torch.nn.SiLU}
    model = stored_model(tmp_path / "hub", "vit_huge_patch14_224", shape, **layers)
    monkeypatch.setattr(
        "timm.models._hub.hf_hub_download", lambda repo_id, filename, **_: str(tmp_path / "hub" / filename)
    )
    images = torch.randn(2, 3, 224, 224)
    with torch.no_grad():
        tokens = model(images)
        expected = torch.cat([tokens[:, 0], tokens[:, 5:].mean(dim=1)], dim=1)
        by_hand = {"model": str(tmp_path / "hub"), "model_args": {"swiglu": True}, "pooling": "cls+mean"}
        for settings in ({"model": "virchow2"}, {"model": "hf-hub:paige-ai/Virchow2"}, by_hand):
            built = build_classifier(make_config("probe", settings), ("a", "b"))
            torch.testing.assert_close(built.module.encoder(images), expected)


@pytest.mark.parametrize("model", ["uni", "phikon"])
def test_a_gated_model_says_how_to_get_access(server, tmp_path, patches, model, monkeypatch):
    def gated(handler, send_body):
        handler.send_response(401)
        handler.send_header("X-Error-Code", "GatedRepo")
        handler.send_header("Content-Length", "0")
        handler.end_headers()

    monkeypatch.setattr(server.RequestHandlerClass, "_answer", gated)
    command = [sys.executable, "-m", "histobench", "train", patches, "--out", tmp_path / "run", "--model", model]
    environment = os.environ | {
        "HF_ENDPOINT": server.url,
        "HF_HOME": str(tmp_path / "hf"),
        "HF_HUB_CACHE": str(tmp_path / "hf"),
    }
    ended = subprocess.run([*command, "--recipe", "probe"], env=environment, capture_output=True, text=True)
    assert ended.returncode == 2 and "Accept its licence at" in ended.stderr and "HF_TOKEN" in ended.stderr


def test_a_label_fraction_takes_each_class_and_follows_the_seed(tmp_path, patches, tiny):
    runs = [
        train(patches, tmp_path / str(seed), recipe="probe", seed=seed, label_fraction=0.01, **tiny) for seed in (0, 1)
    ]
    first, second = (pd.read_csv(run.path / "predictions/test.csv")["prob_tumour"] for run in runs)
    assert not first.equals(second) and 0 < first.mean() < 1


@pytest.mark.parametrize("model", ["resnet18.tv_in1k", "resnet18.a1_in1k", "test_vit"])
def test_at_native_size_every_encoder_sees_the_whole_patch(model):
    def preprocessing(**settings):
        config = make_config("probe", {"model": model, "weights": "none"} | settings)
        return build_classifier(config, ("a", "b"), native_px=96).preprocessing

    patch = np.random.default_rng(0).integers(256, size=(96, 96, 3), dtype=np.uint8)
    assert np.array_equal(preprocessing(img_size="native").fit(patch), patch)
    assert preprocessing(img_size="native", crop_pct=0.5).crop_pct == 0.5 and preprocessing().crop_pct < 1
