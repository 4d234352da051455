"""Each format by its name, with what it can hold."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from histobench.errors import InputError
from histobench.labels.formats import (
    coco,
    geojson,
    midog,
    midog_submission,
    mitos,
    points_csv,
    sliderunner,
    tupac,
    votes,
    xml_files,
    yolo,
)
from histobench.labels.formats.options import ReadOptions, WriteOptions
from histobench.labels.model import LabelSet


@dataclass(frozen=True)
class Format:
    """`holds` is what survives writing. Output is a folder unless its path ends in one of `suffixes`."""

    read: Callable[[Path, ReadOptions], LabelSet] | None
    write: Callable[[LabelSet, Path, WriteOptions], list[str]] | None = None
    holds: tuple[str, ...] = ()
    suffixes: tuple[str, ...] | None = None

    def writes_folder(self, path: Path) -> bool:
        return self.suffixes is not None and path.suffix.lower() not in self.suffixes


_IMAGE_FACTS = ("empty images", "size", "case", "mpp")
FORMATS = {
    "csv": Format(points_csv.read, points_csv.write, ("score", "case", "mpp")),
    "tupac": Format(tupac.read, tupac.write, ("empty images", "score", "case"), suffixes=()),
    "sliderunner": Format(sliderunner.read, sliderunner.write, ("empty images", "size", "votes")),
    "midog": Format(midog.read, midog.write, (*_IMAGE_FACTS, "score", "votes")),
    "midog-submission": Format(
        midog_submission.read, midog_submission.write, ("empty images", "score", "mpp"), (".json",)
    ),
    "coco": Format(coco.read, coco.write, (*_IMAGE_FACTS, "score")),
    "coco-results": Format(None, coco.write_results, (*_IMAGE_FACTS, "score")),
    "geojson": Format(geojson.read, geojson.write, (*_IMAGE_FACTS, "score"), geojson.SUFFIXES),
    "mitos": Format(mitos.read),
    **{name: Format(partial(xml_files.read, name)) for name in xml_files.KINDS},
    "yolo": Format(yolo.read),
    "votes": Format(votes.read),
}


def format_named(name: str) -> Format:
    if name not in FORMATS:
        raise InputError(f"There is no label format {name}. The formats are: {', '.join(FORMATS)}.")
    return FORMATS[name]
