"""Readers' tokens."""

import secrets
from dataclasses import dataclass
from pathlib import Path

from histobench.errors import InputError, listing
from histobench.review.store import Project, Store


@dataclass(frozen=True)
class Reader:
    id: int
    name: str
    role: str


def new_token() -> str:
    return secrets.token_hex(16)


def reader_with(store: Store, token: str) -> Reader | None:
    for row in store.dicts("SELECT * FROM readers"):
        if secrets.compare_digest(row.pop("token").encode(), token.encode()):
            return Reader(**row)
    return None


def tokens(project: Project) -> dict[str, str]:
    with project.reading() as store:
        return dict(store.run("SELECT name, token FROM readers ORDER BY id").fetchall())


def revoke_link(project: str | Path, reader: str) -> str:
    """End a reader's link at once, on a running server too, and return their new token. Their work stays."""
    token = new_token()
    with Project(project).writing() as store:
        names = store.column("SELECT name FROM readers ORDER BY id")
        if reader not in names:
            raise InputError(f"{project} has no reader {reader}. It has: {listing(names, 32)}.")
        store.run("UPDATE readers SET token = ? WHERE name = ?", token, reader)
    return token
