"""Whether a converted network still gives the original's results."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from histobench.errors import CheckFailed

TOLERANCE = 1e-3


def trial_images(n: int, height: int, width: int) -> Tensor:
    """Synthetic blotches in the colours of H&E, as uint8 of shape (n, height, width, 3)."""
    rng = np.random.default_rng([n, height, width])
    pink, purple = np.array([235, 160, 200]), np.array([80, 40, 130])
    blotches = [Image.fromarray(rng.random((height // 6 + 1, width // 6 + 1), np.float32)) for _ in range(n)]
    blue = np.stack([np.asarray(image.resize((width, height), Image.Resampling.BILINEAR)) for image in blotches])
    colours = pink + (purple - pink) * (blue * rng.uniform(0.3, 1, (n, 1, 1)))[..., None]
    return torch.from_numpy(rng.normal(colours, 6).clip(0, 255).astype(np.uint8))


def difference(original: Sequence[Tensor], converted: Sequence[Tensor]) -> float:
    """The largest over the outputs, as a share of the output's largest value where that is above 1."""
    if [part.shape for part in original] != [part.shape for part in converted]:
        raise CheckFailed("The converted model gives results of another shape than the original.")
    gaps = [(a - b).abs().max() / a.abs().max().clamp(min=1) for a, b in zip(original, converted, strict=True)]
    largest = torch.stack(gaps).max().item()
    if not largest <= TOLERANCE:
        raise CheckFailed(
            f"The converted model differs from the original by {largest:.2g}, and {TOLERANCE:g} is allowed."
        )
    return largest
