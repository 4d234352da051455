"""The methods of a sweep, or of any other leaderboard."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import product, zip_longest
from pathlib import Path

from histobench.errors import counted
from histobench.leaderboard.board import DatasetBoard
from histobench.leaderboard.external import ExternalBoard
from histobench.leaderboard.ranking import Leaderboard
from histobench.leaderboard.scores import Standing
from histobench.report.answers import quoted
from histobench.report.methods import classifiers, models
from histobench.report.methods.citations import cite
from histobench.report.methods.records import Records, every, software
from histobench.runs.folder import RunFolder

Row = tuple[str, str]
"""The names of a dataset and of a model on it."""


def _once_each(sentences: Mapping[Row, list[str]]) -> list[str]:
    """Say each sentence once, topic by topic. One that does not hold for all rows names those that it is for."""
    everything, said, before = list(sentences), list[str](), ""
    for topic in zip_longest(*sentences.values()):
        holders: dict[str, list[Row]] = defaultdict(list)
        for row, sentence in zip(sentences, topic, strict=True):
            if sentence:
                holders[sentence].append(row)
        for sentence, own in holders.items():
            whom = _whom(own, everything)
            first = sentence[0] if sentence.startswith("F1") else sentence[0].lower()
            if whom and whom == before:
                said[-1] = f"{said[-1][:-1]}; {first}{sentence[1:]}"
            else:
                said.append(f"{whom}, {first}{sentence[1:]}" if whom else sentence)
            before = whom
    return said


def _whom(rows: list[Row], everything: list[Row]) -> str:
    if len(rows) == len(everything):
        return ""
    datasets, arms = (list(dict.fromkeys(side)) for side in zip(*rows, strict=True))
    on, of = every(map(quoted, datasets)), every(map(quoted, arms))
    if all(row in rows for row in everything if row[1] in arms):
        return f"For {of}"
    if all(row in rows for row in everything if row[0] in datasets):
        return f"On {on}"
    if set(rows) == set(product(datasets, arms)):
        return f"For {of} on {on}"
    return "For " + every(f"{quoted(arm)} on {quoted(dataset)}" for dataset, arm in rows)


def _source(root: Path, board: DatasetBoard) -> RunFolder:
    """Return a folder that records the dataset. One of our own runs knows more of it than a file of predictions."""
    return RunFolder(root / min(board.standings, key=lambda standing: standing.imported).runs[0].folder)


def _model(root: Path, standing: Standing) -> list[str]:
    if standing.imported:
        return [classifiers.ELSEWHERE]
    own = Records([RunFolder(root / run.folder) for run in standing.runs])
    return [*models.classifier(own), models.seeds(own)]


def _external(root: Path, found: ExternalBoard, internal: DatasetBoard) -> list[str]:
    entry, folder = found.entry, _source(root, found.board)
    meanings = [
        f"{quoted(old)} left out" if new is None else f"{quoted(old)} counted as {quoted(new)}"
        for old, new in entry.mapping.items()
    ]
    lacking = [quoted(name) for name in internal.audit["classes"] if name not in entry.classes]
    return [
        f"The models of {quoted(found.dataset)} were also tested on the external set {quoted(found.name)}, with no "
        "further training and at their own thresholds.",
        f"Its labels were mapped, with {every(meanings)}." * bool(meanings),
        *(text for text in classifiers.data(folder, found.name) if not text.startswith("There was leakage")),
        *(f"There was leakage into it: {leak}" for leak in entry.leakage),
        f"It had no {every(lacking)}, so the fall was measured without those patches." * bool(lacking),
        "Each fold's model was scored on it alone, and their figures were averaged." * bool(internal.folds),
    ]


def _scoring(board: DatasetBoard, standing: Standing) -> list[str]:
    rule = standing.runs[0].rule if standing.operating_point else None
    return [
        classifiers.figures(len(board.audit["classes"])),
        f"Each run's operating point was chosen on its validation patches for {classifiers.aim_of(rule)}."
        if rule
        else "",
        classifiers.NO_TEST * (board.split == "val"),
        f"Figures are means over the {len(standing.runs)} seeds." * (len(standing.runs) > 1),
    ]


def _tests(board: Leaderboard) -> list[str]:
    standings = [standing for dataset in board.datasets for standing in dataset.standings]
    several = any(len(dataset.standings) > 1 for dataset in board.datasets)
    paired = any(standing.p_holm is not None for standing in standings)
    falls = any(fall.p_holm is not None for found in board.external for fall in found.falls)
    return [
        f"Models were ranked by {board.metric_name}." * several,
        "Each was compared with the best by a two-sided paired t test with the jackknife's standard error, at a "
        f"level of 0.05 after Holm's correction{cite('holm')} for all pairs of models on the dataset." * paired,
        f"The fall in {board.metric_name} on an external set was tested likewise, with the two sets taken as "
        f"independent and Holm's correction{cite('holm')} for the number of models." * falls,
        "Numbers of patients that a difference would take are for a power of 80% at the strictest corrected level."
        * any(standing.power and standing.power.patients_needed for standing in standings),
        f"Of {counted(len(board.runs), 'planned run')}, {len(board.not_finished)} had not finished and are left out."
        * bool(board.not_finished),
    ]


def of_leaderboard(root: Path, board: Leaderboard) -> list[str]:
    if not board.datasets:
        return ["No run has finished, so there is nothing to describe."]
    rows = {(dataset.name, s.arm): (dataset, s) for dataset in board.datasets for s in dataset.standings}
    by_name = {dataset.name: dataset for dataset in board.datasets}
    arms = list(dict.fromkeys(arm for _, arm in rows))
    intervals = {}
    for dataset in board.datasets:
        seeds = any(len(standing.runs) > 1 for standing in dataset.standings)
        more = ", to which the variance of the mean over seeds was added" * seeds
        intervals[dataset.name, ""] = classifiers.statistics(_source(root, dataset), more)
    return [
        f"{counted(len(arms), 'model')} were compared: {every(map(quoted, arms))}." * (len(arms) > 1),
        *(text for dataset in board.datasets for text in classifiers.data(_source(root, dataset), dataset.name)),
        *_once_each({row: _model(root, standing) for row, (_, standing) in rows.items()}),
        *(text for found in board.external for text in _external(root, found, by_name[found.dataset])),
        *_once_each({row: _scoring(*found) for row, found in rows.items()}),
        *_once_each(intervals),
        *_tests(board),
        *software(run.record for _, standing in rows.values() for run in standing.runs),
    ]
