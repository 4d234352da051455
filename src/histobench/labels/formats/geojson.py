"""QuPath's GeoJSON: a file per image. Our own `images` list keeps what QuPath has no place for."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
import pydantic

from histobench.errors import InputError
from histobench.files.documents import read_json, write_json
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
from histobench.labels.model import UNCLASSIFIED, LabelSet, left_out
from histobench.labels.names import output_paths
from histobench.labels.shapes import centres_note, polygon_centre

SUFFIXES = (".geojson", ".json")
_OUTLINE = {"histobench": "hot spot"}  # metadata that tells an outline from a cell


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


class _Properties(Record):
    classification: _Class | str | None = None
    measurements: dict[str, Any] | list[dict[str, Any]] | None = None
    metadata: dict[str, Any] | None = None
    childObjects: Sequence["_Feature"] = ()

    def score(self) -> object:
        """Before QuPath 0.4, measurements were a list."""
        found = self.measurements or {}
        pairs = found.items() if isinstance(found, dict) else [(m.get("name"), m.get("value")) for m in found]
        return next((value for name, value in pairs if str(name).casefold() == "score"), None)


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


def _positions(geometry: _Geometry, where: str) -> list[Any]:
    given = validated(_COORDINATES[geometry.type], geometry.coordinates, f"{where}, coordinates")
    several = given if geometry.type.startswith("Multi") else [given]
    return [polygon_centre(several)] if geometry.type.endswith("Polygon") else several


def _read_file(file: Path, name: str, kinds: Counter[str]) -> tuple[list[tuple], list[dict[str, Any]]]:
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
    default = named.pop() if len(named) == 1 else name
    points = []
    for feature, where in features:
        geometry = feature.nucleusGeometry or feature.geometry
        kinds[geometry.type if geometry else ""] += 1
        if geometry and geometry.type in _COORDINATES:
            properties = feature.properties or _Properties()
            image = feature.image or default
            score = validated(_SCORE, properties.score(), f"{where}, score")
            label = str(properties.classification or "")
            points += [(image, x, y, label, score) for x, y in _positions(geometry, where)]
    return points, images or ([] if points else [{"image": name}])


def read(path: Path, options: ReadOptions) -> LabelSet:
    files = files_under(path, SUFFIXES[:1]) or files_under(path, SUFFIXES)
    points, images, kinds = [], [], Counter[str]()
    owners: dict[str, Path] = {}
    for file in files:
        its_points, its_images = _read_file(file, relative_name(file, path), kinds)
        for image in {point[0] for point in its_points} | {image["image"] for image in its_images}:
            if owners.setdefault(image, file) != file:
                raise InputError(f"{owners[image]} and {file} both hold labels of the image {image}.")
        points += its_points
        images += its_images
    notes = centres_note(kinds["Polygon"] + kinds["MultiPolygon"])
    others = sum(n for kind, n in kinds.items() if kind not in _COORDINATES)
    notes += left_out(others, "feature", "that is neither point nor polygon")
    frame = pd.DataFrame(points, columns=["image", "x", "y", "label", "score"])
    return LabelSet.build(frame, images, name=str(path), notes=notes)


def feature(image: str, label: str, geometry: dict[str, Any], score: float = float("nan")) -> dict[str, Any]:
    properties: dict[str, Any] = {"objectType": "annotation", "metadata": {"image": image}}
    if label != UNCLASSIFIED:
        properties["classification"] = {"name": label}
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
        "measurements": figures,
        "metadata": _OUTLINE | ({"ANNOTATION_DESCRIPTION": " ".join(notes)} if notes else {}),
    }
    collection = _collection(move_by_bounds(cells, -1)[0].points, cells.images)
    outline = rectangle(corner[0] - x, corner[1] - y, side_px, side_px)
    collection["features"].append({"type": "Feature", "geometry": outline, "properties": properties})
    write_json(path, collection)
