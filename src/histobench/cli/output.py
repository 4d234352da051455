"""Printing results: tables for people, or one JSON object."""

import sys
from collections.abc import Collection, Iterable, Sequence
from contextvars import ContextVar
from typing import Annotated, Any

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from histobench.errors import RunFailed, counted, listing, value_text
from histobench.notes import fold

ALL_NOTES = "--all-notes"
unfolded = ContextVar("unfolded", default=False)

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of tables.")]


def print_json(result: Any) -> None:
    from histobench.files.documents import to_json

    print(to_json(result))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], *, title: str | None = None) -> None:
    """Print every cell whole: a narrow terminal wraps lines, and never cuts a number."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, name in enumerate(header):
        table.add_column(Text(name), justify="right" if index else "left")
    for row in rows:
        table.add_row(*(Text(value_text(value)) for value in row))
    if title:
        print(title)
    Console(file=sys.stdout, width=10_000).print(table)
    print()


def raise_if_failed(failed: Collection[str]) -> None:
    if failed:
        raise RunFailed(f"{counted(len(failed), 'image')} could not be used: {listing(failed)}.")


def print_notes(notes: Iterable[str]) -> None:
    """Print the notes, the most important first. Minor remarks are only counted, unless --all-notes is given."""
    shown, folded = fold(notes)
    for note in shown + (folded if unfolded.get() else []):
        print(f"note: {note}")
    if folded and not unfolded.get():
        print(f"({len(folded)} more notes on what was done. {ALL_NOTES} shows them.)")
