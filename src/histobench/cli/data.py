"""`histobench data`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from histobench.cli.options import Columns, Data, GroupColumn, GroupPattern, mapping
from histobench.cli.output import AsJson, print_json, print_notes, print_table

if TYPE_CHECKING:
    from histobench.datasets.audit import Audit

app = typer.Typer(no_args_is_help=True, help="Prepare, split and audit patch datasets, and stitch tiles.")


def _print_audit(audit: "Audit", as_json: bool) -> None:
    if as_json:
        return print_json(audit)
    print_table(*audit.balance_table())
    if audit.folds:
        print_table(*audit.balance_table(of_folds=True))
    for kind, lines in (
        ("unreadable", audit.unreadable),
        ("leakage", audit.leakage),
        ("warning", audit.warnings),
    ):
        for line in lines:
            print(f"{kind}: {line}")
    print_notes(audit.notes)
    if audit.passed:
        print("Every file is readable" + (", and no leakage was found." if len(audit.splits) > 1 else "."))


@app.command("list")
def list_(as_json: AsJson = False) -> None:
    """Show the six built-in tasks."""
    from histobench.datasets.tasks import list_tasks

    tasks = list_tasks()
    if as_json:
        return print_json({"tasks": tasks})
    rows = [(t.name, t.state, t.n_patches, f"{t.estimated_bytes / 1e9:.1f}", t.licence, t.citation) for t in tasks]
    print_table(["Task", "State", "Patches", "About GB", "Licence", "Cite"], rows)
    print_notes([f"Tasks are kept in {tasks[0].folder.parent}. Set HISTOBENCH_DATA to use another folder."])


@app.command()
def prepare(
    task: Annotated[str, typer.Argument(metavar="TASK", help="A name from `data list`.")],
    source: Annotated[
        Path | None,
        typer.Option("--from", metavar="DIR", help="The archives, or a folder that ChampKit prepared."),
    ] = None,
    verify: Annotated[bool, typer.Option(help="Check the archives against their published checksums.")] = True,
    keep_archives: Annotated[bool, typer.Option("--keep-archives", help="Keep the downloads.")] = False,
    as_json: AsJson = False,
) -> None:
    """Download and unpack a built-in task. The same command resumes."""
    from histobench.datasets.prepare import prepare_task

    prepared = prepare_task(task, source=source, verify=verify, keep_archives=keep_archives)
    if as_json:
        return print_json(prepared)
    print_table(["Split", *prepared.classes], [(split, *sizes) for split, sizes in prepared.sizes.items()])
    print_notes(prepared.notes)
    print(f"{prepared.task} is ready in {prepared.folder}.")


@app.command()
def split(
    data: Data,
    out: Annotated[Path, typer.Option(metavar="TABLE", help="The CSV file to write.")],
    group_pattern: GroupPattern = None,
    group_column: GroupColumn = None,
    val: Annotated[float | None, typer.Option(help="The share of the patches for validation. Default: 0.15.")] = None,
    test: Annotated[float | None, typer.Option(help="The share of the patches for testing. Default: 0.15.")] = None,
    keep_test: Annotated[bool, typer.Option("--keep-test", help="Leave the data's test split as it is.")] = False,
    seed: Annotated[int, typer.Option(help="Another seed gives another split.")] = 0,
    folds: Annotated[
        int | None, typer.Option(metavar="K", help="Write a column of K folds, in place of a split.")
    ] = None,
    preserve: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="With --folds: keep each value, such as a site, in one fold.")
    ] = None,
    columns: Columns = None,
    as_json: AsJson = False,
) -> None:
    """Write a stratified split, or folds, keeping each patient or slide on one side."""
    from histobench.datasets.split import split_data

    audit = split_data(
        data,
        out,
        group_pattern=group_pattern,
        group_column=group_column,
        val=val,
        test=test,
        keep_test=keep_test,
        seed=seed,
        folds=folds,
        preserve=preserve,
        columns=mapping("--column", columns),
    )
    _print_audit(audit, as_json)
    if not as_json:
        print(f"Wrote {out}.")


@app.command()
def audit(
    data: Data,
    group_pattern: GroupPattern = None,
    group_column: GroupColumn = None,
    paper_split: Annotated[bool, typer.Option("--paper-split", help="Audit the paper's split of an MSI task.")] = False,
    columns: Columns = None,
    as_json: AsJson = False,
) -> None:
    """Check for unreadable files, imbalance and leakage. Exits with 1 on leakage or an unreadable file."""
    from histobench.datasets.audit import audit_data

    found = audit_data(
        data,
        group_pattern=group_pattern,
        group_column=group_column,
        paper_split=paper_split,
        columns=mapping("--column", columns),
    )
    _print_audit(found, as_json)
    raise typer.Exit(0 if found.passed else 1)


@app.command()
def stitch(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder of one case's tiles.")],
    out: Annotated[Path, typer.Option(metavar="IMAGE.tif", help="The TIFF to write. The offsets go beside it.")],
    offsets: Annotated[
        Path | None, typer.Option(metavar="TABLE", help="Known positions (tile, x, y), in place of a search.")
    ] = None,
    mpp: Annotated[float | None, typer.Option(help="The tiles' micrometres per pixel, to write into the TIFF.")] = None,
    columns: Columns = None,
    as_json: AsJson = False,
) -> None:
    """Join tiles that flank or overlap into a pyramidal TIFF. Tiles that fit nowhere are set apart."""
    from histobench.images.stitching.stitch import stitch_tiles

    result = stitch_tiles(folder, out, offsets=offsets, mpp=mpp, columns=mapping("--column", columns))
    if as_json:
        return print_json(result)
    rows = [(name, str(n), *result.tiles[name]) for n, group in enumerate(result.groups, 1) for name in group]
    print_table(["Tile", "Group", "x", "y"], rows + [(name, "apart", *result.tiles[name]) for name in result.set_apart])
    print_notes(result.notes)
    print(f"Wrote {result.image} and {result.offsets}.")
