"""How long site-preserving folds take, and how well they balance the classes beside a random deal of the sites."""

import argparse
import time

import numpy as np

from histobench.cohort.folds import balance_sites, imbalance

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--sites", type=int, default=40)
parser.add_argument("--folds", type=int, default=5)
options = parser.parse_args()

for seed, n_classes in enumerate((2, 2, 4, 8)):
    rng = np.random.default_rng(seed)
    counts = np.ceil(rng.lognormal(5, 1, (options.sites, 1)) * rng.dirichlet(np.ones(n_classes), options.sites))
    began = time.process_time()
    folds, proven = balance_sites(counts, options.folds)
    seconds, portions = time.process_time() - began, counts / counts.sum(axis=0)
    deals = [imbalance(portions, rng.permutation(options.sites) % options.folds, options.folds) for _ in range(100)]
    share = imbalance(portions, folds, options.folds) / np.mean(deals)
    print(f"{n_classes} classes: {seconds:.1f} s of CPU, {share:.1%} of the imbalance by chance, proven: {proven}")
