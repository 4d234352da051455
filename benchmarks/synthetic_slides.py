"""Synthetic pyramidal slides of any size, and models of the default recipes to run on them."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from PIL import Image

from histobench import train, train_detector
from histobench.demo import synthetic
from histobench.demo.synthetic_cells import MPP, write_cell_images

SLIDE_MPP, TILE_PX, GLASS = 0.25, 512, 243
PATCH_PX = 96


@cache
def texture() -> Image.Image:
    with tempfile.TemporaryDirectory() as folder:
        write_cell_images(Path(folder), n_cases=1, side_px=round(TILE_PX * SLIDE_MPP / MPP), seed=1)
        return Image.open(Path(folder, "case-00.png")).resize((TILE_PX, TILE_PX), Image.Resampling.BICUBIC)


def _tiles(tissue: np.ndarray, step: int, side_px: int) -> Iterator[bytes]:
    """`tissue` has an entry for each tile of level 0. Tiles that look alike are compressed once."""
    whole, encoded = np.tile(np.asarray(texture().reduce(step)), (step, step, 1)), {}
    across = -(-side_px // TILE_PX)
    for row, column in np.ndindex(across, across):
        part = tissue[row * step :, column * step :][:step, :step]
        if part.tobytes() not in encoded:
            shown = part.repeat(TILE_PX // step, axis=0).repeat(TILE_PX // step, axis=1)[..., None]
            encoded[part.tobytes()] = imagecodecs.jpeg8_encode(np.where(shown, whole, np.uint8(GLASS)), level=85)
        yield encoded[part.tobytes()]


def write_slide(path: Path, side_px: int, islands: int, island_tiles: int) -> float:
    """Square islands of tissue along the diagonal. Returns their area in mm2."""
    across = side_px // TILE_PX
    tissue = np.zeros((across + 65, across + 65), bool)
    for island in range(islands):
        start = (2 * island + 1) * across // (2 * islands) - island_tiles // 2
        tissue[start : start + island_tiles, start : start + island_tiles] = True
    with tifffile.TiffWriter(path, bigtiff=True) as writer:
        for step in (1, 4, 16, 32):
            writer.write(
                _tiles(tissue, step, side_px // step),
                shape=(side_px // step, side_px // step, 3),
                dtype=np.uint8,
                tile=(TILE_PX, TILE_PX),
                compression="jpeg",
                photometric="rgb",
                resolution=(1e4 / SLIDE_MPP / step,) * 2,
                resolutionunit="centimeter",
                subfiletype=int(step > 1),
                metadata=None,
            )
    return tissue.sum() * (TILE_PX * SLIDE_MPP / 1000) ** 2


def classifier(folder: Path, **settings: object) -> Path:
    """ResNet18 on patches of 96 px at 0.5 um/px. It is barely trained, which costs a slide the same time."""
    synthetic.write_task(replace(synthetic.TASKS["synthetic-tumour"], patients=(4, 2, 2)), folder / "patches", seed=0)
    for file in (folder / "patches").rglob("*.png"):
        Image.open(file).resize((PATCH_PX, PATCH_PX)).save(file)
    return train(folder / "patches", folder / "classifier", weights="none", epochs=1, mpp=MPP, **settings).path


def detector(folder: Path, **settings: object) -> Path:
    write_cell_images(folder / "cells")
    short = {"weights": "none", "epochs": 1, "crops_per_epoch": 1600, "crop_px": 32, "jitter_px": 8}
    inputs = (folder / "cells/images.csv", folder / "cells/labels.csv")
    return train_detector(*inputs, folder / "detector", **short | settings).path
