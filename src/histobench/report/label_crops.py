"""Pictures of a sample of the disputed cells."""

from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageDraw

from histobench.errors import InputError, counted
from histobench.labels.comparison import LabelComparison
from histobench.progress import progress
from histobench.report.page import picture_uri

CROP_PX = 128
_SHOWN_PX = 256


@dataclass(frozen=True)
class Gallery:
    title: str
    pictures: list[tuple[str, str]]


def marked(crop: Image.Image) -> str:
    """Return a cell's crop for an `<img>`, with ticks at the edges that point to the centre and cover no cell."""
    picture = crop.resize((_SHOWN_PX, _SHOWN_PX), Image.Resampling.BICUBIC)
    draw, middle, tick = ImageDraw.Draw(picture), _SHOWN_PX // 2, _SHOWN_PX // 8
    for colour, width in [("white", 5), ("black", 3)]:
        for start in (0, _SHOWN_PX - tick):
            draw.line([(start, middle), (start + tick, middle)], colour, width)
            draw.line([(middle, start), (middle, start + tick)], colour, width)
    return picture_uri(picture)


def galleries(result: LabelComparison, per_kind: int) -> tuple[list[Gallery], list[str]]:
    """A seeded random sample of each kind of dispute, and notes on the images that could not be shown."""
    from histobench.labels.image_files import read_crops

    files, kind = result.a.images["file"], ["only_in", "other_set_calls_it"]
    disputed = result.disagreements
    on_hand = disputed[disputed["image"].isin(files.index[files != ""])]
    if not per_kind or not (files != "").any():
        return [], []
    absent = disputed["image"].nunique() - on_hand["image"].nunique()
    notes = [f"No file was found for {counted(absent, 'image')} with disputed cells."] if absent else []
    sample = on_hand.sample(frac=1, random_state=0).groupby(kind).head(per_kind).sort_index()
    pictures: dict[int, str] = {}
    for image, rows in progress(sample.groupby("image"), what="Cropping", unit="images"):
        try:
            crops = read_crops(Path(files[image]), rows[["x", "y"]].to_numpy().tolist(), CROP_PX)
            pictures.update(zip(rows.index, map(marked, crops), strict=True))
        except InputError as error:
            notes.append(f"No crops from {error}.")
    totals, found = disputed.groupby(kind).size(), []
    for (side, call), rows in sample.loc[list(pictures)].groupby(kind):
        shown = [(pictures[row.Index], f"{row.image} at {row.x:.0f}, {row.y:.0f}") for row in rows.itertuples()]
        other = "B" if side == "A" else "A"
        found.append(Gallery(f"Only {side}, {call} in {other}: {len(shown):,} of {totals[side, call]:,}", shown))
    return found, notes
