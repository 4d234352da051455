"""The patch tables of a label review: the ranked list of suspect labels, and the table with the corrections."""

from collections.abc import Mapping

import pandas as pd

from histobench.datasets.patches import PatchSet
from histobench.datasets.table import table_rows
from histobench.files.columns import names_in_header
from histobench.files.tables import column_key, read_table

RANKING = ("suspect_rank", "suspicion", "suspected", "predicted_label", "run_probability", "source_row")
"""The columns that `labels suspects` adds."""
SUSPECT, CONTROL, PLAIN = "suspect", "control", "patch"
"""Why a patch was read, in the column `read_as` of a corrected table."""
CHANGED, CONFIRMED, UNDECIDED = "changed", "confirmed", "undecided"
"""The outcome of reading a patch, in the column `read_outcome`."""
_SET_ASIDE = ("id", "digest", "content")  # a `PatchSet` keeps these names for itself


def whole_rows(patches: PatchSet, columns: Mapping[str, str] | None = None) -> pd.DataFrame:
    """Return every row and column of a patch table, with absolute paths. `columns` are those it was read with."""
    rows = table_rows(patches)
    header = names_in_header(patches.source) if patches.source.is_file() else set()
    for name in sorted(header.intersection(_SET_ASIDE) - {column_key(name) for name in (columns or {}).values()}):
        rows[name] = read_table(patches.source, [name]).text(name, allow_empty=True).to_numpy()
    return rows
