"""The optimiser and its schedule, and the learning rate and frozen stages that a recipe leaves to the model."""

import math
from typing import Any, TypeVar

import numpy as np
from timm.optim import create_optimizer_v2, get_optimizer_info, list_optimizers
from timm.scheduler import create_scheduler_v2
from torch import nn
from torch.optim import Optimizer

from histobench.errors import InputError, suggestion
from histobench.models.layers import AsTimm, places, stage_strides
from histobench.progress import log
from histobench.training.config import LoopConfig

_CAN_FUSE = ("adam", "adamw", "sgd", "momentum")
_SECOND_ORDER = ("adahessian",)
STEP_PER_WEIGHT = 0.008
WARMUP_SHARE = 0.1
FROZEN_STRIDE = 4
Config = TypeVar("Config", bound=LoopConfig)


def check_optimiser(name: str) -> None:
    known = [known for known in list_optimizers() if known not in _SECOND_ORDER]
    if name.lower() not in known:
        raise InputError(f"opt {name} is not a first-order optimiser of timm.{suggestion(name, map(str, known))}")


def unused_by_optimiser(config: LoopConfig) -> dict[str, str]:
    """The settings that timm does not pass on to the chosen optimiser, each with the reason."""
    facts = get_optimizer_info(config.opt.lower())
    takes = {"opt_eps": facts.has_eps, "opt_betas": facts.has_betas, "momentum": facts.has_momentum}
    takes["fused"] = config.opt.lower() in _CAN_FUSE
    return {key: f"the optimiser {config.opt} does not take it" for key, taken in takes.items() if not taken}


def build_optimiser(model: nn.Module, config: LoopConfig, *, unwrap: bool = True) -> Optimizer:
    """Build the optimiser with timm.

    Without `unwrap`, layer decay and a model's exemptions from weight decay are found only in a bare timm model: see
    `identity.unwraps`.
    """
    extra: dict[str, Any] = {
        "eps": config.opt_eps,
        "betas": config.opt_betas,
        "fused": (config.fused and config.opt.lower() in _CAN_FUSE) or None,
    }
    return create_optimizer_v2(
        AsTimm(model) if unwrap and not hasattr(model, "group_matcher") else model,
        config.opt,
        lr=float(config.lr),
        weight_decay=config.weight_decay,
        momentum=config.momentum,
        layer_decay=config.layer_decay,
        **{name: value for name, value in extra.items() if value is not None},
    )


class Schedule:
    """Sets the learning rate from the position in the run alone. Build it before loading a checkpoint."""

    def __init__(self, optimiser: Optimizer, config: LoopConfig, steps_per_epoch: int) -> None:
        constant = config.sched == "none"  # as a step schedule that never falls, it still applies layer decay
        warmup_epochs: Any = 0 if constant else config.warmup_epochs
        self._optimiser, self._steps_per_epoch = optimiser, steps_per_epoch
        self._scheduler = create_scheduler_v2(
            optimiser,
            sched="step" if constant else config.sched,
            num_epochs=int(config.epochs),
            decay_epochs=config.decay_epochs,
            decay_rate=1 if constant else config.decay_rate,
            min_lr=config.min_lr,
            warmup_lr=config.warmup_lr,
            warmup_epochs=warmup_epochs,
            step_on_epochs=not config.sched_on_updates,
            updates_per_epoch=steps_per_epoch,
        )[0]

    def move_to(self, epoch: int, step: int) -> float:
        """Set the learning rate for this step, and return the highest rate of any layer."""
        self._scheduler.step(epoch)  # timm's scheduler heeds one of these two calls
        self._scheduler.step_update(epoch * self._steps_per_epoch + step)
        return max(group["lr"] for group in self._optimiser.param_groups)


def resolve(config: Config, module: nn.Module, **automatic: Any) -> Config:
    """Replace each `auto` setting with its value in `automatic`, or else with one that suits the model."""
    pretrained = config.weights != "none"
    epochs = automatic["epochs"] if config.epochs == "auto" else config.epochs
    values = {
        "warmup_epochs": round(WARMUP_SHARE * epochs, 3),
        "lr": _learning_rate(module, pretrained=pretrained),
        "freeze_stride": FROZEN_STRIDE if pretrained else 0,
    } | automatic
    return config.model_copy(update={key: value for key, value in values.items() if getattr(config, key) == "auto"})


def _learning_rate(module: nn.Module, *, pretrained: bool) -> float:
    """Choose a learning rate for the model.

    Under batch norm only a step's size relative to the weights matters, and pretrained weights come at very different
    scales. Networks without it, transformers above all, take small steps.
    """
    has_batch_norm = any(isinstance(layer, nn.BatchNorm2d) for layer in module.modules())
    if not pretrained:
        return 1e-3 if has_batch_norm else 3e-4
    if not has_batch_norm:
        return 1e-4
    scale = np.median([weights.detach().std().item() for weights in module.parameters() if weights.ndim > 1])
    return float(f"{np.clip(STEP_PER_WEIGHT * scale, 1e-4, 5e-3):.1g}")


def freeze_early_stages(module: nn.Module, stride: int, *, unwrap: bool = True) -> bool:
    """Freeze the stages whose stride is at most `stride`, and return whether there are any.

    Without `unwrap`, only a bare timm model has stages, as `identity.unwraps` explains.
    """
    strides = {name: place.stride for name, place in places(module).items()} if unwrap else stage_strides(module)
    early = [value for name, value in module.named_parameters() if (strides.get(name) or math.inf) <= stride]
    for parameter in early:
        parameter.requires_grad_(False)
    return bool(early)


def note_nothing_frozen(asked: LoopConfig) -> None:
    """Warn that `freeze_stride` froze nothing, unless it was 0 or `auto`, which names no particular stage."""
    if asked.freeze_stride not in ("auto", 0):
        log.warning(
            f"freeze_stride has no effect: timm knows no stage of {asked.model} with a stride of "
            f"{asked.freeze_stride} or less, so all of it is trained."
        )
