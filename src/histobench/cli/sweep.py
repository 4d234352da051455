"""`histobench sweep`, `report` and `demo`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from histobench.cli.detect import print_study
from histobench.cli.options import (
    AllowLeakage,
    Columns,
    Devices,
    GroupPattern,
    Positive,
    Ray,
    SetValues,
    Wandb,
    mapping,
    settings_from,
    without_effect,
    words,
)
from histobench.cli.output import AsJson, print_json, print_notes, print_table
from histobench.errors import InputError, RunFailed, counted

if TYPE_CHECKING:
    from histobench.report.leaderboard import Report
    from histobench.sweep.train import SweepResult

app = typer.Typer()


def _print_report(report: "Report") -> None:
    from histobench.report.leaderboard_tables import all_tables

    if report.leaderboard:
        for table in all_tables(report.leaderboard):
            print_table(table.header, table.rows, title=table.title)
            print_notes(table.notes)
            print(end="\n" * bool(table.notes))
        print_notes(report.leaderboard.notes)
    print(f"Report: {report.page}")


def _finish(result: "SweepResult", as_json: bool) -> None:
    print_json(result) if as_json else _print_report(result.report)
    if result.failed:
        what = "runs and evaluations" if result.evaluations else "runs"
        total = len(result.runs) + len(result.evaluations)
        raise RunFailed(f"{len(result.failed):,} of {total:,} {what} failed. The report says why.")


@app.command()
def sweep(
    spec: Annotated[
        str, typer.Argument(metavar="SPEC", help="champkit, champkit-seeds, a YAML grid or a W&B grid file.")
    ],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The sweep's folder.")] = None,
    ray: Ray = None,
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Run every N-th run. I counts from 0 or from 1.")
    ] = None,
    only: Annotated[list[str] | None, typer.Option(metavar="DATASET,...", help="Run these datasets alone.")] = None,
    devices: Devices = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the runs. Needs no data.")] = False,
    assignments: SetValues = None,
    allow_leakage: AllowLeakage = False,
    wandb: Wandb = False,
    as_json: AsJson = False,
) -> None:
    """Train a grid of datasets, models and seeds, and write its leaderboard. The same command resumes."""
    settings = settings_from(assignments, ("recipe", "folds"), allow_leakage=allow_leakage, wandb=wandb)
    if dry_run:
        from histobench.sweep.spec import plan_sweep

        runs = plan_sweep(spec, shard=shard, only=words(only), **settings)
        without_effect("--dry-run starts no run", out=out, ray=ray, devices=devices or None)
        if as_json:
            return print_json({"runs": runs})
        print_table(["Dataset", "Model", "Seed"], [(run.dataset, run.arm, str(run.config.seed)) for run in runs])
        for run in {run.dataset: run for run in runs}.values():
            for what, added in (("External sets", run.external), ("Predictions made elsewhere", run.predictions)):
                if added:
                    print(f"{what} for {run.dataset}: {', '.join(one.name for one in added)}.")
        if any(run.config.paper_split and run.config.data.startswith("msi-") for run in runs):
            print_notes(["The MSI tasks use the paper's validation split, drawn by patch. It leaks patients."])
        return print(f"{counted(len(runs), 'run')}.")
    if out is None:
        raise InputError("Name the sweep's folder with --out DIR.")
    from histobench.sweep.train import run_sweep

    _finish(
        run_sweep(spec, out, shard=shard, only=words(only), ray=ray, devices=words(devices), **settings),
        as_json,
    )


@app.command()
def report(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="DIR_OR_FILE...",
            help="A run, a sweep, a study, a folder of runs, or a file of predictions. Several make a leaderboard, "
            "where NAME=FILE names a model.",
        ),
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="For files or several sources. Default: a folder *-report here.")
    ] = None,
    split: Annotated[str | None, typer.Option(help="The rows of files with a split column. Default: test.")] = None,
    positive: Positive = None,
    column: Columns = None,
    rank_by: Annotated[
        str | None,
        typer.Option(
            metavar="METRIC",
            help="auroc, f1 or patient_auroc; or at the operating point, balanced_accuracy, sensitivity, specificity "
            "or operating_point_f1. Default: the sweep's rank_by, or auroc.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write the HTML report, with figures, tables and a methods paragraph for a paper."""
    from histobench.stored import write_report

    parts = (text.partition("=") if not Path(text).exists() else (text, "", "") for text in sources)
    named = [{first: rest} if first and rest else first + sign + rest for first, sign, rest in parts]
    columns = mapping("--column", column)
    written = write_report(named, out=out, split=split, positive=positive, columns=columns, rank_by=rank_by)
    print_json(written) if as_json else _print_report(written)


@app.command()
def demo(
    data: Annotated[str | None, typer.Option(help="Your own folder or table, instead of synthetic tasks.")] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The demo's folder.")] = Path("histobench-demo"),
    group_pattern: GroupPattern = None,
    as_json: AsJson = False,
) -> None:
    """Train and compare small models on synthetic data, in a minute or two. Downloads nothing."""
    from histobench.demo.examples import run_demo

    result = run_demo(out, data=data, group_pattern=group_pattern)
    if result.study and not as_json:
        print_study(result.study)
        print()
    _finish(result, as_json)
    if result.study and not as_json:
        print(f"The detection study: {result.study.report}")
        print(f"To try labelling in the browser: histobench review serve {result.project}")
