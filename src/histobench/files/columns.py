"""Which column of a table plays which role, and which of its rows are wanted: `--column` and `--where`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

import pandas as pd

from histobench.errors import InputError, listing
from histobench.files.frames import TableSource
from histobench.files.tables import Table, column_key, first_rows, read_table

Where = Mapping[str, str | Sequence[str]]
"""For each column, the value or values of the rows to keep."""


class NoSuchRows(InputError):
    """A column does not hold the value that `--where` asks for."""


def check_roles(columns: Mapping[str, str], roles: Collection[str]) -> None:
    if unknown := [role for role in columns if role not in roles]:
        raise InputError(f"--column has no role {unknown[0]}. The roles are: {', '.join(roles)}.")


def names_in_header(path: TableSource) -> set[str]:
    """Return the `column_key` of every cell that could be a column's name, without parsing the whole table."""
    return {column_key(cell) for row in first_rows(path) for cell in row}


def columns_by_table(
    columns: Mapping[str, str], headers: Mapping[TableSource, set[str]]
) -> dict[TableSource, dict[str, str]]:
    """Give each table the `--column` options whose column it has. An option that fits no table is refused."""
    for role, name in columns.items():
        if not any(column_key(name) in header for header in headers.values()):
            raise InputError(f"--column {role}={name}: there is no column named {name} in {listing(headers)}.")
    return {
        path: {role: name for role, name in columns.items() if column_key(name) in header}
        for path, header in headers.items()
    }


def read_columns(
    path: TableSource,
    required: Sequence[str],
    columns: Mapping[str, str] | None,
    *,
    roles: Collection[str],
    other_names: Mapping[str, Sequence[str]] | None = None,
    is_header: Callable[[list[str]], bool] | None = None,
    where: Where | None = None,
) -> Table:
    """Read a table, with each column under the name of its role.

    Args:
        path: The file, or a DataFrame in its place.
        required: The roles that the table must have.
        columns: The user's column for each role. The result's `roles` repeats them.
        roles: Every role that this kind of table has.
        other_names: For a role, the names that other programs give it, the likeliest first.
        is_header: As for `read_table`, in place of `required`.
        where: Keep only these rows. Its columns go by their names in the file.
    """
    columns, other_names = dict(columns or {}), other_names or {}
    check_roles(columns, roles)
    accepts = is_header or set(required).issubset

    def with_roles(keys: list[str]) -> list[str]:
        known = {role: [name] for role, name in columns.items()}
        found = [role for role, names in {**other_names, **known}.items() if {*map(column_key, names)} & {*keys}]
        return keys + found

    wanted = [columns.get(role, role) for role in required]
    nameable = " or ".join(role for role in required if role in roles)
    advice = f" Name another column with --column ROLE=NAME, where ROLE is {nameable}." if nameable else ""
    table = read_table(path, wanted, is_header=lambda keys: accepts(with_roles(keys)), advice=advice)
    table = replace(table, cells=table.cells[rows_where(table, where)]) if where else table
    taken = {role: table.text(name, allow_empty=True) for role, name in columns.items()}
    used = {column_key(name) for name in columns.values()}
    notes = []
    for role, names in other_names.items():
        found = [name for name in names if name in table and column_key(name) not in used]
        if found and role not in taken and (role not in table or role in used):
            taken[role] = table.text(found[0], allow_empty=True)
            used.add(column_key(found[0]))
            notes.append(f"The column {taken[role].name} is read as the {role}. --column {role}=NAME chooses another.")
    if not taken:
        return table
    others = table.cells.loc[:, [column_key(name) not in {*taken, *used} for name in table.cells.columns]]
    return replace(table, cells=others.assign(**taken), roles=columns, notes=tuple(notes))


def rows_where(table: Table, where: Where) -> pd.Series:
    """Which rows have one of the wanted values in each column, in any letter case."""
    kept = pd.Series(True, index=table.cells.index)
    for name, wanted in where.items():
        values = table.text(name, allow_empty=True)
        choices = [wanted] if isinstance(wanted, str) else wanted
        folded = values.str.casefold()
        if absent := [choice for choice in choices if not (folded[kept] == choice.casefold()).any()]:
            present = listing(values[kept].unique(), 20)
            raise NoSuchRows(f"{table.path} has no row where {name} is {absent[0]}. It has: {present}.")
        kept &= folded.isin([choice.casefold() for choice in choices])
    return kept
