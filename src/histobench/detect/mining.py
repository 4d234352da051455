"""Hard negatives from the model's own false positives on the training images."""

import numpy as np

from histobench.detect.inference import Tile, in_tile, suppressed
from histobench.detect.network import Detector
from histobench.detect.sampling import Sites
from histobench.stats.intervals import Floats
from histobench.stats.matching import nearest_distance
from histobench.training.devices import full_precision
from histobench.training.seeding import Use, generator

_PER_TILE = 25


def mine(model: Detector, sites: Sites, round_number: int) -> Floats:
    """Rows of the image's index, x, y and score. Each round takes the next tiles of one shuffled order."""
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
