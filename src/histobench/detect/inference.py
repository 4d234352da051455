"""Find the cells of a whole image, tile by tile.

Each tile is seen with context round it, and answers only for the anchors inside it. Tiles start on the
network's grid, so the result is that of one pass wherever the context covers what an anchor sees.
"""

from collections.abc import Iterable, Mapping
from contextlib import closing

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import nms

from histobench.detect.anchors import anchors_for, corners, decode
from histobench.detect.config import GRID_PX
from histobench.detect.network import Detector
from histobench.detect.pictures import Picture
from histobench.errors import RunFailed
from histobench.labels.model import LabelSet
from histobench.progress import progress
from histobench.stats.bootstrap import Floats
from histobench.stats.matching import suppress
from histobench.training.augment import VIEWS, orient, orient_back
from histobench.training.devices import full_precision

_MAX_BOXES_PER_TILE = 10_000


def _peaks(logits: Tensor) -> Tensor:
    """Each place's best anchor, where no neighbouring place is better."""
    best = logits.amax(dim=-1)
    highest = functional.max_pool2d(best[None], 3, stride=1, padding=1)[0]
    return (logits == highest[..., None]).flatten().nonzero()[:, 0]


def in_tile(model: Detector, picture: Picture, corner: tuple[int, int], side_px: int, views: int) -> Floats:
    """Rows of x, y in the model's pixels, and score."""
    config, device = model.config, next(model.parameters()).device
    start = np.maximum(np.array(corner) - config.context_px, 0)
    limit = -(-np.array([picture.width, picture.height]) // GRID_PX) * GRID_PX
    size = np.minimum(np.array(corner) + side_px + config.context_px, limit) - start
    pixels = torch.from_numpy(picture.region(*start.tolist(), *size.tolist())).to(device)[None]
    logits, offsets = model(pixels)
    for view in VIEWS[1:views]:
        logits = logits + orient_back(model(orient(pixels, view).contiguous())[0], view)
    if not logits.isfinite().all():
        raise RunFailed("The detector gives NaN. Train it with a lower lr.")
    anchors = anchors_for(logits, config).reshape(-1, 4)
    scores, boxes = (logits / views).sigmoid().flatten(), decode(offsets.reshape(-1, 4), anchors)
    if config.nms_iou is None:
        kept = _peaks(logits[0])
    else:
        kept = scores.topk(min(int((scores > config.min_score).sum()), _MAX_BOXES_PER_TILE)).indices
        kept = kept[nms(corners(boxes[kept]), scores[kept], config.nms_iou)]
    home, centre = (values[kept, :2].cpu().numpy() + start for values in (anchors, boxes))
    found = np.column_stack([np.clip(centre, 0, (picture.width, picture.height)), scores[kept].cpu().numpy()])
    own = ((home >= corner) & (home < np.add(corner, side_px))).all(axis=1)
    return found[own & (found[:, 2] > config.min_score) & picture.tissue.holds(found[:, :2])]


def suppressed(model: Detector, picture: Picture, parts: Iterable[Floats]) -> Floats:
    """Each cell once, strongest first."""
    found, distance = np.concatenate([np.empty((0, 3)), *parts]), model.config.distance
    radius_px = distance.value * (picture.slide.downsample_for(1) if distance.unit == "um" else 1)
    found = found[suppress(found[:, :2], found[:, 2], radius_px / picture.downsample)]
    return found[np.argsort(-found[:, 2], kind="stable")]


def in_picture(model: Detector, picture: Picture, views: int | None = None) -> pd.DataFrame:
    """`x` and `y` in level-0 pixels, and `score`."""
    side_px, views = model.config.tile_px, views or model.config.test_views
    tiles = progress(picture.tiles(side_px), what=picture.slide.path.name, unit="tiles")
    with full_precision(), closing(tiles):
        found = suppressed(model.eval(), picture, (in_tile(model, picture, corner, side_px, views) for corner in tiles))
    xy = np.minimum(found[:, :2] * picture.downsample, (picture.slide.width, picture.slide.height)).round(1)
    return pd.DataFrame({"x": xy[:, 0], "y": xy[:, 1], "score": found[:, 2].round(7)})


def as_detections(found: Mapping[str, pd.DataFrame], images: pd.DataFrame, label: str) -> LabelSet:
    points = pd.concat([part.assign(image=name, label=label) for name, part in found.items()])
    return LabelSet.build(points, images.loc[list(found)].reset_index(names="image"), name="detections")


def in_images(
    model: Detector, pictures: Mapping[str, Picture], images: pd.DataFrame, label: str, views: int | None = None
) -> LabelSet:
    names = progress(images.index, what="Detecting", unit="images")
    return as_detections({name: in_picture(model, pictures[name], views) for name in names}, images, label)
