"""How a patch becomes a model's input. It is stored with the weights, and used wherever they are."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from timm.data import create_transform
from torch import Tensor

from histobench.models.devices import send


@dataclass(frozen=True)
class Preprocessing:
    """Resize to `size_px / crop_pct`, crop the centre, normalise, and average the logits of `views` views."""

    size_px: int
    crop_pct: float
    crop_mode: str
    interpolation: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    views: int = 1

    @property
    def resize_px(self) -> int:
        """The side before the centre is cropped, as timm rounds it."""
        return int(self.size_px / self.crop_pct)

    @cached_property
    def _resize_and_crop(self) -> Any:
        return create_transform(
            self.size_px,
            crop_pct=self.crop_pct,
            crop_mode=self.crop_mode,
            interpolation=self.interpolation,
            normalize=False,
        )

    def fit(self, patch: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Resize and crop a patch of any size to `size_px` x `size_px` x 3."""
        if self.crop_pct == 1 and patch.shape[:2] == (self.size_px, self.size_px):
            return patch
        return self._resize_and_crop(Image.fromarray(patch)).permute(1, 2, 0).numpy()

    def normalise(self, images: Tensor) -> Tensor:
        """Normalise images of (batch, height, width, 3), as uint8 or from 0 to 1, into (batch, 3, height, width)."""
        values = send(np.array([[self.mean], [self.std]], dtype=np.float32), images.device)
        mean, std = values.repeat(1, images.shape[2], 1)  # a CPU is ten times as fast along a row as along 3 values
        scaled = images / 255 if images.dtype == torch.uint8 else images
        return (scaled - mean).div_(std).permute(0, 3, 1, 2)
