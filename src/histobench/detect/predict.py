"""Run a trained detector on images and slides."""

import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from histobench.cohort.image_table import write_image_table
from histobench.detect import second_stage
from histobench.detect.inference import Stages, as_detections
from histobench.detect.pictures import Picture
from histobench.detect.slides import cells_of, detect_slide
from histobench.detect.storage import TrainedDetector, load_detector
from histobench.errors import InputError, listing
from histobench.files.atomic import PARTIAL_SUFFIX
from histobench.files.documents import write_json
from histobench.files.frames import Place, as_names
from histobench.files.tables import read_own_table
from histobench.inference.batch import Batch, check_out, open_batch, pages_for
from histobench.inference.engine import Network, choose_engine, converted, trial_images
from histobench.inference.inputs import (
    BatchImage,
    Sources,
    as_paths,
    facts_of,
    images_in,
    outlines_text,
    slides_at,
    with_outlines,
)
from histobench.inference.spread import fill_batch, workers_for
from histobench.labels.formats.registry import FORMATS
from histobench.labels.model import LabelSet
from histobench.labels.writing import write_labels
from histobench.models.weights import digest_weights
from histobench.notes import Alert
from histobench.progress import progress
from histobench.report.slides import About, write_index
from histobench.results import Result
from histobench.workers.shards import read_shard

_OUTPUTS = {
    "csv": "detections.csv",
    "coco": "detections.json",
    "midog": "detections.json",
    "sliderunner": "detections.sqlite",
}
_HOT_SPOT_MM2 = (1e-4, 1e4)
_SHAPE_DETECTIONS = ("tile_px", "context_px", "radius", "nms_iou", "model_mpp", "stride", "anchors_px", "test_views")
"""The settings in which two runs with the same weights can differ, and find other cells."""


@dataclass(frozen=True)
class Detections(Result, keys="counts * -cells", rows="cells.points"):
    """The result of `detect_cells`.

    `failed` says why each image that could not be read was left out. `hot_spots` are those of the slides.
    `thresholds` has each class's, and `threshold` is the lowest.
    """

    cells: LabelSet
    threshold: float
    output: Path
    hot_spots: dict[str, dict[str, Any]]
    skipped: list[str]
    failed: dict[str, str]
    notes: list[str]
    report: Path
    thresholds: dict[str, float] = field(default_factory=dict)

    @property
    def counts(self) -> dict[str, int]:
        return {name: len(points) for name, points in self.cells.by_image().items()}

    def to_labels(self, *, every_score: bool = False) -> LabelSet:
        """Return the cells, for the functions that take labels. None below the threshold were kept."""
        return self.cells


def trained_detector(
    run: Path, threshold: float | None, *, candidates: bool = False, **changes: Any
) -> TrainedDetector:
    """Load a finished run's model, set to keep only the detections that score above the threshold.

    With `candidates`, its tiles also give the lower scores that a run stores. `changes` replace the run's settings,
    except those that are None.
    """
    if threshold is not None and not 0 <= threshold < 1:
        raise InputError(f"--threshold is a score from 0 to below 1, not {threshold:g}.")
    trained = load_detector(run, **{key: value for key, value in changes.items() if value is not None})
    trained = trained if threshold is None else trained.at(threshold)
    lowest = min(trained.threshold, trained.model.config.min_score) if candidates else trained.threshold
    trained.model.config = trained.model.config.model_copy(update={"min_score": lowest})
    return trained


def quickest_network(trained: TrainedDetector, engine: str, device: str) -> Network:
    """Return the detector converted to ONNX Runtime if that engine applies, or else on its PyTorch device."""
    engine, chosen = choose_engine(engine, device)
    quick = converted(
        trained.model.eval(), engine, (trial_images(1, 64, 96), trial_images(1, 160, 128)), trained.model.axes
    )
    if quick is None:
        trained.model.move_to(chosen)
    if quick is None or (second := trained.model.second_stage) is None:
        return quick or trained.model
    side = trained.model.config.window_px
    trials = trial_images(2, side, side), trial_images(3, side, side)
    return Stages(quick, converted(second, engine, trials, second_stage.AXES) or second)


def _with_facts(images: pd.DataFrame, facts: dict[str, dict[str, Any]]) -> pd.DataFrame:
    return images.assign(**pd.DataFrame.from_dict(facts, orient="index").astype(float))


def find_cells(run: Path, images: pd.DataFrame, *, threshold: float | None = None, device: str = "auto") -> LabelSet:
    """Return the detections on these images, without writing any result.

    `images` is indexed by name, with `file` and `mpp`. The threshold is by default the run's own.
    """
    trained, found, facts = trained_detector(Path(run), threshold), {}, {}
    network = quickest_network(trained, "auto", device)
    for name, (file, mpp) in progress(slides_at(images, None)[0].items(), what="Detecting", unit="images"):
        picture = Picture(file, mpp, trained.model.config)
        with picture.slide as slide:
            found[name], facts[name] = cells_of(trained, network, picture), facts_of(slide)
    return as_detections(found, _with_facts(images, facts), trained.label)


@dataclass
class Detecting:
    """What `detect_cells` does with each image. Its fields are that function's options. `outlines` names `regions`."""

    run: str
    threshold: float | None
    hot_spot_mm2: float | None
    test_views: int | None
    tile_px: int | None
    engine: str
    device: str
    pages: str
    outlines: str | None

    @cached_property
    def trained(self) -> TrainedDetector:
        changes = {"test_views": self.test_views, "tile_px": self.tile_px}
        return trained_detector(Path(self.run), self.threshold, candidates=True, **changes)

    @cached_property
    def _network(self) -> Network:
        return quickest_network(self.trained, self.engine, self.device)

    @cached_property
    def settings(self) -> dict[str, Any]:
        model, config = self.trained.model, self.trained.model.config
        settings = {"model": digest_weights(model)} | {key: getattr(config, key) for key in _SHAPE_DETECTIONS}
        above = config.views_above if config.test_views > 1 or config.second_stage else 0
        settings |= {"views_above": above, "views_px": config.views_px if above and not config.second_stage else None}
        settings |= {"second_stage": True, "box_px": config.box_px} if config.second_stage else {}
        settings |= {"label": self.trained.label, "architecture": [config.model, config.model_args]}
        return settings | {key: getattr(model.preprocessing, key) for key in ("mean", "std")}

    @property
    def choices(self) -> dict[str, Any]:
        choices = {"threshold": self.trained.threshold, "hot_spot_mm2": self.hot_spot_mm2}
        return choices | {"class_thresholds": self.trained.class_thresholds or None}

    @cached_property
    def about(self) -> About:
        trained, config = self.trained, self.trained.model.config
        notes = list(trained.notes)
        notes += ["The model knows no mpp, so images are used at their own."] * (config.model_mpp == "native")
        counted = "\n".join(f"{label}, with a score above {value:g}" for label, value in trained.thresholds.items())
        facts = {"Model": config.model, "Counted": counted, "Outlines": self.outlines}
        return About.of_run(Path(self.run), list(trained.thresholds), facts, notes)

    def __call__(self, batch: Batch, image: BatchImage) -> dict[str, Any]:
        picture = Picture(image.file, image.mpp, self.trained.model.config)
        options: dict[str, Any] = {"area_mm2": self.hot_spot_mm2, "pages": self.pages, "about": self.about}
        with picture.slide:
            return detect_slide(self.trained, lambda: self._network, picture, image, batch, **options)


def detect_cells(
    run: Place,
    images: Sources,
    out: str | Path,
    *,
    format: str = "csv",
    mpp: float | None = None,
    split: str | None = None,
    columns: Mapping[str, str] | None = None,
    threshold: float | None = None,
    hot_spot_mm2: float | None = None,
    test_views: int | None = None,
    tile_px: int | None = None,
    engine: str = "auto",
    device: str = "auto",
    regions: str | Path | None = None,
    region_classes: Sequence[str] = (),
    pages: str | None = None,
    shard: str | None = None,
    ray: str | None = None,
    devices: list[str] | None = None,
) -> Detections:
    """Find the cells in images and slides, and each slide's hot spot. The same call resumes.

    With the same `out`, another `threshold`, `hot_spot_mm2` or `regions` counts again from the stored candidates.
    For images in memory, see `open_run`.

    Args:
        run: A detector's finished run, or its folder.
        images: Images or slides: a file, a folder, an image table, or a list of them.
        out: The folder for the detections and their report.
        format: The label format to write, such as "csv", "geojson" or "coco".
        mpp: The images' micrometres per pixel, in place of what their files or the table say.
        split: Take only this split of an image table.
        columns: The image table's column for a role, such as `{"image": "slide_id"}`.
        threshold: Keep the scores above this. By default, the run's own.
        hot_spot_mm2: The hot spot's area. By default 2, and none on small images.
        test_views: Average over 1, 2, 4 or 8 flips and turns of each image. By default, as in the run.
        tile_px: The side of the tiles that the model sees, a multiple of 32. Smaller ones take less memory.
        engine: "torch", "onnx", or "auto" for the quicker of those that are installed.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        regions: QuPath's outlines, as a GeoJSON file or a folder with one for each slide. Only their inside counts.
        region_classes: Take only the outlines of these classes.
        pages: Which images get a page: "all", "slides" or "none". By default all, or of over 200 only the slides.
        shard: "I/N" takes the I-th of N shares of the slides, for the jobs of a cluster.
        ray: The address of a Ray cluster that reads the slides.
        devices: Devices that each read one slide at a time, such as `["cuda:0", "cuda:1"]`. By default, every GPU.

    Example:
        >>> found = detect_cells("runs/detector", "cells/images.csv", "detected", engine="torch")
        >>> list(found.counts)
        ['case-00.png', 'case-01.png', 'case-02.png', 'case-03.png']
    """
    sources, out, writable = (
        as_paths(images),
        Path(out),
        [name for name, known in FORMATS.items() if known.write and name != "coco-results"],
    )
    if format not in writable:
        raise InputError(f"Detections cannot be written as {format}. Choose from: {listing(writable, 10)}.")
    if hot_spot_mm2 is not None and not _HOT_SPOT_MM2[0] <= hot_spot_mm2 <= _HOT_SPOT_MM2[1]:
        raise InputError(f"--hot-spot-mm2 is an area in square millimetres, such as 2.37, not {hot_spot_mm2:g}.")
    check_out(out, sources)
    workers, _ = workers_for(ray, devices, engine, device), read_shard(shard)
    listed = images_in(sources, split, columns)
    slides, notes = slides_at(listed, mpp)
    outlined, about_regions = with_outlines(slides, regions, as_names(region_classes))
    work = Detecting(
        run=str(Path(run)),
        threshold=threshold,
        hot_spot_mm2=hot_spot_mm2,
        test_views=test_views,
        tile_px=tile_px,
        engine=engine,
        device=device,
        pages=pages_for(pages, len(outlined)),
        outlines=outlines_text(regions, as_names(region_classes)),
    )
    trained = work.trained
    notes += [*about_regions, *work.about.notes]
    with open_batch(out, work.settings, kind="detector", shard=shard) as batch:
        fill_batch(batch, outlined, work, workers)
        batch.require_a_result()
        facts = {name: result["facts"] for name, result in batch.results.items()}
        cells = as_detections({name: _stored(batch, name) for name in facts}, _with_facts(listed, facts), trained.label)
        output = out / _OUTPUTS.get(format, "detections")
        notes += _write_all(cells, batch, output, format, trained.threshold) + batch.notes
        notes += _of_other_outputs(batch, output)
        if trained.familiar:
            signs = {name: result["signs"] for name, result in batch.results.items() if "signs" in result}
            notes += trained.familiar.warnings(signs)
        report = write_index(batch, work.about, notes, output=output.name)
        spots = {name: result["hot_spot"] for name, result in batch.results.items() if result["hot_spot"]}
        result = Detections(
            cells, trained.threshold, output, spots, batch.skipped, batch.failed, notes, report, trained.thresholds
        )
        write_json(out / "result.json", result)
    return result


def _stored(batch: Batch, name: str) -> pd.DataFrame:
    columns = ["x", "y", "label", "score"]
    return read_own_table(batch.file(name, ".csv"), columns, numbers="x|y|score")[columns]


def _write_all(cells: LabelSet, batch: Batch, output: Path, format: str, threshold: float) -> list[str]:
    """Write all detections in the chosen format, and return the writer's notes.

    Formats that are folders can only be written to a new folder, so the files are written aside and then moved in.
    """
    write_image_table(cells.images, batch.path / "images.csv")
    options: dict[str, Any] = {"format": format, "images_out": batch.path / "images.csv", "overwrite": True}
    options["threshold"] = threshold if format == "midog-submission" else None
    outlined = {result["files"].get("geojson") for result in batch.results.values()}
    with tempfile.TemporaryDirectory(PARTIAL_SUFFIX, ".", batch.path) as scratch:
        try:
            notes = write_labels(cells, Path(scratch, output.name), **options)
        except InputError as error:
            write_labels(cells, plain := batch.path / _OUTPUTS["csv"], format="csv", overwrite=True)
            raise InputError(f"{error} The detections are in {plain}, for `labels convert`.") from error
        for file in [file for file in Path(scratch).rglob("*") if file.is_file()]:
            place = file.relative_to(scratch)
            if (of_slide := Path("slides", *place.parts[1:])).as_posix() in outlined:
                shutil.copyfile(batch.path / of_slide, file)
            (batch.path / place).parent.mkdir(parents=True, exist_ok=True)
            file.replace(batch.path / place)
    return notes


def _of_other_outputs(batch: Batch, output: Path) -> list[str]:
    """Warn of what an earlier command wrote for all images, and this one has made out of date."""
    of_all = [batch.path / name for name in dict.fromkeys([*_OUTPUTS.values(), "detections"])]
    records = [batch.file(name, ".json").stat().st_mtime_ns for name in batch.results]
    old = [
        file.relative_to(batch.path).as_posix()
        for place in of_all
        for file in (place, *sorted(place.rglob("*")))
        if file != output and file.is_file() and file.stat().st_mtime_ns < max(records)
    ]
    return [Alert(f"These are of an earlier command, and may hold other cells: {listing(old, 3)}.")] * bool(old)
