"""The report folders of `labels compare`, `labels agreement` and `detect score`, and the page of `labels count`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from histobench.errors import InputError, counted, listing
from histobench.files.documents import write_json
from histobench.files.tables import write_table
from histobench.labels.agreement import ReaderAgreement
from histobench.labels.comparison import LabelComparison
from histobench.labels.counting import CellCounts
from histobench.labels.cross_table import DetectionScores
from histobench.labels.disagreements import write_geojson
from histobench.labels.mitotic_score import ScoreChanges
from histobench.labels.model import filters_of
from histobench.labels.output import check_free, check_outside
from histobench.labels.overlap import LabelOverlap
from histobench.progress import log
from histobench.report import count_tables
from histobench.report import label_answers as answers
from histobench.report import label_charts as charts
from histobench.report import label_tables as tables
from histobench.report.answers import joined
from histobench.report.charts import interval_chart
from histobench.report.label_crops import CROP_PX, galleries
from histobench.report.page import write_page

CROPS = 24
_WORST_SHOWN = 5
_PAGE = "report.html"
_GEOJSON = "disagreements"
_CELL_TABLES = ("pairs.csv", "intersection.csv", "union.csv", "cell-scores.csv")
_OUTPUTS = (_PAGE, "result.json", "cases.csv", "curves.csv", "disagreements.csv", *_CELL_TABLES, _GEOJSON)


def check_report_folder(out: Path, sources: Sequence[Path], *, overwrite: bool) -> None:
    if out.exists() and not out.is_dir():
        raise InputError(f"--out takes a folder, and {out} is a file.")
    check_outside(out, sources)
    for name in _OUTPUTS:
        check_free(out / name, sources, overwrite=overwrite)


def filter_facts(filters: Sequence[str]) -> dict[str, str]:
    return {"Filters": "\n".join(filters) or "none"}


def protocol_facts(result: DetectionScores) -> dict[str, object]:
    """What a page states of how detections were scored."""
    protocol, cuts = result.protocol, {score.detections: score.threshold for score in result.table}
    thresholds = [
        f"{name}: " * (len(cuts) > 1) + f"scores above {cut}" for name, cut in cuts.items() if cut is not None
    ]
    return {
        "A hit": f"within {protocol.radius}, by the rule {protocol.rule}",
        "Detections that count": "\n".join(thresholds),
        "Suppression": protocol.nms and f"within {protocol.nms}",
        "95% intervals": f"over {result.unit}s",
    }


def _change_card(changes: ScoreChanges | None, unit: str) -> dict[str, tuple[str, str]]:
    return {"Mitotic score differs": (f"{changes.changed:,}", f"of {counted(changes.n, unit)}")} if changes else {}


def _write(page: Path, **parts: Any) -> None:
    """Write a page. `sections` and the folded `details` are tables, and `files` are those that go with it."""
    empty: dict[str, Any] = dict.fromkeys(("charts", "sections", "details", "galleries", "files", "letters"), ())
    empty |= {"cards": {}, "counts": {}}
    write_page(page, "labels.html", figure_files=page.name == _PAGE, crop_px=CROP_PX, **empty | parts)


def _comparison(result: LabelComparison, out: Path, crops: int) -> None:
    write_table(out / "cases.csv", result.per_case)
    write_table(out / "disagreements.csv", result.disagreements)
    write_table(out / "pairs.csv", result.pairs)
    write_table(out / "intersection.csv", result.intersection)
    write_table(out / "union.csv", result.union)
    if result.cell_scores is not None:
        write_table(out / "cell-scores.csv", result.cell_scores)
    write_geojson(result, out / _GEOJSON)
    pictures, notes = galleries(result, crops)
    names, unit = tables.sides(result, in_full=True), result.unit
    cards = {"F1 between the sets": result.f1, "ICC(2,1) of counts": result.count_agreement["icc_2_1"]}
    if result.per_2_mm2:
        cards["ICC(2,1) per 2 mm²"] = result.per_2_mm2["icc_2_1"]
    most = answers.most_disputed(result.per_case)[["case", "disputed", "only_a", "only_b", "agreed", "f1"]]
    worst = tables.with_names(tables.of_frame(f"The {unit}s with most disputed cells", most[:_WORST_SHOWN]), names)
    _write(
        out / _PAGE,
        title=" and ".join(names),
        kind="Label sets compared",
        answer=answers.comparison_answer(result, notes),
        facts={
            "Matched": f"one to one, within {result.radius}",
            "95% intervals": f"over {unit}s",
            **filter_facts(filters_of([result.a, result.b])),
        },
        cards=cards,
        counts=_change_card(result.mitotic_score, unit),
        charts=[
            charts.overlap(result),
            charts.by_value(result, "f1", "F1"),
            charts.bland_altman(result),
            charts.by_radius(result),
            *charts.group_scores(result),
        ],
        sections=[
            *[worst] * (len(result.per_case) > 1 and len(most) > 0),
            *tables.comparison_sections(result, in_full=True),
            *count_tables.change_sections(result, in_full=True),
        ],
        details=[tables.with_names(tables.of_frame(f"Each {unit}", result.per_case), names)],
        galleries=pictures,
        files=["disagreements.csv", "cases.csv"],
        letters=names,
    )


def _overlap(result: LabelOverlap, out: Path) -> None:
    write_table(out / "intersection.csv", result.intersection)
    write_table(out / "union.csv", result.union)
    pairs = {count_tables.spelt_out(result, letters): pair for letters, pair in result.pairs.items()}
    sets = {labels.name: labels for pair in pairs.values() for labels in (pair.a, pair.b)}
    f1 = {name: pair.f1 for name, pair in pairs.items()}
    _write(
        out / _PAGE,
        title=joined(result.sets.values()),
        kind="Label sets compared",
        answer=answers.overlap_answer(result),
        facts={
            "Matched": f"one to one, within {result.radius}",
            "95% intervals": f"over {result.unit}s",
            **filter_facts(filters_of(list(sets.values()))),
        },
        cards={"Share in every set": result.agreed_share},
        counts={"In any set": (f"{result.in_any:,}", "cells"), "In every set": (f"{result.in_all:,}", "cells")},
        charts=[
            interval_chart("f1", "F1 between each two sets, with 95% intervals.", f1, "F1"),
            charts.by_value(result, "agreed_share", "Share in every set"),
        ],
        sections=count_tables.overlap_sections(result, in_full=True)
        + count_tables.change_sections(result, in_full=True),
        details=[
            tables.with_names(
                tables.of_frame(f"Each {result.unit}: {name}", pair.per_case), tables.sides(pair, in_full=True)
            )
            for name, pair in pairs.items()
        ],
        files=["union.csv"],
        letters=list(result.sets.values()),
    )


def _agreement(result: ReaderAgreement, out: Path) -> None:
    two, shown = len(result.pairs) == 1, tables.pairs_shown(result)
    kappa = {"Cohen's kappa": result.pairs[0].cohen_kappa} if two else {"Fleiss' kappa": result.fleiss_kappa}
    _write(
        out / _PAGE,
        title=result.name,
        kind="Agreement between readers",
        answer=answers.agreement_answer(result),
        facts={
            "Classes": listing(result.classes, 20),
            "95% intervals": f"over {result.unit}s",
            **filter_facts(result.filters),
        },
        cards={**kappa, "Krippendorff's alpha": result.krippendorff_alpha},
        charts=[charts.kappas(result, shown), charts.by_value(result, "krippendorff_alpha", "Krippendorff's alpha")],
        sections=tables.agreement_sections(result),
        details=[tables.pairs_section("Every pair", result.pairs)] if len(shown) < len(result.pairs) else [],
    )


def _scores(result: DetectionScores, out: Path) -> None:
    for file, part in [("cases.csv", "per_case"), ("curves.csv", "curve")]:
        parts = {(s.detections, s.labels): getattr(s, part) for s in result.table if getattr(s, part) is not None}
        if parts:
            write_table(out / file, pd.concat(parts, names=["detections", "labels"]).reset_index(level=[0, 1]))
    named, first = tables.named_scores(result, in_full=True), result.table[0]
    cards = {"F1": first.f1, "Precision": first.precision, "Recall": first.recall, "AP": first.ap}
    _write(
        out / _PAGE,
        title=joined(dict.fromkeys(score.detections for score in result.table)),
        kind="Detections scored",
        answer=answers.score_answer(result),
        facts=protocol_facts(result) | filter_facts(result.filters),
        cards=cards if len(named) == 1 else {},
        counts=_change_card(first.mitotic_score, result.unit) if len(named) == 1 else {},
        charts=[
            charts.f1_scores(named, result.unit) or charts.by_value(result, "f1", "F1"),
            *charts.detection_curves(named),
        ],
        sections=tables.score_sections(result, in_full=True) + count_tables.change_sections(result, in_full=True),
        details=tables.score_case_sections(result, in_full=True),
        files=["cases.csv"],
    )


def write_count_page(result: CellCounts, page: Path, table: Path) -> None:
    """Write the page of some counts. `table` is their CSV file, in the same folder."""
    scored = any(image.score for image in result.images.values())
    titled = zip(count_tables.count_sections(result), ("Each image", "Each case"), strict=False)
    _write(
        page,
        title=result.name,
        kind="Counts",
        answer=answers.count_answer(result),
        facts={"Score": str(result.grading) if scored else None, **filter_facts(result.filters)},
        counts={"Cells": (f"{result.count:,}", result.label), "Images": (f"{len(result.images):,}", "")},
        charts=[charts.counts(result)],
        sections=[replace(section, title=title) for section, title in titled],
        files=[table.name],
    )


def _clear(out: Path) -> None:
    """Remove an earlier report, so that none of its files passes as part of the new one."""
    earlier = [] if (out / _GEOJSON).is_symlink() else list((out / _GEOJSON).rglob("*.geojson"))
    for path in [*earlier, *(out / name for name in _OUTPUTS if name != _GEOJSON)]:
        path.unlink(missing_ok=True)


def write_label_report(
    result: LabelComparison | LabelOverlap | ReaderAgreement | DetectionScores | CellCounts,
    out: Path | str,
    *,
    crops: int | None = None,
    overwrite: bool = False,
) -> Path:
    """Write `report.html`, `result.json`, the result's tables and `figures/` into a folder. Return the page's path.

    Args:
        result: What `compare_labels`, `compare_label_sets`, `reader_agreement`, `score_detections` or `count_cells`
            returned.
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
    if isinstance(result, CellCounts):
        check_free(out / "counts.csv", result.sources, overwrite=overwrite)
    if (out / "result.json").exists() and (out / _PAGE).exists():
        _clear(out)
    if crops is not None and not (isinstance(result, LabelComparison) and (result.a.images["file"] != "").any()):
        log.warning("--crops has no effect: cells are shown when two sets are compared that were read with --images.")
    if isinstance(result, LabelComparison):
        _comparison(result, out, CROPS if crops is None else crops)
    elif isinstance(result, LabelOverlap):
        _overlap(result, out)
    elif isinstance(result, ReaderAgreement):
        _agreement(result, out)
    elif isinstance(result, CellCounts):
        write_table(out / "counts.csv", result.table)
        write_count_page(result, out / _PAGE, out / "counts.csv")
    else:
        _scores(result, out)
    write_json(out / "result.json", result)
    return out / _PAGE
