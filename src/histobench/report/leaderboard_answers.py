"""The sentences that open a leaderboard's page, and each dataset's part of it."""

from collections.abc import Sequence

from histobench.errors import counted
from histobench.leaderboard.board import DatasetBoard
from histobench.leaderboard.external import Change, ExternalBoard, Ranking, left_open
from histobench.leaderboard.ranking import Leaderboard
from histobench.leaderboard.scores import Standing, Verdict
from histobench.notes import Alert, Caveat, Remark, about
from histobench.report.answers import SYNTHETIC, Answer, against_chance, in_words, joined, negated, quoted
from histobench.stats.intervals import MIN_GROUPS, Estimate

_ELSEWHERE = "The intervals allow for other patients of the same sources, and not for another hospital or scanner."
_RANKINGS = {
    Ranking.HOLDS: ", and the ranking holds",
    Ranking.REVERSED: ", and the ranking does not survive",
    Ranking.NOT_CONFIRMED: ", and the ranking is not confirmed",
}


def _names(standings: Sequence[Standing]) -> str:
    return joined((quoted(standing.arm) for standing in standings), limit=3)


def _others(board: DatasetBoard, verdict: Verdict) -> list[Standing]:
    return [standing for standing in board.standings[1:] if standing.verdict == verdict]


def _has_winner(board: DatasetBoard) -> bool:
    return len(_others(board, Verdict.WORSE)) == len(board.standings) - 1 > 0


def _lead_over(standing: Standing, n_models: int) -> str:
    lead = negated(standing.versus_best or Estimate(None))
    return in_words(lead, standing.p_holm, p_name="Holm-corrected p" if n_models > 2 else "p")


def _worse(board: DatasetBoard) -> str:
    worse = _others(board, Verdict.WORSE)
    return f"{_names(worse)} {'is' if len(worse) == 1 else 'are'} worse" * bool(worse)


def dataset_finding(board: DatasetBoard, unit: str) -> str:
    """Say which model is best on one dataset, or that the leading ones were not told apart."""
    (best, *others), metric = board.standings, board.metric_name
    figure = best.estimate(board.metric)
    if figure is None or figure.value is None:
        return f"No model can be ranked, because the {metric} is undefined."
    if not others:
        return f"Its {metric} is {in_words(figure)}{against_chance(figure) if board.metric == 'auroc' else ''}."
    highest, n = f"{quoted(best.arm)} has the highest {metric}, {figure:.3f}", len(board.standings)
    if _has_winner(board):
        rival, lead = quoted(others[0].arm), _lead_over(others[0], n)
        if n == 2:
            return f"{highest}, and is better than {rival} by {lead}."
        return f"{highest}, and is better than every other model. Its lead over the next, {rival}, is {lead}."
    if tied := _others(board, Verdict.NOT_TOLD_APART):
        lead = "its lead" + f" over {quoted(tied[0].arm)}" * (len(tied) > 1)
        worse = f" {_worse(board)}." * bool(_worse(board))
        return f"{highest}, but was not told apart from {_names(tied)}: {lead} is {_lead_over(tied[0], n)}.{worse}"
    why = f" with fewer than {MIN_GROUPS} {unit}s" * (figure.low is None)
    return f"{highest}, but its lead over {_names(_others(board, Verdict.NOT_TESTABLE))} cannot be tested{why}."


def _over_datasets(boards: Sequence[DatasetBoard]) -> str:
    def on(some: Sequence[DatasetBoard]) -> str:
        return joined((quoted(board.name) for board in some), limit=3)

    if all(len(board.standings) == 1 for board in boards):
        values = [f"{b.standings[0].estimate(b.metric) or Estimate(None):.3f} on {quoted(b.name)}" for b in boards]
        return f"The {boards[0].metric_name} is {joined(values, limit=5)}."
    wins: dict[str, list[DatasetBoard]] = {}
    for board in filter(_has_winner, boards):
        wins.setdefault(board.standings[0].arm, []).append(board)
    sentences = []
    for arm, won in wins.items():
        leads = [-float(board.standings[1].versus_best or 0) for board in won]
        size = joined(f"{lead:.3f}" for lead in leads) if len(won) < 3 else f"{min(leads):.3f} to {max(leads):.3f}"
        sentences.append(f"{quoted(arm)} is best on {on(won)}, with a lead of {size} in {won[0].metric_name}.")
    tied = [board for board in boards if _others(board, Verdict.NOT_TOLD_APART)]
    if len(tied) == 1:
        (board,) = tied
        rivals, worse = _names(_others(board, Verdict.NOT_TOLD_APART)), f", and {_worse(board)}" * bool(_worse(board))
        sentences.append(f"On {on(tied)}, {_names(board.standings[:1])} was not told apart from {rivals}{worse}.")
    elif tied:
        sentences.append(f"On {on(tied)}, the leading models were not told apart.")
    if rest := [board for board in boards if not _has_winner(board) and not _others(board, Verdict.NOT_TOLD_APART)]:
        sentences.append(f"On {on(rest)}, no difference can be tested.")
    return " ".join(sentences)


def _outside(sets: Sequence[ExternalBoard]) -> str:
    if not sets:
        return ""
    verdicts = [fall.verdict for one in sets for fall in one.falls]
    where = f" On the external set{'s' * (len(sets) > 1)} {joined(dict.fromkeys(quoted(one.name) for one in sets))}"
    if set(verdicts) == {Change.NOT_TESTABLE}:
        return f"{where}, a fall cannot be tested."
    tests = counted(len(verdicts), "model" if len(sets) == 1 else "test")
    falls = verdicts.count(Change.FALLS)
    rankings = {one.ranking for one in sets}
    ranking = _RANKINGS.get(rankings.pop(), "") if len(rankings) == 1 else ""
    if falls:
        return f"{where}, the {sets[0].board.metric_name} falls for {falls} of {tests}{ranking}."
    doubt = left_open([fall for one in sets for fall in one.falls])
    ranking = f" {ranking.removeprefix(', and ').capitalize()}." * bool(ranking)
    return f"{where}, the {sets[0].board.metric_name} was not shown to fall{doubt}.{ranking}"


def weighed_notes(board: DatasetBoard) -> list[str]:
    """Return a dataset's warnings and notes, each as the kind that says how much it matters."""

    def weighed(warning: str) -> str:
        return warning if isinstance(warning, Alert) or warning in board.audit["warnings"] else Caveat(warning)

    warnings = [weighed(warning) for warning in board.warnings if warning != SYNTHETIC]
    return warnings + [Remark(note) if note in board.audit["notes"] else note for note in board.notes]


def _whom(board: DatasetBoard, unit: str) -> str:
    sizes = board.to_dict()
    return counted(sizes["n"], "patch") + (f" from {counted(sizes['groups'], unit)}" if sizes["groups"] else "")


def dataset_answer(board: DatasetBoard, unit: str) -> Answer:
    only, seeds = len(board.standings) == 1, {len(standing.runs) for standing in board.standings}
    models = f"{_names(board.standings)} was scored" if only else f"{len(board.standings)} models were compared"
    part = "all" if board.split == "all" else f"the {board.split} split"
    if board.folds:
        part = "out of fold, on all"
    each = f", with {max(seeds)} seeds{' each' * (not only)}" if len(seeds) == 1 and max(seeds) > 1 else ""
    return Answer(
        f"{models} on {_whom(board, unit)}, {part} of {quoted(board.name)}{each}.",
        dataset_finding(board, unit),
        weighed_notes(board),
    )


def leaderboard_answer(board: Leaderboard, parts: Sequence[Answer]) -> Answer:
    """`parts` are the answers for its datasets. With several, their notes stay with them, but for the caveat."""
    unfinished = f"{len(board.not_finished)} of {counted(len(board.runs), 'run')} failed or are yet to finish."
    notes: list[str] = [Caveat(f"{unfinished} The figures leave them out.")] * bool(board.not_finished)
    if not board.datasets:
        return Answer(f"{counted(len(board.runs), 'run')} are planned.", "None has finished.", board.notes)
    if len(parts) == 1:
        subject, finding, own = parts[0].subject, parts[0].finding, list(parts[0].notes)
    else:
        arms = {standing.arm for one in board.datasets for standing in one.standings}
        models = f"{len(arms)} models were compared" if len(arms) > 1 else f"{quoted(*arms)} was scored"
        groups = [one.to_dict()["groups"] for one in board.datasets]
        patches = counted(sum(one.to_dict()["n"] for one in board.datasets), "patch")
        whom = f" from {sum(groups):,} patients or slides" if all(groups) else ""
        subject, finding = f"{models} on {len(parts)} datasets, with {patches}{whom}.", _over_datasets(board.datasets)
        named = [note for one, part in zip(board.datasets, parts, strict=True) for note in about(one.name, part.notes)]
        own = [*filter(None, [Answer("", "", [note for note in named if isinstance(note, Alert | Caveat)]).caveat])]
    leaks = [Alert(f"{one.name}: leakage: {leak}") for one in board.external for leak in one.entry.leakage[:1]]
    synthetic = any(one.audit["synthetic"] for one in board.datasets)
    limit = None if board.external else _ELSEWHERE
    return Answer(subject, finding + _outside(board.external), notes + own + leaks + board.notes, synthetic, limit)
