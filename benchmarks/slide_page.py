"""How long the page of a synthetic slide of 100,000 px with 50,000 detections takes to open, in headless Chromium.

The time runs from asking an open window for the file until the slide and its cells are drawn. Exits with 1 if the
median is over 2 s, or the page over 10 MB.
detect_slides.py measures what pages add to `detect predict`.
"""

import argparse
import shutil
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
import synthetic_slides
from playwright.sync_api import sync_playwright

from histobench.detect.hot_spot import find_hot_spot
from histobench.files.tables import write_table
from histobench.images.slide import Slide
from histobench.images.tissue import find_tissue
from histobench.inference.batch import Batch
from histobench.inference.inputs import BatchImage
from histobench.report.slide_page import write_slide_page
from histobench.report.slides import About

SIDE_PX, CELLS, MOST_S, MOST_MB = 100_000, 50_000, 2, 10
PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def write_page(folder: Path) -> Path:
    """The detections are drawn at random on the tissue, since a model would take an hour to find them."""
    image, batch, rng = BatchImage("slide", folder / "slide.tif"), Batch(folder / "out"), np.random.default_rng(0)
    area_mm2 = synthetic_slides.write_slide(image.file, SIDE_PX, islands=2, island_tiles=80)
    with Slide(image.file) as slide:
        tissue = find_tissue(slide)
        xy = (rng.choice(np.argwhere(tissue.mask)[:, ::-1], CELLS) + rng.random((CELLS, 2))) * tissue.downsample
        spot, counted = find_hot_spot(xy, tissue, (SIDE_PX, SIDE_PX), slide.known_mpp, 2)
        cells = pd.DataFrame(xy, columns=["x", "y"]).assign(label="cell", score=rng.uniform(0.5, 1, CELLS))
        write_table(batch.file(image.name, ".csv"), cells.assign(in_hot_spot=counted.astype(int)))
        began, about = time.perf_counter(), About("The detector", ["cell"], {})
        page = write_slide_page(batch, image, {"hot_spot": spot, "notes": []}, slide, tissue, about)["page"]
    print(f"{area_mm2:.0f} mm2 of tissue. Writing the page took {time.perf_counter() - began:.1f} s.")
    return page


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds, seconds = parser.parse_args().rounds, []
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        file = write_page(Path(scratch))
        browser, mb = playwright.chromium.launch(executable_path=shutil.which("chromium")), file.stat().st_size / 1e6
        for _ in range(rounds):
            with browser.new_context(offline=True, viewport={"width": 1280, "height": 800}) as context:
                page = context.new_page()
                page.wait_for_timeout(5000)  # a new window keeps the browser itself busy for some seconds
                began = time.perf_counter()
                page.goto(file.as_uri())
                page.wait_for_function("() => 'ready' in document.getElementById('stage').dataset")
                page.evaluate(PAINTED)
                seconds.append(time.perf_counter() - began)
    print(f"The page has {mb:.1f} MB (limit {MOST_MB}).")
    print(f"It opens in {median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f}; limit {MOST_S}).")
    sys.exit(median(seconds) > MOST_S or mb > MOST_MB)


if __name__ == "__main__":
    main()
