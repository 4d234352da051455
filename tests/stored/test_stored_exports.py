"""ONNX exports of format version 1, of the models in version-1. Today's exports must be used in the same way."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import histobench

HERE = Path(__file__).parent


@pytest.mark.parametrize(
    ("kind", "run", "options", "side"),
    [("classifier", "sweep/runs/*/*", {"model_mpp": 0.5}, 32), ("detector", "study/runs/*/fold-1-*", {}, 128)],
)
def test_an_export_has_the_keys_and_gives_the_outputs_of_the_stored_one(kind, run, options, side, tmp_path):
    histobench.export_model(next((HERE / "version-1").glob(run)), tmp_path / "new", to="onnx", **options)
    pixels = np.asarray(Image.open(HERE / "version-1/cells/case-00.png").convert("RGB"))[None, :side, :side]
    facts, outputs = [], []
    for folder in (HERE / "onnx-1" / kind, tmp_path / "new"):
        facts.append(json.loads((folder / "model.json").read_text()) | {"histobench": "any version"})
        session = onnxruntime.InferenceSession(folder / "model.onnx", providers=["CPUExecutionProvider"])
        names = [output.name for output in session.get_outputs()]
        outputs.append(dict(zip(names, session.run(None, {"pixels": pixels}), strict=True)))
    assert {key: facts[1][key] for key in facts[0]} == facts[0]
    for name, stored in outputs[0].items():
        np.testing.assert_allclose(outputs[1][name], stored, atol=1e-4)
