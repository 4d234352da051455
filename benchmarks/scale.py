"""Time and memory of each stage of a run, on 30,000 and on 300,000 synthetic patches. Linux only.

    python benchmarks/scale.py [--patches 30000] [--side-px 48] [--folder DIR]

Each stage has a new process, and is timed after its imports. Memory is the peak of the anonymous pages, sampled every
10 ms, so it leaves out the mapped cache. Exits with 1 if ten times the patches take over 12 times as long, or if a
stage takes 2 GB.
"""

import argparse
import os
import re
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import histobench
from histobench.datasets.load import SYNTHETIC_MARKER, load_patches
from histobench.datasets.pixels import scan

FACTOR, MAX_RATIO, MAX_GB = 10, 12, 2
REPEATS = {"audit": 1, "cache": 1, "second start": 3, "run": 1, "report": 3}  # the short ones take a median
PATCHES_PER_PATIENT = 100
SPLITS = ["train"] * 8 + ["val", "test"]
GROUPS = r"(patient-\d+)_"
TINY = {"model": "test_resnet", "weights": "none", "epochs": 1, "batch_size": 256, "img_size": 16, "test_views": 1}


def write_patches(folder: Path, n: int, side_px: int) -> None:
    """Flat colours with a little noise in a corner, so that the files are small and no two are alike."""
    if (folder / SYNTHETIC_MARKER).exists():
        return
    rng = np.random.default_rng(0)
    for i in range(n):
        patient, label = i // PATCHES_PER_PATIENT, i % 2
        pixels = np.full((side_px, side_px, 3), rng.normal(150 - 20 * label, 15, 3), np.uint8)
        pixels[:2, :2] = rng.integers(256, size=(2, 2, 3))
        file = folder / SPLITS[patient % len(SPLITS)] / str(label) / f"patient-{patient}_{i}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(file, compress_level=1)
    (folder / SYNTHETIC_MARKER).write_text("These patches are synthetic.\n")


def fill_cache(data: Path) -> None:
    scan(load_patches(data).rows["path"].tolist(), keep_pixels=True)


def measure(stage: str, data: Path, run: Path) -> tuple[float, float]:
    """Seconds and GB."""
    work, arguments, options = {
        "audit": lambda: (histobench.audit_data, [data], {"group_pattern": GROUPS}),
        "cache": lambda: (fill_cache, [data], {}),
        "second start": lambda: (fill_cache, [data], {}),
        "run": lambda: (histobench.train, [data, run], TINY | {"group_pattern": GROUPS, "device": "cpu"}),
        "report": lambda: (histobench.write_report, [run], {}),
    }[stage]()
    peak_kib = 0

    def watch() -> None:
        nonlocal peak_kib
        while True:
            peak_kib = max(peak_kib, int(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0]))
            time.sleep(0.01)

    threading.Thread(target=watch, daemon=True).start()
    began = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - began, peak_kib * 1024 / 1e9


def stages(data: Path) -> dict[str, tuple[float, float]]:
    found = {}
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["HISTOBENCH_CACHE"], run = f"{scratch}/cache", Path(scratch, "run")
        for stage, repeats in REPEATS.items():
            with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as process:
                tries = sorted(process.submit(measure, stage, data, run).result() for _ in range(repeats))
            found[stage] = tries[repeats // 2]
            print(f"{data.name}, {stage}: {found[stage][0]:.1f} s, {found[stage][1]:.2f} GB", file=sys.stderr)
        found["the run's epoch"] = pd.read_csv(run / "history.csv")["seconds"][0], found["run"][1]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--patches", type=int, default=30_000, help="of the smaller side")
    parser.add_argument("--side-px", type=int, default=48, help="at 48, the larger cache is over 2 GB")
    parser.add_argument("--folder", type=Path, help="keeps the patches for the next time")
    options = parser.parse_args()
    sizes, found = (options.patches, FACTOR * options.patches), []
    with tempfile.TemporaryDirectory() as scratch:
        for n in sizes:
            data = (options.folder or Path(scratch)) / f"{n}-of-{options.side_px}-px"
            write_patches(data, n, options.side_px)
            found.append(stages(data))
    print(f"{'':16}{sizes[0]:>18,}{sizes[1]:>18,}   ratio")
    failed = False
    for stage in found[0]:
        (small_s, small_gb), (large_s, large_gb) = (side[stage] for side in found)
        print(f"{stage:16}{small_s:8.1f} s{small_gb:5.2f} GB{large_s:8.1f} s{large_gb:5.2f} GB{large_s / small_s:8.1f}")
        failed |= large_s / small_s > MAX_RATIO or large_gb >= MAX_GB
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
