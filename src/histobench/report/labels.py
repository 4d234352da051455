"""The report folders of `labels compare`, `labels agreement` and `detect score`."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from histobench.errors import InputError
from histobench.files.documents import write_json
from histobench.files.tables import write_table
from histobench.labels.agreement import ReaderAgreement
from histobench.labels.comparison import LabelComparison
from histobench.labels.cross_table import DetectionScores
from histobench.labels.disagreements import write_geojson
from histobench.labels.output import check_free, check_outside
from histobench.labels.overlap import LabelOverlap
from histobench.notes import by_weight
from histobench.progress import log
from histobench.report import count_tables
from histobench.report import label_charts as charts
from histobench.report import label_tables as tables
from histobench.report.label_crops import CROP_PX, galleries
from histobench.report.page import write_page

CROPS = 24
_GEOJSON = "disagreements"
_CELL_TABLES = ("pairs.csv", "intersection.csv", "union.csv", "cell-scores.csv")
_OUTPUTS = ("report.html", "result.json", "cases.csv", "curves.csv", "disagreements.csv", *_CELL_TABLES, _GEOJSON)


def check_report_folder(out: Path, sources: Sequence[Path], *, overwrite: bool) -> None:
    if out.exists() and not out.is_dir():
        raise InputError(f"--out takes a folder, and {out} is a file.")
    check_outside(out, sources)
    for name in _OUTPUTS:
        check_free(out / name, sources, overwrite=overwrite)


def _comparison(result: LabelComparison, out: Path, crops: int) -> None:
    write_table(out / "cases.csv", result.per_case)
    write_table(out / "disagreements.csv", result.disagreements)
    write_table(out / "pairs.csv", result.pairs)
    write_table(out / "intersection.csv", result.intersection)
    write_table(out / "union.csv", result.union)
    if result.cell_scores is not None:
        write_table(out / "cell-scores.csv", result.cell_scores)
    write_geojson(result, out / _GEOJSON)
    figures = [(charts.overlap(result), "The two sets. Areas are in proportion to the counts.")]
    if len(result.per_case) > 1:
        caption = "Bland-Altman plot: the mean difference, and 1.96 standard deviations either side."
        figures.append((charts.bland_altman(result), caption))
    figures.append((charts.by_radius(result), "Where the lines are flat, the choice of radius matters little."))
    if result.model_scores:
        caption = (
            "Each cell's highest score within the radius, or 0, with the median and quartiles. "
            "Scores on images that a model was trained on flatter the labels it was trained with."
        )
        figures.append((charts.group_scores(result), caption))
    pictures, notes = galleries(result, crops)
    cards = {"F1 between the sets": result.f1, "ICC(2,1) of counts": result.count_agreement["icc_2_1"]}
    if result.per_2_mm2:
        cards["ICC(2,1) per 2 mm²"] = result.per_2_mm2["icc_2_1"]
    write_page(
        out / "report.html",
        "labels.html",
        title="Two label sets compared",
        lines=tables.comparison_lines(result),
        verdict=[],
        cards=cards,
        figures=figures,
        sections=tables.comparison_sections(result) + count_tables.change_sections(result),
        details=[tables.of_frame(f"Each {result.unit}", result.per_case)],
        galleries=pictures,
        crop_px=CROP_PX,
        notes=by_weight([*result.notes, *count_tables.change_notes(result), *notes]),
    )


def _overlap(result: LabelOverlap, out: Path) -> None:
    write_table(out / "intersection.csv", result.intersection)
    write_table(out / "union.csv", result.union)
    write_page(
        out / "report.html",
        "labels.html",
        title=f"{len(result.sets)} label sets compared",
        lines=count_tables.overlap_lines(result),
        verdict=[],
        cards={"Share in every set": result.agreed_share},
        figures=[],
        sections=count_tables.overlap_sections(result) + count_tables.change_sections(result),
        details=[tables.of_frame(f"Each {result.unit}: {name}", pair.per_case) for name, pair in result.pairs.items()],
        galleries=[],
        notes=by_weight([*result.notes, *count_tables.change_notes(result)]),
    )


def _agreement(result: ReaderAgreement, out: Path) -> None:
    two, shown = len(result.pairs) == 1, tables.pairs_shown(result)
    many = len(shown) < len(result.pairs)
    which = "the pairs that agree least" if many else "each pair"
    kappa = {"Cohen's kappa": result.pairs[0].cohen_kappa} if two else {"Fleiss' kappa": result.fleiss_kappa}
    write_page(
        out / "report.html",
        "labels.html",
        title="Agreement between readers",
        lines=tables.agreement_lines(result),
        verdict=[],
        cards={**kappa, "Krippendorff's alpha": result.krippendorff_alpha},
        figures=[(charts.kappas(result, shown), f"Cohen's kappa of {which}, and the figures for all readers.")],
        sections=tables.agreement_sections(result),
        details=[tables.pairs_section("Every pair", result.pairs)] if many else [],
        galleries=[],
        notes=by_weight(result.notes),
    )


def _scores(result: DetectionScores, out: Path) -> None:
    for file, part in [("cases.csv", "per_case"), ("curves.csv", "curve")]:
        parts = {(s.detections, s.labels): getattr(s, part) for s in result.table if getattr(s, part) is not None}
        if parts:
            write_table(out / file, pd.concat(parts, names=["detections", "labels"]).reset_index(level=[0, 1]))
    named = list(zip(tables.pair_names(result), result.table, strict=True))
    first = result.table[0]
    cards = {"F1": first.f1, "Precision": first.precision, "Recall": first.recall, "AP": first.ap}
    write_page(
        out / "report.html",
        "labels.html",
        title="Detections scored",
        lines=tables.score_lines(result),
        verdict=tables.verdict(result),
        cards=cards if len(named) == 1 else {f"F1 of {name}": score.f1 for name, score in named},
        figures=charts.detection_curves(named),
        sections=tables.score_sections(result) + count_tables.change_sections(result),
        details=tables.score_case_sections(result),
        galleries=[],
        notes=by_weight([*result.notes, *count_tables.change_notes(result)]),
    )


def _clear(out: Path) -> None:
    """Remove an earlier report, so that none of its files passes as part of the new one."""
    earlier = [] if (out / _GEOJSON).is_symlink() else list((out / _GEOJSON).rglob("*.geojson"))
    for path in [*earlier, *(out / name for name in _OUTPUTS if name != _GEOJSON)]:
        path.unlink(missing_ok=True)


def write_label_report(
    result: LabelComparison | LabelOverlap | ReaderAgreement | DetectionScores,
    out: Path | str,
    *,
    crops: int | None = None,
    overwrite: bool = False,
) -> Path:
    """Write `report.html`, `result.json` and the result's tables into a folder, and return the page's path.

    Args:
        result: What `compare_labels`, `compare_label_sets`, `reader_agreement` or `score_detections` returned.
        out: The folder.
        crops: How many cells of each kind of dispute are shown, by default 24. It is for a comparison of two sets that
            were read with `images`.
        overwrite: Replace earlier output.

    Example:
        >>> write_label_report(reader_agreement([[1, 1], [1, 0], [0, 0]]), "agreement").name
        'report.html'
    """
    out = Path(out)
    check_report_folder(out, result.sources, overwrite=overwrite)
    if (out / "result.json").exists() and (out / "report.html").exists():
        _clear(out)
    if crops is not None and not (isinstance(result, LabelComparison) and (result.a.images["file"] != "").any()):
        log.warning("--crops has no effect: cells are shown when two sets are compared that were read with --images.")
    if isinstance(result, LabelComparison):
        _comparison(result, out, CROPS if crops is None else crops)
    elif isinstance(result, LabelOverlap):
        _overlap(result, out)
    elif isinstance(result, ReaderAgreement):
        _agreement(result, out)
    else:
        _scores(result, out)
    write_json(out / "result.json", result)
    return out / "report.html"
