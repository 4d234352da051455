"""Time and peak memory of `predict` and `detect predict`, as a slide's canvas and its tissue grow."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from comparisons.processes import in_new_process

MAX_GB, MAX_FOR_CANVAS = 2, 1.3
SLIDES = {"small": (25_000, 1), "wide": (100_000, 1), "full": (100_000, 4)}  # the side in px, and islands of tissue
ISLAND_TILES = 20
PEAK = """
import atexit, re, sys
from histobench.cli import main
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]))
main(sys.argv[1:])
"""


def prepare(folder: Path) -> tuple[dict[str, Path], dict[str, float]]:
    import synthetic_slides as made

    runs = {"predict": made.classifier(folder), "detect predict": made.detector(folder)}
    return runs, {name: made.write_slide(folder / f"{name}.tif", *of, ISLAND_TILES) for name, of in SLIDES.items()}


def measure(*arguments: object) -> tuple[float, float]:
    """Seconds and GB of a whole command. This needs Linux."""
    began = time.monotonic()
    done = subprocess.run([sys.executable, "-c", PEAK, *map(str, arguments)], check=True, capture_output=True)
    return time.monotonic() - began, int(done.stdout.split()[-1]) * 1024 / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", default="auto")
    engine, met = parser.parse_args().engine, True
    with tempfile.TemporaryDirectory() as scratch:
        folder, os.environ["HISTOBENCH_CACHE"] = Path(scratch), str(Path(scratch, "cache"))
        runs, areas = in_new_process(prepare, folder)
        for command, run in runs.items():
            seconds = {}
            for name, (side_px, _) in SLIDES.items():
                options = ["--out", folder / f"{command} {name}", "--engine", engine]
                seconds[name], gb = measure(*command.split(), run, folder / f"{name}.tif", *options)
                print(
                    f"{command}, {side_px:,} px, {areas[name]:.1f} mm2: {seconds[name]:.1f} s, {gb:.2f} GB", flush=True
                )
                met &= gb < MAX_GB
            canvas, tissue = seconds["wide"] / seconds["small"], seconds["full"] / seconds["wide"]
            print(f"  16 times the canvas: {canvas:.2f}x (limit {MAX_FOR_CANVAS}). 4 times the tissue: {tissue:.2f}x")
            met &= canvas < MAX_FOR_CANVAS
    sys.exit(not met)


if __name__ == "__main__":
    main()
