"""Recognise a model by what it computes on fixed images, since its code can change in any file that it imports.

Stored runs hold these results, so the images and the fixed weights must never change. They come from NumPy's
`RandomState`, whose numbers are the same in every version.
"""

import math
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from histobench.models.devices import full_precision
from histobench.models.preprocessing import Preprocessing
from histobench.models.seeding import Use, seed_globals
from histobench.runs.likeness import same_output

_VALUES_KEPT = 256
_PATTERN = 65_521  # a prime, so that no two rows of a weight matrix are alike


def _inputs(network: nn.Module, preprocessing: Preprocessing) -> Tensor:
    """Three synthetic images, from pale pink to purple."""
    random, side = np.random.RandomState(0), preprocessing.size_px
    cell = np.arange(side) // 6
    blue = random.random_sample((3, side, side))[:, cell][:, :, cell] * np.array([0.4, 0.9, 1.4])[:, None, None]
    colours = np.array([235, 170, 205]) - np.array([140, 110, 70]) * blue[..., None]
    images = torch.from_numpy((colours + random.uniform(-15, 15, colours.shape)).astype(np.uint8))
    device = next((parameter.device for parameter in network.parameters()), torch.device("cpu"))
    return preprocessing.normalise(images.to(device)).contiguous()


def _output(network: nn.Module, preprocessing: Preprocessing) -> list[float]:
    with full_precision():
        values = network.eval()(_inputs(network, preprocessing)).flatten().float().cpu().nan_to_num()
    return [float(f"{value:.6g}") for value in values[:: math.ceil(len(values) / _VALUES_KEPT)].tolist()]


def trial_output(network: nn.Module, preprocessing: Preprocessing) -> list[float] | None:
    """What a network gives for the fixed images, or None if it draws random numbers even in evaluation."""
    before = torch.get_rng_state()
    first = _output(network, preprocessing)
    on_cpu = all(parameter.is_cpu for parameter in network.parameters())
    if on_cpu and torch.equal(before, torch.get_rng_state()):
        return first
    return first if same_output(first, _output(network, preprocessing)) else None


def describe_untrained(build: Callable[[], tuple[nn.Module, Preprocessing]], *, trained: bool) -> dict[str, Any]:
    """Describe an untrained model so that an edit to its code shows, whatever the random seed.

    The model is built twice. Tensors that come out the same, as pretrained weights do, are described by their values.
    The others are random, and are described by their spread. The output is computed with fixed weights. `trained` says
    whether the model will be put in training mode, where dropout acts.
    """
    built = []
    for seed in (0, 1):
        seed_globals(seed, Use.INITIAL_WEIGHTS)
        built.append(build())
    (first, preprocessing), (second, _) = built
    pattern = np.random.RandomState(1).uniform(-1, 1, _PATTERN).astype(np.float32)
    tensors, others = {}, _tensors(second)
    for number, (name, tensor) in enumerate(_tensors(first).items()):
        fixed = torch.from_numpy(np.resize(np.roll(pattern, 997 * number), tuple(tensor.shape)))
        values, given = tensor.detach().double(), torch.equal(tensor, others[name])
        tensors[name] = {
            "shape": list(tensor.shape),
            "trained": tensor.requires_grad,
            "spread": values.square().mean().sqrt().item(),
            "values": (values * fixed).sum().item() / math.sqrt(values.numel()) if given else None,
        }
        if isinstance(tensor, nn.Parameter) or not given:  # zeros, as in a head or a last norm, would hide layers
            scaled = (
                fixed * math.sqrt(3 / fixed[0].numel()) if fixed.ndim > 1 else fixed / 4 + (not name.endswith("bias"))
            )
            tensor.data, others[name].data = scaled.to(tensor.dtype), scaled.to(tensor.dtype)
    outputs = []
    for network in (first, second):
        for layer in network.modules():
            getattr(layer, "reset_running_stats", bool)()
        outputs.append(_output(network, preprocessing))
    return {
        "output": outputs[0] if same_output(*outputs) else None,
        "dropout": _dropout_rates(first, preprocessing) if trained else [],
        "preprocessing": asdict(preprocessing),
        "tensors": tensors,
    }


def _tensors(network: nn.Module) -> dict[str, Tensor]:
    named = (*network.named_parameters(), *network.named_buffers())
    return {name: tensor for name, tensor in named if tensor.is_floating_point() and tensor.numel()}


class _Rates(TorchFunctionMode):
    """Gathers the rates that dropout and DropPath are called with, as layers or as functions."""

    def __init__(self) -> None:
        super().__init__()
        self.rates: set[float] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if any(word in getattr(func, "__name__", "") for word in ("dropout", "bernoulli", "attention")):
            given = (*args, *(kwargs or {}).values())
            self.rates |= {round(value, 6) for value in given if isinstance(value, float) and 0 < value < 1}
        return func(*args, **kwargs or {})


def _dropout_rates(network: nn.Module, preprocessing: Preprocessing) -> list[float]:
    inputs, seen = _inputs(network, preprocessing), _Rates()
    seed_globals(0, Use.STEP)
    with torch.no_grad(), seen:
        network.train()(inputs)
    return sorted(seen.rates)
