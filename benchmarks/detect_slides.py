"""`detect predict` against the first release, whole commands with their defaults, on a slide of real tissue.

The slide is a mosaic of the frames of mitos14. Both sides have the first stage of RUN, a detector of the default
recipe. The first release runs it in every view everywhere, and has no second stage. `other_labs.py RUN views` shows
what is lost by looking again only at likely candidates. This needs Linux, and a clone with its history.
"""

import argparse
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
import tifffile
from comparisons.harness import Row, hardware, in_turn, show, without_our_variables
from PIL import Image

from histobench.models.weights import read_with_facts, save_with_facts
from histobench.report.predictions import write_predictions_report
from histobench.stats.matching import match_points

RELEASE, GOAL, MOST_GB, MOST_FOR_PAGES = "8e3da77", 3.5, 2, 0.1
FRAME_PX, MPP, RADIUS_UM, GLASS = (1536, 1408), 0.227, 7.5, 243
WITH_PEAK = """
import atexit, re, sys
from histobench.cli import main
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]))
main(sys.argv[1:])
"""
SETTINGS = "import json; from histobench.detect.config import DetectorConfig as c; print(json.dumps([*c.model_fields]))"


def write_mosaic(path: Path, data: Path, n_frames: int) -> tuple[np.ndarray, float]:
    """Lay the frames side by side, those of training last. Returns the others' mitoses, and the y at which they end."""
    images, labels = pd.read_csv(data / "images.csv"), pd.read_csv(data / "labels.csv")
    images = images.sort_values("split", key=lambda split: split == "train", kind="stable")[:n_frames]
    (width, height), across = FRAME_PX, min(11, len(images))  # the 44 frames that are scored fill four rows
    pixels = np.full((height * (math.ceil(len(images) / across) + 1), width * (across + 1), 3), GLASS, np.uint8)
    cells, scored_rows = [], max(1, (images["split"] != "train").sum() // across)
    for index, name in enumerate(images["image"]):
        x, y = index % across * width + width // 2, index // across * height + height // 2
        pixels[y : y + height, x : x + width] = Image.open(data / name).crop((0, 0, width, height))
        own = labels[(labels["image"] == Path(name).name) & (labels["x"] < width) & (labels["y"] < height)]
        cells.append(own[["x", "y"]].to_numpy(float) + np.array([x, y]))
    with tifffile.TiffWriter(path, bigtiff=True) as writer:
        for step in (1, 4, 16):
            tags = {"resolution": (1e4 / MPP / step,) * 2, "resolutionunit": "centimeter", "subfiletype": int(step > 1)}
            level = pixels if step == 1 else np.asarray(Image.fromarray(pixels).reduce(step))
            writer.write(level, tile=(256, 256), photometric="rgb", compression="jpeg", **tags)
    return np.concatenate(cells[: scored_rows * across]), (scored_rows + 0.5) * height


def released(folder: Path, run: Path) -> tuple[dict[str, str], Path]:
    """The environment that runs the first release, and a copy of the run with only the settings that it has."""
    archive = subprocess.check_output(["git", "archive", RELEASE, "src"], cwd=Path(__file__).parents[1])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    subprocess.run([sys.executable, "-m", "compileall", "-q", folder / "src"], check=True)
    environment = without_our_variables() | {"PYTHONPATH": str(folder / "src")}
    known = set(json.loads(subprocess.check_output([sys.executable, "-c", SETTINGS], env=environment)))
    weights = shutil.copytree(run, folder / "run") / "model.safetensors"
    state, facts = read_with_facts(weights)
    config = {key: value for key, value in facts["config"].items() if key in known - {"context_px"}}
    first_stage = {name: value for name, value in state.items() if not name.startswith("second.")}
    save_with_facts(weights, first_stage, facts | {"config": config})
    return environment, weights.parent


def f1_of(out: Path, cells: np.ndarray, bottom: float) -> float:
    found = pd.read_csv(out / "detections.csv").query(f"y < {bottom}")[["x", "y"]].to_numpy(float)
    return 2 * len(match_points(cells, found, radius=RADIUS_UM / MPP)) / (len(cells) + len(found))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds mitos14/")
    parser.add_argument("--frames", type=int, default=124, help="each is 0.11 mm2")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--engine", default="auto", help="for both sides")
    options, peaks = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as scratch:
        folder, os.environ["HISTOBENCH_CACHE"] = Path(scratch), str(Path(scratch, "cache"))
        slide = folder / "mosaic.tif"
        labels = write_mosaic(slide, options.data / "mitos14", options.frames)
        mm2 = min(options.frames, 124) * math.prod(FRAME_PX) * MPP**2 / 1e6

        def rate(name: str, environment: dict[str, str] | None, run: Path) -> float:
            shutil.rmtree(folder / name, ignore_errors=True)
            command = ["detect", "predict", run, slide, "--out", folder / name, "--engine", options.engine]
            began = time.perf_counter()
            printed = subprocess.check_output([sys.executable, "-c", WITH_PEAK, *command], env=environment)
            peaks[name] = int(printed.split()[-1]) * 1024 / 1e9
            return 60 * mm2 / (time.perf_counter() - began)

        sides = {"ours": (None, options.run), "released": released(folder, options.run)}
        rates = in_turn({name: partial(rate, name, *side) for name, side in sides.items()}, options.rounds)
        f1 = f1_of(folder / "ours", *labels)
        began = time.perf_counter()
        write_predictions_report(folder / "ours")  # every page again. It also finds the tissue, so this is a bound
        pages_s = time.perf_counter() - began
    added = pages_s / (60 * mm2 / median(rates["ours"]) - pages_s)
    print(f"{hardware()}\n{mm2:.1f} mm2 of tissue.")
    fast = show([Row("detect predict", "mm2/min", rates["ours"], rates["released"], GOAL)])
    print(f"  Our F1 on the {len(labels[0])} mitoses of validation and test: {f1:.3f}.")
    print(f"  Peak memory: {peaks['ours']:.2f} against {peaks['released']:.2f} GB (limit {MOST_GB}).")
    print(f"  Writing the pages takes at most {pages_s:.1f} s, and adds {added:.1%} (limit {MOST_FOR_PAGES:.0%}).")
    sys.exit(not (fast and peaks["ours"] < MOST_GB and added <= MOST_FOR_PAGES))


if __name__ == "__main__":
    main()
