"""`--by COLUMN`: divide patches, images or cells by a column, such as the site or the scanner, and name the worst.

runs/strata.py finds the column for a classifier's predictions, and labels/strata.py for labels and detections.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from histobench.cohort.patients import sites_of
from histobench.errors import InputError, counted, listing
from histobench.files.conventions import in_natural_order, in_one_spelling, loosely, without_point_zero
from histobench.files.tables import FAILED_FORMULAS, FAILED_LOOKUPS, column_key
from histobench.stats.intervals import MIN_GROUPS, Estimate

MAX_STRATA = 2_000
UNKNOWN = "(empty)"

Tables = Sequence[pd.DataFrame | None]
Strata = dict[str, NDArray[np.intp]]
"""The rows of each value of a column, with the values in natural order."""


def columns_named(column: str, tables: Tables, option: str = "--by") -> list[pd.Series]:
    """Return every column of this name as text, with "" where it is empty. There must be one."""
    if not isinstance(column, str):
        raise InputError("`by` names a column. Pass a DataFrame that has that column.")
    columns = [(str(name), values) for table in tables if table is not None for name, values in table.items()]
    found = [values for name, values in columns if name == column]
    found = found or [values for name, values in columns if column_key(name) == column_key(column)]
    if not found:
        names = dict.fromkeys(name for name, _ in columns)
        raise InputError(f"{option}: there is no column named {column}. The columns are: {listing(names, 20)}.")
    texts = [values.astype(object).where(values.notna(), "").map(str).astype(object) for values in found]
    if failed := sorted({value for values in texts for value in values.unique()}.intersection(FAILED_FORMULAS)):
        raise InputError(f"{option}: {column} holds {failed[0]}, which a spreadsheet's formula leaves when it fails.")
    return [without_point_zero(values.mask(values.isin(FAILED_LOOKUPS), "")) for values in texts]


def sites_from_barcodes(tables: Tables, names: pd.Series, patients: pd.Series | None) -> Tables:
    """Return the tables. If none has a column `site`, add one from the TCGA barcodes in `names` or `patients`."""
    if any(column_key(str(name)) == "site" for table in tables if table is not None for name in table):
        return list(tables)
    sites = sites_of(names, patients)
    return [*tables, None if sites is None else sites.to_frame("site")]


def one_value_each(column: str, stated: Sequence[pd.Series], names: pd.Index, noun: str) -> pd.Series:
    """Return the value for each of `names`, by which the series are indexed. They must agree, or be empty."""
    given = pd.concat(stated)
    given = given[(given != "") & given.index.isin(names)]
    differing = loosely(given).groupby(level=0, sort=False).nunique() > 1 if given.index.has_duplicates else given[:0]
    if len(clashes := differing.index[differing.to_numpy(dtype=bool)]):
        raise InputError(
            f"--by: the values of {column} differ for {counted(len(clashes), noun)}: {listing(clashes, 3)}. "
            f"Each {noun} must have one."
        )
    return given[~given.index.duplicated()].reindex(names, fill_value="")


def divide(column: str, values: pd.Series, noun: str, units: ArrayLike, unit: str) -> tuple[Strata, list[str]]:
    """Return the rows of each value, and notes.

    Args:
        column: The column's name.
        values: Its text in each row.
        noun: What a row is, such as "patch".
        units: Each row's patient, or whatever else an interval leaves out in turn.
        unit: What those are called, such as "case".
    """
    values, notes = in_one_spelling(pd.Series(values.replace("", UNKNOWN).to_numpy()), f"Values of {column}")
    rows = {str(name): places for name, places in values.groupby(values).indices.items()}
    if len(rows) > MAX_STRATA:
        raise InputError(f"--by: {column} has {len(rows):,} values, and the limit is {MAX_STRATA:,}.")
    rows, of_row = {name: rows[name] for name in in_natural_order(rows)}, np.asarray(units)
    if UNKNOWN in rows:
        notes.append(f"No {column} is known for {counted(len(rows[UNKNOWN]), noun)}. See the row {UNKNOWN}.")
    if few := [name for name, own in rows.items() if len(np.unique(of_row[own])) < MIN_GROUPS]:
        notes.append(
            f"No intervals where {column} is {listing(few, 10)}: they take at least {counted(MIN_GROUPS, unit)}."
        )
    if shared := int((values.groupby(of_row).nunique() > 1).sum()):
        notes.append(f"Counted under more than one {column}: {counted(shared, unit)}.")
    return rows, notes


def lowest(column: str, figures: Mapping[str, Estimate], metric: str = "AUROC") -> tuple[str | None, list[str]]:
    """Return the value of the column at which a figure is lowest, if at least two have one, and notes."""
    known = {name: figure.value for name, figure in figures.items() if figure.value is not None}
    lacking: dict[str | None, list[str]] = {}
    for name in (name for name in figures if name not in known):
        lacking.setdefault(figures[name].reason, []).append(name)
    notes = [f"No {metric} where {column} is {listing(names, 10)}: {reason}." for reason, names in lacking.items()]
    known.pop(UNKNOWN, None)  # it is no site
    if len(known) < 2:
        return None, notes
    worst = min(known, key=known.__getitem__)
    if max(known.values()) == known[worst]:
        return worst, [f"{metric} is the same for each {column}.", *notes]
    note = f"{metric} is lowest where {column} is {worst}: {figures[worst]}."
    return worst, [f"{note} The lowest of several is low partly by chance.", *notes]
