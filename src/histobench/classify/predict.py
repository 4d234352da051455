"""Run a trained classifier on patch files and slides."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from histobench.classify.inference import Predictor
from histobench.classify.slides import class_counts, classify_slide, wsinfer_table
from histobench.classify.storage import trained_classifier
from histobench.errors import InputError, counted, listing
from histobench.files.documents import write_json
from histobench.files.frames import Place
from histobench.files.tables import read_own_table, write_table
from histobench.images.ahead import read_ahead
from histobench.images.rgb import read_rgb
from histobench.images.slide import Rgb, Slide
from histobench.inference.batch import Batch, Origin, check_out, open_batch
from histobench.inference.inputs import Sources, as_paths, images_in, is_image_table, slides_at
from histobench.labels.image_files import longer_side
from histobench.models.weights import digest_weights
from histobench.progress import log
from histobench.report.slides import write_index
from histobench.results import Result

_READ_TOGETHER = 64
_LARGEST_PATCH_PX = 1024
_MIN_TISSUE = 0.5


def patches_in_batch(
    predictor: Predictor, root: Path, files: Mapping[str, Path], batch: Batch, still_there: Callable[[str], bool]
) -> dict[str, Any]:
    """Classify patch files into `patches.csv` and return a summary, unless the folder has that result already.

    Rows of other patches are never written over.

    Args:
        predictor: The model.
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
    if result and same and not result["failed"]:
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
    table, found = _classified(predictor, files)
    if has_rows and moved:  # only the probabilities can tell a folder that was moved from one with the same names
        columns = [name for name in table if name.startswith("prob_")]
        before = earlier.reindex(columns=columns)
        if before.shape != table[columns].shape or not np.allclose(before, table[columns], rtol=0, atol=1e-4):
            raise other
    return batch.carry_out(record, origin, lambda: _written(table, found, batch))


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


def _classified(predictor: Predictor, files: Mapping[str, Path]) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Classify the files, and return the table and its summary.

    A file that cannot be read gets no row, and is listed under `failed`.
    """
    classifier, names = predictor.classifier, list(files)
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
    table.insert(0, "id", ids)
    notes = []
    if classifier.scale.px and (others := int((boxes[:, 2:] != classifier.scale.px).any(axis=1).sum())):
        notes.append(
            f"{counted(others, 'image')} of another size than the model's {classifier.scale.px} px patches: each was "
            "resized whole. To cut images into patches at the model's resolution, pass --as slides."
        )
    return table, {
        "patches": len(ids),
        "counts": class_counts(probabilities, classifier.classes),
        "failed": dict(sorted(failed.items())),
        "notes": notes,
    }


@dataclass(frozen=True)
class Classified(Result, rows="slide=slides"):
    """The result of `predict`.

    `slides` has each slide's figures and files by its name, and `patches` those of all the patch files.
    """

    classes: tuple[str, ...]
    slides: dict[str, dict[str, Any]]
    patches: dict[str, Any] | None
    skipped: list[str]
    failed: dict[str, str]
    notes: list[str]
    report: Path

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each slide or, if there are none, for each patch with its probabilities."""
        if self.slides or not self.patches:
            return super().to_frame()
        return read_own_table(self.report.parent / "patches.csv", ["id"], numbers=r"min[xy]|width|height|prob_.*")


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
    listed = images_in(sources, split, columns)
    classifier, notes = trained_classifier(
        Path(run), model=model, weights=weights, test_views=test_views, patch_px=patch_px, model_mpp=model_mpp
    )
    predictor = Predictor(classifier, engine=engine, device=device, batch_size=batch_size)
    is_slide = _are_slides(listed, treat_as, classifier.scale.px)
    slides, replaced = slides_at(listed[is_slide], mpp)
    if slides:
        classifier.scale.known()
    else:
        given = {"--mpp": mpp, "--model-mpp": model_mpp, "--min-tissue": min_tissue != _MIN_TISSUE}
        given["--patch-px"] = patch_px
        whole = "has no effect on the probabilities: it is for slides, and these images are classified whole. See --as."
        notes += [f"{flag} {whole}" for flag, value in given.items() if value]
    stated = listed["mpp"][~is_slide].dropna().tolist() if mpp is None else [mpp] * int((~is_slide).sum())
    notes += classifier.scale.other_resolution(stated)
    for note in notes:
        log.warning(note)
    settings = {"model": [digest_weights(classifier.module), classifier.classes], "min_tissue": min_tissue}
    settings |= {"preprocessing": asdict(classifier.preprocessing), "patch scale": asdict(classifier.scale)}

    def on_slide(name: str) -> dict[str, Any]:
        with Slide(*slides[name]) as slide:
            return classify_slide(predictor, slide, name, batch, min_tissue)

    with open_batch(out, settings, kind="classifier", output=classifier.output) as batch:
        patches = None if is_slide.all() else _on_patches(predictor, listed["file"][~is_slide], sources, batch)
        batch.run(slides, on_slide)
        if not (patches and patches["patches"]):
            batch.require_a_result()
        notes += replaced + (patches["notes"] if patches else []) + batch.notes
        about = f"The classifier {Path(run).resolve().name}: {classifier.config.model}."
        about += f" The table patches.csv holds {counted(patches['patches'], 'patch')}." if patches else ""
        report = write_index(batch, [_summary(*item) for item in batch.results.items()], about=about, notes=notes)
        result = Classified(classifier.classes, batch.results, patches, batch.skipped, batch.failed, notes, report)
        write_json(out / "result.json", result)
    return result


def _are_slides(listed: pd.DataFrame, treat_as: str, patch_px: int | None) -> pd.Series:
    if treat_as != "auto":
        return pd.Series(treat_as == "slides", index=listed.index)
    largest = max(_LARGEST_PATCH_PX, 2 * (patch_px or 0))
    return listed["file"].map(lambda file: longer_side(Path(file)) > largest)


def _on_patches(predictor: Predictor, listed: pd.Series, sources: list[Path], batch: Batch) -> dict[str, Any]:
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

    result = patches_in_batch(predictor, root, files, batch, still_there)
    for name, reason in result["failed"].items():
        batch.fail(name, reason)
    return result


def _summary(name: str, slide: dict[str, Any]) -> dict[str, Any]:
    total = slide["patches"]
    shares = {f"share_{label}": count / total if total else None for label, count in slide["counts"].items()}
    return {"image": name} | {key: slide[key] for key in ("mpp", "tissue_mm2", "patches")} | shares
