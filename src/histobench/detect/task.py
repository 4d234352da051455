"""What the training loop needs of a detector: augmented crops, mined hard negatives, the loss and validation."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from PIL import Image, ImageFilter
from torch import Tensor, nn
from torch.utils.data import Dataset

from histobench.detect.config import DetectorConfig
from histobench.detect.data import DetectionData
from histobench.detect.inference import Tile, in_images, in_tile, suppressed
from histobench.detect.model import Detector, retina_loss
from histobench.detect.pictures import Picture
from histobench.detect.threshold import best_threshold, box_ap
from histobench.errors import InputError
from histobench.files.atomic import writing
from histobench.labels.model import LabelSet
from histobench.models.devices import World, full_precision
from histobench.models.seeding import Use, generator
from histobench.stats.intervals import Floats
from histobench.stats.matching import nearest_distance
from histobench.training.augment import jitter_stains
from histobench.training.loading import load_batches

_PER_TILE = 25
_VALIDATION_BATCHES = 4


class Sites:
    """The places where crops can be centred: cells, hard negatives and any tissue.

    Cells and hard negatives are rows of the image's index, and x and y in the model's pixels.
    """

    def __init__(self, labels: LabelSet, label: str, pictures: Mapping[str, Picture]) -> None:
        self.pictures = [pictures[name] for name in labels.images.index]
        image = labels.image_index
        scale = np.array([picture.scale for picture in self.pictures]).reshape(-1, 2)
        places, own = np.column_stack([image, labels.xy / scale[image]]), labels.points["label"] == label
        self.cells, self.labelled_negatives = places[own], places[~own]
        self.cells_on = [self.cells[self.cells[:, 0] == index, 1:] for index in range(len(self.pictures))]
        case = pd.factorize(labels.images["case"])[0][image[own]]
        self._cells_in_case = np.bincount(case)[case]
        self.mined = np.empty((0, 4))  # with a score
        self._tissue = [np.flatnonzero(picture.tissue.mask).astype(np.int32) for picture in self.pictures]

    def draw(self, rng: np.random.Generator, config: DetectorConfig) -> tuple[int, Floats]:
        """Draw a crop's centre at random, and return it after its image's index.

        Hard negatives are labelled or mined ones, half each. If there are none, the crop is taken anywhere on tissue.
        """
        chance, n_labelled = rng.random(), len(self.labelled_negatives)
        if chance < config.at_cell:
            weights = self._cells_in_case ** -float(config.case_balance)
            place = rng.choice(self.cells, p=weights / weights.sum())
        elif chance >= config.at_cell + config.at_hard_negative or not n_labelled + len(self.mined):
            return self._anywhere(rng)
        elif n_labelled and (not len(self.mined) or rng.random() < 0.5):
            place = rng.choice(self.labelled_negatives)
        else:
            place = rng.choice(self.mined, p=self.mined[:, 3] / self.mined[:, 3].sum())
        return int(place[0]), place[1:3] + rng.uniform(-config.jitter_px, config.jitter_px, 2)

    def _anywhere(self, rng: np.random.Generator) -> tuple[int, Floats]:
        index = int(rng.integers(len(self.pictures)))
        tissue, stained = self.pictures[index].tissue, self._tissue[index]
        row, column = divmod(int(rng.choice(stained)) if len(stained) else 0, tissue.mask.shape[1])
        return index, (np.array([column, row]) + rng.random(2)) * tissue.downsample


def crop(
    picture: Picture, centre: Floats, cells: Floats, rng: np.random.Generator, config: DetectorConfig
) -> tuple[NDArray, Floats]:
    """Cut a randomly turned, flipped and zoomed crop, and return it with the boxes of the cells that reach into it."""
    zoom, angle = np.exp(rng.uniform(*np.log(config.zoom))), np.radians(rng.uniform(-1, 1) * config.rotation_degrees)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    to_source, half = turn * rng.choice([-1, 1], 2) / zoom, config.crop_px / 2
    reach = int(half * np.abs(to_source).sum(axis=1).max()) + 4
    corner = np.floor(centre).astype(int) - reach
    source = Image.fromarray(picture.region(int(corner[0]), int(corner[1]), 2 * reach, 2 * reach))
    matrix = np.column_stack([to_source, centre - corner - to_source @ (half, half)])
    image = source.transform(
        (config.crop_px,) * 2, Image.Transform.AFFINE, matrix.ravel().tolist(), Image.Resampling.BICUBIC
    )
    if config.blur_px and rng.random() < 0.3:
        image = image.filter(ImageFilter.GaussianBlur(rng.uniform(0, config.blur_px)))
    at, side = (cells - centre) @ np.linalg.inv(to_source).T, config.box_px * zoom
    at = at[(np.abs(at) < half + side / 2).all(axis=1)]
    return np.asarray(image), np.column_stack([at + half, np.full((len(at), 2), side)])


@dataclass
class Crops(Dataset[tuple[Tensor, Tensor]]):
    """Batches of random crops. Each depends only on `position` (seed, epoch, process rank) and its step."""

    sites: Sites
    config: DetectorConfig
    batch_size: int
    position: tuple[int, int, int]

    def __getitem__(self, step: int) -> tuple[Tensor, Tensor]:
        seed, epoch, rank = self.position
        rng, sites = generator(seed, Use.TRANSFORM, epoch, step, rank), self.sites
        places = [sites.draw(rng, self.config) for _ in range(self.batch_size)]
        crops = [crop(sites.pictures[i], centre, sites.cells_on[i], rng, self.config) for i, centre in places]
        if self.config.glass:  # in every batch, so that batch norm sees the same share of it in each
            shade = (rng.uniform(215, 250) + rng.uniform(-5, 5, 3)).astype(np.uint8)
            grid = np.arange(len(crops)).reshape(_mosaic_rows(len(crops)), -1)
            block = np.roll(grid, rng.integers(len(crops), size=2), (0, 1))[:2, :2].ravel()
            for index in block[: self._glass_crops(step)]:
                crops[index] = np.full_like(crops[index][0], shade), np.empty((0, 4))
        boxes = np.zeros((len(crops), max(1, *(len(of) for _, of in crops)), 4), np.float32)
        for row, (_, of) in enumerate(crops):
            boxes[row, : len(of)] = of
        return torch.from_numpy(np.stack([pixels for pixels, _ in crops])), torch.from_numpy(boxes)

    def _glass_crops(self, step: int) -> int:
        """Return how many of this process's crops are replaced by empty glass in this step.

        Glass is an eighth of the whole batch and at most four crops, which the processes take in turn. Of batches under
        eight crops, only some have one.
        """
        whole, rank = min(self.config.batch_size, 32), self.position[2]
        number = whole // 8 or (step + 1) * whole // 8 - step * whole // 8
        processes = max(1, self.config.batch_size // self.batch_size)
        return len(range((rank + step) % processes, number, processes))


def _mosaic_rows(n: int) -> int:
    return max(divisor for divisor in range(1, math.isqrt(n) + 1) if n % divisor == 0)


def mosaic(images: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Lay a batch's crops side by side. In a small crop alone, every anchor would see the zero padding."""
    n, side = images.shape[:2]
    rows = _mosaic_rows(n)
    index = torch.arange(n, device=boxes.device)
    corner = torch.stack([index % (n // rows), index // (n // rows)], dim=1)[:, None] * side
    inside = ((boxes[..., :2] >= 0) & (boxes[..., :2] < side)).all(dim=-1, keepdim=True)
    moved = torch.cat([boxes[..., :2] + corner, boxes[..., 2:] * inside], dim=-1)
    return images.unflatten(0, (rows, -1)).transpose(1, 2).reshape(1, rows * side, -1, 3), moved.reshape(1, -1, 4)


def mine(model: Detector, sites: Sites, round_number: int) -> Floats:
    """Find hard negatives: the model's detections that are far from any labelled cell.

    Returns rows of the image's index, x, y and score. Each round takes the next tiles of one shuffled order.
    """
    config = model.config
    tiles = [
        (index, corner) for index, picture in enumerate(sites.pictures) for corner in picture.tiles(config.tile_px)
    ]
    order = np.roll(generator(config.seed, Use.ORDER).permutation(len(tiles)), -round_number * config.mine_tiles)
    rows = [np.empty((0, 4))]
    with full_precision():
        for index, corner in (tiles[chosen] for chosen in order[: config.mine_tiles]):
            picture = sites.pictures[index]
            found = suppressed(
                model.eval(), picture, [in_tile(model, picture, Tile.read(picture, config, corner), views=1)]
            )
            false = found[np.isinf(nearest_distance(found[:, :2], sites.cells_on[index], config.box_px))][:_PER_TILE]
            rows.append(np.column_stack([np.full(len(false), index), false]))
    return np.concatenate(rows)


class DetectionTask:
    """The batches, loss and validation of a detector, for the training loop.

    Mined negatives are kept in `scratch`, a file for each epoch, so that a resumed run has the same ones.
    """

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
        """Return the validation loss, F1 and average precision.

        The loss is of the same crops in each epoch. F1 is at the best threshold for these images.
        """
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
