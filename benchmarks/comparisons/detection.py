"""Detection over a synthetic image of 5657 px, the size of a TUPAC16 case, with the same weights on both sides."""

from collections.abc import Iterator
from copy import deepcopy
from itertools import product
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from synthetic_slides import MPP, detector, texture
from torchvision.ops import nms

from comparisons.harness import Options, Row, in_turn, timed
from histobench.detect.inference import in_picture
from histobench.detect.model import Detector, anchors_for, corners, decode
from histobench.detect.pictures import Picture
from histobench.detect.predict import quickest_network, trained_detector
from histobench.stats.matching import match_points

SIDE_PX, TILE_PX, STRIDE_PX, BATCH = 5657, 512, 460, 8
THRESHOLD = 0.3


@torch.no_grad()
def plain_tiles(model: Detector, file: Path) -> np.ndarray:
    """The last tile of each row and column is moved back to end at the edge, so that the whole image is covered."""
    image = torch.from_numpy(np.array(Image.open(file).convert("RGB")))
    starts = [*range(0, SIDE_PX - TILE_PX, STRIDE_PX), SIDE_PX - TILE_PX]
    places, found = list(product(starts, starts)), []
    for first in range(0, len(places), BATCH):
        batch = places[first : first + BATCH]
        logits, offsets = model(torch.stack([image[y : y + TILE_PX, x : x + TILE_PX] for x, y in batch]))
        shift = torch.tensor([(x, y, 0, 0) for x, y in batch])[:, None, None, None]
        boxes, scores = decode(offsets, anchors_for(logits, model.config)) + shift, logits.sigmoid()
        found.append(torch.cat([boxes, scores[..., None]], dim=-1)[scores > THRESHOLD])
    cells = torch.cat(found)
    return cells[nms(corners(cells[:, :4]), cells[:, 4], 0.1), :2].numpy()


def compare(options: Options) -> Iterator[Row | str]:
    run, file = detector(options.scratch, model_mpp="native", second_stage=False), options.scratch / "image.tif"
    Image.fromarray(np.tile(np.asarray(texture().reduce(2)), (23, 23, 1))[:SIDE_PX, :SIDE_PX]).save(file)
    trained = trained_detector(run, THRESHOLD, test_views=1)
    plain, found = deepcopy(trained.model).eval(), {}
    plain.config = plain.config.model_copy(update={"channels_last": False})
    networks = {engine: quickest_network(trained, engine, "cpu") for engine in ("auto", "torch")}

    def ours(engine: str) -> None:
        cells = in_picture(trained.model, Picture(file, MPP, trained.model.config), network=networks[engine])
        found[engine] = cells[["x", "y"]].to_numpy()

    sides = {engine: timed(lambda engine=engine: ours(engine), SIDE_PX**2 / 1e6) for engine in networks}
    sides["plain"] = timed(lambda: found.update(plain=plain_tiles(plain, file)), SIDE_PX**2 / 1e6)
    rates = in_turn(sides, options.rounds)
    yield Row("Detection", "million px/s", rates["auto"], rates["plain"], goal=1.8)
    yield Row("Detection, --engine torch", "million px/s", rates["torch"], rates["plain"])
    for other in ("torch", "plain"):
        same = len(match_points(found[other], found["auto"], radius=4))
        yield f"Of our {len(found['auto']):,} cells and the {len(found[other]):,} of the {other} side, {same:,} match."
