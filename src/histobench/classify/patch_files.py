"""Classify image files that are patches already, into one table."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from histobench.classify.predictor import Predictor
from histobench.classify.slides import class_counts, wsinfer_table
from histobench.errors import InputError, counted, listing
from histobench.files.tables import read_table, write_table
from histobench.images.ahead import read_ahead
from histobench.images.rgb import read_rgb
from histobench.images.slide import Rgb
from histobench.progress import log
from histobench.runs.batch import Batch, Origin

_READ_TOGETHER = 64


def patches_in_batch(
    predictor: Predictor, root: Path, files: Mapping[str, Path], batch: Batch, still_there: Callable[[str], bool]
) -> dict[str, Any]:
    """The result for `patches.csv`, made unless the folder has it. Rows of other patches are never written over.

    Args:
        predictor: The model.
        root: The folder or the image table that the patches' ids start from.
        files: Each patch's file, by its id.
        batch: The folder of predictions.
        still_there: Whether `root` has a patch with this id, be it among `files` or not.
    """
    record, table_file, origin = batch.path / "patches.json", batch.path / "patches.csv", Origin.of_patches(root, files)
    made_from, result = batch.stored(record) or (origin, None)
    same, as_released = made_from.is_by_content and made_from.content == origin.content, None
    if not made_from.is_by_content:
        as_released = origin.by_names_and_sizes(files)
        same = made_from == as_released and _untouched_since(record, root, files)
    if result and same and not result["failed"]:
        log.info("The patches had finished already.")
        batch.skipped.append(table_file.name)
        return result
    earlier = read_table(table_file, ["id"]) if result and result["patches"] and not same else None
    moved = made_from.place != origin.place
    other = InputError(
        f"{record} holds the result for {made_from.place}, which is not {origin.place}. Choose another --out."
    )
    if earlier and moved and not (as_released and as_released.content == made_from.content):
        raise other
    if earlier and (lost := [name for name in earlier.text("id") if name not in files and still_there(name)]):
        raise InputError(
            f"{table_file} holds {counted(len(lost), 'patch')} that this command leaves out ({listing(lost, 3)}). "
            "Name them all in one command, or choose another --out."
        )
    table, found = _classified(predictor, files)
    if earlier and moved:  # only the probabilities can tell a folder that was moved from one with the same names
        columns = [name for name in table if name.startswith("prob_")]
        before = pd.DataFrame({name: earlier.numbers(name) for name in columns})
        if before.shape != table[columns].shape or not np.allclose(before, table[columns], rtol=0, atol=1e-4):
            raise other
    return batch.carry_out(record, origin, lambda: _written(table, found, batch))


def _untouched_since(record: Path, root: Path, files: Mapping[str, Path]) -> bool:
    """By the time of the last change, which no copy or rename keeps, of the files and of the folders down to them."""
    folders = {folder for file in files.values() for folder in file.parents if folder.is_relative_to(root)}
    written = record.stat().st_mtime_ns
    return all(path.exists() and path.stat().st_ctime_ns <= written for path in (*files.values(), *folders))


def _written(table: pd.DataFrame, result: dict[str, Any], batch: Batch) -> dict[str, Any]:
    write_table(batch.path / "patches.csv", table)
    return result | {"files": {"csv": batch.path / "patches.csv"}}


def _classified(predictor: Predictor, files: Mapping[str, Path]) -> tuple[pd.DataFrame, dict[str, Any]]:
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
    notes = []
    if classifier.scale.px and (others := int((boxes[:, 2:] != classifier.scale.px).any(axis=1).sum())):
        notes.append(
            f"{counted(others, 'image')} of another size than the model's {classifier.scale.px} px patches: each was "
            "resized whole. To cut images into patches at the model's resolution, pass --as slides."
        )
    return table, {
        "patches": len(ids),
        "counts": class_counts(probabilities, classifier.classes),
        "failed": dict(sorted(failed.items())),
        "notes": notes,
    }
