"""The project file, and transactions on it.

It has a rollback journal rather than a write-ahead log, so that a committed vote is in the one file, even after
a crash: a copy of that file alone is never missing votes. A file of an earlier schema is upgraded when it is first
written to. Until then it is read through an upgraded copy in memory, so that an archived project stays as it is.
"""

import json
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path
from typing import Any

import pandas as pd

from histobench.errors import InputError, RunFailed
from histobench.files.atomic import replacing
from histobench.files.databases import sqlite_uri
from histobench.review.settings import Settings

SCHEMA_VERSION = 2
APPLICATION_ID = int.from_bytes(b"HBrv")
JOINT = 0  # takes the place of a reader's id in the shared queue of the consensus stage
_PATIENCE_S = 60


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


class Store:
    """One transaction on a project file, with helpers for its queries."""

    def __init__(self, connection: sqlite3.Connection, settings: Settings) -> None:
        self._connection, self.settings = connection, settings

    def run(self, sql: str, *values: object) -> sqlite3.Cursor:
        return self._connection.execute(sql, values)

    def run_each(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        self._connection.executemany(sql, rows)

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
        self.run_each(f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({places})", rows)

    def insert_frame(self, table: str, frame: pd.DataFrame) -> None:
        self.insert(table, list(frame), zip(*(frame[name].tolist() for name in frame), strict=True))

    def add(self, table: str, **row: object) -> int:
        self.insert(table, list(row), [list(row.values())])
        return self.value("SELECT last_insert_rowid()")

    def open_step(self) -> Any:
        return self.row("SELECT * FROM steps WHERE closed IS NULL AND withdrawn IS NULL")

    def reader_ids(self, role: str) -> list[int]:
        """The readers, or the members of the panel, who have not been dropped."""
        return self.column("SELECT id FROM readers WHERE role = ? AND dropped IS NULL ORDER BY id", role)

    def last_round(self) -> int:
        return self.value("SELECT max(id) FROM rounds")

    def record(self, event: str, text: str, *, round: int | None = None, **details: object) -> None:
        """Keep a change by the project's owner in the history, which readers can see too."""
        round = self.last_round() if round is None else round
        self.add("history", round=round, event=event, text=text, details=json.dumps(details), time=now())


def _connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(sqlite_uri(path.resolve(), "rw"), _PATIENCE_S, isolation_level=None, uri=True)
    connection.row_factory = sqlite3.Row
    for setting in ("synchronous = EXTRA", "fullfsync = ON", "foreign_keys = ON", "trusted_schema = OFF"):
        connection.execute(f"PRAGMA {setting}")
    return connection


def _script(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


def _version(connection: sqlite3.Connection) -> int:
    return connection.execute("PRAGMA user_version").fetchone()[0]


def _upgrade(connection: sqlite3.Connection) -> None:
    """Upgrade the schema. Each version is one transaction, so a crash leaves one version or the other."""
    connection.execute("PRAGMA foreign_keys = OFF")  # a table that others refer to is made anew
    while (version := _version(connection)) < SCHEMA_VERSION:
        try:
            connection.executescript(f"BEGIN IMMEDIATE; {_script(f'schema-{version}-to-{version + 1}.sql')} COMMIT;")
        except sqlite3.OperationalError:
            connection.rollback()
            if _version(connection) == version:  # or else another process got there first
                raise
    connection.execute("PRAGMA foreign_keys = ON")


class Project:
    """A review project's file, with its settings. `reading` and `writing` open transactions on it."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self._turn = threading.Lock()  # SQLite's own waiting sleeps and retries, which can starve a thread
        if not self.path.is_file():
            raise InputError(f"There is no project {path}. `histobench review init` makes one.")
        try:
            with closing(_connect(self.path)) as connection:
                if connection.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
                    raise InputError(f"{path} is not a review project.")
                if _version(connection) > SCHEMA_VERSION:
                    raise InputError(f"{path} was written by a later histobench. Upgrade to open it.")
                if _version(connection) < 1:
                    raise InputError(f"{path} is damaged: it has no schema version.")
                stored = connection.execute("SELECT key, value FROM project")
                self.settings = Settings(**{key: json.loads(value) for key, value in stored})
        except InputError:
            raise
        except (sqlite3.Error, TypeError, ValueError) as error:
            raise InputError(f"{path} cannot be opened as a review project: {error}.") from error

    @contextmanager
    def _transaction(self, *, writing: bool) -> Iterator[Store]:
        try:
            with ExitStack() as stack:
                connection = stack.enter_context(closing(_connect(self.path)))
                if _version(connection) < SCHEMA_VERSION:
                    if not writing:
                        copy = stack.enter_context(closing(sqlite3.connect(":memory:", isolation_level=None)))
                        connection.backup(copy)
                        connection, copy.row_factory = copy, sqlite3.Row
                    _upgrade(connection)
                with connection:
                    connection.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
                    yield Store(connection, self.settings)
        except sqlite3.DatabaseError as error:
            raise RunFailed(f"{self.path} cannot be used, and was left as it was: {error}.") from error

    @contextmanager
    def reading(self) -> Iterator[Store]:
        with self._transaction(writing=False) as store:
            yield store

    @contextmanager
    def writing(self) -> Iterator[Store]:
        """Open a write transaction. All of the block's changes are on the disk when it ends, or else none."""
        with self._turn, self._transaction(writing=True) as store:
            yield store

    def upgrade(self) -> None:
        """Upgrade the file's schema in place, so that a server need not make an upgraded copy for each request."""
        with self.writing():
            pass


@contextmanager
def new_project(path: Path, settings: Settings) -> Iterator[Store]:
    """Create a project file, which appears once the block ends without an error.

    It holds the tokens, so only its owner may read it.
    """
    with replacing(path) as scratch:
        scratch.touch(0o600)
        with closing(_connect(scratch)) as connection, connection:
            connection.executescript("BEGIN;" + _script("schema.sql"))
            connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            connection.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")
            store = Store(connection, settings)
            store.insert("project", ["key", "value"], ((k, json.dumps(v)) for k, v in asdict(settings).items()))
            yield store
        refuse_existing(path)


def refuse_existing(path: Path) -> None:
    if path.exists():
        raise InputError(f"{path} exists, and a project is never overwritten. Choose another --out.")
