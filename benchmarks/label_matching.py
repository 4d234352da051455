"""Time and memory of comparing two synthetic label sets on one slide, at two sizes of the same density.

    python benchmarks/label_matching.py [--spacing-px 100] [--repeats 3]

Each run is a fresh process that reads both CSV files and compares them. Exits with 1 if the large
comparison takes 2 GB, or more than 12 times as long as the small one.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from histobench import compare_labels, read_labels

RADIUS_PX = 25
DENSE, SMALL, LARGE = 10_000, 100_000, 1_000_000
MAX_GB, MAX_RATIO = 2, 12


class Run(NamedTuple):
    read_s: float
    compare_s: float
    peak_gb: float
    agreed: int


def write_sets(folder: Path, n: int, spacing_px: float) -> None:
    """B has four fifths of A's cells, clicked about 5 px away, and as many others as it lacks."""
    rng = np.random.default_rng(n)
    side, shared = spacing_px * n**0.5, n * 4 // 5
    a = rng.uniform(0, side, (n, 2))
    b = np.concatenate([a[:shared] + rng.normal(0, 4, (shared, 2)), rng.uniform(0, side, (n - shared, 2))])
    for name, points in [("a", a), ("b", rng.permutation(b))]:
        rows = pd.DataFrame(points.round(1), columns=["x", "y"]).assign(image="slide.svs", label="cell")
        rows.to_csv(folder / f"{name}{n}.csv", index=False)


def ours(a: Any, b: Any) -> int:
    return compare_labels(a, b, radius_px=RADIUS_PX).agreed


def dense(a: Any, b: Any) -> int:
    """The usual way: SciPy's solver on the matrix of all distances."""
    cost = cdist(a.xy, b.xy)
    cost[cost > RADIUS_PX + 1e-9] = RADIUS_PX * len(cost)
    return int((cost[linear_sum_assignment(cost)] <= RADIUS_PX + 1e-9).sum())


def measure(method: Callable[[Any, Any], int], folder: Path, n: int) -> Run:
    start = time.perf_counter()
    a, b = (read_labels(folder / f"{name}{n}.csv") for name in "ab")
    read = time.perf_counter()
    agreed = method(a, b)
    end = time.perf_counter()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Run(read - start, end - read, peak / 1e9, agreed)


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--spacing-px", type=float, default=100, help="one cell to a square of this side")
    parser.add_argument("--repeats", type=int, default=3, help="times are the median of this many runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for n in (DENSE, SMALL, LARGE):
            in_new_process(write_sets, folder, n, options.spacing_px)
        runs: dict[tuple[str, int], list[Run]] = {}
        for method, n in [(dense, DENSE), (ours, DENSE), *[(ours, SMALL), (ours, LARGE)] * options.repeats]:
            runs.setdefault((method.__name__, n), []).append(in_new_process(measure, method, folder, n))
    every = {key: pd.DataFrame(found) for key, found in runs.items()}
    table = pd.concat(every, names=["method", "points", "run"]).groupby(["method", "points"], sort=False)
    results = table.agg({"read_s": "median", "compare_s": "median", "peak_gb": "max", "agreed": "max"})
    print(results.round(2).to_string())
    small, large = results.loc["ours", SMALL], results.loc["ours", LARGE]
    alone = large.compare_s / small.compare_s
    whole = (large.read_s + large.compare_s) / (small.read_s + small.compare_s)
    print(f"Ten times the points take {whole:.1f} times as long, and {alone:.1f} times without reading.")
    same = results.agreed["dense", DENSE] == results.agreed["ours", DENSE]
    return 0 if same and large.peak_gb < MAX_GB and max(whole, alone) <= MAX_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
