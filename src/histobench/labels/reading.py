"""Read a label set in any format."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from histobench.cohort import image_table
from histobench.cohort.patients import level_of
from histobench.errors import InputError, counted, listing
from histobench.files.columns import (
    NoSuchRows,
    Where,
    check_roles,
    columns_by_table,
    names_in_header,
    read_columns,
    rows_where,
)
from histobench.files.frames import Frame, Place, TableSource, Values, as_names, cell_text
from histobench.files.tables import column_key, first_rows
from histobench.images.slide import COARSEST_MPP
from histobench.labels import image_facts
from histobench.labels.arrays import ONE_IMAGE, HoldsLabels, Labels, points_table, votes_table
from histobench.labels.classes import has_class, with_class_names
from histobench.labels.formats import geojson, points_csv, votes
from histobench.labels.formats.options import ReadOptions
from histobench.labels.formats.recognise import kind_of_file, recognise
from histobench.labels.formats.registry import format_named
from histobench.labels.formats.sources import COLUMN_ROLES
from histobench.labels.model import LabelSet, outside_images
from histobench.labels.names import resolve
from histobench.labels.readers import has_any, of_readers, spelled
from histobench.labels.tiles import stitch
from histobench.notes import Alert

Source = LabelSet | Path | str

_OF_AN_IMAGE = {
    *("split", "subset", "set", "partition", "fold", "cohort", "dataset", "batch", "mpp", "magnification", "stain"),
    *("site", "center", "centre", "hospital", "lab", "institution", "origin", "scanner", "domain", "species", "organ"),
    *("tissue", "tumor", "tumour", "tumor_type", "tumour_type"),
}
_BY_CHANCE = 0.01
_TELLING_SHARE = 0.001  # fewer odd points than this are slips, and no sign that the whole file is wrong
# These tell one point from another, and say nothing of its image.
_OF_A_POINT = {"x", "y", *points_csv.LOOK_ALIKES, *chain(*points_csv.LOOK_ALIKES.values()), "vote"}


@dataclass(frozen=True)
class SourceFile:
    """One of the sources that a command reads. Detections have no readers, and may be empty."""

    path: TableSource
    format: str | None = None
    detections: bool = False


def _read_frame(frame: Frame, name: str | None, options: ReadOptions) -> LabelSet:
    """Read a table in memory as points or as votes. Points that name no image are all put on one."""
    keys = [*map(column_key, frame.cells.columns), *options.columns]
    of_votes = options.readers or votes.is_vote_header(keys) or votes.has_cells_without_positions(keys)
    name = name or ("votes" if of_votes else "csv")
    if name not in ("csv", "votes"):
        raise InputError(f"{frame} is a table, so its format is csv or votes, not {name}.")
    options = replace(options, image_name=options.image_name or ONE_IMAGE)
    labels = (votes if name == "votes" else points_csv).read(frame, options)
    if labels.images.empty and "image" not in keys and name == "csv":
        labels = LabelSet.build([], {"image": [options.image_name]})
    return replace(labels, name=frame.name, format=name)


def _read_format(path: TableSource, name: str | None, options: ReadOptions) -> LabelSet:
    if isinstance(path, Frame):
        return _read_frame(path, name, options)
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
    """Warn of points outside their image or repeated: signs of swapped axes, another resolution or a doubled file."""
    outside, placed = int(outside_images(labels).sum()), labels.points.dropna(subset="x")
    repeated = int(placed.duplicated(["image", "x", "y", "label"]).sum())
    found = {"outside the image": outside, "at the same position as another of the same class": repeated}
    kinds = {doubt: Alert if n >= _TELLING_SHARE * len(placed) else str for doubt, n in found.items() if n}
    notes = [kind(f"Kept: {counted(found[doubt], 'point')} {doubt}.") for doubt, kind in kinds.items()]
    if (mpp := labels.images["mpp"].max()) >= COARSEST_MPP:
        notes.append(Alert(f"No scan has an mpp of {mpp:g}, so areas will be wrong. It is about 0.25 at 40x."))
    return notes


def read_labels(
    source: Place | Values | Mapping[str, Any] | Frame,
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
    """Read labels, votes or detections, from a file in any label format or from a table in memory.

    Args:
        source: A file or a folder, a DataFrame with `image`, `x` and `y`, or an array with a row of x and y for each
            point of one image.
        format: The label format. By default, it is recognised.
        classes: New names for classes, such as `{"1": "mitosis"}`. The public spellings of the mitosis classes need
            none.
        images: An image table or a folder of images, which gives their cases, sizes and resolution.
        split: Keep only this split of the image table.
        mpp: Every image's micrometres per pixel.
        case_pattern: A regular expression that finds the case in an image's name.
        offsets: A table of tile positions. Points on tiles move to the stitched images.
        image_name: The name of the image, for a source that has only one, such as a QuPath export.
        columns: The table's column for a role, such as `{"label": "diagnosis"}`.
        where: Keep only the rows of a table that have these values, such as `{"scanner": "A"}`.
        readers: Keep these readers' votes, and their classes in place of the settled ones. In a table with a column for
            each reader, they name those columns.
        allow_empty: Accept a source with no image at all, as from a detector that found nothing.

    Example:
        >>> read_labels("cells/labels.csv", images="cells/images.csv").counts
        {'hard-negative': 8, 'mitosis': 13}
    """
    if not all(isinstance(given, str | PathLike | None) for given in (images, offsets)):
        raise InputError("`images` and `offsets` are paths. Save a DataFrame with `to_csv` first.")
    classes = {cell_text(old): cell_text(new) for old, new in (classes or {}).items()}
    where = {name: as_names(wanted) for name, wanted in (where or {}).items()}
    options = Reading(
        classes, images, split, mpp, case_pattern, offsets, image_name, columns or {}, where, as_names(readers)
    )
    path: TableSource
    if isinstance(source, str | PathLike):
        path = Path(source)
    elif isinstance(source, Frame):
        path = source
    else:
        path = votes_table(source) if format == "votes" else points_table(source, "the table")
    return options.read([SourceFile(path, format)], allow_empty=allow_empty)[0]


@dataclass(frozen=True)
class Reading:
    """The options of `read_labels`, for several sources at once.

    Each option applies to the sources that it fits, and must fit at least one.
    """

    classes: Mapping[str, str]
    images: Path | str | None
    split: str | None
    mpp: float | None
    case_pattern: str | None
    offsets: Path | str | None
    image_name: str | None
    columns: Mapping[str, str]
    where: Where
    readers: Sequence[str]

    def read(self, sources: Sequence[SourceFile], *, allow_empty: bool = False) -> list[LabelSet]:
        table_file = None if self.images is None or Path(self.images).is_dir() else Path(self.images)
        if self.split is not None and table_file is None:
            raise InputError("--split needs --images with a table that has a split column.")
        if absent := [source.path for source in sources if not source.path.exists()]:
            raise InputError(f"{absent[0]} does not exist.")
        headers = {source.path: self._header(source.path) for source in sources}
        headers |= {table_file: self._header(table_file)} if table_file else {}
        check_roles(self.columns, list(dict.fromkeys(COLUMN_ROLES + image_table.ROLES * bool(table_file))))
        columns = columns_by_table(self.columns, headers)
        self._check_where(headers)
        table = None
        if table_file:
            table = image_table.read_image_table(table_file, image_table.columns_for(table_file, self.columns))
        raw = [self._points(source, columns[source.path], headers[source.path], table) for source in sources]
        for source, labels in zip(sources, raw, strict=True):
            if labels.images.empty and not (allow_empty or source.detections):
                raise InputError(f"{source.path} is empty: read as {labels.format}, it holds no images and no points.")
        sets = self._of_readers([with_class_names(labels, self.classes) for labels in raw], sources)
        sets[0] = sets[0].noting(*self._without_effect(raw))
        return [replace(self._on_images(labels, table), filters=self._filters()) for labels in sets]

    def _filters(self) -> tuple[str, ...]:
        return (
            *(f"--where {name}={value}" for name, values in self.where.items() for value in as_names(values)),
            *[f"--split {self.split}"] * (self.split is not None),
            *[f"--readers {','.join(self.readers)}"] * bool(self.readers),
            *(f"--map {old}={new}" for old, new in self.classes.items()),
        )

    def _header(self, path: TableSource) -> set[str]:
        needed = self.columns or self.where or self.readers
        return names_in_header(path) if needed and (holds_table(path) or not path.exists()) else set()

    def _check_where(self, headers: Mapping[TableSource, set[str]]) -> None:
        for name in self.where:
            if not any(column_key(name) in header for header in headers.values()):
                raise InputError(
                    f"--where chooses rows of a table, and there is no column named {name} in {listing(headers)}."
                    + " Choose a reader with --readers NAME." * (column_key(name) in votes.READER)
                )

    def _points(
        self, source: SourceFile, columns: Mapping[str, str], header: set[str], table: image_table.ImageTable | None
    ) -> LabelSet:
        path = source.path
        columns = {role: name for role, name in columns.items() if role in COLUMN_ROLES}
        of_a_point = _OF_A_POINT | {column_key(columns[role]) for role in columns if role in _OF_A_POINT}
        where = {name: value for name, value in self.where.items() if column_key(name) in header}
        readers = self.readers if not source.detections and self._holds_votes(path, header, columns) else ()
        if source.detections:  # `--where label=mitosis` or `confidence=1` is about the labels
            where = {name: value for name, value in where.items() if column_key(name) not in of_a_point}
        options = ReadOptions(columns, where, readers, self.image_name, partial(self._facts_of, table))
        try:
            labels = _read_format(path, source.format, options)
        except NoSuchRows:
            if not source.detections:
                raise
            return _read_format(path, source.format, replace(options, where={}))
        of_images = {name: value for name, value in where.items() if column_key(name) not in of_a_point}
        if of_images and ("image" in header or "image" in columns):
            labels = _excluding_images(labels, path, of_images, columns, by_name_only=source.detections)
        return labels

    def _facts_of(self, table: image_table.ImageTable | None, names: list[str]) -> pd.DataFrame:
        """What `images` and `mpp` say of the images of these names."""
        known = LabelSet.build([], {"image": names})
        if self.images is not None:
            known = image_facts.with_images(known, table or Path(self.images), None)
        if self.mpp is not None:
            known = image_facts.with_mpp(known, self.mpp)
        found = resolve(names, known.images.index, source="the labels", target=self.images)
        facts = known.images.reindex([found.get(name) for name in names]).set_axis(names)
        return facts if self.mpp is None else facts.assign(mpp=float(self.mpp))

    def _holds_votes(self, path: TableSource, header: set[str], columns: Mapping[str, str]) -> bool:
        if not (self.readers and header):
            return False
        rows = ([*map(column_key, row), *columns] for row in first_rows(path))
        return bool(header & set(map(column_key, self.readers))) or any(map(votes.is_vote_header, rows))

    def _of_readers(self, sets: list[LabelSet], sources: Sequence[SourceFile]) -> list[LabelSet]:
        reader_columns = {*votes.READER, column_key(self.columns.get("reader", "reader"))}
        by_rows = any(column_key(name) in reader_columns for name in self.where)
        applies = [not s.detections and has_any(labels, self.readers) for s, labels in zip(sources, sets, strict=True)]
        if self.readers and not any(applies):
            spelled(max(sets, key=lambda labels: len(labels.readers)), self.readers)
        chosen = []
        for source, labels, has_them in zip(sources, sets, applies, strict=True):
            if has_them:
                labels = of_readers(labels, self.readers)
            elif by_rows and labels.format == "votes":
                labels = of_readers(labels, labels.readers, keep_settled=False)
            elif self.readers and not source.detections:
                labels = labels.noting(f"It has no votes of {listing(self.readers)}, and keeps its own classes.")
            chosen.append(labels)
        return chosen

    def _without_effect(self, sets: list[LabelSet]) -> list[str]:
        notes = [
            f"--map {name}={self.classes[name]} has no effect: no point or vote has the class {name}."
            for name in self.classes
            if not any(has_class(labels, name) for labels in sets)
        ]
        if self.image_name is not None and all(len(labels.images) > 1 for labels in sets):
            notes.append("--image-name has no effect: it is for a source of one image.")
        return [*map(Alert, notes)]

    def _on_images(self, labels: LabelSet, table: image_table.ImageTable | None) -> LabelSet:
        if self.image_name is not None and len(labels.images) == 1:
            labels = labels.renaming_images({labels.images.index[0]: self.image_name})
        if self.offsets is not None:
            labels = stitch(labels, Path(self.offsets))
        if self.images is not None:
            where = {name: value for name, value in self.where.items() if table and name in table.rows}
            labels = image_facts.with_images(labels, table or Path(self.images), self.split, where=where)
        if self.mpp is not None:
            labels = image_facts.with_mpp(labels, self.mpp)
        if self.case_pattern is not None:
            labels = image_facts.with_case_pattern(labels, self.case_pattern)
        if labels.format == "geojson":
            labels, notes = geojson.move_by_bounds(labels, +1)
            labels = labels.noting(*notes)
        tables = (Path(given) for given in (self.offsets, self.images) if given is not None and Path(given).is_file())
        return replace(labels, sources=(*labels.sources, *tables)).noting(*_doubts(labels))


def _excluding_images(
    labels: LabelSet, path: TableSource, where: Where, columns: Mapping[str, str], *, by_name_only: bool
) -> LabelSet:
    """Exclude whole images, and not just their points, where `--where` names a column about images, like `scanner`.

    With few points on each image, a column about the points can have one value for each image by chance. So the column
    must have a name known to describe images, or too many points for chance to explain it.
    """
    name = columns.get("image", "image")
    table = read_columns(path, [column_key(name)], None, roles=())
    images, whole = table.text(name, allow_empty=True), {}
    for column, wanted in where.items():
        values = table.text(column, allow_empty=True).str.casefold()
        if values.groupby(images).nunique().max() > 1 or values.nunique() == 1:
            continue
        shares, sizes = values.value_counts(normalize=True).to_numpy(), images.value_counts().value_counts()
        by_chance = math.prod(float((shares**size).sum()) ** count for size, count in sizes.items())
        is_named = column_key(column) in {*_OF_AN_IMAGE, column_key(name)} or level_of(column) is not None
        if is_named or (by_chance < _BY_CHANCE and not by_name_only):
            whole[column] = wanted
        elif not by_name_only:
            note = (
                f"--where {column} chooses points, and the other images stay, with no point. If it describes the "
                "images, make it a column of an image table, and pass that as --images."
            )
            labels = labels.noting(Alert(note))
    return replace(labels, excluded_images=tuple(images[~rows_where(table, whole)].unique()))


def as_labels(
    source: Labels, *, name: str = "the table", allow_empty: bool = False, every_score: bool = False
) -> LabelSet:
    """Turn any source of labels into a `LabelSet`.

    `name` is for a source that has none. With `every_score`, a run gives its detections below the threshold too.
    """
    if isinstance(source, LabelSet):
        return source
    if isinstance(source, HoldsLabels):
        return source.to_labels(every_score=every_score)
    given = source if isinstance(source, str | PathLike) else points_table(source, name)
    return read_labels(given, allow_empty=allow_empty)


def holds_table(path: TableSource) -> bool:
    """Whether a source is one table, which may then be read for its votes."""
    return isinstance(path, Frame) or (path.is_file() and kind_of_file(path) == "table")
