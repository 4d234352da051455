"""Writing and reading a format loses nothing that it can hold, and the writer names the rest."""

import tempfile
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from histobench import InputError, LabelSet, read_labels, write_labels

NAMES = ["a.tif", "007", "NA", "1e5", "Müller 2.svs", "x/b.png", "=1+1", 'it\'s; "c", d', "<b>"]
CLASSES = ["mitosis", "hard-negative", "unclassified", "Tumor: Positive", "1", "-", "'); DROP TABLE Slides;--"]
coordinates = st.integers(-10, 200_000) | st.floats(-10, 200_000)


@st.composite
def label_sets(draw, names=NAMES, classes=CLASSES):
    facts = {
        "case": st.sampled_from(["", "01", "NA"]),
        "mpp": st.none() | st.floats(0.1, 2),
        "width": st.none() | st.integers(1, 10**5),
        "height": st.none() | st.integers(1, 10**5),
    }
    chosen = draw(st.lists(st.sampled_from(names), min_size=1, max_size=4, unique=True))
    point = {
        "image": st.sampled_from(chosen),
        "x": coordinates,
        "y": coordinates,
        "label": st.sampled_from(classes),
        "score": st.none() | st.floats(-5, 5),
    }
    points = draw(st.lists(st.fixed_dictionaries(point), min_size=1, max_size=6))
    calls = st.lists(st.sampled_from([name for name in classes if name != "unclassified"]), max_size=3)
    votes = [
        {"point": index, "reader": f"reader {turn}", "label": label}
        for index in range(len(points))
        for turn, label in enumerate(draw(calls), 1)
    ]
    return LabelSet.build(points, [{"image": n, **draw(st.fixed_dictionaries(facts))} for n in chosen], votes)


def there_and_back(labels, format, name):
    with tempfile.TemporaryDirectory() as folder:
        notes = write_labels(labels, Path(folder, name), format=format)
        back = read_labels(Path(folder, name))
    assert back.format == format
    return back, " ".join(notes)


def assert_same(one, other, exact=True):
    pd.testing.assert_frame_equal(one, other, check_exact=exact, **({} if exact else {"rtol": 0, "atol": 1e-9}))


def in_order(points):
    return points.sort_values(list(points.columns), ignore_index=True)


@pytest.mark.parametrize(("format", "holds_votes"), [("coco", False), ("midog", True), ("geojson", False)])
@settings(max_examples=25)
@given(labels=label_sets())
def test_json_formats(labels, format, holds_votes):
    back, notes = there_and_back(labels, format, "out.json")
    assert_same(back.points, labels.points, exact=format == "geojson")
    assert_same(back.images, labels.images)
    if holds_votes:
        assert_same(back.votes, labels.votes)
    assert ("Dropped" in notes) == (not holds_votes and len(labels.votes) > 0)


@settings(max_examples=25)
@given(label_sets())
def test_geojson_with_a_file_per_image(labels):
    back, _ = there_and_back(labels, "geojson", "out")
    assert_same(in_order(back.points), in_order(labels.points))
    assert_same(back.images.sort_index(), labels.images.sort_index())


@settings(max_examples=25)
@given(label_sets())
def test_csv(labels):
    back, notes = there_and_back(labels, "csv", "out.csv")
    assert_same(back.points, labels.points)
    assert_same(back.images[["case", "mpp"]], labels.images.loc[back.images.index, ["case", "mpp"]])
    assert ("with no points" in notes) == (len(back.images) < len(labels.images))


@settings(max_examples=25)
@given(label_sets())
def test_csv_with_its_image_table(labels):
    with tempfile.TemporaryDirectory() as folder:
        write_labels(labels, Path(folder, "out.csv"), format="csv", images_out=Path(folder, "images.csv"))
        back = read_labels(Path(folder, "out.csv"), images=Path(folder, "images.csv"))
    facts = ["case", "width", "height", "mpp"]
    assert_same(back.images[facts], labels.images[facts])


@settings(max_examples=25)
@given(label_sets())
def test_sliderunner(labels):
    back, notes = there_and_back(labels, "sliderunner", "out.sqlite")
    assert_same(back.points.drop(columns="score"), labels.points.drop(columns="score"))
    assert_same(back.images[["width", "height"]], labels.images[["width", "height"]])
    assert_same(back.votes, labels.votes)
    assert ("scores" in notes) == labels.points["score"].notna().any()


@settings(max_examples=25)
@given(label_sets(["01/01", "01/02", "NA/b c", "alone"], ["mitosis", "hard-negative"]))
def test_tupac(labels):
    cases = [name.rpartition("/")[0] for name in labels.images.index]
    labels = replace(labels, images=labels.images.assign(case=cases))
    back, _ = there_and_back(labels, "tupac", "out")
    assert_same(in_order(back.points), in_order(labels.points))
    assert back.images["case"].to_dict() == labels.images["case"].to_dict()


def test_tupac_says_which_classes_it_drops(made):
    back, notes = there_and_back(made(("1/1", 1, 2, "mitosis"), ("1/1", 3, 4, "tumour")), "tupac", "out")
    assert back.counts == {"mitosis": 1}
    assert "1 point of the class tumour" in notes


@pytest.mark.parametrize("format", ["geojson", "tupac", "midog-submission"])
def test_an_image_name_cannot_lead_out_of_the_folder(made, tmp_path, format):
    labels = made(("../../up", 1, 2), images=[{"image": "../../up", "mpp": 0.25}])
    write_labels(labels, tmp_path / "a/b/out", format=format)
    (written,) = (path for path in tmp_path.rglob("*") if path.is_file())
    assert written.is_relative_to(tmp_path / "a/b/out")


def test_two_images_never_share_a_file(made, tmp_path):
    with pytest.raises(InputError, match="would both be written to"):
        write_labels(made(("a.tif", 1, 2), ("a.png", 1, 2)), tmp_path / "out", format="tupac")
    assert list(tmp_path.iterdir()) == []
