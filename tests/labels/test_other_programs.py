"""Labels as other programs write them, and ours as other programs read them."""

import json
import re
import sqlite3
from pathlib import PureWindowsPath

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from histobench import InputError, compare_labels, read_labels, write_labels
from histobench.files.databases import sqlite_uri
from histobench.labels.disagreements import write_geojson
from histobench.labels.formats.geojson import write_with_hot_spot
from histobench.report.qupath import write_tiles


def square(x, y, half=5):
    return [
        [[x - half, y - half], [x + half, y - half], [x + half, y + half], [x - half, y + half], [x - half, y - half]]
    ]


def feature(kind, coordinates, **properties):
    return {"type": "Feature", "geometry": {"type": kind, "coordinates": coordinates}, "properties": properties}


def image(path, size=(400, 200)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size).save(path)


def test_each_separate_part_of_a_multipolygon_is_a_cell(write):
    cells = feature("MultiPolygon", [square(20, 20), square(120, 20), square(20, 220)])
    in_pieces = feature("MultiPolygon", [square(300, 300), square(311, 300)])
    assert read_labels(write("a.geojson", [cells, in_pieces])).xy.tolist() == [
        [20, 20],
        [120, 20],
        [20, 220],
        [305.5, 300],
    ]


@pytest.mark.parametrize(
    ("properties", "label"),
    [
        ({"name": "Tumor"}, "Tumor"),
        ({"class_name": "Tumor", "name": "Ann's"}, "Tumor"),
        ({"label": 2}, "2"),
        ({"classification": '{ "name": "Tumor", "color": [ 200, 0, 0 ] }'}, "Tumor"),
        ({"classification": "{'names': ['Tumor', '1+'], 'color': [200, 0, 0]}"}, "Tumor: 1+"),
        ({"classification": {"name": "Tumor"}, "name": "Ann's"}, "Tumor"),
        ({"name": "Annotation 7"}, "unclassified"),
    ],
)
def test_a_class_is_found_wherever_geojson_has_it(write, properties, label):
    assert read_labels(write("a.geojson", [feature("Point", [1, 2], **properties)])).counts == {label: 1}


@pytest.mark.parametrize("cell", [lambda x, y: feature("Point", [x, y]), lambda x, y: feature("Polygon", square(x, y))])
def test_the_outline_of_a_tumour_is_no_cell(write, tmp_path, cell):
    tumour = feature("MultiPolygon", [square(500, 500, 450), square(2000, 90, 30)], classification={"name": "Tumor"})
    write("set/a.geojson", [tumour, cell(100, 100), cell(200, 300), cell(3000, 10)])
    write("set/no cells.geojson", [tumour])
    labels = read_labels(tmp_path / "set")
    assert (labels.xy.tolist(), list(labels.images.index)) == ([[100, 100], [200, 300], [3000, 10]], ["a", "no cells"])
    assert "Left out: 2 outlines of a region, not of a cell (Tumor)." in labels.notes


def test_cells_that_overlap_and_large_objects_stay(write):
    cells = [feature("Polygon", square(50, 50, 25)), feature("Polygon", square(55, 50, 20)), feature("Point", [52, 52])]
    glomeruli = [feature("Polygon", square(x, 500, 400)) for x in (500, 1500)]
    assert [len(read_labels(write("a.geojson", marks)).points) for marks in (cells, glomeruli)] == [3, 2]


def coco(*annotations, size=(400, 200)):
    return {
        "images": [{"id": n, "file_name": f"{n}.png", "width": size[0], "height": size[1]} for n in (42, 7)],
        "categories": [{"id": 5, "name": "lymphocyte"}, {"id": 0, "name": "Mitotic figure"}],
        "annotations": [{"id": n, "image_id": 7, "category_id": 0} | entry for n, entry in enumerate(annotations, 1)],
    }


def test_coco_boxes_in_fractions_become_pixels(write):
    fractions = {"bbox": [0.25, 0.5, 0.1, 0.1]}
    assert read_labels(write("a.json", coco(fractions))).xy.tolist() == [[120, 110]]
    with pytest.raises(InputError, match="fractions of the image"):
        read_labels(write("b.json", coco(fractions, size=(0, 0))))


def test_a_coco_polygon_without_a_box_counts_by_its_centroid(write):
    outlined = {"bbox": [], "segmentation": [[0, 0, 90, 0, 0, 60]]}
    assert read_labels(write("zeros.json", coco(outlined | {"bbox": [0] * 4})), format="coco").xy.tolist() == [[30, 20]]
    assert read_labels(write("a.json", coco(outlined, {"bbox": [10, 10, 40, 40]}))).xy.tolist() == [[30, 20], [30, 30]]
    with pytest.raises(InputError, match=re.escape("annotations[0] has no bbox and no polygon")):
        read_labels(write("b.json", coco({"segmentation": {"counts": "ab", "size": [4, 4]}})))


def test_pycocotools_scores_our_labels_and_detections(write, cli, tmp_path):
    boxes = [{"bbox": [75, 25, 50, 50], "area": 2500}, {"bbox": [175, 75, 50, 50], "area": 2500, "image_id": 42}]
    source, found = (
        write("source.json", coco(*boxes)),
        write("found.csv", "image,x,y,score\n7,100,50,.9\n42,200,100,.8"),
    )
    write_labels(source, tmp_path / "labels.json", format="coco")
    truth = COCO(tmp_path / "labels.json")
    assert {key: entry["file_name"] for key, entry in truth.imgs.items()} == {42: "42.png", 7: "7.png"}
    assert list(truth.cats) == [0]
    command = ["labels", "convert", found, "--to", "coco-results", "--out", tmp_path / "results.json"]
    assert "--ids-from" in cli(*command).err
    assert cli(*command, "--ids-from", source).status == 0
    scoring = COCOeval(truth, truth.loadRes(str(tmp_path / "results.json")), "bbox")
    scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    assert scoring.stats[0] == pytest.approx(1)


def test_a_voc_file_belongs_to_the_image_beside_it(write, tmp_path, rows):
    box = "<object><bndbox><xmin>0</xmin><ymin>0</ymin><xmax>{}</xmax><ymax>20</ymax></bndbox></object>"
    for name, right in {"a": 20, "b": 40}.items():
        write(f"set/{name}.xml", f"<annotation><filename>a.png</filename>{box.format(right)}</annotation>")
        image(tmp_path / f"set/{name}.png")
    labels = read_labels(tmp_path / "set")
    assert rows(labels) == [("a.png", 10, 10, "unclassified"), ("b.png", 20, 10, "unclassified")]
    assert "b.xml says a.png and is read as b.png" in labels.notes[-1]


def vertices(tag, *corners):
    return "".join(f'<{tag} Order="{n}" X="{x}" Y="{y}"/>' for n, (x, y) in enumerate(corners))


TUMOUR = [(0, 0), (900, 0), (900, 900), (0, 900)]
CELL_COUNTER = """<?xml version="1.0" encoding="UTF-8"?><CellCounter_Marker_File>
    <Image_Properties><Image_Filename>a</Image_Filename></Image_Properties><Marker_Data><Current_Type>0</Current_Type>
    <Marker_Type><Type>1</Type><Name>Mitosis</Name>
    <Marker><MarkerX>100</MarkerX><MarkerY>50</MarkerY><MarkerZ>1</MarkerZ></Marker></Marker_Type>
    <Marker_Type><Type>2</Type><Name>other</Name><Marker><MarkerX>300</MarkerX><MarkerY>150</MarkerY></Marker>
    </Marker_Type><Marker_Type><Type>3</Type></Marker_Type></Marker_Data></CellCounter_Marker_File>"""
ASAP = "<ASAP_Annotations><Annotations>{}</Annotations><AnnotationGroups/></ASAP_Annotations>".format(
    "".join(
        f'<Annotation Type="{kind}" PartOfGroup="{group}"><Coordinates>{vertices("Coordinate", *corners)}'
        "</Coordinates></Annotation>"
        for kind, group, corners in [
            ("Dot", "mitosis", [("100,0", 50)]),
            ("Spline", "other", square(300, 150)[0][:4]),
            ("Polygon", "tumour", TUMOUR),
            ("Measurement", "None", [(1, 1), (5, 5)]),
        ]
    )
)
APERIO = f"""<Annotations MicronsPerPixel="0.250000"><Annotation Id="1" Name="Mitosis"><Regions>
    <Region Type="5" Text="1"><Vertices>{vertices("Vertex", (100, 50))}</Vertices></Region>
    <Region Type="4"><Vertices>{vertices("Vertex", (1, 1), (5, 5))}</Vertices></Region></Regions></Annotation>
    <Annotation Id="2" Name=""><Regions>
    <Region Type="2" Text="other"><Vertices>{vertices("Vertex", (310, 140), (290, 160))}</Vertices></Region>
    <Region Type="0"><Vertices>{vertices("Vertex", *TUMOUR)}</Vertices></Region></Regions></Annotation></Annotations>"""
SAME_CELLS = {
    "cell-counter": {"a.xml": CELL_COUNTER},
    "asap": {"a.xml": ASAP},
    "aperio": {"a.xml": APERIO},
    "boxes": {
        "a.csv": "filename,width,height,class,xmin,ymin,xmax,ymax\na,400,200,mitosis,90,40,110,60\n"
        "a,400,200,other,295,145,305,155"
    },
    "boxes by size": {"a.csv": "Image;Label;x_min;y_min;Width;Height\na;mitosis;89,5;40;21;20\na;other;295;145;10;10"},
    "spaces": {
        "a.txt": "Cells, second reading\nimage    x   y label \na      100  50 mitosis \n  a    300 150 other\n"
    },
    "R's write.table": {"a.txt": '"image" "x" "y" "label"\n"1" "a" 100 50 "mitosis"\n"2" "a" 300 150 "other"\n'},
    "yolo": {"a.txt": "1 0.25 0.25 0.1 0.1\n\n0 .7 .7 .8 .7 .8 .8 .7 .8\n", "classes.txt": "other\r\nmitosis\r\n"},
}


@pytest.mark.parametrize("files", SAME_CELLS.values(), ids=SAME_CELLS)
def test_every_program_gives_the_same_cells(write, tmp_path, rows, files):
    source, *_ = [write(f"set/{name}", content) for name, content in files.items()]
    image(tmp_path / "pictures/a.png")
    for given in [source] + [source.parent] * (source.suffix == ".xml" or len(files) > 1):
        assert rows(read_labels(given, images=tmp_path / "pictures")) == [
            ("a", 100, 50, "mitosis"),
            ("a", 300, 150, "other"),
        ]


def test_a_yolo_dataset_brings_its_images_and_names(write, tmp_path, rows):
    write("set/data.yaml", "train: images/train\nnames:\n  0: mitosis\n")
    write("set/labels/train/a.txt", "0 0.5 0.25 0.1 0.1 0.75\n")
    write("set/labels/train/b.txt", "")
    with pytest.raises(InputError, match=r"no size is known for train/a. Pass `images`"):
        read_labels(tmp_path / "set")
    image(tmp_path / "set/images/train/a.jpg")
    labels = read_labels(tmp_path / "set")
    assert (rows(labels), labels.points["score"][0]) == ([("train/a.jpg", 200, 50, "mitosis")], 0.75)
    assert len(labels.images) == 2
    assert rows(read_labels(tmp_path / "set/labels/train")) == [("a.jpg", 200, 50, "mitosis")]


def test_a_midog_submission_is_read_back(made, write, tmp_path, rows):
    points = [("a.tif", 4000, 2000, "mitosis", 0.9), ("b.tif", 10, 30, "hard-negative", 0.2)]
    images = [{"image": "a.tif", "mpp": 0.25}, {"image": "b.tif", "mpp": 0.5}]
    write_labels(
        made(*points, images=images), tmp_path / "out", format="midog-submission", images_out=tmp_path / "i.csv"
    )
    labels = read_labels(tmp_path / "out", images=tmp_path / "i.csv")
    assert (rows(labels), labels.points["score"].tolist()) == ([point[:4] for point in points], [0.9, 0.2])
    assert read_labels(tmp_path / "out/a.json", mpp=0.5).xy.tolist() == [[2000, 1000]]
    with pytest.raises(InputError, match="millimetres, and no mpp is known for a, b"):
        read_labels(tmp_path / "out")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "image,xmin,ymin,xmax,ymax\na,50,50,20,20", "line 2: xmin, ymin, xmax, ymax are no box"),
        ("a.csv", "image,xmin,ymin,xmax,ymax\na,.1,.1,.2,.2", "fractions of the image"),
        ("a.txt", "image x y score\na 1 2 .5\nb 3 4 .5\nc 5 .5", "line 4: 3 cells, where 4 are expected"),
        ("a.txt", "image x y\na 1 2\nb 3 4\ncase 7 5 6", "line 4: 4 cells, where 3 are expected"),
        ("a.txt", "0 .5 .5 .1 .1\n0 120 80 20 20", "line 2: YOLO's numbers are fractions"),
        ("a.csv", "image,x,y," + ",".join(map(str, range(2_000_000))), "limit of 20,000 columns"),
    ],
    ids=["inverted", "fractions", "gap", "space in a name", "pixels in YOLO", "two million columns"],
)
def test_what_could_be_misread_is_refused(write, name, content, message):
    with pytest.raises(InputError, match=message):
        read_labels(write(name, content))


def test_numbers_between_spaces_need_no_header(write):
    assert read_labels(write("a_mitosis.csv", "100 50 0.8\n 300  150 \n")).xy.tolist() == [[100, 50], [300, 150]]


def as_qupath_reads(file):
    """Each object's class, after the demands of `QuPathTypeAdapters` in QuPath's source.

    Its version 0.5.1 also refuses a `classification` without a `color`.
    """
    classes = []
    for entry in json.loads(file.read_text(), parse_constant=pytest.fail)["features"]:
        geometry, properties = entry["geometry"], entry["properties"]
        assert entry["type"] == "Feature" and properties["objectType"] in ("annotation", "detection", "tile")
        assert geometry["type"] in ("Point", "MultiPoint") or all(r[0] == r[-1] for r in geometry["coordinates"])
        assert all(type(value) in (int, float) for value in properties.get("measurements", {}).values())
        assert all(isinstance(value, str) for value in properties.get("metadata", {}).values())
        if "classification" in properties:
            kind = properties["classification"]
            assert len(kind["color"]) == 3 and all(type(part) is int and 0 <= part < 256 for part in kind["color"])
            classes.append(kind.get("names") or kind["name"])
    return classes


def test_every_geojson_that_we_write_meets_qupaths_demands(made, tmp_path):
    images = [{"image": "a", "bounds_x": 0, "bounds_y": 0}]
    cells = made(("a", 1, 2, "mitosis", 0.5), ("a", 90, 2, "Tumor: 1+"), ("a", 5, 6), images=images)
    write_labels(cells, tmp_path / "cells.geojson", format="geojson")
    figures = {"count": 2, "area_mm2": 2.0, "tissue_share": float("nan")}
    write_with_hot_spot(cells, tmp_path / "spot.geojson", corner=(0, 0), side_px=99, figures=figures, notes=["A note."])
    for name in ("cells", "spot"):
        assert as_qupath_reads(tmp_path / f"{name}.geojson") == ["mitosis", ["Tumor", "1+"]]
        assert read_labels(tmp_path / f"{name}.geojson").counts == cells.counts
    patch = np.array([[0, 0]]), (8, 8), np.array([[0.25, 0.75]]), np.array([1])
    write_tiles(tmp_path / "tiles.geojson", *patch, ["normal", "tumour"])
    assert as_qupath_reads(tmp_path / "tiles.geojson") == ["tumour"]
    write_geojson(compare_labels(cells, made(("a", 500, 500, "mitosis")), radius_px=5), tmp_path)
    assert len(as_qupath_reads(tmp_path / "a.geojson")) == 2


def test_sqlite_takes_the_address_of_a_windows_share(tmp_path):
    """Here, a path that starts with two slashes is an ordinary one, so SQLite itself can be asked."""
    assert sqlite_uri(PureWindowsPath(r"\\lab\scans\a #1.sqlite"), "ro") == "file:////lab/scans/a%20%231.sqlite?mode=ro"
    assert sqlite_uri(PureWindowsPath(r"C:\a.sqlite"), "rw") == "file:///C:/a.sqlite?mode=rw"
    (tmp_path / "a #1.sqlite").touch()
    shared = PureWindowsPath(f"/{tmp_path}/a #1.sqlite")
    with pytest.raises(sqlite3.OperationalError, match="authority"):
        sqlite3.connect(f"{shared.as_uri()}?mode=ro", uri=True)
    sqlite3.connect(sqlite_uri(shared, "ro"), uri=True).close()


@pytest.mark.parametrize(("shape", "keypoints"), [([1, 3], "0.1 0.1 2"), ([2, 2], "0.1 0.1 0.9 0.1")])
def test_yolo_keypoints_are_neither_an_outline_nor_a_score(shape, keypoints, tmp_path):
    (tmp_path / "data.yaml").write_text(f"names: [mitosis]\nkpt_shape: {shape}\n")
    (tmp_path / "a.txt").write_text(f"0 0.5 0.25 0.1 0.1 {keypoints}\n")
    Image.new("RGB", (200, 100)).save(tmp_path / "a.png")
    points = read_labels(tmp_path, format="yolo").points
    assert (points[["x", "y"]].to_numpy().tolist(), points["score"].isna().all()) == ([[100, 25]], True)
