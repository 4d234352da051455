"""Cross-validate a classifier: pool the folds' predictions, and store their average as the run's model."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from histobench.classify import results
from histobench.classify.config import ClassifierConfig
from histobench.classify.data import AuditedData
from histobench.classify.storage import save_average
from histobench.errors import counted, listing
from histobench.models.devices import World
from histobench.runs.folder import RunFolder
from histobench.stats.classification import point_metrics
from histobench.stats.intervals import Estimate, Floats
from histobench.training.folds import FoldsFit

_POOLING_GAP = 0.02
Train = Callable[[ClassifierConfig, AuditedData, Path], object]


class CrossValidation(FoldsFit):
    """Runs a classifier's folds with `train`, and scores every patch by the model that did not see its fold."""

    def __init__(self, config: ClassifierConfig, data: AuditedData, train: Train, world: World) -> None:
        def train_fold(part: AuditedData, settings: ClassifierConfig, out: Path) -> None:
            train(settings, part, out)

        super().__init__(config, {name: partial(train_fold, part) for name, part in data.folds.items()}, world)
        self.data = data

    def begin(self, run: RunFolder, asked: Any) -> None:
        super().begin(run, asked)
        run.update(task=self.data.patches.task, published=None, cautions=results.cautions(asked, self.data.patches))
        results.store_data(run, self.data)
        results.log_audit(self.data.audit)

    def finish(self, run: RunFolder) -> dict[str, Estimate]:
        pooled = np.empty((len(self.data.patches), len(self.data.patches.classes)))
        for name, part in self.data.folds.items():
            pooled[part.patches.indices("test")] = run.fold(name).predictions("test").probabilities
        results.store_predictions(run, self.data, "test", pooled)
        save_average(run.weights_file, [fold.weights_file for fold in run.folds().values()])
        run.update(notes=self._notes(pooled))
        return results.tracked(results.score_and_report(run))

    def _notes(self, pooled: Floats) -> list[str]:
        labels, folds = self.data.patches.label_indices(), self.config.folds
        by = f" by {folds}" if isinstance(folds, str) and folds.casefold() != "fold" else ""
        notes = [
            f"Pooled over {counted(len(self.folds), 'fold')}{by}: each patch is predicted by the model that did not "
            "see its fold. The intervals allow for other test patients, and not for other training data."
        ]
        for name, part in self.data.folds.items():
            trained = set(part.patches.rows["label"].iloc[part.patches.indices("train")])
            if lacking := [label for label in part.patches.classes if label not in trained]:
                notes.append(f"The model of fold {name} was trained without {listing(lacking)}, and so misses it.")
        held_out = [part.patches.indices("test") for part in self.data.folds.values()]
        aurocs = np.array([point_metrics(labels[rows], pooled[rows])["auroc"] for rows in held_out])
        together, known = point_metrics(labels, pooled)["auroc"], aurocs[~np.isnan(aurocs)]
        if len(known) > 1 and abs(known.mean() - together) > _POOLING_GAP:
            notes.append(
                f"The folds' own AUROCs average {known.mean():.3f}, and the pooled one is {together:.3f}. Pooling also "
                "ranks one fold's patches against another's, and so feels differences between the folds' models, and "
                "between their shares of each class. Report both."
            )
        return notes
