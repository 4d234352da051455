"""QuPath's GeoJSON: a file per image. Our own `images` list keeps what QuPath has no place for."""

import colorsys
import math
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
import pydantic
import shapely

from histobench.errors import InputError, counted
from histobench.files.documents import parse_yaml, read_json, write_json
from histobench.labels.formats.options import ReadOptions, WriteOptions
from histobench.labels.formats.sources import (
    ImageRecord,
    Number,
    Record,
    files_under,
    image_record,
    relative_name,
    validated,
)
from histobench.labels.model import HARD_NEGATIVE, MITOSIS, UNCLASSIFIED, LabelSet, left_out
from histobench.labels.names import output_paths
from histobench.labels.shapes import Mark, cells_among, polygon

SUFFIXES = (".geojson", ".json")
_OUTLINE = {"histobench": "hot spot"}  # metadata that tells an outline from a cell
_DETECTIONS = ("detection", "cell", "tile")
_COLOURS = {MITOSIS: (0, 158, 115), HARD_NEGATIVE: (0, 114, 178)}


@lru_cache(maxsize=256)
def _object_in(text: str) -> Any:
    """GeoPandas saves an object within the properties as text, in JSON's notation or in Python's. YAML reads both."""
    try:
        return parse_yaml(text, source="a property")
    except InputError:
        return text


_OrAsText = pydantic.BeforeValidator(lambda v: _object_in(v) if isinstance(v, str) and v.lstrip()[:1] == "{" else v)
_Name = Annotated[str | None, pydantic.BeforeValidator(lambda v: v if type(v) in (str, int, float) else None)]


class _Class(Record):
    name: str | None = None
    names: Sequence[str] = ()
    parentClass: "_Class | None" = None

    def __str__(self) -> str:
        """A derived class, as QuPath shows it: `Tumor: Positive`."""
        return ": ".join(self.names or [str(part) for part in (self.parentClass, self.name) if part])


class _Geometry(Record):
    type: str
    coordinates: Any = None
    geometries: Sequence["_Geometry"] = ()


class _Properties(Record):
    classification: Annotated[_Class | str | None, _OrAsText] = None
    class_name: _Name = pydantic.Field(
        default=None, validation_alias=pydantic.AliasChoices("class_name", "className", "class", "label")
    )
    name: _Name = None
    objectType: _Name = pydantic.Field(
        default=None, validation_alias=pydantic.AliasChoices("objectType", "object_type")
    )
    score: Any = None
    measurements: Annotated[dict[str, Any] | list[dict[str, Any]] | None, _OrAsText] = None
    metadata: Annotated[dict[str, Any] | None, _OrAsText] = None
    childObjects: Sequence["_Feature"] = ()

    def stated_score(self) -> object:
        """Before QuPath 0.4, measurements were a list."""
        found = self.measurements or {}
        pairs = found.items() if isinstance(found, dict) else [(m.get("name"), m.get("value")) for m in found]
        return next((value for name, value in pairs if str(name).casefold() == "score"), self.score)


class _Feature(Record):
    geometry: _Geometry | None
    nucleusGeometry: _Geometry | None = None
    properties: _Properties | None = None

    @property
    def image(self) -> str | None:
        metadata = self.properties.metadata if self.properties else None
        name = (metadata or {}).get("image")
        return str(name) if name else None

    @property
    def is_outline(self) -> bool:
        return bool(self.properties and _OUTLINE.items() <= (self.properties.metadata or {}).items())


class _Collection(Record):
    features: list[_Feature]
    images: Sequence[ImageRecord] = ()


_Position = Annotated[list[Number], pydantic.Field(min_length=2), pydantic.AfterValidator(lambda p: p[:2])]
_Rings = Annotated[list[Annotated[list[_Position], pydantic.Field(min_length=1)]], pydantic.Field(min_length=1)]
_COLLECTION = pydantic.TypeAdapter(_Collection)
_SCORE: pydantic.TypeAdapter[float | None] = pydantic.TypeAdapter(Number | None)
_COORDINATES: dict[str, pydantic.TypeAdapter[Any]] = {
    "Point": pydantic.TypeAdapter(_Position),
    "MultiPoint": pydantic.TypeAdapter(list[_Position]),
    "Polygon": pydantic.TypeAdapter(_Rings),
    "MultiPolygon": pydantic.TypeAdapter(Annotated[list[_Rings], pydantic.Field(min_length=1)]),
}


def is_geojson(content: object) -> bool:
    first = content[0] if isinstance(content, list) and content else content
    return first == [] or (isinstance(first, dict) and ("features" in first or "geometry" in first))


def _flattened(features: Sequence[_Feature], where: str) -> Iterator[tuple[_Feature, str]]:
    for index, feature in enumerate(features):
        yield feature, f"{where}[{index}]"
        if feature.properties:
            yield from _flattened(feature.properties.childObjects, f"{where}[{index}].childObjects")


def _shape(geometry: _Geometry, where: str) -> Any:
    """None for what is neither points nor polygons."""
    if geometry.type == "GeometryCollection":
        parts = [_shape(part, f"{where}.geometries[{index}]") for index, part in enumerate(geometry.geometries)]
        return shapely.GeometryCollection([part for part in parts if part is not None]) if any(parts) else None
    if geometry.type not in _COORDINATES:
        return None
    given = validated(_COORDINATES[geometry.type], geometry.coordinates, f"{where}, coordinates")
    if geometry.type == "MultiPolygon":
        return shapely.GeometryCollection([polygon(rings) for rings in given])
    return {"Point": shapely.Point, "MultiPoint": shapely.MultiPoint, "Polygon": polygon}[geometry.type](given)


def _read_file(file: Path, name: str, counts: Counter[str]) -> tuple[list[Mark], list[dict[str, Any]]]:
    content = read_json(file)
    if not is_geojson(content):
        raise InputError(f"{file} holds no GeoJSON features.")
    if isinstance(content, list) or "features" not in content:
        content = {"features": content if isinstance(content, list) else [content]}
    collection = validated(_COLLECTION, content, str(file))
    images = [image.facts() for image in collection.images]
    features = [found for found in _flattened(collection.features, f"{file}, features") if not found[0].is_outline]
    # Points added in QuPath to a file of ours name no image, and are on that of the others.
    named = {image["image"] for image in images} | {feature.image for feature, _ in features} - {None}
    default = str(named.pop()) if len(named) == 1 else name
    times_named = Counter(feature.properties.name for feature, _ in features if feature.properties)
    marks = []
    for feature, where in features:
        geometry, properties = feature.nucleusGeometry or feature.geometry, feature.properties or _Properties()
        if geometry is None or (shape := _shape(geometry, where)) is None:
            counts["other shapes"] += 1
            continue
        label, own_name = str(properties.classification or properties.class_name or ""), properties.name or ""
        is_serial = times_named[own_name] == 1 and re.search(r"\d", own_name)  # such as "Annotation 7"
        if own_name and not label and not is_serial:
            label = own_name
            counts["named"] += 1
        score = validated(_SCORE, properties.stated_score(), f"{where}, score")
        marks.append(Mark(feature.image or default, shape, label, score, properties.objectType not in _DETECTIONS))
    return marks, images or [{"image": image} for image in dict.fromkeys(mark.image for mark in marks) or [name]]


def read(path: Path, options: ReadOptions) -> LabelSet:
    files = files_under(path, SUFFIXES[:1]) or files_under(path, SUFFIXES)
    marks, images, counts = [], [], Counter[str]()
    owners: dict[str, Path] = {}
    for file in files:
        its_marks, its_images = _read_file(file, relative_name(file, path), counts)
        for image in {mark.image for mark in its_marks} | {image["image"] for image in its_images}:
            if owners.setdefault(image, file) != file:
                raise InputError(f"{owners[image]} and {file} both hold labels of the image {image}.")
        marks += its_marks
        images += its_images
    points, notes = cells_among(marks)
    notes += left_out(counts["other shapes"], "feature", "that is neither point nor polygon")
    if counts["named"]:
        notes.append(f"The name is read as the class of {counted(counts['named'], 'feature')} with no classification.")
    return LabelSet.build(points, images, name=str(path), notes=notes)


def classification(label: str, colour: Sequence[int] | None = None) -> dict[str, Any]:
    """A class as QuPath writes it, which refuses one without a colour. By default the name decides the colour."""
    if colour is None:
        hue = zlib.crc32(label.encode(errors="replace")) / 2**32
        colour = _COLOURS.get(label) or [round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.9, 0.8)]
    parts = label.split(": ")
    is_derived = len(parts) > 1 and all(part and part == part.strip() and ":" not in part for part in parts)
    return ({"names": parts} if is_derived else {"name": label}) | {"color": list(colour)}


def feature(image: str, label: str, geometry: dict[str, Any], score: float = float("nan")) -> dict[str, Any]:
    properties: dict[str, Any] = {"objectType": "annotation", "metadata": {"image": image}}
    if label != UNCLASSIFIED:
        properties["classification"] = classification(label)
    if score == score:
        properties["measurements"] = {"score": score}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def rectangle(x: float, y: float, width: float, height: float) -> dict[str, Any]:
    right, bottom = x + width, y + height
    return {"type": "Polygon", "coordinates": [[[x, y], [right, y], [right, bottom], [x, bottom], [x, y]]]}


def _collection(points: pd.DataFrame, images: pd.DataFrame) -> dict[str, Any]:
    features = [
        feature(point.image, point.label, {"type": "Point", "coordinates": [point.x, point.y]}, point.score)
        for point in points.itertuples()
    ]
    listed = [image_record(*row) for row in images.iterrows()]
    return {"type": "FeatureCollection", "images": listed, "features": features}


def move_by_bounds(labels: LabelSet, sign: int) -> tuple[LabelSet, list[str]]:
    """QuPath's origin is the corner of the slide's bounds: add it on reading, subtract it on writing."""
    bounds = labels.images[["bounds_x", "bounds_y"]]
    unknown = (
        "QuPath measures from a slide's bounds, which were taken to be (0, 0). For slides that have bounds, "
        "such as MRXS and SCN, pass --images."
    )
    notes = [unknown] if bounds["bounds_x"].isna().any() else []
    return labels.shifted(sign * bounds.fillna(0).to_numpy(dtype=float)), notes


def write(labels: LabelSet, path: Path, options: WriteOptions) -> list[str]:
    labels, notes = move_by_bounds(labels, -1)
    if options.as_folder:
        files = output_paths({image: image for image in labels.images.index}, ".geojson")
        for image, points in labels.by_image().items():
            write_json(path / files[image], _collection(points, labels.images.loc[[image]]))
        return notes
    write_json(path, _collection(labels.points, labels.images))
    if len(labels.images) > 1:
        notes.append("QuPath would put all of this file on one image. For a file per image, give --out a folder.")
    return notes


def write_with_hot_spot(
    cells: LabelSet,
    path: Path,
    *,
    corner: tuple[float, float],
    side_px: float,
    figures: dict[str, float],
    notes: Sequence[str],
) -> None:
    """The cells of one image, and the outline of its hot spot."""
    x, y = cells.images[["bounds_x", "bounds_y"]].iloc[0]
    properties = {
        "objectType": "annotation",
        "name": f"Hot spot: {figures['count']:,} in {figures['area_mm2']:g} mm2",
        "isLocked": True,
        "measurements": {name: value for name, value in figures.items() if math.isfinite(value)},
        "metadata": _OUTLINE | ({"ANNOTATION_DESCRIPTION": " ".join(notes)} if notes else {}),
    }
    collection = _collection(move_by_bounds(cells, -1)[0].points, cells.images)
    outline = rectangle(corner[0] - x, corner[1] - y, side_px, side_px)
    collection["features"].append({"type": "Feature", "geometry": outline, "properties": properties})
    write_json(path, collection)
