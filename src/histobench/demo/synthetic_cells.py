"""Synthetic images with dividing cells, and two sets of labels for them."""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from scipy import ndimage

from histobench.datasets.load import SYNTHETIC_MARKER
from histobench.demo.synthetic import stained
from histobench.files.atomic import write_text
from histobench.files.tables import write_table
from histobench.labels.model import HARD_NEGATIVE, MITOSIS

MPP = 0.5
_SPACING_PX = 32


def _draw_cell(draw: ImageDraw.ImageDraw, kind: str, at: NDArray, rng: np.random.Generator) -> None:
    """A mitosis is a dark, ragged bar. Its look-alike is dark and round, and any other nucleus pale."""
    if kind == MITOSIS:
        angle, shade = rng.uniform(0, np.pi), int(rng.uniform(170, 255))
        along = rng.uniform(-7, 7, (22, 1)) * (np.cos(angle), np.sin(angle))
        for spot in at + along + rng.normal(0, 1.6, (22, 2)):
            draw.ellipse([*(spot - 1.4), *(spot + 1.4)], fill=shade)
    else:
        radii, shade = (np.full(2, rng.uniform(3, 5)), 220) if kind == HARD_NEGATIVE else (rng.uniform(5, 9, 2), 95)
        draw.ellipse([*(at - radii), *(at + radii)], fill=shade)


def write_cell_images(folder: Path, *, n_cases: int = 12, side_px: int = 256, seed: int = 0) -> None:
    """Draw one image for each case, and write `images.csv`, `labels.csv` and `hasty-labels.csv`.

    The last lacks some of the mitoses.
    """
    folder.mkdir(parents=True, exist_ok=True)
    rng, images, points = np.random.default_rng(seed), [], []
    for case in range(n_cases):
        name, nuclei = f"case-{case:02}.png", Image.new("L", (side_px, side_px))
        for corner in np.ndindex(side_px // _SPACING_PX, side_px // _SPACING_PX):
            at = (np.array(corner) + 0.5) * _SPACING_PX + rng.uniform(-6, 6, 2)
            kind = str(rng.choice([MITOSIS, HARD_NEGATIVE, "other"], p=[0.12, 0.1, 0.78]))
            _draw_cell(ImageDraw.Draw(nuclei), kind, at, rng)
            points.append((name, *at.round(), kind))
        grain, fibres = (
            ndimage.gaussian_filter(rng.normal(size=(side_px, side_px)), sigma) for sigma in (0.7, (1.5, 4))
        )
        blue = ndimage.gaussian_filter(np.asarray(nuclei) / 120, 0.7) * (1 + 0.4 * grain)
        Image.fromarray(stained(blue, fibres, np.exp(rng.normal(0, 0.12, 2)))).save(folder / name)
        images.append((name, f"case-{case:02}", "test" if case >= n_cases * 7 / 12 else "train", MPP))
    labels = pd.DataFrame(points, columns=["image", "x", "y", "label"]).query("label != 'other'")
    write_table(folder / "images.csv", pd.DataFrame(images, columns=["image", "case", "split", "mpp"]))
    write_table(folder / "labels.csv", labels)
    write_table(folder / "hasty-labels.csv", labels[(labels["label"] != MITOSIS) | (rng.random(len(labels)) > 1 / 3)])
    write_text(folder / SYNTHETIC_MARKER, "These images and labels are synthetic: `histobench demo` drew them.\n")
