"""Settle what a recipe leaves to the model and the data: the `auto` values, and what stays frozen."""

from typing import Any

import numpy as np
from torch import nn

from histobench.classify.config import FinetuneConfig
from histobench.classify.model import Classifier
from histobench.errors import InputError

PATCHES_SEEN = 30_000
EPOCHS = (5, 30)
WARMUP_SHARE = 0.1
FROZEN_STRIDE = 4
STEP_PER_WEIGHT = 0.008


def resolve(classifier: Classifier, config: FinetuneConfig, n_train: int) -> FinetuneConfig:
    epochs = int(np.clip(round(PATCHES_SEEN / n_train), *EPOCHS)) if config.epochs == "auto" else config.epochs
    automatic = {
        "epochs": epochs,
        "warmup_epochs": round(WARMUP_SHARE * epochs, 3),
        "lr": _learning_rate(classifier.module, config),
        "freeze_stride": 0 if config.weights == "none" else FROZEN_STRIDE,
    }
    return config.model_copy(update={key: value for key, value in automatic.items() if getattr(config, key) == "auto"})


def _learning_rate(module: nn.Module, config: FinetuneConfig) -> float:
    """Under batch norm only a step's size relative to the weights matters, and pretrained weights come at
    very different scales. Networks without it, transformers above all, take small steps."""
    has_batch_norm = any(isinstance(layer, nn.BatchNorm2d) for layer in module.modules())
    if config.freeze_encoder:
        return 3e-3
    if config.weights == "none":
        return 1e-3 if has_batch_norm else 3e-4
    if not has_batch_norm:
        return 1e-4
    scale = np.median([weights.detach().std().item() for weights in module.parameters() if weights.ndim > 1])
    return float(f"{np.clip(STEP_PER_WEIGHT * scale, 1e-4, 5e-3):.1g}")


def prepare_weights(classifier: Classifier, config: FinetuneConfig) -> None:
    """A head of zeros sends no noise into pretrained features while it finds its feet."""
    head = classifier.head_parameters()
    if config.zero_head and config.weights != "none":
        for parameter in head:
            nn.init.zeros_(parameter)
    if config.freeze_encoder:
        if not head:
            raise InputError(f"freeze_encoder trains the last nn.Linear, which {config.model} does not have.")
        classifier.module.requires_grad_(False)
        for parameter in head:
            parameter.requires_grad_(True)
    else:
        _freeze_early_stages(classifier.module, int(config.freeze_stride))


def _freeze_early_stages(module: Any, stride: int) -> None:
    """timm lists where each stage of a network ends. Other networks are left as they are."""
    stages = getattr(module, "feature_info", None)
    ends = [stage["module"] for stage in stages if stage["reduction"] <= stride] if isinstance(stages, list) else []
    layers = list(module.named_modules())
    inside = [i for i, (name, _) in enumerate(layers) if ends and f"{name}.".startswith(f"{ends[-1]}.")]
    for _, layer in layers[1 : max(inside, default=0) + 1]:
        for parameter in layer.parameters(recurse=False):
            parameter.requires_grad_(False)
