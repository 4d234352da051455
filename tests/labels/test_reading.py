"""What reading adds to any format: class names, image names and facts, and the choice of rows."""

import unicodedata

import pytest

from histobench import InputError, read_labels
from histobench.labels.names import resolve


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        *((s, "mitosis") for s in ("Mitosis", "Mitose", "mitotic figure", "MITOSIS.")),
        *((s, "hard-negative") for s in ("Hard negative", "Nonmitosis", "not mitotic figure", "non-mitotic figure")),
        ("Atypical mitosis", "Atypical mitosis"),
    ],
)
def test_public_spellings_become_the_canonical_names(write, spelling, name):
    assert read_labels(write("a.csv", f"image,x,y,label\na,1,2,{spelling}\n")).counts == {name: 1}


def test_the_user_maps_other_classes_and_letter_case_makes_no_class(write):
    path = write("a.csv", "image,x,y,label\na,1,2,MF\na,3,4,Tumour\na,5,6,Tumour\na,7,8,tumour\n")
    assert read_labels(path, classes={"mf": "Mitose"}).counts == {"mitosis": 1, "Tumour": 3}


def test_a_spreadsheets_points_equal_the_clean_ones(write):
    clean = read_labels(write("a.csv", "image,x,y,label,score\n007,1540.5,2,mitosis,0.25\nNA,3,4,,1\n"))
    saved = (
        "\ufeffSecond reading;;\r\n\r\nImage;Y;X;Class;Confidence;\r\n007;2;1540,5;Mitosis;25%;\r\nNA;4;3;;1;\r\n;;\r\n"
    )
    assert read_labels(write("b.csv", saved)).points.equals(clean.points)
    assert clean.images.index.tolist() == ["007", "NA"]


def test_columns_and_rows_are_chosen(write, rows):
    path = write("a.csv", "file,cx,cy,round\na,1,2,first\nb,3,4,second\n")
    labels = read_labels(path, columns={"image": "file", "x": "cx", "y": "cy"}, where={"round": "second"})
    assert rows(labels) == [("b", 3, 4, "unclassified")]


def test_scored_points_that_name_their_annotator_are_not_votes(write):
    labels = read_labels(write("a.csv", "image,x,y,label,score,annotator\na,1,2,mitosis,0.5,model\n"))
    assert (labels.format, labels.points["score"].tolist()) == ("csv", [0.5])


@pytest.mark.parametrize(
    ("name", "known"),
    [
        ("a.tif", "images/a.tif"),
        ("C:\\data\\images\\A.TIF", "images/a.tif"),
        ("a", "a.svs"),
        ("Müller.tif", unicodedata.normalize("NFD", "Müller.tif")),
    ],
)
def test_an_image_is_named_by_the_end_of_its_path(name, known):
    assert resolve([name], [known, "ba.tif"], source="A", target="B") == {name: known}


def test_names_that_only_look_alike_are_other_images():
    assert (
        resolve(["x/a.tif", "b.png", "case.1", "7"], ["y/a.tif", "b.tif", "case.2", "007"], source="A", target="B")
        == {}
    )


@pytest.mark.parametrize(("names", "known"), [(["a.tif"], ["x/a.tif", "y/a.tif"]), (["x/a", "y/a"], ["a"])])
def test_a_name_that_fits_two_images_is_an_error(names, known):
    with pytest.raises(InputError, match="could"):
        resolve(names, known, source="A", target="B")


def test_an_image_table_adds_images_and_facts_and_names_the_splits_left_out(write):
    points = write("a.csv", "image,x,y\na.tif,1,2\nc.tif,3,4\n")
    table = "image,case,split,mpp\nx/a.tif,007,Test,0.25\nx/b.tif,8,test,NA\nx/c.tif,9,tset,1\n"
    labels = read_labels(points, images=write("images.csv", table), split="test")
    assert labels.images["case"].to_dict() == {"x/a.tif": "007", "x/b.tif": "8"}
    assert labels.images["mpp"].dropna().tolist() == [0.25]
    assert labels.points["image"].tolist() == ["x/a.tif"]
    assert labels.notes == ("Left out: 1 image of another split (tset).",)


def test_points_on_an_image_that_the_table_lacks_are_never_dropped(write):
    with pytest.raises(InputError, match=r"does not list: c\.tif"):
        read_labels(write("a.csv", "image,x,y\nc.tif,3,4\n"), images=write("images.csv", "image\na.tif\n"))


def test_a_pattern_finds_the_case(write):
    path = write("a.csv", "image,x,y\nx/H03_00.jpg,1,2\n")
    assert read_labels(path, case_pattern=r"^(H\d+)_").images["case"].tolist() == ["H03"]
    with pytest.raises(InputError, match="finds no case"):
        read_labels(path, case_pattern="TCGA")


def test_points_outside_their_image_and_repeated_points_are_noted(write):
    path = write("a.csv", "image,x,y\na,10,300\na,5,5\na,5,5\n")
    labels = read_labels(path, images=write("images.csv", "image,width,height\na,400,100\n"))
    assert labels.notes == (
        "Kept: 1 point outside the image.",
        "Kept: 1 point at the same position as another of the same class.",
    )
