"""2,000 resamples of AUROC and F1, for 118,000 synthetic predictions from 100 patients."""

from collections.abc import Iterator

import numpy as np
from scipy import special
from sklearn.metrics import f1_score, roc_auc_score

from comparisons.harness import Options, Row, in_turn, timed
from histobench.runs.predictions import Predictions
from histobench.runs.scoring import resample

PATCHES, PATIENTS, RESAMPLES = 118_000, 100, 2000
BASELINE_RESAMPLES = 100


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
    """The first of the very resamples that histobench draws."""
    patients, rng, draws = predictions.group_indices(), np.random.default_rng(0), []
    rows_of = [np.flatnonzero(patients == patient) for patient in range(PATIENTS)]
    for _ in range(BASELINE_RESAMPLES):
        rows = np.concatenate([rows_of[patient] for patient in rng.integers(PATIENTS, size=PATIENTS)])
        labels, scores = predictions.labels[rows], predictions.probabilities[rows, 1]
        draws.append((roc_auc_score(labels, scores), f1_score(labels, scores >= 0.5)))
    return np.array(draws)


def compare(options: Options) -> Iterator[Row | str]:
    predictions = synthetic_predictions()
    ours = resample(predictions, resamples=BASELINE_RESAMPLES)
    gap = np.abs(scikit_learn_loop(predictions) - np.column_stack([ours["auroc"].draws, ours["f1"].draws])).max()
    if not gap < 1e-9:
        raise SystemExit(f"The two sides' resamples differ by {gap}.")
    sides = {
        "ours": timed(lambda: resample(predictions, resamples=RESAMPLES), RESAMPLES),
        "baseline": timed(lambda: scikit_learn_loop(predictions), BASELINE_RESAMPLES),
    }
    yield Row("Bootstrap", "resamples/s", **in_turn(sides, options.rounds), goal=20)
    yield f"The baseline is timed on the first {BASELINE_RESAMPLES} resamples, where the sides differ by {gap:.0e}."
