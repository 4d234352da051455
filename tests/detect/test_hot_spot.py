import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from histobench import InputError, detect_cells, read_labels
from histobench.detect import inference
from histobench.detect.hot_spot import find_hot_spot
from histobench.files.atomic import write_text
from histobench.images.tissue import tissue_in

SIDE_PX, AREA_MM2 = 200, 0.01


@pytest.fixture(scope="module")
def canvas(cells):
    image = Image.new("RGB", (900, 640), (243, 243, 243))
    for case, corner in ((9, (64, 96)), (10, (320, 96)), (11, (600, 350))):
        image.paste(Image.open(cells / f"case-{case:02}.png"), corner)
    return np.asarray(image)


def inside(xy, spot):
    corner = np.array([spot["x"], spot["y"]])
    return ((xy >= corner) & (xy <= corner + spot["side_px"])).all(axis=1)


@given(st.integers(0, 10_000), st.integers(0, 60), st.floats(0.001, 0.2))
def test_the_outline_holds_the_counted_cells_and_its_share_is_measured(seed, n, area_mm2):
    rng, pixels = np.random.default_rng(seed), np.full((480, 800, 3), 243, np.uint8)
    pixels[80:400, 160:720] = (200, 120, 180)
    xy = rng.uniform((160, 80), (720, 400), (n, 2)).round(1)
    found, counted = find_hot_spot(xy, tissue_in(pixels), (800, 480), 0.5, area_mm2)
    spot = found.to_dict()
    assert np.array_equal(counted, inside(xy, spot)) and spot["count"] == counted.sum()
    assert (spot["side_px"] * 0.5e-3) ** 2 == pytest.approx(area_mm2)
    corner = np.array([spot["x"], spot["y"]])
    overlap = np.minimum(corner + spot["side_px"], (720, 400)) - np.maximum(corner, (160, 80))
    assert spot["tissue_share"] == pytest.approx(overlap.prod() / spot["side_px"] ** 2, abs=1e-4)
    assert spot["enough_tissue"] == (area_mm2 <= 560 * 320 * 0.5e-3**2)


def test_a_slide_gets_its_hot_spot_page_and_outline(cli, detector, canvas, write_leica, tmp_path):
    slide, out = write_leica(tmp_path / "s.scn", canvas, 0.5, (256, 128)), tmp_path / "out"
    command = ["detect", "predict", detector.path, slide, "--out", out, "--hot-spot-mm2", AREA_MM2, "--to", "geojson"]
    spot = cli(*command, "--json").json["hot_spots"]["s.scn"]
    table = pd.read_csv(out / "slides/s.scn.csv")
    xy = table[["x", "y"]].to_numpy()
    in_x, in_y = ((along >= along[:, None]) & (along <= along[:, None] + SIDE_PX) for along in xy.T)
    assert 3 < spot["count"] == (in_x.astype(int) @ in_y.T).max() < len(xy)
    assert np.array_equal(table["in_hot_spot"], inside(xy, spot))
    assert (spot["density_per_mm2"], spot["enough_tissue"]) == (spot["count"] / AREA_MM2, True)
    assert (out / "slides/s.scn.html").read_text().count("picture ticks") == len(xy)

    *points, outline = json.loads((out / "detections/s.scn.geojson").read_text())["features"]
    assert outline["geometry"]["coordinates"][0][0] == pytest.approx([spot["x"] - 256, spot["y"] - 128])
    assert np.allclose([point["geometry"]["coordinates"] for point in points], xy - (256, 128))
    assert np.allclose(read_labels(out / "detections", images=tmp_path).xy, xy)  # the outline is no cell
    again = cli(*command, "--json").json
    assert (again["skipped"], again["hot_spots"]["s.scn"], again["counts"]) == (["s.scn"], spot, {"s.scn": len(xy)})


def test_too_little_tissue_is_said_and_never_scaled_up(detector, canvas, write_pyramid, tmp_path):
    found = detect_cells(detector.path, write_pyramid(tmp_path / "s.tif", canvas, 0.5), tmp_path / "out")
    spot, n = found.hot_spots["s.tif"], len(found.cells.points)
    assert (spot["count"], spot["density_per_mm2"], spot["enough_tissue"]) == (n, n / 2, False)
    assert spot["tissue_share"] == pytest.approx(3 * 0.128**2 / 2, rel=0.1)
    for text in (
        found.notes[0],
        *((tmp_path / "out/slides" / f"s.tif.{end}").read_text() for end in ("html", "geojson")),
    ):
        assert "less than the hot spot" in text
    assert pd.read_csv(tmp_path / "out/summary.csv")["enough_tissue"].tolist() == ["no"]


def test_a_small_image_has_a_hot_spot_only_when_asked(detector, cells, tmp_path):
    image = cells / "case-11.png"
    assert not detect_cells(detector.path, image, tmp_path / "a", mpp=0.5, engine="torch").hot_spots
    assert detect_cells(detector.path, image, tmp_path / "b", mpp=0.5, engine="torch", hot_spot_mm2=2.37).hot_spots
    assert not detect_cells(detector.path, image, tmp_path / "b", mpp=0.5, pages="slides").hot_spots
    assert sorted(file.suffix for file in (tmp_path / "b/slides").glob("case*")) == [".csv", ".json"]
    with pytest.raises(InputError, match="square millimetres"):
        detect_cells(detector.path, image, tmp_path / "c", mpp=0.5, hot_spot_mm2=2_000_000)


def test_both_engines_find_the_same_cells(detector, canvas, write_pyramid, tmp_path):
    slide = write_pyramid(tmp_path / "s.tif", canvas, 0.5)
    options = {"threshold": 0.05, "test_views": 4, "tile_px": 256}
    a, b = (detect_cells(detector.path, slide, tmp_path / e, engine=e, **options).cells for e in ("torch", "onnx"))
    assert len(a.xy) > 20 and np.allclose(a.xy, b.xy, atol=0.11)
    assert np.allclose(a.points["score"], b.points["score"], atol=1e-5)


def test_a_new_threshold_outline_or_area_needs_no_new_inference(
    detector, canvas, write_pyramid, write_outline, tmp_path, monkeypatch
):
    slide, tiles, in_tile = write_pyramid(tmp_path / "s.tif", canvas, 0.5), [], inference.in_tile
    monkeypatch.setattr(inference, "in_tile", lambda *given: tiles.append(tuple(given[2].low)) or in_tile(*given))
    monkeypatch.setattr("histobench.detect.slides.write_density_map", lambda file, *_, **__: write_text(file, ""))

    def run(out, **options):
        return detect_cells(detector, slide, tmp_path / out, tile_px=128, engine="torch", pages="none", **options)

    regions = write_outline(tmp_path / "tumour.geojson", 64, 96, 240, 352)
    outlined, seen_first = run("out", regions=regions, hot_spot_mm2=AREA_MM2), len(tiles)
    whole, lower = run("out", format="coco"), run("out", threshold=0.05, hot_spot_mm2=2.37)
    assert seen_first < len(tiles) == len(set(tiles))
    assert "of an earlier command, and may hold other cells: detections.json" in lower.notes[-1]
    fresh = run("fresh", threshold=0.05, hot_spot_mm2=2.37)
    assert lower.cells.points.equals(fresh.cells.points) and lower.hot_spots == fresh.hot_spots
    assert len(lower.cells.xy) > len(whole.cells.xy) > len(outlined.cells.xy) > 0
    assert np.array_equal(outlined.cells.xy, whole.cells.points.query("64 <= x <= 240 and 96 <= y <= 352")[["x", "y"]])
    spot = outlined.hot_spots["s.tif"]
    assert spot["count"] == inside(outlined.cells.xy, spot).sum()
    assert spot["slide_tissue_mm2"] == pytest.approx(176 * 256 * 0.5e-3**2, rel=0.05)
    assert spot["tissue_share"] == pytest.approx(176 / 200, abs=0.03) and "inside the outlines" in spot["notes"][0]
    assert run("out", threshold=0.05, hot_spot_mm2=2.37).skipped == ["s.tif"]
