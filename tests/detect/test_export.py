import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import ndimage

from histobench import InputError, detect_cells, export_model


@pytest.mark.parametrize("views", [1, 4])
def test_the_onnx_model_finds_the_same_cells(detector, cells, tmp_path, views):
    import onnxruntime

    Image.open(cells / "case-11.png").crop((0, 0, 256, 192)).save(tmp_path / "a.png")
    ours = detect_cells(detector.path, tmp_path / "a.png", tmp_path / "ours", mpp=0.5, test_views=views, engine="torch")
    exported = export_model(detector.path, tmp_path / "out", to="onnx", test_views=views)
    for notes in (ours.notes, exported.notes):
        assert any("threshold was chosen with `test_views` 1" in note for note in notes) == (views != 1)
    facts = json.loads((tmp_path / "out/model.json").read_text())
    assert (facts["classes"], facts["mpp"], facts["threshold"]) == (["mitosis"], 0.5, detector.threshold)
    session = onnxruntime.InferenceSession(tmp_path / "out/model.onnx")
    scores, boxes = session.run(["scores", "boxes"], {"pixels": np.asarray(Image.open(tmp_path / "a.png"))[None]})
    peaks = (scores == ndimage.maximum_filter(scores, (1, 3, 3, 1))) & (scores > facts["threshold"])
    theirs = pd.DataFrame({"x": boxes[peaks][:, 0], "y": boxes[peaks][:, 1], "score": scores[peaks]})
    theirs = theirs.sort_values("score", ascending=False)
    assert len(theirs) and np.allclose(theirs, ours.cells.points[["x", "y", "score"]], atol=[0.06, 0.06, 1e-5])


def test_wsinfer_takes_no_detector(detector, tmp_path):
    with pytest.raises(InputError, match="classifiers only"):
        export_model(detector.path, tmp_path / "out", to="wsinfer")
