"""What the training loop needs of a classifier: augmented batches of patches, the loss and validation."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from timm.data import Mixup, create_transform
from timm.data.random_erasing import RandomErasing
from torch import Tensor, nn
from torch.nn import functional

from histobench.classify.balance import balanced_sample, class_weights
from histobench.classify.config import FinetuneConfig
from histobench.classify.data import AuditedData
from histobench.classify.inference import Batches, outputs
from histobench.classify.model import Classifier
from histobench.datasets.pixels import Pixels
from histobench.errors import InputError
from histobench.models.devices import World, send
from histobench.models.preprocessing import Preprocessing
from histobench.models.seeding import Use, generator
from histobench.progress import progress
from histobench.stats.classification import point_metrics, softmax
from histobench.training.augment import draw_views, jitter_stains, orient_each, warp
from histobench.training.loading import load_batches

_SHARE_OF_FREE_MEMORY = 0.5
_CHUNK_BYTES = 8 * 1024**2


class Augmentation:
    """The augmentation for training: timm's transforms patch by patch, and ours on whole batches."""

    def __init__(self, config: FinetuneConfig, preprocessing: Preprocessing) -> None:
        self.config = config
        self._resize = replace(preprocessing, crop_pct=1.0)
        warping = {"degrees": config.rotation_degrees, "zoom": config.zoom, "translate": config.translate}
        self._warping: dict[str, Any] = {k: v for k, v in warping.items() if v not in ("auto", 0, (1, 1))}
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
        if self._warping:
            images = warp(images, rng, **self._warping)
        return images


def spare_bytes(device: torch.device) -> float:
    """Return how much GPU memory may be used to hold the training patches.

    Call it after a training step, when the model has taken what it needs. On other devices it is 0: a CPU reads the
    memory-mapped cache directly.
    """
    return _SHARE_OF_FREE_MEMORY * torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0


class Resident:
    """Training patches that stay in the device's memory, as the setting `resident` asks.

    These are the patches of `rows`, which must ascend. Each is resized once to `config.img_size`.
    """

    def __init__(
        self, pixels: Pixels, rows: NDArray, fit: Callable[..., NDArray], config: FinetuneConfig, device: torch.device
    ) -> None:
        self._rows, size_px = rows, int(config.img_size)
        self._patches = torch.empty((len(rows), size_px, size_px, 3), dtype=torch.uint8, device=device)
        size = max(1, _CHUNK_BYTES // self._patches[0].numel())
        chunks = [rows[start : start + size] for start in range(0, len(rows), size)]
        loaded = load_batches(Batches(pixels, chunks, fit), range(len(chunks)), config, device)
        with progress(what="Loading", unit="patches", total=len(rows)) as bar:
            for place, images in zip(self._patches.split(size), loaded, strict=True):
                place.copy_(images)
                bar.update(len(images))

    def batches(self, rows: NDArray) -> Iterator[Tensor]:
        """Yield the batch of each step. `rows` has the shape (steps, batch size)."""
        places = send(np.searchsorted(self._rows, rows), self._patches.device)
        return (self._patches.index_select(0, places[step]) for step in range(len(rows)))


class ClassificationTask:
    """The batches, loss and validation of a classifier, for the training loop.

    `batch_size` is the whole batch, shared among the processes, so a recipe means the same with any number of them.
    """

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
        self._weights = class_weights(self.labels[self.rows], len(classifier.classes))
        self._has_stepped = False

    def batches(self, epoch: int, first_step: int) -> Iterator[tuple[Tensor, Tensor]]:
        seed, rank = self.config.seed, self.world.rank
        rng = generator(seed, Use.ORDER, epoch)
        sampled = self.config.balance == "sampling"
        order = rng.permutation(balanced_sample(self.rows, self.labels[self.rows], rng) if sampled else self.rows)
        rows = order[: self.steps_per_epoch * self.batch_size].reshape(self.steps_per_epoch, self.world.size, -1)[
            :, rank
        ]
        labels = send(self.labels[rows], self.world.device)
        steps = range(first_step, self.steps_per_epoch)
        for step, images in zip(steps, self._patches(rows, epoch, steps), strict=True):
            augmented = self.augmentation.per_batch(images, generator(seed, Use.AUGMENTATION, epoch, step, rank))
            yield self.classifier.as_input(augmented), labels[step]

    def _patches(self, rows: NDArray, epoch: int, steps: range) -> Iterator[Tensor]:
        """Yield each step's patches on the device.

        The first batch always comes from main memory: only after a step is it known how much room the model leaves.
        """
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
        """The training patches held on the device, or None if they are loaded batch by batch."""
        config, device, size_px = self.config, self.world.device, self.classifier.preprocessing.size_px
        if config.resident == "never" or self.augmentation.timm_transform is not None:
            return None
        if config.resident == "auto" and len(self.rows) * size_px**2 * 3 > spare_bytes(device):
            return None
        return Resident(self.data.pixels, self.rows, self.augmentation.per_patch, config, device)

    def set_training(self) -> None:
        self.model.train()
        if self.config.freeze_encoder or self.config.lora_rank:
            for layer in self.model.modules():
                if getattr(layer, "track_running_stats", False):
                    layer.eval()

    def loss(self, model: nn.Module, batch: tuple[Tensor, Tensor]) -> Tensor:
        images, targets = batch
        if self.erase.probability:
            images = self.erase(images)
        if self.mix:
            images, targets = self.mix(images, targets)
        if self.config.balance != "weights":
            return functional.cross_entropy(model(images), targets, label_smoothing=self.config.smoothing)
        weights = send(self._weights.astype(np.float32), images.device)
        losses = functional.cross_entropy(
            model(images), targets, label_smoothing=self.config.smoothing, reduction="none"
        )
        return (losses * (targets @ weights if self.mix else weights[targets])).mean()

    def validate(self, model: nn.Module) -> dict[str, float]:
        rows = self.data.patches.indices("val")
        logits = outputs(self.classifier, self.data.pixels, rows, self.world, module=model, views=1, what="Validating")
        weights = None if self.config.balance == "none" else torch.from_numpy(self._weights).float()
        loss = functional.cross_entropy(torch.from_numpy(logits), torch.from_numpy(self.labels[rows]), weights).item()
        if not np.isfinite(loss):
            return {"loss": loss}
        metrics = point_metrics(self.labels[rows], softmax(logits))
        return {"loss": loss} | {name: metrics[name] for name in ("auroc", "f1", "accuracy")}
