"""A recipe's augmentation: timm's transforms per patch where it asks for them, the rest per batch."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from timm.data import create_transform
from torch import Tensor

from histobench.classify.config import FinetuneConfig
from histobench.errors import InputError
from histobench.training.augment import draw_views, jitter_stains, orient_each
from histobench.training.preprocessing import Preprocessing


class Augmentation:
    def __init__(self, config: FinetuneConfig, preprocessing: Preprocessing) -> None:
        self.config = config
        self._resize = replace(preprocessing, crop_pct=1.0)
        self.timm_transform = None
        if not config.no_aug and (config.scale or config.ratio != (1, 1) or config.aa or config.color_jitter):
            own = config.train_interpolation == "auto"
            try:
                self.timm_transform = create_transform(
                    preprocessing.size_px,
                    is_training=True,
                    scale=config.scale or (1.0, 1.0),
                    ratio=config.ratio,
                    hflip=config.hflip,
                    vflip=config.vflip,
                    color_jitter=config.color_jitter,
                    auto_augment=config.aa,
                    interpolation=preprocessing.interpolation if own else config.train_interpolation,
                    mean=preprocessing.mean,
                    normalize=False,
                )
            except (AssertionError, ValueError, KeyError) as error:
                raise InputError(f"aa {config.aa} is not a timm policy, such as rand-m9-mstd0.5.") from error

    def per_patch(self, patch: NDArray[np.uint8]) -> NDArray[np.uint8]:
        if self.timm_transform is None:
            return self._resize.fit(patch)
        return self.timm_transform(Image.fromarray(patch)).permute(1, 2, 0).numpy()

    def per_batch(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        config = self.config
        if config.no_aug:
            return images
        hflip, vflip = (config.hflip, config.vflip) if self.timm_transform is None else (0, 0)
        if hflip or vflip or config.turns:
            images = orient_each(images, draw_views(rng, len(images), hflip=hflip, vflip=vflip, turns=config.turns))
        if config.stain_scale or config.stain_shift:
            images = jitter_stains(images, rng, scale=config.stain_scale, shift=config.stain_shift)
        return images
