"""The centres of shapes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from histobench.errors import counted


def box_centre(corners: ArrayLike) -> tuple[float, float]:
    xy = np.asarray(corners, dtype=float)
    x, y = (xy.min(axis=0) + xy.max(axis=0)) / 2
    return float(x), float(y)


def polygon_centre(polygons: Sequence[Sequence[ArrayLike]]) -> tuple[float, float]:
    """The centroid of polygons, each an outline followed by its holes.

    With no area, or with an outline so crossed that the centroid leaves its box, it is the box's centre.
    """
    corners = np.concatenate([np.asarray(rings[0], dtype=float) for rings in polygons])
    middle = np.array(box_centre(corners))
    area, moment = 0.0, np.zeros(2)
    for rings in polygons:
        for index, ring in enumerate(rings):
            start = np.asarray(ring, dtype=float) - middle
            end = np.roll(start, -1, axis=0)
            cross = start[:, 0] * end[:, 1] - end[:, 0] * start[:, 1]
            cross *= np.sign(cross.sum()) * (-1 if index else 1)
            area, moment = area + cross.sum(), moment + cross @ (start + end) / 3
    if area > 1e-9 and (np.abs(moment / area) <= np.ptp(corners, axis=0) / 2).all():
        middle += moment / area
    return float(middle[0]), float(middle[1])


def centres_note(n_shapes: int) -> list[str]:
    return [f"Counted by the centre: {counted(n_shapes, 'shape')}."] if n_shapes else []
