"""How often do the 95% intervals hold the truth, and how often is a difference claimed between equal models?

    python benchmarks/coverage.py [--trials 2000] [--seed 0] [--csv cells.csv] [--folds]

Each trial draws a synthetic study whose true figures are known, with three models: A, its equal, and a worse one.
Coverage of a difference is of A minus the worse. A false claim is an interval of A minus its equal that excludes 0.
The percentile bootstrap is measured on the same studies. docs/reference/results.md describes them, with the results.

With --folds, each study is cross-validated, with a linear classifier fitted anew in each of five folds.
"""

import argparse
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import product

import numpy as np
import pandas as pd
import percentile_bootstrap as baseline
from scipy import special

from histobench.stats.classification import against_the_rest, mean_auroc
from histobench.stats.detection import rate_figures
from histobench.stats.intervals import Figure

PATIENTS = (10, 20, 40, 100)
FOLDS, FEATURES = 5, 8
MEAN_PATCHES, MEAN_MITOSES, PREVALENCE = 30, 20, 0.4
SHIFTS = np.array([1, 1, 0.8])
"""How far each model sets the classes apart, as a share of how far A does."""
COVERAGE, MOST_FALSE_CLAIMS = (92, 99), 6.5

Measured = tuple[str, np.ndarray, list[Figure], list[np.ndarray] | None]
"""A figure's name and, for each model, its true value, its `Figure` and the bootstrap's draws."""


@dataclass(frozen=True)
class Cell:
    """`labels` is mixed or one, for a classifier whose true AUROC is `truth`, or points, for a detector of that F1."""

    patients: int
    sizes: str
    labels: str
    truth: float


CELLS = [
    Cell(patients, sizes, labels, truth)
    for labels, truths in [("mixed", (0.75, 0.9, 0.98)), ("one", (0.75, 0.9, 0.98)), ("points", (0.5, 0.7, 0.9))]
    for patients, sizes, truth in product(PATIENTS, ("equal", "lognormal"), truths)
]


def _relative_sizes(cell: Cell, rng: np.random.Generator) -> np.ndarray:
    return rng.lognormal(-0.5, 1, cell.patients) if cell.sizes == "lognormal" else np.ones(cell.patients)


def _correlated(rng: np.random.Generator, size: int) -> np.ndarray:
    """Standard normal values with a row for each model, which correlate at 0.5 between models."""
    return (rng.normal(size=size) + rng.normal(size=(len(SHIFTS), size))) / np.sqrt(2)


def _patches(cell: Cell, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Draw each patch's patient and label."""
    labels = np.zeros(1)
    while labels.min() == labels.max():  # a study of one class has no AUROC
        groups = np.repeat(np.arange(cell.patients), np.ceil(MEAN_PATCHES * _relative_sizes(cell, rng)).astype(int))
        if cell.labels == "one":
            chance = rng.random(cell.patients) < PREVALENCE
        else:
            chance = rng.beta(5 * PREVALENCE, 5 * (1 - PREVALENCE), cell.patients)
        labels = (rng.random(len(groups)) < chance[groups]).astype(np.intp)
    return groups, labels


def _classifiers(cell: Cell, rng: np.random.Generator, with_baseline: bool) -> Iterator[Measured]:
    """A score is its class's mean, plus a patient's effect, plus noise of the same variance."""
    groups, labels = _patches(cell, rng)
    shifts = 2 * special.ndtri(cell.truth) * SHIFTS
    logits = shifts[:, None] * (labels - 0.5) + _correlated(rng, cell.patients)[:, groups]
    scores = special.expit(logits + _correlated(rng, len(groups)))
    figures = [against_the_rest(labels, np.column_stack([1 - row, row]), groups, 1) for row in scores]
    draws = [baseline.auroc_and_f1(labels, row, groups) for row in scores] if with_baseline else None
    right = special.ndtr(shifts / np.sqrt(8))  # both the sensitivity and the specificity
    truths = {"auroc": special.ndtr(shifts / 2), "f1": 2 * PREVALENCE * right / (2 * PREVALENCE * right + 1 - right)}
    for index, (name, truth) in enumerate(truths.items()):
        yield name, truth, [model[name] for model in figures], draws and [model[index] for model in draws]


def _detectors(cell: Cell, rng: np.random.Generator, with_baseline: bool) -> Iterator[Measured]:
    """Cases differ in their share of mitoses found and in their false positives. Precision equals recall."""
    mitoses = rng.poisson(MEAN_MITOSES * _relative_sizes(cell, rng))
    truth = special.ndtr(special.ndtri(cell.truth) - (1 - SHIFTS))
    tp = rng.binomial(
        mitoses, special.ndtr(np.sqrt(1.25) * special.ndtri(truth)[:, None] + 0.5 * _correlated(rng, cell.patients))
    )
    fp = rng.poisson(MEAN_MITOSES * (1 - truth)[:, None] * np.exp(0.8 * _correlated(rng, cell.patients) - 0.32))
    figures = [rate_figures(hits, false, mitoses - hits)["f1"] for hits, false in zip(tp, fp, strict=True)]
    drawn = baseline.weights(cell.patients).T
    draws = list(baseline.divide(2 * tp @ drawn, (tp + fp + mitoses) @ drawn)) if with_baseline else None
    yield "detection f1", truth, figures, draws


def _outcome(truth: np.ndarray, own: tuple, worse: tuple, equal: tuple) -> dict[str, float]:
    """From three intervals. One that is missing (NaN) counts towards `no_interval` alone."""
    if np.isnan(own[0]):
        return {"no_interval": 100}
    return {
        "no_interval": 0,
        "coverage": 100 * (own[0] <= truth[0] <= own[1]),
        "width": own[1] - own[0],
        "difference_coverage": 100 * (worse[0] <= truth[0] - truth[2] <= worse[1]),
        "difference_width": worse[1] - worse[0],
        "found": 100 * (worse[0] > 0),
        "false_claims": 100 * (not equal[0] <= 0 <= equal[1]),
    }


def measure(cell: Cell, trials: int, seed: int, *, with_baseline: bool = True) -> pd.DataFrame:
    """Return a row for each figure and method, with percentages of the trials and mean widths."""
    rng, rows = np.random.default_rng([seed, CELLS.index(cell)]), []
    study = _detectors if cell.labels == "points" else _classifiers
    for _ in range(trials):
        for name, truth, (a, equal, worse), draws in study(cell, rng, with_baseline):
            estimates = (figure.estimate() for figure in (a, a - worse, a - equal))
            bounds = {"jackknife": np.array([(found.low, found.high) for found in estimates], dtype=float)}
            if draws:
                contrasts = draws[0], draws[0] - draws[2], draws[0] - draws[1]
                bounds["bootstrap"] = [baseline.interval(values, cell.patients) for values in contrasts]
            rows += [{"figure": name, "method": method} | _outcome(truth, *of) for method, of in bounds.items()]
    return pd.DataFrame(rows).groupby(["figure", "method"], as_index=False).mean().assign(**asdict(cell))


FOLD_CELLS = [cell for cell in CELLS if cell.labels != "points" and cell.patients >= 20 and cell.truth < 0.98]


def _fitted(features: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the weights and the offset of a linear discriminant, with its covariance shrunk halfway to a sphere."""
    means = np.array([features[labels == side].mean(axis=0) for side in (0, 1)])
    covariance = np.cov((features - means[labels]).T)
    weights = np.linalg.solve((covariance + np.eye(FEATURES) * covariance.trace() / FEATURES) / 2, means[1] - means[0])
    return weights, -weights @ means.mean(axis=0)


def cross_validated(cell: Cell, rng: np.random.Generator) -> tuple[np.ndarray, list[Figure]]:
    """Return each model's pooled out-of-fold AUROC: the true one of its five classifiers, and the one measured.

    The features vary as the scores of `_classifiers` do. `cell.truth` is the AUROC of the best possible classifier.
    """
    groups, labels = _patches(cell, rng)
    while min(len(np.unique(groups[labels == side])) for side in (0, 1)) < 2:  # or a fold would lack a class to learn
        groups, labels = _patches(cell, rng)
    shares = np.bincount(groups, labels) / np.bincount(groups)
    folds = (np.argsort(np.argsort(shares, kind="stable")) % FOLDS)[groups]  # by patient, and stratified
    of_patients, of_patches = (_correlated(rng, n * FEATURES) for n in (cell.patients, len(groups)))
    truths, figures = [], []
    for model, shift in enumerate(2 * special.ndtri(cell.truth) * SHIFTS):
        apart = np.full(FEATURES, shift / np.sqrt(FEATURES))
        noise = of_patients[model].reshape(-1, FEATURES)[groups] + of_patches[model].reshape(-1, FEATURES)
        features = noise + labels[:, None] * apart
        fits = [_fitted(features[folds != fold], labels[folds != fold]) for fold in range(FOLDS)]
        weights, offsets = map(np.array, zip(*fits, strict=True))
        scores = (features * weights[folds]).sum(axis=1) + offsets[folds]
        figures.append(mean_auroc(labels, special.expit(np.column_stack([-scores, scores])), groups))
        # For new patients: a positive that one fold's classifier scores, against a negative that any one's does.
        variances = 2 * (weights**2).sum(axis=1)
        gaps = (weights @ apart + offsets)[:, None] - offsets
        truths.append(special.ndtr(gaps / np.sqrt(variances[:, None] + variances)).mean())
    return np.array(truths), figures


def measure_folds(cell: Cell, trials: int, seed: int) -> dict[str, float]:
    """Return percentages of the trials. The truth is that of a study's own classifiers, or its mean: the recipe's."""
    rng = np.random.default_rng([seed, CELLS.index(cell), FOLDS])
    studies = [cross_validated(cell, rng) for _ in range(trials)]
    of_recipe, rows = np.mean([truth for truth, _ in studies], axis=0), []
    for truth, (a, equal, worse) in studies:
        bounds = [(found.low, found.high) for found in (figure.estimate() for figure in (a, a - worse, a - equal))]
        own, recipe = _outcome(truth, *bounds), _outcome(of_recipe, *bounds)
        rows.append(
            {
                "Coverage, these classifiers": own["coverage"],
                "Of the difference": own["difference_coverage"],
                "Coverage, the recipe": recipe["coverage"],
                "Of its difference": recipe["difference_coverage"],
                "False differences": recipe["false_claims"],
            }
        )
    return pd.DataFrame(rows).mean().to_dict()


def fold_summary(cells: pd.DataFrame) -> str:
    """A Markdown row for each number of patients and kind of labels, with the range of its cells."""
    columns = cells.columns.difference(list(asdict(CELLS[0])), sort=False)
    lines = [["Labels", "Patients", *(f"{name}, %" for name in columns)], ["---"] * (2 + len(columns))]
    for (labels, patients), rows in cells.groupby(["labels", "patients"]):
        lines.append([labels, str(patients), *(f"{rows[c].min():.0f} to {rows[c].max():.0f}" for c in columns)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def misses(cells: pd.DataFrame) -> pd.DataFrame:
    """The jackknife's rows that are off target."""
    ours = cells[cells["method"] == "jackknife"].round(6)
    covered = ours["coverage"].between(*COVERAGE) & ours["difference_coverage"].between(*COVERAGE)
    return ours[~covered | (ours["false_claims"] > MOST_FALSE_CLAIMS) | (ours["no_interval"] > 0)]


def summary(cells: pd.DataFrame) -> str:
    """A Markdown row for each figure and number of patients, over its cells. The bootstrap's are in brackets."""
    columns = {
        "Coverage, %": lambda rows: "{:.1f} to {:.1f}".format(*rows["coverage"].agg(["min", "max"])),
        "Mean width": lambda rows: f"{rows['width'].mean():.3f}",
        "Coverage of the difference, %": lambda rows: "{:.1f} to {:.1f}".format(
            *rows["difference_coverage"].agg(["min", "max"])
        ),
        "Its mean width": lambda rows: f"{rows['difference_width'].mean():.3f}",
        "Difference found, %": lambda rows: f"{rows['found'].mean():.0f}",
        "Most false claims, %": lambda rows: f"{rows['false_claims'].max():.1f}",
    }
    lines = [["Figure", "Patients", *columns], ["---"] * (2 + len(columns))]
    for (figure, patients), rows in cells.groupby(["figure", "patients"], sort=False):
        ours, theirs = (rows[rows["method"] == method] for method in ("jackknife", "bootstrap"))
        lines.append([figure, str(patients), *(f"{cell(ours)} ({cell(theirs)})" for cell in columns.values())])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=2000, help="Studies in each cell.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--csv", help="Also write every cell to this file.")
    parser.add_argument("--folds", action="store_true", help="Measure pooled out-of-fold intervals.")
    options = parser.parse_args()
    if options.folds:
        cells = pd.DataFrame([asdict(cell) | measure_folds(cell, options.trials, options.seed) for cell in FOLD_CELLS])
    else:
        cells = pd.concat([measure(cell, options.trials, options.seed) for cell in CELLS], ignore_index=True)
    if options.csv:
        cells.to_csv(options.csv, index=False)
    if options.folds:
        return print(fold_summary(cells))
    print(summary(cells.sort_values(["figure", "patients"])))
    if len(missed := misses(cells)):
        raise SystemExit(f"Off target:\n{missed.to_string(index=False)}")


if __name__ == "__main__":
    main()
