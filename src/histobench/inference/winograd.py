"""3 x 3 convolutions over small feature maps with about a third of the multiplications (Lavin and Gray 2016).

A tile of the map and the kernel are polynomials, and their product is found from its values at a few points. Tiling,
padding and evaluating are together one matrix for each axis, so only matrix products are left.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from histobench.models.small_maps import plain_3x3

_POINTS = (0, 1, -1, 0.5, -2)  # and infinity. More would allow larger tiles, at the cost of float32's precision
_TILES_PX = (2, 3, 4)
_MAX_SHARE = 0.4  # above it, moving the larger intermediate results costs what is saved
_MAX_CHANNELS = 512  # the kernels grow up to fourfold


@dataclass(frozen=True)
class _Plan:
    """How to convolve a square feature map of `side` pixels, cut into tiles of `tile` pixels."""

    side: int
    tile: int

    @property
    def points(self) -> int:
        return self.tile + 2

    @property
    def tiles(self) -> int:
        return -(-self.side // self.tile)

    def share(self, inputs: int, outputs: int) -> float:
        """Return this plan's multiplications as a share of those of the plain convolution."""
        length = self.points * self.tiles
        transforms = length * self.side * (length + self.side) * (inputs + outputs)
        return (transforms + length**2 * inputs * outputs) / (9 * self.side**2 * inputs * outputs)

    def values(self, terms: int) -> NDArray[np.float64]:
        """Return the matrix that takes a polynomial's coefficients to its value at each point."""
        return np.vstack([np.vander(_POINTS[: self.points - 1], terms, increasing=True), np.eye(terms)[-1]])

    def along_an_axis(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The matrices from an axis of the map to each point of each tile, and back."""
        covered = self.tiles * self.tile
        there, back = np.zeros((self.points, self.tiles, covered + 2)), np.zeros((covered, self.points, self.tiles))
        for index, start in enumerate(range(0, covered, self.tile)):
            there[:, index, start : start + self.points] = np.linalg.inv(self.values(self.points)).T
            back[start : start + self.tile, :, index] = self.values(self.tile).T
        return there[..., 1 : self.side + 1].reshape(-1, self.side), back[: self.side].reshape(self.side, -1)


def _convolve(layer: nn.Conv2d, maps: Tensor) -> Tensor:
    inputs, outputs, side = layer.in_channels, layer.out_channels, int(maps.shape[-1])
    plan = min((_Plan(side, tile) for tile in _TILES_PX), key=lambda plan: plan.share(inputs, outputs))
    if maps.ndim != 4 or maps.shape[2] != side or plan.share(inputs, outputs) > _MAX_SHARE:
        return nn.Conv2d.forward(layer, maps)
    # In NumPy, so that a tracer stores the results and not the steps.
    there, back = (torch.from_numpy(matrix.astype(np.float32)) for matrix in plan.along_an_axis())
    at_points = np.kron(plan.values(3), plan.values(3)).astype(np.float32)
    kernels = at_points @ layer.weight.detach().numpy().T.swapaxes(0, 1).reshape(9, -1)
    n, tiles, length = plan.points, plan.tiles, plan.points * plan.tiles
    values = there @ (there @ maps.permute(2, 3, 0, 1).reshape(side, -1)).reshape(length, side, -1)
    products = values.reshape(n, tiles, n, -1, inputs) @ torch.from_numpy(kernels.reshape(n, 1, n, inputs, outputs))
    result = (back @ (back @ products.reshape(length, length, -1)).reshape(length, -1)).reshape(side, side, -1, outputs)
    return (result if layer.bias is None else result + layer.bias).permute(2, 3, 0, 1).contiguous()


@contextmanager
def fewer_multiplications(network: nn.Module) -> Iterator[None]:
    """Use Winograd's convolution while tracing a network whose input always has one height and width.

    The results are the same up to rounding.
    """
    layers = [layer for layer in plain_3x3(network) if layer.stride == (1, 1)]
    layers = [layer for layer in layers if max(layer.in_channels, layer.out_channels) <= _MAX_CHANNELS]
    for layer in layers:
        vars(layer)["forward"] = partial(_convolve, layer)
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward
