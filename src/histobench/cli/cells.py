"""`histobench labels count` and `labels crops`."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from histobench.cli import label_options as shared
from histobench.cli.label_options import Reading, Source, with_reading
from histobench.cli.options import mapping, without_effect
from histobench.cli.output import AsJson
from histobench.errors import InputError, counted, listing
from histobench.notes import Alert

app = Typer()


@app.command()
@with_reading
def count(
    source: Source,
    reading: Reading,
    label: Annotated[str | None, Option(help="The class to count. By default mitosis, or the only class.")] = None,
    cut_offs: shared.CutOffs = None,
    area_mm2: shared.AreaMm2 = None,
    regions: Annotated[
        Path | None, Option(help="Count inside QuPath's outlines: a GeoJSON file, or a folder with one per image.")
    ] = None,
    region_class: Annotated[list[str] | None, Option(help="Only the outlines of this class. Repeatable.")] = None,
    threshold: Annotated[float | None, Option(help="Count the detections that score above this.")] = None,
    nms_px: shared.NmsPx = None,
    nms_um: shared.NmsUm = None,
    out: Annotated[Path | None, Option(help="A CSV file for each image's figures. A page goes beside it.")] = None,
    overwrite: shared.Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Give each image's count, area, density, hot spot and mitotic score, from labels or detections."""
    from histobench.labels.counting import count_cells
    from histobench.labels.output import check_table_path
    from histobench.report import count_tables as tables

    if out is None:
        without_effect("there is no --out", overwrite=overwrite)
    else:
        from histobench.report.labels import write_count_page
        from histobench.report.page import check_page_beside, page_beside

        check_table_path(out, [source], overwrite)
        check_page_beside(out, [source], overwrite)
    result = count_cells(
        reading.read_all([(source, reading.format, False)], allow_empty=True)[0],
        out,
        label=label,
        cut_offs=shared.cut_offs_in(cut_offs),
        area_mm2=area_mm2,
        regions=regions,
        region_classes=region_class or (),
        threshold=threshold,
        nms_px=nms_px,
        nms_um=nms_um,
        overwrite=overwrite,
    )
    if out is not None:
        write_count_page(result, page_beside(out), out)
    wrote = [f"Wrote {out} and {page_beside(out)}."] if out else []
    lines = tables.count_lines(result, in_regions=regions is not None)
    shared.show(result, as_json, lines, tables.count_sections(result), wrote)


@app.command()
@with_reading
def crops(
    source: Source,
    reading: Reading,
    out: Annotated[Path, Option(help="A new folder for the patches and their table.")],
    size_px: Annotated[int, Option(help="The side of a patch.")] = 128,
    crop_mpp: Annotated[
        float | None, Option(help="The patches' micrometres per pixel. Default: each image's own.")
    ] = None,
    label: Annotated[list[str] | None, Option(help="Only the cells of this class. Repeatable.")] = None,
    as_json: AsJson = False,
) -> None:
    """Cut a patch round each cell, and write a patch table with patients, sites and votes. Needs --images."""
    from histobench.labels.crops import crop_cells

    if reading.images is None:
        raise InputError("Patches are cut from images: give --images an image table or a folder.")
    cells = reading.read(source)
    if reading.mpp is not None and crop_mpp is None:
        cells = cells.noting(Alert("--mpp is that of the images, and resamples nothing. For that, pass --crop-mpp."))
    columns = mapping("--column", reading.column)
    result = crop_cells(
        cells, reading.images, out, size_px=size_px, crop_mpp=crop_mpp, labels=label or (), columns=columns
    )
    wrote = (
        f"Wrote {counted(result.patches, 'patch')} of {size_px} px from {counted(result.patients, 'patient')} to "
        f"{result.table}: {listing((f'{n:,} {name}' for name, n in result.counts.items()), 20)}."
    )
    shared.show(result, as_json, [], [], [wrote])
