"""Classify the tissue of one slide, and write its table, GeoJSON, heatmap and page."""

from contextlib import closing
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from histobench.classify.inference import Predictor
from histobench.files.tables import write_table
from histobench.images.ahead import read_ahead
from histobench.images.grid import PatchGrid
from histobench.images.slide import Rgb, Slide
from histobench.images.tissue import find_tissue
from histobench.inference.batch import Batch
from histobench.inference.inputs import BatchImage
from histobench.inference.raw import Outputs, RawOutputs
from histobench.report.maps import write_heatmap
from histobench.report.qupath import write_tiles
from histobench.report.slide_page import write_slide_page
from histobench.report.slides import About
from histobench.runs.predictions import call_columns
from histobench.stats.classification import Indices, decide
from histobench.stats.intervals import Floats
from histobench.stats.operating_point import OperatingPoint

_ENLARGED = 1.25  # scanners' 20x is anything up to 0.6 um/px


def wsinfer_table(boxes: NDArray, probabilities: Floats, classes: tuple[str, ...]) -> pd.DataFrame:
    """Return each patch's box and probabilities, with the column names that WSInfer uses."""
    places = pd.DataFrame(boxes, columns=["minx", "miny", "width", "height"])
    return places.join(pd.DataFrame(probabilities, columns=[f"prob_{name}" for name in classes]))


def at_operating_point(
    table: pd.DataFrame, probabilities: Floats, classes: tuple[str, ...], point: OperatingPoint | None
) -> tuple[pd.DataFrame, Indices, dict[str, Any]]:
    """Return the table, the class that each patch is called, and how many each class has.

    With a `point`, the table gets its columns, and its `calls` are counted beside the `counts` without it.
    """
    called = {"counts": decide(probabilities)}
    if point:
        calls = point.apply(probabilities)
        table, called["calls"] = table.assign(**call_columns(calls, classes)), calls.called
    counts = {
        key: dict(zip(classes, np.bincount(each, minlength=len(classes)).tolist(), strict=True))
        for key, each in called.items()
    }
    return table, called.get("calls", called["counts"]), counts


def _probabilities(predictor: Predictor, grid: PatchGrid, name: str, raw: RawOutputs) -> Floats:
    fit = predictor.classifier.preprocessing.fit

    def read(block: NDArray[np.int64]) -> list[Rgb]:
        return [fit(patch) for patch in grid.read(block)]

    def run(new: NDArray[np.bool_]) -> Outputs:
        with closing(read_ahead(read, grid.only(new).blocks)) as blocks:
            found = predictor.probabilities(chain.from_iterable(blocks), what=name, total=int(new.sum()))
        return np.ones(len(found), np.int64), found

    return raw.of(grid.corners, run)[1]


def classify_slide(
    predictor: Predictor,
    slide: Slide,
    image: BatchImage,
    batch: Batch,
    *,
    min_tissue: float,
    point: OperatingPoint | None,
    about: About | None,
) -> dict[str, Any]:
    """Classify the patches on a slide's tissue, write the slide's files, and return its summary.

    With outlines, a patch counts if its centre lies inside them. With `about`, the slide gets a page.
    """
    classes, name = predictor.classifier.classes, image.name
    patch_px, model_mpp = predictor.classifier.scale.known()
    mpp, tissue = slide.known_mpp, find_tissue(slide)
    grid = PatchGrid.on_tissue(slide, tissue, patch_px=patch_px, mpp=model_mpp, min_tissue=min_tissue)
    if image.region:
        grid = grid.only(image.region.holds(grid.corners.astype(np.float64) + np.divide(grid.size, 2)))
    tissue, order = tissue.within(image.region), np.lexsort(grid.corners.T)
    corners, probabilities = grid.corners[order], _probabilities(predictor, grid, name, batch.raw_outputs(name))[order]

    suffixes = {"heatmap": ".png", "csv": ".csv", "geojson": ".geojson"}
    files = {kind: batch.file(name, suffix) for kind, suffix in suffixes.items()}
    table = wsinfer_table(np.hstack([corners, np.full_like(corners, grid.size)]), probabilities, classes)
    table, called, counts = at_operating_point(table, probabilities, classes, point)
    write_table(files["csv"], table)
    write_tiles(files["geojson"], corners - slide.bounds, grid.size, probabilities, called, classes)
    shown: dict[str, Any] = {"corners": corners, "side": grid.size, "probabilities": probabilities, "classes": classes}
    write_heatmap(files["heatmap"], slide, tissue, title=name, **shown)
    where = " inside the outlines" * bool(image.region)
    notes = [] if len(corners) else [f"No patch{where} is at least {min_tissue:.0%} tissue."]
    if mpp > model_mpp * _ENLARGED:
        notes.append(f"At {mpp:g} um/px it is coarser than the model's {model_mpp:g}, so its patches are enlarged.")
    result = {
        "mpp": mpp,
        "patch_side_px": grid.side,
        "patches": len(corners),
        "tissue_mm2": tissue.area_px * mpp**2 / 1e6,
        **counts,
        "notes": slide.notes + notes,
    }
    return result | {"files": files | (write_slide_page(batch, image, result, slide, tissue, about) if about else {})}
