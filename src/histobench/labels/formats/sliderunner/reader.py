"""Read any schema version, without changing the file. Columns are taken by name, since their order varies."""

import math
import sqlite3
from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path
from typing import Any

from histobench.errors import InputError
from histobench.files.databases import sqlite_uri
from histobench.labels.formats.options import ReadOptions
from histobench.labels.model import UNCLASSIFIED, LabelSet, left_out
from histobench.labels.shapes import box_centre, centres_note, polygon_centre
from histobench.notes import Remark

SPOT, RECTANGLE, POLYGON, SPECIAL_SPOT, CIRCLE = 1, 2, 3, 4, 5
_CORNERS_NEEDED = {SPOT: 1, RECTANGLE: 2, POLYGON: 1, SPECIAL_SPOT: 1, CIRCLE: 2}
# Each table's columns that every version has, and those that some lack.
_COLUMNS = {
    "Slides": (("uid", "filename"), ("width", "height", "directory")),
    "Annotations": (("uid", "slide", "type", "agreedClass"), ("deleted",)),
    "Annotations_coordinates": (("annoId", "coordinateX", "coordinateY"), ("orderIdx",)),
    "Annotations_label": (("uid", "annoId", "person", "class"), ()),
    "Classes": (("uid", "name"), ()),
    "Persons": (("uid", "name"), ()),
}


def _rows(database: sqlite3.Connection, path: Path, table: str) -> list[Any]:
    """The rows in the order they were made, with NULL for a column that this version lacks."""
    required, optional = _COLUMNS[table]
    real = "SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = ? COLLATE NOCASE"
    if not database.execute(real, [table]).fetchone():
        raise InputError(f"{path} is not a SlideRunner database: it has no table {table}.")
    present = {row[1].casefold() for row in database.execute(f"PRAGMA table_info({table})")}
    if absent := [name for name in required if name.casefold() not in present]:
        raise InputError(f"{path} is not a SlideRunner database: its table {table} has no column {absent[0]}.")
    columns = ", ".join(name if name.casefold() in present else "NULL" for name in required + optional)
    order = {"Annotations_coordinates": "4, rowid"}.get(table, "1")
    return database.execute(f"SELECT {columns} FROM {table} ORDER BY {order}").fetchall()


def _tables(path: Path) -> dict[str, list[Any]]:
    try:
        with closing(sqlite3.connect(sqlite_uri(path.resolve(), "ro"), uri=True)) as database:
            database.execute("PRAGMA trusted_schema = OFF")
            database.execute("BEGIN")  # one snapshot, even while SlideRunner writes
            return {table: _rows(database, path, table) for table in _COLUMNS}
    except sqlite3.Error as error:
        raise InputError(f"{path} cannot be read as a SlideRunner database: {error}.") from error


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def _images(slides: list[Any]) -> dict[int, dict[str, Any]]:
    """Slides of one file name are told apart by their folders. With the same folder, they are one image."""
    folders = defaultdict(set)
    for _, name, _, _, folder in slides:
        folders[name].add(folder or "")
    return {
        uid: {
            "image": f"{folder}/{name}" if folder and len(folders[name]) > 1 else str(name or f"slide {uid}"),
            "width": width if _is_number(width) and width > 0 else None,
            "height": height if _is_number(height) and height > 0 else None,
        }
        for uid, name, width, height, folder in slides
    }


def _centre(path: Path, uid: int, kind: int, corners: list[tuple[float, float]]) -> tuple[float, float]:
    if len(corners) < _CORNERS_NEEDED[kind] or not all(_is_number(value) for xy in corners for value in xy):
        raise InputError(f"{path}, annotation {uid}: a coordinate is missing or is not a finite number.")
    if kind == POLYGON:
        return polygon_centre([[corners]])
    return box_centre(corners[:2]) if kind in (RECTANGLE, CIRCLE) else corners[0]


def _readers(persons: list[Any]) -> dict[int, str]:
    times = Counter(name for _, name in persons)
    return {uid: str(name) if name and times[name] == 1 else f"{name or 'person'} {uid}" for uid, name in persons}


def read(path: Path, options: ReadOptions) -> LabelSet:
    tables = _tables(path)
    images, readers = _images(tables["Slides"]), _readers(tables["Persons"])
    classes = {uid: str(name) for uid, name in tables["Classes"] if name}
    corners = defaultdict(list)
    for uid, x, y, _ in tables["Annotations_coordinates"]:
        corners[uid].append((x, y))
    points, kinds, skipped = {}, Counter[int](), Counter[str]()
    for uid, slide, kind, agreed, deleted in tables["Annotations"]:
        if deleted:
            skipped["marked as deleted"] += 1
        elif slide not in images:
            skipped["of a slide that is not listed"] += 1
        elif kind not in _CORNERS_NEEDED:
            skipped["of a whole image or of an unknown type"] += 1
        else:
            kinds[kind] += 1
            x, y = _centre(path, uid, kind, corners[uid])
            label = classes.get(agreed, f"class {agreed}") if agreed else UNCLASSIFIED
            points[uid] = {"image": images[slide]["image"], "x": x, "y": y, "label": label}
    rows = {uid: row for row, uid in enumerate(points)}
    votes = [
        {
            "point": rows[uid],
            "reader": readers.get(who, f"person {who}"),
            "label": classes.get(call, f"class {call}"),
        }
        for _, uid, who, call in tables["Annotations_label"]
        if uid in rows and call
    ]
    notes = centres_note(kinds[RECTANGLE] + kinds[POLYGON] + kinds[CIRCLE])
    notes += [note for why, n in skipped.items() for note in left_out(n, "annotation", why)]
    notes += map(
        Remark, left_out(len(tables["Annotations_label"]) - len(votes), "vote", "with no annotation or no class")
    )
    unique = list({image["image"]: image for image in images.values()}.values())
    return LabelSet.build(list(points.values()), unique, votes, name=str(path), notes=notes, readers=readers.values())
