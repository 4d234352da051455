"""Synthetic patches that look a little like H&E. Patients differ in stain and in cell size, as real ones do."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from histobench.datasets.load import SYNTHETIC_MARKER
from histobench.files.atomic import write_text

PATCH_PX = 48
GROUP_PATTERN = r"patient-\d+"
_HAEMATOXYLIN, _EOSIN = np.array([0.65, 0.70, 0.29]), np.array([0.07, 0.99, 0.11])


@dataclass(frozen=True)
class Tissue:
    """What a class looks like: the mean numbers of nuclei and lymphocytes in a patch, and the nuclei's radius."""

    nuclei: float
    radius_px: float
    lymphocytes: float


@dataclass(frozen=True)
class SyntheticTask:
    """A synthetic dataset to draw.

    `by_patient` gives all of a patient's patches one label. `patients` holds the numbers in train, val and test.
    """

    classes: dict[str, Tissue]
    by_patient: bool
    patients: tuple[int, int, int]
    patches_each: int


TASKS = {
    "synthetic-tumour": SyntheticTask(
        {"normal": Tissue(7, 2.9, 2), "tumour": Tissue(8, 3.9, 2)}, False, (16, 6, 24), 12
    ),
    "synthetic-msi": SyntheticTask(
        {"stable": Tissue(8, 3.6, 3), "unstable": Tissue(8, 3.6, 10)}, True, (24, 10, 30), 8
    ),
}
PRETRAINING = SyntheticTask(
    {
        f"{size}-{few}": Tissue(8, radius, n)
        for size, radius in (("small", 2.7), ("large", 4.2))
        for few, n in (("cold", 1), ("hot", 12))
    },
    False,
    (100, 5, 0),
    16,
)


def stained(nuclei: NDArray, fibres: NDArray, strength: NDArray) -> NDArray[np.uint8]:
    """Return RGB pixels with haematoxylin in the nuclei and eosin in the fibres, each at its `strength`."""
    blue = 0.12 + nuclei
    pink = np.clip(0.35 + 0.16 * fibres / fibres.std(), 0, None) * (1 - 0.5 * np.clip(blue, 0, 1))
    density = strength[0] * blue[..., None] * _HAEMATOXYLIN + strength[1] * pink[..., None] * _EOSIN
    return (250 * np.exp(-density)).astype(np.uint8)


def _painter(rng: np.random.Generator) -> Callable[[Tissue], NDArray[np.uint8]]:
    """Return a function that draws the patches of one patient, who has a stain and a cell size of their own."""
    strength, growth = np.exp(rng.normal(0, 0.15, 2)), np.exp(rng.normal(0, 0.06))
    y, x = np.mgrid[:PATCH_PX, :PATCH_PX]

    def cells(n: int, radius_px: float, elongation: float) -> NDArray:
        across, down = (axis - rng.uniform(0, PATCH_PX, (n, 1, 1)) for axis in (x, y))
        angle, radius = rng.uniform(0, np.pi, (n, 1, 1)), radius_px * np.exp(rng.normal(0, 0.15, (n, 1, 1)))
        along, aside = (
            across * np.cos(angle) + down * np.sin(angle),
            down * np.cos(angle) - across * np.sin(angle),
        )
        return np.clip(radius - np.hypot(along / elongation, aside * elongation), 0, 1).max(axis=0, initial=0)

    def paint(tissue: Tissue) -> NDArray[np.uint8]:
        grain, fibres = (
            ndimage.gaussian_filter(rng.normal(size=x.shape), sigma) for sigma in (0.7, rng.uniform(1, 4, 2))
        )
        nuclei = cells(rng.poisson(tissue.nuclei), tissue.radius_px * growth, 1.2) * (1.1 + 0.6 * grain)
        return stained(np.maximum(nuclei, 2 * cells(rng.poisson(tissue.lymphocytes), 2.2, 1)), fibres, strength)

    return paint


def write_task(task: SyntheticTask, folder: Path, seed: int) -> None:
    """Draw a task's patches into a folder.

    The file that marks them as synthetic is written last, and a folder that has it is left as it is.
    """
    if (folder / SYNTHETIC_MARKER).exists():
        return
    rng, names = np.random.default_rng(seed), list(task.classes)
    for patient, split in enumerate(np.repeat(["train", "val", "test"], task.patients)):
        paint = _painter(rng)
        for patch in range(task.patches_each):
            label = names[(patient if task.by_patient else patch) % len(names)]
            (folder / split / label).mkdir(parents=True, exist_ok=True)
            Image.fromarray(paint(task.classes[label])).save(
                folder / split / label / f"patient-{patient:03}_{patch}.png"
            )
    write_text(folder / SYNTHETIC_MARKER, "These patches are synthetic: `histobench demo` drew them.\n")
