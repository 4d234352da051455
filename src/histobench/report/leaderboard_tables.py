"""A leaderboard's tables: as text for the page, the terminal, Markdown and LaTeX, and as numbers for CSV."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from histobench.errors import counted
from histobench.files.atomic import write_text
from histobench.files.documents import plain
from histobench.files.tables import write_table
from histobench.leaderboard.board import DatasetBoard
from histobench.leaderboard.external import ExternalBoard, Fall
from histobench.leaderboard.metrics import AT_OPERATING_POINT, METRIC_WORDS
from histobench.leaderboard.ranking import Leaderboard
from histobench.leaderboard.scores import Standing
from histobench.notes import Remark
from histobench.report.methods.leaderboards import of_leaderboard
from histobench.report.paper import write_methods
from histobench.report.table_formats import TextTable, latex_file, to_markdown
from histobench.stats.intervals import Estimate, p_text

_NOTHING = "-"
METHOD = (
    "Figures are means over seeds, with 95% jackknife intervals over patients, where they are known, that add the "
    "spread between seeds. SD is over seeds. Differences are paired. Their p-values, but not their "
    "intervals, are Holm-corrected for all pairs of models on a dataset, because the best is chosen on the same data. "
    "With two classes, F1 is at a probability of 0.5, unless its table names another threshold."
)
_CAPTION = "Means over seeds, with 95% intervals over seeds and patients (or patches, if no patients are known)."


def _text(value: Estimate | float | None) -> str:
    if value is None or value != value:
        return _NOTHING
    return str(value) if isinstance(value, Estimate) else f"{value:.3f}"


def _seeds(standing: Standing) -> str:
    done = len(standing.runs)
    return str(done) if done == standing.seeds_planned else f"{done} of {standing.seeds_planned}"


def _verdict(standing: Standing | Fall) -> str:
    if standing.p_holm is None:
        return standing.verdict
    return f"{standing.verdict} (p {p_text(standing.p_holm)})"


def _smallest(standing: Standing) -> str:
    return _text(standing.power.smallest_difference if standing.power and not standing.power.told_apart else None)


def _needed(standing: Standing) -> str:
    needed = standing.power.patients_needed if standing.power else None
    return f"about {round(needed, 2 - len(str(needed))):,}" if needed else _NOTHING


def _published(standing: Standing) -> str:
    paper = standing.published
    return f"{paper['auroc']:.3f}, {paper['f1']:.3f}" if paper else _NOTHING


def _table(title: str, standings: list[Standing], columns: dict[str, Callable[[Standing], str]]) -> TextTable:
    """Return a table with a row for each model. Columns that are empty throughout are left out."""
    cells = {name: [cell(standing) for standing in standings] for name, cell in columns.items()}
    filled = {name: column for name, column in cells.items() if set(column) != {_NOTHING}}
    return TextTable(title, list(filled), [list(row) for row in zip(*filled.values(), strict=True)])


def heading(board: DatasetBoard) -> str:
    facts = board.audit["splits"][board.split]
    groups = f" from {counted(facts['groups'], 'group')}" if facts["groups"] else ""
    part = "out of fold, " if board.folds else "" if board.split == "all" else f"{board.split} split, "
    return f"{board.name}: {part}{counted(facts['n'], 'patch')}{groups}"


def scores_table(board: DatasetBoard) -> TextTable:
    table = _table(
        heading(board),
        board.standings,
        {
            "Model": lambda s: s.arm,
            "Seeds": _seeds,
            "AUROC": lambda s: _text(s.estimate("auroc")),
            "AUROC SD": lambda s: _text(s.sd("auroc")),
            "F1": lambda s: _text(s.estimate("f1")),
            "F1 SD": lambda s: _text(s.sd("f1")),
            "Patient AUROC": lambda s: _text(s.estimate("patient_auroc")),
            "Paper's AUROC, F1": _published,
        },
    )
    table.notes.extend(board.warnings + [Remark(n) if n in board.audit["notes"] else n for n in board.notes])
    return table


def operating_point_table(board: DatasetBoard) -> TextTable | None:
    standings = [standing for standing in board.standings if standing.operating_point]
    columns: dict[str, Callable[[Standing], str]] = {
        "Model": lambda s: s.arm,
        "Threshold chosen for": lambda s: str(s.runs[0].rule).replace("_", " ").replace("f1", "F1"),
    }
    for key, short in AT_OPERATING_POINT.items():
        columns[short.replace("_", " ").capitalize()] = partial(_figure, key)
    return _table(f"{board.name}: at each run's threshold from validation", standings, columns) if standings else None


def _figure(metric: str, standing: Standing) -> str:
    return _text(standing.estimate(metric))


def folds_table(board: DatasetBoard) -> TextTable | None:
    """Return each model's figure on each fold, and its paired difference from the model that is best over all."""
    rows = [
        [standing.arm, name, *map(_count, (fold.n, fold.groups)), _text(fold.estimate), _text(fold.versus_best)]
        for standing in board.standings
        for name, fold in standing.folds.items()
    ]
    header = ["Model", "Fold", "Patches", "Groups", _capital(board.metric_name), "Minus the best model"]
    return TextTable(f"{board.name}: each fold", header, rows) if rows else None


def _count(n: int | None) -> str:
    return _NOTHING if n is None else f"{n:,}"


def _capital(words: str) -> str:
    return words[:1].upper() + words[1:]


def comparison_table(board: DatasetBoard) -> TextTable:
    return _table(
        f"{board.name}: against the best {board.metric_name}",
        board.standings,
        {
            "Model": lambda s: s.arm,
            f"{_capital(board.metric_name)} minus the best": lambda s: _text(s.versus_best),
            "Holm-corrected": _verdict,
            "Smallest difference it could show": _smallest,
            f"{'Patients' if board.audit['splits'][board.split]['groups'] else 'Patches'} to tell them apart": _needed,
            "Val AUROC": lambda s: _text(s.val_auroc),
            "kNN AUROC": lambda s: _text(s.knn_auroc),
            "Training (s)": lambda s: _NOTHING if s.training_seconds is None else f"{s.training_seconds:,.1f}",
        },
    )


def external_table(found: ExternalBoard) -> TextTable:
    """Return each model's fall from the dataset to an external set, and its standing there."""
    falls, metric = {fall.arm: fall for fall in found.falls}, found.board.metric_name
    table = _table(
        f"{found.dataset} tested on {heading(found.board)}",
        list(map(found.standing, falls)),
        {
            "Model": lambda s: s.arm,
            "Seeds": _seeds,
            f"Internal {metric}": lambda s: _text(falls[s.arm].internal),
            f"External {metric}": lambda s: _text(falls[s.arm].external),
            "Fall": lambda s: _text(falls[s.arm].fall),
            "Fall, Holm-corrected": lambda s: _verdict(falls[s.arm]),
            "Against the external best": _verdict,
        }
        | {
            f"External {METRIC_WORDS[key]}": partial(_figure, key)
            for key in ("auroc", "f1")
            if key != found.board.metric
        },
    )
    table.notes.extend([found.conclusion, *found.warnings, *found.notes])
    return table


def agreement_table(board: DatasetBoard) -> TextTable | None:
    rows = [
        [
            standing.arm,
            level,
            f"{figures['n']:,.0f}",
            *(_text(figures[key]) for key in ("auroc", "f1", "accuracy")),
        ]
        for standing in board.standings
        for level, figures in standing.by_agreement().items()
    ]
    header = ["Model", "Annotators who agree", "Patches", "AUROC", "F1", "Accuracy"]
    return TextTable(f"{board.name}: by annotator agreement", header, rows) if rows else None


def rank_table(board: Leaderboard) -> TextTable | None:
    names = [dataset.name for dataset in board.datasets]
    rows = [
        [arm, f"{mean:.2f}", *(f"{board.ranks[arm][name]:g}" for name in names)]
        for arm, mean in board.mean_ranks.items()
    ]
    return (
        TextTable(f"Rank by {board.metric_name}", ["Model", "Mean rank", *names], rows)
        if rows and len(names) > 1
        else None
    )


def gain_table(board: Leaderboard) -> TextTable | None:
    rows = [
        [gain.arm, gain.baseline, gain.dataset or f"mean of {gain.n_datasets}", str(gain.auroc), str(gain.f1)]
        for gain in board.gains
    ]
    header = ["Model", "Minus", "Dataset", "AUROC gain", "F1 gain"]
    return TextTable("The gain from pretraining", header, rows) if rows else None


def problem_table(board: Leaderboard) -> TextTable | None:
    rows = [[r["dataset"], r["arm"], str(r["seed"]), r["state"], r["error"] or ""] for r in board.not_finished]
    rows += [
        [f"{r['dataset']} tested on {r['external']}", r["arm"], str(r["seed"]), r["state"], r["error"] or ""]
        for r in board.evaluations
        if r["state"] != "finished"
    ]
    return TextTable("Failed and missing runs", ["Dataset", "Model", "Seed", "State", "Why"], rows) if rows else None


def all_tables(board: Leaderboard) -> list[TextTable]:
    kinds = (scores_table, operating_point_table, comparison_table, folds_table, agreement_table)
    per_dataset = [table(dataset) for dataset in board.datasets for table in kinds]
    external: list[TextTable | None] = []
    for one in board.external:
        external += [
            external_table(one),
            operating_point_table(replace(one.board, name=f"{one.dataset} tested on {one.name}")),
        ]
    return list(filter(None, [*per_dataset, *external, rank_table(board), gain_table(board), problem_table(board)]))


def _flat(rows: list[dict[str, Any]]) -> pd.DataFrame:
    frame = pd.json_normalize(plain(rows), sep="_").dropna(axis="columns", how="all")
    return frame.rename(columns=lambda name: name.removesuffix("_value"))


def scores_frame(board: Leaderboard) -> pd.DataFrame:
    """Return a row for each dataset and model, with unrounded figures."""
    rows = []
    for dataset in board.datasets:
        about = {key: value for key, value in dataset.to_dict().items() if not isinstance(value, list)}
        about |= {"leakage": bool(dataset.audit["leakage"]), "synthetic": dataset.audit["synthetic"]}
        for standing in dataset.standings:
            extra = {
                "seeds": len(standing.runs),
                "mean_rank": board.mean_ranks.get(standing.arm),
                "folds": len(dataset.folds) or None,
            }
            settings = {key: standing.arm_settings[key] for key in ("model", "weights", "recipe")}
            rows.append(about | settings | standing.to_dict() | extra)
    frame = _flat(rows) if rows else pd.DataFrame(columns=["dataset", "arm"])
    first = [name for name in ("dataset", "arm") if name in frame]
    figures = [name for key in ("auroc", "f1") for name in frame if name.startswith(key)]
    return frame[list(dict.fromkeys([*first, *figures, *frame]))]


def gains_frame(board: Leaderboard) -> pd.DataFrame:
    rows = [gain.to_dict() | {"dataset": gain.dataset or "mean"} for gain in board.gains]
    return _flat(rows) if rows else pd.DataFrame(columns=["arm", "baseline", "dataset"])


def runs_frame(board: Leaderboard) -> pd.DataFrame:
    """A row for each run, finished or not."""
    scored = (run for dataset in board.datasets for standing in dataset.standings for run in standing.runs)
    figures = {r.entry.folder: {"split": r.split} | {k: v.value for k, v in r.figures.items()} for r in scored}
    return pd.DataFrame([run | figures.get(run["folder"], {}) for run in board.runs])


def write_tables(root: Path, board: Leaderboard) -> None:
    """Write the leaderboard as CSV, Markdown and LaTeX files, and its methods."""
    write_table(root / "leaderboard.csv", scores_frame(board))
    write_table(root / "leaderboard-gains.csv", gains_frame(board))
    write_table(root / "leaderboard-runs.csv", runs_frame(board))
    for name in ("external", "folds"):
        file, frame = root / f"leaderboard-{name}.csv", board.to_frame(name)
        write_table(file, frame) if len(frame) else file.unlink(missing_ok=True)
    shown = all_tables(board)
    write_text(root / "leaderboard.md", "\n".join([f"{METHOD}\n", *map(to_markdown, shown)]))
    write_text(root / "leaderboard.tex", latex_file(shown, _CAPTION, METHOD))
    write_methods(root, of_leaderboard(root, board))
