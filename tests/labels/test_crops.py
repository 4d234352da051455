import numpy as np
import pandas as pd
import pytest
from PIL import Image

from histobench import InputError, crop_cells, find_consensus
from histobench.datasets.table import read_patch_table

PIXELS = np.random.default_rng(0).integers(0, 255, (120, 160, 3), dtype=np.uint8)
VOTES = """image,x,y,label,reader_1,reader_2
a.png,50,60,mitosis,mitosis,hard-negative
a.png,2,60,hard-negative,hard-negative,
a.png,90,30,,mitosis,hard-negative
b.png,80,40,mitosis,mitosis,mitosis
"""


@pytest.fixture
def table(write, tmp_path):
    for name in "ab":
        Image.fromarray(PIXELS).save(tmp_path / f"{name}.png")
    return write(
        "images.csv", "Image;Patient ID;Site;scanner;split;mpp\na.png;007;X;S1;train;0,25\nb.png;8;Y;S2;test;0,5\n"
    )


def test_patches_have_their_pixels_patients_sites_and_votes(table, write, cli, tmp_path):
    flags = ["--images", table, "--out", tmp_path / "out", "--size-px", 20, "--json"]
    found = cli("labels", "crops", write("votes.csv", VOTES), *flags).json
    assert (found["counts"], found["patients"], found["mpp"]) == ({"hard-negative": 1, "mitosis": 2}, 2, None)
    for words in (
        "1 cell with no class",
        "agree more on these",
        "past the image's edge: 1 patch",
        "from 0.25 to 0.5 um/px",
    ):
        assert any(words in note for note in found["notes"])
    patches = read_patch_table(tmp_path / "out" / "patches.csv")
    assert patches.classes == ("hard-negative", "mitosis")
    assert patches.rows[["group", "site", "scanner", "split", "agreement", "vote_reader_2"]].to_numpy().tolist() == [
        ["007", "X", "S1", "train", "1 of 2", "hard-negative"],
        ["007", "X", "S1", "train", "1 of 1", ""],
        ["8", "Y", "S2", "test", "2 of 2", "mitosis"],
    ]
    centred, at_edge, _ = (np.asarray(Image.open(path)) for path in patches.rows["path"])
    assert (centred == PIXELS[50:70, 40:60]).all()
    assert (at_edge[:, :8] == 255).all() and (at_edge[:, 8:] == PIXELS[50:70, :12]).all()
    again = find_consensus(found["table"])
    assert (again.noun, again.table["label"].tolist()) == ("patch", ["unclassified", "hard-negative", "mitosis"])


def test_patches_are_brought_to_one_resolution(table, write, tmp_path):
    made = crop_cells(write("votes.csv", VOTES), table, tmp_path / "out", size_px=20, crop_mpp=0.5, labels=["Mitosis"])
    halved, same = (np.asarray(Image.open(tmp_path / "out" / path)) for path in pd.read_csv(made.table)["path"])
    expected = Image.fromarray(PIXELS).resize((20, 20), Image.Resampling.BICUBIC, (30, 40, 70, 80))
    assert (halved == np.asarray(expected)).all() and (same == PIXELS[30:50, 70:90]).all()


def test_a_missing_image_writes_nothing(table, write, tmp_path):
    (tmp_path / "b.png").unlink()
    with pytest.raises(InputError, match=r"no file for 1 image: b\.png"):
        crop_cells(write("votes.csv", VOTES), table, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_cells_of_brca_m2c_keep_their_tcga_patients_and_sites(real_data, cli, tmp_path):
    folder = real_data / "brca-m2c"
    cells = pd.read_csv(folder / "labels.csv").groupby("image").head(2).head(20)
    cells.to_csv(tmp_path / "some.csv", index=False)
    flags = ["--images", folder / "images.csv", "--out", tmp_path / "out", "--size-px", 32]
    assert cli("labels", "crops", tmp_path / "some.csv", *flags).status == 0
    rows = pd.read_csv(tmp_path / "out" / "patches.csv", dtype=str)
    assert rows["label"].tolist() == cells["label"].tolist()
    assert rows["patient"].tolist() == cells["image"].str.extract(r"(TCGA-..-....)")[0].tolist()
    assert rows["site"].tolist() == rows["patient"].str[5:7].tolist()


def test_disputed_cells_can_be_kept_and_one_class_can_be_a_string(table, write, tmp_path):
    votes, every = write("votes.csv", VOTES), ["mitosis", "hard-negative", "unclassified"]
    kept = crop_cells(votes, table, tmp_path / "all", size_px=20, labels=every)
    assert find_consensus(kept.table).disputed == find_consensus(votes).disputed == 2
    assert crop_cells(votes, table, tmp_path / "one", size_px=20, labels="mitosis").counts == {"mitosis": 2}
