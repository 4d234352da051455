"""How much tissue a classifier's patch shows. Imports no PyTorch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from histobench.errors import InputError, counted, listing
from histobench.images.slide import check_mpp

_PATCH_PX = (8, 4096)
_SAME_SCALE = 1.1  # scanners differ by this much at one magnification


@dataclass(frozen=True)
class PatchScale:
    """The side and the resolution of the training patches as they were stored, before any resizing."""

    px: int | None = None
    mpp: float | None = None

    def replaced(self, px: int | None, mpp: float | None) -> tuple["PatchScale", list[str]]:
        """With the values that the user gives, and a note on each that differs from the run's own."""
        if px is not None and not _PATCH_PX[0] <= px <= _PATCH_PX[1]:
            raise InputError(f"--patch-px must be from {_PATCH_PX[0]} to {_PATCH_PX[1]}, not {px}.")
        check_mpp(mpp, "--model-mpp")
        notes = [
            f"{flag} {given:g} replaces the {own:g} that the model was trained at."
            for flag, own, given in (("--patch-px", self.px, px), ("--model-mpp", self.mpp, mpp))
            if own and given and own != given
        ]
        return PatchScale(px or self.px, mpp or self.mpp), notes

    def other_resolution(self, mpps: Sequence[float]) -> list[str]:
        """A note if patches with these micrometres per pixel, one value each, are not at the model's."""
        others = [mpp for mpp in mpps if self.mpp and abs(math.log(mpp / self.mpp)) > math.log(_SAME_SCALE)]
        if not others:
            return []
        return [
            f"The model was trained at {self.mpp:g} um/px, and is given {counted(len(others), 'patch')} at "
            f"{listing((f'{mpp:g}' for mpp in sorted(set(others))), 3)}. They are not resampled to its resolution."
        ]

    def other_size(self, sizes: NDArray) -> list[str]:
        """A note if patches of these widths and heights are not of the model's size, and so seen at another scale."""
        if not self.px:
            return []
        others = sizes[np.abs(np.log(np.sqrt(sizes.prod(axis=1)) / self.px)) > math.log(_SAME_SCALE)]
        if not len(others):
            return []
        found, counts = np.unique(others, axis=0, return_counts=True)
        width, height = found[counts.argmax()]
        return [
            f"The model was trained on patches of {self.px} px, and is given {counted(len(others), 'patch')} of "
            f"another size, such as {width} x {height} px. Each is resized whole, so cells appear at another scale "
            "unless a patch shows as much tissue as in training."
        ]

    def known(self) -> tuple[int, float]:
        if self.px is None or self.mpp is None:
            wanted = {"side in pixels with --patch-px": self.px, "micrometres per pixel with --model-mpp": self.mpp}
            missing = " and their ".join(what for what, value in wanted.items() if value is None)
            raise InputError(f"The run does not know the scale of its training patches. Give their {missing}.")
        return self.px, self.mpp
