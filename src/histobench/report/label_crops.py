"""Pictures of cells, cut from their images for a page's gallery."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from histobench.errors import InputError, counted
from histobench.labels.comparison import LabelComparison
from histobench.labels.image_files import read_crops
from histobench.progress import progress
from histobench.report.page import Picture, picture_uri

CROP_PX = 128


@dataclass(frozen=True)
class Gallery:
    title: str
    pictures: list[Picture]


def place_of(cell: Mapping[str, object]) -> str:
    return f"{cell['image']} at {cell['x']:.0f}, {cell['y']:.0f}"


def crops_of(cells: pd.DataFrame, files: pd.Series) -> tuple[dict[int, str], list[str]]:
    """Return the picture of each cell that can be read, by its index, and notes on the images that cannot.

    Args:
        cells: Their `image`, `x` and `y`.
        files: Each image's file, by its name.
    """
    pictures: dict[int, str] = {}
    notes = []
    for image, rows in progress(cells.groupby("image"), what="Cropping", unit="images"):
        try:
            crops = read_crops(Path(files[image]), rows[["x", "y"]].to_numpy().tolist(), CROP_PX)
            pictures.update(zip(rows.index, map(picture_uri, crops), strict=True))
        except InputError as error:
            notes.append(f"No crops from {str(error).rstrip('.')}.")
    return pictures, notes


def galleries(result: LabelComparison, per_kind: int) -> tuple[list[Gallery], list[str]]:
    """A seeded random sample of each kind of dispute, and notes on the images that could not be shown."""
    images, kind = result.a.images, ["only_in", "other_set_calls_it"]
    files, disputed = images["file"], result.disagreements
    on_hand = disputed[disputed["image"].isin(files.index[files != ""])]
    if not per_kind or not (files != "").any():
        return [], []
    absent = disputed["image"].nunique() - on_hand["image"].nunique()
    notes = [f"No file was found for {counted(absent, 'image')} with disputed cells."] if absent else []
    sample = on_hand.sample(frac=1, random_state=0).groupby(kind).head(per_kind).sort_index()
    pictures, unread = crops_of(sample, files)
    totals, found = disputed.groupby(kind).size(), []
    for (side, call), rows in sample.groupby(kind):
        shown = [
            Picture(pictures.get(at), place_of(row), {"Case": images["case"][row["image"]] or row["image"]}, ticks=True)
            for at, row in rows.to_dict("index").items()
        ]
        own, other = (result.a, result.b) if side == "A" else (result.b, result.a)
        title = f"Only in {own.name}, and {call} in {other.name}: {len(shown):,} of {totals[side, call]:,}"
        found.append(Gallery(title, shown))
    return found, notes + unread[:3]


def second_look_pictures(cells: pd.DataFrame, images: pd.DataFrame) -> list[Picture]:
    """Return pictures of some rows of a study's second-look list. `images` is the study's image table."""
    facts = images.set_index("image")
    pictures, _ = crops_of(cells, facts["file"])
    return [
        Picture(
            pictures.get(at),
            f"Score {row['score']:.2f}\n{place_of(row)}\nLabelled in {row['labelled_by'] or 'no set'}",
            {"Case": facts["case"][row["image"]], "Labelled in": row["labelled_by"] or "no set"},
            ticks=True,
        )
        for at, row in cells.to_dict("index").items()
    ]
