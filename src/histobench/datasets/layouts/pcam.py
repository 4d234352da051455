"""PatchCamelyon: gzipped HDF5, copied in chunks to stacks of pixels that training maps as they are."""

import gzip
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

from histobench.datasets.tasks import Task
from histobench.errors import InputError
from histobench.files.tables import read_table
from histobench.progress import progress

_SPLITS = {"train": "train", "val": "valid", "test": "test"}
_CHUNK_PATCHES = 512


@contextmanager
def _dataset(archive: Path, key: str, folder: Path) -> Iterator[Any]:
    """HDF5 needs a file that it can seek in."""
    plain = folder / "unpacking.h5"
    try:
        with gzip.open(archive) as packed, plain.open("wb") as file:
            shutil.copyfileobj(packed, file, 1024**2)
        if not h5py.is_hdf5(plain):
            raise InputError(f"{archive} does not hold an HDF5 file.")
        with h5py.File(plain, "r") as opened:
            if key not in opened:
                raise InputError(f"{archive} has no dataset {key}.")
            yield opened[key]
    finally:
        plain.unlink(missing_ok=True)


def _copy_pixels(archive: Path, target: Path, n_labels: int) -> None:
    with _dataset(archive, "x", target.parent) as pixels, target.open("wb") as file:
        if pixels.dtype != np.uint8 or pixels.ndim != 4 or (pixels.shape[0], pixels.shape[3]) != (n_labels, 3):
            raise InputError(f"{archive} must hold {n_labels:,} RGB patches, not {pixels.dtype} {pixels.shape}.")
        np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": pixels.shape})
        for start in progress(range(0, n_labels, _CHUNK_PATCHES), what=target.name, unit="chunks"):
            file.write(pixels[start : start + _CHUNK_PATCHES].data)


def unpack(task: Task, archives: dict[str, Path], folder: Path) -> pd.DataFrame:
    has_slides = all(name in archives for name in task.optional_files)
    parts = []
    for split, their_name in _SPLITS.items():
        stem = f"camelyonpatch_level_2_split_{their_name}"
        with _dataset(archives[f"{stem}_y.h5.gz"], "y", folder) as stored:
            labels = stored[:].reshape(-1)
        if not np.isin(labels, (0, 1)).all():
            raise InputError(f"{archives[f'{stem}_y.h5.gz']} has labels other than 0 and 1.")
        stack = folder / f"{split}.npy"
        _copy_pixels(archives[f"{stem}_x.h5.gz"], stack, len(labels))
        rows = pd.DataFrame({"path": [f"{stack}#{row}" for row in range(len(labels))]})
        rows["label"], rows["split"] = [task.classes[int(label)] for label in labels], split
        if has_slides:
            meta = read_table(archives[f"{stem}_meta.csv"], ["wsi"])
            if len(meta) != len(rows):
                raise InputError(f"{meta.path} has {len(meta):,} rows for {len(rows):,} patches.")
            rows["group"] = meta.text("wsi").to_numpy()
        parts.append(rows)
    return pd.concat(parts, ignore_index=True)
