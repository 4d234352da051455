"""A patch is an image file, or a row of a stack of pixels written as `train.npy#17`."""

from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from histobench.errors import InputError
from histobench.images.rgb import read_rgb


def array_row(path: str) -> tuple[str, int | None]:
    """The file that holds a patch, and its row if the file is a stack."""
    file, _, row = path.rpartition("#")
    return (file, int(row)) if file.endswith(".npy") and row.isdecimal() else (path, None)


@lru_cache(maxsize=8)
def _stack(file: str, changed_ns: int) -> NDArray[np.uint8]:
    stack = np.load(file, mmap_mode="r")
    if stack.dtype != np.uint8 or stack.ndim != 4 or stack.shape[3] != 3:
        raise ValueError("not uint8 of shape (patches, height, width, 3)")
    return stack


def read_patch(path: str) -> NDArray[np.uint8]:
    """Read a patch as an RGB array of shape (height, width, 3)."""
    file, row = array_row(path)
    if row is None:
        return np.asarray(read_rgb(Path(file)))
    try:
        return np.ascontiguousarray(_stack(file, Path(file).stat().st_ctime_ns)[row])
    except (OSError, ValueError, IndexError, EOFError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error
