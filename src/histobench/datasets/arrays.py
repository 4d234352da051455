"""Patches that a caller holds in memory: arrays, tensors or PIL images, and tables of them."""

from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from histobench.datasets.load import load_patches
from histobench.datasets.patches import PatchSet
from histobench.datasets.pixels import Pixels, in_memory, scan
from histobench.datasets.table import names_files, read_patch_table
from histobench.errors import InputError, listing
from histobench.files.frames import Frame, Place, Values, as_array, as_data_frame, columns_of, is_table
from histobench.images.rgb import to_rgb

Images: TypeAlias = Values | Image.Image | Sequence[Image.Image]
Data: TypeAlias = Place | Images | Mapping[str, Any]


def as_rgb_images(images: Images) -> list[NDArray[np.uint8]]:
    """Return each image as uint8 of shape (height, width, 3). It takes one image, a list of them or a stack."""
    given: Any = list(images) if isinstance(images, Iterator | pd.Series) else images
    given = given if isinstance(given, list | tuple | str | PathLike | Image.Image) else as_array(given, "The images")
    if isinstance(given, str | PathLike | Image.Image) or (isinstance(given, np.ndarray) and given.ndim != 4):
        given = [given]
    if not len(given):
        raise InputError("There are no images.")
    return [_as_rgb(image) for image in given]


def _as_rgb(image: Any) -> NDArray[np.uint8]:
    if isinstance(image, Image.Image):
        return np.array(to_rgb(image))
    if isinstance(image, str | PathLike):
        raise InputError(f"{image} is a path, and this takes pixels. Open it with PIL, or see `histobench.predict`.")
    pixels = as_array(image, "An image")
    if pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
        raise InputError(
            f"An image must be a PIL image, or an array of shape (height, width, 3), not {pixels.shape}. "
            "If the channels come first, move them last."
        )
    if pixels.dtype != np.uint8:
        raise InputError(
            f"Pixels must be uint8, from 0 to 255, not {pixels.dtype}. Pass them as scanned: a model scales and "
            "normalises them itself."
        )
    return pixels


def table_and_pixels(data: Data, pixels: Images | None, **arrays: Any) -> tuple[pd.DataFrame | None, Images | None]:
    """Return the caller's table, or None for data on disk, and the patches' pixels if they are given."""
    if not isinstance(data, str | PathLike) and not is_table(data):
        if arrays["labels"] is None or pixels is not None:
            raise InputError("An array of patches goes with `labels`, one for each patch, and not with `pixels`.")
        names = {"labels": "label", "groups": "group", "splits": "split"}
        return columns_of(**arrays).rename(columns=names), data  # type: ignore[return-value]
    if given := [f"`{name}`" for name, values in arrays.items() if values is not None]:
        raise InputError(f"Only an array of patches takes {listing(given)}. Name a table's columns with `columns`.")
    if is_table(data):
        return as_data_frame(data, "The table"), pixels
    if pixels is not None:
        raise InputError("`pixels` goes with a DataFrame. The patches of a file or a folder are read from disk.")
    return None, None


def open_patches(
    data: Any, table: pd.DataFrame | None, pixels: Images | None, *, paper_split: bool = False, **options: Any
) -> tuple[PatchSet, Pixels]:
    """Read the patches and their digests, from what `table_and_pixels` gave. `options` are those of `load_patches`."""
    if table is None:
        patches = load_patches(data if isinstance(data, str) else Path(data), paper_split=paper_split, **options)
    else:
        if options["group_column"] is not None and options["group_pattern"] is not None:
            raise InputError("Give a group column or a group pattern, not both.")
        frame = Frame.of(table)
        on_disk = pixels is None and names_files(frame, options["columns"])
        patches = read_patch_table(frame, on_disk=on_disk, **options)
        if not on_disk:
            images = None if pixels is None else as_rgb_images(pixels)
            if images is None:
                patches = patches.with_note(
                    "The table has no `path` column and there are no `pixels`, so copies of a patch cannot be noticed."
                )
            elif len(images) != len(patches):
                raise InputError(f"There are {len(images):,} patches for {len(patches):,} labels.")
            return patches, in_memory(patches.rows["id"].tolist(), images)
    return patches, scan(patches.rows["path"].tolist(), keep_pixels=False)
