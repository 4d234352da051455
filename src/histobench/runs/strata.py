"""`--by` for a classifier's predictions: divide them by a column, and say if the score rests on that column."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from histobench.cohort.strata import Strata, columns_named, divide, one_value_each, sites_from_barcodes
from histobench.files.tables import column_key
from histobench.runs.predictions import Predictions
from histobench.stats.intervals import Estimate
from histobench.stats.sites import auroc_within, shortcut_notes


def strata_of(column: str, sources: Sequence[Predictions]) -> tuple[Strata, list[str]]:
    """Return the rows of each value of a column, and notes. The sources hold the same patches in the same order."""
    ids, groups = pd.Index(sources[0].ids), sources[0].groups
    tables = [source.others for source in sources]
    if column_key(str(column)) == "site":
        tables = [*sites_from_barcodes(tables, pd.Series(ids), None if groups is None else pd.Series(groups))]
    stated = [values.set_axis(ids) for values in columns_named(column, tables)]
    return divide(column, one_value_each(column, stated, ids, "patch"), "patch", sources[0].group_indices(), "group")


def within_strata(column: str, predictions: Predictions, strata: Strata) -> tuple[Estimate, list[str]]:
    """Return the AUROC among patches that share a value, and a warning if the overall AUROC owes much to the column."""
    stratum = np.empty(len(predictions), dtype=np.intp)
    for number, rows in enumerate(strata.values()):
        stratum[rows] = number
    found = auroc_within(predictions.labels, predictions.probabilities, predictions.group_indices(), stratum)
    return shortcut_notes(found, column)
