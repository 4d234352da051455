"""A detector as one safetensors file, whose metadata holds its settings, class, normalisation and threshold."""

from dataclasses import asdict, dataclass
from pathlib import Path

from histobench.detect.config import DetectorConfig
from histobench.detect.model import Detector, build_detector
from histobench.models.preprocessing import Preprocessing
from histobench.models.weights import load_exactly, read_with_facts, save_with_facts
from histobench.runs.folder import RunFolder


@dataclass(frozen=True)
class TrainedDetector:
    model: Detector
    label: str
    threshold: float
    notes: tuple[str, ...] = ()


def save_detector(path: Path, trained: TrainedDetector) -> None:
    model = trained.model
    facts = {"label": trained.label, "threshold": trained.threshold, "preprocessing": asdict(model.preprocessing)}
    save_with_facts(path, model.state_dict(), facts | {"config": model.config.identity()})


def load_detector(folder: Path, **changes: object) -> TrainedDetector:
    """Load a finished run's detector. `changes` replace its stored settings."""
    run = RunFolder(folder)
    run.finished_record("detector")
    state, facts = read_with_facts(run.weights_file)
    config = DetectorConfig.checked(facts["config"] | {"weights": "none"} | changes)
    model = build_detector(config, Preprocessing(**facts["preprocessing"]))
    load_exactly(model, state, run.weights_file)
    own = facts["config"]["test_views"]
    other_views = (
        f"The run's threshold was chosen with --test-views {own}. With {config.test_views}, counts can differ widely, "
        "and the run's test scores do not apply."
    )
    return TrainedDetector(model, facts["label"], facts["threshold"], (other_views,) * (config.test_views != own))
