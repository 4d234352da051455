"""Time of a vote and the next cell, in a small and in a large labelling project on synthetic images.

    python benchmarks/review_scaling.py [--votes 200]

Each project has its own `histobench review serve` process. A turn is the vote, written to the disk, and the
next cell's picture, over HTTP. The projects take turns, so that both meet the same load. Half of each queue
is voted on beforehand. Exits with 1 if a turn takes over 1.5 times as long in the large project.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import numpy as np
import pandas as pd

from histobench import LabelSet, init_review
from histobench.demo.synthetic_cells import write_cell_images
from histobench.review.store import Project, now

SMALL, LARGE, MAX_RATIO = 1_000, 100_000, 1.5
SIDE_PX, WARM_UP = 512, 10


def half_read_project(images: Path, out: Path, n: int) -> Path:
    rng = np.random.default_rng(n)
    x, y = rng.uniform(0, SIDE_PX, (2, n))
    names, classes = rng.choice(pd.read_csv(images)["image"], n), rng.choice(["mitosis", "hard-negative"], n)
    labels = LabelSet.build({"image": names, "x": x, "y": y, "label": classes})
    init_review(images, out, readers=["reader-a", "reader-b"], labels=labels)
    with Project(out).writing() as store:
        earlier = f"FROM queue WHERE position < {n // 2}"
        store.run(f"INSERT INTO votes SELECT NULL, cell, step, seat, seat, 'mitosis', ? {earlier}", now())
        store.run(f"INSERT INTO actions SELECT NULL, seat, hex(randomblob(16)), '{{}}', ? {earlier}", now())
        store.run("UPDATE seats SET done = ?, found = ? WHERE seat = 2", n // 2, n // 2)
    return out


@contextmanager
def second_reader(project: Path) -> Iterator[httpx.Client]:
    command = [sys.executable, "-m", "histobench", "review", "serve", str(project), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address, token = next(line for line in server.stdout if "reader-b" in line).split()[-1].split("#")
            headers = {"Authorization": f"Bearer {token}"}
            with httpx.Client(base_url=f"{address}api/v1", headers=headers, trust_env=False, timeout=60) as client:
                yield client
        finally:
            server.terminate()


def turns(client: httpx.Client) -> Iterator[float]:
    """The milliseconds of each."""
    state, rng = client.get("/state").json(), np.random.default_rng(0)
    while True:
        vote = {"action": "vote", "step": state["step"], "position": state["task"]["done"], "label": "mitosis"}
        start = time.perf_counter()
        state = client.post("/actions", json=vote | {"request": rng.bytes(16).hex()}).raise_for_status().json()
        client.get(f"/steps/{state['step']}/cells/{state['task']['done']}").raise_for_status()
        yield 1000 * (time.perf_counter() - start)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--votes", type=int, default=200, choices=range(20, 401), metavar="20..400")
    votes = parser.parse_args().votes
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        write_cell_images(folder, n_cases=4, side_px=SIDE_PX)
        projects = [half_read_project(folder / "images.csv", folder / f"{n}.review", n) for n in (SMALL, LARGE)]
        readers = [turns(stack.enter_context(second_reader(project))) for project in projects]
        timings = np.array([[next(reader) for reader in readers] for _ in range(WARM_UP + votes)])[WARM_UP:].T
    for n, times in zip((SMALL, LARGE), timings, strict=True):
        print(f"{n:>7,} cells: median {np.median(times):.1f} ms, 95th percentile {np.percentile(times, 95):.1f} ms")
    ratio = np.median(timings[1]) / np.median(timings[0])
    print(f"Ratio of the medians: {ratio:.2f} (at most {MAX_RATIO})")
    return int(ratio > MAX_RATIO)


if __name__ == "__main__":
    sys.exit(main())
