import shutil

import pytest

from histobench import InputError, audit_data
from histobench.datasets.load import load_patches


def described(patches):
    names = patches.rows["id"].str.rpartition("/")[2].str.lower()
    return patches.classes, sorted(zip(names, patches.rows["label"], patches.rows["split"], strict=True))


@pytest.mark.parametrize("keep_folder", [True, False])
def test_a_class_missing_from_val_keeps_its_index(tmp_path, write_patches, keep_folder):
    write_patches(tmp_path, classes="abc")
    shutil.rmtree(tmp_path / "val" / "b")
    if keep_folder:
        (tmp_path / "val" / "b").mkdir()
    patches = load_patches(tmp_path)
    assert set(patches.label_indices()[patches.indices("val")]) == {0, 2}
    assert "The val split has no patch of the class b." in audit_data(tmp_path).warnings


def test_numbered_classes_are_in_numeric_order(tmp_path, write_patches):
    assert load_patches(write_patches(tmp_path, {"train": 1}, ["10", "2", "0", "1"])).classes == ("0", "1", "2", "10")


def test_the_classmap_sets_the_order_and_must_be_whole(tmp_path, write_patches):
    write_patches(tmp_path, {"train": 1}, ["MSIMUT", "MSS"])
    (tmp_path / "classmap.txt").write_bytes(b"\xef\xbb\xbfMSS \r\n\r\nMSIMUT\r\n")
    assert load_patches(tmp_path).classes == ("MSS", "MSIMUT")
    (tmp_path / "classmap.txt").write_text("MSS\n")
    with pytest.raises(InputError, match="does not list the class MSIMUT"):
        load_patches(tmp_path)


@pytest.mark.parametrize("val", ["valid", "Validation"])
def test_an_untidy_folder_reads_as_the_clean_one(tmp_path, patches, val):
    shutil.copytree(patches / "train", tmp_path / "Train")
    (tmp_path / val).symlink_to(patches / "val")
    shutil.copytree(
        patches / "test", tmp_path / "test", copy_function=lambda old, new: tmp_path.joinpath(new).symlink_to(old)
    )
    folder = tmp_path / "Train" / "normal"
    (folder / "Ptrain0_0.png").rename(folder / "Ptrain0_0.PNG")
    (folder / "loop").symlink_to(tmp_path)
    for clutter in (".DS_Store", "._a.png", "Thumbs.db"):
        (folder / clutter).write_bytes(b"\0")
    assert described(load_patches(tmp_path)) == described(load_patches(patches))
    assert audit_data(tmp_path).passed


def test_a_table_reads_as_its_folder(tmp_path, patches):
    (tmp_path / "images").symlink_to(patches)
    rows = load_patches(patches).rows
    lines = [f"{r.split.upper()};images\\{r.id};{r.label}" for r in rows.itertuples()]
    (tmp_path / "t.csv").write_text("\r\n".join(["My patches;;", "", "Split;Path;Label", *lines, ";;"]))
    assert described(load_patches(tmp_path / "t.csv")) == described(load_patches(patches))


def test_labels_and_groups_stay_text(tmp_path):
    (tmp_path / "t.csv").write_text("path,label,group\na.png,01,007\nb.png,1,NA\nc.png,NA,1e5\n")
    patches = load_patches(tmp_path / "t.csv")
    assert patches.rows["group"].tolist() == ["007", "NA", "1e5"]
    assert patches.classes == ("01", "1", "NA")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a.png,x,train,p\nb.png,y,holdout,q", "line 3: the split is holdout"),
        ("a.png,x,train,p\nb.png,,test,q", "line 3: label is empty"),
        ("a.png,x,train,p\nb.png,y,test,", "line 3: group is empty"),
        ("a.png,x,train,p\n./a.png,x,train,p", "listed twice"),
        ("a.png,Tumour,train,p\nb.png,tumour,test,q", "differ only in letter case"),
        ("a.png,tumour.,train,p\nb.png,tumour,test,q", "how they are typed"),
        ("a.png,n\xe9crose,train,p\nb.png,ne\u0301crose,test,q", "how they are typed"),
    ],
)
def test_a_bad_table_names_its_fault(tmp_path, rows, message):
    (tmp_path / "t.csv").write_text(f"path,label,split,group\n{rows}\n")
    with pytest.raises(InputError, match=message):
        load_patches(tmp_path / "t.csv")


@pytest.mark.parametrize(("pattern", "message"), [("Ptrain", "finds no group in 36 of 68"), ("(", "not a regular")])
def test_a_pattern_must_find_every_group(patches, pattern, message):
    with pytest.raises(InputError, match=message):
        load_patches(patches, group_pattern=pattern)


def test_patients_and_sites_come_from_real_tcga_names(real_data, tmp_path):
    files = [path for path in (real_data / "msi-sample").rglob("*") if path.is_file()]
    (tmp_path / "t.csv").write_text("path,label\n" + "".join(f"{path},x\n" for path in files))
    rows = load_patches(tmp_path / "t.csv").rows
    assert (len(rows), rows["group"].nunique()) == (40, 37)
    assert (rows["site"] == rows["group"].str[5:7]).all()


def test_a_slide_column_does_not_hide_a_tcga_patient(tmp_path):
    rows = [f"{n}.png,x,TCGA-AA-000{n // 2}-01Z-00-DX{n}" for n in range(4)]
    (tmp_path / "t.csv").write_text("\n".join(["path,label,SlideID", *rows]))
    assert load_patches(tmp_path / "t.csv").rows["group"].tolist() == ["TCGA-AA-0000"] * 2 + ["TCGA-AA-0001"] * 2
    chosen = load_patches(tmp_path / "t.csv", group_column="SlideID")
    assert chosen.rows["group"].nunique() == 4 and "can hide leakage" in chosen.notes[0]
