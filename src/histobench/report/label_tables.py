"""The results of label work as sentences and tables, the same in the terminal and in the reports.

The terminal has no room for the names of files, and calls them A, B, D1 or L1. A page asks for them `in_full`.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from histobench.errors import counted, listing, value_text
from histobench.labels.agreement import PairAgreement, ReaderAgreement
from histobench.labels.comparison import LabelComparison
from histobench.labels.cross_table import DetectionScores, Difference
from histobench.labels.scoring import PairScore
from histobench.labels.summary import LabelSummary
from histobench.report.detection_answers import Names, full_names, label_effect
from histobench.report.table_formats import TextTable
from histobench.results import Divisible
from histobench.stats.intervals import Estimate, p_text

_COUNT_FIGURES = {
    "icc_2_1": "ICC(2,1) of the counts: absolute agreement",
    "icc_3_1": "ICC(3,1): consistency",
    "icc_1_1": "ICC(1,1): one-way",
    "mean_difference": "Mean difference of the counts, A minus B",
    "lower_limit": "Lower limit of agreement",
    "upper_limit": "Upper limit of agreement",
}
_HEADINGS = {"a": "A", "b": "B", "only_a": "Only A", "only_b": "Only B", "tp": "TP", "fp": "FP", "fn": "FN"} | {
    "area_mm2": "Area (mm²)"
}
_HEADINGS |= {"n": "Cells", "fleiss_kappa": "Fleiss' kappa", "krippendorff_alpha": "Krippendorff's alpha", "ap": "AP"}
_HEADINGS |= {"mean_f1": "Mean F1 of the classes"}
_COUNTED = ("Threshold", "TP", "FP", "FN", "Precision", "Recall", "F1")
MAX_PAIRS_SHOWN = 10


def _text(value: object) -> str:
    return f"undefined: {value.reason}" if isinstance(value, Estimate) and value.value is None else value_text(value)


def section(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> TextTable:
    """Return a table whose values are formatted as text."""
    return TextTable(title, list(header), [[_text(value) for value in row] for row in rows])


def _heading(key: str) -> str:
    if key.startswith("f1 of "):  # names of files follow
        return "F" + key[1:]
    return _HEADINGS.get(key, key.replace("_", " ").capitalize())


def of_frame(title: str, frame: pd.DataFrame) -> TextTable:
    """Return a DataFrame as a table of text, with readable headings."""
    return section(title, [*map(_heading, frame.columns)], frame.itertuples(index=False))


def by_sections(result: Divisible) -> list[TextTable]:
    """Return a table with a row for each value of the column of `--by`, if there is one."""
    rows = {name: one.stratum_row for name, one in result.by.items()}
    if result.by_column is None or not rows:
        return []
    header = [result.by_column, *map(_heading, next(iter(rows.values())))]
    shown = [[name, *map(value_text, row.values())] for name, row in rows.items()]
    return [TextTable(f"By {result.by_column}", header, shown)]


def sides(result: LabelComparison, *, in_full: bool) -> tuple[str, str]:
    return (result.a.name, result.b.name) if in_full else ("A", "B")


def group_name(text: str, names: tuple[str, str]) -> str:
    """Put the sets' names into a heading or a group such as "Only A" or "hard-negative in B"."""
    return re.sub(r"(^|^[Oo]nly | in )([AB])$", lambda found: found[1] + names[found[2] == "B"], text)


def with_names(table: TextTable, names: tuple[str, str], *, keep_first: bool = False) -> TextTable:
    """Put the sets' names into a table's headings. `keep_first` is for a first heading that the user chose."""
    header = [name if keep_first and not at else group_name(name, names) for at, name in enumerate(table.header)]
    return replace(table, header=header)


def summary_sections(summary: LabelSummary) -> list[TextTable]:
    ranges = {"Scores": summary.score_range, "Micrometres per pixel": summary.mpp_range}
    facts = [
        ("Images", summary.images),
        ("Images without points", summary.images_without_points),
        ("Cases", summary.cases or "unknown"),
        *((name, f"{span[0]:g} to {span[1]:g}") for name, span in ranges.items() if span),
    ]
    sections = [
        section("", ["Format", str(summary.format)], facts),
        section("", ["Class", "Points"], summary.counts.items()),
        section("", ["Reader", "Votes"], summary.votes.items()),
    ]
    return [table for table in sections if table.rows]


def _intervals(unit: str) -> str:
    return f"Brackets hold 95% intervals over {unit}s."


def comparison_lines(result: LabelComparison) -> list[str]:
    return [
        f"A: {result.a.name}",
        f"B: {result.b.name}",
        f"Class {result.label} on {counted(len(result.a.images), 'image')}, matched one to one within "
        f"{result.radius}. {_intervals(result.unit)}",
    ]


def comparison_sections(result: LabelComparison, *, in_full: bool = False) -> list[TextTable]:
    a, b = names = sides(result, in_full=in_full)
    titles = {key: title.replace("A minus B", f"{a} minus {b}") for key, title in _COUNT_FIGURES.items()}
    counts: list[tuple[str, int]] = [("Agreed", result.agreed)]
    for side, other, n, calls in [
        (a, b, result.only_a, result.only_a_in_b),
        (b, a, result.only_b, result.only_b_in_a),
    ]:
        counts += [
            (f"Only {side}", n),
            *((f"Only {side}: {call} in {other}", k) for call, k in calls.items()),
        ]
    figures = [
        ("F1 between the sets", result.f1),
        ("Agreed, of the cells in either set", result.agreed_share),
    ]
    if len(result.per_case) > 1:
        figures += [(title, result.count_agreement[name]) for name, title in titles.items()]
    radii = result.by_radius.columns[0]
    by_radius = result.by_radius.assign(**{radii: result.by_radius[radii].map("{:g}".format)})
    sections = [
        section("Cells", ["Group", "Cells"], counts),
        section(f"Agreement, with counts per {result.unit}", ["Figure", "Value"], figures),
        with_names(of_frame("Other radii", by_radius), names),
    ]
    if result.per_2_mm2 and len(result.per_case) > 1:
        per_area = [(title, result.per_2_mm2[name]) for name, title in titles.items()]
        sections.insert(2, section(f"With each {result.unit}'s counts per 2 mm²", ["Figure", "Value"], per_area))
    if result.model_scores:
        scores = pd.DataFrame([g.to_dict() | {"group": group_name(g.group, names)} for g in result.model_scores])
        sections.append(of_frame("Model scores of each group's cells (undetected: 0)", scores))
    return sections + [with_names(table, names, keep_first=True) for table in by_sections(result)]


def agreement_lines(result: ReaderAgreement) -> list[str]:
    return [f"First votes of {listing(result.readers, 10)} in {result.name}. {_intervals(result.unit)}"]


def pairs_shown(result: ReaderAgreement) -> list[PairAgreement]:
    """Every pair of readers or, of many, those of the lowest kappa."""
    if len(result.pairs) <= MAX_PAIRS_SHOWN:
        return result.pairs
    by_kappa = sorted(result.pairs, key=lambda p: np.inf if p.cohen_kappa.value is None else p.cohen_kappa.value)
    return by_kappa[:MAX_PAIRS_SHOWN]


def pairs_section(title: str, pairs: list[PairAgreement]) -> TextTable:
    rows = [(" and ".join(p.readers), p.n, p.observed_agreement, p.cohen_kappa) for p in pairs]
    return section(title, ["Readers", "Cells", "Same vote", "Cohen's kappa"], rows)


def _each_reader(result: ReaderAgreement) -> TextTable:
    kappas: dict[str, list[float]] = {name: [] for name in result.readers}
    for pair in result.pairs:
        for name in pair.readers:
            kappas[name] += [] if pair.cohen_kappa.value is None else [pair.cohen_kappa.value]
    rows = [
        (name, len(own), *(np.quantile(own, [0.5, 0, 1]).tolist() if own else [None] * 3))
        for name, own in kappas.items()
    ]
    return section("Each reader's kappa with the others", ["Reader", "Others", "Median", "Lowest", "Highest"], rows)


def agreement_sections(result: ReaderAgreement) -> list[TextTable]:
    """Return the tables of the readers' agreement.

    With few readers, every pair and its confusion matrix. With many, a row for each reader and the worst pairs.
    """
    overall = [
        ("Fleiss' kappa", result.fleiss_n, result.fleiss_kappa),
        ("Krippendorff's alpha", result.n, result.krippendorff_alpha),
    ]
    first, shown = section("All readers", ["Figure", "Cells", "Value"], overall), pairs_shown(result)
    if len(shown) == len(result.pairs):
        confusions = [_confusion_section(pair, result.classes) for pair in shown]
        return [first, pairs_section("Pairs", shown), *confusions, *by_sections(result)]
    title = f"The {len(shown)} of {len(result.pairs):,} pairs that agree least (--json and --out give all)"
    return [first, _each_reader(result), pairs_section(title, shown), *by_sections(result)]


def _confusion_section(pair: PairAgreement, classes: list[str]) -> TextTable:
    rows = [
        (name, *row, pair.positive_agreement[name], pair.agreed_share[name])
        for name, row in zip(classes, pair.confusion, strict=True)
    ]
    title = f"{pair.readers[0]} (rows) and {pair.readers[1]} (columns)"
    return section(title, ["Class", *classes, "Positive agreement", "Both, of either"], rows)


def set_names(result: DetectionScores, *, in_full: bool = False) -> Names:
    """D1, D2... for the detections and L1, L2... for the labels, or else their own names."""
    if in_full:
        return full_names(result)
    models = dict.fromkeys(score.detections for score in result.table)
    truths = dict.fromkeys(score.labels for score in result.table)
    return {name: f"{mark}{n}" for mark, names in [("D", models), ("L", truths)] for n, name in enumerate(names, 1)}


def named_scores(result: DetectionScores, *, in_full: bool = False) -> dict[str, PairScore]:
    """Return the score of each pair of detections and labels, by a name such as "D1 on L2"."""
    names = set_names(result, in_full=in_full)
    return {f"{names[score.detections]} on {names[score.labels]}": score for score in result.table}


def score_lines(result: DetectionScores) -> list[str]:
    protocol, cuts = result.protocol, {score.detections: score.threshold for score in result.table}
    nms = f", after suppression at {protocol.nms}" if protocol.nms else ""
    return [
        *(
            f"{short}: {name}" + ("" if cuts.get(name) is None else f", scores above {cuts[name]}")
            for name, short in set_names(result).items()
        ),
        f"Class {result.label} on {counted(result.images, 'image')}, by the rule {protocol.rule} within "
        f"{protocol.radius}{nms}. {_intervals(result.unit)}",
    ]


def verdict(result: DetectionScores) -> list[str]:
    """Return sentences on which model has the highest F1 under each label set."""
    short = set_names(result)
    lines = []
    for winner in result.winners:
        lead = "is above 0 in each paired interval" if winner.clear else "is not shown by an interval"
        names = " and ".join(short[name] for name in winner.detections)
        lines.append(f"Highest F1 under {short[winner.labels]}: {names}. The lead {lead}.")
    if len(result.winners) > 1:
        lines.append(label_effect(result, short))
    return lines


def _difference_row(difference: Difference, short: Names) -> list[object]:
    models, truths = ([short[name] for name in names] for names in (difference.detections, difference.labels))
    if len(models) == len(truths):
        name = f"({' - '.join(models)}) on {truths[0]}, minus the same on {truths[1]}"
    else:
        varied, fixed = (models, f"on {truths[0]}") if len(models) > 1 else (truths, f"for {models[0]}")
        name = f"{' - '.join(varied)}, {fixed}"
    return [name, difference.f1_difference, p_text(difference.f1_p_value), difference.ap_difference]


def _all_thresholds(named: list[tuple[str, PairScore]]) -> list[TextTable]:
    ranked = [(name, score) for name, score in named if score.curve is not None]
    header = ["", "AP", "FROC: mean sensitivity at 0 to 8 FP an image"]
    header += ["AP at IoU 0.5"] * any(score.midog_ap for _, score in ranked)
    areas = [[name, score.ap, score.froc, score.midog_ap][: len(header)] for name, score in ranked]
    figures = ("tp", "fp", "fn", "precision", "recall", "f1")
    best = [[n, f"{s.best['threshold']}", *(s.best[key] for key in figures)] for n, s in ranked if s.best]
    return [
        section("Over all thresholds", header, areas),
        section(
            "Best threshold, tuned on this data: its F1 is optimistic for other data",
            ["", "Threshold", "TP", "FP", "FN", "Precision", "Recall", "F1"],
            best,
        ),
    ]


def _cross_section(result: DetectionScores, short: Names) -> TextTable:
    truths = list(dict.fromkeys(score.labels for score in result.table))
    by_model = [result.table[start : start + len(truths)] for start in range(0, len(result.table), len(truths))]
    rows = [
        [f"{figure.capitalize()} of {short[row[0].detections]}", *(getattr(score, figure) for score in row)]
        for figure in ("f1", "precision", "recall")
        for row in by_model
    ]
    return section("Cross table", ["", *(short[name] for name in truths)], rows)


def _counted_rows(parts: Mapping[str, DetectionScores]) -> list[tuple[object, ...]]:
    return [(name, s.table[0].threshold, s.tp, s.fp, s.fn, s.precision, s.recall, s.f1) for name, s in parts.items()]


def parts_section(part: str, scores: Mapping[str, DetectionScores]) -> TextTable:
    """Return a row for each class, fold or other `part`."""
    return section(f"Each {part}", [part.capitalize(), *_COUNTED], _counted_rows(scores))


def score_sections(result: DetectionScores, *, in_full: bool = False) -> list[TextTable]:
    short, named = set_names(result, in_full=in_full), list(named_scores(result, in_full=in_full).items())
    pooled = [(name, s.tp, s.fp, s.fn, s.precision, s.recall, s.f1) for name, s in named]
    differences = [_difference_row(difference, short) for difference in result.differences]
    sections = [
        *([_cross_section(result, short)] if differences else []),
        section("Pooled over the images", ["", "TP", "FP", "FN", "Precision", "Recall", "F1"], pooled),
        section(f"Each class (mean F1 {result.mean_f1})", ["Class", *_COUNTED], _counted_rows(result.per_class)),
        section("Paired differences, not corrected for their number", ["", "F1", "p of F1", "AP"], differences),
        *_all_thresholds(named),
        *by_sections(result),
    ]
    return [table for table in sections if table.rows]


def score_case_sections(result: DetectionScores, *, in_full: bool = False) -> list[TextTable]:
    named = named_scores(result, in_full=in_full).items()
    return [of_frame(f"Each {result.unit}: {name}", score.per_case) for name, score in named]
