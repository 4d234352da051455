"""Store what a detector saw and found, and from that its metrics and report. Imports no PyTorch."""

from pathlib import Path

import pandas as pd
from PIL import Image

from histobench.datasets.load import SYNTHETIC_MARKER
from histobench.detect.data import DetectionData
from histobench.detect.earlier import leakage_notes, seen_by, seen_file
from histobench.files.atomic import writing
from histobench.files.documents import write_json
from histobench.files.tables import write_table
from histobench.images.slide import Slide
from histobench.labels.model import LabelSet
from histobench.labels.reading import Source
from histobench.notes import Alert
from histobench.progress import log
from histobench.report.detector import write_detector_report
from histobench.report.label_crops import CROP_PX
from histobench.runs.detector import DetectorResult
from histobench.runs.folder import RunFolder


def place_of(labels: Source) -> str:
    """Where the labels were read from, for a run's settings. It is empty for labels that were made in memory."""
    sources = labels.sources if isinstance(labels, LabelSet) else [labels]
    return str(Path(sources[0]).absolute()) if sources else ""


def store_data(run: RunFolder, data: DetectionData, earlier: Path | None = None) -> None:
    """Store the images and labels. If the model comes from an `earlier` run, also note what it has seen there."""
    notes = list(data.labels.notes)
    if earlier:
        write_table(seen_file(run), seen := seen_by(RunFolder(earlier)))
        notes = leakage_notes(seen, data.labels.images, earlier) + notes
    for note in notes:
        log.warning(note) if isinstance(note, Alert) else log.info(f"note: {note}")
    images = data.labels.images.filter(["case", "split", "mpp", "width", "height", "digest", "fold"])
    write_table(run.images_file, images.reset_index(names="image"))
    write_table(run.labels_file, data.labels.points.drop(columns="score"))
    synthetic = any((Path(file).parent / SYNTHETIC_MARKER).exists() for file in data.labels.images["file"])
    run.update(label=data.label, notes=notes, synthetic=synthetic, filters=list(data.labels.filters))
    run.update(cautions=[note for note in notes if isinstance(note, Alert)])


def store_predictions(run: RunFolder, split: str, found: pd.DataFrame) -> None:
    write_table(run.predictions_file(split), found)


def score_and_report(run: RunFolder, data: DetectionData) -> DetectorResult:
    """Write the metrics, the report and pictures of the mistakes.

    The pictures let the report be made again without the images.
    """
    result = DetectorResult(run.path)
    for image, mistakes in result.mistakes().groupby("image"):
        with Slide(data.labels.images["file"][image]) as slide:
            for mistake in mistakes.itertuples():
                with writing(run.mistake_file(result.main_split, mistake.Index)) as file:
                    Image.fromarray(slide.around(mistake.x, mistake.y, CROP_PX)).save(file, "JPEG", quality=92)
    write_json(run.metrics_file, result.scores)
    write_detector_report(result)
    return result
