import numpy as np
import pandas as pd
import pytest
from PIL import Image

import histobench


@pytest.mark.parametrize("engine", ["chromium"], indirect=True)
def test_suspects_are_read_blind_and_training_takes_the_corrected_table(
    tmp_path, write_patches, tiny, cli, served, visit
):
    files = sorted(write_patches(tmp_path / "data", {"train": 12, "val": 3, "test": 5}).rglob("*.png"))
    truth = pd.DataFrame(
        {"path": files, "label": [f.parent.name for f in files], "split": [f.parts[-3] for f in files]}
    )
    wrong = truth.index.isin([0, 50])
    given = truth["label"].mask(wrong, truth["label"].map({"normal": "tumour", "tumour": "normal"}))
    truth.assign(label=given).to_csv(tmp_path / "patches.csv", index=False)
    run = histobench.train(tmp_path / "patches.csv", tmp_path / "run", recipe="probe", **tiny).path
    assert cli("labels", "suspects", run).status == 0

    made = cli(
        "review", "init", run / "suspects.csv", "--out", tmp_path / "read.sqlite", "--readers", "Ann", "--limit", 2
    )
    assert made.status == 0
    project = served(path=tmp_path / "read.sqlite")
    screen = visit(project.links["Ann"]).begin("read")
    corners = np.array([np.asarray(Image.open(file))[[0, -1], [0, -1]] for file in files])
    for position in range(4):
        screen.ready(position)
        screen.sees(f"Patch {position + 1} of 4")
        assert "cell" not in screen.text().casefold()
        box = screen.box(".picture canvas")
        inset = min(box["width"] - 24, box["height"] - 24, 640) * 31 / 64  # the middle of a corner's pixel
        shown = [screen.pixel(screen.at(d, d, ".picture canvas"), ".picture canvas")[:3] for d in (-inset, inset)]
        gaps = np.abs(corners - shown).max(axis=(1, 2))
        assert gaps.min() < 8  # so the patch is shown whole
        screen.press({"normal": "1", "tumour": "2"}[truth["label"][gaps.argmin()]])
    screen.hand_in()
    screen.sees("settled")

    exported = histobench.export_review(project.path, tmp_path / "corrected.csv")
    rows = pd.read_csv(exported.out)
    was_read = rows["read_as"].notna()
    assert {key: of.read for key, of in exported.reads.items()} == {"suspect": 2, "control": 2}
    assert exported.reads["suspect"].changed == (was_read & wrong).sum() > 0
    assert rows["label"].tolist() == truth["label"].where(was_read, given).tolist()
    again = histobench.train(exported.out, tmp_path / "again", recipe="probe", **tiny)
    effect = histobench.score_correction([run, again.path], exported.out)
    assert effect.changed == was_read[0]
    assert effect.models[str(again.path)]["auroc"].corrected.value == again.test.auroc.value
