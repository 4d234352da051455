"""A folder of `robustness` in format version 1, of a tiny model on synthetic patches."""

import json
import shutil
from pathlib import Path

import pandas as pd

from histobench.files.documents import plain
from histobench.runs.robustness import RobustnessFolder


def test_it_gives_the_figures_that_it_was_stored_with(tmp_path):
    folder = RobustnessFolder(shutil.copytree(Path(__file__).with_name("robustness-1"), tmp_path / "copy"))
    stored, found = json.loads(folder.metrics_file.read_text()), plain(folder.result())
    for key in ("shifts", "unshifted", "site_accuracy", "robustness_index", "auroc_within_sites"):
        before, now = pd.json_normalize(stored[key]), pd.json_normalize(found[key])
        pd.testing.assert_frame_equal(now[before.columns], before)
    assert found["sentence"].endswith("brightness x 0.7 (balanced accuracy from 1.00 to 0.50) is not ruled out.")
