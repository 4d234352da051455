import shutil

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image

from histobench import InputError, compare_labels, detect_cells, read_labels
from histobench.demo.synthetic_cells import write_cell_images
from histobench.detect import inference
from histobench.detect.inference import in_picture
from histobench.detect.pictures import Picture
from histobench.detect.storage import load_detector
from histobench.models.weights import read_with_facts, save_with_facts


def by_position(found):
    return found.sort_values(["x", "y"])[["x", "y", "score"]].to_numpy()


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    write_cell_images(folder, n_cases=1, side_px=512, seed=3)
    return folder


@pytest.mark.parametrize("changes", [{}, {"test_views": 4}, {"nms_iou": 0.4}])
def test_tiles_find_the_same_cells_as_one_pass(detector, large, tmp_path, changes):
    Image.open(large / "case-00.png").crop((0, 0, 501, 407)).save(tmp_path / "odd.png")
    found = []
    for tile_px in (1024, 96):
        model = load_detector(detector.path, tile_px=tile_px, context_px=64, min_score=0.02, **changes).model
        found.append(by_position(inference.in_picture(model, Picture(tmp_path / "odd.png", 0.5, model.config))))
    assert len(found[0]) > 20 and found[0].shape == found[1].shape
    assert np.allclose(found[0][:, :2], found[1][:, :2], atol=0.11) and np.allclose(
        found[0][:, 2], found[1][:, 2], atol=1e-4
    )


@pytest.mark.parametrize("place", [(128, 128), (127, 60), (64, 129), (258, 250), (250, 259)])
def test_a_cell_on_a_seam_or_in_the_last_strip_is_found_once(detector, large, tmp_path, place):
    every = detect_cells(detector.path, large / "case-00.png", tmp_path / "all", mpp=0.5).cells.points
    x, y = every.query("260 < x < 480 and 260 < y < 480").nlargest(1, "score")[["x", "y"]].round().astype(int).iloc[0]
    left, top = x - place[0], y - place[1]
    Image.open(large / "case-00.png").crop((left, top, left + 272, top + 272)).save(tmp_path / "a.png")
    found = detect_cells(detector.path, tmp_path / "a.png", tmp_path / "out", mpp=0.5, tile_px=128).cells
    assert (np.linalg.norm(found.xy - place, axis=1) < 15).sum() == 1


def test_a_slide_is_read_at_the_models_mpp_and_answers_in_level_0_pixels(detector, large, tmp_path, monkeypatch):
    scale, corner = 0.5 / 0.228, (3000, 1700)
    canvas = Image.new("RGB", (4400, 3000), (243, 243, 243))
    canvas.paste(Image.open(large / "case-00.png").resize((round(512 * scale),) * 2, Image.Resampling.BICUBIC), corner)
    with tifffile.TiffWriter(tmp_path / "slide.tif") as writer:
        for step in (1, 4):
            options = {
                "resolution": (1e4 / 0.228 / step,) * 2,
                "resolutionunit": "centimeter",
                "subfiletype": int(step > 1),
            }
            writer.write(np.asarray(canvas.reduce(step)), tile=(256, 256), photometric="rgb", **options)
    in_tile, tiles = inference.in_tile, []
    monkeypatch.setattr(inference, "in_tile", lambda *arguments: tiles.append(1) or in_tile(*arguments))
    detect_cells(detector.path, tmp_path / "slide.tif", tmp_path / "out", tile_px=256)
    labels = pd.read_csv(large / "labels.csv")
    labels.assign(image="slide.tif", x=labels["x"] * scale + corner[0], y=labels["y"] * scale + corner[1]).to_csv(
        tmp_path / "l.csv", index=False
    )
    assert compare_labels(tmp_path / "l.csv", tmp_path / "out/detections.csv", radius_px=12).f1.value > 0.75
    assert len(tiles) <= 16  # of 48: glass is passed over


def test_predicting_the_test_images_gives_the_runs_own_detections(cli, detector, cells, tmp_path):
    outcome = cli(
        "detect", "predict", detector.path, cells / "images.csv", "--split", "test", "--out", tmp_path, "--json"
    )
    assert sum(outcome.json["counts"].values()) == detector.test.tp + detector.test.fp
    stored = pd.read_csv(detector.path / "predictions/test.csv").query(f"score > {detector.threshold}")
    assert np.allclose(by_position(pd.read_csv(tmp_path / "detections.csv")), by_position(stored), atol=1e-4)


@pytest.mark.parametrize("format", ["geojson", "coco", "midog", "sliderunner", "tupac"])
def test_any_label_format_is_written(detector, cells, tmp_path, format):
    found = detect_cells(detector.path, cells / "case-11.png", tmp_path, mpp=0.5, format=format)
    assert np.allclose(np.sort(read_labels(found.output).xy, axis=0), np.sort(found.cells.xy, axis=0), atol=0.51)


def test_a_damaged_image_does_not_stop_the_others(cli, detector, cells, tmp_path):
    (tmp_path / "in").mkdir()
    shutil.copy(cells / "case-11.png", tmp_path / "in/b.png")
    (tmp_path / "in/a.png").write_bytes((cells / "case-10.png").read_bytes()[:9000])
    Image.new("RGB", (40, 30), "white").save(tmp_path / "in/glass.png")
    outcome = cli(
        "detect", "predict", detector.path, tmp_path / "in", "--out", tmp_path / "out", "--mpp", 0.5, "--json"
    )
    assert (outcome.status, list(outcome.json["failed"])) == (1, ["a.png"])
    assert outcome.json["counts"]["b.png"] > 0 and outcome.json["counts"]["glass.png"] == 0


def test_an_image_without_a_resolution_names_the_option(detector, cells, tmp_path):
    with pytest.raises(InputError, match="`mpp`"):
        detect_cells(detector.path, cells / "case-11.png", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_tiffs_own_resolution_is_used_and_replacing_it_is_said(detector, cells, tmp_path):
    Image.open(cells / "case-11.png").save(tmp_path / "a.tif", dpi=(50_800, 50_800))
    (tmp_path / "i.csv").write_text("image,file\nfirst,a.tif\n")
    own = detect_cells(detector.path, tmp_path / "i.csv", tmp_path / "own")
    assert own.cells.images["mpp"].to_dict() == {"first": 0.5}
    other = detect_cells(detector.path, tmp_path / "a.tif", tmp_path / "other", mpp=0.25)
    assert "`mpp` 0.25 replaces the 0.5 um/px" in other.notes[0]


def test_nothing_is_found_on_glass_beside_tissue(detector, cells, tmp_path):
    canvas = Image.new("RGB", (700, 256), (240, 238, 241))
    canvas.paste(Image.open(cells / "case-11.png"))
    canvas.save(tmp_path / "a.png")
    x = detect_cells(detector.path, tmp_path / "a.png", tmp_path / "out", mpp=0.5, threshold=0).cells.xy[:, 0]
    assert 200 < x.max() < 300


@pytest.mark.parametrize("mpp", [0.25, 0.5, 0.9])
def test_a_runs_test_and_predict_look_at_the_same_tissue(detector, cells, tmp_path, mpp):
    canvas = Image.new("RGB", (700, 400), (240, 238, 241))
    canvas.paste(Image.open(cells / "case-11.png"), (101, 53))
    canvas.save(tmp_path / "a.png")
    model = load_detector(detector.path, min_score=0).model
    in_training = Picture(tmp_path / "a.png", mpp, model.config).keep_decoded("a canvas")
    tested = by_position(inference.in_picture(model, in_training))
    found = detect_cells(detector.path, tmp_path / "a.png", tmp_path / "out", mpp=mpp, threshold=0, engine="torch")
    assert tested.shape == (len(found.cells.points), 3) and np.allclose(
        tested, by_position(found.cells.points), atol=1e-4
    )


def test_a_second_run_is_not_read_as_images(cli, detector, cells, tmp_path):
    outcome = cli("detect", "predict", detector.path, detector.path, cells / "case-11.png", "--out", tmp_path / "out")
    assert outcome.status == 2 and "is a run, not a folder of images" in outcome.err and not (tmp_path / "out").exists()


def test_a_folder_never_mixes_tile_sizes(detector, cells, tmp_path):
    detect_cells(detector.path, cells / "case-11.png", tmp_path, mpp=0.5, tile_px=64, engine="torch")
    with pytest.raises(InputError, match="tile_px was 64 and is now 128"):
        detect_cells(detector.path, cells / "case-11.png", tmp_path, mpp=0.5, tile_px=128)


def test_further_views_round_candidates_find_the_same_cells_from_fewer_pixels(detector, cells):
    def found_with(**views):
        model, pixels = load_detector(detector.path, test_views=4, **views).model, []
        model.register_forward_pre_hook(lambda _, inputs: pixels.append(inputs[0][..., 0].numel()))
        table = in_picture(model, Picture(cells / "case-11.png", 0.5, model.config))
        return table[table["score"] > 0.35].sort_values(["y", "x"]).to_numpy(), sum(pixels)

    (everywhere, all_pixels), (near, fewer) = found_with(views_above=0), found_with(views_above=0.3, views_px=64)
    assert len(near) > 3 and near == pytest.approx(everywhere, abs=0.02)
    assert all_pixels == 4 * 256**2 and 256**2 < fewer < 0.8 * all_pixels


def test_unfamiliar_colours_are_warned_of_in_the_notes_and_on_the_pages(detector, cells, tmp_path):
    Image.open(cells / "case-11.png").convert("L").convert("RGB").save(tmp_path / "grey.png")
    images = [cells / "case-11.png", tmp_path / "grey.png"]
    for _ in range(2):  # the second time from the stored results
        found = detect_cells(detector.path, images, tmp_path / "out", mpp=0.5, engine="torch")
        assert any("greyer" in note and "1 of 2 images (grey.png)" in note for note in found.notes)
    pages = (found.report, *(tmp_path / f"out/slides/{image.name}.html" for image in images))
    assert [">Unlike the images" in page.read_text() for page in pages] == [True, False, True]


def test_a_folder_never_mixes_further_views_everywhere_and_round_candidates(detector, cells, tmp_path):
    other = shutil.copytree(detector.path, tmp_path / "other")
    state, facts = read_with_facts(other / "model.safetensors")
    save_with_facts(other / "model.safetensors", state, facts | {"config": facts["config"] | {"views_above": 0.2}})
    options = {"mpp": 0.5, "test_views": 2, "engine": "torch", "pages": "none"}
    detect_cells(detector.path, cells / "case-11.png", tmp_path / "out", **options)
    with pytest.raises(InputError, match=r"views_above was 0.* and is now 0\.2"):
        detect_cells(other, cells / "case-11.png", tmp_path / "out", **options)
