"""SQLite files that exist already."""

from pathlib import PurePath
from typing import Literal


def sqlite_uri(path: PurePath, mode: Literal["ro", "rw"]) -> str:
    """The address by which SQLite opens a file without ever creating it.

    Args:
        path: An absolute path. SQLite refuses an address that names a host, so the server of a Windows share goes
            into the address's path.
        mode: Whether the file is only read, or also written.
    """
    address = path.as_uri().removeprefix("file://")
    return f"file://{address if address.startswith('/') else '//' + address}?mode={mode}"
