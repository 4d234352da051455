"""The project file, and transactions on it.

It has a rollback journal rather than a write-ahead log, so that a committed vote is in the one file, even after
a crash: a copy of that file alone is never missing votes.
"""

import json
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path
from typing import Any

import pandas as pd

from histobench.errors import InputError, RunFailed
from histobench.files.atomic import replacing
from histobench.review.settings import Settings

SCHEMA_VERSION = 1
APPLICATION_ID = int.from_bytes(b"HBrv")
JOINT = 0
_PATIENCE_S = 60


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


class Store:
    """One transaction."""

    def __init__(self, connection: sqlite3.Connection, settings: Settings) -> None:
        self._connection, self.settings = connection, settings

    def run(self, sql: str, *values: object) -> sqlite3.Cursor:
        return self._connection.execute(sql, values)

    def row(self, sql: str, *values: object) -> Any:
        return self.run(sql, *values).fetchone()

    def value(self, sql: str, *values: object) -> Any:
        row = self.row(sql, *values)
        return None if row is None else row[0]

    def column(self, sql: str, *values: object) -> list[Any]:
        return [row[0] for row in self.run(sql, *values)]

    def dicts(self, sql: str, *values: object) -> list[dict[str, Any]]:
        return [dict(row) for row in self.run(sql, *values)]

    def frame(self, sql: str, *values: object) -> pd.DataFrame:
        cursor = self.run(sql, *values)
        return pd.DataFrame([tuple(row) for row in cursor], columns=[column[0] for column in cursor.description])

    def insert(self, table: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        places = ", ".join("?" * len(columns))
        self._connection.executemany(f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({places})", rows)

    def insert_frame(self, table: str, frame: pd.DataFrame) -> None:
        self.insert(table, list(frame), zip(*(frame[name].tolist() for name in frame), strict=True))

    def add(self, table: str, **row: object) -> int:
        self.insert(table, list(row), [list(row.values())])
        return self.value("SELECT last_insert_rowid()")

    def open_step(self) -> Any:
        return self.row("SELECT * FROM steps WHERE closed IS NULL")

    def reader_ids(self, role: str) -> list[int]:
        return self.column("SELECT id FROM readers WHERE role = ? ORDER BY id", role)


def _connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(f"{path.resolve().as_uri()}?mode=rw", _PATIENCE_S, isolation_level=None, uri=True)
    connection.row_factory = sqlite3.Row
    for setting in ("synchronous = EXTRA", "fullfsync = ON", "foreign_keys = ON", "trusted_schema = OFF"):
        connection.execute(f"PRAGMA {setting}")
    return connection


class Project:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self._turn = threading.Lock()  # SQLite's own waiting sleeps and retries, which can starve a thread
        if not self.path.is_file():
            raise InputError(f"There is no project {path}. `histobench review init` makes one.")
        try:
            with closing(_connect(self.path)) as connection:
                if connection.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
                    raise InputError(f"{path} is not a review project.")
                if connection.execute("PRAGMA user_version").fetchone()[0] > SCHEMA_VERSION:
                    raise InputError(f"{path} was written by a later histobench. Upgrade to open it.")
                stored = connection.execute("SELECT key, value FROM project")
                self.settings = Settings(**{key: json.loads(value) for key, value in stored})
        except (sqlite3.Error, TypeError, ValueError) as error:
            raise InputError(f"{path} cannot be opened as a review project: {error}.") from error

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Store]:
        try:
            with closing(_connect(self.path)) as connection, connection:
                connection.execute(begin)
                yield Store(connection, self.settings)
        except sqlite3.DatabaseError as error:
            raise RunFailed(f"{self.path} cannot be used, and was left as it was: {error}.") from error

    @contextmanager
    def reading(self) -> Iterator[Store]:
        with self._transaction("BEGIN") as store:
            yield store

    @contextmanager
    def writing(self) -> Iterator[Store]:
        """All of the block's changes are on the disk when it ends, or else none."""
        with self._turn, self._transaction("BEGIN IMMEDIATE") as store:
            yield store


@contextmanager
def new_project(path: Path, settings: Settings) -> Iterator[Store]:
    """The file appears once the block ends without an error. It holds the tokens, so only its owner may read it."""
    with replacing(path) as scratch:
        scratch.touch(0o600)
        with closing(_connect(scratch)) as connection, connection:
            connection.executescript("BEGIN;" + files(__package__).joinpath("schema.sql").read_text("utf-8"))
            connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            connection.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")
            store = Store(connection, settings)
            store.insert("project", ["key", "value"], ((k, json.dumps(v)) for k, v in asdict(settings).items()))
            yield store
        refuse_existing(path)


def refuse_existing(path: Path) -> None:
    if path.exists():
        raise InputError(f"{path} exists, and a project is never overwritten. Choose another --out.")
