"""Training on a GPU beside ChampKit's settings, all at 224 px. Needs no data and no network.

Exits with 1 if a ratio misses its goal.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
from comparisons import champkit_side, our_side
from comparisons.harness import Row, hardware, show
from comparisons.processes import jobs_in_turn
from PIL import Image

LIMIT_S = 330
SIDE_PX = 224


def write_synthetic(folder: Path, n_train: int) -> None:
    """PNG files of blotches and grain."""

    def write(number: int) -> None:
        rng = np.random.default_rng(number)
        blotches = Image.fromarray(rng.integers(90, 230, (28, 28, 3), dtype=np.uint8)).resize((SIDE_PX, SIDE_PX))
        path = folder / ("train" if number < n_train else "val") / str(number % 2) / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        grain = rng.integers(16, size=(SIDE_PX, SIDE_PX, 3), dtype=np.uint8)
        Image.fromarray(np.asarray(blotches).clip(max=240) + grain).save(path)

    with ThreadPoolExecutor() as threads:
        list(threads.map(write, range(n_train + 8)))


def compare(asked: argparse.Namespace, scratch: Path) -> Iterator[Row | str]:
    """Compiling comes last, and has only the time that is left."""
    end, data = time.monotonic() + LIMIT_S, scratch / "synthetic"
    write_synthetic(data, asked.patches)
    shared = {"data": data, "scratch": scratch, "device": asked.device, "weights": "none"}
    shared |= {"batch_size": asked.batch_size} if asked.batch_size else {}
    fast = shared | {"freeze_stride": 4}  # as with pretrained weights
    batch = asked.batch_size or champkit_side.BATCH
    jobs = {
        "baseline": partial(champkit_side.train, data=data, device=asked.device, pretrained=False, batch=batch),
        "champkit-code": partial(our_side.train, recipe="champkit-code", **shared),
        "fast": partial(our_side.train, resident="always", **fast),
        "streamed": partial(our_side.train, resident="never", **fast),
        "in memory": partial(our_side.step_on_one_batch, **fast),
    }
    measure = partial(jobs_in_turn, rounds=asked.rounds, turn_s=asked.seconds, lead_s=asked.seconds / 4)
    rates = measure(jobs, limit_s=120)
    for work, name, against, goal in [
        ("fast, resident, against ChampKit's settings", "fast", "baseline", 8),
        ("fast, streamed, against the same", "streamed", "baseline", None),
        ("champkit-code, against the same", "champkit-code", "baseline", None),
        ("fast, resident, against a batch in memory", "fast", "in memory", 0.85),
    ]:
        yield Row(work, "patches/s", rates[name], rates[against], None if asked.device == "cpu" else goal)
    if asked.compile != "none":
        pair = {"ours": partial(jobs["fast"], compile=asked.compile), "baseline": jobs["fast"]}
        left_s = end - time.monotonic() - 3 * asked.rounds * asked.seconds
        try:
            rates = measure(pair, limit_s=max(1, left_s))
            yield Row(f"fast with compile={asked.compile}, against fast", "patches/s", **rates)
        except (TimeoutError, EOFError) as error:
            yield f"fast with compile={asked.compile} was not measured: {str(error) or 'it failed'}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu only shows that the benchmark runs")
    parser.add_argument("--patches", type=int, default=8400)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=4, help="the length of a turn")
    parser.add_argument("--batch-size", type=int, help="for every side; default: each recipe's own")
    parser.add_argument("--compile", default="reduce-overhead", help="a mode of torch.compile, or none")
    asked = parser.parse_args()
    if asked.device != "cpu" and not torch.cuda.is_available():
        parser.error("there is no CUDA device here")
    if asked.patches < (asked.batch_size or champkit_side.BATCH) or asked.rounds < 1:
        parser.error("it takes at least one batch of patches, and one round")
    gpu = "No GPU is used" if asked.device == "cpu" else torch.cuda.get_device_name(asked.device)
    print(f"{gpu}. {hardware()}\nMedians of {asked.rounds} rounds, with the lowest and highest ratio.", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["HISTOBENCH_CACHE"] = str(Path(scratch, "cache"))
        met = show(compare(asked, Path(scratch)))
    sys.exit(not met)


if __name__ == "__main__":
    main()
