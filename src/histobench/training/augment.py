"""Augmentation of whole batches on the device, with parameters drawn per sample.

Images are (batch, height, width, 3), the order in which they are cached and in which channels-last
convolutions read them.
"""

from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from histobench.images.shifts import STAINS, UNMIX
from histobench.models.devices import send

VIEWS = (0, 3, 5, 6, 1, 2, 4, 7)
"""The orientations of a square: none, the half turn, both quarter turns, then the four reflections."""


def orient(images: Tensor, view: int) -> Tensor:
    """Flip or turn images into one of the eight orientations of a square, called views.

    The bits of `view` are: 4 transpose, 2 flip left to right, 1 flip top to bottom.
    """
    turned = images.transpose(1, 2) if view & 4 else images
    axes = [axis for axis in (1, 2) if view & axis]
    return turned.flip(axes) if axes else turned


def orient_back(images: Tensor, view: int) -> Tensor:
    """Undo `orient`. Each view undoes itself, but for the two quarter turns, which undo each other."""
    return orient(images, {5: 6, 6: 5}.get(view, view))


def draw_views(rng: np.random.Generator, n: int, *, hflip: float, vflip: float, turns: bool) -> NDArray:
    """Draw a random view for each of `n` images. `hflip` and `vflip` are probabilities."""
    flips = 2 * (rng.random(n) < hflip) + (rng.random(n) < vflip)
    return flips ^ rng.choice(VIEWS[:4], n) if turns else flips


@lru_cache(maxsize=4)
def _sources(side: int, device: torch.device) -> Tensor:
    """For each view, where each of its pixels comes from."""
    numbers = torch.arange(side * side, device=device).view(1, side, side)
    return torch.stack([orient(numbers, view).flatten() for view in range(8)])


def orient_each(images: Tensor, views: NDArray) -> Tensor:
    """Give each square image its own view, with one indexing operation for the whole batch."""
    n, side, device = len(images), images.shape[1], images.device
    sources = _sources(side, device).index_select(0, send(views, device))
    sources += torch.arange(0, n * side * side, side * side, device=device)[:, None]
    return images.reshape(-1, 3).index_select(0, sources.flatten()).view(images.shape)


def warp(
    images: Tensor,
    rng: np.random.Generator,
    *,
    degrees: float = 0,
    zoom: tuple[float, float] = (1, 1),
    translate: float = 0,
) -> Tensor:
    """Rotate, zoom and move each square image by its own amounts, mirroring it at its edges. Floats from 0 to 1 out.

    The angle is up to `degrees` either way, and the move up to `translate` of a side.
    """
    n = len(images)
    angle, size = (
        np.radians(rng.uniform(-degrees, degrees, n)),
        np.exp(-rng.uniform(np.log(zoom[0]), np.log(zoom[1]), n)),
    )
    cos, sin, (x, y) = size * np.cos(angle), size * np.sin(angle), rng.uniform(-2 * translate, 2 * translate, (2, n))
    matrices = send(np.stack([cos, sin, -sin, cos, x, y], axis=1).reshape(n, 3, 2).astype(np.float32), images.device)
    sources = (_pixel_centres(images.shape[1], images.device) @ matrices).view(*images.shape[:3], 2)
    channels = (images / 255 if images.dtype == torch.uint8 else images).permute(0, 3, 1, 2)
    warped = functional.grid_sample(channels, sources, padding_mode="reflection", align_corners=False)
    return warped.permute(0, 2, 3, 1)


@lru_cache(maxsize=4)
def _pixel_centres(side: int, device: torch.device) -> Tensor:
    """A row of (x, y, 1) for each pixel of a square that spans -1 to 1."""
    line = (2 * torch.arange(side, device=device) + 1) / side - 1
    y, x = torch.meshgrid(line, line, indexing="ij")
    return torch.stack([x, y, torch.ones_like(x)], dim=-1).view(-1, 3)


@lru_cache(maxsize=4)
def _log_light(device: torch.device) -> Tensor:
    """Return the log of the transmitted light for each uint8 value, which is minus its optical density."""
    return torch.arange(1, 257, device=device).div(256).log()


def jitter_stains(images: Tensor, rng: np.random.Generator, *, scale: float, shift: float) -> Tensor:
    """Scale and shift the amount of each stain (Tellez et al. 2018). uint8 in, floats from 0 to 1 out.

    Unmixing, jittering and mixing again are linear in optical density: one 3 x 3 matrix per sample.
    """
    n = len(images)
    matrices = UNMIX @ (np.exp(rng.uniform(-scale, scale, (n, 3, 1))) * STAINS)
    offsets = rng.uniform(-shift, shift, (n, 1, 3)) @ STAINS
    matrix, offset = (send(values.astype(np.float32), images.device) for values in (matrices, -offsets))
    log_light = _log_light(images.device).index_select(0, images.flatten().int()).view(n, -1, 3)
    start = offset.repeat(1, images.shape[2], 1).repeat(1, images.shape[1], 1)  # by rows: quicker than broadcasting
    light = start.baddbmm_(log_light, matrix).exp_()
    return light.mul_(256 / 255).sub_(1 / 255).clamp_(0, 1).view(images.shape)
