"""How much tissue a classifier's patch shows. Imports no PyTorch."""

from dataclasses import dataclass

from histobench.errors import InputError
from histobench.images.slide import check_mpp

_PATCH_PX = (8, 4096)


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

    def known(self) -> tuple[int, float]:
        if self.px is None or self.mpp is None:
            wanted = {"side in pixels with --patch-px": self.px, "micrometres per pixel with --model-mpp": self.mpp}
            missing = " and their ".join(what for what, value in wanted.items() if value is None)
            raise InputError(f"The run does not know the scale of its training patches. Give their {missing}.")
        return self.px, self.mpp
