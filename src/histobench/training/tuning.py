"""The learning rate and the frozen stages that a recipe leaves to the model."""

import math
from typing import TypeVar

import numpy as np
from torch import nn

from histobench.progress import log
from histobench.training.config import LoopConfig
from histobench.training.layers import places, stage_strides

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


def freeze_early_stages(module: nn.Module, stride: int, *, unwrap: bool = True) -> bool:
    """Keep the stages down to `stride` as they are, and say whether there are any.

    Without `unwrap`, only a bare timm model has stages, as `identity.unwraps` explains.
    """
    strides = {name: place.stride for name, place in places(module).items()} if unwrap else stage_strides(module)
    early = [value for name, value in module.named_parameters() if (strides.get(name) or math.inf) <= stride]
    for parameter in early:
        parameter.requires_grad_(False)
    return bool(early)


def note_nothing_frozen(asked: LoopConfig) -> None:
    """For a model in which `freeze_early_stages` found nothing. `auto` asks for no particular stage."""
    if asked.freeze_stride not in ("auto", 0):
        log.warning(
            f"freeze_stride has no effect: timm knows no stage of {asked.model} with a stride of "
            f"{asked.freeze_stride} or less, so all of it is trained."
        )
