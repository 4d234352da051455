"""Run a trained classifier on patches and slides."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from histobench.classify.patch_files import patches_in_batch
from histobench.classify.predictor import Predictor, trained_classifier
from histobench.classify.slides import classify_slide
from histobench.errors import InputError, counted
from histobench.files.documents import write_json
from histobench.images.slide import Slide
from histobench.labels.image_files import longer_side
from histobench.labels.image_lists import Sources, as_paths, images_in, is_image_table, slides_at
from histobench.progress import log
from histobench.report.slides import write_index
from histobench.runs.batch import Batch, check_out, open_batch
from histobench.training.weights import digest_weights

_LARGEST_PATCH_PX = 1024
_MIN_TISSUE = 0.5


@dataclass(frozen=True)
class Classified:
    """`slides` has each slide's figures and files by its name, and `patches` those of all the patch files."""

    classes: tuple[str, ...]
    slides: dict[str, dict[str, Any]]
    patches: dict[str, Any] | None
    skipped: list[str]
    failed: dict[str, str]
    notes: list[str]
    report: Path

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def predict(
    run: str | Path,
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
    """Classify patch files whole, and the tissue of slides patch by patch. The same call resumes."""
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
    """A patch's id is its name in an image table, or else its path below the folder that holds all the sources."""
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
