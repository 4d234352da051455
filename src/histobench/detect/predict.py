"""Run a trained detector on images and slides."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from histobench.detect.inference import as_detections, in_picture
from histobench.detect.pictures import Picture
from histobench.detect.storage import TrainedDetector, load_detector
from histobench.errors import InputError, listing
from histobench.files.atomic import write_text
from histobench.files.documents import to_json
from histobench.images.slide import Slide
from histobench.labels.formats.registry import FORMATS
from histobench.labels.image_facts import write_image_table
from histobench.labels.image_table import images_in
from histobench.labels.model import LabelSet
from histobench.labels.writing import write_labels
from histobench.progress import log, progress
from histobench.training.devices import choose_device, explaining_memory

_OUTPUTS = {
    "csv": "detections.csv",
    "coco": "detections.json",
    "midog": "detections.json",
    "sliderunner": "detections.sqlite",
}


@dataclass(frozen=True)
class Detections:
    """`failed` says why each image that could not be read was left out."""

    cells: LabelSet
    threshold: float
    output: Path
    failed: dict[str, str]
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        counts = {name: len(points) for name, points in self.cells.by_image().items()}
        return {"counts": counts} | {key: getattr(self, key) for key in ("threshold", "output", "failed", "notes")}


def _loaded(run: Path, threshold: float | None, device: str, **changes: Any) -> TrainedDetector:
    if threshold is not None and not 0 <= threshold < 1:
        raise InputError(f"--threshold is a score from 0 to below 1, not {threshold:g}.")
    trained = load_detector(run, **changes)
    trained = trained if threshold is None else replace(trained, threshold=threshold)
    trained.model.config = trained.model.config.model_copy(update={"min_score": trained.threshold})
    trained.model.move_to(choose_device(device))
    return trained


def _detect(trained: TrainedDetector, images: pd.DataFrame, failed: dict[str, str] | None = None) -> LabelSet:
    """With `failed`, an image that cannot be read is entered there, and the others go on."""
    found, images = {}, images.copy()
    for name in progress(images.index, what="Detecting", unit="images"):
        try:
            picture = Picture(images.loc[name, "file"], images.loc[name, "mpp"], trained.model.config)
            with picture.slide as slide, explaining_memory("Use a smaller --tile-px."):
                found[name] = in_picture(trained.model, picture)
            facts = ["width", "height", "mpp", "bounds_x", "bounds_y"]
            images.loc[name, facts] = [slide.width, slide.height, slide.mpp or np.nan, *slide.bounds]
        except InputError as error:
            if failed is None:
                raise
            failed[name] = str(error)
            log.warning(str(error))
    if failed and not found:
        raise InputError(f"No image could be used. {next(iter(failed.values()))}")
    return as_detections(found, images, trained.label)


def _replaced_mpp(images: pd.DataFrame, mpp: float) -> list[str]:
    notes = []
    for name, file, stated in zip(images.index, images["file"], images["mpp"], strict=True):
        with suppress(InputError), Slide(file, None if np.isnan(stated) else stated) as slide:
            if slide.mpp and abs(slide.mpp / mpp - 1) > 0.01:
                notes.append(f"--mpp {mpp:g} replaces the {slide.mpp:g} um/px that is stated for {name}.")
                log.warning(notes[-1])
    return notes


def find_cells(run: Path, images: pd.DataFrame, *, threshold: float | None = None, device: str = "auto") -> LabelSet:
    """`images` is indexed by name, with `file` and `mpp`. The threshold is by default the run's own."""
    return _detect(_loaded(Path(run), threshold, device), images)


def detect_cells(
    run: str | Path,
    images: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    format: str = "csv",
    mpp: float | None = None,
    split: str | None = None,
    threshold: float | None = None,
    test_views: int | None = None,
    tile_px: int | None = None,
    device: str = "auto",
) -> Detections:
    """Detect in images, slides, folders of them or an image table, and write the cells in any label format."""
    out, writable = Path(out), [name for name, known in FORMATS.items() if known.write]
    if format not in writable:
        raise InputError(f"Detections cannot be written as {format}. Choose from: {listing(writable, 10)}.")
    if mpp is not None and not 0 < mpp < np.inf:
        raise InputError(f"--mpp must be above 0, not {mpp:g}.")
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} is not an empty folder. Choose another --out.")
    listed = images_in([Path(images)] if isinstance(images, str | Path) else list(map(Path, images)), split)
    changes = {key: value for key, value in (("test_views", test_views), ("tile_px", tile_px)) if value is not None}
    trained, failed = _loaded(Path(run), threshold, device, **changes), dict[str, str]()
    notes = ["The model knows no mpp, so images are used at their own."] * (trained.model.config.model_mpp == "native")
    if mpp is not None:
        notes += _replaced_mpp(listed, mpp)
        listed = listed.assign(mpp=mpp)
    cells, output = _detect(trained, listed, failed), out / _OUTPUTS.get(format, "detections")
    write_image_table(cells, out / "images.csv")
    try:
        cut = trained.threshold if format == "midog-submission" else None
        notes += write_labels(
            cells, output, format=format, threshold=cut, images_out=out / "images.csv", overwrite=True
        )
    except InputError as error:
        write_labels(cells, out / _OUTPUTS["csv"], format="csv", overwrite=True)
        raise InputError(f"{error} The detections are in {out / _OUTPUTS['csv']}, for `labels convert`.") from error
    result = Detections(cells, trained.threshold, output, failed, notes)
    write_text(out / "result.json", to_json(result))
    return result
