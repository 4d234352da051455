"""Images at the model's resolution. Imports no PyTorch."""

import hashlib
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from histobench.detect.config import DetectorConfig
from histobench.files.atomic import writing
from histobench.files.cache import Entry, size_and_time
from histobench.images.regions import Region
from histobench.images.rgb import MAX_PIXELS
from histobench.images.slide import Rgb, Slide
from histobench.images.tissue import Tissue, find_tissue

_ROUND_REGION_PX = 32  # a cell on the edge of a region may be found just outside it
_DECODING = 2  # part of each cache key: raise it when the pixels that a file decodes to change


@lru_cache(maxsize=256)
def _mapped(file: Path, state: str) -> NDArray[np.uint8]:
    return np.load(file, mmap_mode="r")


class Picture:
    """An image or slide, read at the model's resolution.

    Positions are in the model's pixels, each of which is `downsample` level-0 pixels wide. With a `region`, in
    level-0 pixels, only the tissue in and just round it is looked at.
    """

    def __init__(
        self, file: str | Path, mpp: float | None, config: DetectorConfig, region: Region | None = None
    ) -> None:
        self.outlined = region
        self.slide = Slide(file, mpp if mpp is not None and mpp == mpp else None)
        self.downsample = 1.0 if config.model_mpp == "native" else self.slide.downsample_for(config.model_mpp)
        self.scale = self.slide.by_axis(self.downsample)  # across and down, for pixels that are not square
        self.width, self.height = self.slide.size_at(self.scale)
        self._cached: tuple[Path, str] | None = None

    def keep_decoded(self, digest: str) -> "Picture":
        """Get this picture ready for training, which reads many small crops, and return it.

        That is slow from anything but a slide's own tiles, so any other image is decoded once and cached on disk.
        """
        tissue = find_tissue(self.slide)
        self.slide_tissue = replace(tissue, thumbnail=tissue.thumbnail[:, :0].copy())  # a cohort's would fill memory
        if not self.slide.is_whole_slide and self.slide.width * self.slide.height <= MAX_PIXELS:
            key = hashlib.sha256(f"{_DECODING} {digest} {self.scale!r} {self.width} {self.height}".encode()).hexdigest()
            self._entry = entry = Entry("images", key, f"{self.slide.path} at {self.width} x {self.height} px")
            file = entry.folder / "pixels.npy"
            with entry.locked():
                if not entry.has(file):
                    with writing(file) as sink:
                        np.save(sink, self.region(0, 0, self.width, self.height))
                    entry.seal(file)
                self._cached = file, size_and_time(file)
            self.slide.close()
        return self

    def region(self, x: int, y: int, width: int, height: int) -> Rgb:
        """Return a rectangle of pixels. Any part beyond the image is white."""
        left, top = max(x, 0), max(y, 0)
        right, bottom = min(x + width, self.width), min(y + height, self.height)
        pixels = np.full((height, width, 3), 255, np.uint8)
        if left < right and top < bottom:
            inside = pixels[top - y : bottom - y, left - x : right - x]
            if self._cached:
                inside[:] = _mapped(*self._cached)[top:bottom, left:right]
            else:
                across, down = self.scale
                inside[:] = self.slide.region(left * across, top * down, right - left, bottom - top, self.scale)
        return pixels

    @cached_property
    def tissue(self) -> Tissue:
        """The tissue mask in the model's pixels.

        Training, testing and predicting all use it, so that a test score is what `detect predict` would get.
        """
        tissue = self.slide_tissue
        if self.outlined is not None:
            near = self.outlined.outline.buffer(tissue.downsample + _ROUND_REGION_PX * self.downsample, quad_segs=2)
            rows, columns = np.nonzero(tissue.mask)
            mask = np.zeros_like(tissue.mask)
            mask[rows, columns] = Region(near).holds((np.column_stack([columns, rows]) + 0.5) * tissue.downsample)
            tissue = replace(tissue, mask=mask)
        return tissue.resampled(*self.scale)

    @cached_property
    def slide_tissue(self) -> Tissue:
        """The tissue mask in level-0 pixels."""
        return find_tissue(self.slide)

    def tiles(self, side_px: int) -> list[tuple[int, int]]:
        """The corners of the tiles that hold tissue. Together the tiles cover the image, last strips included."""
        corners = ((x, y) for y in range(0, self.height, side_px) for x in range(0, self.width, side_px))
        return [(x, y) for x, y in corners if self.tissue.touches(x, y, side_px, side_px)]
