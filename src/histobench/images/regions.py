"""Outlines drawn in QuPath: which points lie inside them, and how much area they hold."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray
from shapely.geometry import shape

from histobench.errors import InputError, counted, listing
from histobench.files.documents import read_json
from histobench.notes import Remark

_CUT_OUT = "ignore*"  # QuPath's class for what is not to be measured
_NO_CLASS = "unclassified"
_SUFFIXES = (".geojson", ".json")


@dataclass(frozen=True)
class Region:
    """A part of an image, of any shape: several pieces, with holes. Its edge counts as inside. Units are pixels."""

    outline: shapely.Geometry

    @property
    def area_px(self) -> float:
        return float(self.outline.area)

    @property
    def box(self) -> tuple[float, float, float, float]:
        """The left, top, right and bottom of the whole."""
        return self.outline.bounds

    @classmethod
    def whole(cls, width: float, height: float) -> "Region":
        return cls(shapely.box(0, 0, width, height))

    def on_slide(self, bounds: tuple[float, float], size: tuple[float, float] | None) -> "Region":
        """Go from QuPath's coordinates, which start at the slide's bounds, to level 0, and cut off what is outside."""
        moved = shapely.transform(self.outline, lambda xy: xy + np.asarray(bounds, dtype=float))
        return Region(moved if size is None else _areas_of(moved.intersection(shapely.box(0, 0, *size))))

    def holds(self, xy: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Return which of the points lie inside."""
        shapely.prepare(self.outline)
        return shapely.intersects_xy(self.outline, xy[:, 0], xy[:, 1])

    def shares(self, x: ArrayLike, y: ArrayLike, width: float, height: float) -> NDArray[np.float64]:
        """Return how much lies inside, from 0 to 1, of the rectangle at each of these top left corners."""
        boxes = shapely.box(x, y, np.add(x, width), np.add(y, height))
        shapely.prepare(self.outline)
        shares = shapely.covers(self.outline, boxes).astype(float)
        on_edge = shapely.intersects(self.outline, boxes) & (shares == 0)
        shares[on_edge] = shapely.area(shapely.intersection(self.outline, boxes[on_edge])) / (width * height)
        return shares


@dataclass(frozen=True)
class Outlines:
    """Each image's region, in QuPath's coordinates.

    Attributes:
        regions: By the image that the outlines name, or else by their file's name without its extension.
        for_any_image: They are one file's, which names no image.
    """

    regions: dict[str, Region]
    for_any_image: bool
    notes: list[str]


def read_outlines(path: Path, classes: Sequence[str] = ()) -> Outlines:
    """Read QuPath's annotations, and join each image's into one region. Those of the class `Ignore*` are cut out.

    Args:
        path: A GeoJSON file, or a folder with a file for each image.
        classes: Take only the annotations of these classes.
    """
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    inside = (file for file in path.rglob("*") if file.suffix.lower() in _SUFFIXES and not file.name.startswith("."))
    drawn: dict[str, dict[str, list[shapely.Geometry]]] = defaultdict(lambda: defaultdict(list))
    passed_over, crossed, named = 0, 0, False
    for file in sorted(inside) if path.is_dir() else [path]:
        of_file = (file.relative_to(path) if path.is_dir() else Path(file.name)).with_suffix("").as_posix()
        found = list(_annotations(file))
        images = {image for image, _, _ in found if image}
        named |= bool(images)
        for image, label, outline in found:
            area = _areas_of(shapely.make_valid(outline))
            passed_over, crossed = passed_over + area.is_empty, crossed + (not area.is_empty and not outline.is_valid)
            if not area.is_empty:
                drawn[image or (next(iter(images)) if len(images) == 1 else of_file)][label].append(area)
    used: Counter[str] = Counter()
    for by_class in drawn.values():
        used.update({label: len(areas) for label, areas in by_class.items()})
    if absent := [name for name in classes if name.casefold() not in map(str.casefold, used)]:
        raise InputError(f"{path} has no outline of the class {absent[0]}. It has: {listing(used, 20) or 'none'}.")
    wanted = {name.casefold() for name in classes} or {name.casefold() for name in used} - {_CUT_OUT}
    regions = {}
    for image, by_class in drawn.items():
        kept, cut_out = (
            shapely.union_all([area for label, areas in by_class.items() if label.casefold() in keys for area in areas])
            for keys in (wanted, {_CUT_OUT} - wanted)
        )
        if not kept.is_empty:
            regions[image] = Region(_areas_of(kept.difference(cut_out)))
    if not regions:
        raise InputError(f"{path} holds no outlines. In QuPath, export the annotations as GeoJSON.")
    return Outlines(regions, not (named or path.is_dir()), _notes(used, wanted, bool(classes), passed_over, crossed))


def _notes(used: Counter[str], wanted: set[str], chosen: bool, passed_over: int, crossed: int) -> list[str]:
    notes: list[str] = []
    if len(wanted) > 1 and not chosen:
        taken = listing((f"{n:,} {label}" for label, n in used.items() if label.casefold() in wanted), 20)
        notes.append(f"Outlines of every class are joined: {taken}. --region-class chooses.")
    if crossed:
        notes.append(f"Mended: {counted(crossed, 'outline')} whose line crosses itself. Check the area.")
    if cut_out := sum(n for label, n in used.items() if label.casefold() in {_CUT_OUT} - wanted):
        notes.append(Remark(f"Cut out of the regions: {counted(cut_out, 'outline')} of the class Ignore*."))
    if passed_over:
        notes.append(Remark(f"Not part of the regions: {counted(passed_over, 'annotation')} without an area."))
    return notes


def _areas_of(geometry: shapely.Geometry) -> shapely.Geometry:
    """Drop the points and lines."""
    parts = shapely.get_parts(shapely.get_parts(geometry))
    return shapely.union_all(parts[shapely.area(parts) > 0])


def _annotations(file: Path) -> Iterator[tuple[str, str, shapely.Geometry]]:
    """Each annotation's image, if it names one, its class and its shape. Detected cells and tiles are left out."""
    content: Any = read_json(file)
    try:
        features = list(content if isinstance(content, list) else content.get("features", [content]))
        for feature in features:
            properties = feature.get("properties") or {}
            features += properties.get("childObjects", [])
            geometry = feature.get("geometry", feature)
            kind = properties.get("objectType") or properties.get("object_type") or "annotation"
            if geometry is None or kind not in ("annotation", "tmaCore", "tma_core"):
                continue
            label = properties.get("classification") or _NO_CLASS
            if isinstance(label, dict):
                label = ": ".join(label.get("names") or [label.get("name") or _NO_CLASS])
            with np.errstate(invalid="ignore"):
                outline = shapely.force_2d(shape(geometry))
            if not (np.abs(shapely.get_coordinates(outline)) < 1e9).all():
                raise ValueError("a coordinate is not a number of pixels")
            yield str((properties.get("metadata") or {}).get("image") or ""), str(label), outline
    except (AttributeError, LookupError, TypeError, ValueError, shapely.errors.ShapelyError) as error:
        raise InputError(f"{file} does not hold outlines as GeoJSON: {error}.") from error
