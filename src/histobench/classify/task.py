"""Patch classification as a task for the training loop."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from timm.data import Mixup
from timm.data.random_erasing import RandomErasing
from torch import Tensor, nn
from torch.nn import functional

from histobench.classify.augmentation import Augmentation
from histobench.classify.config import FinetuneConfig
from histobench.classify.data import AuditedData
from histobench.classify.inference import outputs
from histobench.classify.loading import Batches
from histobench.classify.model import Classifier
from histobench.classify.resident import Resident, spare_bytes
from histobench.errors import InputError
from histobench.stats.classification import point_metrics, softmax
from histobench.training.devices import World
from histobench.training.loading import load_batches, send
from histobench.training.seeding import Use, generator


class ClassificationTask:
    """`batch_size` is the whole batch, shared among the processes, so a recipe means the same on any number."""

    def __init__(self, classifier: Classifier, config: FinetuneConfig, data: AuditedData, world: World) -> None:
        self.classifier, self.config, self.data, self.world = classifier, config, data, world
        self.model = classifier.module
        self.rows, self.labels = data.train_rows(config), data.patches.label_indices()
        self.augmentation = Augmentation(config, classifier.preprocessing)
        if config.resident == "always" and self.augmentation.timm_transform is not None:
            raise InputError("resident cannot be always: scale, ratio, aa and color_jitter work patch by patch.")
        self.erase = RandomErasing(0 if config.no_aug else config.reprob, mode=config.remode, device=str(world.device))
        self.mix = None
        if (config.mixup or config.cutmix) and not config.no_aug:
            self.mix = Mixup(config.mixup, config.cutmix, label_smoothing=0, num_classes=len(classifier.classes))
        multiple = world.size * (2 if self.mix else 1)
        if config.batch_size % multiple:
            raise InputError(f"batch_size must be a multiple of {multiple}, for the processes or for mixup's pairs.")
        self.batch_size = min(config.batch_size, len(self.rows) // multiple * multiple)
        if self.batch_size < 2 * world.size:
            raise InputError("Each process needs at least 2 training patches in a batch.")
        self.steps_per_epoch = len(self.rows) // self.batch_size
        self._has_stepped = False

    def batches(self, epoch: int, first_step: int) -> Iterator[tuple[Tensor, Tensor]]:
        seed, rank = self.config.seed, self.world.rank
        order = generator(seed, Use.ORDER, epoch).permutation(self.rows)
        rows = order[: self.steps_per_epoch * self.batch_size].reshape(self.steps_per_epoch, self.world.size, -1)[
            :, rank
        ]
        labels = send(self.labels[rows], self.world.device)
        steps = range(first_step, self.steps_per_epoch)
        for step, images in zip(steps, self._patches(rows, epoch, steps), strict=True):
            augmented = self.augmentation.per_batch(images, generator(seed, Use.AUGMENTATION, epoch, step, rank))
            yield self.classifier.as_input(augmented), labels[step]

    def _patches(self, rows: NDArray, epoch: int, steps: range) -> Iterator[Tensor]:
        """The first batch comes from the host: only after a step is it known how much room the model leaves."""
        config, world = self.config, self.world
        position = None if self.augmentation.timm_transform is None else (config.seed, epoch, world.rank)
        batches = Batches(self.data.pixels, rows, self.augmentation.per_patch, position)
        if not self._has_stepped:
            yield from load_batches(batches, steps[:1], config, world.device)
            steps, self._has_stepped = steps[1:], True
        if self.resident:
            yield from self.resident.batches(rows[steps.start :])
        else:
            yield from load_batches(batches, steps, config, world.device)

    @cached_property
    def resident(self) -> Resident | None:
        config, device, size_px = self.config, self.world.device, self.classifier.preprocessing.size_px
        if config.resident == "never" or self.augmentation.timm_transform is not None:
            return None
        if config.resident == "auto" and len(self.rows) * size_px**2 * 3 > spare_bytes(device):
            return None
        return Resident(self.data.pixels, self.rows, self.augmentation.per_patch, config, device)

    def set_training(self) -> None:
        self.model.train()
        if self.config.freeze_encoder:
            for layer in self.model.modules():
                if getattr(layer, "track_running_stats", False):
                    layer.eval()

    def loss(self, model: nn.Module, batch: tuple[Tensor, Tensor]) -> Tensor:
        images, targets = batch
        if self.erase.probability:
            images = self.erase(images)
        if self.mix:
            images, targets = self.mix(images, targets)
        return functional.cross_entropy(model(images), targets, label_smoothing=self.config.smoothing)

    def validate(self, model: nn.Module) -> dict[str, float]:
        rows = self.data.patches.indices("val")
        logits = outputs(self.classifier, self.data.pixels, rows, self.world, module=model, views=1, what="Validating")
        loss = functional.cross_entropy(torch.from_numpy(logits), torch.from_numpy(self.labels[rows])).item()
        if not np.isfinite(loss):
            return {"loss": loss}
        metrics = point_metrics(self.labels[rows], softmax(logits))
        return {"loss": loss} | {name: metrics[name] for name in ("auroc", "f1", "accuracy")}
