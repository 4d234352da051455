"""The opening sentences of the pages on label sets, readers, detections and counts."""

from collections import Counter
from collections.abc import Sequence

import pandas as pd

from histobench.errors import counted
from histobench.labels.agreement import ReaderAgreement
from histobench.labels.comparison import LabelComparison
from histobench.labels.counting import CellCounts
from histobench.labels.cross_table import DetectionScores
from histobench.labels.overlap import LabelOverlap
from histobench.notes import Alert
from histobench.report.answers import Answer, against_chance, in_words, is_synthetic, joined, quoted
from histobench.report.count_tables import change_notes
from histobench.report.detection_answers import finding

_NO_TRUTH = "Agreement does not say which labels are right, and a cell that every set lacks is not seen."


def _on(images: int, cases: int, unit: str) -> str:
    return counted(images, "image") + f" of {counted(cases, unit)}" * (unit != "image")


def most_disputed(per_case: pd.DataFrame) -> pd.DataFrame:
    """Return the cases that have `disputed` cells, those with the most first."""
    cases = per_case.assign(disputed=per_case["only_a"] + per_case["only_b"])
    return cases[cases["disputed"] > 0].sort_values("disputed", ascending=False, kind="stable")


def _worst_cases(per_case: pd.DataFrame, unit: str) -> str:
    cases = most_disputed(per_case)
    if cases.empty or len(per_case) < 2:
        return ""
    worst, total = cases[: min(3, len(per_case) - 1)], counted(int(cases["disputed"].sum()), "disputed cell")
    names = f"{unit}{'s' * (len(worst) > 1)} {joined(worst['case'])}"
    return f" They differ most in {names}, with {worst['disputed'].sum():,} of the {total}."


def comparison_answer(result: LabelComparison, more_notes: Sequence[str] = ()) -> Answer:
    where = _on(result.images, len(result.per_case), result.unit)
    of_models = tuple(f"{scores.model}: " for scores in result.model_scores)  # these leave the opening figures alone
    notes = [str(note) if isinstance(note, Alert) and note.startswith(of_models) else note for note in result.notes]
    return Answer(
        f"The {result.label} labels of {quoted(result.a.name)} and {quoted(result.b.name)} were matched on {where}.",
        f"They share {counted(result.agreed, 'cell')}, with {result.only_a:,} only in the first and {result.only_b:,} "
        f"only in the second: F1 is {in_words(result.f1)}.{_worst_cases(result.per_case, result.unit)}",
        [*notes, *change_notes(result), *more_notes],
        is_synthetic(result.sources),
        _NO_TRUTH,
    )


def overlap_answer(result: LabelOverlap) -> Answer:
    pairs = list(result.pairs.values())
    least = min(pairs, key=lambda pair: 2 if pair.f1.value is None else pair.f1.value)
    where = _on(least.images, len(least.per_case), result.unit)
    lowest = f" The lowest F1, {least.f1:.3f}, is between {quoted(least.a.name)} and {quoted(least.b.name)}."
    lowest += _worst_cases(least.per_case, result.unit)
    return Answer(
        f"The {result.label} labels of {joined(map(quoted, result.sets.values()))} were matched on {where}.",
        f"Of the {counted(result.in_any, 'cell')} in any set, {result.in_all:,} are in every set: a share of "
        f"{in_words(result.agreed_share)}.{lowest * (least.f1.value != 1)}",
        [*result.notes, *change_notes(result)],
        is_synthetic(result.sources),
        _NO_TRUTH,
    )


def agreement_answer(result: ReaderAgreement) -> Answer:
    if len(result.pairs) == 1:
        name, figure = "Cohen's kappa", result.pairs[0].cohen_kappa
    elif result.fleiss_kappa.value is not None and result.fleiss_n == result.n:
        name, figure = "Fleiss' kappa", result.fleiss_kappa
    else:
        name, figure = "Krippendorff's alpha", result.krippendorff_alpha
    known = [pair for pair in result.pairs if pair.cohen_kappa.value is not None]
    lowest = ""
    if len({pair.cohen_kappa.value for pair in known}) > 1:
        least = min(known, key=lambda pair: float(pair.cohen_kappa))
        lowest = f" The lowest kappa of a pair, {least.cohen_kappa:.3f}, is that of {joined(least.readers)}."
    return Answer(
        f"The first votes of {joined(result.readers)} were compared on {counted(result.n, 'cell')} of "
        f"{quoted(result.name)}.",
        f"{name} is {in_words(figure)}{against_chance(figure, 0)}.{lowest}",
        result.notes,
        is_synthetic(result.sources),
        "Readers can agree and be wrong together. Kappa also falls when one class is rare.",
    )


def scored_on(result: DetectionScores) -> str:
    return _on(result.images, len(result.table[0].per_case), result.unit)


def score_answer(result: DetectionScores) -> Answer:
    models, truths = (
        joined(map(quoted, dict.fromkeys(getattr(score, side) for score in result.table)))
        for side in ("detections", "labels")
    )
    return Answer(
        f"The {result.label} detections of {models} were scored against {truths} on {scored_on(result)}.",
        finding(result),
        [*result.notes, *change_notes(result)],
        is_synthetic(result.sources),
        "The labels are taken as the truth. They flatter a model that was trained on these images or these labels.",
    )


def count_answer(result: CellCounts) -> Answer:
    unit = "case" if list(result.cases) != sorted(result.images) else "image"
    most = max(result.images, key=lambda name: result.images[name].count)
    total = f"The count is {result.count:,}"
    if len(result.images) > 1 and result.count:
        total += f" in all, and highest on {most}, with {result.images[most].count:,}"
    scores = sorted(Counter(case["score"] for case in result.cases.values() if case["score"]).items())
    each = joined((f"{score} for {counted(n, unit)}" for score, n in scores), limit=10)
    return Answer(
        f"The class {result.label} of {quoted(result.name)} was counted on "
        f"{_on(len(result.images), len(result.cases), unit)}.",
        f"{total}." + f" The score is {each}." * bool(scores),
        result.notes,
        is_synthetic(result.sources),
        "Areas include any glass, and the fullest area may lie outside the tumour.",
    )
