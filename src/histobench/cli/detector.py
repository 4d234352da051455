"""`histobench detect train`, `predict`, `study` and `recipe`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from histobench.cli.label_options import Format, Offsets, Reading, Renames, show
from histobench.cli.options import (
    Columns,
    Device,
    Devices,
    Engine,
    Epochs,
    ImagesOrSlides,
    Mpp,
    Ray,
    Seed,
    SetValues,
    TableSplit,
    TestViews,
    Wandb,
    mapping,
    settings_from,
    words,
)
from histobench.cli.output import AsJson, print_json, print_notes, print_table, raise_if_failed
from histobench.progress import is_first_process

if TYPE_CHECKING:
    from histobench.study.result import StudyResult

app = typer.Typer()

Images = Annotated[Path, typer.Argument(metavar="IMAGES.csv", help="An image table: image, case, split, mpp.")]
Recipe = Annotated[str, typer.Option(help="fast, tupac or a YAML file.")]
Model = Annotated[str | None, typer.Option(help="A timm backbone. Default: resnet18.")]
Weights = Annotated[str | None, typer.Option(help="imagenet (default), none, a timm tag, ssl-ciga, a file or a URL.")]
Label = Annotated[str | None, typer.Option(help="The class to find. By default mitosis, or the only class.")]


@app.command()
def train(
    images: Images,
    labels: Annotated[Path, typer.Option(metavar="SRC", help="Point labels, in any label format.")],
    out: Annotated[Path, typer.Option(metavar="RUN", help="The run folder.")],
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
        label=label,
        mpp=mpp,
        columns=mapping("--column", columns) or None,
        device=device,
        wandb=wandb,
    )
    points = Reading(format=format, map=renames, images=images, offsets=offsets, column=columns).read(labels)
    from histobench.detect.train import train_detector
    from histobench.report import label_tables as tables

    result = train_detector(images, points, out, recipe=recipe, **settings)
    if not is_first_process():
        return
    if as_json:
        return print_json(result)
    scores = result.scores[result.main_split]
    heading = "The test cases." if result.test else "The validation cases: there is no test split."
    show(scores, False, [heading, *tables.score_lines(scores)], tables.score_sections(scores))
    print(f"Report: {result.report}")


@app.command()
def predict(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A detector's run folder.")],
    images: ImagesOrSlides,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the detections.")],
    to: Annotated[
        str, typer.Option("--to", "--format", help="csv, geojson, coco, midog, midog-submission, sliderunner or tupac.")
    ] = "csv",
    mpp: Mpp = None,
    split: TableSplit = None,
    columns: Columns = None,
    threshold: Annotated[float | None, typer.Option(help="Keep scores above this. Default: the run's own.")] = None,
    hot_spot_mm2: Annotated[
        float | None, typer.Option(help="The hot spot's area, such as 2.37. Default: 2, and none on small images.")
    ] = None,
    test_views: TestViews = None,
    tile_px: Annotated[int | None, typer.Option(help="Smaller tiles take less memory. A multiple of 32.")] = None,
    engine: Engine = "auto",
    device: Device = None,
    as_json: AsJson = False,
) -> None:
    """Find the cells in images, and each slide's hot spot. The same command resumes. Exits with 1 if some fail."""
    from histobench.detect.predict import detect_cells

    found = detect_cells(
        run,
        images,
        out,
        format=to,
        mpp=mpp,
        split=split,
        columns=mapping("--column", columns),
        threshold=threshold,
        hot_spot_mm2=hot_spot_mm2,
        test_views=test_views,
        tile_px=tile_px,
        engine=engine,
        device=device or "auto",
    )
    if as_json:
        print_json(found)
    else:
        print_table(["Image", f"Cells above {found.threshold:g}"], found.to_dict()["counts"].items())
        if found.hot_spots:
            rows = [
                (name, spot["count"], f"{spot['area_mm2']:g}", spot["density_per_mm2"], f"{spot['tissue_share']:.0%}")
                for name, spot in found.hot_spots.items()
            ]
            print_table(["Hot spot of", "Cells", "mm2", "Per mm2", "Tissue"], rows)
        print_notes(found.notes)
        print(f"Wrote {found.output}.\nReport: {found.report}")
    raise_if_failed(found.failed)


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
    folds: Annotated[str, typer.Option(metavar="K|FILE", help="How many folds, or a file of each case's fold.")] = "3",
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
        columns=mapping("--column", columns) or None,
    )
    reading = Reading(map=renames, images=images, offsets=offsets, column=columns)
    sets = reading.read_all([(source, format, False) for source in labels])
    from histobench.study.train import run_study

    k = int(folds) if folds.isdecimal() else Path(folds)
    result = run_study(images, sets, out, folds=k, recipe=recipe, ray=ray, devices=words(devices), **settings)
    print_json(result) if as_json else print_study(result)


@app.command()
def recipe(name: Annotated[str, typer.Argument(help="fast or tupac.")]) -> None:
    """Print a built-in recipe for detectors, to copy and change."""
    from histobench.detect.config import RECIPES

    print(RECIPES.text(name), end="")
