"""Where each parameter lies in its network, which layer decay, weight decay and `freeze_stride` all go by.

timm's models say this of themselves. Here it is found for them inside any wrapper, and for other models too.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from typing import Any

from timm.models._manipulate import group_with_matcher
from torch import nn

_TOKENS_AND_POSITIONS = re.compile(
    r"(^|\.)(cls_token|mask_token|register_tokens|position_embeddings|relative_position_bias_table)$"
)


@dataclass(frozen=True)
class Place:
    """Where a parameter lies in its network.

    `depth` counts layers from the input. `spared_decay` exempts the parameter from weight decay. `stride` is the least
    `freeze_stride` that freezes it.
    """

    depth: int
    spared_decay: bool = False
    stride: int | None = None


def places(model: Any) -> dict[str, Place]:
    """Return each parameter's place, by its name. A model can supply its own as `parameter_places`."""
    if hasattr(model, "parameter_places"):
        return model.parameter_places
    depths, strides = _depths(model), _strides(model)
    spared = [
        f"{name}.{pattern}".lstrip(".")
        for name, part in _outermost(model, "no_weight_decay")
        for pattern in part.no_weight_decay()
    ]
    has_list = bool(_outermost(model, "group_matcher"))
    return {
        name: Place(
            depths[name],
            any(fnmatch(name, pattern) for pattern in spared)
            or (not has_list and bool(_TOKENS_AND_POSITIONS.search(name))),
            strides.get(name),
        )
        for name, _ in model.named_parameters()
    }


def places_around(model: nn.Module, part: str, whole: nn.Module, *copies: str) -> dict[str, Place]:
    """Return the places for a model whose submodule `part` is the network `whole`, cut down to its feature maps.

    So are the submodules `copies`. Everything else counts as its head.

    timm renames what it keeps: `stages.0` becomes `stages_0`, or gets `model.` or `body.` before it.
    """
    known = {
        f"{prefix}.{renamed}": place
        for prefix in (part, *copies)
        for name, place in places(whole).items()
        for renamed in (name, name.replace(".", "_", 1), f"model.{name}", f"body.{name}")
    }
    names = [name for name, _ in model.named_parameters()]
    depths = sorted({known[name].depth for name in names if name in known})
    return {
        name: replace(known[name], depth=depths.index(known[name].depth)) if name in known else Place(len(depths))
        for name in names
    }


def _outermost(model: nn.Module, attribute: str) -> list[tuple[str, Any]]:
    """The modules that have this attribute and lie in no other that has it, with their names."""
    found: list[tuple[str, Any]] = []
    for name, part in model.named_modules():
        if hasattr(part, attribute) and not any(not outer or name.startswith(f"{outer}.") for outer, _ in found):
            found.append((name, part))
    return found


def _depths(model: nn.Module) -> dict[str, int]:
    parameters = dict(model.named_parameters())
    if len(inner := _outermost(model, "group_matcher")) == 1:
        prefix = f"{inner[0][0]}.".lstrip(".")
        inside = {name: name.removeprefix(prefix) if name.startswith(prefix) else f"head.{name}" for name in parameters}
        named = ((name, None) for name in inside.values())
        depth_of = group_with_matcher(named, inner[0][1].group_matcher(coarse=False), reverse=True)
        return {name: depth_of[own] for name, own in inside.items()}
    # Otherwise a layer is a numbered block or, outside any, a child. A norm goes with the layer before it.
    wrapper = "encoder.backbone." if any(name.startswith("encoder.backbone.") for name in parameters) else "encoder."
    depths, depth, last = {}, -1, None
    for name, parameter in parameters.items():
        own = name.removeprefix(wrapper)
        numbered = re.match(r"(\w+\.)*?\d+\.", own)
        block = numbered[0] if numbered else own.partition(".")[0]
        if block != last and (parameter.ndim > 1 or depth < 0):
            depth, last = depth + 1, block
        depths[name] = depth
    return depths


def _strides(model: nn.Module) -> dict[str, int]:
    """Return each parameter's stride, from timm's list of where the stages end. Other networks have no stages."""
    strides: dict[str, int] = {}
    for prefix, network in _outermost(model, "feature_info"):
        for name, stride in stage_strides(network).items():
            strides[f"{prefix}.{name}".lstrip(".")] = stride
    return strides


def stage_strides(network: Any) -> dict[str, int]:
    """The stride of the stage that each parameter of a timm network belongs to, if it is in one."""
    stages = getattr(network, "feature_info", None)
    stages = getattr(stages, "info", stages)
    layers = list(network.named_modules())
    strides: dict[str, int] = {}
    for stage in reversed(stages) if isinstance(stages, list) else []:
        inside = [i for i, (name, _) in enumerate(layers) if f"{name}.".startswith(f"{stage['module']}.")]
        for name, layer in layers[1 : max(inside, default=0) + 1]:
            strides |= {f"{name}.{own}": stage["reduction"] for own, _ in layer.named_parameters(recurse=False)}
    return strides


class AsTimm(nn.Module):
    """Wraps any model with the two methods that timm's optimisers use for layer decay and weight decay."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model, self.places = model, places(model)

    def named_parameters(self, *arguments: Any, **options: Any) -> Iterator[tuple[str, nn.Parameter]]:
        return self.model.named_parameters(*arguments, **options)

    def group_matcher(self, coarse: bool = False) -> Callable[[str], int]:
        return lambda name: self.places[name].depth

    def no_weight_decay(self) -> set[str]:
        return {name for name, place in self.places.items() if place.spared_decay}
