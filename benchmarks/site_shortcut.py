"""Is a model that knows only the site at 0.5 within sites, and called out? And is one that knows the class left alone?

    python benchmarks/site_shortcut.py [--trials 300] [--seed 0]

The sites' shares of positive patches run from 15 to 85%. A score is what the model knows, plus a patient's effect, plus
noise. The warnings are those of `score --by site` and `robustness`. docs/reference/results.md has the results.
"""

import argparse
from itertools import product

import numpy as np
from scipy import special

from histobench.stats.sites import auroc_within

MODELS = {"The site": (1.5, 0.0), "Both": (1.5, 1.5), "The class": (0.0, 1.5)}
"""How far a score moves with the log odds of the patch's site, and with its label."""
SIZES = [(30, 3), (100, 3), (100, 10)]
"""Patients and sites."""
MEAN_PATCHES = 20


def measure(knows: str, n_patients: int, n_sites: int, trials: int, seed: int) -> dict[str, float]:
    """Return the mean AUROCs, and the percentage of studies with each warning."""
    rng, (of_site, of_class), rows = np.random.default_rng([seed, n_patients, n_sites]), MODELS[knows], []
    for _ in range(trials):
        sizes = np.ceil(MEAN_PATCHES * rng.lognormal(-0.5, 1, n_patients)).astype(int)
        patients = np.repeat(np.arange(n_patients), sizes)
        sites = patients % n_sites
        chances = np.linspace(0.15, 0.85, n_sites)[sites]
        labels = (rng.random(len(sites)) < chances).astype(np.intp)
        scores = of_site * special.logit(chances) + of_class * labels
        scores += rng.normal(size=n_patients)[patients] + rng.normal(size=len(sites))
        found = auroc_within(labels, special.expit(np.column_stack([-scores, scores])), patients, sites)
        rows.append(
            [found.overall.value, found.within.value, 100 * found.is_part_shortcut, 100 * found.is_all_shortcut]
        )
    return dict(zip(["overall", "within", "warned", "called_out"], np.mean(rows, axis=0), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print("| The model knows | Patients | Sites | AUROC | Within sites | Either warning, % | Learnt the site, % |")
    print("|---|---|---|---|---|---|---|")
    for knows, (patients, sites) in product(MODELS, SIZES):
        found = measure(knows, patients, sites, options.trials, options.seed)
        figures = "{overall:.2f} | {within:.2f} | {warned:.0f} | {called_out:.0f}".format(**found)
        print(f"| {knows} | {patients} | {sites} | {figures} |")


if __name__ == "__main__":
    main()
