import pandas as pd
import pytest
from PIL import Image

import histobench
from histobench.datasets.load import load_patches


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "train").mkdir()
    for n in range(6):
        Image.new("RGB", (8, 8), (n, 0, 0)).save(tmp_path / "train" / f"f{n}.tif")
    return tmp_path


@pytest.mark.parametrize(
    ("header", "name", "columns"),
    [
        ("id,label", "f{}", None),
        ("id,label", "train/f{}", None),
        ("image,class", "train/f{}.tif", None),
        ("Filename,Target", "f{}.tif", None),
        ("tile,dx", "train/f{}.tif", {"path": "tile", "label": "dx"}),
    ],
)
def test_a_table_in_another_programs_words_is_read(folder, header, name, columns):
    (folder / "t.csv").write_text("\n".join([header, *(f"{name.format(n)},{n % 2}" for n in range(6))]))
    rows = load_patches(folder / "t.csv", columns=columns).rows
    assert rows["path"].tolist() == [str(folder / "train" / f"f{n}.tif") for n in range(6)]
    assert rows["label"].tolist() == ["0", "1"] * 3


def test_an_id_that_fits_two_files_is_refused(folder):
    Image.new("RGB", (8, 8)).save(folder / "train" / "f0.png")
    (folder / "t.csv").write_text("id,label\nf0,1\n")
    with pytest.raises(histobench.InputError, match="line 2: f0 could be"):
        load_patches(folder / "t.csv")


def test_unknown_columns_get_the_flag_that_mends_them(folder):
    (folder / "t.csv").write_text("tile,dx\ntrain/f0.tif,1\n")
    with pytest.raises(histobench.InputError, match="--column ROLE=NAME, where ROLE is path or label"):
        load_patches(folder / "t.csv")


def test_a_split_table_keeps_the_other_columns(folder):
    rows = pd.DataFrame({"path": [f"train/f{n}.tif" for n in range(6)], "label": "a", "Scanner": list("xyzxyz")})
    rows.to_csv(folder / "t.csv", index=False)
    histobench.split_data(folder / "t.csv", folder / "split.csv")
    assert pd.read_csv(folder / "split.csv")["Scanner"].tolist() == list("xyzxyz")


def test_classes_that_are_numbers_are_in_the_order_of_their_values(folder):
    labels = ["1", "-1", "0.25", "10", "0.5", "2"]
    pd.DataFrame({"id": [f"f{n}" for n in range(6)], "label": labels}).to_csv(folder / "t.csv", index=False)
    assert load_patches(folder / "t.csv").classes == ("-1", "0.25", "0.5", "1", "2", "10")
