"""Training crops: where they are taken, and how they are turned, zoomed and blurred."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from PIL import Image, ImageFilter
from torch import Tensor
from torch.utils.data import Dataset

from histobench.detect.config import DetectorConfig
from histobench.detect.pictures import Picture
from histobench.labels.model import LabelSet
from histobench.stats.intervals import Floats
from histobench.training.seeding import Use, generator


class Sites:
    """Places on some images, as rows of the image's index, x and y in the model's pixels."""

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
        """Hard negatives are labelled or mined, half each. Where there are none, the crop is taken anywhere."""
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
    """The pixels, and the boxes of the cells that reach into them."""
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
    """Batch `step` depends on `position` (seed, epoch, rank) and the step alone."""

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
        """An eighth of the whole batch and at most four, which the processes take in turn.

        Of batches under eight crops, only some have one.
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
