"""Run a trained classifier on patch files and slides."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from histobench.classify.inference import Predictor
from histobench.classify.model import Classifier
from histobench.classify.slides import at_operating_point, classify_slide, wsinfer_table
from histobench.classify.storage import trained_classifier
from histobench.errors import InputError, counted, listing
from histobench.files.documents import plain, read_json, write_json
from histobench.files.frames import Place, as_names
from histobench.files.tables import read_own_table, write_table
from histobench.images.ahead import read_ahead
from histobench.images.rgb import read_rgb
from histobench.images.slide import Rgb, Slide
from histobench.inference.batch import Batch, Origin, check_out, open_batch, pages_for
from histobench.inference.inputs import (
    BatchImage,
    Sources,
    as_paths,
    images_in,
    is_image_table,
    outlines_text,
    slides_at,
    with_outlines,
)
from histobench.inference.spread import fill_batch, workers_for
from histobench.labels.image_files import longer_side
from histobench.models.weights import digest_weights
from histobench.progress import log
from histobench.report.slides import About, write_index
from histobench.results import Result
from histobench.stats.operating_point import OperatingPoint
from histobench.workers.shards import read_shard

_READ_TOGETHER = 64
_LARGEST_PATCH_PX = 1024
_MIN_TISSUE = 0.5
_STORED = "stored"


@dataclass
class Classifying:
    """What `predict` does with each slide. Its fields are the options of `predict`, and `outlines` names `regions`."""

    run: str
    model: str | None
    weights: str | None
    test_views: int | None
    patch_px: int | None
    model_mpp: float | None
    operating_point: str | None
    min_tissue: float
    batch_size: int | None
    engine: str
    device: str
    pages: str
    outlines: str | None

    @cached_property
    def _loaded(self) -> tuple[Classifier, list[str]]:
        names = ("model", "weights", "test_views", "patch_px", "model_mpp")
        rule = None if self.operating_point == _STORED else self.operating_point
        return trained_classifier(Path(self.run), operating_point=rule, **{key: getattr(self, key) for key in names})

    @property
    def classifier(self) -> Classifier:
        return self._loaded[0]

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(self.classifier, engine=self.engine, device=self.device, batch_size=self.batch_size)

    @property
    def point(self) -> OperatingPoint | None:
        if self.operating_point and self.classifier.operating_point is None:
            raise InputError(f"{self.run} has no operating point: its validation patches are all of one class.")
        return self.classifier.operating_point if self.operating_point else None

    @cached_property
    def settings(self) -> dict[str, Any]:
        classifier = self.classifier
        settings = {"model": [digest_weights(classifier.module), classifier.classes], "min_tissue": self.min_tissue}
        return settings | {"preprocessing": asdict(classifier.preprocessing), "patch scale": asdict(classifier.scale)}

    @property
    def choices(self) -> dict[str, Any]:
        return {"operating_point": self.point and asdict(self.point)}

    @cached_property
    def about(self) -> About:
        (classifier, notes), point = self._loaded, self.point
        if point and self.test_views not in (None, own := classifier.config.test_views):
            notes = [*notes, f"The operating point was chosen with --test-views {own}, and may not suit others."]
        calls = "from a probability of 0.5" if len(classifier.classes) == 2 else "the most probable class"
        if point and point.threshold is not None:
            calls = f"from a probability of {point.threshold:.4g}, chosen on validation for {point.rule}"
        facts = {"Model": classifier.config.model, "Calls": calls, "Outlines": self.outlines}
        facts["Patches of slides"] = f"at least {self.min_tissue:.0%} tissue"
        return About.of_run(Path(self.run), classifier.classes, facts, notes)

    def __call__(self, batch: Batch, image: BatchImage) -> dict[str, Any]:
        about = None if self.pages == "none" else self.about
        with Slide(image.file, image.mpp) as slide:
            return classify_slide(
                self.predictor, slide, image, batch, min_tissue=self.min_tissue, point=self.point, about=about
            )


def patches_in_batch(
    work: Classifying, root: Path, files: Mapping[str, Path], batch: Batch, still_there: Callable[[str], bool]
) -> dict[str, Any]:
    """Classify patch files into `patches.csv` and return a summary, unless the folder has that result already.

    Rows of other patches are never written over.

    Args:
        work: The model and the options.
        root: The folder or the image table that the patches' ids start from.
        files: Each patch's file, by its id.
        batch: The folder of predictions.
        still_there: Whether `root` has a patch with this id, be it among `files` or not.
    """
    record, table_file, origin = batch.path / "patches.json", batch.path / "patches.csv", Origin.of_patches(root, files)
    made_from, result = batch.stored(record) or (origin, None)
    same, as_released = made_from.is_by_content and made_from.content == origin.content, None
    if not made_from.is_by_content:
        as_released = origin.by_names_and_sizes(files)
        same = made_from == as_released and _untouched_since(record, root, files)
    same_point = result and read_json(record).get("choices", {"operating_point": None}) == plain(work.choices)
    if result and same and same_point and not result["failed"]:
        log.info("The patches had finished already.")
        batch.skipped.append(table_file.name)
        return result
    has_rows = result and result["patches"] and not same
    earlier = read_own_table(table_file, ["id"], numbers="prob_.*") if has_rows else pd.DataFrame({"id": []})
    moved = made_from.place != origin.place
    other = InputError(
        f"{record} holds the result for {made_from.place}, which is not {origin.place}. Choose another --out."
    )
    if has_rows and moved and not (as_released and as_released.content == made_from.content):
        raise other
    if lost := [name for name in earlier["id"] if name not in files and still_there(name)]:
        raise InputError(
            f"{table_file} holds {counted(len(lost), 'patch')} that this command leaves out ({listing(lost, 3)}). "
            "Name them all in one command, or choose another --out."
        )
    table, found = _classified(work, files)
    if has_rows and moved:  # only the probabilities can tell a folder that was moved from one with the same names
        columns = [name for name in table if name.startswith("prob_")]
        before = earlier.reindex(columns=columns)
        if before.shape != table[columns].shape or not np.allclose(before, table[columns], rtol=0, atol=1e-4):
            raise other
    return batch.carry_out(record, origin, lambda: _written(table, found, batch), choices=work.choices)


def _untouched_since(record: Path, root: Path, files: Mapping[str, Path]) -> bool:
    """Whether the files, and the folders from `root` down to them, are unchanged since `record` was written.

    This goes by the status change time (ctime), which no copy or rename preserves.
    """
    folders = {folder for file in files.values() for folder in file.parents if folder.is_relative_to(root)}
    written = record.stat().st_mtime_ns
    return all(path.exists() and path.stat().st_ctime_ns <= written for path in (*files.values(), *folders))


def _written(table: pd.DataFrame, result: dict[str, Any], batch: Batch) -> dict[str, Any]:
    write_table(batch.path / "patches.csv", table)
    return result | {"files": {"csv": batch.path / "patches.csv"}}


def _classified(work: Classifying, files: Mapping[str, Path]) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Classify the files, and return the table and its summary.

    A file that cannot be read gets no row, and is listed under `failed`.
    """
    classifier, predictor, names = work.classifier, work.predictor, list(files)
    sizes: dict[str, tuple[int, int]] = {}
    failed: dict[str, str] = {}

    def read(start: int) -> list[tuple[str, Rgb]]:
        patches = []
        for name in names[start : start + _READ_TOGETHER]:
            try:
                image = read_rgb(files[name])
            except InputError as error:
                failed[name] = str(error)
            else:
                sizes[name] = image.size
                patches.append((name, classifier.preprocessing.fit(np.asarray(image))))
        return patches

    def patches() -> Iterator[Rgb]:
        for chunk in chunks:
            for name, patch in chunk:
                ids.append(name)
                yield patch

    ids: list[str] = []
    with closing(read_ahead(read, range(0, len(names), _READ_TOGETHER))) as chunks:
        probabilities = predictor.probabilities(patches(), what="Patches", total=len(names))
    boxes = np.array([(0, 0, *sizes[name]) for name in ids], dtype=int).reshape(-1, 4)
    table = wsinfer_table(boxes, probabilities, classifier.classes)
    table, _, counts = at_operating_point(table, probabilities, classifier.classes, work.point)
    table.insert(0, "id", ids)
    notes = []
    if classifier.scale.px and (others := int((boxes[:, 2:] != classifier.scale.px).any(axis=1).sum())):
        notes.append(
            f"{counted(others, 'image')} of another size than the model's {classifier.scale.px} px patches: each was "
            "resized whole. To cut images into patches at the model's resolution, pass --as slides."
        )
    return table, {
        "patches": len(ids),
        **counts,
        "failed": dict(sorted(failed.items())),
        "notes": notes,
    }


@dataclass(frozen=True)
class Classified(Result, rows="slide=slides"):
    """The result of `predict`.

    `slides` has each slide's figures and files by its name, and `patches` those of all the patch files. Their
    `counts` are at a probability of 0.5. With an `operating_point`, they also have the `calls` at its threshold.
    """

    classes: tuple[str, ...]
    slides: dict[str, dict[str, Any]]
    patches: dict[str, Any] | None
    skipped: list[str]
    failed: dict[str, str]
    notes: list[str]
    report: Path
    operating_point: dict[str, Any] | None = None

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each slide or, if there are none, for each patch with its probabilities."""
        if self.slides or not self.patches:
            return super().to_frame()
        return read_own_table(
            self.report.parent / "patches.csv", ["id"], numbers=r"min[xy]|width|height|(prob|calibrated)_.*"
        )


def predict(
    run: Place,
    images: Sources,
    out: str | Path,
    *,
    mpp: float | None = None,
    model_mpp: float | None = None,
    patch_px: int | None = None,
    treat_as: str = "auto",
    min_tissue: float = _MIN_TISSUE,
    split: str | None = None,
    columns: Mapping[str, str] | None = None,
    test_views: int | None = None,
    batch_size: int | None = None,
    model: str | None = None,
    weights: str | None = None,
    engine: str = "auto",
    device: str = "auto",
    operating_point: str | None = None,
    regions: str | Path | None = None,
    region_classes: Sequence[str] = (),
    pages: str | None = None,
    shard: str | None = None,
    ray: str | None = None,
    devices: list[str] | None = None,
) -> Classified:
    """Classify patch files whole, and the tissue of slides patch by patch. The same call resumes.

    For images in memory, see `open_run`.

    Args:
        run: A finished run, or its folder.
        images: Images or slides: a file, a folder, an image table, or a list of them.
        out: The folder for the predictions and their report.
        mpp: The images' micrometres per pixel, in place of what their files or the table say.
        model_mpp: The micrometres per pixel of the training patches, if the run does not know them.
        patch_px: The side of a training patch in pixels, in place of the run's.
        treat_as: "patches", "slides", or "auto", which takes an image of over 1024 px for a slide.
        min_tissue: The share of a slide's patch that must be tissue.
        split: Take only this split of an image table.
        columns: The image table's column for a role, such as `{"image": "slide_id"}`.
        test_views: Average over 1, 2, 4 or 8 flips and turns of each image. By default, as in the run.
        batch_size: The patches in a batch.
        model: For a model that your own code builds, `FILE.py:FUNCTION`. Code runs only if it is named here.
        weights: Where a probe's encoder weights are, if they have moved.
        engine: "torch", "onnx", or "auto" for the quicker of those that are installed.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        operating_point: Also call each patch at the run's threshold, "stored", or at the one that a rule such as "f1"
            or "sensitivity=0.95" gives on its validation patches.
        regions: QuPath's outlines, as a GeoJSON file or a folder with one for each slide. Only their inside counts.
        region_classes: Take only the outlines of these classes.
        pages: Which images get a page: "slides", which is the default, or "none".
        shard: "I/N" takes the I-th of N shares of the slides, for the jobs of a cluster.
        ray: The address of a Ray cluster that reads the slides.
        devices: Devices that each read one slide at a time, such as `["cuda:0", "cuda:1"]`. By default, every GPU.

    Example:
        >>> len(predict("runs/classifier", "patches/test", "predicted", engine="torch").to_frame())
        10
    """
    if treat_as not in ("auto", "patches", "slides"):
        raise InputError(f"--as takes auto, patches or slides, not {treat_as}.")
    if not 0 <= min_tissue <= 1:
        raise InputError(f"--min-tissue is a share from 0 to 1, not {min_tissue:g}.")
    sources, out = as_paths(images), Path(out)
    check_out(out, sources)
    workers, _ = workers_for(ray, devices, engine, device), read_shard(shard)
    listed = images_in(sources, split, columns)
    work = Classifying(
        run=str(Path(run)),
        model=model,
        weights=weights,
        test_views=test_views,
        patch_px=patch_px,
        model_mpp=model_mpp,
        operating_point=operating_point and operating_point.strip().lower(),
        min_tissue=min_tissue,
        batch_size=batch_size,
        engine=engine,
        device=device,
        pages="none" if pages_for(pages, 0) == "none" else "slides",
        outlines=outlines_text(regions, as_names(region_classes)),
    )
    classifier, notes = work.predictor.classifier, list(work.about.notes)
    is_slide = _are_slides(listed, treat_as, classifier.scale.px)
    for flag, value in {"--regions": regions, "--shard": shard, "--ray": ray, "--devices": devices}.items():
        if value and not is_slide.all():
            others = listed.index[~is_slide]
            raise InputError(
                f"{flag} is for slides, and {counted(len(others), 'image')} would be classified whole "
                f"({listing(others, 3)}). See --as."
            )
    slides, replaced = slides_at(listed[is_slide], mpp)
    outlined, about_regions = with_outlines(slides, regions, as_names(region_classes))
    if slides:
        classifier.scale.known()
    else:
        given: dict[str, object] = {"--mpp": mpp, "--model-mpp": model_mpp, "--min-tissue": min_tissue != _MIN_TISSUE}
        given |= {"--patch-px": patch_px, "--pages": pages}
        whole = "has no effect on the probabilities: it is for slides, and these images are classified whole. See --as."
        notes += [f"{flag} {whole}" for flag, value in given.items() if value]
    stated = listed["mpp"][~is_slide].dropna().tolist() if mpp is None else [mpp] * int((~is_slide).sum())
    notes += classifier.scale.other_resolution(stated)
    for note in notes:
        log.warning(note)
    with open_batch(out, work.settings, kind="classifier", output=classifier.output, shard=shard) as batch:
        patches = None if is_slide.all() else _on_patches(work, listed["file"][~is_slide], sources, batch)
        fill_batch(batch, outlined, work, workers)
        if not (patches and patches["patches"]):
            batch.require_a_result()
        notes += about_regions + replaced + (patches["notes"] if patches else []) + batch.notes
        report = write_index(batch, work.about, notes, patches=patches)
        point = {"rule": work.point.rule, "threshold": work.point.threshold} if work.point else None
        result = Classified(
            classifier.classes, batch.results, patches, batch.skipped, batch.failed, notes, report, point
        )
        write_json(out / "result.json", result)
    return result


def _are_slides(listed: pd.DataFrame, treat_as: str, patch_px: int | None) -> pd.Series:
    if treat_as != "auto":
        return pd.Series(treat_as == "slides", index=listed.index)
    largest = max(_LARGEST_PATCH_PX, 2 * (patch_px or 0))
    return listed["file"].map(lambda file: longer_side(Path(file)) > largest)


def _on_patches(work: Classifying, listed: pd.Series, sources: list[Path], batch: Batch) -> dict[str, Any]:
    """Classify the images that are taken as whole patches.

    A patch's id is its name in an image table, or else its path below the folder that holds all the sources.
    """
    if is_image_table(sources):
        root, files = sources[0], {name: Path(file) for name, file in listed.items()}
        in_table = cache(lambda: images_in(sources, None).index)
    else:
        root = Path(os.path.commonpath([(path if path.is_dir() else path.parent).absolute() for path in sources]))
        files = {Path(file).relative_to(root).as_posix(): Path(file) for file in listed}

    def still_there(name: str) -> bool:
        return name in in_table() if is_image_table(sources) else (root / name).exists()

    result = patches_in_batch(work, root, files, batch, still_there)
    for name, reason in result["failed"].items():
        batch.fail(name, reason)
    return result
