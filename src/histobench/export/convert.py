"""Export a run's model. The files reach their folder only once they have given the original's results."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from histobench.classify.model import Calibrated, Classifier
from histobench.classify.storage import trained_classifier
from histobench.detect.predict import trained_detector
from histobench.errors import InputError
from histobench.export import to_onnx, to_wsinfer
from histobench.files.atomic import new_folder, require_empty
from histobench.files.frames import Place
from histobench.inference.onnx_models import require_onnx
from histobench.results import Result
from histobench.runs.folder import RunFolder
from histobench.stats.operating_point import OperatingPoint

FORMATS = ("onnx", "wsinfer")


@dataclass(frozen=True)
class Exported(Result):
    """The result of `export_model`.

    `difference` is the largest that the check found between the exported model and the original. `operating_point`
    is a classifier's, for the probabilities that the exported model gives.
    """

    format: str
    files: list[Path]
    difference: float
    notes: list[str]
    operating_point: OperatingPoint | None = None


def export_model(
    run: Place,
    out: str | Path,
    *,
    to: str,
    model_mpp: float | None = None,
    patch_px: int | None = None,
    test_views: int | None = None,
    model: str | None = None,
    weights: str | None = None,
    operating_point: str | None = None,
    calibrated: bool = False,
) -> Exported:
    """Write a classifier or a detector as ONNX, or a classifier for WSInfer, and check it against the original.

    Args:
        run: A finished run, or its folder.
        out: The folder for the exported files.
        to: "onnx" or "wsinfer".
        model_mpp: The micrometres per pixel of the training patches, if the run does not know them.
        patch_px: The side of a training patch in pixels, in place of the run's.
        test_views: Average over 1, 2, 4 or 8 flips and turns of each image. By default, as in the run.
        model: For a model that your own code builds, `FILE.py:FUNCTION`. Code runs only if it is named here.
        weights: Where a probe's encoder weights are, if they have moved.
        operating_point: Choose a classifier's threshold on its validation patches by this rule, in place of the run's
            own: "balanced_accuracy", "f1", or such as "sensitivity=0.95".
        calibrated: Build a classifier's calibration into the exported model. Its threshold is then on that scale.

    Example:
        >>> export_model("runs/classifier", "exported", to="wsinfer", model_mpp=0.5, patch_px=32).format
        'wsinfer'
    """
    run, out, to = Path(run), Path(out), to.lower()
    if to not in FORMATS:
        raise InputError(f"A model cannot be exported to {to}. Choose from: {', '.join(FORMATS)}.")
    require_empty(out)
    if to == "onnx":
        require_onnx()
    trained: Any
    if RunFolder(run).finished_record("classifier", "detector")["kind"] == "classifier":
        trained, notes = trained_classifier(
            run,
            model=model,
            weights=weights,
            test_views=test_views,
            patch_px=patch_px,
            model_mpp=model_mpp,
            operating_point=operating_point,
        )
        if calibrated:
            _calibrate(trained, run)
        point = trained.operating_point
        write: Any = to_onnx.write_classifier if to == "onnx" else to_wsinfer.write_classifier
    elif to != "onnx":
        raise InputError(f"WSInfer runs classifiers only, and {run} is a detector. Use --to onnx.")
    elif calibrated or any(value is not None for value in (model_mpp, patch_px, model, weights, operating_point)):
        raise InputError(
            "--model-mpp, --patch-px, --model, --weights, --operating-point and --calibrated are for classifiers."
        )
    else:
        trained, write = trained_detector(run, None, test_views=test_views), to_onnx.write_detector
        notes, point = list(trained.notes), None
    with new_folder(out) as scratch:
        difference = write(trained, scratch)
    return Exported(to, sorted(out.glob("[!.]*")), difference, notes, point)


def _calibrate(classifier: Classifier, run: Path) -> None:
    if (point := classifier.operating_point) is None:
        raise InputError(f"--calibrated needs validation patches of two classes or more, and {run} had one.")
    classifier.module = Calibrated(classifier.module, point)
    classifier.operating_point = point.after_calibration()
