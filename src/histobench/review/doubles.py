"""Cells that may be one cell marked twice. They are kept, since two cells can touch."""

from scipy.spatial import KDTree

from histobench.errors import counted
from histobench.labels.alignment import positions
from histobench.labels.model import LabelSet
from histobench.review.settings import Settings


def doubles_note(cells: LabelSet, settings: Settings) -> list[str]:
    """Return a note on the cells that lie within the project's radius of another, if there are any."""
    if len(cells.points) < 2:
        return []
    places = positions(cells, settings.radius_unit)
    near = cells.points[KDTree(places).query(places, k=[2])[0][:, 0] <= settings.radius]
    if near.empty:
        return []
    first = near.iloc[0]
    return [
        f"Kept: {counted(len(near), 'cell')} within {settings.distance} of another, such as "
        f"({first.x:.0f}, {first.y:.0f}) on {first.image}. A cell that was marked twice counts twice."
    ]
