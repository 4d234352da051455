"""Export to `torchscript_model.pt` and `config.json`, for `wsinfer run --model-path ... --config ...`."""

from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torchvision import transforms

from histobench.classify.inference import Viewed, trial_patches
from histobench.classify.model import Classifier
from histobench.files.documents import read_json, write_json
from histobench.inference.engine import difference
from histobench.inference.onnx_models import tracing


class _Cropped(nn.Module):
    """The classifier with its centre crop built in, since WSInfer has none."""

    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.viewed, self.side = Viewed(classifier), classifier.preprocessing.size_px
        self.start = round((classifier.preprocessing.resize_px - self.side) / 2)

    def forward(self, images: Tensor) -> Tensor:
        return self.viewed(images.narrow(2, self.start, self.side).narrow(3, self.start, self.side))


def _transform(classifier: Classifier, patch_px: int) -> list[dict[str, Any]]:
    """Return WSInfer's preprocessing steps.

    They resize to the size of the training patches, as `predict` does, and go on from there as in training.
    """
    preprocessing = classifier.preprocessing
    sizes = [(patch_px, Image.Resampling.BICUBIC)]
    if preprocessing.resize_px != patch_px:
        sizes.append((preprocessing.resize_px, Image.Resampling[preprocessing.interpolation.upper()]))
    return [
        *({"name": "Resize", "arguments": {"size": [side, side], "interpolation": int(way)}} for side, way in sizes),
        {"name": "ToTensor"},
        {"name": "Normalize", "arguments": {"mean": preprocessing.mean, "std": preprocessing.std}},
    ]


def write_classifier(classifier: Classifier, folder: Path) -> float:
    """Export a classifier, and return its difference from the original.

    For the check, both files are read back and used as WSInfer uses them.
    """
    patch_px, mpp = classifier.scale.known()
    config_file, model_file = folder / "config.json", folder / "torchscript_model.pt"
    config = {
        "spec_version": "1.0",
        "architecture": classifier.config.model,
        "num_classes": len(classifier.classes),
        "class_names": classifier.classes,
        "patch_size_pixels": patch_px,
        "spacing_um_px": mpp,
        "transform": _transform(classifier, patch_px),
    }
    write_json(config_file, config)
    steps = read_json(config_file)["transform"]
    prepare = transforms.Compose([getattr(transforms, step["name"])(**step.get("arguments", {})) for step in steps])
    patches, _, logits = trial_patches(classifier)
    inputs = torch.stack([prepare(Image.fromarray(patch)) for patch in patches.numpy()])
    with tracing("TorchScript"):
        model_file.write_bytes(
            torch.jit.trace(_Cropped(classifier).eval(), inputs[:2], check_trace=False).save_to_buffer()
        )
        exported = torch.jit.load(model_file)(inputs)
    return difference([logits, logits.softmax(dim=1)], [exported, exported.softmax(dim=1)])
