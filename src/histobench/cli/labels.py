"""`histobench labels`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from histobench.cli import cells, consensus, suspects
from histobench.cli import label_options as shared
from histobench.cli.label_options import Reading, Source, with_reading
from histobench.cli.options import BootstrapSeed, By, Resamples, without_effect
from histobench.cli.output import AsJson, print_json, print_notes
from histobench.errors import InputError

app = Typer(no_args_is_help=True, help="Summarise, convert, compare and count labels and readers' votes.")
app.add_typer(consensus.app)
app.add_typer(cells.app)
app.add_typer(suspects.app)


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
    more: Annotated[list[Path] | None, Argument(help="Further sets, to compare all at once.", metavar="[C]...")] = None,
    radius_px: shared.RadiusPx = None,
    radius_um: shared.RadiusUm = None,
    label: shared.Label = None,
    format_a: Annotated[str | None, Option(help="The format of A alone.")] = None,
    format_b: Annotated[str | None, Option(help="The format of B alone.")] = None,
    detections: Annotated[
        list[Path] | None, Option(help="A model's detections, to show its scores by group. Repeatable.")
    ] = None,
    detections_format: shared.DetectionsFormat = None,
    common_images: shared.CommonImages = False,
    cut_offs: shared.CutOffs = None,
    area_mm2: shared.AreaMm2 = None,
    per_case: shared.PerCase = False,
    by: By = None,
    out: shared.ReportFolder = None,
    crops: Annotated[
        int | None, Option(min=0, help="Cells shown of each kind of dispute, given --images. Default: 24.")
    ] = None,
    overwrite: shared.Overwrite = False,
    resamples: Resamples = None,
    seed: BootstrapSeed = None,
    as_json: AsJson = False,
) -> None:
    """Match label sets cell by cell: how far they agree, where they differ, and whether the score changes."""
    from histobench.labels.comparison import LabelComparison, compare_labels
    from histobench.labels.overlap import LabelOverlap, compare_label_sets
    from histobench.report import count_tables
    from histobench.report import label_tables as tables

    shared.check_out(out, [a, b, *(more or [])], overwrite)
    if more and (detections or crops is not None):
        raise InputError("--detections and --crops are for two sets. Compare each pair that you want them for.")
    if not detections:
        without_effect("there are no --detections", detections_format=detections_format)
    if format_a and format_b and not more:
        without_effect("--format-a and --format-b name both formats", format=reading.format)
    if out is None:
        without_effect("cells are shown with --images and --out", crops=crops)
    sources = [(a, format_a or reading.format, False), (b, format_b or reading.format, False)]
    sources += [(path, reading.format, False) for path in more or []]
    read = reading.read_all(sources + [(path, detections_format, True) for path in detections or []])
    sets, models = read[: len(sources)], read[len(sources) :]
    options: dict[str, Any] = {"radius_px": radius_px, "radius_um": radius_um, "label": label, "by": by}
    options |= {"common_images": common_images, "cut_offs": shared.cut_offs_in(cut_offs), "area_mm2": area_mm2}
    result: LabelComparison | LabelOverlap
    if more:
        without_effect("intervals draw nothing at random", resamples=resamples, seed=seed)
        result = compare_label_sets(sets, **options)
        pairs, lines, sections = result.pairs, count_tables.overlap_lines(result), count_tables.overlap_sections(result)
    else:
        result = compare_labels(sets[0], sets[1], detections=models, resamples=resamples, seed=seed, **options)
        pairs, lines, sections = {"A+B": result}, tables.comparison_lines(result), tables.comparison_sections(result)
    if radius_um is None and pairs["A+B"].mitotic_score is None and pairs["A+B"].a.images["width"].isna().all():
        without_effect("the radius is in pixels, and there is no mitotic score and no image's size", mpp=reading.mpp)
    shared.save(result, out, overwrite=overwrite, crops=crops)
    sections += count_tables.change_sections(result)
    if per_case:
        titles = {name: f"Each {result.unit}" + f": {name}" * bool(more) for name in pairs}
        sections += [tables.of_frame(titles[name], pair.per_case) for name, pair in pairs.items()]
    shared.show(result, as_json, lines, sections, more_notes=count_tables.change_notes(result))


@app.command()
@with_reading
def agreement(
    source: Source,
    reading: Reading,
    by_cell: shared.ByCell = False,
    not_in: Annotated[
        Path | None, Option(help="An earlier set. Use only the cells that it lacks, such as a search's candidates.")
    ] = None,
    radius_px: Annotated[
        float | None, Option(help="How far a cell of --not-in may lie, in pixels. Default: 0.")
    ] = None,
    radius_um: shared.RadiusUm = None,
    by: By = None,
    patches: Annotated[Path | None, Option(help="For votes on patches: a table with the column of --by.")] = None,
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

    shared.check_out(out, [source, *filter(None, [not_in, patches])], overwrite)
    if radius_um is None:
        without_effect("there is no distance in um", mpp=reading.mpp)
    of_votes = (source, reading.format or ("votes" if holds_table(source) else None), False)
    labels, *earlier = reading.read_all([of_votes, *([(not_in, None, True)] if not_in else [])])
    result = reader_agreement(
        labels,
        readers=reading.reader_names,
        by_cell=by_cell,
        not_in=earlier[0] if earlier else None,
        radius_px=radius_px,
        radius_um=radius_um,
        by=by,
        patches=patches,
        resamples=resamples,
        seed=seed,
    )
    shared.save(result, out, overwrite=overwrite)
    shared.show(result, as_json, tables.agreement_lines(result), tables.agreement_sections(result))
