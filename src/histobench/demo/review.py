"""A labelling project on synthetic images, small enough to take through every stage in a few minutes."""

from pathlib import Path

import numpy as np

from histobench.demo.synthetic_cells import write_cell_images
from histobench.files.tables import write_table
from histobench.labels.model import HARD_NEGATIVE, MITOSIS
from histobench.labels.reading import read_labels
from histobench.progress import log
from histobench.review.create import init_review


def make_review_demo(folder: Path) -> Path:
    """Create the demo's labelling project, and return its file. One that exists is kept, with the work done in it."""
    project, images, detections = folder / "synthetic.review", folder / "images", folder / "synthetic-detections.csv"
    if not project.exists():
        write_cell_images(images, n_cases=2, side_px=320)
        drawn = read_labels(images / "labels.csv").points
        scores = np.random.default_rng(0).uniform(0, 0.6, len(drawn)) + 0.4 * (drawn["label"] == MITOSIS)
        write_table(detections, drawn[["image", "x", "y"]].assign(score=scores.round(3)))
        init_review(
            images / "images.csv",
            project,
            readers=["reader-a", "reader-b"],
            passes=1,
            radius_px=9,
            field_px=256,
            overlap_px=32,
            crop_px=64,
            task="These images are synthetic. Tell the drawn mitoses from their look-alikes.",
            meanings={MITOSIS: "A dark, ragged bar.", HARD_NEGATIVE: "A look-alike: dark too, but round and smooth."},
        )
    log.info(
        "A labelling project on synthetic images, where a mitosis is a dark, ragged bar:\n"
        f"  histobench review serve {project}\n"
        f"  histobench review propose {project} {detections} --batch 10    # once its cells are settled"
    )
    return project
