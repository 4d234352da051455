"""Detect the cells of one image, and write its table, its page and, for a slide, its hot spot."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from histobench.detect.config import GRID_PX
from histobench.detect.hot_spot import HotSpot, find_hot_spot
from histobench.detect.inference import Stages, as_table, in_picture, in_tiles
from histobench.detect.pictures import Picture
from histobench.detect.storage import TrainedDetector
from histobench.files.tables import write_table
from histobench.images.regions import Region
from histobench.images.slide import Slide
from histobench.images.tissue import Tissue
from histobench.inference.batch import Batch
from histobench.inference.engine import Network, trial_images
from histobench.inference.inputs import BatchImage, facts_of
from histobench.inference.onnx_models import OnnxNetwork
from histobench.inference.raw import Outputs, RawOutputs
from histobench.labels.formats import geojson
from histobench.labels.model import LabelSet
from histobench.models.devices import explaining_memory
from histobench.report.maps import write_density_map
from histobench.report.slide_page import write_slide_page
from histobench.report.slides import About
from histobench.stats.intervals import Floats
from histobench.training.memory import reusing_memory_of

HOT_SPOT_MM2 = 2.0
_NEAR_PX = 128
_FEW_TILES = 4
_LESS_MEMORY = "Use a smaller --tile-px, with a new --out if this one holds results."


def cells_of(trained: TrainedDetector, network: Network, picture: Picture) -> pd.DataFrame:
    with explaining_memory(_LESS_MEMORY):
        found = in_picture(trained.model, picture, network=network)
    return found[trained.counted(found)].reset_index(drop=True) if trained.class_thresholds else found


def _tiles_near(region: Region | None, picture: Picture, side_px: int) -> NDArray[np.int64]:
    """The corners of the tiles with tissue that lie in the region, or so near that a cell there may suppress one."""
    corners = np.array(picture.tiles(side_px), np.int64).reshape(-1, 2)
    if region is None:
        return corners
    x, y = ((corners - _NEAR_PX) * picture.scale).T
    return corners[region.shares(x, y, *np.multiply(side_px + 2 * _NEAR_PX, picture.scale)) > 0]


def _candidates(
    trained: TrainedDetector, network: Callable[[], Network], picture: Picture, region: Region | None, raw: RawOutputs
) -> list[Floats]:
    """Each tile's detections down to the model's `min_score`. The network runs only on tiles that it has not seen."""
    config = trained.model.config
    corners = _tiles_near(region, picture, config.tile_px)

    def run(new: NDArray[np.bool_]) -> Outputs:
        with explaining_memory(_LESS_MEMORY):
            runner = network() if new.any() else None
            with reusing_memory_of(runner):
                parts = in_tiles(trained.model, picture, [(x, y) for x, y in corners[new].tolist()], network=runner)
        first = runner.first if isinstance(runner, Stages) else runner
        if isinstance(first, OnnxNetwork) and len(parts) > _FEW_TILES:
            first.release_memory(trial_images(1, GRID_PX, GRID_PX))  # to make room for the map and the page
        return np.array([len(part) for part in parts], np.int64), np.concatenate([np.empty((0, 4)), *parts])

    counts, rows = raw.of(corners, run, config.min_score)
    return np.split(rows, np.cumsum(counts)[:-1])


def detect_slide(
    trained: TrainedDetector,
    network: Callable[[], Network],
    picture: Picture,
    image: BatchImage,
    batch: Batch,
    *,
    area_mm2: float | None,
    pages: str,
    about: About,
) -> dict[str, Any]:
    """Detect one image's cells, write its files, and return its summary.

    Without `area_mm2`, a hot spot is looked for on whole slides, and on other images that are large enough.
    """
    slide, name = picture.slide, image.name
    parts = _candidates(trained, network, picture, image.region, batch.raw_outputs(name))
    found = as_table(trained.model, picture, [part[part[:, 2] > trained.threshold] for part in parts])
    found = found[trained.counted(found)] if trained.class_thresholds else found
    found = found[image.region.holds(found[["x", "y"]].to_numpy())] if image.region else found
    found = found.reset_index(drop=True)
    found.insert(0, "image", name)
    found.insert(3, "label", found.pop("label") if "label" in found else trained.label)
    tissue, files = picture.slide_tissue.within(image.region), {"csv": batch.file(name, ".csv")}
    spot, notes = None, list(slide.notes)
    is_slide = slide.is_whole_slide or (slide.mpp or 0) ** 2 * slide.width * slide.height >= HOT_SPOT_MM2 * 1e6
    if area_mm2 or is_slide:
        if slide.mpp is None:
            notes.append("It has no hot spot, since its micrometres per pixel are not known. Give them with --mpp.")
        else:
            size, xy = (slide.width, slide.height), found[["x", "y"]].to_numpy()
            spot, counted = find_hot_spot(xy, tissue, size, slide.mpp, area_mm2 or HOT_SPOT_MM2)
            found["in_hot_spot"], notes = counted.astype(int), notes + spot.notes
            files = _show_hot_spot(slide, tissue, name, batch, found, spot) | files
    write_table(files["csv"], found)
    result: dict[str, Any] = {"facts": facts_of(slide), "count": len(found), "hot_spot": spot, "notes": notes}
    if trained.class_thresholds:
        result["per_class"] = {label: int((found["label"] == label).sum()) for label in trained.thresholds}
    if trained.familiar:
        every = as_table(trained.model, picture, parts)
        scores = every["score"][image.region.holds(every[["x", "y"]].to_numpy())] if image.region else every["score"]
        result["signs"] = signs = trained.familiar.signs(picture, scores)
        result["unfamiliar"] = trained.familiar.warnings({name: signs})
    if pages == "all" or (pages == "slides" and (spot or is_slide)):
        files |= write_slide_page(batch, image, result, slide, tissue, about)
        files |= {"hot_spot": files["page"]} if spot else {}
    return result | {"files": files}


def _show_hot_spot(
    slide: Slide, tissue: Tissue, name: str, batch: Batch, found: pd.DataFrame, spot: HotSpot
) -> dict[str, Path]:
    files = {"map": batch.file(name, ".png"), "geojson": batch.file(name, ".geojson")}
    square: dict[str, Any] = {"corner": (spot.x, spot.y), "side_px": spot.side_px}
    write_density_map(files["map"], slide, tissue, title=name, xy=found[["x", "y"]].to_numpy(), **square)
    figures = {key: getattr(spot, key) for key in ("count", "area_mm2", "density_per_mm2", "tissue_share")}
    cells = LabelSet.build(found, [facts_of(slide) | {"image": name}])
    geojson.write_with_hot_spot(cells, files["geojson"], figures=figures, notes=spot.notes, **square)
    return files
