"""Make a batch look as if each image came from another scanner: other colours, contrast, sharpness and noise."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from histobench.models.devices import send

_GREY = np.full((3, 3), 1 / 3)
_ROUND_GREY = np.array([[0, 1, -1], [-1, 0, 1], [1, -1, 0]]) / np.sqrt(3)
_TISSUE_DENSITY = 0.6  # the optical density that a change of contrast leaves as it is

# The ranges at a strength of 1. Factors are given as their logarithms.
_HUE_RADIANS = (-0.35, 0.35)
_SATURATION = (-0.6, 0.2)
_DENSITY = (-0.35, 0.3)
_CHANNEL_DENSITY = (-0.12, 0.12)
_CONTRAST = (-0.25, 0.4)
_STRAY_LIGHT = (-0.05, 0.1)  # lifts the blacks, which is where scanners differ most
_SHARPENING = (-1.0, 0.6)  # at -1, the image is its 3 x 3 blur
_NOISE = (-0.02, 0.02)


def jitter_scanner(images: Tensor, rng: np.random.Generator, strength: float = 1) -> Tensor:
    """Give each image its own hue, saturation, density, contrast, black level, sharpness and noise.

    Images are (batch, height, width, 3), as uint8 or from 0 to 1, and come back from 0 to 1. A `strength` of 0 changes
    nothing, and 1 spans the differences between common slide scanners.
    """
    n = len(images)

    def drawn(limits: tuple[float, float], columns: int = 1) -> NDArray:
        return strength * rng.uniform(*limits, (n, 1, columns))

    def sent(values: NDArray) -> Tensor:
        return send(values.astype(np.float32), images.device)

    hue = drawn(_HUE_RADIANS)
    chroma = np.exp(drawn(_SATURATION)) * (np.cos(hue) * (np.eye(3) - _GREY) + np.sin(hue) * _ROUND_GREY)
    mixing = np.exp(drawn(_DENSITY) + drawn(_CHANNEL_DENSITY, 3).transpose(0, 2, 1)) * (_GREY + chroma)
    light = (images / 255 if images.dtype == torch.uint8 else images).permute(0, 3, 1, 2).flatten(2)
    density = sent(-mixing / _TISSUE_DENSITY).bmm(light.mul(255 / 256).add_(1 / 256).log_()).clamp_(min=1e-6)
    density = density.log_().mul_(sent(np.exp(drawn(_CONTRAST)))).exp_()
    light = density.mul_(-_TISSUE_DENSITY).exp_().mul_(256 / 255).sub_(1 / 255)
    light = light.lerp_(torch.ones_like(light[:1, :1, :1]), sent(drawn(_STRAY_LIGHT))).unflatten(2, images.shape[1:3])
    light = light.lerp_(_blurred(light), sent(-drawn(_SHARPENING))[..., None])
    grain = sent(rng.standard_normal(light.shape[1:]))  # one pattern for the batch: drawing it is the slow part
    light.addcmul_(grain, sent(drawn(_NOISE))[..., None])
    return light.clamp_(0, 1).permute(0, 2, 3, 1).contiguous()


def _blurred(images: Tensor) -> Tensor:
    """Blur images of (batch, channels, height, width) with the kernel 1 2 1 each way."""
    padded = functional.pad(images, (1, 1, 1, 1), mode="replicate")
    rows = padded[..., :-2] + padded[..., 2:] + 2 * padded[..., 1:-1]
    return (rows[..., :-2, :] + rows[..., 2:, :] + 2 * rows[..., 1:-1, :]) / 16
