"""The JSON that COCO and MIDOG share. They differ in what the last two numbers of a `bbox` mean."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import pydantic

from histobench.errors import InputError, counted
from histobench.files.documents import read_json
from histobench.labels.classes import canonical
from histobench.labels.formats.options import WriteOptions
from histobench.labels.formats.sources import ImageRecord, Number, Record, image_record, validated, whole
from histobench.labels.model import HARD_NEGATIVE, MITOSIS, LabelSet
from histobench.labels.names import resolve
from histobench.labels.shapes import polygon_centre
from histobench.stats.intervals import Floats

_CATEGORY_NAMES = {MITOSIS: "mitotic figure", HARD_NEGATIVE: "not mitotic figure"}


# What COCO requires of every file, and says nothing of a cell or its image.
_BOOKKEEPING = {"id", "iscrowd", "license", "coco_url", "flickr_url", "date_captured"}


class _Image(ImageRecord):
    model_config = pydantic.ConfigDict(extra="allow")

    id: str


class _Category(Record):
    id: str
    name: str


class _Annotation(Record):
    model_config = pydantic.ConfigDict(extra="allow")

    image_id: str
    category_id: str
    bbox: Annotated[tuple[Number, Number, Number, Number] | None, pydantic.BeforeValidator(lambda box: box or None)] = (
        None
    )
    segmentation: Any = None
    area: Number | None = None
    score: Number | None = None
    labels: list[str] | None = None


class Document(Record):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation]
    info: Any = None

    @property
    def boxes(self) -> Floats:
        return np.array([annotation.bbox for annotation in self.annotations], dtype=float).reshape(-1, 4)


_DOCUMENT = pydantic.TypeAdapter(Document)
_OUTLINES = pydantic.TypeAdapter(list[Annotated[list[Number], pydantic.Field(min_length=2)]])
_OVERHANG = 1.05  # a box in fractions may reach a little beyond its image


def parse(path: Path, content: object = None) -> tuple[Document, list[str]]:
    """Every annotation gets a box in pixels: an outline without one gets a box of no size at its centre."""
    document = validated(_DOCUMENT, read_json(path) if content is None else content, str(path))
    for entry in document.annotations:
        entry.bbox = None if entry.segmentation and not any(entry.bbox or ()) else entry.bbox
    boxed, notes = [entry for entry in document.annotations if entry.bbox], []
    values = np.abs([entry.bbox or () for entry in boxed])
    if boxed and values.max() <= _OVERHANG and (values % 1).any():
        sizes = {image.id: (image.width, image.height) for image in document.images}
        for entry in boxed:
            width, height = sizes.get(entry.image_id, (None, None))
            if not (width and height):
                raise InputError(
                    f"{path}: its boxes are fractions of the image, from 0 to 1, and the image with the id "
                    f"{entry.image_id} has no width and height to turn them into pixels."
                )
            entry.bbox = tuple(np.multiply(entry.bbox or (), [width, height] * 2).round(6).tolist())
            entry.area = entry.area * width * height if entry.area and entry.area <= 1 else entry.area
        notes.append("Its boxes are fractions of the image, and were multiplied by its width and height.")
    for index, entry in enumerate(document.annotations):
        if entry.bbox is None:
            entry.bbox = (*_centre_of_outlines(entry.segmentation, f"{path}, annotations[{index}]"), 0, 0)
    if outlined := len(document.annotations) - len(boxed):
        notes.append(f"Counted by the centre of the polygon: {counted(outlined, 'annotation')} with no box.")
    return document, notes


def _centre_of_outlines(segmentation: object, where: str) -> tuple[float, float]:
    if not (segmentation and isinstance(segmentation, list)):
        raise InputError(f"{where} has no bbox and no polygon. Run-length masks are not read.")
    outlines = segmentation if isinstance(segmentation[0], list) else [segmentation]
    outlines = validated(_OUTLINES, outlines, f"{where}.segmentation")
    if any(len(outline) % 2 for outline in outlines):
        raise InputError(f"{where}.segmentation: a polygon has an x without a y.")
    return polygon_centre([[np.reshape(outline, (-1, 2))] for outline in outlines])


def _beyond_images(document: Document, centres: Floats) -> int:
    sizes = {image.id: (image.width or np.inf, image.height or np.inf) for image in document.images}
    limits = [sizes.get(annotation.image_id, (np.inf, np.inf)) for annotation in document.annotations]
    return int((centres > limits).any(axis=1).sum())


def convention(path: Path, document: Document) -> str:
    """`coco` or `midog`, if the file decides."""
    if not document.annotations:
        return "coco"
    start, end = np.hsplit(document.boxes, 2)
    if any(entry.segmentation and not size.any() for entry, size in zip(document.annotations, end, strict=True)):
        return "coco"
    areas = np.array([annotation.area for annotation in document.annotations], dtype=float)
    as_size, as_corner = (np.isclose(areas, size.prod(axis=1)).all() for size in (end, end - start))
    if as_size != as_corner:
        return "coco" if as_size else "midog"
    # One broken box must not turn a MIDOG file into a COCO file: it is named when the file is read.
    can_be_corners = (end >= start).all(axis=1).mean()
    if can_be_corners < 0.5 or not start.any():
        return "coco"
    same_size, same_span = (_mostly_equal(size) for size in (end, end - start))
    if same_size != same_span:
        return "coco" if same_size else "midog"
    if _beyond_images(document, start + end / 2) > _beyond_images(document, (start + end) / 2):
        return "midog"
    if can_be_corners < 0.9:
        return "coco"
    if "midog" in str(document.info).casefold() or any(entry.labels for entry in document.annotations):
        return "midog"
    raise InputError(
        f"{path}: its boxes could be x,y,width,height or x1,y1,x2,y2, and nothing in it decides. "
        "Pass --format coco for the first or --format midog for the second."
    )


def _mostly_equal(sizes: Floats) -> bool:
    """Boxes drawn round points have one size."""
    return len(sizes) >= 3 and np.isclose(sizes, np.median(sizes, axis=0)).all(axis=1).mean() >= 0.9


def _by_id(path: Path, kind: str, entries: list[tuple[str, str]]) -> dict[str, str]:
    names: dict[str, str] = {}
    for key, name in entries:
        if names.setdefault(key, name) != name:
            raise InputError(f"{path}: {names[key]} and {name} have the same {kind} id, {key}.")
    return names


def read_boxes(path: Path, *, corners: bool) -> LabelSet:
    document, notes = parse(path)
    start, end = np.hsplit(document.boxes, 2)
    if (inverted := (end < (start if corners else 0)).any(axis=1)).any():
        meaning = "x1,y1,x2,y2 as in MIDOG" if corners else "x,y,width,height as in COCO"
        raise InputError(f"{path}, annotations[{inverted.argmax()}]: its bbox cannot be {meaning}. See --format.")
    images = _by_id(path, "image", [(image.id, image.file_name) for image in document.images])
    classes = _by_id(path, "category", [(category.id, category.name) for category in document.categories])
    points, votes = [], []
    for index, entry in enumerate(document.annotations):
        try:
            points.append((images[entry.image_id], classes[entry.category_id], entry.score))
            votes += [(index, f"reader {turn}", classes[key]) for turn, key in enumerate(entry.labels or [], 1)]
        except KeyError as error:
            problem = f"no image or category has the id {error.args[0]}"
            raise InputError(f"{path}, annotations[{index}]: {problem}.") from error
    x, y = ((start + end) / 2 if corners else start + end / 2).T
    built = LabelSet.build(
        pd.DataFrame(points, columns=["image", "label", "score"]).assign(x=x, y=y),
        [image.facts() for image in document.images],
        pd.DataFrame(votes, columns=["point", "reader", "label"]),
        name=str(path),
        notes=notes,
    )
    entries: list[Record] = [*document.images, *document.annotations]
    keys = dict.fromkeys(key for entry in entries for key in entry.model_extra or ())
    return replace(built, unread=tuple(key for key in keys if key not in _BOOKKEEPING))


def ids_in(path: Path, labels: LabelSet) -> tuple[dict[str, Any], dict[str, Any]]:
    """The ids that a COCO or MIDOG file gives to images and to classes, by the names that `labels` has for them."""
    content = read_json(path)
    document = validated(_DOCUMENT, content, str(path))
    images = {image.file_name: raw["id"] for image, raw in zip(document.images, content["images"], strict=True)}
    found = resolve(labels.images.index, images, source=labels.name, target=path)
    spelled = {name.casefold(): name for name in labels.counts}
    names = (canonical(category.name) for category in document.categories)
    classes = {
        spelled.get(name.casefold(), name): raw["id"] for name, raw in zip(names, content["categories"], strict=True)
    }
    return {name: images[theirs] for name, theirs in found.items()}, classes


def _numbered(names: Iterable[str], kept: dict[str, Any]) -> dict[str, Any]:
    """Whatever has no id yet gets a number above all that are taken."""
    free = count(1 + max((int(key) for key in map(str, kept.values()) if key.isdecimal()), default=0))
    return {name: kept[name] if name in kept else next(free) for name in names}


def to_document(labels: LabelSet, options: WriteOptions, *, corners: bool) -> dict[str, Any]:
    """A square on each point. MIDOG's two classes keep their ids, 1 and 2, and their names."""
    box_px = options.box_px
    kept_images, kept_classes = ids_in(options.ids_from, labels) if options.ids_from else ({}, {})
    image_ids = _numbered(labels.images.index, kept_images)
    used = set(labels.counts) | (set(labels.votes["label"]) if corners else set())
    first = list(_CATEGORY_NAMES) if corners else [name for name in _CATEGORY_NAMES if name in used]
    ids = _numbered([*first, *sorted(used - set(first))], {} if corners else kept_classes)
    votes = labels.votes["label"].map(ids).groupby(labels.votes["point"]).agg(list).to_dict() if corners else {}
    annotations = []
    for point in labels.points.itertuples():
        start = [point.x - box_px / 2, point.y - box_px / 2]
        end = [point.x + box_px / 2, point.y + box_px / 2] if corners else [box_px, box_px]
        entry = {"id": point.Index + 1, "image_id": image_ids[point.image], "category_id": ids[point.label]}
        entry |= {"bbox": [whole(value) for value in start + end], "area": whole(box_px**2), "iscrowd": 0}
        entry |= {"score": point.score} if point.score == point.score else {}
        annotations.append(entry | ({"labels": votes[point.Index]} if point.Index in votes else {}))
    names = _CATEGORY_NAMES if corners else {}
    return {
        "info": {"description": "MIDOG boxes: x1, y1, x2, y2" if corners else "COCO boxes: x, y, width, height"},
        "licenses": [],
        "images": [{"id": image_ids[name], **image_record(name, row)} for name, row in labels.images.iterrows()],
        "categories": [{"id": number, "name": names.get(name, name)} for name, number in ids.items()],
        "annotations": annotations,
    }
