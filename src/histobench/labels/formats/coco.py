"""COCO JSON, whose `bbox` is x, y, width, height, and the list of results that pycocotools scores against it."""

from pathlib import Path

from histobench.errors import InputError, counted, listing
from histobench.files.documents import write_json
from histobench.labels.classes import has_no_classes
from histobench.labels.formats.boxes import ids_in, read_boxes, to_document
from histobench.labels.formats.options import ReadOptions, WriteOptions
from histobench.labels.model import MITOSIS, UNCLASSIFIED, LabelSet


def read(path: Path, options: ReadOptions) -> LabelSet:
    return read_boxes(path, corners=False).noting("Read as COCO: the centre of each box x,y,width,height.")


def write(labels: LabelSet, path: Path, options: WriteOptions) -> list[str]:
    write_json(path, to_document(labels, options, corners=False))
    notes = [f"Each point is a square of {options.box_px:g} px (--box-px)."]
    if unsized := int(labels.images["width"].isna().sum()):
        notes.append(f"No size is known for {counted(unsized, 'image')}, and some tools need one: see --images.")
    return notes


def write_results(labels: LabelSet, path: Path, options: WriteOptions) -> list[str]:
    """Results name no image and no class, so only the ids of the file that they are scored against will do."""
    if options.ids_from is None:
        raise InputError(
            "COCO results refer to images and classes by their ids. Name the COCO file of the labels with "
            "`labels convert --to coco-results --ids-from FILE`."
        )
    images, classes = ids_in(options.ids_from, labels)
    notes = [f"Each point is a square of {options.box_px:g} px (--box-px)."]
    if has_no_classes(labels) and UNCLASSIFIED not in classes and (len(classes) == 1 or MITOSIS in classes):
        meant = MITOSIS if MITOSIS in classes else next(iter(classes))
        classes[UNCLASSIFIED] = classes[meant]
        notes.append(f"The source names no classes: its points count as {meant}.")
    if absent := [name for name in labels.points["image"].unique() if name not in images]:
        raise InputError(f"{options.ids_from} does not list {counted(len(absent), 'image')}: {listing(absent, 3)}.")
    if absent := [name for name in labels.counts if name not in classes]:
        raise InputError(f"{options.ids_from} has no class {absent[0]}, only {listing(classes)}. Rename it with --map.")
    side, points = options.box_px, labels.points.fillna({"score": 1.0})
    write_json(
        path,
        [
            {
                "image_id": images[point.image],
                "category_id": classes[point.label],
                "bbox": [point.x - side / 2, point.y - side / 2, side, side],
                "score": point.score,
            }
            for point in points.itertuples()
        ],
    )
    if unscored := int(labels.points["score"].isna().sum()):
        notes.append(f"With no score, {counted(unscored, 'point')} got the score 1.")
    return notes
