import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import histobench
from histobench.datasets.layouts import msi
from histobench.datasets.load import load_patches
from histobench.detect.config import make_config
from histobench.detect.data import detection_data
from histobench.detect.folds import assign_folds

TURNS = list(Image.Transpose)


def noise(seed, shape=(32, 32)):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*shape, 3), dtype=np.uint8))


def save(image, file):
    file.parent.mkdir(parents=True, exist_ok=True)
    image.save(file)


@pytest.mark.parametrize("turn", TURNS, ids=lambda turn: turn.name)
@pytest.mark.parametrize("framed", [False, True])
def test_a_flipped_or_turned_copy_is_leakage(tmp_path, turn, framed):
    original = Image.new("RGB", (24, 24), "white") if framed else noise(0, (20, 30))
    original.paste(noise(1, (8, 8)), (3, 5))
    save(original, tmp_path / "train/a/1.png")
    save(original.transpose(turn), tmp_path / "test/a/2.png")
    original.putpixel((4, 6), (1, 2, 3))
    save(original, tmp_path / "test/a/3.png")
    audit = histobench.audit_data(tmp_path)
    assert audit.shared_images == [["train/a/1.png", "test/a/2.png"]]
    assert "flipped or turned" in audit.leakage[0]


def test_copies_stay_on_one_side_of_a_drawn_split(tmp_path):
    for n in range(40):
        image = noise(n // 2).transpose(TURNS[n % 7]) if n % 4 == 1 else noise(n // 2)
        save(image, tmp_path / "data" / "train" / "ab"[n // 2 % 2] / f"TCGA-AA-{n:04}.png")
    histobench.split_data(tmp_path / "data", tmp_path / "split.csv")
    for rows in (pd.read_csv(tmp_path / "split.csv"), msi.by_patient(load_patches(tmp_path / "data")).rows):
        original = rows["group"].str[-4:].astype(int) // 2
        assert (rows.groupby(original)["split"].nunique() == 1).all() and rows["split"].nunique() > 1


def test_copies_of_an_image_stay_in_one_fold_and_out_of_validation(tmp_path):
    for n in range(12):
        save(noise(n % 6, (64, 64)), tmp_path / f"{n:02}.png")
    rows = pd.DataFrame({"image": [f"{n:02}.png" for n in range(12)], "case": range(12), "mpp": 0.5, "x": 9, "y": 9})
    rows.to_csv(table := tmp_path / "images.csv", index=False)
    data = detection_data(make_config("fast", {"data": str(table), "labels": str(table)}))
    for parts in (data.labels.images["split"], assign_folds(data.labels, data.classes, 3)):
        assert parts.iloc[:6].tolist() == parts.iloc[6:].tolist() and parts.nunique() > 1


def test_evaluate_finds_leakage_under_the_groups_that_it_is_given(classifier, patches, tmp_path):
    """The run's patients are Ptrain0, Ptest0 and so on. Their numbers alone are in every split."""

    def leaks(**options):
        out = tmp_path / f"out-{len(list(tmp_path.iterdir()))}"
        return [note for note in histobench.evaluate(classifier.path, out=out, **options).notes if "Leakage" in note]

    assert not leaks(group_pattern=r"(P\w+)_")
    assert "6 groups" in leaks(group_pattern=r"(\d)_")[0]
    shutil.copytree(patches / "test", tmp_path / "only" / "test")
    assert "6 groups" in leaks(data=tmp_path / "only", group_pattern=r"(\d)_")[0]

    rows = load_patches(patches).rows
    rows = rows.assign(ward=rows["id"].str.extract(r"(\d)_")[0], own=rows["id"]).drop(columns="id")
    rows.to_csv(tmp_path / "table.csv", index=False)
    assert "6 groups" in leaks(data=tmp_path / "table.csv", group_column="ward")[0]
    assert not leaks(data=tmp_path / "table.csv", group_column="own")
