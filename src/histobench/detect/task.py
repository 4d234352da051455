"""What the training loop needs of a detector: augmented crops, mined hard negatives, the loss and validation."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from PIL import Image, ImageFilter
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import Dataset

from histobench.detect.config import DetectorConfig
from histobench.detect.data import IGNORED, DetectionData
from histobench.detect.inference import Stages, Tile, as_detections, as_table, in_tile, in_tiles, suppressed
from histobench.detect.model import Detector, retina_loss
from histobench.detect.pictures import Picture
from histobench.detect.threshold import best_threshold, box_ap
from histobench.errors import InputError
from histobench.files.atomic import writing
from histobench.images.regions import Region
from histobench.labels.model import HARD_NEGATIVE, LabelSet
from histobench.models.devices import World, full_precision
from histobench.models.seeding import Use, generator
from histobench.stats.intervals import Floats
from histobench.stats.matching import nearest_distance
from histobench.training.augment import jitter_stains
from histobench.training.colours import jitter_scanner
from histobench.training.loading import load_batches

_PER_TILE = 25
_SCANNER_SCALE = 0.12  # the logarithm of how much larger one lab's cells may look than another's
_VALIDATION_BATCHES = 4
_WINDOWS_AT_CELLS = 0.4
_OFF_CENTRE, _AT_CENTRE, _NEAR_CENTRE = 0.14, 0.25, 0.6  # in boxes: how far a window is moved, and a cell may lie


class Sites:
    """The places where crops can be centred: cells, hard negatives and any tissue.

    Cells and hard negatives are rows of the image's index, and x and y in the model's pixels. Each of `cells_on` has
    rows of x, y and the index of the class.
    """

    def __init__(
        self,
        labels: LabelSet,
        classes: str | Sequence[str],
        pictures: Mapping[str, Picture],
        regions: Mapping[str, Region] | None = None,
    ) -> None:
        self.pictures = [pictures[name] for name in labels.images.index]
        self._regions = [(regions or {}).get(name) for name in labels.images.index]
        image, names = labels.image_index, labels.points["label"]
        scale = np.array([picture.scale for picture in self.pictures]).reshape(-1, 2)
        of_class = pd.Index([classes] if isinstance(classes, str) else classes).get_indexer(names)
        places, own = np.column_stack([image, labels.xy / scale[image], of_class]), of_class >= 0
        self.cells, self.labelled_negatives = places[own], places[names == HARD_NEGATIVE]
        self.cells_on, self._ignored_on = (
            [rows[rows[:, 0] == index, 1:] for index in range(len(self.pictures))]
            for rows in (self.cells, places[names == IGNORED, :3])
        )
        case = pd.factorize(labels.images["case"])[0][image[own]]
        self._cells_in_case = np.bincount(case)[case]
        in_class = np.bincount(of_class[own])[of_class[own]]
        self._for_rarity = np.sqrt(in_class.max(initial=1) / in_class)
        self.mined = np.empty((0, 4))  # with a score
        self._tissue = [np.flatnonzero(picture.tissue.mask).astype(np.int32) for picture in self.pictures]

    def is_labelled(self, index: int, xy: Floats, reach_px: float) -> NDArray[np.bool_]:
        """Which of these places on an image lie in its region, and beyond the reach of every ignored cell."""
        region, ignored = self._regions[index], self._ignored_on[index]
        labelled = np.ones(len(xy), bool) if region is None else region.holds(xy * self.pictures[index].scale)
        if len(ignored) and len(xy):
            near = ((ignored > xy.min(axis=0) - reach_px) & (ignored < xy.max(axis=0) + reach_px)).all(axis=1)
            labelled &= np.isinf(nearest_distance(xy, ignored[near], reach_px))
        return labelled

    def draw(self, rng: np.random.Generator, config: DetectorConfig) -> tuple[int, Floats]:
        """Draw a crop's centre at random, and return it after its image's index.

        Hard negatives are labelled or mined ones, half each. If there are none, the crop is taken anywhere on tissue.
        """
        chance, n_labelled = rng.random(), len(self.labelled_negatives)
        if chance < config.at_cell:
            weights = self._cells_in_case ** -float(config.case_balance) * self._for_rarity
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


def _rotation(angle: float) -> Floats:
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def draw_turn(rng: np.random.Generator, config: DetectorConfig) -> tuple[Floats, float]:
    """Draw a turn, flip and zoom. Return the matrix that takes a step in the crop to one in the image, and the zoom.

    That zoom leaves out `shrink` and `stretch`, so that a cell's box still fits the anchors.
    """
    zoom, angle = np.exp(rng.uniform(*np.log(config.zoom))), np.radians(rng.uniform(-1, 1) * config.rotation_degrees)
    if config.scanner_jitter:
        zoom *= np.exp(config.scanner_jitter * rng.uniform(-_SCANNER_SCALE, _SCANNER_SCALE))
    turn = _rotation(angle) * rng.choice([-1, 1], 2) / zoom
    if config.shrink:
        turn /= (1 - config.shrink) ** rng.random()
    if config.stretch:
        along, longer = _rotation(rng.uniform(0, np.pi)), (1 + config.stretch) ** rng.random()
        turn = turn @ along @ np.diag([longer, 1 / longer]) @ along.T
    return turn, zoom


def crop(
    picture: Picture,
    centre: Floats,
    cells: Floats,
    rng: np.random.Generator,
    config: DetectorConfig,
    turn: tuple[Floats, float] | None = None,
) -> tuple[NDArray, Floats]:
    """Cut a turned, flipped and zoomed crop, and return it with the boxes of the cells that reach into it.

    The columns of `cells` after x and y follow those of the boxes. By default, `turn` is drawn at random.
    """
    (to_source, zoom), half = turn or draw_turn(rng, config), config.crop_px / 2
    reach = int(half * np.abs(to_source).sum(axis=1).max()) + 4
    corner = np.floor(centre).astype(int) - reach
    source = Image.fromarray(picture.region(int(corner[0]), int(corner[1]), 2 * reach, 2 * reach))
    matrix = np.column_stack([to_source, centre - corner - to_source @ (half, half)])
    image = source.transform(
        (config.crop_px,) * 2, Image.Transform.AFFINE, matrix.ravel().tolist(), Image.Resampling.BICUBIC
    )
    if config.blur_px and rng.random() < 0.3:
        image = image.filter(ImageFilter.GaussianBlur(rng.uniform(0, config.blur_px)))
    at, side = (cells[:, :2] - centre) @ np.linalg.inv(to_source).T, config.box_px * zoom
    boxes = np.column_stack([at + half, np.full((len(at), 2), side), cells[:, 2:]])
    return np.asarray(image), boxes[(np.abs(at) < half + side / 2).all(axis=1)]


Batch = tuple[Tensor, ...]
"""Crops, their cells' boxes and classes, and which positions of each crop's grid of anchors are labelled.

For a second stage, its windows follow, and for each 1 if a cell is at the centre, 0 if none is, or else -1.
"""


@dataclass
class Crops(Dataset[Batch]):
    """Batches of random crops. Each depends only on `position` (seed, epoch, process rank) and its step."""

    sites: Sites
    config: DetectorConfig
    batch_size: int
    position: tuple[int, int, int]

    def __getitem__(self, step: int) -> Batch:
        seed, epoch, rank = self.position
        rng = generator(seed, Use.TRANSFORM, epoch, step, rank)
        places = [self.sites.draw(rng, self.config) for _ in range(self.batch_size)]
        crops = [self._crop(index, centre, rng) for index, centre in places]
        if self.config.glass:  # in every batch, so that batch norm sees the same share of it in each
            shade = (rng.uniform(215, 250) + rng.uniform(-5, 5, 3)).astype(np.uint8)
            grid = np.arange(len(crops)).reshape(_mosaic_rows(len(crops)), -1)
            block = np.roll(grid, rng.integers(len(crops), size=2), (0, 1))[:2, :2].ravel()
            for index in block[: self._glass_crops(step)]:
                crops[index] = np.full_like(crops[index][0], shade), np.empty((0, 5)), np.ones_like(crops[index][2])
        pixels, cells, labelled = zip(*crops, strict=True)
        boxes = np.zeros((len(crops), max(1, *map(len, cells)), 5), np.float32)
        for row, of_crop in enumerate(cells):
            boxes[row, : len(of_crop)] = of_crop
        return torch.from_numpy(np.stack(pixels)), torch.from_numpy(boxes), torch.from_numpy(np.stack(labelled))

    def _crop(self, index: int, centre: Floats, rng: np.random.Generator) -> tuple[NDArray, Floats, NDArray]:
        sites, config = self.sites, self.config
        turn, n = draw_turn(rng, config), config.crop_px // config.stride
        anchors = (np.indices((n, n))[::-1].reshape(2, -1).T + 0.5) * config.stride - config.crop_px / 2
        labelled = sites.is_labelled(index, centre + anchors @ turn[0].T, config.box_px).reshape(n, n)
        return *crop(sites.pictures[index], centre, sites.cells_on[index], rng, config, turn), labelled

    def _glass_crops(self, step: int) -> int:
        """Return how many of this process's crops are replaced by empty glass in this step.

        Glass is an eighth of the whole batch and at most four crops, which the processes take in turn. Of batches under
        eight crops, only some have one.
        """
        whole, rank = min(self.config.batch_size, 32), self.position[2]
        number = whole // 8 or (step + 1) * whole // 8 - step * whole // 8
        processes = max(1, self.config.batch_size // self.batch_size)
        return len(range((rank + step) % processes, number, processes))


class CropsAndWindows(Crops):
    """Each batch also has as many windows for the second stage, centred on cells and on hard negatives."""

    def __getitem__(self, step: int) -> Batch:
        seed, epoch, rank = self.position
        rng, box_px = generator(seed, Use.TRANSFORM, epoch, step, rank, 2), self.config.box_px
        shares = {"at_cell": _WINDOWS_AT_CELLS, "at_hard_negative": 1 - _WINDOWS_AT_CELLS}
        sizes = {"crop_px": self.config.window_px, "jitter_px": _OFF_CENTRE * box_px}
        config, windows, answers = self.config.model_copy(update=shares | sizes), [], []
        for _ in range(self.batch_size):
            index, centre = self.sites.draw(rng, config)
            cells = self.sites.cells_on[index]
            windows.append(crop(self.sites.pictures[index], centre, cells[:0], rng, config)[0])
            away = np.linalg.norm(cells[:, :2] - centre, axis=1).min(initial=np.inf) / box_px
            is_empty = away > _NEAR_CENTRE and self.sites.is_labelled(index, centre[None], box_px)[0]
            answers.append(1.0 if away < _AT_CENTRE else 0.0 if is_empty else -1.0)
        return *super().__getitem__(step), torch.from_numpy(np.stack(windows)), torch.tensor(answers)


def _mosaic_rows(n: int) -> int:
    return max(divisor for divisor in range(1, math.isqrt(n) + 1) if n % divisor == 0)


def _side_by_side(crops: Tensor) -> Tensor:
    rows = _mosaic_rows(len(crops))
    return crops.unflatten(0, (rows, -1)).transpose(1, 2).reshape(1, rows * crops.shape[1], -1, *crops.shape[3:])


def mosaic(images: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Lay a batch's crops side by side. In a small crop alone, every anchor would see the zero padding."""
    n, side = images.shape[:2]
    rows = _mosaic_rows(n)
    index = torch.arange(n, device=boxes.device)
    corner = torch.stack([index % (n // rows), index // (n // rows)], dim=1)[:, None] * side
    inside = ((boxes[..., :2] >= 0) & (boxes[..., :2] < side)).all(dim=-1, keepdim=True)
    moved = torch.cat([boxes[..., :2] + corner, boxes[..., 2:] * inside], dim=-1)
    return _side_by_side(images), moved.flatten(0, 1)[None]


def _tiles_of(pictures: Sequence[Picture], config: DetectorConfig) -> list[tuple[int, tuple[int, int]]]:
    return [(index, corner) for index, picture in enumerate(pictures) for corner in picture.tiles(config.tile_px)]


def mine(model: Detector, sites: Sites, round_number: int) -> Floats:
    """Find hard negatives: the first stage's detections that are far from any labelled cell.

    Returns rows of the image's index, x, y and score. Each round takes the next tiles of one shuffled order.
    """
    config = model.config
    tiles = _tiles_of(sites.pictures, config)
    order = np.roll(generator(config.seed, Use.ORDER).permutation(len(tiles)), -round_number * config.mine_tiles)
    rows = [np.empty((0, 4))]
    with full_precision():
        for index, corner in (tiles[chosen] for chosen in order[: config.mine_tiles]):
            picture = sites.pictures[index]
            tile = Tile.read(picture, config, corner)
            found = suppressed(model, picture, [in_tile(model.eval(), picture, tile, 1, Stages(model, None))])
            far = np.isinf(nearest_distance(found[:, :2], sites.cells_on[index][:, :2], config.box_px))
            false = found[far & sites.is_labelled(index, found[:, :2], config.box_px), :3][:_PER_TILE]
            rows.append(np.column_stack([np.full(len(false), index), false]))
    return np.concatenate(rows)


def _window_loss(logits: Tensor, answers: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, answers.clamp(min=0), weight=(answers >= 0).float())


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
        self._crops = CropsAndWindows if config.second_stage else Crops
        self.sites, self.val_sites = (
            Sites(data.split(split), data.classes, pictures, data.regions) for split in ("train", "val")
        )

    def batches(self, epoch: int, first_step: int) -> Iterator[Batch]:
        config, world = self.config, self.world
        if config.mine_tiles and epoch:
            self.sites.mined = world.on_main(partial(self._mined, epoch, anew=first_step == 0))
            self.set_training()
        crops = self._crops(self.sites, config, config.batch_size // world.size, (config.seed, epoch, world.rank))
        steps = range(first_step, self.steps_per_epoch)
        for step, batch in zip(steps, load_batches(crops, steps, config, world.device), strict=True):
            rng = generator(config.seed, Use.AUGMENTATION, epoch, step, world.rank)
            yield tuple(self._recoloured(part, rng) if part.dtype == torch.uint8 else part for part in batch)

    def _recoloured(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        config = self.config
        if config.stain_scale or config.stain_shift:
            images = jitter_stains(images, rng, scale=config.stain_scale, shift=config.stain_shift)
        return jitter_scanner(images, rng, config.scanner_jitter) if config.scanner_jitter else images

    def _mined(self, epoch: int, *, anew: bool) -> Floats:
        if anew:
            with writing(self.scratch / f"{epoch}.npy") as file:
                np.save(file, mine(self.detector, self.sites, epoch - 1))
        return np.concatenate([np.load(self.scratch / f"{earlier}.npy") for earlier in range(1, epoch + 1)])

    def set_training(self) -> None:
        self.model.train()

    def loss(self, model: nn.Module, batch: Batch) -> Tensor:
        images, boxes, labelled = (*mosaic(*batch[:2]), _side_by_side(batch[2])) if self.config.mosaic else batch[:3]
        logits, offsets, *rest = model(images, *batch[3:4])
        with torch.autocast(logits.device.type, enabled=False):
            again = _window_loss(rest.pop(), batch[4]) if self.config.second_stage else 0
            return retina_loss(logits, offsets, boxes, self.config, *rest, labelled=labelled) + again

    def validate(self, model: Any) -> dict[str, float]:
        return self.world.on_main(partial(self._validate, model.eval()))

    def _validate(self, model: Detector) -> dict[str, float]:
        """Return the validation loss, F1 and average precision.

        The loss is of the same crops in each epoch. F1 is at the best threshold for these images, whatever the class.
        """
        config = self.config
        crops = self._crops(self.val_sites, config, config.batch_size, (0, 0, 0))
        with full_precision():
            batches = load_batches(crops, range(_VALIDATION_BATCHES), config, self.world.device)
            loss = float(np.mean([self.loss(model, batch).item() for batch in batches]))
        if not np.isfinite(loss):
            return {"loss": loss}
        cells, tiles = self._to_validate
        tables = {
            name: as_table(model, self.pictures[name], in_tiles(model, self.pictures[name], corners, views=1))
            for name, corners in tiles.items()
        }
        found = self.data.scorable(as_detections(tables, cells.images, self.data.label), config.distance)
        side_px = config.box_px * float(np.median([picture.downsample for picture in self.val_sites.pictures]))
        return {"loss": loss, "f1": best_threshold(found, cells, config)[1], "map": box_ap(found, cells, side_px)}

    @cached_property
    def _to_validate(self) -> tuple[LabelSet, dict[str, list[tuple[int, int]]]]:
        """The cells and each image's tiles that every epoch is judged on.

        If there are more than `val_tiles`, that many are drawn, from those with a cell first.
        """
        config, cells, sites = self.config, self.data.cells("val"), self.val_sites
        tiles = _tiles_of(sites.pictures, config)
        if 0 < config.val_tiles < len(tiles):
            corners = (sites.cells[:, 1:3] // config.tile_px * config.tile_px).astype(int).tolist()
            homes = [(index, (x, y)) for index, (x, y) in zip(cells.image_index.tolist(), corners, strict=True)]
            shuffled, with_cells = [tiles[n] for n in generator(0, Use.ORDER).permutation(len(tiles))], set(homes)
            tiles = sorted(shuffled, key=lambda tile: tile not in with_cells)[: config.val_tiles]
            cells = cells.select([home in tiles for home in homes])
        return cells, {name: [at for of, at in tiles if of == index] for index, name in enumerate(cells.images.index)}
