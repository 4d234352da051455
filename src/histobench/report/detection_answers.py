"""The opening sentences on detections: how good one model is, which model wins, and whether the labels decide that."""

from collections.abc import Mapping
from dataclasses import dataclass

from histobench.errors import counted
from histobench.labels.cross_table import DetectionScores, Difference
from histobench.labels.scoring import PairScore
from histobench.report.answers import Outcome, difference_sentence, in_words, joined, negated, outcome, p_words, quoted
from histobench.stats.intervals import MIN_GROUPS, Estimate, holm

Names = Mapping[str, str]
"""What to call each set of detections or labels."""


def full_names(result: DetectionScores) -> Names:
    return {name: quoted(name) for score in result.table for name in (score.detections, score.labels)}


def one_score(score: PairScore) -> str:
    false = counted(score.fp, "false positive")
    found = f"It found {score.tp:,} of {counted(score.tp + score.fn, 'labelled cell')}, with {false}"
    return f"{found}: F1 is {in_words(score.f1)}."


@dataclass(frozen=True)
class _Lead:
    """Under one label set, the F1 of the highest model minus that of the rival that is hardest to tell from it."""

    labels: str
    first: str
    rival: str
    gap: Estimate
    p: float | None

    @property
    def outcome(self) -> Outcome:
        return outcome(self.gap, self.p)


def _leads(result: DetectionScores) -> list[_Lead]:
    leads = []
    for winner in result.winners:
        first, each = winner.detections[0], []
        for pair in result.differences:
            if pair.labels == [winner.labels] and first in pair.detections:
                (rival,) = set(pair.detections) - {first}
                gap = pair.f1_difference if pair.detections[0] == first else negated(pair.f1_difference)
                each.append(_Lead(winner.labels, first, rival, gap, pair.f1_p_value))
        leads.append(max(each, key=lambda lead: (lead.outcome != Outcome.HIGHER, lead.p or 0)))
    return leads


def _surest(differences: list[Difference]) -> tuple[Difference, float | None, str]:
    """Return the difference with the lowest p-value, that value corrected for their number, and what to call it."""
    tested = [one for one in differences if one.f1_p_value is not None]
    if not tested:
        return differences[0], None, "p"
    corrected = holm([one.f1_p_value or 0.0 for one in tested])
    at = min(range(len(tested)), key=lambda index: tested[index].f1_p_value or 0.0)
    return tested[at], float(corrected[at]), "Holm-corrected p" if len(tested) > 1 else "p"


def _one_model(result: DetectionScores, names: Names) -> str:
    pair, p, p_name = _surest(result.differences)
    f1 = {score.labels: score.f1 for score in result.table}
    first, second = (f"{f1[name]:.3f} against {names[name]}" for name in pair.labels)
    gap = pair.f1_difference if float(pair.f1_difference) >= 0 else negated(pair.f1_difference)
    endings = {
        Outcome.HIGHER: f"The labels change it by {in_words(gap, p, p_name=p_name)}.",
        Outcome.NOT_TOLD_APART: f"These were not told apart: the difference is {in_words(gap, p, p_name=p_name)}.",
    }
    untested = f"The difference cannot be tested with fewer than {MIN_GROUPS} {result.unit}s."
    ending = endings.get(outcome(gap, p), untested if gap.value is not None else "")
    return f"F1 is {first}, and {second}. {ending}".strip()


def _who_wins(result: DetectionScores, leads: list[_Lead], names: Names) -> str:
    def ahead(lead: _Lead) -> str:
        return f"{names[lead.first]} is ahead under {names[lead.labels]}, by {in_words(lead.gap, lead.p)}"

    clear = [lead for lead in leads if lead.outcome == Outcome.HIGHER]
    if len(winners := {lead.first: lead for lead in clear}) > 1:
        return f"The winner changes with the labels: {', and '.join(map(ahead, winners.values()))}."
    if len(clear) == len(leads):
        least = min(clear, key=lambda lead: float(lead.gap))
        return (
            f"{names[least.first]} has the highest F1 under every label set. Its smallest lead, under "
            f"{names[least.labels]}, is {in_words(least.gap, least.p)}."
        )
    if clear:
        others = joined(names[lead.labels] for lead in leads if lead not in clear)
        return f"{ahead(clear[0])}, but under {others} no model was shown to be best."
    if all(lead.outcome == Outcome.UNTESTED for lead in leads):
        return f"Which model is best cannot be tested with fewer than {MIN_GROUPS} {result.unit}s."
    most = max(leads, key=lambda lead: lead.gap.value or 0)
    return (
        f"No model was shown to be best under any label set: the largest lead, that of {names[most.first]} under "
        f"{names[most.labels]}, is {in_words(most.gap, most.p)}."
    )


def label_effect(result: DetectionScores, names: Names) -> str:
    """Say whether the choice of labels changes the comparison of the models, for at least two of each.

    The winner is said to change only if two models each have a tested lead under some label set.
    """
    if len({lead.first for lead in _leads(result) if lead.outcome == Outcome.HIGHER}) > 1:
        return "The choice of label set changes which model wins."
    square, p, p_name = _surest([one for one in result.differences if len(one.detections) == len(one.labels)])
    gap = square.f1_difference if float(square.f1_difference) >= 0 else negated(square.f1_difference)
    differs = "The order of the models differs between the label sets, but that"
    if p is None:
        return f"{differs if result.winner_changes else 'Whether the choice of label set matters'} cannot be tested."
    if outcome(gap, p) == Outcome.HIGHER:
        models, size = joined(names[name] for name in square.detections), in_words(gap, p, p_name=p_name)
        return f"The labels change the gap between {models} by {size}, but were not shown to change the winner."
    if result.winner_changes:
        return f"{differs} may be chance ({p_words(p, p_name)})."
    return f"The labels were not shown to change the gap between the models ({p_words(p, p_name)})."


def finding(result: DetectionScores) -> str:
    """Return the result of scoring one or several models against one or several label sets."""
    names, leads = full_names(result), _leads(result)
    if len(result.table) == 1:
        return one_score(result.table[0])
    if not leads:
        return _one_model(result, names)
    if len(leads) > 1:
        winners = {lead.first for lead in leads if lead.outcome == Outcome.HIGHER}
        said = len(winners) > 1 or all(lead.outcome == Outcome.UNTESTED for lead in leads)
        return _who_wins(result, leads, names) + ("" if said else f" {label_effect(result, names)}")
    (lead,) = leads
    first = next(score for score in result.table if score.detections == lead.first)
    highest = f"Of {len(result.table)} models, {names[lead.first]} has the highest F1, {first.f1:.3f}. "
    versus = difference_sentence(names[lead.first], names[lead.rival], "F1", lead.gap, lead.p, unit=result.unit)
    return highest * (len(result.table) > 2) + versus
