"""How the time of `labels count` grows with the points on one slide, inside an outline with a hole.

    python benchmarks/counting.py [--points 1000000] [--repeats 3]

The points are synthetic and lie evenly, which is the hardest case for a hot spot. The slide keeps its size, so the hot
spot holds more of them too. Exits with 1 if ten times the points take longer than n log n allows.
"""

import argparse
import json
import math
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import shapely

from histobench import count_cells, read_labels

SIDE_PX, MPP = 80_000, 0.25


def write_points(path: Path, n: int, seed: int) -> Path:
    xy = np.random.default_rng(seed).uniform(0, SIDE_PX, (n, 2))
    pd.DataFrame(xy, columns=["x", "y"]).assign(image="slide.svs", label="mitosis").to_csv(path, index=False)
    return path


def seconds(points: Path, regions: Path) -> tuple[float, float]:
    """The processor's time to read the points, and to count them."""
    start = time.process_time()
    labels = read_labels(points, mpp=MPP)
    read = time.process_time()
    count_cells(labels, regions=regions)
    return read - start, time.process_time() - read


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--points", type=int, default=1_000_000, help="the larger size; the smaller is a tenth")
    parser.add_argument("--repeats", type=int, default=3, help="times are the median of this many draws")
    options = parser.parse_args()
    sizes, times = (options.points // 10, options.points), []
    with tempfile.TemporaryDirectory() as scratch:
        points, regions = Path(scratch, "cells.csv"), Path(scratch, "slide.geojson")
        centre = shapely.Point(SIDE_PX / 2, SIDE_PX / 2)
        outline = centre.buffer(0.6 * SIDE_PX, quad_segs=500) - centre.buffer(0.05 * SIDE_PX)
        regions.write_text(json.dumps({"type": "Feature", "geometry": outline.__geo_interface__}))
        for n in sizes:
            runs = [seconds(write_points(points, n, seed), regions) for seed in range(options.repeats)]
            times.append([statistics.median(column) for column in zip(*runs, strict=True)])
            print(f"{n:>12,} points: reading {times[-1][0]:.2f} s, counting {times[-1][1]:.2f} s")
    allowed = sizes[1] * math.log(sizes[1]) / (sizes[0] * math.log(sizes[0]))
    whole, alone = sum(times[1]) / sum(times[0]), times[1][1] / times[0][1]
    print(
        f"Ten times the points take {whole:.1f} times as long, and {alone:.1f} without reading. n log n: {allowed:.1f}."
    )
    return 0 if max(whole, alone) <= allowed else 1


if __name__ == "__main__":
    sys.exit(main())
