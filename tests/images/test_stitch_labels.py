"""The offsets that `data stitch` writes, in `labels convert`."""

import numpy as np
import pytest
from PIL import Image

from histobench import read_labels, stitch_tiles
from histobench.images.slide import Slide


@pytest.fixture
def convert(tmp_path, monkeypatch, cli):
    """Tiles of noise: b overlaps a by 10 px, and c is set apart."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "P1").mkdir()
    for seed, name in enumerate(["a.png", "b.png", "c.png"]):
        Image.fromarray(np.random.default_rng(seed).integers(0, 255, (50, 60, 3), np.uint8)).save(f"P1/{name}")
    (tmp_path / "at.csv").write_text("tile,x,y\na,0,0\nb,50,5\n")
    stitch_tiles("P1", "whole.tif", offsets="at.csv")

    def run(source, out, to="csv"):
        if "\n" in source:
            (tmp_path / "given.csv").write_text(source)
            source = "given.csv"
        return cli("labels", "convert", source, "--to", to, "--out", out, "--offsets", "whole.offsets.csv", "--json")

    return run


def points(path):
    return list(read_labels(path).points[["image", "x", "y"]].itertuples(index=False, name=None))


@pytest.mark.parametrize("folder", ["", "P1/", "D:\\scans\\P1\\"])
@pytest.mark.parametrize(("to", "suffix"), [("csv", ".csv"), ("sliderunner", ".sqlite"), ("geojson", "")])
def test_points_go_to_the_same_pixels_and_back(convert, folder, to, suffix):
    given = [("a.png", 3, 40), ("b.png", 59, 0), ("c.png", 0, 49)]
    convert("image,x,y\n" + "".join(f"{folder}{name},{x},{y}\n" for name, x, y in given), f"whole{suffix}", to)
    with Slide("whole.tif") as slide:
        for (name, x, y), (image, *at) in zip(given, points(f"whole{suffix}"), strict=True):
            assert image == "whole.tif"
            assert tuple(slide.region(*at, 1, 1)[0, 0]) == Image.open(f"P1/{name}").getpixel((x, y))
    convert(f"whole{suffix}", f"back{suffix}", to)
    assert points(f"back{suffix}") == [(f"P1/{name}", x, y) for name, x, y in given]


def test_cases_mpp_and_votes_survive_both_ways(convert):
    convert(
        "image,x,y,case,mpp,reader1,reader2\nb.png,20,20,Smith,0.25,yes,no\nb.png,30,30,,,no,no\n",
        "whole.json",
        "midog",
    )
    convert("whole.json", "back.json", "midog")
    back = read_labels("back.json")
    assert back.images.loc["P1/b.png", ["case", "mpp", "width", "height"]].tolist() == ["Smith", 0.25, 60, 50]
    assert back.votes["label"].tolist() == ["yes", "no", "no", "no"]


def test_doubtful_points_are_reported(convert):
    notes = " ".join(convert("image,x,y\na.png,55,20\nb.png,5,15\nb.png,20,55\n", "whole.csv").json["notes"])
    assert "2 points where tiles overlap" in notes and "1 point outside their own tile" in notes
    notes = " ".join(convert("whole.csv", "back.csv").json["notes"])
    assert "overlap: 2 points" in notes and "Left out: 1 point outside every tile" in notes
    assert points("back.csv") == [("P1/a.png", 55, 20)] * 2


def test_a_tile_of_another_case_is_not_moved(convert):
    convert("image,x,y\nP1/b.png,20,20\nP2/b.png,20,20\n", "whole.csv")
    assert points("whole.csv") == [("whole.tif", 70, 25), ("P2/b.png", 20, 20)]


@pytest.mark.parametrize(("image", "message"), [("other.png", "has none of them"), ("P1/d.png", "no offset for")])
def test_labels_that_the_table_does_not_fit_are_refused(convert, image, message):
    outcome = convert(f"image,x,y\n{image},1,1\n", "whole.csv")
    assert outcome.status == 2 and message in outcome.err


def test_a_numbered_case_is_not_taken_for_a_numbered_tile(tmp_path):
    (table := tmp_path / "at.csv").write_text("case,tile,x,y\n1,23.tif,0,0\n1,24.tif,2000,0\n")
    (tmp_path / "cases.csv").write_text("image,x,y\n24.tif,5,5\n73.tif,5,5\n")
    (tmp_path / "tiles.csv").write_text("image,x,y\n24.tif,5,5\n23.tif,5,5\n")
    assert read_labels(tmp_path / "cases.csv", offsets=table).xy[:, 0].tolist() == [5, 5]
    assert read_labels(tmp_path / "tiles.csv", offsets=table).xy[:, 0].tolist() == [2005, 5]


def test_the_tupac16_database_goes_onto_the_published_tiles(real_data, tmp_path, cli):
    folder, offsets = real_data / "tupac16", ("--offsets", real_data / "tupac16" / "stitch_offsets.csv")
    database = folder / "TUPAC_alternativeLabels_augmented_training.sqlite"
    cli("labels", "convert", database, *offsets, "--to", "csv", "--out", tmp_path / "tiles.csv")
    ours = [(name.removesuffix(".tif"), x, y) for name, x, y in points(tmp_path / "tiles.csv") if "/" in name]
    assert sorted(ours) == sorted(point for point in points(folder / "TUPAC_AL") if int(point[0][:2]) <= 23)
    same = cli("labels", "compare", tmp_path / "tiles.csv", database, *offsets, "--radius-px", 0, "--json").json
    assert (same["agreed"], same["only_a"], same["only_b"]) == (1999, 0, 0)
