"""One detector's report, from its run folder alone."""

from histobench.files.documents import read_yaml
from histobench.images.rgb import read_rgb
from histobench.report import classifier as run_figures
from histobench.report import label_charts, label_tables
from histobench.report.label_crops import CROP_PX, marked
from histobench.report.page import write_page
from histobench.runs.detector import DetectorResult
from histobench.runs.folder import RunFolder


def write_detector_report(result: DetectorResult) -> None:
    run, split = RunFolder(result.path), result.main_split
    scores = result.scores[split]
    galleries: dict[str, list[tuple[str, str]]] = {"false positive": [], "missed": []}
    for row in result.mistakes().itertuples():
        if (file := run.mistake_file(split, row.Index)).exists():
            caption = f"Score {row.score:.2f}. {row.image} at {row.x:.0f}, {row.y:.0f}"
            galleries[row.kind].append((marked(read_rgb(file)), caption))
    images = result.images
    sizes = [
        (name, part["case"].nunique(), len(part), len(result.cells(name).points))
        for name in ("train", "val", "test")
        if len(part := images[images["split"] == name])
    ]
    write_page(
        run.report_file,
        "detector.html",
        title=run.path.resolve().name,
        record=run.record(),
        config=read_yaml(run.config_file),
        split=split,
        scores=scores,
        figures=label_charts.detection_curves([(split, scores.table[0])]),
        per_case=label_tables.of_frame("Each case", scores.table[0].per_case),
        curves=run_figures.learning_curves(run, {"val_f1": "F1", "val_map": "mAP"}),
        galleries=galleries,
        crop_px=CROP_PX,
        sizes=sizes,
    )
