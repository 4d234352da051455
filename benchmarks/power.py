"""Does the stated number of patients give 80% power, and is the stated smallest difference found 4 times in 5?

    python benchmarks/power.py [--pilots 1000] [--seed 0]

A pilot is a synthetic study of two models. Studies of the size that it states are then drawn, and tested as `compare`
tests them. docs/guides/scores.md has the results.

- Patients needed: the pilot is asked about the true difference, and that many new patients are drawn.
- Smallest difference: the models are set as far apart as the pilot says it could show, in new studies of its size.
"""

import argparse
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy import special

from histobench.stats.detection import rate_figures
from histobench.stats.intervals import Figure
from histobench.stats.power import power_of
from histobench.stats.ranking import auroc

MEAN_ITEMS, PREVALENCE = 12, 0.4
TARGET = (75, 85)
"""For patients of equal size. Where a few are far larger than the rest, a small pilot often lacks them."""

Study = list[np.ndarray]
"""For each patient, a row per patch (label, A's score, B's score), or a row per model (TP, FP, FN)."""


@dataclass(frozen=True)
class Cell:
    """`labels` is mixed or one, for classifiers near an AUROC of 0.8, or points, for detectors near an F1 of 0.7."""

    labels: str
    patients: int
    sizes: str

    def draw(self, patients: int, gap: float, rng: np.random.Generator) -> Study:
        """Draw a study of two models whose true figures are `gap` apart."""
        relative = rng.lognormal(-0.5, 1, patients) if self.sizes == "lognormal" else np.ones(patients)
        sizes = np.ceil(MEAN_ITEMS * relative).astype(int)
        better = min((0.7 if self.labels == "points" else 0.8) + gap / 2, 0.95)
        truth = np.array([[better], [max(better - gap, 0.01)]])
        if self.labels == "points":
            recall = special.ndtr(np.sqrt(1.25) * special.ndtri(truth) + 0.5 * _correlated(rng, patients))
            tp = rng.binomial(sizes, recall)
            fp = rng.poisson(sizes * (1 - truth) * np.exp(0.8 * _correlated(rng, patients) - 0.32))
            return list(np.stack([tp, fp, sizes - tp]).T)
        groups = np.repeat(np.arange(patients), sizes)
        chance = rng.random(patients) < PREVALENCE if self.labels == "one" else rng.beta(2, 3, patients)
        labels = rng.random(len(groups)) < chance[groups]
        scores = 2 * special.ndtri(truth) * labels + _correlated(rng, patients)[:, groups]
        return np.split(np.vstack([labels, scores + _correlated(rng, len(groups))]).T, np.cumsum(sizes)[:-1])

    def difference(self, study: Study) -> Figure:
        if self.labels == "points":
            a, b = (rate_figures(*counts.T)["f1"] for counts in np.swapaxes(study, 0, 1))
            return a - b
        labels, *scores = np.concatenate(study).T
        groups = np.repeat(np.arange(len(study)), list(map(len, study)))
        support = min(len(np.unique(groups[labels == side])) for side in (0, 1))
        ranks = (np.unique(own, return_inverse=True)[1] for own in scores)
        a, b = (Figure.of(auroc(labels == 1, own, groups), support=support) for own in ranks)
        return a - b

    def shows(self, study: Study) -> bool:
        return (self.difference(study).p_value() or 1) < 0.05


CELLS = [Cell(*cell) for cell in product(("mixed", "one", "points"), (20, 40, 100), ("equal", "lognormal"))]


def _correlated(rng: np.random.Generator, size: int) -> np.ndarray:
    """Standard normal values with a row for each of two models, which correlate at 0.5."""
    return (rng.normal(size=size) + rng.normal(size=(2, size))) / np.sqrt(2)


def measure(cell: Cell, pilots: int, seed: int) -> tuple[float, float]:
    """Return the percentage of studies that showed the difference: of the stated size, and of the stated difference."""
    rng, n = np.random.default_rng([seed, CELLS.index(cell)]), cell.patients
    gap = 1.3 * np.std([cell.difference(cell.draw(n, 0, rng)).value for _ in range(50)])  # seldom shown by a pilot
    with_more, with_larger = [], []
    for _ in range(pilots):
        stated = power_of(replace(cell.difference(cell.draw(n, gap, rng)), value=gap), told_apart=False)
        if stated.patients_needed:
            with_more.append(cell.shows(cell.draw(stated.patients_needed, gap, rng)))
        if stated.smallest_difference:
            with_larger.append(cell.shows(cell.draw(n, stated.smallest_difference, rng)))
    return 100 * float(np.mean(with_more)), 100 * float(np.mean(with_larger))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pilots", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print("| Labels | Patients | Sizes | Power with the patients needed, % | Power for the smallest difference, % |")
    print("|---|---|---|---|---|")
    missed = []
    for cell in CELLS:
        needed, smallest = measure(cell, options.pilots, options.seed)
        print(f"| {cell.labels} | {cell.patients} | {cell.sizes} | {needed:.0f} | {smallest:.0f} |", flush=True)
        missed += [cell] * (cell.sizes == "equal" and not TARGET[0] <= round(needed) <= TARGET[1])
    if missed:
        raise SystemExit(f"Off target: {missed}")


if __name__ == "__main__":
    main()
