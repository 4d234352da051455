"""The files of TUPAC16 and MITOS-ATYPIA-14: two coordinates and an optional score, with no header."""

from pathlib import Path

import numpy as np

from histobench.errors import InputError
from histobench.files.tables import read_headerless
from histobench.labels.model import LabelSet


def read_files(source: Path, files: dict[Path, dict[str, str]], order: tuple[str, str]) -> LabelSet:
    """Read files of a known `image`, `label` and `case`, whose coordinates come in `order`."""
    if not files:
        raise InputError(f"{source} holds no CSV files.")
    images, blocks = {}, []
    for file, facts in files.items():
        table = read_headerless(file, [*order, "score"])
        blocks.append(np.column_stack([*map(table.numbers, order), table.numbers("score", allow_empty=True)]))
        images[facts["image"]] = facts
    sizes = [len(block) for block in blocks]
    points = {name: np.repeat([facts[name] for facts in files.values()], sizes) for name in ("image", "label")}
    points.update(zip((*order, "score"), np.concatenate(blocks).T, strict=True))
    return LabelSet.build(points, list(images.values()), name=str(source))
