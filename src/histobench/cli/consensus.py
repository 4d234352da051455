"""`histobench labels consensus`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from histobench.cli import label_options as shared
from histobench.cli.label_options import Reading, with_reading
from histobench.cli.options import without_effect
from histobench.cli.output import AsJson, print_json

app = Typer()


@app.command()
@with_reading
def consensus(
    source: Annotated[Path, Argument(help="Readers' votes on patches or cells.", metavar="SRC")],
    reading: Reading,
    method: Annotated[str, Option(help="majority, or dawid-skene, which weighs readers by their errors.")] = "majority",
    out: Annotated[Path | None, Option(help="A CSV file for the labels and their confidence.")] = None,
    ties: Annotated[
        str | None, Option(metavar="CLASS", help="The class that wins a tie. By default a tie gets no label.")
    ] = None,
    min_votes: Annotated[int, Option(help="An item with fewer votes gets no label.")] = 1,
    positive: Annotated[
        str | None, Option(help="The class of the sensitivity. Default: mitosis, the highest number or the rarest.")
    ] = None,
    patches: Annotated[
        Path | None, Option(help="A patch table whose columns, such as split and site, the labels are to have.")
    ] = None,
    by_cell: shared.ByCell = False,
    predictions: Annotated[
        Path | None, Option(help="A classifier's run or predictions, to set it among the readers.")
    ] = None,
    predictions_split: Annotated[
        str | None, Option(help="The split of the predictions. Default: a run's test, or a whole file.")
    ] = None,
    detections: Annotated[Path | None, Option(help="A detector's output, to set it among the readers.")] = None,
    detections_format: shared.DetectionsFormat = None,
    threshold: Annotated[
        float | None, Option(help="Detections count above this score, and a patch is positive from it.")
    ] = None,
    radius_px: shared.RadiusPx = None,
    radius_um: shared.RadiusUm = None,
    nms_px: shared.NmsPx = None,
    nms_um: shared.NmsUm = None,
    overwrite: shared.Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Give each patch or cell one label from its votes, score each reader, and set a model among them."""
    from histobench.labels.consensus import find_consensus, write_consensus
    from histobench.labels.output import check_table_path
    from histobench.labels.reading import holds_table
    from histobench.report import reader_tables as tables
    from histobench.runs.among_readers import model_among_readers

    distances = {"radius_px": radius_px, "radius_um": radius_um, "nms_px": nms_px, "nms_um": nms_um}
    if out is None:
        without_effect("there is no --out", overwrite=overwrite, patches=patches)
        if radius_um is None and nms_um is None:
            without_effect("there is no --out, and no distance in um", mpp=reading.mpp)
    else:
        check_table_path(out, [path for path in (source, predictions, detections, patches) if path], overwrite)
    if predictions is None:
        without_effect("there are no --predictions", predictions_split=predictions_split)
    if detections is None:
        without_effect("there are no --detections", detections_format=detections_format, **distances)
        distances = {}
    if predictions is None and detections is None:
        without_effect("there is no model", threshold=threshold)
    of_votes = (source, reading.format or ("votes" if holds_table(source) else None), False)
    labels, *found = reading.read_all([of_votes, *([(detections, detections_format, True)] if detections else [])])
    result = find_consensus(
        labels,
        method=method,
        readers=reading.reader_names,
        ties=ties,
        min_votes=min_votes,
        positive=positive,
        by_cell=by_cell,
    )
    model = None
    if predictions or found:
        model = model_among_readers(
            result,
            predictions=predictions,
            detections=found[0] if found else None,
            split=predictions_split if predictions else None,
            threshold=threshold,
            **distances,
        )
    notes = [*(model.notes if model else []), *result.notes]
    if out is not None:
        notes += write_consensus(result, out, patches=patches, overwrite=overwrite)
    if as_json:
        print_json({**result.to_dict(), "model": model, "out": out, "notes": notes})
        return
    sections = tables.consensus_sections(result) + (tables.model_sections(model) if model else [])
    closing = [*(tables.model_verdict(model) if model else []), *([f"Wrote {out}."] if out else [])]
    shared.print_result(tables.consensus_lines(result), sections, closing, notes)
