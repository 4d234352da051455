"""Train a detector for each label set, on the table's own split and on each fold."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from histobench.detect.config import RECIPES, DetectorConfig
from histobench.detect.data import checked_labels, detection_data, with_validation
from histobench.detect.folds import fold_tables
from histobench.detect.model import build_detector
from histobench.errors import InputError, RunFailed, counted, listing
from histobench.files.conventions import distinct_names
from histobench.files.documents import write_json
from histobench.files.tables import write_table
from histobench.labels.model import LabelSet, filters_of
from histobench.labels.reading import Source
from histobench.notes import Remark, about
from histobench.progress import log
from histobench.runs.folder import RunFolder, state_of
from histobench.study.report import write_study_report
from histobench.study.result import FORMAT_VERSION, STUDY, StudyResult
from histobench.sweep.checks import note_unused
from histobench.sweep.dispatch import Place, digest, settings_key, slug
from histobench.sweep.earlier import Earlier, recipe_values, recipes_as_begun
from histobench.sweep.jobs import Job
from histobench.training.identity import unchecked
from histobench.training.lifecycle import check_config


def run_study(
    images: str | Path,
    labels: Sequence[Source],
    out: str | Path,
    *,
    folds: int | str | Path = 3,
    recipe: str | Path = "fast",
    ray: str | None = None,
    devices: list[str] | None = None,
    **settings: Any,
) -> StudyResult:
    """Train a detector on each label set, and score each against every set.

    The same call skips finished runs and resumes interrupted ones.

    Args:
        images: An image table, with each image's case. Its test cases, if any, are in no fold.
        labels: The label sets, or files or folders that hold them.
        out: The study's folder.
        folds: The number of folds, a column of the image table, or a file that gives each case's.
        recipe: The name of a built-in recipe, or a YAML file of settings.
        ray: The address of a Ray cluster that runs the jobs.
        devices: Devices that each run one job at a time, such as `["cuda:0", "cuda:1"]`.
        **settings: Any other settings of the recipe, such as `lr` or `batch_size`.

    Example:
        >>> quick = {"model": "test_resnet", "weights": "none", "epochs": 1, "model_mpp": "native", "test_views": 1}
        >>> quick |= {"crops_per_epoch": 8, "batch_size": 8, "crop_px": 64, "jitter_px": 8, "deepest_stride": 8}
        >>> study = run_study("cells/images.csv", ["cells/labels.csv"], "study", folds=2, **quick)
        >>> study.cross_table.tp + study.cross_table.fn
        13
    """
    root, place = Path(out).absolute(), Place(ray, devices)
    if root.exists() and not (root / "inputs").is_dir() and any(root.iterdir()):
        raise InputError(f"{out} is not a study, and holds other files. Choose another --out.")

    def configured(earlier: Earlier) -> DetectorConfig:
        values = recipe_values(RECIPES, recipe, earlier, settings | {"data": str(Path(images).absolute())})
        return DetectorConfig.checked({"min_score": 0} | values)  # by default, the lowest scores are kept too

    config = configured(recipes_as_begun(root, RECIPES, lambda then: [configured(then)], but_for=("label", "columns")))
    if config.folds is not None:
        raise InputError(f"A study's folds are given with --folds. Take folds out of {recipe}.")
    check_config(config.model_copy(update={"device": "cpu"}) if ray else config)
    note_unused([config], RECIPES, settings, place)
    sets, label = _label_sets(config, labels)
    first = next(iter(sets.values()))
    tables = dict(_splits(first, label, folds, allow_leakage=config.allow_leakage))
    used = first.images.index[first.images.index.isin([name for table in tables.values() for name in table.index])]
    if unused := len(first.images) - len(used):
        left_out = f"Left out: {counted(unused, 'image')} with no {folds}."
        sets = {name: found.on_images(used).noting(left_out) for name, found in sets.items()}
        first = next(iter(sets.values()))
    build_detector(config)  # fetches the weights, and shows a faulty model before any run begins
    label_files = {name: _store(root, slug(name), found.points.drop(columns="score")) for name, found in sets.items()}
    jobs: list[Job] = []
    runs, inputs = [], []
    for fold, table in tables.items():
        table_file = _store(root, "images", table[["case", "split", "mpp", "file"]].reset_index(names="image"))
        for name, found in sets.items():
            title = f"{name}, {'the test split' if fold is None else f'fold {fold}'}"
            own_file = _store(root, slug(name), found.on_images(table.index).points.drop(columns="score"))
            own = config.model_copy(
                update={"data": str(table_file), "labels": str(own_file), "label": label, "columns": {}}
            )
            try:
                data = detection_data(own)
            except InputError as error:
                raise InputError(f"{title}: {error}") from error
            part = slug(f"fold {fold}") if fold else "test"
            folder = f"runs/{slug(name)}/{part}-{digest(settings_key(own), data.fingerprint)[:10]}"
            runs.append({"labels": name, "fold": fold, "folder": folder})
            if state_of(root / folder)[0] == "finished":
                for note in unchecked(RunFolder(root / folder), own):
                    log.warning(note)
            elif all(job.folder != str(root / folder) for job in jobs):
                jobs.append(Job(title, own.kind, own.model_dump(mode="json"), str(root / folder), data.fingerprint))
                inputs.append(data)
    log.info(f"{counted(len(jobs), 'run')} to do, {len(runs) - len(jobs)} finished already.")
    place.carry_out(jobs, inputs, [root / "inputs", *{Path(file).parent for file in first.images["file"]}])
    if failed := [
        f"{job.title} ({state_of(Path(job.folder))[1]})" for job in jobs if state_of(Path(job.folder))[0] != "finished"
    ]:
        raise RunFailed(f"{counted(len(failed), 'run')} failed: {listing(failed, 3)}. The same command tries again.")
    every_image = first.images[["case", "split", "mpp", "width", "height", "file"]].reset_index(names="image")
    notes = [note for name, found in sets.items() for note in about(name, found.notes)]
    cautions = (note for run in runs for note in RunFolder(root / str(run["folder"])).record().get("cautions", []))
    notes += dict.fromkeys(note for note in cautions if note.startswith("Leakage"))
    if config.min_score:
        notes.append(f"With min_score {config.min_score:g}, a cell's score of that or less is shown as 0.")
    manifest = {
        "format_version": FORMAT_VERSION,
        "label": label,
        "radius": config.radius,
        "images": _store(root, "images", every_image).relative_to(root),
        "label_sets": {name: file.relative_to(root) for name, file in label_files.items()},
        "folds": folds if isinstance(folds, int) else Path(folds).name,
        "runs": runs,
        "notes": notes,
        "remarks": [note for note in notes if isinstance(note, Remark)],
        "filters": filters_of(list(sets.values())),
    }
    write_json(root / STUDY, manifest)
    result = StudyResult(Path(out))
    write_study_report(result)
    return result


def _label_sets(config: DetectorConfig, sources: Sequence[Source]) -> tuple[dict[str, LabelSet], str]:
    if isinstance(sources, Source) or not sources:
        raise InputError("A study takes a list of label sets.")
    checked = [checked_labels(config, source) for source in sources]
    sets, classes = [found for found, _ in checked], {label for _, label in checked}
    if len(classes) > 1:
        raise InputError(f"The label sets are of different classes ({listing(sorted(classes))}). Join them with --map.")
    names = distinct_names([str(found.sources[0].absolute()) if found.sources else found.name for found in sets])
    if len(set(names)) < len(names):
        raise InputError(f"A label set is given twice: {listing(names)}.")
    facts = ["case", "mpp"]
    if not all(found.images[facts].equals(sets[0].images[facts]) for found in sets):
        raise InputError("The label sets differ on the images' cases or mpp. Give the image table both columns.")
    return dict(zip(names, sets, strict=True)), classes.pop()


def _splits(
    labels: LabelSet, label: str, folds: int | str | Path, *, allow_leakage: bool
) -> Iterator[tuple[str | None, pd.DataFrame]]:
    """The image table of the main run, if there are test cases, and of each fold. All label sets share them."""
    is_test = labels.images["split"] == "test"
    if is_test.any():
        yield None, with_validation(labels, [label]).images
    pool = labels.on_images(labels.images.index[~is_test])
    yield from fold_tables(pool, [label], folds, allow_leakage=allow_leakage).items()


def _store(root: Path, stem: str, table: pd.DataFrame) -> Path:
    """Write a table to the study's inputs. It is named after its content, so that no run finds its input changed."""
    file = root / "inputs" / f"{stem}-{digest(table.to_csv())[:10]}.csv"
    write_table(file, table)
    return file
