"""Score candidates with a patch classifier trained on the settled cells. The only part that needs PyTorch."""

import hashlib
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from histobench.classify.inference import outputs
from histobench.classify.storage import load_classifier
from histobench.classify.train import train
from histobench.datasets.pixels import scan
from histobench.errors import InputError, counted
from histobench.files.tables import write_table
from histobench.images.slide import Slide
from histobench.labels.cases import cases_of
from histobench.labels.model import LabelSet
from histobench.models.devices import World, choose_device, explaining_memory
from histobench.progress import progress
from histobench.review.store import Project
from histobench.runs.classifier import RunResult
from histobench.runs.folder import RunFolder
from histobench.stats.classification import softmax
from histobench.stats.intervals import MIN_GROUPS, Floats

MIN_EXAMPLES = 5
_SOUGHT, _OTHER = "sought", "other"


def _write_crops(cells: LabelSet, folder: Path, side_px: int) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    files = [folder / f"{row}.png" for row in range(len(cells.points))]
    for name, points in progress(cells.points.groupby("image"), what="Cropping", unit="images"):
        image = cells.images.loc[name]
        with Slide(image["file"], turned=image["turned"]) as slide:
            for point in points.itertuples():
                Image.fromarray(slide.around(point.x, point.y, side_px)).save(files[point.Index], compress_level=1)
    return files


def check_examples(labelled: LabelSet, sought: str) -> None:
    is_sought = labelled.points["label"] == sought
    if min(is_sought.sum(), (~is_sought).sum()) < MIN_EXAMPLES:
        raise InputError(
            f"--rescore needs at least {MIN_EXAMPLES} settled cells of {sought} and as many of other classes. "
            f"The project has {is_sought.sum():,} and {(~is_sought).sum():,}."
        )


def held_out_note(run: Path) -> list[str]:
    """Return a note with the classifier's held-out AUROC.

    Readers stop when they find few cells, so a poor order makes them miss some.
    """
    val = RunResult(run).val
    if val is None:
        return []
    return [
        f"On {counted(val.n, 'held-out cell')} the classifier's AUROC is {val.auroc}. "
        "Near 0.5 its order is chance, and a falling yield is no reason to stop."
    ]


def _train(project: Project, round: int, labelled: LabelSet, training: dict[str, Any]) -> RunFolder:
    is_sought = labelled.points["label"] == project.settings.classes[0]
    folder = project.path.with_name(f"{project.path.name}.rescoring") / f"search-{round}-{project.settings.id[:8]}"
    files = _write_crops(labelled, folder / "crops", project.settings.crop_px)
    table = labelled.points[[]].assign(path=[f"crops/{file.name}" for file in files], split="train")
    table["label"] = np.where(is_sought, _SOUGHT, _OTHER)
    cases = cases_of(labelled.images).of_image[labelled.image_index]
    if len(np.unique(cases[is_sought])) >= MIN_GROUPS:  # with fewer, holding a case out would cost too much
        table["group"] = cases
    write_table(folder / "crops.csv", table)
    settings = {"seed": project.settings.seed, **training, "positive": _SOUGHT}
    name = hashlib.sha256(repr(sorted(settings.items())).encode()).hexdigest()[:8]  # the same settings resume
    return RunFolder(train(folder / "crops.csv", folder / f"run-{name}", **settings).path)


def rescored(
    project: Project, round: int, labelled: LabelSet, candidates: LabelSet, training: dict[str, Any]
) -> tuple[Floats, Path]:
    """Each candidate's probability of the first class, and the classifier's run."""
    run = _train(project, round, labelled, training)
    classifier = load_classifier(run.weights_file, model=training.get("model"))
    world = World(choose_device(training["device"]))
    classifier.move_to(world.device)
    with tempfile.TemporaryDirectory(dir=run.path.parent) as scratch, explaining_memory("Try --device cpu."):
        files = _write_crops(candidates, Path(scratch), project.settings.crop_px)
        logits = outputs(classifier, scan(list(map(str, files)), keep_pixels=False), np.arange(len(files)), world)
    return softmax(logits)[:, classifier.classes.index(_SOUGHT)], run.path
