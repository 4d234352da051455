"""The secret token in each reader's link, by which the server knows who sends a request."""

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
    for row in store.dicts("SELECT id, name, role, token FROM readers WHERE dropped IS NULL"):
        if secrets.compare_digest(row.pop("token").encode(), token.encode()):
            return Reader(**row)
    return None


def tokens(project: Project) -> dict[str, str]:
    with project.reading() as store:
        return dict(store.run("SELECT name, token FROM readers WHERE dropped IS NULL ORDER BY id").fetchall())


def reader_named(store: Store, name: str) -> Reader:
    """Find a reader or a member of the panel by name, in any letter case. Those who were dropped are not found."""
    people = [Reader(**row) for row in store.dicts("SELECT id, name, role FROM readers WHERE dropped IS NULL")]
    for reader in people:
        if reader.name.casefold() == name.strip().casefold():
            return reader
    raise InputError(f"The project has no reader {name}. It has: {listing((one.name for one in people), 32)}.")


def revoke_link(project: str | Path, reader: str) -> str:
    """End a reader's link at once, on a running server too, and return their new token. Their work stays.

    Args:
        project: The project file.
        reader: The name of a reader, or of a member of the panel.

    Example:
        >>> _ = init_review("cells/images.csv", "study.review", readers=["Ann", "Bo"])
        >>> revoke_link("study.review", "Ann") != revoke_link("study.review", "Ann")
        True
    """
    token = new_token()
    with Project(project).writing() as store:
        store.run("UPDATE readers SET token = ? WHERE id = ?", token, reader_named(store, reader).id)
    return token
