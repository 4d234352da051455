"""The formats that are an XML file per image: Pascal VOC, ImageJ's Cell Counter, ASAP and Aperio's ImageScope."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any
from xml.etree.ElementTree import Element, ParseError

import pydantic
import shapely
from defusedxml import DefusedXmlException, ElementTree

from histobench.errors import InputError, listing
from histobench.labels.formats.options import ReadOptions
from histobench.labels.formats.sources import (
    ImageRecord,
    ImagesNearby,
    Number,
    Record,
    files_under,
    relative_name,
    validated,
)
from histobench.labels.model import LabelSet, left_out
from histobench.labels.names import parts_of
from histobench.labels.shapes import Mark, cells_among, polygon

MAX_XML_BYTES = 256 * 1024**2
_APERIO_ELLIPSE, _APERIO_ARROW, _APERIO_RULER, _APERIO_COUNTER = "2345"

# ASAP and ImageScope write the decimal mark of the computer's language.
_Coordinate = Annotated[Number, pydantic.BeforeValidator(lambda text: str(text).replace(",", "."))]


class _Box(Record):
    name: str = ""
    xmin: _Coordinate
    ymin: _Coordinate
    xmax: _Coordinate
    ymax: _Coordinate
    score: _Coordinate | None = None


class _Vertex(Record):
    X: _Coordinate
    Y: _Coordinate
    Order: int = 0


_BOX, _IMAGE = pydantic.TypeAdapter(_Box), pydantic.TypeAdapter(ImageRecord)
_VERTICES = pydantic.TypeAdapter(list[_Vertex])


@dataclass
class _Sheet:
    """What one file says: facts of its image, and shapes, each with a class and a score."""

    facts: dict[str, str] = field(default_factory=dict)
    shapes: list[tuple[Any, str, float | None]] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)


def _values(element: Element, *paths: str) -> dict[str, str]:
    children = (child for path in paths for child in element.findall(path))
    return {child.tag: text for child in children if (text := (child.text or "").strip())}


def _corners(vertices: list[dict[str, str]], where: str) -> list[tuple[float, float]]:
    return [(at.X, at.Y) for at in sorted(validated(_VERTICES, vertices, where), key=lambda at: at.Order)]


def _box(corners: list[tuple[float, float]]) -> Any:
    return polygon([shapely.box(*shapely.MultiPoint(corners).bounds).exterior.coords])


def _voc(root: Element, file: Path) -> _Sheet:
    sheet = _Sheet(_values(root, "size/*") | {"file_name": root.findtext("filename", "")})
    for number, element in enumerate(root.findall("object"), 1):
        box = validated(_BOX, _values(element, "name", "score", "bndbox/*"), f"{file}, object {number}")
        sheet.shapes.append((_box([(box.xmin, box.ymin), (box.xmax, box.ymax)]), box.name, box.score))
    return sheet


def _cell_counter(root: Element, file: Path) -> _Sheet:
    sheet = _Sheet({"file_name": root.findtext("*/Image_Filename", "").removeprefix("Counter Window - ")})
    for kind in root.iterfind("Marker_Data/Marker_Type"):
        label = kind.findtext("Name", "").strip() or f"Type {kind.findtext('Type', '').strip()}"
        markers = [{axis: marker.findtext(f"Marker{axis}", "") for axis in "XY"} for marker in kind.iterfind("Marker")]
        sheet.shapes.append((shapely.MultiPoint(_corners(markers, f"{file}, markers of {label}")), label, None))
    return sheet


def _asap(root: Element, file: Path) -> _Sheet:
    sheet = _Sheet()
    for number, element in enumerate(root.iterfind("Annotations/Annotation"), 1):
        corners = _corners([at.attrib for at in element.iter("Coordinate")], f"{file}, annotation {number}")
        kind, group = element.get("Type", "").casefold(), element.get("PartOfGroup", "None")
        if not corners or kind == "measurement":
            sheet.skipped["that is a measurement, or empty"] += 1
            continue
        is_box = kind == "rectangle"
        shape = (
            shapely.MultiPoint(corners)
            if kind in ("dot", "pointset")
            else _box(corners)
            if is_box
            else polygon([corners])
        )
        sheet.shapes.append((shape, "" if group == "None" else group, None))
    return sheet


def _names_in_aperio(layer: Element, region: Element) -> Iterator[str]:
    """Where users put a class. ImageScope itself numbers layers and counted cells."""
    yield re.sub(r"^Layer \d+$", "", layer.get("Name", ""))
    for attribute in layer.iterfind("Attributes/Attribute"):
        name = attribute.get("Name", "")
        yield attribute.get("Value", "") if name == "Description" else name
    yield re.sub(r"^\d+$", "", region.get("Text", ""))


def _aperio(root: Element, file: Path) -> _Sheet:
    sheet, layers = _Sheet({"mpp": root.get("MicronsPerPixel", "").replace(",", ".")}), root.findall("Annotation")
    for layer in layers:
        unnamed = f"Layer {layer.get('Id', '')}" if len(layers) > 1 else ""
        for region in layer.iterfind("Regions/Region"):
            where, kind = f"{file}, layer {layer.get('Id')}, region {region.get('Id')}", region.get("Type")
            corners = _corners([vertex.attrib for vertex in region.iter("Vertex")], where)
            if not corners or kind in (_APERIO_ARROW, _APERIO_RULER) or region.get("NegativeROA") == "1":
                sheet.skipped["that is an arrow, a ruler, a negative region, or empty"] += 1
                continue
            if kind == _APERIO_COUNTER or region.get("GeoShape") == "Points":
                shape = shapely.MultiPoint(corners)
            else:
                shape = _box(corners) if kind == _APERIO_ELLIPSE or len(corners) == 2 else polygon([corners])
            sheet.shapes.append((shape, next(filter(str.strip, _names_in_aperio(layer, region)), unnamed), None))
    return sheet


# Each format's root element, and its reader.
KINDS: dict[str, tuple[str, Callable[[Element, Path], _Sheet]]] = {
    "voc": ("annotation", _voc),
    "cell-counter": ("CellCounter_Marker_File", _cell_counter),
    "asap": ("ASAP_Annotations", _asap),
    "aperio": ("Annotations", _aperio),
}


def _root(file: Path) -> Element:
    if file.stat().st_size > MAX_XML_BYTES:
        raise InputError(f"{file} is larger than the limit of {MAX_XML_BYTES // 1024**2} MiB.")
    try:
        return ElementTree.parse(file).getroot()
    except DefusedXmlException as error:
        raise InputError(f"{file} declares XML entities, which are not read.") from error
    except (ParseError, LookupError, ValueError) as error:
        raise InputError(f"{file} is not valid XML: {error}.") from error


def format_of(file: Path) -> str:
    tag = _root(file).tag
    for name, (root_tag, _) in KINDS.items():
        if tag == root_tag:
            return name
    raise InputError(
        f"{file} is not Pascal VOC, nor a file of ImageJ's Cell Counter, ASAP or Aperio: its root element is <{tag}>."
    )


def read(format_name: str, path: Path, options: ReadOptions) -> LabelSet:
    """A file belongs to the image of its own name, if there is one near it: the name inside goes stale on renaming."""
    root_tag, sheet_in = KINDS[format_name]
    marks, images, renamed, skipped = [], [], [], Counter[str]()
    owners, nearby = dict[str, Path](), ImagesNearby()
    for file in files_under(path, [".xml"]):
        if (root := _root(file)).tag != root_tag:
            raise InputError(f"{file} is not in the format {format_name}: its root is <{root.tag}>, not <{root_tag}>.")
        sheet = sheet_in(root, file)
        stated, own = sheet.facts.get("file_name", "").strip(), relative_name(file, path)
        name, found = stated or own, nearby.of(file)
        spellings = {spelling.casefold() for image in found for spelling in (image.name, image.stem)}
        if stated and found and parts_of(stated)[-1].casefold() not in spellings:
            name = own.removesuffix(file.stem) + found[0].name
            renamed.append(f"{file.name} says {stated} and is read as {name}")
        if owners.setdefault(name, file) != file:
            raise InputError(
                f"{owners[name]} and {file} both hold labels of the image {name}. "
                "If a name inside a file is stale, correct it, "
                "or put each file beside the image of its own name."
            )
        facts = {key: value for key, value in sheet.facts.items() if value}
        images.append(validated(_IMAGE, facts | {"file_name": name}, str(file)).facts())
        marks += [Mark(name, *shape, may_be_region=format_name != "voc") for shape in sheet.shapes]
        skipped += sheet.skipped
    points, notes = cells_among(marks)
    notes += [note for why, n in skipped.items() for note in left_out(n, "annotation", why)]
    if renamed:
        notes.append(f"A file belongs to the image of its own name: {listing(renamed, 3)}.")
    return LabelSet.build(points, images, name=str(path), notes=notes)
