"""Our CSV: `image,x,y` or a box's corners, with optional `label`, `score`, `case` and `mpp`."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from histobench.cohort.image_table import facts_in, known
from histobench.cohort.patients import level_of, stated_in
from histobench.errors import InputError, listing
from histobench.files.conventions import loosely
from histobench.files.frames import TableSource
from histobench.files.tables import Table, column_key, write_table
from histobench.labels.classes import has_no_classes
from histobench.labels.formats.options import ReadOptions, WriteOptions
from histobench.labels.formats.sources import open_table
from histobench.labels.model import LabelSet
from histobench.labels.shapes import centres_note
from histobench.notes import Alert

COLUMNS = ("image", "x", "y")
# Were one of these passed over in silence, every class would count as one, or every detection as certain.
LOOK_ALIKES = {
    "label": ("class", "class_name", "classification", "category", "labels", "type"),
    "score": ("confidence", "conf", "probability", "prob", "scores"),
}
_IMAGE_LOOK_ALIKES = ("file", "filename", "file_name", "image_name", "image_id", "path", "slide", "tile", "slice")
_BOXES = (
    ("xmin", "ymin", "xmax", "ymax"),
    ("minx", "miny", "maxx", "maxy"),
    ("x1", "y1", "x2", "y2"),
    ("left", "top", "right", "bottom"),
    *((*corner, "width", "height") for corner in (("xmin", "ymin"), ("minx", "miny"), ("left", "top"))),
)


def box_columns(keys: Iterable[str]) -> list[str]:
    """The columns of a box's left and top, and of its right and bottom or its size. Any x and y come first."""
    spelled = {key.replace("_", ""): key for key in keys}
    found = next((box for box in _BOXES if set(box) <= set(spelled)), ())
    return [] if "x" in spelled and "y" in spelled else [spelled[name] for name in found]


def _with_centres(table: Table, box: list[str]) -> Table:
    start, end = np.hsplit(np.column_stack([table.numbers(name) for name in box]), 2)
    end = start + end if box[2] == "width" else end
    if (inverted := (end < start).any(axis=1)).any():
        raise table.error(
            table.cells.index[inverted.argmax()], f"{', '.join(box)} are no box: it ends before it starts."
        )
    if len(table) and 0 < end.max() <= 1:
        raise InputError(f"{table.path}: its boxes are fractions of the image. Multiply them by its width and height.")
    x, y = np.char.mod("%.6f", (start + end).T / 2)  # with more decimals than a thousands mark leaves
    cells = table.cells.loc[:, [column_key(name) not in box for name in table.cells.columns]].assign(x=x, y=y)
    notes = centres_note(len(table))
    if "image" not in table and (name := next((name for name in _IMAGE_LOOK_ALIKES if name in table), None)):
        cells = cells.rename(columns={table.text(name).name: "image"})
        notes.append(f"The column {name} is read as the image. --column image=NAME chooses another.")
    return replace(table, cells=cells, notes=(*table.notes, *notes))


def images_in(table: Table) -> pd.DataFrame:
    """Each image once. A fact may stand in some of its rows only, but may not differ between them."""
    if "group" in table and (table.text("group", allow_empty=True).groupby(table.text("image")).nunique() > 1).any():
        # Some programs call a point's class its group. That is no patient.
        table = replace(table, cells=table.cells.drop(columns=table.text("group", allow_empty=True).name))
    facts = pd.DataFrame(facts_in(table), index=table.cells.index)
    images = facts[["image"]].drop_duplicates()
    for name in facts.columns[1:]:
        stated = facts.loc[known(facts[name]), ["image", name]].drop_duplicates()
        if name == "case":
            stated = stated[~stated.assign(case=loosely(stated["case"])).duplicated()]
        if (again := stated["image"].duplicated()).any():
            image = stated["image"][again.idxmax()]
            raise table.error(again.idxmax(), f"{image} has another {name} here than in an earlier line.")
        images = images.merge(stated, how="left", on="image")
    return images


def _other_names(table: Table) -> tuple[dict[str, str], list[str]]:
    """The column of each optional role."""
    columns, notes = {}, []
    for role, names in LOOK_ALIKES.items():
        if role in table:
            columns[role] = role
        elif found := [name for name in names if name in table]:
            columns[role] = found[0]
            notes.append(f"The column {found[0]} is read as the {role}. --column {role}=NAME chooses another.")
    return columns, notes


def _unread(table: Table, columns: dict[str, str]) -> tuple[str, ...]:
    used = {*COLUMNS, "mpp", *columns.values(), column_key(stated_in(table).column)}
    return tuple(name for name in table.cells.columns if column_key(name) not in used)


def _possible_classes(unread: tuple[str, ...], columns: dict[str, str], options: ReadOptions) -> list[str]:
    """With no class column, every row counts, even one that another column calls no mitosis."""
    used = {"split", *map(column_key, options.where), *box_columns(list(map(column_key, unread)))}
    names = [name for name in unread if column_key(name) not in used and level_of(name) is None]
    if "label" in columns or not names:
        return []
    note = f"Columns not read: {listing(names)}. If one holds the class, pass --column label=NAME."
    return [Alert(f"{note} If they hold votes, name them with --readers.") if len(names) > 1 else note]


def _open(path: TableSource, options: ReadOptions) -> Table:
    """QuPath's and ImageJ's tables of points are of one image, and do not name it."""
    table = open_table(path, options, COLUMNS, lambda keys: {"x", "y"} <= set(keys) or bool(box_columns(keys)))
    if box := box_columns(map(column_key, table.cells.columns)):
        table = _with_centres(table, box)
    if "image" in table:
        return table
    if options.image_name is None or any(name in table for name in _IMAGE_LOOK_ALIKES):
        single = "" if options.image_name else " If all points are on one image, name it with --image-name."
        raise InputError(
            f"{path} has no column named image. It has: {listing(table.cells.columns, 20)}. "
            f"Choose one with --column image=NAME.{single}"
        )
    return replace(table, cells=table.cells.assign(image=options.image_name))


def read(path: TableSource, options: ReadOptions) -> LabelSet:
    table = _open(path, options)
    columns, notes = _other_names(table)
    unread = _unread(table, columns)
    notes = [*table.notes, *notes, *_possible_classes(unread, columns, options)]
    points = {"image": table.text("image"), "x": table.numbers("x"), "y": table.numbers("y")}
    if "label" in columns:
        points["label"] = table.text(columns["label"], allow_empty=True)
    if "score" in columns:
        points["score"] = table.numbers(columns["score"], allow_empty=True)
    built = LabelSet.build(points, images_in(table), name=str(path), notes=notes)
    further = table.cells.loc[:, [column_key(name) not in {*COLUMNS, *columns.values()} for name in table.cells]]
    return replace(built, unread=unread, image_columns=(further.set_axis(points["image"]),) if further.size else ())


def write(labels: LabelSet, path: Path, options: WriteOptions) -> list[str]:
    rows = labels.points.join(labels.images[["case", "mpp"]], on="image")
    optional = [] if has_no_classes(labels) else ["label"]
    optional += [name for name in ("score", "case", "mpp") if known(rows[name]).any()]
    write_table(path, rows[[*COLUMNS, *optional]].convert_dtypes())
    return []
