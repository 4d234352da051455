"""Detect the cells of one image, and write its table and, for a slide, its hot spot."""

from pathlib import Path
from typing import Any

import pandas as pd

from histobench.detect.config import GRID_PX
from histobench.detect.hot_spot import HotSpot, find_hot_spot
from histobench.detect.inference import in_picture
from histobench.detect.pictures import Picture
from histobench.detect.storage import TrainedDetector
from histobench.files.tables import write_table
from histobench.images.slide import Slide
from histobench.inference.batch import Batch
from histobench.inference.engine import Network, trial_images
from histobench.inference.onnx_models import OnnxNetwork
from histobench.labels.formats import geojson
from histobench.labels.model import LabelSet
from histobench.models.devices import explaining_memory
from histobench.report.maps import write_density_map
from histobench.report.slides import write_hot_spot_page

HOT_SPOT_MM2 = 2.0


def cells_of(trained: TrainedDetector, network: Network, picture: Picture) -> pd.DataFrame:
    with explaining_memory("Use a smaller --tile-px, with a new --out if this one holds results."):
        found = in_picture(trained.model, picture, network=network)
    return found[trained.counted(found)].reset_index(drop=True) if trained.class_thresholds else found


def facts_of(slide: Slide) -> dict[str, Any]:
    size = {"width": slide.width, "height": slide.height}
    return size | {"mpp": slide.mpp, "bounds_x": slide.bounds[0], "bounds_y": slide.bounds[1]}


def detect_slide(
    trained: TrainedDetector, network: Network, picture: Picture, name: str, batch: Batch, area_mm2: float | None
) -> dict[str, Any]:
    """Detect one image's cells, write its files, and return its summary.

    Without `area_mm2`, a hot spot is looked for on whole slides, and on other images that are large enough.
    """
    slide, found = picture.slide, cells_of(trained, network, picture)
    found.insert(0, "image", name)
    found.insert(3, "label", found.pop("label") if "label" in found else trained.label)
    files, spot, notes = {"csv": batch.file(name, ".csv")}, None, []
    large = (slide.mpp or 0) ** 2 * slide.width * slide.height >= HOT_SPOT_MM2 * 1e6
    if area_mm2 or slide.is_whole_slide or large:
        if slide.mpp is None:
            notes.append("It has no hot spot, since its micrometres per pixel are not known. Give them with --mpp.")
        else:
            if isinstance(network, OnnxNetwork):
                network.release_memory(trial_images(1, GRID_PX, GRID_PX))  # to make room for the map and the page
            size, xy = (slide.width, slide.height), found[["x", "y"]].to_numpy()
            spot, counted = find_hot_spot(xy, picture.slide_tissue, size, slide.mpp, area_mm2 or HOT_SPOT_MM2)
            found["in_hot_spot"], notes = counted.astype(int), spot.notes
            files = _show_hot_spot(trained, picture, name, batch, found, spot) | files
    write_table(files["csv"], found)
    notes = [*slide.notes, *notes]
    return {"facts": facts_of(slide), "count": len(found), "hot_spot": spot, "notes": notes, "files": files}


def _show_hot_spot(
    trained: TrainedDetector, picture: Picture, name: str, batch: Batch, found: pd.DataFrame, spot: HotSpot
) -> dict[str, Path]:
    slide, suffixes = picture.slide, {"hot_spot": ".html", "map": ".png", "geojson": ".geojson"}
    files = {kind: batch.file(name, suffix) for kind, suffix in suffixes.items()}
    square: dict[str, Any] = {"corner": (spot.x, spot.y), "side_px": spot.side_px}
    xy = found[["x", "y"]].to_numpy()
    write_density_map(files["map"], slide, picture.slide_tissue, title=name, xy=xy, **square)
    about = (
        f"Detections of {trained.label} with a score above {trained.threshold:g}: {len(found):,} on the whole slide, "
        f"which has {slide.mpp:g} µm/px. {' '.join(trained.notes)}"
    )
    counted = found[found["in_hot_spot"] == 1]
    write_hot_spot_page(
        files["hot_spot"], slide, title=name, about=about, hot_spot=spot, counted=counted, density_map=files["map"]
    )
    figures = {key: getattr(spot, key) for key in ("count", "area_mm2", "density_per_mm2", "tissue_share")}
    cells = LabelSet.build(found, [facts_of(slide) | {"image": name}])
    geojson.write_with_hot_spot(cells, files["geojson"], figures=figures, notes=spot.notes, **square)
    return files
