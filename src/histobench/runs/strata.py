"""Divide predictions by a column, such as the site or the scanner, for `--by`."""

from collections.abc import Mapping, Sequence

import pandas as pd
from numpy.typing import NDArray

from histobench.errors import InputError, counted, listing
from histobench.files.conventions import in_natural_order, in_one_spelling, loosely
from histobench.files.tables import column_key
from histobench.runs.predictions import Predictions
from histobench.stats.intervals import MIN_GROUPS, Estimate

MAX_STRATA = 2_000
UNKNOWN = "(empty)"


def strata_of(column: str, sources: Sequence[Predictions]) -> tuple[dict[str, NDArray], list[str]]:
    """Return the rows of each value of a column, and notes. The sources hold the same patches in the same order."""
    if not isinstance(column, str):
        raise InputError("`by` names a column. Pass a DataFrame with `label`, `prob_<class>` and that column.")
    tables = [source.others for source in sources if source.others is not None]
    columns = [(name, values) for table in tables for name, values in table.items()]
    found = [values for name, values in columns if name == column]
    found = found or [values for name, values in columns if column_key(str(name)) == column_key(column)]
    if not found:
        names = dict.fromkeys(str(name) for name, _ in columns)
        raise InputError(f"--by: there is no column named {column}. The columns are: {listing(names, 20)}.")
    first, *further = (pd.Series(values.fillna("").replace(["", "#N/A"], UNKNOWN).to_numpy()) for values in found)
    for other in further:
        if len(differing := sources[0].ids[(loosely(first) != loosely(other)).to_numpy()]):
            raise InputError(
                f"--by: two columns named {column} differ for {counted(len(differing), 'patch')}: "
                f"{listing(differing, 3)}."
            )
    values, notes = in_one_spelling(first, f"Values of {column}")
    rows = {str(name): places for name, places in values.groupby(values).indices.items()}
    if len(rows) > MAX_STRATA:
        raise InputError(f"--by: {column} has {len(rows):,} values, and the limit is {MAX_STRATA:,}.")
    units = pd.Series(sources[0].group_indices())
    if few := [name for name in in_natural_order(rows) if units[rows[name]].nunique() < MIN_GROUPS]:
        notes.append(f"No intervals where {column} is {listing(few, 10)}: they take at least {MIN_GROUPS} groups.")
    if shared := int((values.groupby(units).nunique() > 1).sum()):
        notes.append(f"Counted under more than one {column}: {counted(shared, 'group')}.")
    return {name: rows[name] for name in in_natural_order(rows)}, notes


def lowest(column: str, aurocs: Mapping[str, Estimate]) -> tuple[str | None, list[str]]:
    """Return the value of the column with the lowest AUROC, if at least two have one, and notes."""
    known = {name: auroc.value for name, auroc in aurocs.items() if auroc.value is not None}
    notes = []
    if lacking := [name for name in aurocs if name not in known]:
        notes.append(f"No AUROC where {column} is {listing(lacking, 10)}: all its patches are of one class.")
    if len(known) < 2:
        return None, notes
    worst = min(known, key=known.__getitem__)
    note = f"AUROC is lowest where {column} is {worst}: {aurocs[worst]}. The lowest of several is low partly by chance."
    return worst, [note, *notes]
