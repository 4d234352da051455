"""Classify the tissue of one slide, and write its table, GeoJSON and heatmap."""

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
from histobench.report.maps import write_heatmap
from histobench.report.qupath import write_tiles
from histobench.stats.classification import decide
from histobench.stats.intervals import Floats

_ENLARGED = 1.25  # scanners' 20x is anything up to 0.6 um/px


def wsinfer_table(boxes: NDArray, probabilities: Floats, classes: tuple[str, ...]) -> pd.DataFrame:
    """Return each patch's box and probabilities, with the column names that WSInfer uses."""
    places = pd.DataFrame(boxes, columns=["minx", "miny", "width", "height"])
    return places.join(pd.DataFrame(probabilities, columns=[f"prob_{name}" for name in classes]))


def class_counts(probabilities: Floats, classes: tuple[str, ...]) -> dict[str, int]:
    return dict(zip(classes, np.bincount(decide(probabilities), minlength=len(classes)).tolist(), strict=True))


def classify_slide(predictor: Predictor, slide: Slide, name: str, batch: Batch, min_tissue: float) -> dict[str, Any]:
    """Classify the patches on a slide's tissue, write the slide's files, and return its summary."""
    classes, fit = predictor.classifier.classes, predictor.classifier.preprocessing.fit
    patch_px, model_mpp = predictor.classifier.scale.known()
    mpp, tissue = slide.known_mpp, find_tissue(slide)
    grid = PatchGrid.on_tissue(slide, tissue, patch_px=patch_px, mpp=model_mpp, min_tissue=min_tissue)

    def read(block: NDArray[np.int64]) -> list[Rgb]:
        return [fit(patch) for patch in grid.read(block)]

    with closing(read_ahead(read, grid.blocks)) as blocks:
        probabilities = predictor.probabilities(chain.from_iterable(blocks), what=name, total=len(grid.corners))
    order = np.lexsort(grid.corners.T)
    corners, probabilities = grid.corners[order], probabilities[order]

    suffixes = {"heatmap": ".png", "csv": ".csv", "geojson": ".geojson"}
    files = {kind: batch.file(name, suffix) for kind, suffix in suffixes.items()}
    write_table(
        files["csv"], wsinfer_table(np.hstack([corners, np.full_like(corners, grid.size)]), probabilities, classes)
    )
    write_tiles(files["geojson"], corners - slide.bounds, grid.size, probabilities, classes)
    shown: dict[str, Any] = {"corners": corners, "side": grid.size, "probabilities": probabilities, "classes": classes}
    write_heatmap(files["heatmap"], slide, tissue, title=name, **shown)
    notes = [] if len(corners) else [f"No patch is at least {min_tissue:.0%} tissue."]
    if mpp > model_mpp * _ENLARGED:
        notes.append(f"At {mpp:g} um/px it is coarser than the model's {model_mpp:g}, so its patches are enlarged.")
    return {
        "mpp": mpp,
        "patch_side_px": grid.side,
        "patches": len(corners),
        "tissue_mm2": tissue.area_px * mpp**2 / 1e6,
        "counts": class_counts(probabilities, classes),
        "notes": slide.notes + notes,
        "files": files,
    }
