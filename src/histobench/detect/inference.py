"""Find the cells of a whole image, tile by tile.

Each tile is read with a margin of context, and keeps only the detections of the anchors inside it. Tiles start on the
network's grid, so the result equals that of one pass over the image wherever the margin covers an anchor's receptive
field.

The first view is run everywhere. With `views_above`, the further views are run only on windows round its candidates.
If there is a second stage, the views are of that alone.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor
from torchvision.ops import nms

from histobench.detect.config import GRID_PX, DetectorConfig
from histobench.detect.model import Detector, anchors_for, corners, decode
from histobench.detect.pictures import Picture
from histobench.detect.second_stage import highest_near, lowest_candidate, rescored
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
_NEIGHBOURS = [(down, across) for down in (-1, 0, 1) for across in (-1, 0, 1)]


def _peaks(logits: Tensor) -> Tensor:
    """Return the flat index of each grid position's best anchor, where no neighbouring position scores higher."""
    return (logits == highest_near(logits[None])).flatten().nonzero()[:, 0]


@dataclass(frozen=True)
class Stages:
    """What runs a detector's two stages, in place of its own modules."""

    first: Network
    second: Network | None

    def __call__(self, pixels: Tensor) -> Sequence[Tensor]:
        return self.first(pixels)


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
        start, end = np.maximum(low - config.margin_px, 0), np.minimum(high + config.margin_px, limit)
        return cls(low, high, start, picture.region(*start.tolist(), *(end - start).tolist()))


def _in_view(network: Network, pixels: Tensor, view: int) -> tuple[Tensor, Tensor]:
    """Run one view, and return the logits, turned back, and the box offsets.

    The logits are (batch, rows, columns, anchors, 1 + classes): whether there is a cell, and of which of several
    classes.
    """
    logits, offsets, *classes = network(orient(pixels, view).contiguous())
    return orient_back(torch.cat([logits[..., None], *classes], dim=-1), view), offsets


def _further_views(network: Network, pixels: Tensor, views: int) -> Tensor:
    """The sum of the logits of every view but the first."""
    return torch.stack([_in_view(network, pixels, view)[0] for view in VIEWS[1:views]]).sum(dim=0)


def scored_anchors(network: Network, pixels: Tensor, config: DetectorConfig, views: int) -> tuple[Tensor, ...]:
    """Each anchor's logit, after all views and stages, its box, and with several classes the logit of each."""
    logits, offsets = _in_view(network, pixels, 0)
    second = network.second_stage if isinstance(network, Detector) else None
    if views > 1 and not second:
        logits = (logits + _further_views(network, pixels, views)) / views
    own, boxes = logits[..., 0], decode(offsets, anchors_for(logits, config))
    outputs = rescored(second, pixels, own, boxes, config, views) if second else own, boxes
    return (*outputs, logits[..., 1:]) if config.several_classes else outputs


def _candidates(logits: Tensor, boxes: Tensor, tile: Tile, config: DetectorConfig, floor: float) -> Tensor:
    """Return the flat indices of the tile's own anchors that score above `floor`, and that no neighbour suppresses."""
    scores = logits.sigmoid().flatten()
    if config.nms_iou is None:
        kept = _peaks(logits)
    else:
        kept = scores.topk(min(int((scores > floor).sum()), _MAX_BOXES_PER_TILE)).indices
        kept = kept[nms(corners(boxes[kept]), scores[kept], config.nms_iou)]
    home = anchors_for(logits[None], config).reshape(-1, 4)[kept, :2]
    # With little context, two tiles can each see a peak just inside the other. Both keep it, until suppression.
    shared = config.stride * (config.context_px == GRID_PX)
    low, high = (torch.from_numpy(edge - tile.start).to(home) for edge in (tile.low - shared, tile.high + shared))
    return kept[((home >= low) & (home < high)).all(dim=1) & (scores[kept] > floor)]


def _seen_again(
    network: Network, pixels: Tensor, logits: Tensor, candidates: Tensor, config: DetectorConfig, views: int
) -> tuple[Tensor, Tensor]:
    """Run the further views on a window round each candidate of the first view.

    The average may peak one position away. So each candidate moves to the best anchor next to it, whose flat index and
    averaged logits are returned.
    """
    columns, anchors = logits.shape[1:3]
    stride, step = config.stride, config.deepest_stride
    places = torch.stack([candidates // anchors // columns, candidates // anchors % columns], dim=1)
    size = places.new_tensor(pixels.shape[:2])
    side = size.clamp(max=config.views_px)
    starts = ((((places + 0.5) * stride - side / 2) / step + 0.5).floor().long() * step).clamp(0 * size, size - side)
    height, width = side.tolist()
    windows = torch.stack([pixels[y : y + height, x : x + width] for y, x in starts.tolist()])
    first = starts[:, None] // stride
    near = (places[:, None] + places.new_tensor(_NEIGHBOURS)).clamp(first, first + side // stride - 1)
    each = torch.arange(len(candidates), device=pixels.device)
    further = _further_views(network, windows, views)[each[:, None], *(near - first).unbind(dim=-1)]
    averaged = ((logits[near.unbind(dim=-1)] + further) / views).flatten(1, 2)
    best = averaged[..., 0].argmax(dim=1)
    row, column = near[each, best // anchors].unbind(dim=-1)
    return (row * columns + column) * anchors + best % anchors, averaged[each, best]


def in_tile(model: Detector, picture: Picture, tile: Tile, views: int, network: Network | None = None) -> Floats:
    """Return a tile's detections as rows of x and y, in the model's pixels, score, and the index of the class.

    If `network` is given, it runs in place of the model's own.
    """
    config, pixels = model.config, torch.from_numpy(tile.pixels).to(next(model.parameters()).device)
    network = network or model
    second = network.second if isinstance(network, Stages) else model.second_stage
    every, offsets = _in_view(network, pixels[None], 0)
    logits, boxes = every[0], decode(offsets, anchors_for(every, config)).reshape(-1, 4)
    in_windows = views > 1 and config.views_above > 0
    if second:
        kept = _candidates(logits[..., 0], boxes, tile, config, min(config.min_score, lowest_candidate(config)))
        values = logits.flatten(0, 2)[kept]
        values[:, 0] = rescored(second, pixels[None], every[..., 0], boxes, config, views).flatten()[kept]
    elif in_windows:
        kept = _candidates(logits[..., 0], boxes, tile, config, min(config.min_score, config.views_above))
        values = logits.flatten(0, 2)[kept]
        again = values[:, 0].sigmoid() > config.views_above
        in_windows = int(again.sum()) * config.views_px**2 < pixels[..., 0].numel()  # or else the tile is less work
        if in_windows and again.any():
            kept[again], values[again] = _seen_again(network, pixels, logits, kept[again], config, views)
    if not (second or in_windows):
        logits = (logits + _further_views(network, pixels[None], views)[0]) / views if views > 1 else logits
        kept = _candidates(logits[..., 0], boxes, tile, config, config.min_score)
        values = logits.flatten(0, 2)[kept]
    if not (logits.isfinite().all() and values.isfinite().all()):
        raise RunFailed("The detector gives NaN. Train it with a lower lr.")
    centre = np.clip(boxes[kept, :2].cpu().numpy() + tile.start, 0, (picture.width, picture.height))
    classes = values[:, 1:].argmax(dim=1) if config.several_classes else torch.zeros_like(kept)
    found = np.column_stack([centre, values[:, 0].sigmoid().cpu().numpy(), classes.cpu().numpy()])
    return found[(found[:, 2] > config.min_score) & picture.tissue.holds(found[:, :2])]


def suppressed(model: Detector, picture: Picture, parts: Iterable[Floats]) -> Floats:
    """Join the tiles' detections, drop any within the radius of a stronger one, and sort them strongest first."""
    found, distance = np.concatenate([np.empty((0, 4)), *parts]), model.config.distance
    radius_px = distance.value * (picture.slide.downsample_for(1) if distance.unit == "um" else 1)
    found = found[suppress(found[:, :2], found[:, 2], radius_px / picture.downsample)]
    return found[np.argsort(-found[:, 2], kind="stable")]


def in_tiles(
    model: Detector,
    picture: Picture,
    corners: Sequence[tuple[int, int]],
    views: int | None = None,
    network: Network | None = None,
) -> list[Floats]:
    """Return the detections of the tile at each corner, as `in_tile` does."""
    config = model.eval().config
    with (
        full_precision(),
        closing(read_ahead(partial(Tile.read, picture, config), corners)) as read,
        progress(read, what=picture.slide.path.name, unit="tiles", total=len(corners)) as tiles,
    ):
        return [in_tile(model, picture, tile, views or config.test_views, network) for tile in tiles]


def as_table(model: Detector, picture: Picture, parts: Iterable[Floats]) -> pd.DataFrame:
    """Join tiles' detections: `x` and `y` in level-0 pixels, `score`, and with several classes `label`."""
    found, names = suppressed(model, picture, parts), np.array(model.config.several_classes)
    xy = np.minimum(found[:, :2] * picture.scale, (picture.slide.width, picture.slide.height)).round(1)
    table = pd.DataFrame({"x": xy[:, 0], "y": xy[:, 1], "score": found[:, 2].round(7)})
    return table.assign(label=names[found[:, 3].astype(int)]) if len(names) else table


def in_picture(
    model: Detector, picture: Picture, views: int | None = None, network: Network | None = None
) -> pd.DataFrame:
    """Return the detections of one whole image, as `as_table` gives them."""
    return as_table(model, picture, in_tiles(model, picture, picture.tiles(model.config.tile_px), views, network))


def as_detections(found: Mapping[str, pd.DataFrame], images: pd.DataFrame, label: str) -> LabelSet:
    """Join each image's table of detections into one label set. Those that name no class get `label`."""
    points = pd.concat([part.assign(image=name, label=part.get("label", label)) for name, part in found.items()])
    return LabelSet.build(points, images.loc[list(found)].reset_index(names="image"), name="detections")


def in_images(
    model: Detector, pictures: Mapping[str, Picture], images: pd.DataFrame, label: str, views: int | None = None
) -> LabelSet:
    """Return the detections of every image in the table `images`."""
    names = progress(images.index, what="Detecting", unit="images")
    return as_detections({name: in_picture(model, pictures[name], views) for name in names}, images, label)
