"""A slide's tissue as a grid of patches."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from histobench.errors import InputError
from histobench.images.slide import Rgb, Slide
from histobench.images.tissue import Tissue

MAX_PLACES = 25_000_000
_BLOCK_PX = 1024


@dataclass(frozen=True)
class PatchGrid:
    """Squares that start at the multiples of `size`, each read as a patch of `patch_px`.

    `size` is a square's width and height in level-0 pixels. They differ only where those pixels are not square.
    `blocks` are the corners of neighbouring squares, which are read together so that a tile is decoded once.
    """

    slide: Slide
    size: tuple[int, int]
    patch_px: int
    blocks: list[NDArray[np.int64]]

    @classmethod
    def on_tissue(cls, slide: Slide, tissue: Tissue, *, patch_px: int, mpp: float, min_tissue: float) -> "PatchGrid":
        width, height = (max(1, round(patch_px * step)) for step in slide.by_axis(slide.downsample_for(mpp)))
        if slide.width * slide.height > MAX_PLACES * width * height:
            raise InputError(
                f"{slide.path} has room for more than the limit of {MAX_PLACES:,} patches of {width} px. "
                "Check its mpp and the model's."
            )
        xs, ys = np.arange(0, slide.width, width), np.arange(0, slide.height, height)
        rows, columns = np.nonzero(tissue.shares(xs, ys, width, height) >= min_tissue)
        across = max(1, _BLOCK_PX // patch_px)
        block = rows // across * len(xs) + columns // across
        order = np.argsort(block, kind="stable")
        corners = np.column_stack([xs[columns], ys[rows]])[order]
        blocks = np.split(corners, np.flatnonzero(np.diff(block[order])) + 1) if len(corners) else []
        return cls(slide, (width, height), patch_px, blocks)

    @property
    def side(self) -> int:
        return self.size[0]

    @property
    def corners(self) -> NDArray[np.int64]:
        return np.concatenate([np.empty((0, 2), np.int64), *self.blocks])

    def only(self, kept: NDArray[np.bool_]) -> "PatchGrid":
        """The grid of those of `corners` that are marked, in the same order."""
        marks = np.split(kept, np.cumsum([len(block) for block in self.blocks], dtype=int))
        return replace(self, blocks=[block[own] for block, own in zip(self.blocks, marks, strict=False) if own.any()])

    def read(self, block: NDArray[np.int64]) -> list[Rgb]:
        return self.slide.squares(block, self.size, self.patch_px)
