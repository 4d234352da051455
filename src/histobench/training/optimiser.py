"""timm's optimisers and schedules, from our settings."""

from typing import Any

from timm.optim import create_optimizer_v2, get_optimizer_info, list_optimizers
from timm.scheduler import create_scheduler_v2
from torch import Tensor, nn
from torch.optim import Optimizer

from histobench.errors import InputError, suggestion
from histobench.training.config import LoopConfig
from histobench.training.layers import AsTimm

_CAN_FUSE = ("adam", "adamw", "sgd", "momentum")
_SECOND_ORDER = ("adahessian",)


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
    """Without `unwrap`, only a bare timm model has layers and a no-decay list, as `identity.unwraps` explains."""
    extra: dict[str, Any] = {
        "eps": config.opt_eps,
        "betas": config.opt_betas,
        "fused": (config.fused and config.opt.lower() in _CAN_FUSE) or None,
    }
    optimiser = create_optimizer_v2(
        AsTimm(model) if unwrap and not hasattr(model, "group_matcher") else model,
        config.opt,
        lr=float(config.lr),
        weight_decay=config.weight_decay,
        momentum=config.momentum,
        layer_decay=config.layer_decay,
        **{name: value for name, value in extra.items() if value is not None},
    )
    if extra["fused"]:
        _spare_copies(optimiser)
    return optimiser


def _spare_copies(optimiser: Optimizer) -> None:
    """On a CPU, a fused step copies each channels-last tensor into the usual order and back. It works value by
    value, so for the length of the step it is shown them with their axes in the order in which they lie."""
    turned: list[Tensor] = []

    def permute(*axes: int) -> None:
        for parameter in turned:
            for tensor in (parameter, parameter.grad, *optimiser.state[parameter].values()):
                if tensor is not None and tensor.ndim == 4:
                    tensor.data = tensor.data.permute(axes)

    def before(*_: Any) -> None:
        stepped = (p for group in optimiser.param_groups for p in group["params"] if p.grad is not None)
        turned[:] = [p for p in stepped if p.is_cpu and p.ndim == 4 and not p.is_contiguous()]
        permute(0, 2, 3, 1)

    optimiser.register_step_pre_hook(before)
    optimiser.register_step_post_hook(lambda *_: permute(0, 3, 1, 2))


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
        """Return the highest rate of any layer."""
        self._scheduler.step(epoch)  # timm's scheduler heeds one of these two calls
        self._scheduler.step_update(epoch * self._steps_per_epoch + step)
        return max(group["lr"] for group in self._optimiser.param_groups)
