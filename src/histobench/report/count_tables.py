"""Counts, mitotic scores and their changes, as sentences and tables."""

from collections.abc import Iterable, Mapping
from functools import partial

from histobench.errors import counted
from histobench.labels.comparison import LabelComparison
from histobench.labels.counting import CellCounts
from histobench.labels.cross_table import DetectionScores
from histobench.labels.mitotic_score import ScoreChanges
from histobench.labels.model import MITOSIS
from histobench.labels.overlap import LabelOverlap
from histobench.notes import Remark
from histobench.report.label_tables import by_sections, section, set_names, sides
from histobench.report.table_formats import TextTable

Compared = LabelComparison | LabelOverlap | DetectionScores


def count_lines(result: CellCounts, *, in_regions: bool) -> list[str]:
    where = "inside the outlines of" if in_regions else "on"
    scored = any(image.score for image in result.images.values())
    return [
        f"Class {result.label} in {result.name}: {result.count:,} {where} {counted(len(result.images), 'image')}. "
        "Areas include any glass.",
        *[f"Scores are {result.grading}."] * scored,
    ]


def count_sections(result: CellCounts) -> list[TextTable]:
    def shown(value: object) -> object:
        return "-" if value is None else value

    rows = [
        (name, *map(shown, (i.count, i.area_mm2, i.density_per_mm2, i.hot_spot and i.hot_spot.count, i.score)))
        for name, i in result.images.items()
    ]
    header = ["Image", "Count", "Area (mm²)", "Per mm²", f"Fullest {result.grading.area_mm2:g} mm²", "Score"]
    sections = [section("", header, rows)]
    if len(result.cases) < len(result.images):
        cases = [(name, case["count"], shown(case["score"])) for name, case in result.cases.items()]
        sections.append(section("", ["Case", "Count", "Highest score"], cases))
    return sections


def overlap_lines(result: LabelOverlap) -> list[str]:
    return [
        *(f"{letter}: {name}" for letter, name in result.sets.items()),
        f"Class {result.label}, matched one to one within {result.radius}. "
        f"Brackets hold 95% intervals over {result.unit}s.",
    ]


def spelt_out(result: LabelOverlap, letters: str) -> str:
    """Turn "A+C" into the names of those sets."""
    return " + ".join(result.sets[letter] for letter in letters.split("+"))


def overlap_sections(result: LabelOverlap, *, in_full: bool = False) -> list[TextTable]:
    shown = partial(spelt_out, result) if in_full else str
    groups = [(shown(letters), n) for letters, n in result.groups.items()]
    totals = [("In any set", result.in_any), ("Share in every set", result.agreed_share)]
    pairs = [
        (shown(name), pair.agreed, pair.only_a, pair.only_b, pair.f1, pair.count_agreement["icc_2_1"])
        + ((pair.per_2_mm2["icc_2_1"],) if pair.per_2_mm2 else ())
        for name, pair in result.pairs.items()
    ]
    header = ["Sets", "Agreed", "Only first", "Only second", "F1", "ICC(2,1) of counts", "Per 2 mm²"]
    header = header[: len(pairs[0])]
    return [
        section("Cells", ["In just these sets", "Cells"], [*groups, *totals]),
        section("Each two sets", header, pairs),
        *by_sections(result),
    ]


def _changes_in(result: Compared, in_full: bool = False) -> Mapping[tuple[str, str], ScoreChanges]:
    """Return the changes in mitotic score for each pair of sets, keyed by the two sets' names."""
    if isinstance(result, LabelComparison):
        found = {sides(result, in_full=in_full): result.mitotic_score}
    elif isinstance(result, LabelOverlap):
        found = {
            sides(pair, in_full=True) if in_full else (name[0], name[-1]): pair.mitotic_score
            for name, pair in result.pairs.items()
        }
    else:
        short = set_names(result, in_full=in_full)
        found = {(short[pair.labels], short[pair.detections]): pair.mitotic_score for pair in result.table}
    return {names: changes for names, changes in found.items() if changes}


def change_sections(result: Compared, *, in_full: bool = False) -> list[TextTable]:
    """How the mitotic score changes between each two sets, and the cases that differ most."""
    if not (found := _changes_in(result, in_full)):
        return []
    rows = [
        (f"{a} to {b}", f"{c.changed:,} of {c.n:,}", c.higher, c.lower, c.changed_share, c.weighted_kappa)
        for (a, b), c in found.items()
    ]
    most = [
        (f"{a} to {b}", case.case, f"{case.count_a:,} to {case.count_b:,}", f"{case.score_a} to {case.score_b}")
        for (a, b), changes in found.items()
        for case in changes.differ_most.itertuples()
    ]
    title = f"Mitotic score of each {result.unit}, {next(iter(found.values())).grading}"
    sections = [
        section(title, ["", "Changed", "Higher", "Lower", "Share changed", "Weighted kappa"], rows),
        section(f"The {result.unit}s that differ most", ["", result.unit.capitalize(), "Count", "Score"], most),
    ]
    return [table for table in sections if table.rows]


def change_notes(result: Compared) -> Iterable[str]:
    """Return the notes that go with `change_sections`, or a note on why there are no such tables."""
    if found := _changes_in(result):
        return next(iter(found.values())).notes
    return [Remark("To see whether the mitotic score changes, give every image's mpp.")] * (result.label == MITOSIS)
