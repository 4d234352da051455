"""Time from a vote to the next cell on the screen, in a small and in a large labelling project on synthetic images.

    python benchmarks/review_scaling.py [--votes 100]

Each project has its own `histobench review serve` process on loopback, and its own page in headless Chromium. A turn
lasts from the key's own time stamp, through the vote's write to the disk, to the end of the frame that draws the next
cell. The projects take turns, so that both meet the same load. Half of each queue is voted on beforehand. Exits with 1
if the 95th percentile in the large project is over 100 ms, or its median over 1.5 times that in the small one.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
from playwright.sync_api import Browser, sync_playwright

from histobench import LabelSet, init_review
from histobench.demo.synthetic_cells import write_cell_images
from histobench.review.store import Project, now

SMALL, LARGE, MAX_RATIO, MAX_MS = 1_000, 100_000, 1.5, 100
SIDE_PX, WARM_UP = 512, 5
STOPWATCH = """() => {
  const stage = document.querySelector(".stage"), before = stage.dataset.showing;
  addEventListener("keydown", (event) => (window.pressed = event.timeStamp), { once: true });
  window.turn = new Promise((resolve) => {
    const watch = new MutationObserver(() => {
      if ((stage.dataset.showing ?? before) === before) return;
      watch.disconnect();
      requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - window.pressed)));
    });
    watch.observe(stage, { attributeFilter: ["data-showing"] });
  });
}"""


def half_read_project(images: Path, out: Path, n: int) -> Path:
    rng = np.random.default_rng(n)
    x, y = rng.uniform(0, SIDE_PX, (2, n))
    names, classes = rng.choice(pd.read_csv(images)["image"], n), rng.choice(["mitosis", "hard-negative"], n)
    labels = LabelSet.build({"image": names, "x": x, "y": y, "label": classes})
    init_review(images, out, readers=["reader-a", "reader-b"], labels=labels)
    with Project(out).writing() as store:
        earlier = f"FROM queue WHERE position < {n // 2}"
        store.run(f"INSERT INTO votes SELECT NULL, cell, step, seat, seat, 'mitosis', ?, 0 {earlier}", now())
        store.run(f"INSERT INTO actions SELECT NULL, seat, hex(randomblob(16)), '{{}}', ? {earlier}", now())
        store.run("UPDATE seats SET done = ?, found = ? WHERE seat = 2", n // 2, n // 2)
    return out


@contextmanager
def link_of_second_reader(project: Path) -> Iterator[str]:
    command = [sys.executable, "-m", "histobench", "review", "serve", str(project), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield next(line for line in server.stdout if "reader-b" in line).split()[-1]
        finally:
            server.terminate()


def turns(browser: Browser, link: str) -> Iterator[float]:
    """The milliseconds of each."""
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    page.goto(link)
    page.wait_for_selector("dialog[data-ready]")
    page.keyboard.press("Enter")
    while True:
        if page.locator(".hold button").count():  # the last turn was so slow that the page waits for Space
            page.keyboard.press("Space")
        page.wait_for_selector(".stage[data-ready]")
        page.evaluate(STOPWATCH)
        page.keyboard.press("1")
        yield page.evaluate("window.turn")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--votes", type=int, default=100, choices=range(5, 401), metavar="5..400")
    votes = parser.parse_args().votes
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        write_cell_images(folder, n_cases=4, side_px=SIDE_PX)
        projects = [half_read_project(folder / "images.csv", folder / f"{n}.review", n) for n in (SMALL, LARGE)]
        browser = stack.enter_context(sync_playwright()).chromium.launch(executable_path=shutil.which("chromium"))
        readers = [turns(browser, stack.enter_context(link_of_second_reader(project))) for project in projects]
        timings = np.array([[next(reader) for reader in readers] for _ in range(WARM_UP + votes)])[WARM_UP:].T
    for n, times in zip((SMALL, LARGE), timings, strict=True):
        print(f"{n:>7,} cells: median {np.median(times):.1f} ms, 95th percentile {np.percentile(times, 95):.1f} ms")
    ratio = np.median(timings[1]) / np.median(timings[0])
    print(f"Ratio of the medians: {ratio:.2f} (at most {MAX_RATIO}). The 95th percentile may be {MAX_MS} ms.")
    return int(ratio > MAX_RATIO or np.percentile(timings[1], 95) > MAX_MS)


if __name__ == "__main__":
    sys.exit(main())
