import base64
import io
import json
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from histobench import (
    InputError,
    compare_labels,
    read_labels,
    reader_agreement,
    score_detections,
    write_label_report,
    write_labels,
)
from histobench.report.label_charts import centres_apart

MARKUP = "<script>$x^$"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.pictures, self.text, self.charts = set(), {}, "", 0
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.charts += tag == "svg"
        if tag == "img":
            self.pictures[dict(attributes)["alt"]] = dict(attributes)["src"]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.csv").write_text("image,x,y,label\ni.png,20,20,mitosis\ni.png,250,10,mitosis\n=j.png,5,5,mitosis\n")
    Path("b.csv").write_text(f"image,x,y,label,score\ni.png,20,21,mitosis,0.9\n=j.png,5,5,{MARKUP},0.2\n")


def test_a_comparison_has_its_figures_and_lists_its_disagreements():
    result = compare_labels("a.csv", "b.csv", radius_px=5, detections=["b.csv"])
    page = Page(write_label_report(result, "out"))
    for caption in ("Areas are in proportion", "Bland-Altman", "choice of radius", "highest score"):
        assert caption in page.text
    assert "iframe" not in page.tags
    assert f"Only a.csv: {MARKUP} in b.csv" in page.text
    assert pd.read_csv("out/disagreements.csv").iloc[:, :5].to_numpy().tolist() == [
        ["'=j.png", 5, 5, "A", MARKUP],
        ["i.png", 250, 10, "A", "unlabelled"],
    ]
    assert read_labels("out/disagreements").points.iloc[:, :4].to_numpy().tolist() == [
        ["=j.png", 5, 5, f"only A ({MARKUP} in B)"],
        ["i.png", 250, 10, "only A (unlabelled in B)"],
    ]
    assert json.loads(Path("out/result.json").read_text())["only_a"] == 2


def test_a_crop_is_centred_on_its_cell_and_a_damaged_image_is_noted():
    pixels = np.full((200, 300, 3), (0, 0, 255), dtype=np.uint8)
    pixels[5:15, 245:255] = (255, 0, 0)
    Path("images").mkdir()
    Image.fromarray(pixels).save("images/i.png")
    Path("images/=j.png").write_text("not an image")
    sets = [read_labels(name, images="images") for name in ("a.csv", "b.csv")]
    page = Page(write_label_report(compare_labels(*sets, radius_px=5), "images/report"))
    content = base64.b64decode(page.pictures["i.png at 250, 10"].split(",")[1])
    crop = np.asarray(Image.open(io.BytesIO(content)), dtype=int)
    assert crop[64, 64] == pytest.approx([255, 0, 0], abs=30)
    assert crop[100, 30] == pytest.approx([0, 0, 255], abs=30)
    assert crop[30, 30] == pytest.approx([255, 255, 255], abs=30)
    assert "=j.png: damaged, or not an image" in page.text and "1 of 1 pictures cannot be shown" in page.text


def test_crops_are_read_from_a_whole_slide(real_data):
    Path("one.csv").write_text("image,x,y\ncmu-1-small-region.svs,1100,1000\n")
    Path("two.csv").write_text("image,x,y\ncmu-1-small-region.svs,2219,0\n")
    sets = [read_labels(name, images=real_data / "slides") for name in ("one.csv", "two.csv")]
    page = Page(write_label_report(compare_labels(*sets, radius_um=7.5), "out"))
    assert sum(uri.startswith("data:image/jpeg") for uri in page.pictures.values()) == 2


@pytest.mark.parametrize("other", ["i.png,20,20,mitosis", "i.png,99,99,mitosis", "i.png,9,9,hard-negative"])
def test_equal_disjoint_and_empty_sets_have_a_report(other):
    Path("a.csv").write_text("image,x,y,label\ni.png,20,20,mitosis\n")
    Path("b.csv").write_text(f"image,x,y,label\n{other}\n")
    result = compare_labels("a.csv", "b.csv", radius_px=5)
    assert Page(write_label_report(result, "out")).charts == 2
    assert len(pd.read_csv("out/disagreements.csv")) == result.only_a + result.only_b


def test_the_discs_overlap_by_the_area_asked_for():
    x, y = np.meshgrid(*[np.arange(-3, 3, 0.01)] * 2)
    shared = (np.hypot(x, y) < 2) & (np.hypot(x - centres_apart(2, 3, 7), y) < 3)
    assert shared.sum() * 0.01**2 == pytest.approx(7, rel=0.002)


def test_an_agreement_report_keeps_names_as_text():
    Path("votes.csv").write_text(f"{MARKUP},Bo\n1,1\n0,0\n1,0\n")
    page = Page(write_label_report(reader_agreement("votes.csv"), "out"))
    assert f"{MARKUP} and Bo" in page.text
    assert "0.400" in page.text


def test_a_score_report_has_its_curves():
    page = Page(write_label_report(score_detections("b.csv", "a.csv", radius_px=5), "out"))
    assert page.charts == 3
    assert pd.read_csv("out/curves.csv")[["min_score", "tp", "fp", "fn"]].to_numpy().tolist() == [[0.9, 1, 0, 2]]


def test_an_earlier_report_is_replaced_only_when_asked_and_leaves_nothing_behind():
    write_label_report(compare_labels("a.csv", "b.csv", radius_px=5), "out")
    Path("out/mine.txt").write_text("kept")
    same = compare_labels("a.csv", "a.csv", radius_px=5)
    with pytest.raises(InputError, match="`overwrite`"):
        write_label_report(same, "out")
    write_label_report(same, "out", overwrite=True)
    assert not list(Path("out").rglob("*.geojson"))
    assert Path("out/mine.txt").read_text() == "kept"


def test_a_report_never_changes_its_input():
    Path("a.csv").rename("cases.csv")
    write_labels("b.csv", "folder", format="geojson")
    result = compare_labels("cases.csv", "folder", radius_px=5)
    with pytest.raises(InputError, match=r"would change the input cases\.csv"):
        write_label_report(result, ".", overwrite=True)
    with pytest.raises(InputError, match="inside the input folder"):
        write_label_report(result, "folder/report")
