"""Cross-validation of any kind of model: a run that holds an ordinary run for each fold."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from histobench.files.documents import read_yaml, write_yaml
from histobench.models.devices import World
from histobench.progress import log
from histobench.runs.folder import RunFolder
from histobench.training.config import Settings
from histobench.training.tracking import Tracker

TrainFold = Callable[[Any, Path], object]
"""Given the settings and a folder, trains without one fold and tests on it, or resumes or reuses that run."""


class FoldsFit:
    """The part of a `lifecycle.Fit` that runs the folds, one after another.

    A subclass adds to `begin` what it records of the data, and pools the folds' test predictions in `finish`.
    """

    def __init__(self, config: Settings, folds: Mapping[str, TrainFold], world: World) -> None:
        self.config, self.folds, self.world = config, folds, world

    def begin(self, run: RunFolder, asked: Any) -> None:
        run.update(folds=list(self.folds))

    def run(self, run: RunFolder, tracker: Tracker) -> dict[str, Any]:
        """Train the folds that have not finished, and return the facts for `run.json`."""
        for number, (name, train) in enumerate(self.folds.items(), 1):
            log.info(f"Fold {name} ({number} of {len(self.folds)}):")
            train(self.config.model_copy(update={"folds": None}), run.fold(name).path)
        return self.world.on_main(lambda: self._summarise(run))

    def _summarise(self, run: RunFolder) -> dict[str, Any]:
        """Store the values of `auto` on which all folds agree, and return the time that they took together."""
        parts = run.folds().values()
        first, *others = (read_yaml(part.config_file) for part in parts)
        shared = {key: value for key, value in first.items() if all(other.get(key) == value for other in others)}
        write_yaml(run.config_file, self.config.model_dump(mode="json") | shared | {"folds": self.config.folds})
        return {"training_seconds": round(sum(part.record()["training_seconds"] for part in parts), 1)}
