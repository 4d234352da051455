"""`histobench labels`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from histobench.cli import label_options as shared
from histobench.cli.label_options import Reading, with_reading
from histobench.cli.options import BootstrapSeed, Resamples, without_effect
from histobench.cli.output import AsJson, print_json, print_notes

app = Typer(no_args_is_help=True, help="Summarise, convert and compare point labels and readers' votes.")

Source = Annotated[Path, Argument(help="A file or folder of labels.", metavar="SRC")]


@app.command()
@with_reading
def summary(source: Source, reading: Reading, as_json: AsJson = False) -> None:
    """Count a label set's images, points of each class and votes of each reader."""
    from histobench.labels.summary import summarise_labels
    from histobench.report.label_tables import summary_sections

    result = summarise_labels(reading.read(source))
    shared.show(result, as_json, [], summary_sections(result))


@app.command()
@with_reading
def convert(
    source: Source,
    reading: Reading,
    to: Annotated[str, Option(help="csv, tupac, sliderunner, midog, midog-submission, coco, coco-results or geojson.")],
    out: Annotated[Path, Option(help="The file to write, or a new folder for a format of a file per image.")],
    images_out: Annotated[Path | None, Option(help="Also write the image table to this file.")] = None,
    box_px: Annotated[
        float | None, Option(help="For coco and midog: the side of each point's square. Default: 50.")
    ] = None,
    threshold: Annotated[
        float | None, Option(help="For midog-submission: a score above this is a mitotic figure.")
    ] = None,
    ids_from: Annotated[
        Path | None, Option(help="For coco-results, coco and midog: a COCO file whose ids the images and classes get.")
    ] = None,
    overwrite: shared.Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Write a label set in another format, and say what that drops."""
    from histobench.errors import counted
    from histobench.labels.formats.options import BOX_PX
    from histobench.labels.summary import summarise_labels
    from histobench.labels.writing import write_labels

    if not to.startswith("coco") and to != "midog":
        without_effect(f"the format {to} has no boxes", box_px=box_px)
    labels = reading.read(source)
    dropped = write_labels(
        labels,
        out,
        format=to,
        images_out=images_out,
        offsets=None if labels.from_tiles and to != "tupac" else reading.offsets,
        box_px=BOX_PX if box_px is None else box_px,
        threshold=threshold,
        ids_from=ids_from,
        overwrite=overwrite,
    )
    result = summarise_labels(labels.noting(*dropped))
    if as_json:
        print_json({**result.to_dict(), "to": to, "out": out})
    else:
        print(f"Read {counted(len(labels.points), 'point')} on {counted(result.images, 'image')}. Wrote {out}.")
        print_notes(result.notes)


@app.command()
@with_reading
def compare(
    a: Annotated[Path, Argument(help="A file or folder of labels.")],
    b: Annotated[Path, Argument(help="Other labels of the same images.")],
    reading: Reading,
    radius_px: shared.RadiusPx = None,
    radius_um: shared.RadiusUm = None,
    label: shared.Label = None,
    format_a: Annotated[str | None, Option(help="The format of A alone.")] = None,
    format_b: Annotated[str | None, Option(help="The format of B alone.")] = None,
    detections: Annotated[
        list[Path] | None, Option(help="A model's detections, to show its scores by group. Repeatable.")
    ] = None,
    detections_format: Annotated[str | None, Option(help="The format of the detections.")] = None,
    common_images: shared.CommonImages = False,
    per_case: shared.PerCase = False,
    out: shared.ReportFolder = None,
    crops: Annotated[
        int | None, Option(min=0, help="Cells shown of each kind of dispute, given --images. Default: 24.")
    ] = None,
    overwrite: shared.Overwrite = False,
    resamples: Resamples = None,
    seed: BootstrapSeed = None,
    as_json: AsJson = False,
) -> None:
    """Match two label sets cell by cell: how far they agree, and where they differ."""
    from histobench.labels.comparison import compare_labels
    from histobench.report import label_tables as tables

    shared.check_out(out, [a, b], overwrite)
    if not detections:
        without_effect("there are no --detections", detections_format=detections_format)
    if format_a and format_b:
        without_effect("--format-a and --format-b name both formats", format=reading.format)
    if out is None or reading.images is None:
        without_effect("cells are shown with --images and --out", crops=crops)
    sources = [(a, format_a or reading.format, False), (b, format_b or reading.format, False)]
    first, second, *models = reading.read_all(sources + [(path, detections_format, True) for path in detections or []])
    if radius_um is None and first.images["width"].isna().all() and second.images["width"].isna().all():
        without_effect("the radius is in pixels, and no image's size is known", mpp=reading.mpp)
    result = compare_labels(
        first,
        second,
        radius_px=radius_px,
        radius_um=radius_um,
        label=label,
        detections=models,
        common_images=common_images,
        resamples=resamples,
        seed=seed,
    )
    shared.save(result, out, overwrite=overwrite, **{} if crops is None else {"crops": crops})
    cases = [tables.of_frame(f"Each {result.unit}", result.per_case)] if per_case else []
    shared.show(result, as_json, tables.comparison_lines(result), tables.comparison_sections(result) + cases)


@app.command()
@with_reading
def agreement(
    source: Source,
    reading: Reading,
    by_cell: Annotated[bool, Option("--by-cell", help="Intervals over single cells, not cases.")] = False,
    out: shared.ReportFolder = None,
    overwrite: shared.Overwrite = False,
    resamples: Resamples = None,
    seed: BootstrapSeed = None,
    as_json: AsJson = False,
) -> None:
    """Measure how far readers agree in their first votes on the same cells."""
    from histobench.labels.agreement import reader_agreement
    from histobench.labels.reading import holds_table
    from histobench.report import label_tables as tables

    shared.check_out(out, [source], overwrite)
    without_effect("agreement involves no distance", mpp=reading.mpp)
    labels = reading.read(source, format=reading.format or ("votes" if holds_table(source) else None))
    result = reader_agreement(labels, readers=reading.reader_names, by_cell=by_cell, resamples=resamples, seed=seed)
    shared.save(result, out, overwrite=overwrite)
    shared.show(result, as_json, tables.agreement_lines(result), tables.agreement_sections(result))
