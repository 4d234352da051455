"""From what was drawn on an image to cells: the centres of shapes, and which outlines are regions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import shapely
from numpy.typing import ArrayLike, NDArray

from histobench.errors import counted, listing
from histobench.labels.model import UNCLASSIFIED
from histobench.notes import Remark

_CELL_PX, _LARGE_CELL_PX = 50, 100
_FRAGMENT_GAP_PX = 2  # tracing a mask can leave one cell in pieces
_TIMES_A_CELL_INSIDE, _TIMES_ANY_CELL = 10, 100


@dataclass(frozen=True)
class Mark:
    """Something drawn on an image.

    Attributes:
        shape: A shapely geometry. Each point of it is a cell, and so is each polygon that lies apart from the others.
        may_be_region: False where the source says that it is an object.
    """

    image: str
    shape: Any
    label: str = ""
    score: float | None = None
    may_be_region: bool = True


def polygon(rings: Sequence[ArrayLike]) -> Any:
    """The area within an outline and outside its holes, even if they cross. With no area, it is its box's centre."""
    outline, *holes = (np.asarray(ring, dtype=float) for ring in rings)
    if len(outline) > 2:
        shape = shapely.Polygon(outline, [hole for hole in holes if len(hole) > 2])
        shape = shape if shape.is_valid else shapely.make_valid(shape, method="structure", keep_collapsed=False)
        if shape.area > 0:
            return shape
    return shapely.Point(box_centre(outline))


def box_centre(corners: ArrayLike) -> tuple[float, float]:
    left, top, right, bottom = shapely.MultiPoint(np.asarray(corners, dtype=float)).bounds
    return (left + right) / 2, (top + bottom) / 2


def polygon_centre(polygons: Sequence[Sequence[ArrayLike]]) -> tuple[float, float]:
    """The centroid of polygons, each an outline followed by its holes."""
    centre = shapely.GeometryCollection([polygon(rings) for rings in polygons]).centroid
    return centre.x, centre.y


def centres_note(n_shapes: int) -> list[str]:
    return [Remark(f"Counted by the centre: {counted(n_shapes, 'shape')}.")] if n_shapes else []


def _cells_of(shape: Any) -> list[Any]:
    if isinstance(shape, shapely.Point | shapely.Polygon):
        return [shape]
    parts = shapely.get_parts(shapely.get_parts(shape))
    points, areas = parts[shapely.area(parts) == 0], parts[shapely.area(parts) > 0]
    groups = shapely.get_parts(shapely.union_all(shapely.buffer(areas, _FRAGMENT_GAP_PX / 2)))
    part, group = shapely.STRtree(groups).query(shapely.point_on_surface(areas), predicate="within")
    return [
        *points,
        *(shapely.MultiPolygon(list(same)) for _, same in pd.Series(areas[part]).groupby(group, sort=False)),
    ]


def _are_regions(shapes: NDArray, centres: NDArray, images: NDArray) -> NDArray[np.bool_]:
    """Mark the outlines of regions: those larger than a cell that hold much smaller marks, or dwarf most marks."""
    areas = shapely.area(shapes)
    regions = areas > _TIMES_ANY_CELL * max(_CELL_PX**2, np.percentile(areas, 25, method="lower"))
    for rows in pd.Series(images).groupby(images).indices.values():
        outlines = rows[areas[rows] > max(_CELL_PX**2, _TIMES_A_CELL_INSIDE * areas[rows].min())]
        outer, inner = shapely.STRtree(centres[rows]).query(shapes[outlines], predicate="covers")
        smaller = areas[rows[inner]] * _TIMES_A_CELL_INSIDE < areas[outlines[outer]]
        held = np.bincount(outer[smaller], minlength=len(outlines))
        regions[outlines] |= (held > 1) | ((held == 1) & (areas[outlines] > _LARGE_CELL_PX**2))
    return regions


def cells_among(marks: Sequence[Mark]) -> tuple[pd.DataFrame, list[str]]:
    """Turn marks into points, and leave out the outlines of regions.

    Args:
        marks: All that a source holds, on all its images.

    Returns:
        The columns `image`, `x`, `y`, `label` and `score`, and notes.
    """
    found = [
        (index, mark.image, mark.label, mark.score, cell)
        for index, mark in enumerate(marks)
        for cell in _cells_of(mark.shape)
    ]
    cells = pd.DataFrame(found, columns=["mark", "image", "label", "score", "shape"])
    if cells.empty:
        return cells, []
    shapes = cells["shape"].to_numpy()
    centres = shapely.centroid(shapes)
    outlining = cells["mark"][_are_regions(shapes, centres, cells["image"].to_numpy())].unique()
    regions = [index for index in outlining if marks[index].may_be_region]
    kept = ~cells["mark"].isin(regions).to_numpy()
    notes = centres_note(int((shapely.area(shapes[kept]) > 0).sum()))
    if regions:
        classes = listing(dict.fromkeys(marks[index].label or UNCLASSIFIED for index in regions))
        notes.append(f"Left out: {counted(len(regions), 'outline')} of a region, not of a cell ({classes}).")
    return cells.assign(x=shapely.get_x(centres), y=shapely.get_y(centres))[kept], notes
