"""A slide's page: the answer, a viewer with what the model found as a layer, and close-ups."""

import base64
import io
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from histobench.errors import counted
from histobench.files.documents import plain
from histobench.files.tables import read_own_table
from histobench.images.regions import Region
from histobench.images.slide import Slide
from histobench.images.tissue import Tissue
from histobench.inference.batch import Batch
from histobench.inference.inputs import BatchImage
from histobench.notes import Alert, Caveat, Remark
from histobench.report.answers import quoted
from histobench.report.maps import PROBABILITY_COLOURS, class_colours
from histobench.report.page import data_uri, source, write_page
from histobench.report.scripts import OPENSEADRAGON, bundled
from histobench.report.slide_pieces import Box, pieces_of
from histobench.report.slides import UNCHECKED, About, calls_sentence, hot_spot_sentence, share_text, write_thumbnail
from histobench.stats.classification import decide
from histobench.stats.intervals import Floats

CLOSE_UP_UM = 40
MAX_CELLS = 100_000
MAX_CLOSE_UPS = 200
_CLOSE_UP_PX, _PATCH_PX = 160, 256
_PATCHES_SHOWN = 24
_ROOM_BYTES = 8_900_000  # for the pixels and the layer. With its text and scripts, a page is then under 10 MB
_MOST_GRID_BYTES = 3_000_000
_MOST_CORNERS = 20_000
_PATCH_HOT_SPOT_MM2 = 1.0


def write_slide_page(
    batch: Batch, image: BatchImage, result: Mapping[str, Any], slide: Slide, tissue: Tissue, about: About
) -> dict[str, Path]:
    """Write an image's page and its thumbnail from its table, and return the two files.

    Args:
        batch: The folder of predictions.
        image: The image, with its outlines.
        result: What its record holds.
        slide: The image, opened.
        tissue: Its tissue, whose area is that inside the outlines.
        about: The model and the options.
    """
    files = {"page": batch.file(image.name, ".html"), "thumbnail": batch.file(image.name, ".jpg", "thumbnails")}
    write_thumbnail(files["thumbnail"], tissue)
    notes = [note if isinstance(note, Alert | Remark) else Caveat(note) for note in result["notes"]]
    notes = [*map(Alert, result.get("unfamiliar", ())), *notes]
    page = _Page(files["page"], image.name, slide, tissue, about, image.region, notes)
    if "patches" in result:
        columns = [f"prob_{name}" for name in about.classes]
        table = read_own_table(batch.file(image.name, ".csv"), columns, numbers="min[xy]|width|height|prob_.*")
        boxes, probabilities = table[["minx", "miny", "width", "height"]].to_numpy(int), table[columns].to_numpy(float)
        called = pd.Index(about.classes).get_indexer(table["call"]) if "call" in table else decide(probabilities)
        width, height = boxes[0, 2:].tolist() if len(boxes) else [result["patch_side_px"]] * 2
        _write_map(page, boxes[:, :2], (width, height), probabilities, called)
    else:
        cells = read_own_table(batch.file(image.name, ".csv"), ["x", "y"], numbers="x|y|score|in_hot_spot")
        _write_cells(page, cells, result["hot_spot"] and SimpleNamespace(**plain(result["hot_spot"])))
    return files


@dataclass(frozen=True)
class _Page:
    path: Path
    name: str
    slide: Slide
    tissue: Tissue
    about: About
    region: Region | None
    notes: Sequence[str]

    @property
    def tissue_mm2(self) -> float | None:
        area_px = min(self.tissue.area_px, self.slide.width * self.slide.height)
        return self.slide.mpp and area_px * self.slide.mpp**2 / 1e6

    @property
    def tissue_text(self) -> str:
        amount = "the tissue" if self.tissue_mm2 is None else f"{_area(self.tissue_mm2)} mm² of tissue"
        return amount + " inside the outlines" * (self.region is not None)


@dataclass(frozen=True)
class _Layer:
    """What a model found, for the viewer and the gallery. `facts` go to the page's script."""

    facts: dict[str, Any]
    hot_spot: Box | None
    close_ups: list[tuple[Box, str]]
    close_up_px: int
    notes: list[str] = field(default_factory=list)


def _area(mm2: float) -> str:
    return f"{mm2:,.0f}" if mm2 >= 100 else f"{mm2:.3g}"


def _write_cells(page: _Page, cells: pd.DataFrame, hot_spot: SimpleNamespace | None) -> None:
    classes = page.about.classes
    ordered = cells.sort_values(["in_hot_spot", "score"] if hot_spot else "score", ascending=False, kind="stable")
    drawn, first = ordered[:MAX_CELLS], ordered[:MAX_CLOSE_UPS]
    values = np.column_stack([drawn[["x", "y", "score"]], pd.Index(classes).get_indexer(drawn["label"])])
    side = round(CLOSE_UP_UM / page.slide.mpp) if page.slide.mpp else _CLOSE_UP_PX
    close_ups: list[tuple[Box, str]] = []
    for number, cell in enumerate(first.itertuples(), 1):
        score = f"{cell.label}, score" if len(classes) > 1 else "Score"
        box = (round(cell.x - side / 2), round(cell.y - side / 2), side, side)
        close_ups.append((box, f"{number}. {score} {cell.score:.2f}, at {cell.x:.0f}, {cell.y:.0f}"))
    layer = _Layer(
        {"cells": base64.b64encode(values.astype("<f4").tobytes()).decode(), "classes": list(classes)},
        (hot_spot.x, hot_spot.y, hot_spot.side_px, hot_spot.side_px) if hot_spot else None,
        close_ups,
        _CLOSE_UP_PX,
    )
    if len(drawn) < len(cells):
        kept = "those of the hot spot, and then the surest" if hot_spot else "the surest"
        layer.notes.append(f"The viewer marks only {MAX_CELLS:,} cells: {kept}. The table holds them all.")
    finding, caveat = f"It found {counted(len(cells), 'cell')}.", UNCHECKED
    cards = [("Cells", f"{len(cells):,}", "inside the outlines" if page.region else "on the whole image")]
    if hot_spot:
        finding += f" The hot spot has {hot_spot_sentence(hot_spot.count, hot_spot.area_mm2)}."
        caveat += " The hot spot may lie on any tissue: check that it is tumour." * (page.region is None)
        cards += [
            ("In the hot spot", f"{hot_spot.count:,}", f"a square of {hot_spot.area_mm2:g} mm²"),
            ("Density there", f"{hot_spot.density_per_mm2:,.1f}", "per mm² of the square"),
            ("Tissue there", f"{hot_spot.tissue_share:.0%}", "of the square"),
        ]
    n_counted = hot_spot.count if hot_spot else len(cells)
    width = f"{CLOSE_UP_UM} µm" if page.slide.mpp else f"{side} px"
    groups = [("The cells of the hot spot" if hot_spot else "The cells", n_counted)]
    groups.append(("The surest cells outside it", len(cells) - n_counted))
    _write(
        page,
        layer,
        f"looked at {page.tissue_text}.",
        finding,
        caveat,
        cards=cards,
        key=[(name, f"{(cells['label'] == name).sum():,}", None) for name in classes],
        groups=groups,
        about_close_ups=f"The surest come first. Each is {width} wide. Cells that the model missed are not here.",
    )


def _write_map(
    page: _Page, corners: NDArray[np.int64], size: tuple[int, int], probabilities: Floats, called: NDArray[np.intp]
) -> None:
    """The patches are of `size`, at `corners`, and each is `called` one of the classes."""
    classes = page.about.classes
    is_binary = len(classes) == 2
    kinds = np.ones_like(called) if is_binary else called
    shown = probabilities[np.arange(len(kinds)), kinds]
    colours = matplotlib.colormaps[PROBABILITY_COLOURS](np.linspace(0, 1, 101))[:, :3]
    colours = (255 * (colours if is_binary else class_colours(len(classes)))).round().astype(int).tolist()
    places, order = corners // size, np.argsort(-shown, kind="stable")
    if is_binary:
        surest = order[:_PATCHES_SHOWN]
    else:
        each = max(1, _PATCHES_SHOWN // len(classes))
        surest = np.concatenate([order[kinds[order] == kind][:each] for kind in range(len(classes))])
    grid, step = _grid_picture(places, shown, kinds)
    facts = {"grid": grid, "patch_px": [side * step for side in size], "colours": colours, "classes": list(classes)}
    close_ups: list[tuple[Box, str]] = [
        ((x, y, *size), f"{classes[kinds[row]]}: {shown[row]:.3f}, at {x}, {y}")
        for row, (x, y) in zip(surest, corners[surest].tolist(), strict=True)
    ]
    hot_spot = _most_probable_square(page.slide, places, size, shown if is_binary else np.ones(len(shown)))
    layer = _Layer(facts | {"is_hot": is_binary}, hot_spot, close_ups, _PATCH_PX)
    if step > 1:
        layer.notes.append(f"The viewer shows the surest of each {step} x {step} patches. The table holds them all.")
    counts = dict(zip(classes, np.bincount(called, minlength=len(classes)).tolist(), strict=True))
    key = [
        (name, share_text(count, len(called)), None if is_binary else colours[kind])
        for kind, (name, count) in enumerate(counts.items())
    ]
    _write(
        page,
        layer,
        f"was given {counted(len(called), 'patch')}, from {page.tissue_text}.",
        calls_sentence(counts),
        UNCHECKED,
        cards=[(f"Called {name}", f"{count:,}", share_text(count, len(called))) for name, count in counts.items()],
        key=[] if is_binary else key,
        scale=is_binary and (classes[1], colours[::10]),
        groups=[
            (f"The patches most likely {quoted(classes[1])}" if is_binary else "The surest of each class", len(surest))
        ],
        about_close_ups=f"Each is {size[0] * page.slide.known_mpp:,.0f} µm wide.",
    )


def _grid_picture(places: NDArray, probabilities: Floats, kinds: NDArray) -> tuple[str, int]:
    """The PNG that `PatchLayer` reads, and how many patches each way make one of its pixels."""
    order, step = np.argsort(probabilities, kind="stable"), 1  # of the patches of one pixel, the last is kept
    values = np.column_stack([np.round(100 * probabilities), kinds % 256, kinds // 256, np.full(len(kinds), 255)])
    while True:
        columns, rows = (places[order] // step).T
        pixels = np.zeros((rows.max(initial=0) + 1, columns.max(initial=0) + 1, 4), np.uint8)
        pixels[rows, columns] = values[order]
        Image.fromarray(pixels).save(content := io.BytesIO(), format="PNG")
        if len(uri := data_uri("image/png", content.getvalue())) <= _MOST_GRID_BYTES:
            return uri, step
        step += 1


def _most_probable_square(slide: Slide, places: NDArray, size: tuple[int, int], weights: Floats) -> Box | None:
    """The square of whole patches, of about 1 mm2, whose weights have the highest sum. A smaller slide has none."""
    side = max(1, round(math.sqrt(_PATCH_HOT_SPOT_MM2) * 1000 / slide.known_mpp / size[0]))
    if not len(places) or (np.ptp(places, axis=0) < side).all():
        return None
    spare = np.maximum(side - 1 - np.ptp(places, axis=0), 0)  # narrow tissue lies in the middle of the square
    first = np.maximum(places.min(axis=0) - spare // 2, 0)
    grid = np.zeros(np.maximum(places.max(axis=0) - first + 1, side))
    grid[tuple((places - first).T)] = weights
    sums = ndimage.uniform_filter(grid, side, mode="constant", origin=-(side // 2))
    sums = sums[: len(grid) - side + 1, : grid.shape[1] - side + 1]
    x, y = ((first + np.unravel_index(sums.argmax(), sums.shape)) * size).tolist()
    return x, y, side * size[0], side * size[1]


def _rings(region: Region | None) -> list[list[list[int]]]:
    """The region's outlines, with as many of their corners as a page has room for."""
    if region is None:
        return []
    parts, tolerance = shapely.get_parts(region.outline), 1.0
    while shapely.get_num_coordinates(parts).sum() > _MOST_CORNERS:
        parts = shapely.get_parts(shapely.simplify(parts, tolerance, preserve_topology=False))
        tolerance *= 2
    return [shapely.get_coordinates(ring).round().astype(int).tolist() for ring in shapely.get_rings(parts)]


def _write(
    page: _Page,
    layer: _Layer,
    did: str,
    finding: str,
    caveat: str,
    *,
    groups: Sequence[tuple[str, int]],
    scale: object = None,
    **values: Any,
) -> None:
    """`groups` divide the close-ups: each has a heading, and the number that it would hold if there were room."""
    slide, about = page.slide, page.about
    facts: Mapping[str, Any] = {"id": 0, "width": slide.width, "height": slide.height, "mpp": slide.mpp}
    facts = {"is_hot": True, **facts, **layer.facts, "hot_spot": layer.hot_spot, "outlines": _rings(page.region)}
    boxes, room = [box for box, _ in layer.close_ups], _ROOM_BYTES - len(json.dumps(facts))
    pieces = pieces_of(
        slide, page.tissue, hot_spot=layer.hot_spot, close_ups=boxes, close_up_px=layer.close_up_px, room=room
    )
    left, galleries = [(piece, text) for piece, (_, text) in zip(pieces.close_ups, layer.close_ups, strict=False)], []
    for heading, total in groups:
        galleries.append((heading, left[:total], total))
        left = left[total:]
    resolution = f"{slide.mpp:.4g} µm/px" if slide.mpp else "resolution unknown"
    write_page(
        page.path,
        "slide.html",
        title=page.name,
        kind="Slide" if slide.is_whole_slide else "Image",
        answer=about.answer(did, finding, page.notes, [slide.path], caveat),
        facts={**about.facts, "Image": f"{slide.width:,} × {slide.height:,} px, {resolution}"},  # noqa: RUF001
        scripts=[OPENSEADRAGON.read_text(encoding="utf-8"), bundled("slide-page.js")],
        styles=[source("static/slide.css")],
        slide=facts,
        pieces=pieces,
        galleries=galleries,
        layer_notes=layer.notes,
        scale=scale,
        files=[file.name for end in (".csv", ".geojson", ".png") if (file := page.path.with_suffix(end)).exists()],
        **values,
    )
