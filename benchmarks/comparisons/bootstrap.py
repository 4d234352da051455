"""Every figure of `score` with its interval, for 118,000 synthetic predictions from 100 patients."""

import time
from collections.abc import Iterator

import numpy as np
import percentile_bootstrap
from scipy import special
from sklearn.metrics import f1_score, roc_auc_score

from comparisons.harness import Options, Row, in_turn, timed
from histobench.runs.predictions import Predictions
from histobench.runs.scoring import figures_of, score_predictions

PATCHES, PATIENTS = 118_000, 100


def synthetic_predictions() -> Predictions:
    """Patients differ in size and in how they score. Each has both classes, and no two scores are equal."""
    rng = np.random.default_rng(0)
    patients = rng.choice(PATIENTS, PATCHES, p=rng.dirichlet(np.full(PATIENTS, 3)))
    labels = (rng.random(PATCHES) < rng.beta(4, 4, PATIENTS)[patients]).astype(np.intp)
    positive = special.expit(rng.normal(1.5 * labels - 0.75 + rng.normal(0, 0.5, PATIENTS)[patients]))
    return Predictions(
        ids=np.arange(PATCHES).astype(str),
        classes=("normal", "tumour"),
        labels=labels,
        probabilities=np.column_stack([1 - positive, positive]),
        groups=np.char.mod("patient-%03d", patients),
    )


def scikit_learn_loop(predictions: Predictions) -> np.ndarray:
    """The jackknife's variances of AUROC and F1."""
    patients, labels, scores = predictions.group_indices(), predictions.labels, predictions.probabilities[:, 1]
    kept = (patients != patient for patient in range(PATIENTS))
    values = [(roc_auc_score(labels[rows], scores[rows]), f1_score(labels[rows], scores[rows] >= 0.5)) for rows in kept]
    return (PATIENTS - 1) * np.var(values, axis=0)


def compare(options: Options) -> Iterator[Row | str]:
    predictions = synthetic_predictions()
    ours = figures_of(predictions)
    gap = np.abs(scikit_learn_loop(predictions) / [ours["auroc"].variance, ours["f1"].variance] - 1).max()
    if not gap < 1e-6:
        raise SystemExit(f"The two sides' variances differ by a share of {gap}.")
    arrays = predictions.labels, predictions.probabilities[:, 1], predictions.group_indices()
    work = {
        "ours": lambda: score_predictions(predictions),
        "loop": lambda: scikit_learn_loop(predictions),
        "bootstrap": lambda: percentile_bootstrap.ranking_draws(*arrays),
    }
    rates = in_turn({name: timed(side, 1, time.process_time) for name, side in work.items()}, options.rounds)
    yield Row("Intervals, against a scikit-learn loop", "scores per CPU second", rates["ours"], rates["loop"])
    yield Row("Intervals, against 2,000 resamples", "scores per CPU second", rates["ours"], rates["bootstrap"], goal=1)
    yield f"The variances differ from the loop's by a share of {gap:.0e}."
