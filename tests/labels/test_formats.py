"""Each format against files written out here as their makers describe them."""

import json
import re
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from histobench import InputError, read_labels, write_labels
from histobench.labels import image_files


def boxes(*bboxes, width=None, **extra):
    return {
        "images": [{"id": 7, "file_name": "a.tif", "width": width, "height": width}],
        "categories": [{"id": 1, "name": "mitotic figure"}, {"id": 2, "name": "not mitotic figure"}],
        "annotations": [{"image_id": 7, "category_id": 1, "bbox": bbox, **extra} for bbox in bboxes],
    }


def feature(kind, coordinates, **properties):
    return {"type": "Feature", "geometry": {"type": kind, "coordinates": coordinates}, "properties": properties}


def voc(xmin=10):
    box = f"<bndbox><xmin>{xmin}</xmin><ymin>20</ymin><xmax>30</xmax><ymax>61</ymax></bndbox>"
    return f"<annotation><filename>a.jpg</filename><object><name>RBC</name>{box}</object></annotation>"


@pytest.mark.parametrize(
    ("document", "format", "centre"),
    [
        (boxes([100, 200, 50, 60]), "coco", [125, 230]),
        (boxes([10, 20, 50, 60], area=3000), "coco", [35, 50]),
        (boxes([10, 20, 50, 60], area=1600), "midog", [30, 40]),
        (boxes([10, 20, 50, 60], labels=[1, 1]), "midog", [30, 40]),
        (boxes([900, 900, 950, 950], width=1000), "midog", [925, 925]),
        (boxes(*([n, n, n + 50, n + 50] for n in (10, 20, 30))), "midog", [35, 35]),
        (boxes(*([n, n, 50, 50] for n in (10, 20, 30))), "coco", [35, 35]),
    ],
)
def test_the_box_convention_is_taken_from_the_file(write, document, format, centre):
    labels = read_labels(write("labels.json", document))
    assert (labels.format, labels.xy[0].tolist()) == (format, centre)


@pytest.mark.parametrize(
    ("name", "content", "readings"),
    [
        ("a.json", boxes([10, 20, 50, 60]), {"coco": [35, 50], "midog": [30, 40]}),
        ("a.csv", "70,1782\n", {"mitos": [70, 1782], "tupac": [1782, 70]}),
    ],
)
def test_what_could_be_read_two_ways_needs_the_format(write, name, content, readings):
    path = write(name, content)
    for format, centre in readings.items():
        with pytest.raises(InputError, match=f"`format` {format}"):
            read_labels(path)
        assert read_labels(path, format=format).xy.tolist() == [centre]


def test_written_boxes_follow_each_convention(made, tmp_path):
    for format, bbox in [("coco", [90, 190, 20, 20]), ("midog", [90, 190, 110, 210])]:
        write_labels(made(("a", 100, 200, "hard-negative")), tmp_path / format, format=format, box_px=20)
        (entry,) = json.loads((tmp_path / format).read_text())["annotations"]
        assert entry["bbox"] == bbox
    assert entry["category_id"] == 2


def test_a_tupac_folder_has_rows_first_and_empty_files_are_images(write, tmp_path, rows):
    write("gt/mitoses_ground_truth/01/01.csv", "70,1782\r\n")
    write("gt/mitoses_ground_truth/01/02.csv", "")
    write("gt/mitoses_ground_truth/01/._01.csv", "\0")
    write("gt/nonmitoses_ground_truth/24/01.csv", "5;6,5\n")
    labels = read_labels(tmp_path / "gt")
    assert rows(labels) == [("01/01", 1782, 70, "mitosis"), ("24/01", 6.5, 5, "hard-negative")]
    assert labels.images["case"].to_dict() == {"01/01": "01", "01/02": "01", "24/01": "24"}


@pytest.mark.parametrize("case", ["01", "1", "1.0"])
def test_offsets_move_tiles_onto_stitched_images(write, tmp_path, rows, case):
    for tile in ("01/01", "01/02", "24/01"):
        write(f"gt/{tile}.csv", "5,6\n")
    offsets = write("offsets.csv", f"case,tile,x,y\n{case},01.tif,0,0\n{case},2,2000,4000\n")
    assert [row[:3] for row in rows(read_labels(tmp_path / "gt", offsets=offsets))] == [
        ("01_stitched1.tif", 6, 5),
        ("01_stitched1.tif", 2006, 4005),
        ("24.tif", 6, 5),
    ]


@pytest.mark.parametrize("listed", ["1,01.tif", "9,01.tif"])
def test_a_tile_without_an_offset_is_an_error(write, tmp_path, listed):
    write("gt/01/01.csv", "5,6\n")
    write("gt/01/02.csv", "5,6\n")
    with pytest.raises(InputError, match="has no offset for the tile 01/0"):
        read_labels(tmp_path / "gt", offsets=write("offsets.csv", f"case,tile,x,y\n{listed},0,0\n"))


def test_mitos_files_have_x_first(write, tmp_path, rows):
    write("A03/A03_00Aa_mitosis.csv", "1094,1223,0.8 \n")
    write("A03/A03_00Aa_not_mitosis.csv", "1,2,0.0  \n")
    labels = read_labels(tmp_path / "A03")
    assert rows(labels) == [("A03_00Aa", 1, 2, "hard-negative"), ("A03_00Aa", 1094, 1223, "mitosis")]
    assert labels.points["score"].tolist() == [0.8, 0]


def test_voc_boxes_count_by_their_centre(write, tmp_path, rows):
    write("voc/a.xml", voc())
    write("voc/b.xml", "<annotation><size><width>640</width></size></annotation>")
    labels = read_labels(tmp_path / "voc")
    assert rows(labels) == [("a.jpg", 20, 40.5, "RBC")]
    assert labels.images.loc["b", "width"] == 640


def test_qupath_features(write, rows):
    square, hole = [[0, 0], [4, 0], [4, 4], [0, 4], [0, 0]], [[0, 0], [2, 0], [2, 4], [0, 4], [0, 0]]
    features = [
        feature("MultiPoint", [[1, 2], [3, 4]], classification={"name": "Mitosis"}),
        feature("Polygon", [[[0, 0], [9, 0], [0, 6], [0, 0]]], classification={"names": ["Tumor", "1+"]}),
        feature("Polygon", [square, hole]),
        feature("Point", [7, 8, 0], measurements=[{"name": "Score", "value": 0.5}]),
        feature("LineString", [[0, 0], [1, 1]]),
    ]
    labels = read_labels(write("slide.svs.geojson", features))
    assert rows(labels) == [
        ("slide.svs", 1, 2, "mitosis"),
        ("slide.svs", 3, 2, "Tumor: 1+"),
        ("slide.svs", 3, 2, "unclassified"),
        ("slide.svs", 3, 4, "mitosis"),
        ("slide.svs", 7, 8, "unclassified"),
    ]
    assert labels.points["score"].dropna().tolist() == [0.5]
    assert "Left out: 1 feature that is neither point nor polygon." in labels.notes


def test_points_added_in_qupath_are_on_the_image_of_the_others(write):
    features = [feature("Point", [1, 2], metadata={"image": "a.svs"}), feature("Point", [3, 4])]
    assert read_labels(write("export.geojson", features)).points["image"].tolist() == ["a.svs", "a.svs"]


def test_qupath_coordinates_are_offset_by_the_slides_bounds(write, tmp_path, monkeypatch):
    class Slide(image_files.openslide.ImageSlide):
        properties = property(lambda self: {"openslide.bounds-x": "1000", "openslide.bounds-y": "2000"})
        detect_format = staticmethod(lambda path: "mirax")

        def __init__(self, path):
            super().__init__(image_files.Image.new("RGB", (1, 1)))

    monkeypatch.setattr(image_files.openslide, "OpenSlide", Slide)
    slides = write("slides/a.mrxs", "").parent
    labels = read_labels(write("a.geojson", feature("Point", [5, 6])), images=slides)
    assert labels.xy.tolist() == [[1005, 2006]]
    write_labels(labels, tmp_path / "out.geojson", format="geojson")
    (written,) = json.loads((tmp_path / "out.geojson").read_text())["features"]
    assert written["geometry"]["coordinates"] == [5, 6]


def test_a_midog_submission_is_in_millimetres(made, tmp_path):
    points = [("a.tiff", 4000, 2000, "mitosis", 0.9), ("a.tiff", 40, 0, "mitosis", 0.5)]
    labels = made(*points, images=[{"image": name, "mpp": 0.25} for name in ("a.tiff", "b.tiff")])
    write_labels(labels, tmp_path / "out", format="midog-submission", threshold=0.5)
    document = json.loads((tmp_path / "out/a.json").read_text())
    assert document["type"] == "Multiple points"
    assert document["points"] == [
        {"point": [1, 0.5, 0], "probability": 0.9, "name": "mitotic figure"},
        {"point": [0.01, 0, 0], "probability": 0.5, "name": "non-mitotic figure"},
    ]
    assert json.loads((tmp_path / "out/b.json").read_text())["points"] == []
    with pytest.raises(InputError, match=r"read_labels\(mpp="):
        write_labels(made(*points), tmp_path / "other", format="midog-submission")


@pytest.fixture
def database(tmp_path):
    """A SlideRunner database with its columns in an unusual order, changed by some more SQL."""

    def make(change=""):
        with closing(sqlite3.connect(tmp_path / "a #1?.sqlite")) as made:
            made.executescript(f"""
                CREATE TABLE Slides (filename, uid); INSERT INTO Slides VALUES ('a.svs', 3), ('b.svs', 4);
                CREATE TABLE Classes (name, uid); INSERT INTO Classes VALUES ('Mitose', 1), ('Nonmitosis', 2);
                CREATE TABLE Persons (name, uid); INSERT INTO Persons VALUES ('Ann', 1), ('Bo', 2);
                CREATE TABLE Annotations (agreedClass, deleted, type, slide, uid);
                INSERT INTO Annotations VALUES (1, NULL, 1, 3, 1), (0, 0, 4, 3, 2), (1, 1, 1, 3, 3), (1, 0, 6, 3, 4);
                CREATE TABLE Annotations_coordinates (annoId, coordinateY, coordinateX);
                INSERT INTO Annotations_coordinates VALUES (1, 20, 10), (2, 40, 30), (3, 0, 0);
                CREATE TABLE Annotations_label (class, person, annoId, uid);
                INSERT INTO Annotations_label VALUES (1, 1, 1, 9), (2, 1, 1, 5), (1, 2, 99, 6);
                {change}""")
        return tmp_path / "a #1?.sqlite"

    return make


def test_sliderunner_is_read_by_column_name_and_left_unchanged(database, rows):
    path = database()
    before = path.read_bytes()
    labels = read_labels(path)
    assert rows(labels) == [("a.svs", 10, 20, "mitosis"), ("a.svs", 30, 40, "unclassified")]
    assert labels.votes.to_numpy().tolist() == [[0, "Ann", "hard-negative"], [0, "Ann", "mitosis"]]
    assert (labels.images.index.tolist(), labels.readers) == (["a.svs", "b.svs"], ("Ann", "Bo"))
    assert "Left out: 1 annotation marked as deleted." in labels.notes
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("DROP TABLE Slides", "is not a SlideRunner database: it has no table Slides"),
        ("ALTER TABLE Annotations DROP agreedClass", "has no column agreedClass"),
        ("UPDATE Annotations_coordinates SET coordinateX = NULL WHERE annoId = 2", "annotation 2: a coordinate"),
    ],
)
def test_a_bad_database_is_named(database, change, message):
    with pytest.raises(InputError, match=f"sqlite.*{message}"):
        read_labels(database(change))


NAN = float("nan")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        *((f"empty.{end}", "", "is empty") for end in ("csv", "json", "geojson", "xml", "sqlite")),
        ("header.csv", "image,x,y\n", "is empty"),
        ("nan.csv", "image,x,y\na,1,2\na,nan,2\n", "line 3: x is 'nan', not a finite number"),
        ("gap.csv", "image,x,y\n,1,2\n", "line 2: image is empty"),
        ("far.csv", "image,x,y\na,1e12,2\n", "point 1 is at (1e+12, 2)"),
        ("total.csv", "image,x,y\na,1,2\na,3,4\nTotal,4,6\n", "line 4: the row Total holds totals"),
        ("cases.csv", "image,x,y,case\na,1,2,P1\na,3,4,P2\n", "line 3: a has another case"),
        ("mpp.csv", "image,x,y,mpp\na,1,2,0\n", "line 2: mpp must be above 0"),
        ("columns.csv", "file,cx,cy\na,1,2\n", "has no header row with the columns image, x, y"),
        ("A_mitosis.csv", "1,NaN,0.8\n", "line 1: y is 'NaN'"),
        ("cut.json", '{"images": [\n', "line 2"),
        ("other.json", {"a": 1}, "is neither GeoJSON"),
        ("number.json", 3, "is neither GeoJSON"),
        ("results.json", [{"image_id": 1, "bbox": [1, 2, 3, 4]}], "list of COCO results"),
        ("nan.json", boxes([9, 9, 5, 5], [NAN, 9, 5, 5]), "annotations[1].bbox[0]"),
        ("short.json", boxes([9, 9, 5]), "annotations[0].bbox[3]"),
        ("id.json", boxes([9, 9, 5, 5], image_id=8), "annotations[0]: no image or category has the id 8"),
        ("inverted.json", boxes(*[[1, 1, 51, 51]] * 20, [9, 9, 5, 5], labels=[1]), "annotations[20]"),
        ("nan.geojson", [feature("Point", [1, 2]), feature("Point", [NAN, 2])], "features[1], coordinates"),
        ("nan.xml", voc("NaN"), "object 1, xmin"),
        ("cut.xml", "<annotation>\n<object>", "line 2"),
        ("other.xml", "<svg/>", "is not Pascal VOC"),
        ("entity.xml", '<!DOCTYPE a [<!ENTITY b "c">]><annotation>&b;</annotation>', "declares XML entities"),
        ("text.sqlite", "image,x,y\n" * 20, "cannot be read as a SlideRunner database"),
    ],
    ids=lambda value: value if isinstance(value, str) and re.fullmatch(r"\w+\.\w+", value) else "",
)
def test_bad_input_gets_one_message_with_the_file_and_row(write, cli, name, content, message):
    outcome = cli("labels", "summary", write(name, content))
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert name in outcome.err
    assert message in outcome.err


def test_bounds_come_from_the_file_that_an_image_table_names(write, write_leica, tmp_path):
    write_leica(tmp_path / "scan 17.scn", np.zeros((128, 128, 3), np.uint8), 0.5, (100, 200))
    table = write("images.csv", "image,file\na,scan 17.scn\n")
    assert read_labels(write("a.geojson", feature("Point", [5, 6])), images=table).xy.tolist() == [[105, 206]]
