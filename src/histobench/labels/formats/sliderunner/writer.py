"""Write schema version 3, with a spot for each point."""

import sqlite3
import time
import uuid
from collections.abc import Iterable, Sequence
from contextlib import closing
from itertools import cycle
from pathlib import Path

from histobench.files.atomic import replacing
from histobench.labels.formats.options import WriteOptions
from histobench.labels.formats.sliderunner.reader import SPOT
from histobench.labels.model import HARD_NEGATIVE, MITOSIS, UNCLASSIFIED, LabelSet

_TABLES = {
    "Slides": "filename TEXT, width INTEGER, height INTEGER, directory TEXT, uuid TEXT, exactImageID TEXT, "
    "EXACTUSER INTEGER DEFAULT 0",
    "Classes": "name TEXT, color TEXT",
    "Persons": "name TEXT, isExactUser INTEGER DEFAULT 0",
    "Annotations": "slide INTEGER, guid TEXT, lastModified REAL, deleted INTEGER DEFAULT 0, type INTEGER, "
    "agreedClass INTEGER, description TEXT DEFAULT ''",
    "Annotations_coordinates": "coordinateX INTEGER, coordinateY INTEGER, coordinateZ INTEGER DEFAULT 0, "
    "slide INTEGER, annoId INTEGER, orderIdx INTEGER",
    "Annotations_label": "person INTEGER, class INTEGER, exact_id INTEGER, annoId INTEGER",
    "Log": "dateTime FLOAT, labelId INTEGER",
}
_COLOURS = ("#00aa00", "#e69f00", "#0072b2", "#cc79a7", "#56b4e9", "#d55e00")


def _add_triggers(database: sqlite3.Connection) -> None:
    """SlideRunner expects these of version 3, and supplies their functions. It names them like this."""

    def add(name: str, when: str, table: str, change: str, row: str) -> None:
        database.execute(f"CREATE TRIGGER {name} AFTER {when} BEGIN UPDATE {table} SET {change} WHERE {row}; END")

    watched = {"fromLabel": "Annotations_label", "fromCoords": "Annotations_coordinates", "": "Annotations"}
    for origin, table in watched.items():
        row = "uid = new.annoId" if origin else "uid = new.uid"
        for event in ("INSERT", "UPDATE"):
            name = f"updateAnnotation_{origin}{event}"
            add(name, f"{event} ON {table}", "Annotations", "lastModified = pycurrent_time()", row)
    for name, table, column, function in [
        ("updateAnnotation_ins", "Annotations", "guid", "generate_uuid"),
        ("setRandomcolor", "Classes", "color", "randcolor"),
    ]:
        add(
            name,
            f"INSERT ON {table}",
            table,
            f"{column} = {function}()",
            f"uid = new.uid AND {column} IS NULL",
        )


def _fill(database: sqlite3.Connection, labels: LabelSet) -> None:
    """Rows get their uids in order, from 1."""

    def insert(table: str, columns: str, rows: Iterable[Sequence[object]]) -> None:
        marks = ", ".join("?" for _ in columns.split(","))
        database.executemany(f"INSERT INTO {table} ({columns}) VALUES ({marks})", rows)

    used = {*labels.counts, *labels.votes["label"]} - {UNCLASSIFIED}
    names = sorted(used, key=lambda name: (name != MITOSIS, name != HARD_NEGATIVE, name))
    classes = {name: uid for uid, name in enumerate([UNCLASSIFIED, *names])}
    persons = {name: uid for uid, name in enumerate(labels.readers, 1)}
    points = list(zip(labels.points.itertuples(), (labels.image_index + 1).tolist(), strict=True))
    now = time.time()
    insert("Slides", "filename, width, height", labels.images[["width", "height"]].itertuples())
    insert("Classes", "name, color", zip(names, cycle(_COLOURS)))
    insert("Persons", "name", ([name] for name in persons))
    insert(
        "Annotations",
        "slide, guid, lastModified, type, agreedClass",
        ((slide, str(uuid.uuid4()), now, SPOT, classes[point.label]) for point, slide in points),
    )
    insert(
        "Annotations_coordinates",
        "coordinateX, coordinateY, slide, annoId, orderIdx",
        ((point.x, point.y, slide, point.Index + 1, 1) for point, slide in points),
    )
    insert(
        "Annotations_label",
        "person, class, annoId",
        ((persons[vote.reader], classes[vote.label], vote.point + 1) for vote in labels.votes.itertuples()),
    )


def write(labels: LabelSet, path: Path, options: WriteOptions) -> list[str]:
    with replacing(path) as scratch, closing(sqlite3.connect(scratch)) as database, database:
        database.execute("BEGIN")
        for table, columns in _TABLES.items():
            database.execute(f"CREATE TABLE {table} (uid INTEGER PRIMARY KEY AUTOINCREMENT, {columns})")
        _fill(database, labels)
        _add_triggers(database)
        database.execute("PRAGMA user_version = 3")
    return []
