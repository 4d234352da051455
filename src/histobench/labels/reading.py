"""Read a label set in any format."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from histobench.errors import InputError, counted
from histobench.labels import image_facts
from histobench.labels.classes import with_class_names
from histobench.labels.formats import geojson
from histobench.labels.formats.options import ReadOptions
from histobench.labels.formats.recognise import kind_of_file, recognise
from histobench.labels.formats.registry import format_named
from histobench.labels.model import LabelSet, outside_images
from histobench.labels.tiles import stitch

Source = LabelSet | Path | str


def _read_format(path: Path, name: str | None, options: ReadOptions) -> LabelSet:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    try:
        name = name or recognise(path, options)
        reader = format_named(name).read
        if reader is None:
            raise InputError(f"{path}: the format {name} is written, but not read.")
        if options.where and name not in ("csv", "votes"):
            raise InputError(f"--where chooses rows of a table, and {path} is in the format {name}.")
        labels = reader(path, options)
    except OSError as error:
        raise InputError(f"{error.filename or path} cannot be read: {error.strerror}.") from error
    return replace(labels, name=path.name or str(path.resolve()), format=name, sources=(path,))


def _doubts(labels: LabelSet) -> list[str]:
    """Signs of swapped axes, of another resolution, or of a file joined to itself."""
    outside, placed = int(outside_images(labels).sum()), labels.points.dropna(subset="x")
    repeated = int(placed.duplicated(["image", "x", "y", "label"]).sum())
    found = {"outside the image": outside, "at the same position as another of the same class": repeated}
    return [f"Kept: {counted(n, 'point')} {doubt}." for doubt, n in found.items() if n]


def read_labels(
    source: Path | str,
    *,
    format: str | None = None,
    classes: Mapping[str, str] | None = None,
    images: Path | str | None = None,
    split: str | None = None,
    mpp: float | None = None,
    case_pattern: str | None = None,
    offsets: Path | str | None = None,
    image_name: str | None = None,
    columns: Mapping[str, str] | None = None,
    where: Mapping[str, str | Sequence[str]] | None = None,
    readers: Sequence[str] = (),
    allow_empty: bool = False,
) -> LabelSet:
    """Read labels, votes or detections. The format is recognised unless `format` names it.

    - `classes` renames classes. The public spellings of the mitosis classes need no entry.
    - `images` is an image table or a folder of images. `split` keeps one split of the table.
    - `mpp` sets every image's micrometres per pixel. `case_pattern` finds the case in each image's name.
    - `offsets` is a table of tile positions: points on tiles move to the stitched images.
    - `image_name` names the image of a source that has only one, such as a QuPath export.
    - For tables: `columns` maps roles to column names, `where` keeps the rows with these values, and
      `readers` names the columns that hold votes.
    - `allow_empty` accepts a source with no image at all, as from a detector that found nothing.
    """
    path = Path(source)
    if split is not None and (images is None or Path(images).is_dir()):
        raise InputError("--split needs --images with a table that has a split column.")
    labels = _read_format(path, format, ReadOptions(columns or {}, where or {}, readers, image_name))
    if labels.images.empty and not allow_empty:
        raise InputError(f"{path} is empty: read as {labels.format}, it holds no images and no points.")
    labels = with_class_names(labels, classes or {})
    if image_name is not None and len(labels.images) == 1:
        labels = labels.renaming_images({labels.images.index[0]: image_name})
    if offsets is not None:
        labels = stitch(labels, Path(offsets))
    if images is not None:
        labels = image_facts.with_images(labels, Path(images), split)
    if mpp is not None:
        labels = image_facts.with_mpp(labels, mpp)
    if case_pattern is not None:
        labels = image_facts.with_case_pattern(labels, case_pattern)
    if labels.format == "geojson":
        labels, notes = geojson.move_by_bounds(labels, +1)
        labels = labels.noting(*notes)
    tables = (Path(given) for given in (offsets, images) if given is not None and Path(given).is_file())
    return replace(labels, sources=(path, *tables)).noting(*_doubts(labels))


def as_labels(source: Source, *, allow_empty: bool = False) -> LabelSet:
    return source if isinstance(source, LabelSet) else read_labels(source, allow_empty=allow_empty)


def holds_table(path: Path) -> bool:
    """Whether a source is one table, which may then be read for its votes."""
    return path.is_file() and kind_of_file(path) == "table"
