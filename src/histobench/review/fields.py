"""The fields of view that a screening pass visits, in order."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from histobench.errors import InputError, counted, listing
from histobench.images.slide import Slide
from histobench.images.tissue import find_tissue
from histobench.progress import progress
from histobench.review.settings import Settings

MAX_FIELDS = 2_000_000
_ASPECT = 3 / 4


def _starts(length: int, side: int, overlap: int) -> list[int]:
    """Return where fields start along one axis: evenly spread from edge to edge, with at least the overlap."""
    steps = math.ceil((length - side) / (side - overlap)) if length > side else 0
    return (np.arange(steps + 1) * (length - side) // max(steps, 1)).tolist()


def grid(width: int, height: int, field_px: int, overlap_px: int) -> Iterator[tuple[int, int, int, int]]:
    """Yield each field's x, y, width and height. Rows alternate in direction, so each field touches the one before."""
    across, down = min(field_px, width), min(round(field_px * _ASPECT), height)
    columns = _starts(width, across, overlap_px)
    for row, y in enumerate(_starts(height, down, overlap_px)):
        for x in reversed(columns) if row % 2 else columns:
            yield x, y, across, down


def plan_fields(
    images: pd.DataFrame, areas: pd.DataFrame, settings: Settings, *, whole_images: bool
) -> tuple[pd.DataFrame, list[str]]:
    """Return the fields to screen, and notes. Fields without tissue are left out, unless `whole_images` is set.

    `areas` has the `x`, `y`, `width` and `height` of what is screened on each image.
    """
    side, overlap = settings.field_px, settings.overlap_px
    expected = (areas["width"] * areas["height"]).sum() / ((side - overlap) * (side * _ASPECT - overlap))
    if expected > MAX_FIELDS:
        raise InputError(
            f"These images make about {expected:,.0f} fields, and the limit is {MAX_FIELDS:,}. "
            "Raise --field-px, or share them between projects."
        )
    rows, glass, blank = [], 0, []
    for number, image in enumerate(progress(list(images.itertuples()), what="Finding tissue", unit="images")):
        left, top, width, height = map(int, areas.loc[image.Index, ["x", "y", "width", "height"]])
        fields = every = [(left + x, top + y, *size) for x, y, *size in grid(width, height, side, overlap)]
        if not whole_images:
            with Slide(image.file) as slide:
                tissue = find_tissue(slide)
            fields = [field for field in every if tissue.touches(*field)]
        glass += len(every) - len(fields)
        blank += [] if fields else [image.Index]
        rows += [(number, *field) for field in fields]
    if not rows:
        raise InputError("No tissue was found in any image. To screen them all the same, pass --whole-images.")
    notes = [f"Left out: {counted(glass, 'field')} of bare glass. --whole-images keeps them."] if glass else []
    notes += [f"No tissue was found in {listing(blank)}, where nothing is screened."] if blank else []
    return pd.DataFrame(rows, columns=["image", "x", "y", "width", "height"]).rename_axis("id").reset_index(), notes
