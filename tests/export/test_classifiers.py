import json

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torchvision import transforms

from histobench import CheckFailed, InputError, RunFailed, export_model, predict, train

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")
VARIANTS = {
    "four views": {},
    "resized and cropped": {"img_size": 48, "crop_pct": 0.875, "crop_mode": "center", "interpolation": "bilinear"},
    "a transformer": {"model": "test_vit", "test_views": 8, "mean": 0.3},
    "a probe": {"recipe": "probe"},
}


@pytest.fixture(scope="module", params=VARIANTS)
def run(request, tmp_path_factory, patches, tiny):
    settings = tiny | VARIANTS[request.param] | ({} if request.param == "a probe" else {"epochs": 2})
    result = train(patches, tmp_path_factory.mktemp("run"), mpp=0.5, **settings)
    stored = pd.read_csv(result.path / "predictions/test.csv")
    return result.path, [Image.open(patches / name).copy() for name in stored["id"]], stored["prob_tumour"]


def test_onnx_gives_the_runs_test_predictions_from_its_metadata_alone(cli, run, tmp_path):
    import onnxruntime

    path, images, expected = run
    outcome = cli("export", path, "--to", "onnx", "--out", tmp_path / "out", "--json")
    assert outcome.status == 0 and outcome.json["difference"] < 1e-4
    session = onnxruntime.InferenceSession(tmp_path / "out/model.onnx")
    facts = json.loads(session.get_modelmeta().custom_metadata_map["histobench"])
    assert facts == json.loads((tmp_path / "out/model.json").read_text())
    assert (facts["classes"], facts["patch_px"], facts["mpp"]) == (["normal", "tumour"], 32, 0.5)
    steps = facts["preprocessing"]
    resize = transforms.Resize(steps["resize_px"], transforms.InterpolationMode(steps["interpolation"]))
    pixels = np.stack([transforms.CenterCrop(steps["size_px"])(resize(image)) for image in images])
    assert np.allclose(session.run(["probabilities"], {"pixels": pixels})[0][:, 1], expected, atol=1e-4)


def test_wsinfers_format_gives_the_runs_test_predictions(run, tmp_path):
    path, images, expected = run
    export_model(path, tmp_path, to="wsinfer")
    config = json.loads((tmp_path / "config.json").read_text())
    assert (config["spec_version"], config["patch_size_pixels"], config["spacing_um_px"]) == ("1.0", 32, 0.5)
    known = {"Resize": transforms.Resize, "ToTensor": transforms.ToTensor, "Normalize": transforms.Normalize}
    prepare = transforms.Compose([known[step["name"]](**step.get("arguments", {})) for step in config["transform"]])
    logits = torch.jit.load(tmp_path / "torchscript_model.pt")(torch.stack([prepare(image) for image in images]))
    assert np.allclose(logits.detach().softmax(dim=1)[:, 1], expected, atol=1e-4)


@pytest.fixture
def untraceable(tmp_path, patches, tiny):
    """A trace keeps the branch that the batch of its example took."""
    (tmp_path / "mine.py").write_text(
        "import torch\n"
        "class Net(torch.nn.Linear):\n"
        "    def forward(self, images):\n"
        "        return super().forward(images.mean((2, 3))) * (1 if len(images) == 8 else 3)\n"
        "def build(num_classes):\n"
        "    return Net(3, num_classes)\n"
    )
    model = f"{tmp_path / 'mine.py'}:build"
    return train(patches, tmp_path / "run", mpp=0.5, epochs=1, **tiny | {"model": model}).path, model


@pytest.mark.parametrize("to", ["onnx", "wsinfer"])
def test_an_export_that_differs_is_not_written(untraceable, tmp_path, to):
    with pytest.raises((CheckFailed, RunFailed), match="differs from the original"):
        export_model(untraceable[0], tmp_path / "out", to=to, model=untraceable[1])
    assert sorted(path.name for path in tmp_path.iterdir() if path.name != "__pycache__") == ["mine.py", "run"]


def test_predict_leaves_such_a_model_to_pytorch(untraceable, patches, tmp_path):
    for engine in ("auto", "torch"):
        predict(untraceable[0], patches / "val", tmp_path / engine, model=untraceable[1], engine=engine)
    assert (tmp_path / "auto/patches.csv").read_text() == (tmp_path / "torch/patches.csv").read_text()


def test_what_is_missing_is_named(classifier, patches, tiny, tmp_path, monkeypatch):
    unknown = train(patches, tmp_path / "run", epochs=1, **tiny)
    with pytest.raises(InputError, match="`model_mpp`"):
        export_model(unknown.path, tmp_path / "out", to="wsinfer")
    with pytest.raises(InputError, match="new or empty folder"):
        export_model(classifier.path, tmp_path / "run", to="wsinfer")
    monkeypatch.setattr("histobench.inference.onnx_models.has_onnx", lambda: False)
    with pytest.raises(InputError, match="extra onnx"):
        export_model(classifier.path, tmp_path / "out", to="onnx")
    assert not (tmp_path / "out").exists()
