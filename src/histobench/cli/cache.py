"""`histobench cache`."""

from typing import Annotated

import typer

from histobench.cli.output import AsJson, print_json, print_notes, print_table
from histobench.errors import counted

app = typer.Typer(no_args_is_help=True, help="See and clear decoded patches and images, embeddings and weights.")

Kind = Annotated[str | None, typer.Argument(metavar="[KIND]", help="pixels, embeddings, images or weights.")]


@app.command("list")
def list_(kind: Kind = None, as_json: AsJson = False) -> None:
    """Show each entry's size, last use and source."""
    from rich.filesize import decimal

    from histobench.files.cache_contents import list_cache

    cache = list_cache(kind)
    if as_json:
        return print_json(cache)
    rows = [
        (e.source, e.kind, decimal(e.size_bytes), "in use" if e.in_use else f"{e.last_used.astimezone():%F %R}")
        for e in cache.entries
    ]
    if rows:
        print_table(["Made from", "Kind", "Size", "Last used"], rows)
    print(f"{decimal(cache.size_bytes)} in {cache.folder}. Set HISTOBENCH_CACHE to use another folder.")


@app.command()
def clear(
    kind: Kind = None,
    older_than_days: Annotated[float, typer.Option(metavar="N", help="Only what has not been used for N days.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Remove every entry, or those of one kind. What a running job uses is left."""
    from rich.filesize import decimal

    from histobench.files.cache_contents import clear_cache

    cleared = clear_cache(kind, older_than_days=older_than_days)
    if as_json:
        return print_json(cleared)
    print(f"Freed {decimal(cleared.freed_bytes)} in {counted(len(cleared.removed), 'folder')}.")
    print_notes(f"A running job uses the {entry.kind} of {entry.source}: left as it is." for entry in cleared.in_use)
