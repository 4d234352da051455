"""`histobench robustness`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from histobench.cli.options import Columns, Device, GroupColumn, GroupPattern, MovedModel, MovedWeights, mapping
from histobench.cli.output import AsJson, print_json, print_notes, print_table

app = Typer()


@app.command()
def robustness(
    run: Annotated[Path, Argument(metavar="RUN", help="A classifier's run folder, ours or ChampKit's.")],
    data: Annotated[str | None, Option(help="Other data to test on.")] = None,
    split: Annotated[str | None, Option(help="train, val, test or all. Default: test, if there are splits.")] = None,
    out: Annotated[Path | None, Option(help="The report's folder. Default: one in RUN/robustness.")] = None,
    max_patches: Annotated[int, Option(help="Shift at most this many, and embed four times as many.")] = 1000,
    group_pattern: GroupPattern = None,
    group_column: GroupColumn = None,
    columns: Columns = None,
    model: MovedModel = None,
    weights: MovedWeights = None,
    device: Device = None,
    as_json: AsJson = False,
) -> None:
    """Say if a model's features give away the site, and what shifts of stain, focus or scale do to its score."""
    from histobench.classify.robustness import robustness
    from histobench.report.robustness import shift_table, site_table, subject

    found = robustness(
        run,
        data=data,
        split=split,
        out=out,
        max_patches=max_patches,
        group_pattern=group_pattern,
        group_column=group_column,
        columns=mapping("--column", columns),
        model=model,
        weights=weights,
        device=device or "auto",
    )
    if as_json:
        return print_json(found)
    print(f"{subject(found)} Brackets hold 95% intervals.\n")
    for table in filter(None, [site_table(found), shift_table(found)]):
        print_table(table.header, table.rows)
    print_notes(found.notes)
    print(f"Report: {found.report}\n\n{found.sentence}")
