"""Performance by how many annotators agreed on a patch's label."""

import pandas as pd

from histobench.files.tables import read_table
from histobench.runs.folder import RunFolder
from histobench.runs.predictions import Predictions
from histobench.stats.classification import point_metrics


def by_agreement(run: RunFolder, predictions: Predictions) -> dict[str, dict[str, float]]:
    """`n` and the metrics for each value of the data's `agreement` column. Empty if it has none."""
    table = read_table(run.patches_file, ["id"])
    if "agreement" not in table:
        return {}
    known = dict(zip(table.text("id"), table.text("agreement", allow_empty=True), strict=True))
    levels = pd.Series(predictions.ids).map(known)
    parts = {level: predictions.take((levels == level).to_numpy()) for level in sorted(set(levels) - {""})}
    return {level: {"n": len(p)} | point_metrics(p.labels, p.probabilities) for level, p in parts.items()}
