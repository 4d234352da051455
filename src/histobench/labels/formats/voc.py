"""Pascal VOC: an XML file per image, with a box for each object."""

from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

import pydantic
from defusedxml import DefusedXmlException, ElementTree

from histobench.errors import InputError
from histobench.labels.formats.options import ReadOptions
from histobench.labels.formats.sources import (
    ImageRecord,
    Number,
    Record,
    files_under,
    relative_name,
    validated,
)
from histobench.labels.model import LabelSet
from histobench.labels.shapes import centres_note

MAX_XML_BYTES = 256 * 1024**2


class _Object(Record):
    name: str = ""
    xmin: Number
    ymin: Number
    xmax: Number
    ymax: Number
    score: Number | None = None


_OBJECT, _IMAGE = pydantic.TypeAdapter(_Object), pydantic.TypeAdapter(ImageRecord)


def _root(file: Path) -> Element:
    if file.stat().st_size > MAX_XML_BYTES:
        raise InputError(f"{file} is larger than the limit of {MAX_XML_BYTES // 1024**2} MiB.")
    try:
        root = ElementTree.parse(file).getroot()
    except DefusedXmlException as error:
        raise InputError(f"{file} declares XML entities, which are not read.") from error
    except (ParseError, LookupError, ValueError) as error:
        raise InputError(f"{file} is not valid XML: {error}.") from error
    if root.tag != "annotation":
        raise InputError(f"{file} is not Pascal VOC: its root element is <{root.tag}>, not <annotation>.")
    return root


def _values(element: Element, *paths: str) -> dict[str, str]:
    children = (child for path in paths for child in element.findall(path))
    return {child.tag: text for child in children if (text := (child.text or "").strip())}


def read(path: Path, options: ReadOptions) -> LabelSet:
    points: list[dict[str, Any]] = []
    images, owners = [], dict[str, Path]()
    for file in files_under(path, [".xml"]):
        root = _root(file)
        name = _values(root, "filename").get("filename", relative_name(file, path))
        if owners.setdefault(name, file) != file:
            raise InputError(f"{owners[name]} and {file} both hold labels of the image {name}.")
        images.append(validated(_IMAGE, _values(root, "size/*") | {"file_name": name}, str(file)).facts())
        for number, element in enumerate(root.findall("object"), 1):
            box = validated(_OBJECT, _values(element, "name", "score", "bndbox/*"), f"{file}, object {number}")
            centre = {"x": (box.xmin + box.xmax) / 2, "y": (box.ymin + box.ymax) / 2}
            points.append({"image": name, **centre, "label": box.name, "score": box.score})
    return LabelSet.build(points, images, name=str(path), notes=centres_note(len(points)))
