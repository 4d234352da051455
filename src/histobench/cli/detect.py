"""`histobench detect`: `score`, `train`, `evaluate`, `study` and `recipe`. `detect predict` is in `slides.py`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from histobench.cli import label_options as shared
from histobench.cli.label_options import Format, Offsets, Reading, Renames, show, with_reading
from histobench.cli.options import (
    BootstrapSeed,
    By,
    Columns,
    Device,
    Devices,
    Epochs,
    Folds,
    Mpp,
    Ray,
    Resamples,
    Seed,
    SetValues,
    Wandb,
    mapping,
    settings_from,
    without_effect,
    words,
)
from histobench.cli.output import AsJson, print_json
from histobench.cli.slides import detect_predict
from histobench.errors import InputError
from histobench.progress import is_first_process

if TYPE_CHECKING:
    from histobench.runs.detector import DetectorResult
    from histobench.study.result import StudyResult

app = typer.Typer(no_args_is_help=True, help="Train cell detectors, run them, and score detections.")

Images = Annotated[Path, typer.Argument(metavar="IMAGES.csv", help="An image table: image, case, split, mpp.")]
Recipe = Annotated[str, typer.Option(help="fast, nuclei, tupac or a YAML file.")]
Model = Annotated[str | None, typer.Option(help="A timm backbone. Default: resnet18.")]
Weights = Annotated[str | None, typer.Option(help="imagenet (default), none, a timm tag, ssl-ciga, a file or a URL.")]
AllowLeakage = Annotated[bool, typer.Option("--allow-leakage", help="Run although splits share cases.")]
Label = Annotated[str | None, typer.Option(help="The class to find. By default mitosis, or the only class.")]
Labels = Annotated[Path, typer.Option(metavar="SRC", help="Point labels, in any label format.")]
Ignore = Annotated[
    list[str] | None, typer.Option(metavar="CLASS", help="Cells that are neither background nor scored. Repeatable.")
]
RegionClasses = Annotated[
    list[str] | None, typer.Option("--region-class", metavar="NAME", help="Only outlines of this class. Repeatable.")
]
Regions = Annotated[
    Path | None, typer.Option(metavar="FILE", help="QuPath outlines of what is fully labelled: a file or a folder.")
]


@app.command()
@with_reading
def score(
    detections: Annotated[Path, typer.Argument(help="A model's detections, in any label format.")],
    labels: Annotated[Path, typer.Argument(help="The labels to score them against.")],
    reading: Reading,
    radius_px: shared.RadiusPx = None,
    radius_um: shared.RadiusUm = None,
    rule: Annotated[str, typer.Option(help="What counts as a hit: optimal, midog or tupac-paper.")] = "optimal",
    threshold: Annotated[
        list[float] | None, typer.Option(help="Keep scores above this. Once for all models, or once for each.")
    ] = None,
    nms_px: shared.NmsPx = None,
    nms_um: shared.NmsUm = None,
    threshold_step: Annotated[float | None, typer.Option(help="Seek the best threshold in steps of this size.")] = None,
    more_detections: Annotated[
        list[Path] | None, typer.Option("--detections", help="A further model, for the cross table. Repeatable.")
    ] = None,
    more_labels: Annotated[
        list[Path] | None, typer.Option("--labels", help="A further label set, for the cross table. Repeatable.")
    ] = None,
    detections_format: shared.DetectionsFormat = None,
    label: shared.Label = None,
    common_images: shared.CommonImages = False,
    cut_offs: shared.CutOffs = None,
    area_mm2: shared.AreaMm2 = None,
    per_case: shared.PerCase = False,
    by: By = None,
    out: shared.ReportFolder = None,
    overwrite: shared.Overwrite = False,
    resamples: Resamples = None,
    seed: BootstrapSeed = None,
    as_json: AsJson = False,
) -> None:
    """Count hits, false positives and misses, for one or several models and label sets."""
    from histobench.labels.cross_table import score_detections
    from histobench.report import label_tables as tables
    from histobench.report.count_tables import change_notes, change_sections

    models, truths = [detections, *(more_detections or [])], [labels, *(more_labels or [])]
    if runs := [path for path in models if (path / "run.json").is_file()]:
        raise InputError(f"{runs[0]} is a run. Its detections are in {runs[0] / 'predictions' / 'test.csv'}.")
    shared.check_out(out, models + truths, overwrite)
    sets = reading.read_all(
        [(path, reading.format, False) for path in truths] + [(path, detections_format, True) for path in models]
    )
    result = score_detections(
        sets[len(truths) :],
        sets[: len(truths)],
        radius_px=radius_px,
        radius_um=radius_um,
        rule=rule,
        threshold=threshold or None,
        nms_px=nms_px,
        nms_um=nms_um,
        threshold_step=threshold_step,
        label=label,
        common_images=common_images,
        cut_offs=shared.cut_offs_in(cut_offs),
        area_mm2=area_mm2,
        by=by,
        resamples=resamples,
        seed=seed,
    )
    if radius_um is None and nms_um is None and result.mitotic_score is None:
        without_effect("every distance is in pixels, and there is no mitotic score", mpp=reading.mpp)
    shared.save(result, out, overwrite=overwrite)
    sections = tables.score_sections(result) + change_sections(result)
    sections += tables.score_case_sections(result) if per_case else []
    shared.show(result, as_json, tables.score_lines(result), sections, tables.verdict(result), change_notes(result))


@app.command()
def train(
    images: Images,
    labels: Labels,
    out: Annotated[Path, typer.Option(metavar="RUN", help="The run folder.")],
    recipe: Annotated[
        str | None, typer.Option(help="fast, nuclei, tupac or a YAML file. Default: fast, or nuclei for crowded cells.")
    ] = None,
    model: Model = None,
    weights: Weights = None,
    start_from: Annotated[
        Path | None, typer.Option("--from", metavar="RUN", help="Continue this detector on the new labels.")
    ] = None,
    seed: Seed = None,
    epochs: Epochs = None,
    label: Annotated[
        list[str] | None, typer.Option(help="A class to find. Repeatable. By default mitosis, or the only class.")
    ] = None,
    ignore: Ignore = None,
    regions: Regions = None,
    region_classes: RegionClasses = None,
    folds: Folds = None,
    allow_leakage: AllowLeakage = False,
    assignments: SetValues = None,
    mpp: Mpp = None,
    format: Format = None,
    renames: Renames = None,
    offsets: Offsets = None,
    columns: Columns = None,
    device: Device = None,
    wandb: Wandb = False,
    as_json: AsJson = False,
) -> None:
    """Train a cell detector, choose its threshold, test it and write a report. The same command resumes."""
    settings = settings_from(
        assignments,
        model=model,
        weights=weights,
        seed=seed,
        epochs=epochs,
        label=label or None,
        ignore=ignore or None,
        regions=regions,
        region_classes=region_classes or None,
        start_from=start_from,
        folds=folds,
        allow_leakage=allow_leakage,
        mpp=mpp,
        columns=mapping("--column", columns) or None,
        device=device,
        wandb=wandb,
    )
    points = Reading(format=format, map=renames, images=images, offsets=offsets, column=columns).read(labels)
    from histobench.detect.train import train_detector

    result = train_detector(images, points, out, recipe=recipe, **settings)
    if is_first_process():
        print_run(result, as_json)


def print_run(result: "DetectorResult", as_json: bool) -> None:
    from histobench.report import label_tables as tables

    if as_json:
        return print_json(result)
    scores = result.scores[result.main_split]
    heading = "The test cases." if result.test else "The validation cases: there is no test split."
    heading = "Every case, out of fold." if result.folds else heading
    sections, verdict = tables.score_sections(scores), []
    sections += [tables.parts_section("fold", result.folds)] if result.folds else []
    if before := result.uncalibrated:
        verdict.append(f"Before calibration, with scores above {before.table[0].threshold:g}, F1 was {before.f1}.")
    show(scores, False, [heading, *tables.score_lines(scores)], sections, verdict)
    print(f"Report: {result.report}")


@app.command()
def evaluate(
    run: Annotated[Path, typer.Argument(help="A detector's run.")],
    images: Images,
    labels: Labels,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the detections and their report.")],
    calibrate: Annotated[
        bool, typer.Option("--calibrate", help="Choose the threshold anew on the val split. DIR is then a model.")
    ] = False,
    split: Annotated[
        str | None, typer.Option(help="test, val, train or all. Default: test, or all if unsplit.")
    ] = None,
    by: By = None,
    ignore: Ignore = None,
    regions: Regions = None,
    region_classes: RegionClasses = None,
    drop_outside: Annotated[bool, typer.Option("--drop-outside", help="Leave out labels outside their image.")] = False,
    mpp: Mpp = None,
    format: Format = None,
    renames: Renames = None,
    offsets: Offsets = None,
    columns: Columns = None,
    device: Device = None,
    as_json: AsJson = False,
) -> None:
    """Score a trained detector on other labelled images, and with --calibrate refit its threshold there."""
    points = Reading(format=format, map=renames, images=images, offsets=offsets, column=columns).read(labels)
    from histobench.detect.evaluate import evaluate_detector

    result = evaluate_detector(
        run,
        images,
        points,
        out,
        calibrate=calibrate,
        split=split,
        by=by,
        ignore=ignore or (),
        regions=regions,
        region_classes=region_classes or (),
        drop_outside=drop_outside,
        mpp=mpp,
        columns=mapping("--column", columns),
        device=device or "auto",
    )
    print_run(result, as_json)


app.command("predict")(detect_predict)


def print_study(result: "StudyResult") -> None:
    from histobench.report import label_tables
    from histobench.study import report as study

    show(result, False, study.lines(result), study.sections(result), label_tables.verdict(result.cross_table))
    print(f"Report: {result.report}")


@app.command()
def study(
    images: Images,
    labels: Annotated[list[Path], typer.Option(metavar="SRC", help="A label set. Give one for each.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The study's folder.")],
    folds: Annotated[
        str, typer.Option(metavar="K|COLUMN|FILE", help="How many folds, or what gives each case's.")
    ] = "3",
    recipe: Recipe = "fast",
    model: Model = None,
    weights: Weights = None,
    seed: Seed = None,
    epochs: Epochs = None,
    label: Label = None,
    assignments: SetValues = None,
    mpp: Mpp = None,
    format: Format = None,
    renames: Renames = None,
    offsets: Offsets = None,
    columns: Columns = None,
    ray: Ray = None,
    devices: Devices = None,
    allow_leakage: AllowLeakage = False,
    as_json: AsJson = False,
) -> None:
    """Train on each label set, score against each, and list labels worth a second look. The same command resumes."""
    settings = settings_from(
        assignments,
        model=model,
        weights=weights,
        seed=seed,
        epochs=epochs,
        label=label,
        mpp=mpp,
        allow_leakage=allow_leakage,
        columns=mapping("--column", columns) or None,
    )
    reading = Reading(map=renames, images=images, offsets=offsets, column=columns)
    sets = reading.read_all([(source, format, False) for source in labels])
    from histobench.study.train import run_study

    k = int(folds) if folds.isdecimal() else folds
    result = run_study(images, sets, out, folds=k, recipe=recipe, ray=ray, devices=words(devices), **settings)
    print_json(result) if as_json else print_study(result)


@app.command()
def recipe(name: Annotated[str, typer.Argument(help="fast, nuclei or tupac.")]) -> None:
    """Print a built-in recipe for detectors, to copy and change."""
    from histobench.detect.config import RECIPES

    print(RECIPES.text(name), end="")
