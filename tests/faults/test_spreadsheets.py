"""What spreadsheets and data frames leave in tables."""

import pytest

from histobench import CheckFailed, InputError, LabelSet, read_labels, score
from histobench.datasets.load import load_patches
from histobench.detect.folds import assign_folds
from histobench.labels.image_table import labelled_images


@pytest.mark.parametrize("error", ["#N/A", "#REF!"])
@pytest.mark.parametrize("read", [load_patches, score])
def test_a_failed_formula_is_no_patient(tmp_path, read, error):
    (tmp_path / "t.csv").write_text(f"id,path,label,patient,prob_y\na,a.png,x,P1,0.1\nb,b.png,y,{error},0.9\n")
    with pytest.raises(InputError, match=f"line 3: patient is {error}"):
        read(tmp_path / "t.csv")


def test_a_failed_lookup_leaves_an_optional_case_unknown(tmp_path):
    (tmp_path / "t.csv").write_text("image,x,y,case\na,1,1,P1\nb,1,1,#N/A\nc,1,1,#N/A\n")
    assert read_labels(tmp_path / "t.csv").images["case"].tolist() == ["P1", "", ""]


@pytest.mark.parametrize("above", ["sep=,\n", "Second reading,,\n,,\n"])
def test_votes_under_a_title_are_recognised(tmp_path, above):
    (tmp_path / "t.csv").write_text(f"{above}cell,Ann,Bo\n1,yes,yes\n2,no,yes\n")
    assert read_labels(tmp_path / "t.csv").readers == ("Ann", "Bo")


def test_folds_as_a_data_frame_saves_them(tmp_path):
    (tmp_path / "f.csv").write_text("case,fold\n1.0,1.0\n2.0,2.0\n3.0,1\n")
    labels = LabelSet.build([], {"image": list("abc"), "case": ["01", "02", "03"]})
    assert assign_folds(labels, ["mitosis"], tmp_path / "f.csv").tolist() == ["1", "2", "1"]


def test_a_case_leaks_however_its_accent_is_stored(tmp_path, cell_images):
    rows = [f"a,{cell_images}/case-00.png,M\xfcller,train", f"b,{cell_images}/case-01.png,Mu\u0308ller,test"]
    (tmp_path / "images.csv").write_text("\n".join(["image,file,case,split", *rows]), encoding="utf-8")
    with pytest.raises(CheckFailed, match="more than one split"):
        labelled_images(tmp_path / "images.csv", LabelSet.build({"image": ["a", "b"], "x": 1.0, "y": 1.0}))
