"""`histobench sweep`, `report` and `demo`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from histobench.cli.detect import print_study
from histobench.cli.options import (
    AllowLeakage,
    Devices,
    GroupPattern,
    Ray,
    SetValues,
    Wandb,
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
        raise RunFailed(f"{counted(len(result.failed), 'run')} of {len(result.runs)} failed. The report says why.")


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
    settings = settings_from(assignments, ("recipe",), allow_leakage=allow_leakage, wandb=wandb)
    if dry_run:
        from histobench.sweep.spec import plan_sweep

        runs = plan_sweep(spec, shard=shard, only=words(only), **settings)
        without_effect("--dry-run starts no run", out=out, ray=ray, devices=devices or None)
        if as_json:
            return print_json({"runs": runs})
        print_table(["Dataset", "Model", "Seed"], [(run.dataset, run.arm, str(run.config.seed)) for run in runs])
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
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A sweep, a folder of runs, or one run.")],
    as_json: AsJson = False,
) -> None:
    """Write the HTML report, and for several runs the CSV, Markdown and LaTeX tables."""
    from histobench.stored import write_report

    written = write_report(folder)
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
