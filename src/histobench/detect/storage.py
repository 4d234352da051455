"""A detector as one safetensors file, whose metadata holds its settings, class, normalisation and threshold."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from histobench.detect.config import DetectorConfig
from histobench.detect.earlier import with_model
from histobench.detect.familiarity import Familiar
from histobench.detect.model import Average, Detector, build_detector
from histobench.errors import InputError
from histobench.models.preprocessing import Preprocessing
from histobench.models.weights import load_exactly, read_with_facts, save_with_facts
from histobench.progress import log


@dataclass(frozen=True)
class TrainedDetector:
    """A network with its threshold. With several classes, `label` is a word for all and `threshold` the lowest."""

    model: Detector
    label: str
    threshold: float
    notes: tuple[str, ...] = ()
    class_thresholds: Mapping[str, float] = field(default_factory=dict)
    familiar: Familiar | None = None  # a model from the first release has none

    @property
    def thresholds(self) -> dict[str, float]:
        """Each class's threshold, also if there is only one."""
        return dict(self.class_thresholds) or {self.label: self.threshold}

    def at(self, thresholds: float | Mapping[str, float]) -> "TrainedDetector":
        """Return the same detector with another threshold for each class, or with one for all."""
        each = dict(thresholds) if isinstance(thresholds, Mapping) else dict.fromkeys(self.thresholds, thresholds)
        return replace(self, threshold=min(each.values()), class_thresholds=each if len(each) > 1 else {})

    def counted(self, found: pd.DataFrame) -> NDArray[np.bool_]:
        """Return which of these detections score above the threshold of their class."""
        own = found["label"].map(self.class_thresholds).astype(float) if self.class_thresholds else self.threshold
        return (found["score"] > own).to_numpy()


def save_detector(path: Path, trained: TrainedDetector) -> None:
    model = trained.model
    facts: dict[str, Any] = {"label": trained.label, "threshold": trained.threshold, "thresholds": trained.thresholds}
    facts |= {"preprocessing": asdict(model.preprocessing), "config": model.config.identity()}
    facts |= {"familiar": trained.familiar and asdict(trained.familiar)}
    facts |= {"members": len(model.members)} if isinstance(model, Average) else {}
    save_with_facts(path, model.state_dict(), facts)


def load_detector(folder: Path, **changes: object) -> TrainedDetector:
    """Load a finished run's detector. `changes` replace its stored settings."""
    run = with_model(folder)
    file = run.weights_file
    state, facts = read_with_facts(file)
    config = DetectorConfig.checked(facts["config"] | {"weights": "none"} | changes)
    members = [build_detector(config, Preprocessing(**facts["preprocessing"])) for _ in range(facts.get("members", 1))]
    model = Average(members) if "members" in facts else members[0]
    load_exactly(model, state, file)
    own = facts["config"]["test_views"]
    other_views = (
        f"The run's threshold was chosen with --test-views {own}. With {config.test_views}, counts can differ widely, "
        "and the run's test scores do not apply."
    )
    averaged = f"The model is the average of {len(members)} folds, which the run's test scores are not of."
    untested = len(members) > 1 and not run.record().get("evaluation")
    notes = (other_views,) * (config.test_views != own) + (averaged,) * untested
    trained = TrainedDetector(model, facts["label"], facts["threshold"], notes)
    familiar = Familiar(**facts["familiar"]) if facts.get("familiar") else None
    return replace(trained, familiar=familiar).at(facts.get("thresholds", trained.threshold))


def continuing(folder: Path, config: DetectorConfig) -> Detector:
    """Build a detector with the weights of an earlier one. Other classes than its own get a new head.

    A second stage that it lacks begins with its backbone.
    """
    earlier = load_detector(folder).model
    if isinstance(earlier, Average):
        raise InputError(f"{folder} is the average of several folds. Give --from the run of one fold, in folds/.")
    model = build_detector(config.model_copy(update={"weights": "none"}), earlier.preprocessing)
    if config.second_stage and not earlier.config.second_stage:
        log.info(f"{folder} has no second stage, so that is learnt anew, beginning with its backbone.")
    same_classes = earlier.config.several_classes == config.several_classes
    kept = {name: value for name, value in earlier.state_dict().items() if same_classes or "naming_head" not in name}
    own, copied = model.state_dict(), {f"second.{name}": value for name, value in kept.items()}
    load_exactly(model, {name: kept.get(name, copied.get(name, value)) for name, value in own.items()}, folder)
    model.config = config
    return model
