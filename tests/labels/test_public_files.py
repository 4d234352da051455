"""Each format's reader on files that its makers published."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest
from matplotlib.path import Path as Outline

from histobench import read_labels, reader_agreement, summarise_labels, write_labels


@pytest.fixture(scope="module")
def midog(real_data):
    return read_labels(real_data / "formats/MIDOG++.json")


def test_midog_is_recognised_and_counted(midog):
    assert (midog.format, len(midog.images)) == ("midog", 553)
    assert midog.counts == {"mitosis": 11_937, "hard-negative": 14_349}


def test_the_kappa_of_midogs_first_two_votes(midog):
    result = reader_agreement(midog, readers=["reader 1", "reader 2"])
    assert round(result.pairs[0].cohen_kappa.value, 5) == 0.57518


def test_midogs_third_votes_give_no_fleiss_kappa(midog):
    result = reader_agreement(midog)
    assert result.fleiss_kappa.value is None
    assert round(result.pairs[0].cohen_kappa.value, 5) == 0.57518


def test_fleiss_kappa_of_five_observers_at_the_microscope(real_data):
    path = real_data / "formats/dfClassify20180627.csv"
    result = reader_agreement(read_labels(path, where={"modalityID": "microscope"}))
    assert (len(result.readers), result.fleiss_n, round(result.fleiss_kappa.value, 5)) == (5, 155, 0.54847)
    assert len(read_labels(path).points) == 155 * 5


@pytest.mark.parametrize(
    ("source", "format", "images", "counts"),
    [
        ("formats/mitos-atypia-14", "mitos", 16, {"mitosis": 15, "hard-negative": 85}),
        ("formats/sliderunner/MITOS2012.sqlite", "sliderunner", 35, {"mitosis": 226}),
        ("tupac16/TUPAC_AL", "tupac", 656, {"mitosis": 1999, "hard-negative": 10_483}),
        ("tupac16/TUPAC_AL/nonmitoses_ground_truth", "tupac", 656, {"hard-negative": 10_483}),
        ("mitos14/labels.csv", "csv", 124, {"mitosis": 330}),
    ],
)
def test_a_source_is_recognised_and_counted(real_data, source, format, images, counts):
    summary = summarise_labels(real_data / source)
    assert (summary.format, summary.images, summary.counts) == (format, images, counts)


def test_the_splits_of_mitos14(real_data):
    labels, images = real_data / "mitos14/labels.csv", real_data / "mitos14/images.csv"
    splits = [summarise_labels(read_labels(labels, images=images, split=s)) for s in ("train", "val", "test")]
    assert [(s.images, s.counts["mitosis"]) for s in splits] == [(80, 261), (16, 23), (28, 46)]
    assert sum(split.cases for split in splits) == 9


def test_sliderunners_shapes_count_by_their_centre(real_data):
    path = real_data / "formats/sliderunner/demo.sqlite"
    polygon, circle, *spots, rectangle = read_labels(path).xy.tolist()
    assert circle == [(14157 + 14409) / 2, (11318 + 11570) / 2]
    assert rectangle == [(17121 + 18303) / 2, (8037 + 8564) / 2]
    assert spots == [[17202, 11565], [17354, 11534]]
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database:
        query = "SELECT coordinateX, coordinateY FROM Annotations_coordinates WHERE annoId = 1"
        outline = Outline(database.execute(query).fetchall())
    pixels = np.mgrid[20_800:21_700, 13_500:14_500].reshape(2, -1).T + 0.5
    assert polygon == pytest.approx(pixels[outline.contains_points(pixels)].mean(axis=0), abs=0.1)


def test_a_written_database_has_the_schema_of_a_real_version_3(real_data, tmp_path, rows):
    def schema(path):
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database:
            names = database.execute("SELECT name FROM sqlite_master WHERE type != 'index'").fetchall()
            columns = "SELECT name, type FROM pragma_table_info(?) ORDER BY name"
            version = database.execute("PRAGMA user_version").fetchone()
            return version, {name: database.execute(columns, name).fetchall() for name in names}

    real = real_data / "tupac16/TUPAC_alternativeLabels_augmented_training.sqlite"
    write_labels(real, tmp_path / "ours.sqlite", format="sliderunner")
    assert schema(tmp_path / "ours.sqlite") == schema(real)
    ours, theirs = read_labels(tmp_path / "ours.sqlite"), read_labels(real)
    assert rows(ours) == rows(theirs)
    assert ours.votes.equals(theirs.votes)


def test_a_slide_gives_its_size_and_mpp_or_leaves_the_mpp_unknown(real_data, write):
    path = write("points.csv", "image,x,y\ncmu-1-small-region,1,1\ntcga-cr-7395-01a-01-ts1.svs,1,1\n")
    images = read_labels(path, images=real_data / "slides").images
    assert images.iloc[0][["width", "height", "mpp"]].tolist() == [2220, 2967, 0.499]
    assert images["mpp"].isna().tolist() == [False, True]
