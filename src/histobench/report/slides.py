"""The pages of a folder of predictions: its index, and each slide's hot spot."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd
from PIL import Image

from histobench.files.tables import write_table
from histobench.images.rgb import read_rgb
from histobench.images.slide import Slide
from histobench.inference.batch import Batch
from histobench.report.label_crops import marked
from histobench.report.page import picture_uri, write_page

CROP_UM = 40
MAX_CROPS = 2000
_CROP_PX = 160


def _shown(value: object) -> str:
    if value is None or value != value:
        return ""
    return f"{value:,.3f}".rstrip("0").rstrip(".") if isinstance(value, int | float) else str(value)


def write_index(batch: Batch, summary: Sequence[dict[str, Any]], *, about: str, notes: Sequence[str]) -> Path:
    """Write `summary.csv` and `report.html`, with a row for each `image` of the summary, and return the page's path."""
    if summary:
        write_table(batch.path / "summary.csv", pd.DataFrame(summary, dtype=object))
    header = list(dict.fromkeys(key for row in summary for key in row))
    rows = [
        (
            [_shown(row.get(key)) for key in header],
            {kind: quote(file) for kind, file in batch.results[row["image"]]["files"].items()},
        )
        for row in summary
    ]
    page, title = batch.path / "report.html", batch.path.resolve().name
    write_page(
        page, "slides.html", title=title, about=about, notes=notes, failed=batch.failed, header=header, rows=rows
    )
    return page


def write_hot_spot_page(
    path: Path, slide: Slide, *, title: str, about: str, hot_spot: Any, counted: pd.DataFrame, density_map: Path
) -> None:
    """Write a slide's page, with its density map and a crop of each counted cell.

    `counted` holds the hot spot's cells, the surest first.
    """
    downsample = slide.downsample_for(CROP_UM / _CROP_PX)
    crops = [
        (
            marked(Image.fromarray(slide.around(cell.x, cell.y, _CROP_PX, downsample))),
            f"{number}. Score {cell.score:.2f}, at {cell.x:.0f}, {cell.y:.0f}",
        )
        for number, cell in enumerate(counted[:MAX_CROPS].itertuples(), 1)
    ]
    picture = picture_uri(read_rgb(density_map))
    write_page(
        path, "hot_spot.html", title=title, about=about, spot=hot_spot, map=picture, crops=crops, crop_um=CROP_UM
    )
