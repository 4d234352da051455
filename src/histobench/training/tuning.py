"""The learning rate and the frozen stages that a recipe leaves to the model."""

from typing import Any, TypeVar

import numpy as np
from torch import nn

from histobench.training.config import LoopConfig

STEP_PER_WEIGHT = 0.008
WARMUP_SHARE = 0.1
FROZEN_STRIDE = 4
Config = TypeVar("Config", bound=LoopConfig)


def resolve(config: Config, module: nn.Module, **automatic: float) -> Config:
    """Settle each `auto` value, from `automatic` if it is there."""
    pretrained = config.weights != "none"
    epochs = automatic["epochs"] if config.epochs == "auto" else config.epochs
    values = {
        "warmup_epochs": round(WARMUP_SHARE * epochs, 3),
        "lr": _learning_rate(module, pretrained=pretrained),
        "freeze_stride": FROZEN_STRIDE if pretrained else 0,
    } | automatic
    return config.model_copy(update={key: value for key, value in values.items() if getattr(config, key) == "auto"})


def _learning_rate(module: nn.Module, *, pretrained: bool) -> float:
    """Under batch norm only a step's size relative to the weights matters, and pretrained weights come at
    very different scales. Networks without it, transformers above all, take small steps."""
    has_batch_norm = any(isinstance(layer, nn.BatchNorm2d) for layer in module.modules())
    if not pretrained:
        return 1e-3 if has_batch_norm else 3e-4
    if not has_batch_norm:
        return 1e-4
    scale = np.median([weights.detach().std().item() for weights in module.parameters() if weights.ndim > 1])
    return float(f"{np.clip(STEP_PER_WEIGHT * scale, 1e-4, 5e-3):.1g}")


def freeze_early_stages(module: Any, stride: int) -> None:
    """timm lists where each stage of a network ends. Other networks are left as they are."""
    stages = getattr(module, "feature_info", None)
    stages = getattr(stages, "info", stages)
    ends = [stage["module"] for stage in stages if stage["reduction"] <= stride] if isinstance(stages, list) else []
    layers = list(module.named_modules())
    inside = [i for i, (name, _) in enumerate(layers) if ends and f"{name}.".startswith(f"{ends[-1]}.")]
    for _, layer in layers[1 : max(inside, default=0) + 1]:
        for parameter in layer.parameters(recurse=False):
            parameter.requires_grad_(False)
