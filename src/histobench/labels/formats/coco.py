"""COCO JSON, whose `bbox` is x, y, width, height."""

from pathlib import Path

from histobench.errors import counted
from histobench.files.documents import write_json
from histobench.labels.formats.boxes import read_boxes, to_document
from histobench.labels.formats.options import ReadOptions, WriteOptions
from histobench.labels.model import LabelSet


def read(path: Path, options: ReadOptions) -> LabelSet:
    return read_boxes(path, corners=False).noting("Read as COCO: the centre of each box x,y,width,height.")


def write(labels: LabelSet, path: Path, options: WriteOptions) -> list[str]:
    write_json(path, to_document(labels, options.box_px, corners=False))
    notes = [f"Each point is a square of {options.box_px:g} px (--box-px)."]
    if unsized := int(labels.images["width"].isna().sum()):
        notes.append(f"No size is known for {counted(unsized, 'image')}, and some tools need one: see --images.")
    return notes
