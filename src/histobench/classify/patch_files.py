"""Classify image files that are patches already, into one table."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from histobench.classify.predictor import Predictor
from histobench.classify.slides import class_counts, wsinfer_table
from histobench.errors import InputError, counted
from histobench.files.tables import write_table
from histobench.images.ahead import read_ahead
from histobench.images.rgb import read_rgb
from histobench.images.slide import Rgb
from histobench.runs.batch import Batch

_READ_TOGETHER = 64


def classify_patches(predictor: Predictor, files: Mapping[str, Path], batch: Batch) -> dict[str, Any]:
    """A file that cannot be read gets no row, and is entered under `failed`."""
    classifier, names = predictor.classifier, list(files)
    sizes: dict[str, tuple[int, int]] = {}
    failed: dict[str, str] = {}

    def read(start: int) -> list[tuple[str, Rgb]]:
        patches = []
        for name in names[start : start + _READ_TOGETHER]:
            try:
                image = read_rgb(files[name])
            except InputError as error:
                failed[name] = str(error)
            else:
                sizes[name] = image.size
                patches.append((name, classifier.preprocessing.fit(np.asarray(image))))
        return patches

    def patches() -> Iterator[Rgb]:
        for chunk in chunks:
            for name, patch in chunk:
                ids.append(name)
                yield patch

    ids: list[str] = []
    with closing(read_ahead(read, range(0, len(names), _READ_TOGETHER))) as chunks:
        probabilities = predictor.probabilities(patches(), what="Patches", total=len(names))
    boxes = np.array([(0, 0, *sizes[name]) for name in ids], dtype=int).reshape(-1, 4)
    table = wsinfer_table(boxes, probabilities, classifier.classes)
    table.insert(0, "id", ids)
    write_table(batch.path / "patches.csv", table)
    notes = []
    if classifier.scale.px and (others := int((boxes[:, 2:] != classifier.scale.px).any(axis=1).sum())):
        notes.append(
            f"{counted(others, 'image')} of another size than the model's {classifier.scale.px} px patches: each was "
            "resized whole. To cut images into patches at the model's resolution, pass --as slides."
        )
    return {
        "patches": len(ids),
        "counts": class_counts(probabilities, classifier.classes),
        "failed": dict(sorted(failed.items())),
        "notes": notes,
        "files": {"csv": batch.path / "patches.csv"},
    }
