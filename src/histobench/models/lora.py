"""Low-rank adaptation (LoRA, Hu et al. 2021): keep a linear layer's weights, and train a small update to them."""

import math
from collections.abc import Collection

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize


class LowRankUpdate(nn.Module):
    """Adds `alpha / rank * up @ down` to a weight matrix. `up` begins at zero, so training begins at those weights."""

    def __init__(self, weight: Tensor, rank: int, alpha: float) -> None:
        super().__init__()
        self.down = nn.Parameter(weight.new_empty(rank, weight.shape[1]))
        self.up = nn.Parameter(weight.new_zeros(weight.shape[0], rank))
        self.scale = alpha / rank
        nn.init.kaiming_uniform_(self.down, a=math.sqrt(5))

    def forward(self, weight: Tensor) -> Tensor:
        with torch.autocast(weight.device.type, enabled=False):  # half precision would round a small update away
            return torch.addmm(weight, self.up, self.down, alpha=self.scale)


def add_lora(module: nn.Module, rank: int, alpha: float, *, but_for: Collection[str]) -> int:
    """Freeze the network, give each linear layer an update to train, and return how many have one.

    The update is on the layer's `weight`, and not on its output, because some attention layers read the weight and
    never call the layer. The modules named in `but_for` get none.
    """
    module.requires_grad_(False)
    spared = {layer for name in but_for for layer in module.get_submodule(name).modules()}
    layers = [layer for layer in module.modules() if isinstance(layer, nn.Linear) and layer not in spared]
    for layer in layers:
        parametrize.register_parametrization(layer, "weight", LowRankUpdate(layer.weight, rank, alpha))
    return len(layers)


def merge_lora(module: nn.Module) -> None:
    """Add each update into its weights, which leaves the plain architecture."""
    for layer in list(module.modules()):
        if isinstance(layer, nn.Linear) and any(isinstance(part, LowRankUpdate) for part in layer.modules()):
            parametrize.remove_parametrizations(layer, "weight")
