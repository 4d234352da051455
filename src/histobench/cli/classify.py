"""`histobench train`, `average`, `evaluate`, `score`, `compare` and `recipe`."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from histobench.cli.options import (
    AllowLeakage,
    BootstrapSeed,
    By,
    Columns,
    Data,
    Device,
    Epochs,
    Folds,
    GroupColumn,
    GroupPattern,
    MovedModel,
    MovedWeights,
    OperatingPoint,
    Positive,
    Resamples,
    Seed,
    SetValues,
    Wandb,
    mapping,
    settings_from,
    without_effect,
)
from histobench.cli.output import AsJson, print_json, print_notes, print_table
from histobench.cli.suspects import print_correction
from histobench.errors import InputError
from histobench.progress import is_first_process

if TYPE_CHECKING:
    from histobench.runs.classifier import RunResult
    from histobench.runs.scoring import Scores

app = typer.Typer()

Split = Annotated[
    str | None, typer.Option(help="Which predictions of a run (default: test), or which rows by a file's split column.")
]

Corrected = Annotated[
    Path | None, typer.Option(metavar="TABLE", help="A corrected patch table: say what its labels change.")
]


def _print_scores(
    scores: "Scores", as_json: bool = False, heading: str = "", folds: Mapping[str, "Scores"] | None = None
) -> None:
    from histobench.runs.scoring import ScoresBy

    if as_json:
        return print_json(scores)
    rows = [*scores.estimates().items(), ("Calibration error", scores.calibration_interval)]
    print_table(["Metric", "Value [95% interval]"], rows, title=f"{heading}{scores.summary()}.\n")
    for header, per_class in scores.per_class_tables():
        print_table(header, per_class)
    if point := scores.operating_point:
        print_table(["Metric", "Value [95% interval]"], point.estimates().items(), title=f"At {point.summary()}:\n")
    if calibrated := scores.calibrated:
        print(f"Calibrated on validation: Brier score {calibrated.brier}, error {calibrated.calibration_error}.\n")
    if isinstance(scores, ScoresBy):
        _print_parts(str(scores.by_column), scores.by)
        print(f"AUROC between patches of the same {scores.by_column}: {scores.auroc_within}\n")
    if folds:
        _print_parts("Fold", folds)
    print_notes(scores.notes)


def _print_parts(title: str, parts: Mapping[str, "Scores"]) -> None:
    """Print a row for each fold, or for each value of a column."""
    rows = [(name, one.n, one.groups or "", one.auroc, one.f1, one.accuracy) for name, one in parts.items()]
    print_table([title, "Patches", "Groups", "AUROC", "F1", "Accuracy"], rows)
    if points := {name: one.operating_point for name, one in parts.items() if one.operating_point}:
        rates = [
            (name, point.balanced_accuracy, point.sensitivity, point.specificity) for name, point in points.items()
        ]
        print_table(
            [title, "Balanced accuracy", "Sensitivity", "Specificity"], rates, title="At the operating point:\n"
        )


def _print_correction(
    models: list[Path],
    table: Path,
    split: str | None,
    positive: str | None,
    columns: list[str] | None,
    by: str | None,
    as_json: bool,
) -> None:
    from histobench.runs.correction import score_correction

    if by is not None:
        raise InputError("--by does not apply with --corrected. Run one, and then the other.")
    effect = score_correction(models, table, split=split, positive=positive, columns=mapping("--column", columns))
    print_correction(effect, as_json)


@app.command()
def train(
    data: Data,
    out: Annotated[Path, typer.Option(metavar="RUN", help="The run folder.")],
    model: Annotated[
        str | None, typer.Option(help="A timm name, a preset or FILE.py:FUNCTION. Default: resnet18.")
    ] = None,
    weights: Annotated[
        str | None, typer.Option(help="imagenet (default), none, a timm tag, ssl-ciga, a file or a URL.")
    ] = None,
    recipe: Annotated[str, typer.Option(help="fast, champkit, champkit-code, probe, lora or a YAML file.")] = "fast",
    seed: Seed = None,
    epochs: Epochs = None,
    folds: Folds = None,
    operating_point: OperatingPoint = None,
    assignments: SetValues = None,
    group_pattern: GroupPattern = None,
    group_column: GroupColumn = None,
    columns: Columns = None,
    positive: Positive = None,
    mpp: Annotated[
        float | None, typer.Option(help="The patches' micrometres per pixel, which predict needs for slides.")
    ] = None,
    freeze_encoder: Annotated[bool, typer.Option("--freeze-encoder", help="Train the head alone.")] = False,
    allow_leakage: AllowLeakage = False,
    device: Device = None,
    wandb: Wandb = False,
    as_json: AsJson = False,
) -> None:
    """Audit the data, train a patch classifier, test it and write a report. The same command resumes."""
    settings = settings_from(
        assignments,
        model=model,
        weights=weights,
        seed=seed,
        epochs=epochs,
        folds=folds,
        operating_point=operating_point,
        group_pattern=group_pattern,
        group_column=group_column,
        columns=mapping("--column", columns) or None,
        positive=positive,
        mpp=mpp,
        freeze_encoder=freeze_encoder,
        allow_leakage=allow_leakage,
        device=device,
        wandb=wandb,
    )
    from histobench.classify.train import train

    result = train(data, out, recipe=recipe, **settings)
    if not is_first_process():
        return
    _print_run(result, as_json)


def _print_run(result: "RunResult", as_json: bool) -> None:
    if as_json:
        return print_json(result)
    heading = "Out of fold" if result.folds else "Test" if result.test else "Validation (there is no test split)"
    _print_scores(result.scores[result.main_split], heading=f"{heading}: ", folds=result.folds)
    if by_votes := result.scores.get(f"knn-{result.main_split}"):
        print(f"kNN: AUROC {by_votes.auroc}, F1 {by_votes.f1}")
    print(f"Report: {result.report}")


@app.command()
def average(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN RUN...", help="Runs that differ only in their seed.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new run folder.")],
    data: Annotated[Path | None, typer.Option(help="Where the runs' patches are, if they have moved.")] = None,
    as_json: AsJson = False,
) -> None:
    """Make one classifier of several seeds, for evaluate, predict and export."""
    from histobench.classify.average import average_runs

    _print_run(average_runs(runs, out, data=data), as_json)


@app.command()
def evaluate(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder, ours or ChampKit's.")],
    data: Annotated[str | None, typer.Option(help="Other data to evaluate on.")] = None,
    split: Annotated[
        str | None, typer.Option(help="train, val, test or all. Default: test, if there are splits.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The folder for new predictions and their report.")] = None,
    group_pattern: GroupPattern = None,
    group_column: GroupColumn = None,
    columns: Columns = None,
    model: MovedModel = None,
    weights: MovedWeights = None,
    device: Device = None,
    by: By = None,
    operating_point: OperatingPoint = None,
    as_json: AsJson = False,
) -> None:
    """Score a trained model, on its own data or on other data."""
    from histobench.classify.evaluate import evaluate

    scores = evaluate(
        run,
        data=data,
        split=split,
        out=out,
        group_pattern=group_pattern,
        group_column=group_column,
        columns=mapping("--column", columns),
        model=model,
        weights=weights,
        device=device or "auto",
        by=by,
        operating_point=operating_point,
    )
    _print_scores(scores, as_json)


@app.command()
def score(
    predictions: Annotated[Path, typer.Argument(metavar="PREDICTIONS", help="A CSV: id,label,[group],prob_<class>...")],
    split: Split = None,
    positive: Positive = None,
    columns: Columns = None,
    by: By = None,
    operating_point: OperatingPoint = None,
    corrected: Corrected = None,
    resamples: Resamples = None,
    seed: BootstrapSeed = None,
    as_json: AsJson = False,
) -> None:
    """Score any model's predictions, with 95% intervals over patients."""
    if corrected:
        if operating_point:
            raise InputError("--operating-point does not apply with --corrected. Run one, and then the other.")
        without_effect("intervals draw nothing at random", resamples=resamples, seed=seed)
        return _print_correction([predictions], corrected, split, positive, columns, by, as_json)
    from histobench.runs.scoring import score

    _print_scores(
        score(
            predictions,
            split=split,
            columns=mapping("--column", columns),
            positive=positive,
            by=by,
            operating_point=operating_point,
            resamples=resamples,
            seed=seed,
        ),
        as_json,
    )


@app.command()
def compare(
    a: Annotated[Path, typer.Argument(metavar="A", help="A run folder or a predictions file.")],
    b: Annotated[Path, typer.Argument(metavar="B", help="Another, of the same patches.")],
    split: Split = None,
    positive: Positive = None,
    columns: Columns = None,
    by: By = None,
    corrected: Corrected = None,
    resamples: Resamples = None,
    seed: BootstrapSeed = None,
    as_json: AsJson = False,
) -> None:
    """Give the paired difference between two models, with its interval and p-value."""
    if corrected:
        without_effect("intervals draw nothing at random", resamples=resamples, seed=seed)
        return _print_correction([a, b], corrected, split, positive, columns, by, as_json)
    from histobench.runs.comparison import compare
    from histobench.runs.scoring import METRIC_NAMES
    from histobench.stats.intervals import p_text

    found = compare(
        a,
        b,
        split=split,
        columns=mapping("--column", columns),
        positive=positive,
        by=by,
        resamples=resamples,
        seed=seed,
    )
    if as_json:
        return print_json(found)
    for title, part in ((f"A: {a}\nB: {b}\n", found), ("Each at its own operating point:\n", found.operating_point)):
        if part:
            rows = [
                (METRIC_NAMES.get(key, key.capitalize()), part.a[key], part.b[key], part.differences[key], p_text(p))
                for key, p in part.p_values.items()
            ]
            print_table(["Metric", "A", "B", "A minus B", "p"], rows, title=title)
    print(found.verdict())
    if found.by_column is not None:
        strata = [
            (
                name,
                one.n,
                one.a["auroc"].value,
                one.b["auroc"].value,
                one.auroc_difference,
                p_text(one.p_values["auroc"]),
            )
            for name, one in found.by.items()
        ]
        print()
        print_table([found.by_column, "Patches", "AUROC of A", "AUROC of B", "A minus B", "p"], strata)
    print_notes(found.notes)


@app.command()
def recipe(name: Annotated[str, typer.Argument(help="fast, champkit, champkit-code, probe or lora.")]) -> None:
    """Print a built-in recipe for classifiers, to copy and change."""
    from histobench.classify.config import RECIPES

    print(RECIPES.text(name), end="")
