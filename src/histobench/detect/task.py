"""Cell detection as a task for the training loop."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from histobench.detect.anchors import retina_loss
from histobench.detect.data import DetectionData
from histobench.detect.inference import in_images
from histobench.detect.mining import mine
from histobench.detect.network import Detector
from histobench.detect.pictures import Picture
from histobench.detect.sampling import Crops, Sites, mosaic
from histobench.detect.threshold import best_threshold, box_ap
from histobench.errors import InputError
from histobench.files.atomic import writing
from histobench.stats.intervals import Floats
from histobench.training.augment import jitter_stains
from histobench.training.devices import World, full_precision
from histobench.training.loading import load_batches
from histobench.training.seeding import Use, generator

_VALIDATION_BATCHES = 4


class DetectionTask:
    """Mined negatives are kept in `scratch`, a file for each epoch, so that a resumed run has the same ones."""

    def __init__(
        self, detector: Detector, data: DetectionData, pictures: Mapping[str, Picture], scratch: Path, world: World
    ) -> None:
        self.detector, self.data, self.pictures, self.scratch, self.world = detector, data, pictures, scratch, world
        self.model: nn.Module = detector
        self.config = config = detector.config
        if config.batch_size % world.size:
            raise InputError(f"batch_size must be a multiple of the {world.size} processes.")
        self.steps_per_epoch = config.crops_per_epoch // config.batch_size
        self.sites, self.val_sites = (Sites(data.split(split), data.label, pictures) for split in ("train", "val"))

    def batches(self, epoch: int, first_step: int) -> Iterator[tuple[Tensor, Tensor]]:
        config, world = self.config, self.world
        if config.mine_tiles and epoch:
            self.sites.mined = world.on_main(partial(self._mined, epoch, anew=first_step == 0))
            self.set_training()
        crops = Crops(self.sites, config, config.batch_size // world.size, (config.seed, epoch, world.rank))
        steps = range(first_step, self.steps_per_epoch)
        for step, (images, boxes) in zip(steps, load_batches(crops, steps, config, world.device), strict=True):
            if config.stain_scale or config.stain_shift:
                rng = generator(config.seed, Use.AUGMENTATION, epoch, step, world.rank)
                images = jitter_stains(images, rng, scale=config.stain_scale, shift=config.stain_shift)
            yield images, boxes

    def _mined(self, epoch: int, *, anew: bool) -> Floats:
        if anew:
            with writing(self.scratch / f"{epoch}.npy") as file:
                np.save(file, mine(self.detector, self.sites, epoch - 1))
        return np.concatenate([np.load(self.scratch / f"{earlier}.npy") for earlier in range(1, epoch + 1)])

    def set_training(self) -> None:
        self.model.train()

    def loss(self, model: nn.Module, batch: tuple[Tensor, Tensor]) -> Tensor:
        images, boxes = mosaic(*batch) if self.config.mosaic else batch
        logits, offsets = model(images)
        with torch.autocast(logits.device.type, enabled=False):
            return retina_loss(logits, offsets, boxes, self.config)

    def validate(self, model: Any) -> dict[str, float]:
        return self.world.on_main(partial(self._validate, model.eval()))

    def _validate(self, model: Detector) -> dict[str, float]:
        """The loss is of the same crops in each epoch. F1 is at the best threshold for these images."""
        config, cells = self.config, self.data.cells("val")
        crops = Crops(self.val_sites, config, config.batch_size, (0, 0, 0))
        with full_precision():
            batches = load_batches(crops, range(_VALIDATION_BATCHES), config, self.world.device)
            loss = float(np.mean([self.loss(model, batch).item() for batch in batches]))
        if not np.isfinite(loss):
            return {"loss": loss}
        found = in_images(model, self.pictures, cells.images, self.data.label, views=1)
        side_px = config.box_px * float(np.median([picture.downsample for picture in self.val_sites.pictures]))
        return {"loss": loss, "f1": best_threshold(found, cells, config)[1], "map": box_ap(found, cells, side_px)}
