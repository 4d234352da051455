"""Find the cells of a whole image, tile by tile.

Each tile is read with a margin of context, and keeps only the detections of the anchors inside it. Tiles start on the
network's grid, so the result equals that of one pass over the image wherever the margin covers an anchor's receptive
field.
"""

from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional
from torchvision.ops import nms

from histobench.detect.config import GRID_PX, DetectorConfig
from histobench.detect.model import Detector, anchors_for, corners, decode
from histobench.detect.pictures import Picture
from histobench.errors import RunFailed
from histobench.images.ahead import read_ahead
from histobench.images.slide import Rgb
from histobench.inference.engine import Network
from histobench.labels.model import LabelSet
from histobench.models.devices import full_precision
from histobench.progress import progress
from histobench.stats.intervals import Floats
from histobench.stats.matching import suppress
from histobench.training.augment import VIEWS, orient, orient_back

_MAX_BOXES_PER_TILE = 10_000


def _peaks(logits: Tensor) -> Tensor:
    """Return the flat index of each grid position's best anchor, where no neighbouring position scores higher."""
    best = logits.amax(dim=-1)
    highest = functional.max_pool2d(best[None], 3, stride=1, padding=1)[0]
    return (logits == highest[..., None]).flatten().nonzero()[:, 0]


@dataclass(frozen=True)
class Tile:
    """A tile that covers the anchors from `low` to `high`. `pixels` begin at `start`, and include the margin."""

    low: NDArray
    high: NDArray
    start: NDArray
    pixels: Rgb

    @classmethod
    def read(cls, picture: Picture, config: DetectorConfig, corner: tuple[int, int]) -> "Tile":
        """Read the part of the tile at `corner` that is near tissue, with its margin of context."""
        first, last = picture.tissue.extent(*corner, config.tile_px, config.tile_px) / GRID_PX
        low = np.maximum(corner, (np.floor(first).astype(int) - 1) * GRID_PX)
        high = np.minimum(np.add(corner, config.tile_px), (np.ceil(last).astype(int) + 1) * GRID_PX)
        limit = -(-np.array([picture.width, picture.height]) // GRID_PX) * GRID_PX
        start, end = np.maximum(low - config.context_px, 0), np.minimum(high + config.context_px, limit)
        return cls(low, high, start, picture.region(*start.tolist(), *(end - start).tolist()))


def scored_anchors(network: Network, pixels: Tensor, config: DetectorConfig, views: int) -> tuple[Tensor, Tensor]:
    """Each anchor's logit, averaged over the views, and its box."""
    logits, offsets = network(pixels)
    for view in VIEWS[1:views]:
        logits = logits + orient_back(network(orient(pixels, view).contiguous())[0], view)
    return logits / views, decode(offsets, anchors_for(logits, config))


def in_tile(model: Detector, picture: Picture, tile: Tile, views: int, network: Network | None = None) -> Floats:
    """Return a tile's detections as rows of x and y, in the model's pixels, and score.

    If `network` is given, it runs in place of the model's own.
    """
    config, pixels = model.config, torch.from_numpy(tile.pixels).to(next(model.parameters()).device)
    logits, boxes = scored_anchors(network or model, pixels[None], config, views)
    if not logits.isfinite().all():
        raise RunFailed("The detector gives NaN. Train it with a lower lr.")
    scores, boxes, anchors = (
        logits.sigmoid().flatten(),
        boxes.reshape(-1, 4),
        anchors_for(logits, config).reshape(-1, 4),
    )
    if config.nms_iou is None:
        kept = _peaks(logits[0])
    else:
        kept = scores.topk(min(int((scores > config.min_score).sum()), _MAX_BOXES_PER_TILE)).indices
        kept = kept[nms(corners(boxes[kept]), scores[kept], config.nms_iou)]
    home, centre = (values[kept, :2].cpu().numpy() + tile.start for values in (anchors, boxes))
    found = np.column_stack([np.clip(centre, 0, (picture.width, picture.height)), scores[kept].cpu().numpy()])
    own = ((home >= tile.low) & (home < tile.high)).all(axis=1)
    return found[own & (found[:, 2] > config.min_score) & picture.tissue.holds(found[:, :2])]


def suppressed(model: Detector, picture: Picture, parts: Iterable[Floats]) -> Floats:
    """Join the tiles' detections, drop any within the radius of a stronger one, and sort them strongest first."""
    found, distance = np.concatenate([np.empty((0, 3)), *parts]), model.config.distance
    radius_px = distance.value * (picture.slide.downsample_for(1) if distance.unit == "um" else 1)
    found = found[suppress(found[:, :2], found[:, 2], radius_px / picture.downsample)]
    return found[np.argsort(-found[:, 2], kind="stable")]


def in_picture(
    model: Detector, picture: Picture, views: int | None = None, network: Network | None = None
) -> pd.DataFrame:
    """Return the detections of one image: `x` and `y` in level-0 pixels, and `score`."""
    corners, views = picture.tiles(model.config.tile_px), views or model.config.test_views
    with (
        full_precision(),
        closing(read_ahead(partial(Tile.read, picture, model.config), corners)) as read,
        progress(read, what=picture.slide.path.name, unit="tiles", total=len(corners)) as tiles,
    ):
        found = suppressed(model.eval(), picture, (in_tile(model, picture, tile, views, network) for tile in tiles))
    xy = np.minimum(found[:, :2] * picture.scale, (picture.slide.width, picture.slide.height)).round(1)
    return pd.DataFrame({"x": xy[:, 0], "y": xy[:, 1], "score": found[:, 2].round(7)})


def as_detections(found: Mapping[str, pd.DataFrame], images: pd.DataFrame, label: str) -> LabelSet:
    """Join each image's table of detections into one label set."""
    points = pd.concat([part.assign(image=name, label=label) for name, part in found.items()])
    return LabelSet.build(points, images.loc[list(found)].reset_index(names="image"), name="detections")


def in_images(
    model: Detector, pictures: Mapping[str, Picture], images: pd.DataFrame, label: str, views: int | None = None
) -> LabelSet:
    """Return the detections of every image in the table `images`."""
    names = progress(images.index, what="Detecting", unit="images")
    return as_detections({name: in_picture(model, pictures[name], views) for name in names}, images, label)
