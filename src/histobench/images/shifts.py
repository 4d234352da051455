"""Change a patch as another laboratory or scanner might: in its stain, brightness, focus, compression or scale."""

import io
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

Patch = NDArray[np.uint8]

STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
"""The optical density of haematoxylin, eosin and DAB in each RGB channel (Ruifrok and Johnston 2001)."""
STAINS /= np.linalg.norm(STAINS, axis=1, keepdims=True)
UNMIX = np.linalg.inv(STAINS)


def _as_patch(values: NDArray) -> Patch:
    return values.round().clip(0, 255).astype(np.uint8)


def restain(patch: Patch, factor: float) -> Patch:
    """Multiply the haematoxylin by `factor`, and divide the eosin by it."""
    mixing = UNMIX @ (np.array([[factor], [1 / factor], [1]]) * STAINS)
    return _as_patch(256 * np.exp(np.log((patch + 1.0) / 256) @ mixing) - 1)


def brighten(patch: Patch, factor: float) -> Patch:
    return _as_patch(patch * float(factor))


def blur(patch: Patch, sigma_px: float) -> Patch:
    return _as_patch(ndimage.gaussian_filter(patch.astype(np.float32), (sigma_px, sigma_px, 0)))


def compress(patch: Patch, quality: float) -> Patch:
    file = io.BytesIO()
    Image.fromarray(patch).save(file, format="JPEG", quality=round(quality))
    return np.array(Image.open(file))


def zoom(patch: Patch, factor: float) -> Patch:
    """Magnify about the centre, and keep the size. Below 1, the patch is mirrored at its edges to fill the gap."""
    size = np.array(patch.shape[1::-1])
    margin = max(0, math.ceil(size.max() * (1 / factor - 1) / 2))
    padded = Image.fromarray(np.pad(patch, ((margin, margin), (margin, margin), (0, 0)), mode="symmetric"))
    centre, half = size / 2 + margin, size / factor / 2
    box = np.concatenate([centre - half, centre + half]).clip(0, [*padded.size] * 2)
    return np.array(padded.resize(patch.shape[1::-1], Image.Resampling.LANCZOS, tuple(box.tolist())))


@dataclass(frozen=True)
class Shift:
    """One kind of change: its function, the `amounts` that are tried, and the words for one of them."""

    apply: Callable[[Patch, float], Patch]
    amounts: tuple[float, ...]
    name: str
    words: str


SHIFTS = {
    "stain": Shift(restain, (0.7, 0.85, 1.2, 1.4), "stain", "haematoxylin x {0:g} and eosin / {0:g}"),
    "brightness": Shift(brighten, (0.7, 0.85, 1.15, 1.3), "brightness", "brightness x {:g}"),
    "blur": Shift(blur, (0.5, 1, 2), "blur", "blur of {:g} px"),
    "jpeg": Shift(compress, (70, 40, 15), "JPEG", "JPEG quality {:g}"),
    "scale": Shift(zoom, (0.8, 0.9, 1.1, 1.25), "scale", "scale x {:g}"),
}
