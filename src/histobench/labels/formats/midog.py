"""MIDOG JSON: like COCO, but `bbox` is x1, y1, x2, y2, and `labels` holds the votes in order."""

from pathlib import Path

from histobench.files.documents import write_json
from histobench.labels.formats.boxes import read_boxes, to_document
from histobench.labels.formats.options import ReadOptions, WriteOptions
from histobench.labels.model import LabelSet
from histobench.notes import Remark


def read(path: Path, options: ReadOptions) -> LabelSet:
    labels = read_boxes(path, corners=True).noting(Remark("Read as MIDOG: the centre of each box x1,y1,x2,y2."))
    if labels.votes.empty:
        return labels
    return labels.noting(Remark("MIDOG names no readers: reader 1 is each cell's first vote, reader 2 its second."))


def write(labels: LabelSet, path: Path, options: WriteOptions) -> list[str]:
    write_json(path, to_document(labels, options, corners=True))
    notes = [f"Each point is a square of {options.box_px:g} px (--box-px)."]
    turns = "reader " + (labels.votes.groupby("point").cumcount() + 1).astype(str)
    if (turns != labels.votes["reader"]).any():
        notes.append("Dropped: the readers' names. Votes keep only their order, so one place can mix readers.")
    return notes
