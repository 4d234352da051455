"""3 x 3 convolutions over very small feature maps, as one matrix product.

A patch of 96 px leaves a ResNet's last stage a map of 3 x 3. PyTorch's CPU convolution then spends most of
its time rearranging the weights, while a matrix product reads channels-last weights as they lie.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

_MAX_OUTPUT_PIXELS = 25


class _SmallMapConv(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        (height, width), (down, across) = input.shape[-2:], self.stride
        if not input.is_cpu or -(-height // down) * -(-width // across) > _MAX_OUTPUT_PIXELS:
            return super().forward(input)
        padded = functional.pad(input.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1))
        windows = [padded[:, y : y + height : down, x : x + width : across] for y in range(3) for x in range(3)]
        weights = self.weight.permute(0, 2, 3, 1).flatten(1)
        return functional.linear(torch.cat(windows, dim=-1), weights, self.bias).permute(0, 3, 1, 2)


def speed_up_small_maps(model: nn.Module) -> None:
    """Make the model's 3 x 3 convolutions quicker on small feature maps on a CPU.

    The model keeps its parameters, their names and, up to rounding, its results.
    """
    for layer in plain_3x3(model):
        layer.__class__ = _SmallMapConv


def plain_3x3(model: nn.Module) -> list[nn.Conv2d]:
    """The convolutions of any stride with one pixel of zero padding, no groups and no dilation."""
    return [
        layer
        for layer in model.modules()
        if type(layer) is nn.Conv2d
        and (layer.kernel_size, layer.padding, layer.dilation) == ((3, 3), (1, 1), (1, 1))
        and (layer.groups, layer.padding_mode) == (1, "zeros")
    ]
