"""`histobench predict`, `detect predict` and `export`."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from histobench.cli.options import (
    Columns,
    Device,
    Engine,
    ImagesOrSlides,
    MovedModel,
    MovedWeights,
    Mpp,
    OperatingPoint,
    Ray,
    TableSplit,
    TestViews,
    mapping,
    words,
)
from histobench.cli.output import AsJson, print_json, print_notes, print_table, raise_if_failed

app = typer.Typer()

Run = Annotated[Path, typer.Argument(metavar="RUN", help="A finished run's folder.")]
ModelMpp = Annotated[
    float | None, typer.Option(help="Micrometres per pixel of the training patches, if the run does not know them.")
]
PatchPx = Annotated[int | None, typer.Option(help="The side of the training patches. Default: the run's own.")]
Regions = Annotated[
    Path | None, typer.Option(help="Only what lies inside QuPath's outlines: GeoJSON, or a folder with one per slide.")
]
RegionClass = Annotated[list[str] | None, typer.Option(help="Only the outlines of this class. Repeatable.")]
Shard = Annotated[str | None, typer.Option(metavar="I/N", help="Take every N-th slide. I counts from 0 or from 1.")]
Devices = Annotated[
    list[str] | None, typer.Option(metavar="DEVICE,...", help="A slide at a time on each. Default: every GPU.")
]


@contextmanager
def _importing_pytorch() -> Iterator[None]:
    """Pause the garbage collector, which otherwise takes a quarter of the time of these imports and frees nothing."""
    if "torch" in sys.modules:
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@app.command()
def predict(
    run: Run,
    images: ImagesOrSlides,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the predictions.")],
    mpp: Mpp = None,
    model_mpp: ModelMpp = None,
    patch_px: PatchPx = None,
    treat_as: Annotated[
        str, typer.Option("--as", help="patches, slides, or auto: an image over 1024 px is a slide.")
    ] = "auto",
    min_tissue: Annotated[float, typer.Option(help="The share of a slide's patch that must be tissue.")] = 0.5,
    split: TableSplit = None,
    columns: Columns = None,
    test_views: TestViews = None,
    batch_size: Annotated[int | None, typer.Option(help="Patches in a batch. ONNX Runtime runs two at once.")] = None,
    model: MovedModel = None,
    weights: MovedWeights = None,
    engine: Engine = "auto",
    device: Device = None,
    operating_point: Annotated[
        str | None,
        typer.Option(
            metavar="RULE", help="Also call patches at the run's threshold: stored, or a rule such as sensitivity=0.95."
        ),
    ] = None,
    regions: Regions = None,
    region_class: RegionClass = None,
    pages: Annotated[str | None, typer.Option(help="none writes no page for each slide. Default: slides.")] = None,
    shard: Shard = None,
    ray: Ray = None,
    devices: Devices = None,
    as_json: AsJson = False,
) -> None:
    """Classify patches, or map whole slides. The same command resumes. Exits with 1 if some could not be read."""
    with _importing_pytorch():
        from histobench.classify.predict import predict

    found = predict(
        run,
        images,
        out,
        mpp=mpp,
        model_mpp=model_mpp,
        patch_px=patch_px,
        treat_as=treat_as.lower(),
        min_tissue=min_tissue,
        split=split,
        columns=mapping("--column", columns),
        test_views=test_views,
        batch_size=batch_size,
        model=model,
        weights=weights,
        engine=engine,
        device=device or "auto",
        operating_point=operating_point,
        regions=regions,
        region_classes=region_class or (),
        pages=pages,
        shard=shard,
        ray=ray,
        devices=words(devices),
    )
    if as_json:
        print_json(found)
    else:
        parts = ({"patches.csv": found.patches} if found.patches else {}) | found.slides
        rows = [(name, part["patches"], *part.get("calls", part["counts"]).values()) for name, part in parts.items()]
        print_table(["Result", "Patches", *(f"Called {name}" for name in found.classes)], rows)
        if (point := found.operating_point) and point["threshold"] is not None:
            print(f"Calls are from a probability of {point['threshold']:.4g}, chosen for {point['rule']}.")
        print_notes(found.notes)
        print(f"Report: {found.report}")
    raise_if_failed(found.failed)


def detect_predict(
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
    regions: Regions = None,
    region_class: RegionClass = None,
    pages: Annotated[
        str | None, typer.Option(help="Which images get one: all, slides or none. Default: all, up to 200.")
    ] = None,
    shard: Shard = None,
    ray: Ray = None,
    devices: Devices = None,
    as_json: AsJson = False,
) -> None:
    """Find the cells in images, and each slide's hot spot. The same command resumes. Exits with 1 if some fail."""
    with _importing_pytorch():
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
        regions=regions,
        region_classes=region_class or (),
        pages=pages,
        shard=shard,
        ray=ray,
        devices=words(devices),
    )
    if as_json:
        print_json(found)
    else:
        above = f"{found.threshold:g}" if len(set(found.thresholds.values())) == 1 else "their thresholds"
        print_table(["Image", f"Cells above {above}"], found.to_dict()["counts"].items())
        if found.hot_spots:
            rows = [
                (name, spot["count"], f"{spot['area_mm2']:g}", spot["density_per_mm2"], f"{spot['tissue_share']:.0%}")
                for name, spot in found.hot_spots.items()
            ]
            print_table(["Hot spot of", "Cells", "mm2", "Per mm2", "Tissue"], rows)
        print_notes(found.notes)
        print(f"Wrote {found.output}.\nReport: {found.report}")
    raise_if_failed(found.failed)


@app.command()
def export(
    run: Run,
    to: Annotated[str, typer.Option(metavar="wsinfer|onnx", help="WSInfer takes classifiers only.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder.")],
    model_mpp: ModelMpp = None,
    patch_px: PatchPx = None,
    test_views: TestViews = None,
    model: MovedModel = None,
    weights: MovedWeights = None,
    operating_point: OperatingPoint = None,
    calibrated: Annotated[bool, typer.Option("--calibrated", help="Build the calibration into a classifier.")] = False,
    as_json: AsJson = False,
) -> None:
    """Export a classifier or a detector, after checking that the export gives the same results."""
    from histobench.export.convert import export_model

    done = export_model(
        run,
        out,
        to=to,
        model_mpp=model_mpp,
        patch_px=patch_px,
        test_views=test_views,
        model=model,
        weights=weights,
        operating_point=operating_point,
        calibrated=calibrated,
    )
    if as_json:
        return print_json(done)
    print(f"Wrote {', '.join(map(str, done.files))}.")
    print(f"On synthetic images, the largest difference from the original model was {done.difference:.1e}.")
    if (point := done.operating_point) and point.threshold is not None:
        print(f"For {point.rule}, call a patch positive from a probability of {point.threshold!r}.")
    print_notes(done.notes)
