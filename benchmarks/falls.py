"""How often does the 95% interval of a fall in AUROC hold the truth, and how often is a fall claimed that is none?

    python benchmarks/falls.py [--trials 1000] [--seed 0]

The studies are those of coverage.py, with patients of unequal sizes. A model's true AUROC is 0.9 on the internal set,
and on the external one either 0.75 or 0.9 again. A false claim is an interval that excludes 0 in the second case.
"""

import argparse
from itertools import product

import numpy as np
from coverage import Cell, _classifiers

from histobench.stats.intervals import Figure, unpaired_difference

PATIENTS = ((20, 10), (40, 40), (100, 20))


def _auroc(patients: int, labels: str, truth: float, rng: np.random.Generator) -> list[Figure]:
    _, _, models, _ = next(_classifiers(Cell(patients, "lognormal", labels, truth), rng, with_baseline=False))
    return models[:1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=1000, help="Studies in each row.")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    print("| Patients inside, outside | Labels of a patient | Coverage, % | Fall found, % | False claims, % |")
    for (inside, outside), labels in product(PATIENTS, ("mixed", "one")):
        outcomes = []
        for _ in range(options.trials):
            internal = _auroc(inside, labels, 0.9, rng)
            fall, none = (
                unpaired_difference(internal, _auroc(outside, labels, to, rng)).estimate() for to in (0.75, 0.9)
            )
            outcomes.append([fall.low <= 0.15 <= fall.high, fall.low > 0, not none.low <= 0 <= none.high])
        shares = " | ".join(f"{share:.1f}" for share in 100 * np.mean(outcomes, axis=0))
        print(f"| {inside}, {outside} | {labels} | {shares} |")


if __name__ == "__main__":
    main()
