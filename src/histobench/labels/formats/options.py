"""What the user may tell a format's reader or writer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from histobench.labels.model import LabelSet

BOX_PX = 50.0


def _nothing_known(names: list[str]) -> pd.DataFrame:
    return LabelSet.build([], {"image": names}).images


@dataclass(frozen=True)
class ReadOptions:
    """`facts_of` gives what `--images` and `--mpp` say of the named images, for formats that are not in pixels."""

    columns: Mapping[str, str] = field(default_factory=dict)
    where: Mapping[str, str | Sequence[str]] = field(default_factory=dict)
    readers: Sequence[str] = ()
    image_name: str | None = None
    facts_of: Callable[[list[str]], pd.DataFrame] = _nothing_known


@dataclass(frozen=True)
class WriteOptions:
    as_folder: bool = False
    offsets: Path | None = None
    box_px: float = BOX_PX
    threshold: float | None = None
    ids_from: Path | None = None
