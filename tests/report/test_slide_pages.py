"""The pages of `predict` and `detect predict`, in a browser."""

import io
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from histobench import predict, write_report
from histobench.detect.hot_spot import find_hot_spot
from histobench.files.tables import write_table
from histobench.images.regions import Region
from histobench.images.slide import Slide
from histobench.images.tissue import find_tissue
from histobench.inference.batch import Batch
from histobench.inference.inputs import BatchImage
from histobench.report import slide_page, slide_pieces
from histobench.report.slides import About, calls_sentence

CELLS = [(1500, 900), (1560, 940), (1530, 1010), (400, 300)]
PINK, PURPLE = (225, 150, 195), (50, 20, 110)


@pytest.fixture(scope="module")
def cells_page(tmp_path_factory, write_pyramid, markup):
    """A slide whose cells are dots of 6 px. The page has room for level 0 only in the hot spot and the close-ups."""
    folder, pixels = tmp_path_factory.mktemp("cells"), np.full((1400, 2000, 3), 243, np.uint8)
    pixels[200:1200, 200:1800] = PINK
    for x, y in CELLS:
        pixels[y - 3 : y + 3, x - 3 : x + 3] = PURPLE
    image = BatchImage(markup, write_pyramid(folder / "s.tif", pixels, 0.25), region=Region.whole(1900, 1300))
    batch, about = Batch(folder / "out"), About("The detector “d”", [markup], {"Counted": markup}, (), True)
    with Slide(image.file) as slide, pytest.MonkeyPatch.context() as patch:
        patch.setattr(slide_pieces, "_MOST_PIXELS", 200_000)
        tissue = find_tissue(slide).within(image.region)
        spot, counted = find_hot_spot(np.array(CELLS, float), tissue, (2000, 1400), 0.25, 0.01)
        table = pd.DataFrame(CELLS, columns=["x", "y"]).assign(label=markup, score=[0.7, 0.8, 0.6, 0.9])
        write_table(batch.file(markup, ".csv"), table.assign(in_hot_spot=counted.astype(int)))
        result = {"hot_spot": spot, "notes": []}
        return slide_page.write_slide_page(batch, image, result, slide, tissue, about)["page"], spot


def settled(page):
    page.wait_for_selector("#stage[data-ready]")
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    return np.array(page.get_attribute("#stage", "data-view").split(), float)


def on_screen(page, x, y):
    view, stage = settled(page), page.locator("#stage").bounding_box()
    return (np.array([x, y]) - view[:2]) * stage["width"] / view[2] + (stage["x"], stage["y"])


def comes_to_show(page, x, y, colour, pixels=np.any):
    """Whether the screen has this colour within 3 px of a point of the slide, once its tiles are drawn."""
    for _ in range(20):
        left, top = on_screen(page, x, y)
        shot = Image.open(io.BytesIO(page.screenshot(clip={"x": left - 3, "y": top - 3, "width": 7, "height": 7})))
        if pixels(np.abs(np.subtract(shot.convert("RGB"), colour)).max(axis=2) < 40):
            return True
    return False


def test_a_detectors_page_opens_with_its_answer_and_travels_alone(cells_page, check_page, markup):
    text = check_page(cells_page[0])
    assert "The detector “d” looked at 0.1 mm² of tissue inside the outlines." in text
    assert "It found 4 cells. The hot spot has 3 in 0.01 mm²." in text
    assert "The data is synthetic" in text and f"{markup}: 4" in text


def test_it_jumps_to_the_hot_spot_and_to_single_cells_and_its_layer_fades(cells_page, open_page):
    page, spot = open_page(cells_page[0]), cells_page[1]
    assert settled(page)[2] > 2000
    page.get_by_role("button", name="Hot spot").click()
    page.wait_for_function("() => Number(stage.dataset.view.split(' ')[3]) < 500")
    view = settled(page)
    assert view[:2] + view[2:] / 2 == pytest.approx(np.array([spot.x, spot.y]) + spot.side_px / 2, abs=2)
    assert comes_to_show(page, *CELLS[0], PURPLE) and page.inner_text("#held") == ""
    page.mouse.move(*on_screen(page, *CELLS[0]))
    assert "score 0.70, at 1500, 900" in page.inner_text("#found")

    page.locator(".close-ups button").last.click()
    page.wait_for_function("() => Number(stage.dataset.view.split(' ')[3]) < 300")
    assert comes_to_show(page, *CELLS[3], PURPLE)
    assert comes_to_show(page, 400 + 36, 300, (230, 159, 0))  # the marker's ring, of 9 um
    slider = page.locator("#fade").bounding_box()
    page.mouse.click(slider["x"] + 1, slider["y"] + slider["height"] / 2)
    assert comes_to_show(page, 400 + 36, 300, PINK, np.all)
    for _ in range(4):
        page.keyboard.press("ArrowRight")
    page.get_by_text("Here this page holds only 1 µm/px").wait_for()
    page.mouse.move(*on_screen(page, *(settled(page)[:2] + 100)))
    before = settled(page)[2]
    page.mouse.wheel(0, 100)
    page.wait_for_function("before => Number(stage.dataset.view.split(' ')[2]) > 1.2 * before", arg=before)


def test_two_fingers_zoom_it_on_a_phone(cells_page, open_page):
    page = open_page(cells_page[0], phone=True, dark=True)
    page.get_by_role("button", name="Whole slide").tap()
    (x, y), touch = on_screen(page, 1000, 700), page.context.new_cdp_session(page)
    for kind, gap in [("touchStart", 20), *(("touchMove", gap) for gap in range(30, 100, 10))]:
        points = [{"x": x + side * gap, "y": y, "id": side + 1} for side in (-1, 1)]
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.wait_for_function("() => Number(stage.dataset.view.split(' ')[2]) < 1000")
    assert page.inner_text(".scale-bar").endswith("µm")


def test_an_index_sorts_and_leads_to_a_heatmap(
    classifier, patches, write_pyramid, tmp_path, open_page, check_page, markup
):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/SYNTHETIC.txt").touch()
    tiles = [np.asarray(Image.open(file)) for file in sorted(patches.glob("test/*/*.png"))]
    for name, row in {markup: tiles[6:], "s2": tiles[:9], "s10": tiles[:14]}.items():
        write_pyramid(tmp_path / f"in/{name}.tif", np.hstack(row), 0.5)
    (tmp_path / "in/damaged.svs").write_text("no slide")
    found = predict(classifier, tmp_path / "in", tmp_path / "out", treat_as="slides", engine="torch")
    tumour = sum(slide["counts"]["tumour"] for slide in found.slides.values())
    text = check_page(found.report)
    assert f"was given 41 patches, from 3 slides. It calls {tumour} of them" in text
    assert f"The share is highest on “{markup}.tif”" in text and "1 image could not be used" in text

    page = open_page(found.report, alone=False)
    assert page.locator(".sorts img").evaluate_all("all => all.map(one => one.naturalWidth > 0)") == [True] * 3
    names = [f"{name}.tif" for name in (markup, "s10", "s2")]
    for heading, expected in [("Patches", names), ("Patches", names[::-1]), ("Image", names[::-1])]:
        page.get_by_role("button", name=heading).click()
        assert page.locator("td.slide").all_inner_texts() == expected
    page.locator("td.slide a[href]").last.click()
    settled(page)
    page.get_by_role("button", name="Whole slide").click()
    table = pd.read_csv(next((tmp_path / "out/slides").glob("β*.csv")))
    for column in (0, 17):
        page.mouse.move(*on_screen(page, 32 * column + 16, 16))
        assert page.inner_text("#found") == f"tumour: probability {table['prob_tumour'][column]:.0%}"
    assert "The data is synthetic" in check_page(tmp_path / "out/slides/s2.tif.html")

    pages = {file: file.read_bytes() for file in (tmp_path / "out").rglob("*.html")}
    (tmp_path / "out/slides/s2.tif.html").write_text("")
    write_report(tmp_path / "out")
    assert {file: file.read_bytes() for file in pages} == pages
    shutil.rmtree(tmp_path / "in")
    assert "No new page for 3 images whose file has moved" in write_report(tmp_path / "out").page.read_text()


def test_pixels_that_do_not_compress_are_shrunk_to_fit(tmp_path):
    Image.fromarray(np.random.default_rng(0).integers(256, size=(900, 900, 3), dtype=np.uint8)).save(tmp_path / "a.bmp")
    with Slide(tmp_path / "a.bmp") as slide:
        boxes = [(0, 0, 100, 100)] * 50
        pieces = slide_pieces.pieces_of(
            slide, find_tissue(slide), hot_spot=None, close_ups=boxes, close_up_px=100, room=200_000
        )
    assert 100_000 < sum(len(one.uri) for one in (pieces.overview, *pieces.sharper, *pieces.close_ups)) <= 200_000
    assert 0 < len(pieces.close_ups) < 50


@pytest.mark.parametrize("side", [2, 3])
def test_a_maps_hot_spot_has_the_highest_sum(side):
    class Scan:
        known_mpp = 100 / side

    weights = np.random.default_rng(side).random((7, 9))
    sums = np.lib.stride_tricks.sliding_window_view(weights, (side, side)).sum(axis=(2, 3))
    x, y = 10 * (np.array(np.unravel_index(sums.argmax(), sums.shape)) + 4)
    places = np.argwhere(weights) + 4
    assert slide_page._most_probable_square(Scan, places, (10, 10), weights.ravel()) == (x, y, 10 * side, 10 * side)


@pytest.mark.parametrize(
    ("counts", "sentence"),
    [
        ({"a": 999, "b": 1}, "It calls 1 of them (under 1%) “b”."),
        ({"a": 0, "b": 0}, "There was nothing to classify."),
        ({"a": 1, "b": 2, "c": 5}, "Most often it calls them “c”: 5 of them (62%)."),
        ({"a": 2, "b": 2, "c": 1}, "Most often it calls them “a” and “b”: each 2 of them (40%)."),
    ],
)
def test_the_calls_are_put_in_words(counts, sentence):
    assert calls_sentence(counts) == sentence
