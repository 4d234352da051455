"""Foundation models by a short name. Imports no PyTorch."""

from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import Any

from histobench.files.documents import parse_yaml


@dataclass(frozen=True)
class Preset:
    """`preprocessing` lists what differs from 224 px, no crop, bilinear resizing and ImageNet's normalisation.

    `architecture` builds the model without the hub, where its weights come from a file: a timm name under `name`, or a
    `model_type` of transformers, with what the hub's configuration would add.
    """

    source: str
    pooling: str
    arguments: dict[str, Any] = field(default_factory=dict)
    architecture: dict[str, Any] = field(default_factory=dict)
    preprocessing: dict[str, Any] = field(default_factory=dict)
    swiglu: bool = False
    pretrained_on_tcga: bool = False
    tested: bool = False


@cache
def presets() -> dict[str, Preset]:
    text = (files("histobench.training") / "presets.yaml").read_text(encoding="utf-8")
    return {name: Preset(**values) for name, values in parse_yaml(text, source="presets.yaml").items()}


def find_preset(model: str) -> Preset | None:
    """By its name, or by its source: a model asked for by its hub id needs the same arguments."""
    wanted = model.lower().replace("hf_hub:", "hf-hub:").partition("@")[0]
    return next((p for name, p in presets().items() if wanted in (name, p.source.lower())), None)
