"""Store what a run saw and what it predicted, and from that its metrics and report. Imports no PyTorch."""

import numpy as np
from PIL import Image

from histobench.classify.data import AuditedData
from histobench.errors import RunFailed
from histobench.files.atomic import writing
from histobench.files.documents import write_json
from histobench.files.tables import write_table
from histobench.report.run import write_run_report
from histobench.runs.folder import RunFolder
from histobench.runs.predictions import Predictions, write_predictions
from histobench.runs.result import RunResult
from histobench.stats.classification import confident_mistakes
from histobench.stats.intervals import Floats

_PICTURE_PX = 256


def store_data(run: RunFolder, data: AuditedData) -> None:
    write_json(run.audit_file, data.audit)
    write_table(
        run.patches_file,
        data.patches.rows.drop(columns="path").assign(digest=data.pixels.digests, content=data.pixels.contents),
    )


def as_predictions(data: AuditedData, split: str, probabilities: Floats) -> Predictions:
    if not np.isfinite(probabilities).all():
        raise RunFailed(f"The model gives NaN for some {split} patches. Train it with a lower lr.")
    patches, indices = data.patches, data.patches.indices(split)
    rows = patches.rows.iloc[indices]
    groups = rows["group"].to_numpy() if patches.has_groups else None
    return Predictions(rows["id"].to_numpy(), patches.label_indices()[indices], probabilities, patches.classes, groups)


def store_predictions(run: RunFolder, data: AuditedData, split: str, probabilities: Floats) -> None:
    """With pictures of the worst mistakes, so that the report can be made again without the data."""
    predictions = as_predictions(data, split, probabilities)
    write_predictions(run.predictions_file(split), predictions)
    rows = data.patches.indices(split)
    for mistake in confident_mistakes(predictions.labels, probabilities):
        picture = Image.fromarray(data.pixels[rows[mistake]])
        picture.thumbnail((_PICTURE_PX, _PICTURE_PX))
        with writing(run.mistake_file(split, mistake)) as file:
            picture.save(file, format="JPEG", quality=92)


def score_and_report(run: RunFolder) -> RunResult:
    result = RunResult(run.path)
    write_json(run.metrics_file, result.scores)
    write_run_report(result)
    return result
