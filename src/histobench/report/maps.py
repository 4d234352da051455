"""Pictures of whole slides: class probabilities and the density of cells, over the thumbnail."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from histobench.files.atomic import writing
from histobench.images.slide import Slide
from histobench.images.tissue import Tissue
from histobench.report.charts import COLOURS, drawing
from histobench.stats.intervals import Floats

PROBABILITY_COLOURS = "RdYlBu_r"  # ColorBrewer's, which colour-blind readers can follow
_DPI = 130
_PANEL_IN = 6.0
_THUMBNAIL_PX = 1400
_OPACITY = 0.8
_SMOOTHING_PER_SIDE = 6
_DENSITY_BINS = (200, 1500)  # along the slide's longer side


def class_colours(n_classes: int) -> Floats:
    """A row of RGB from 0 to 1 for each class."""
    if n_classes <= len(COLOURS):
        return np.array([to_rgb(colour) for colour in COLOURS[:n_classes]])
    return matplotlib.colormaps["turbo"](np.linspace(0.03, 0.97, n_classes))[:, :3]


def thumbnail_of(slide: Slide, tissue: Tissue) -> Image.Image:
    """Return a thumbnail that covers the same area as the tissue mask.

    A small image is read again in more detail, up to its own resolution.
    """
    rows, columns = tissue.mask.shape
    finer = min(int(tissue.downsample), _THUMBNAIL_PX // max(rows, columns))
    if finer > 1:
        return Image.fromarray(slide.region(0, 0, columns * finer, rows * finer, tissue.downsample / finer))
    thumbnail = Image.fromarray(tissue.thumbnail)
    thumbnail.thumbnail((_THUMBNAIL_PX, _THUMBNAIL_PX))
    return thumbnail


class _Panels:
    """The thumbnail, beside or above its grey copy, which is for drawing on. Positions are in mm."""

    def __init__(self, slide: Slide, tissue: Tissue, title: str) -> None:
        self.mm = slide.known_mpp / 1000
        height, width = np.array(tissue.mask.shape) * tissue.downsample * self.mm
        shape = float(np.clip(height / width, 0.2, 1.4))
        wide = shape < 0.6
        size = (
            (1.6 * _PANEL_IN + 1, 3.2 * _PANEL_IN * shape + 1) if wide else (2 * _PANEL_IN + 1, _PANEL_IN * shape + 0.7)
        )
        self.figure = Figure(figsize=size, layout="constrained")
        self.plain, self.axes = self.figure.subplots(1 + wide, 2 - wide, sharex=True, sharey=True)
        thumbnail = thumbnail_of(slide, tissue)
        self._low, self._high = np.zeros(2), np.array([width, height])
        self.plain.imshow(thumbnail, extent=(0, width, height, 0))
        self.axes.imshow(thumbnail.convert("L").convert("RGB"), extent=(0, width, height, 0))
        self.plain.set(title=title, ylabel="mm")
        self.axes.set(xlabel="mm")

    def overlay(self, values: NDArray, cell_px: float | tuple[int, int], **options: Any) -> Any:
        width, height = np.array(values.shape[1::-1]) * cell_px * self.mm
        return self.axes.imshow(values, extent=(0, width, height, 0), interpolation="nearest", **options)

    def colour_bar(self, overlay: Any, label: str) -> None:
        self.figure.colorbar(overlay, ax=self.axes, label=label, shrink=0.8)

    def include(self, low: Floats, high: Floats) -> None:
        self._low, self._high = np.minimum(self._low, low), np.maximum(self._high, high)

    def save(self, path: Path) -> None:
        self.axes.set(xlim=(self._low[0], self._high[0]), ylim=(self._high[1], self._low[1]))
        with writing(path) as file:
            self.figure.savefig(file, format="png", dpi=_DPI, pil_kwargs={"compress_level": 3})


def write_heatmap(
    path: Path,
    slide: Slide,
    tissue: Tissue,
    *,
    title: str,
    corners: NDArray[np.int64],
    side: int | tuple[int, int],
    probabilities: Floats,
    classes: Sequence[str],
) -> None:
    """Write a map of the predictions on a slide.

    With two classes it shows the probability of the second. With more it shows the most probable class, fainter where
    the model is less sure.
    """
    columns, rows = (corners // side).T
    shape = (rows.max(initial=0) + 1, columns.max(initial=0) + 1)
    with drawing():
        panels = _Panels(slide, tissue, title)
        if len(classes) == 2:
            values = np.full(shape, np.nan, np.float32)
            values[rows, columns] = probabilities[:, 1]
            shown = panels.overlay(values, side, cmap=PROBABILITY_COLOURS, vmin=0, vmax=1, alpha=_OPACITY)
            panels.colour_bar(shown, f"Probability of the class {classes[1]}")
        else:
            colours, image = class_colours(len(classes)), np.zeros((*shape, 4), np.uint8)
            opacity = _OPACITY * (0.4 + 0.6 * probabilities.max(axis=1))
            image[rows, columns] = np.column_stack([colours[probabilities.argmax(axis=1)], opacity]) * 255
            panels.overlay(image, side)
            keys = [Patch(color=tuple(colour)) for colour in colours]
            panels.figure.legend(keys, list(classes), loc="outside right center", ncols=-(-len(classes) // 24))
        panels.save(path)


def write_density_map(
    path: Path, slide: Slide, tissue: Tissue, *, title: str, xy: Floats, corner: tuple[float, float], side_px: float
) -> None:
    """Write a map of the cells' density, with the hot spot's square.

    The density is smoothed, and only for display: the hot spot is not found from it.
    """
    size = np.array(tissue.mask.shape) * tissue.downsample
    sigma_px = side_px / _SMOOTHING_PER_SIDE
    bin_px = max(min(sigma_px / 4, size.max() / _DENSITY_BINS[0]), size.max() / _DENSITY_BINS[1])
    counts = np.histogram2d(xy[:, 1], xy[:, 0], [np.arange(0, length + bin_px, bin_px) for length in size])[0]
    with drawing():
        panels = _Panels(slide, tissue, title)
        if len(xy):
            density = ndimage.gaussian_filter(counts, sigma_px / bin_px, mode="constant") / (bin_px * panels.mm) ** 2
            opacity = _OPACITY * np.clip(2 * density / density.max(), 0, 0.8)
            shown = panels.overlay(density, bin_px, cmap="YlOrRd", vmin=0, alpha=opacity)
            panels.colour_bar(shown, f"Cells per mm², smoothed over {sigma_px * panels.mm:.2g} mm")
            dot = np.clip(80 / len(xy) ** 0.5, 0.4, 5)
            panels.axes.plot(*(xy * panels.mm).T, "o", color="black", markersize=dot, mec="white", mew=dot / 8)
        place, side = np.multiply(corner, panels.mm), side_px * panels.mm
        for axes in (panels.plain, panels.axes):
            axes.add_patch(Rectangle(tuple(place), side, side, fill=False, edgecolor=COLOURS[2], linewidth=2))
        panels.include(place - side / 100, place + side * 1.01)
        panels.save(path)
