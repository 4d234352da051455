"""What the user may tell a format's reader or writer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

BOX_PX = 50.0


@dataclass(frozen=True)
class ReadOptions:
    columns: Mapping[str, str] = field(default_factory=dict)
    where: Mapping[str, str | Sequence[str]] = field(default_factory=dict)
    readers: Sequence[str] = ()
    image_name: str | None = None


@dataclass(frozen=True)
class WriteOptions:
    as_folder: bool = False
    offsets: Path | None = None
    box_px: float = BOX_PX
    threshold: float | None = None
