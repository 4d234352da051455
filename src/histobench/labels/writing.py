"""Write a label set in any format, and say what the format cannot hold."""

import math
from pathlib import Path

from histobench.cohort.image_table import known, write_image_table
from histobench.errors import InputError, counted, listing
from histobench.files.atomic import new_folder
from histobench.labels.arrays import Labels
from histobench.labels.formats.options import BOX_PX, WriteOptions
from histobench.labels.formats.registry import FORMATS, format_named
from histobench.labels.model import LabelSet
from histobench.labels.output import check_free, check_outside
from histobench.labels.reading import as_labels
from histobench.labels.tiles import unstitch

_WITH_IDS = ("coco", "midog")


class OnlyVotesDropped(str):
    """The note that a format has no place for the votes, and loses nothing else of the points."""


def _dropped(labels: LabelSet, holds: tuple[str, ...], has_image_table: bool) -> list[str]:
    images = labels.images
    of_points = {
        "score": (labels.points["score"].notna().sum(), "the scores of", "point"),
        "votes": (len(labels.votes), "all", "vote"),
    }
    of_images = {
        "empty images": (
            len(images) - labels.points["image"].nunique(),
            "the entries, with no points, of",
            "image",
        ),
        "size": (known(images["width"]).sum(), "the size of", "image"),
        "case": (known(images["case"]).sum(), "the case of", "image"),
        "mpp": (known(images["mpp"]).sum(), "the mpp of", "image"),
    }
    notes = []
    for kinds, remedy in [(of_points, ""), ({} if has_image_table else of_images, " See --images-out.")]:
        lost = {k: f"{what} {counted(int(n), noun)}" for k, (n, what, noun) in kinds.items() if n and k not in holds}
        kind = OnlyVotesDropped if list(lost) == ["votes"] else str
        notes += [kind(f"Dropped: {'; '.join(lost.values())}.{remedy}")] if lost else []
    if labels.unread:
        notes.append(f"Dropped: the source's column{'s' * (len(labels.unread) > 1)} {listing(labels.unread, 20)}.")
    return notes


def write_labels(
    labels: Labels,
    out: Path | str,
    *,
    format: str,
    images_out: Path | str | None = None,
    offsets: Path | str | None = None,
    box_px: float = BOX_PX,
    threshold: float | None = None,
    ids_from: Path | str | None = None,
    overwrite: bool = False,
) -> list[str]:
    """Write labels in a format, and return notes on what was dropped or made up.

    Args:
        labels: A label set, a file or folder that holds one, or a DataFrame of points.
        out: The file to write, or a new folder for a format with a file for each image.
        format: The label format, such as "csv", "geojson" or "coco".
        images_out: Also write the image table to this file. It keeps the facts that a format has no place for.
        offsets: A table of tile positions, by which stitched images are taken apart.
        box_px: For coco and midog, the side of each point's square.
        threshold: For midog-submission, the score above which a point is named a mitotic figure.
        ids_from: For coco, coco-results and midog, a COCO or MIDOG file whose ids the images and classes get. By
            default it is the source, if that is such a file.
        overwrite: Replace earlier output.

    Example:
        >>> notes = write_labels("cells/labels.csv", "for-qupath", format="geojson")
        >>> len(read_labels("for-qupath").points)
        21
    """
    target, out = format_named(format), Path(out)
    if target.write is None:
        writable = ", ".join(name for name, other in FORMATS.items() if other.write)
        raise InputError(f"The format {format} is read, but not written. These are written: {writable}.")
    if not (math.isfinite(box_px) and box_px > 0):
        raise InputError(f"--box-px must be above 0, not {box_px:g}.")
    if threshold is not None and (format != "midog-submission" or math.isnan(threshold)):
        raise InputError("--threshold takes a number, and only with --to midog-submission.")
    if ids_from is not None and format not in (*_WITH_IDS, "coco-results"):
        raise InputError("--ids-from goes only with --to coco, coco-results or midog.")
    labels = as_labels(labels)
    if ids_from is None and labels.format in _WITH_IDS:
        ids_from = next((source for source in labels.sources[:1] if source.is_file()), None)
    inputs = (*labels.sources, *([Path(ids_from)] if ids_from else []))
    labels.require_positions()
    moved: list[str] = []
    if offsets is not None and format != "tupac":
        labels, moved = unstitch(labels, Path(offsets), as_tupac=False)
        moved.insert(0, "The points moved from the stitched images onto their tiles.")
    options = WriteOptions(
        target.writes_folder(out),
        Path(offsets) if offsets else None,
        box_px,
        threshold,
        Path(ids_from) if ids_from else None,
    )
    if images_out is not None:
        if Path(images_out).resolve() == out.resolve():
            raise InputError("--images-out and --out must differ.")
        check_free(Path(images_out), inputs, overwrite=overwrite)
    if options.as_folder:
        check_outside(out, labels.sources)
        with new_folder(out) as scratch:
            notes = target.write(labels, scratch, options)
    elif out.is_dir():
        raise InputError(f"The format {format} is one file, and {out} is a folder.")
    else:
        check_free(out, inputs, overwrite=overwrite)
        notes = target.write(labels, out, options)
    if images_out is not None:
        write_image_table(labels.images, Path(images_out))
    return moved + notes + _dropped(labels, target.holds, images_out is not None)
