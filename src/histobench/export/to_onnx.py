"""Export to `model.onnx`. What is needed to use the model is both in its metadata and in `model.json`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from histobench._version import __version__
from histobench.classify import inference as whole
from histobench.classify.inference import trial_patches
from histobench.classify.model import Calibrated, Classifier
from histobench.detect.inference import scored_anchors
from histobench.detect.model import Detector
from histobench.detect.storage import TrainedDetector
from histobench.files.documents import plain, write_json
from histobench.inference.engine import difference, trial_images
from histobench.inference.onnx_models import INPUT, Axes, OnnxNetwork, tracing, write_onnx

_DETECTOR_NAMES = (INPUT, "scores", "boxes", "classes")  # the last only with several classes


class _WholeDetector(nn.Module):
    def __init__(self, model: Detector) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        logits, boxes, *classes = scored_anchors(self.model, pixels, self.model.config, self.model.config.test_views)
        return logits.sigmoid(), boxes, *(of_each.softmax(dim=-1) for of_each in classes)


def _written(folder: Path, network: nn.Module, example: Tensor, axes: Axes, facts: dict[str, Any]) -> OnnxNetwork:
    import onnx

    path, facts = folder / "model.onnx", plain({"format_version": 1, "histobench": __version__} | facts)
    write_onnx(path, network, example, axes)
    model = onnx.load(path, load_external_data=False)
    onnx.helper.set_model_props(model, {"histobench": json.dumps(facts)})
    path.write_bytes(model.SerializeToString())
    write_json(folder / "model.json", facts)
    return OnnxNetwork(path)


def write_classifier(classifier: Classifier, folder: Path) -> float:
    """Export a classifier, and return its difference from the original on another batch size than was traced."""
    preprocessing = classifier.preprocessing
    facts = {
        "kind": "classifier",
        "architecture": classifier.config.model,
        "classes": classifier.classes,
        "patch_px": classifier.scale.px,
        "mpp": classifier.scale.mpp,
        "input": f"{INPUT}: uint8 RGB of shape (batch, size_px, size_px, 3), resized and cropped but not normalised",
        "preprocessing": asdict(preprocessing) | {"resize_px": preprocessing.resize_px},
        "inside_the_model": ["mean", "std", "views", *["calibration"] * isinstance(classifier.module, Calibrated)],
        "operating_point": classifier.operating_point,
    }
    _, fitted, logits = trial_patches(classifier)
    exported = _written(folder, whole.WholeClassifier(classifier), fitted[:2], whole.AXES, facts)
    with tracing("ONNX"):
        results = exported(fitted)
    return difference([logits, logits.softmax(dim=1)], results)


def write_detector(trained: TrainedDetector, folder: Path) -> float:
    """Export a detector, and return its difference from the original.

    The check uses another number and size of images than was traced.
    """
    network, config = _WholeDetector(trained.model).eval(), trained.model.config
    facts = {
        "kind": "detector",
        "architecture": config.model,
        "classes": list(trained.thresholds),
        "mpp": None if config.model_mpp == "native" else config.model_mpp,
        "input": f"{INPUT}: uint8 RGB of shape (batch, height, width, 3), with sides that are multiples of 32",
        "preprocessing": {key: getattr(trained.model.preprocessing, key) for key in ("mean", "std")}
        | {"views": config.test_views},
        "inside_the_model": ["mean", "std", "views", *["second_stage"] * config.second_stage],
        "threshold": trained.threshold,
        "thresholds": trained.thresholds,
        "context_px": config.margin_px,
    } | {key: getattr(config, key) for key in ("stride", "nms_iou", "radius")}
    axes = dict(zip(_DETECTOR_NAMES, trained.model.axes.values(), strict=False))
    exported = _written(folder, network, trial_images(1, 64, 96), axes, facts)
    with tracing("ONNX"):
        original, results = (run(trial_images(2, 160, 128)) for run in (network, exported))
    # As logits too, since on images without a cell every score is near 0.
    return difference(*([scores, torch.logit(scores, 1e-3), *rest] for scores, *rest in (original, results)))
