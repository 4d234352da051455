"""`histobench detect`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from histobench.cli import label_options as shared
from histobench.cli.label_options import Reading, with_reading
from histobench.cli.options import BootstrapSeed, Resamples, without_effect
from histobench.cli.output import AsJson
from histobench.errors import InputError

app = Typer(no_args_is_help=True, help="Train cell detectors, run them, and score detections.")


@app.command()
@with_reading
def score(
    detections: Annotated[Path, Argument(help="A model's detections, in any label format.")],
    labels: Annotated[Path, Argument(help="The labels to score them against.")],
    reading: Reading,
    radius_px: shared.RadiusPx = None,
    radius_um: shared.RadiusUm = None,
    rule: Annotated[str, Option(help="What counts as a hit: optimal, midog or tupac-paper.")] = "optimal",
    threshold: Annotated[
        list[float] | None, Option(help="Keep scores above this. Once for all models, or once for each.")
    ] = None,
    nms_px: shared.NmsPx = None,
    nms_um: shared.NmsUm = None,
    threshold_step: Annotated[float | None, Option(help="Seek the best threshold in steps of this size.")] = None,
    more_detections: Annotated[
        list[Path] | None, Option("--detections", help="A further model, for the cross table. Repeatable.")
    ] = None,
    more_labels: Annotated[
        list[Path] | None, Option("--labels", help="A further label set, for the cross table. Repeatable.")
    ] = None,
    detections_format: shared.DetectionsFormat = None,
    label: shared.Label = None,
    common_images: shared.CommonImages = False,
    cut_offs: shared.CutOffs = None,
    area_mm2: shared.AreaMm2 = None,
    per_case: shared.PerCase = False,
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
        resamples=resamples,
        seed=seed,
    )
    if radius_um is None and nms_um is None and result.mitotic_score is None:
        without_effect("every distance is in pixels, and there is no mitotic score", mpp=reading.mpp)
    if not any(score.best for score in result.table):
        without_effect("the detections have no scores", threshold_step=threshold_step)
    shared.save(result, out, overwrite=overwrite)
    sections = tables.score_sections(result) + change_sections(result)
    sections += tables.score_case_sections(result) if per_case else []
    shared.show(result, as_json, tables.score_lines(result), sections, tables.verdict(result), change_notes(result))
