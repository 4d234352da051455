import json
import os
import shutil
import threading
import time

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from histobench import InputError, predict, train
from histobench.classify import inference as predictor
from histobench.images.grid import PatchGrid
from histobench.inference.batch import Origin
from histobench.inference.onnx_models import OnnxNetwork

GLASS = 243
PLACES = ["minx", "miny", "width", "height"]


@pytest.fixture(scope="module")
def mosaic(patches, classifier):
    """The test patches on glass from (64, 32), six to a row, and the run's own predictions in that order."""
    stored = pd.read_csv(classifier.path / "predictions/test.csv")
    pixels = np.full((256, 352, 3), GLASS, np.uint8)
    stored["minx"], stored["miny"] = 64 + 32 * (stored.index % 6), 32 + 32 * (stored.index // 6)
    for row in stored.itertuples():
        pixels[row.miny : row.miny + 32, row.minx : row.minx + 32] = Image.open(patches / row.id)
    return pixels, stored


def on(slide, run, out, **options):
    return predict(run.path, slide, out, **{"treat_as": "slides", "engine": "torch"} | options)


@pytest.mark.parametrize("engine", ["torch", "onnx"])
def test_a_folder_gets_the_runs_own_predictions(cli, classifier, patches, tmp_path, engine):
    outcome = cli("predict", classifier.path, patches / "test", "--out", tmp_path, "--engine", engine, "--json")
    assert (outcome.status, outcome.json["patches"]["patches"], outcome.json["slides"]) == (0, 24, {})
    ours = pd.read_csv(tmp_path / "patches.csv")
    assert list(ours) == ["id", *PLACES, "prob_normal", "prob_tumour"]
    stored = pd.read_csv(classifier.path / "predictions/test.csv").set_index("id").loc["test/" + ours["id"]]
    assert np.allclose(ours["prob_tumour"], stored["prob_tumour"], atol=1e-5)


@pytest.mark.parametrize("engine", ["torch", "onnx"])
def test_a_slide_gets_the_predictions_of_its_patches(classifier, mosaic, write_pyramid, tmp_path, engine, monkeypatch):
    monkeypatch.setattr("histobench.images.grid._BLOCK_PX", 96)
    pixels, stored = mosaic
    found = on(
        write_pyramid(tmp_path / "s.tif", pixels, 0.5), classifier, tmp_path / "out", engine=engine, batch_size=5
    )
    table = pd.read_csv(tmp_path / "out/slides/s.tif.csv")
    assert list(table) == [*PLACES, "prob_normal", "prob_tumour"]
    assert table[PLACES].to_numpy().tolist() == [[x, y, 32, 32] for x, y in stored[["minx", "miny"]].to_numpy()]
    assert np.allclose(table["prob_tumour"], stored["prob_tumour"], atol=1e-5)
    assert found.slides["s.tif"]["counts"]["tumour"] == (stored["prob_tumour"] >= 0.5).sum()
    assert found.slides["s.tif"]["tissue_mm2"] == pytest.approx(24 * 0.016**2, rel=0.2)
    tiles = json.loads((tmp_path / "out/slides/s.tif.geojson").read_text())["features"]
    assert tiles[0]["geometry"]["coordinates"] == [[[64, 32], [96, 32], [96, 64], [64, 64], [64, 32]]]
    called = [tile["properties"]["classification"]["name"] for tile in tiles]
    assert called == np.where(stored["prob_tumour"] >= 0.5, "tumour", "normal").tolist()
    assert Image.open(tmp_path / "out/slides/s.tif.png").width > 1000


@pytest.mark.parametrize(("model_mpp", "side"), [(0.5, 70), (1.0, 140)])
def test_levels_are_resampled_and_places_are_level_0_pixels(
    classifier, patches, write_pyramid, tmp_path, model_mpp, side
):
    """With levels at 0.228 and 0.911 um/px, 0.5 comes from the first and 1.0 from the second."""
    canvas = Image.new("RGB", (1000, 700), (GLASS,) * 3)
    (tmp_path / "cut").mkdir()
    for column, label in ((2, "normal"), (5, "tumour")):
        enlarged = Image.open(patches / f"test/{label}/Ptest0_0.png").resize((side, side))
        canvas.paste(enlarged, (column * side, 3 * side))
        enlarged.reduce(4 if model_mpp == 1 else 1).resize((32, 32)).save(tmp_path / f"cut/{label}.png")
    predict(classifier.path, tmp_path / "cut", tmp_path / "expected", engine="torch")
    on(write_pyramid(tmp_path / "s.tif", np.asarray(canvas), 0.228), classifier, tmp_path / "out", model_mpp=model_mpp)
    table = pd.read_csv(tmp_path / "out/slides/s.tif.csv")
    assert table[PLACES].to_numpy().tolist() == [[2 * side, 3 * side, side, side], [5 * side, 3 * side, side, side]]
    assert np.allclose(table["prob_tumour"], pd.read_csv(tmp_path / "expected/patches.csv")["prob_tumour"], rtol=1e-4)


def test_transparent_is_glass_and_qupath_measures_from_the_bounds(classifier, mosaic, write_leica, tmp_path):
    pixels, stored = mosaic
    on(write_leica(tmp_path / "s.scn", pixels, 0.5, (320, 128)), classifier, tmp_path / "out", treat_as="auto")
    table = pd.read_csv(tmp_path / "out/slides/s.scn.csv")
    assert np.array_equal(table[["minx", "miny"]], stored[["minx", "miny"]] + np.array([320, 128]))
    assert np.allclose(table["prob_tumour"], stored["prob_tumour"], atol=1e-5)
    tiles = json.loads((tmp_path / "out/slides/s.scn.geojson").read_text())["features"]
    assert tiles[0]["geometry"]["coordinates"][0][0] == [64, 32]


def test_min_tissue_chooses_the_patches(classifier, write_pyramid, tmp_path):
    pixels = np.full((250, 250, 3), GLASS, np.uint8)
    pixels[64:192, 64:136] = (180, 100, 160)  # two columns of four patches, and a quarter of a third
    slide = write_pyramid(tmp_path / "s.tif", pixels, 0.5)
    counts = [
        on(slide, classifier, tmp_path / str(share), min_tissue=share).slides["s.tif"]["patches"] for share in (0, 0.9)
    ]
    assert counts == [64, 8]


def test_a_slide_of_glass_says_so(classifier, write_pyramid, tmp_path):
    slide = write_pyramid(tmp_path / "s.tif", np.full((200, 200, 3), GLASS, np.uint8), 0.5)
    assert on(slide, classifier, tmp_path / "out").notes == ["s.tif: No patch is at least 50% tissue."]
    assert json.loads((tmp_path / "out/slides/s.tif.geojson").read_text())["features"] == []


def test_no_resolution_is_guessed(cli, classifier, patches, tiny, mosaic, real_data, write_pyramid, tmp_path):
    outcome = cli("predict", classifier.path, next(real_data.glob("slides/tcga*")), "--out", tmp_path / "out")
    assert outcome.status == 2 and "--mpp" in outcome.err and not (tmp_path / "out").exists()
    unknown = train(patches, tmp_path / "run", epochs=1, **tiny)
    slide = write_pyramid(tmp_path / "s.tif", mosaic[0], 0.5)
    with pytest.raises(InputError, match="Give their micrometres per pixel with `model_mpp`"):
        on(slide, unknown, tmp_path / "out")
    assert on(slide, unknown, tmp_path / "out", model_mpp=0.5).slides["s.tif"]["patches"] == 24


def test_a_batch_goes_past_a_damaged_slide_and_resumes(cli, classifier, mosaic, write_pyramid, tmp_path):
    (tmp_path / "in").mkdir()
    large = np.pad(mosaic[0], ((0, 0), (0, 800), (0, 0)), constant_values=GLASS)
    for name in ("a.tif", "b.tif", "=1+<b>.tif"):
        write_pyramid(tmp_path / "in" / name, large, 0.5, compression="zlib")
    whole = (tmp_path / "in/a.tif").read_bytes()
    (tmp_path / "in/a.tif").write_bytes(whole[:2000] + bytes(20_000) + whole[22_000:])
    command = ["predict", classifier.path, tmp_path / "in", "--out", tmp_path / "out", "--engine", "torch", "--json"]
    first = cli(*command)
    assert first.status == 1 and "damaged" in first.json["failed"]["a.tif"] and len(first.json["slides"]) == 2
    assert "'=1+<b>.tif" in (tmp_path / "out/summary.csv").read_text()
    assert "<b>.tif" not in (tmp_path / "out/report.html").read_text()

    (tmp_path / "in/a.tif").write_bytes(whole)
    second = cli(*command)
    assert (second.status, second.json["skipped"]) == (0, ["=1+<b>.tif", "b.tif"])
    assert second.json["slides"]["b.tif"] == first.json["slides"]["b.tif"]

    write_pyramid(tmp_path / "in/b.tif", large[:96], 0.5)
    (tmp_path / "out/slides/a.tif.png").unlink()
    third = cli(*command).json
    assert (third["skipped"], third["slides"]["b.tif"]["patches"]) == (["=1+<b>.tif"], 12)


def test_a_table_goes_past_a_slide_that_does_not_open(classifier, mosaic, write_pyramid, write_leica, tmp_path):
    write_pyramid(tmp_path / "good.tif", mosaic[0], 0.5)
    bad = write_leica(tmp_path / "bad.scn", mosaic[0], 0.5, (0, 0))
    bad.write_bytes(bad.read_bytes().replace(b'ifd="0"', b'ifd="7"'))
    (tmp_path / "images.csv").write_text("image\nbad.scn\ngood.tif\nabsent.svs\n")
    found = on(tmp_path / "images.csv", classifier, tmp_path / "out")
    assert list(found.slides) == ["good.tif"] and set(found.failed) == {"bad.scn", "absent.svs"}
    assert "damaged" in found.failed["bad.scn"]


def test_a_folder_never_mixes_models_settings_or_namesakes(classifier, mosaic, write_pyramid, tmp_path):
    slide, out = write_pyramid(tmp_path / "s.tif", mosaic[0], 0.5), tmp_path / "out"
    on(slide, classifier, out)
    before = (out / "slides/s.tif.csv").read_bytes()
    with pytest.raises(InputError, match="views was 4 and is now 1"):
        on(slide, classifier, out, test_views=1)
    for magnification in ({"mpp": 40}, {"model_mpp": 20}):
        with pytest.raises(InputError, match="It is micrometres per pixel"):
            on(slide, classifier, out, **magnification)
    (tmp_path / "other").mkdir()
    namesake = write_pyramid(tmp_path / "other/s.tif", mosaic[0][::-1].copy(), 0.5)
    os.utime(namesake, ns=(0, slide.stat().st_mtime_ns))
    with pytest.raises(InputError, match="holds the result for"):
        on(namesake, classifier, out)
    with pytest.raises(InputError, match="neither empty nor"):
        on(slide, classifier, tmp_path / "other")
    with pytest.raises(InputError, match="is inside"):
        on(tmp_path / "other", classifier, tmp_path / "other/out")
    assert (out / "slides/s.tif.csv").read_bytes() == before
    assert on(slide, classifier, out, mpp=0.25).slides["s.tif"]["patch_side_px"] == 64


def test_a_slide_that_comes_back_under_another_name_is_noted(classifier, mosaic, write_pyramid, tmp_path):
    slide, out = write_pyramid(tmp_path / "s.tif", mosaic[0], 0.5), tmp_path / "out"
    on(write_pyramid(tmp_path / "another.tif", mosaic[0], 0.5), classifier, out)
    assert not any("Earlier results" in note for note in on(slide, classifier, out).notes)
    (tmp_path / "images.csv").write_text(f"image\n{slide}\n")
    (out / "slides/mine.json").write_text("[]")
    assert "other names: slides/s.tif.*. " in on(tmp_path / "images.csv", classifier, out).notes[-1]
    assert len(pd.read_csv(out / "summary.csv")) == 1
    for file in (out / "slides").glob("s.tif.*"):
        file.unlink()
    assert not any("Earlier results" in note for note in on(tmp_path / "images.csv", classifier, out).notes)


def test_a_mistyped_run_is_called_absent(mosaic, write_pyramid, tmp_path):
    with pytest.raises(InputError, match="There is no run folder"):
        predict(tmp_path / "absent", write_pyramid(tmp_path / "s.tif", mosaic[0], 0.5), tmp_path / "out")


def test_a_damaged_patch_is_named_and_another_size_is_noted(cli, classifier, patches, tmp_path):
    shutil.copytree(patches / "val/tumour", tmp_path / "in")
    (tmp_path / "in/cut.png").write_bytes((patches / "val/normal/Pval0_0.png").read_bytes()[:300])
    Image.new("RGB", (90, 40), "pink").save(tmp_path / "in/wide.png")
    outcome = cli("predict", classifier.path, tmp_path / "in", "--out", tmp_path / "out", "--engine", "torch", "--json")
    assert (outcome.status, list(outcome.json["failed"]), outcome.json["patches"]["patches"]) == (1, ["cut.png"], 7)
    assert "1 image of another size" in outcome.json["notes"][0]


def test_the_next_patches_are_read_while_the_model_runs(classifier, mosaic, write_pyramid, tmp_path, monkeypatch):
    monkeypatch.setattr("histobench.images.grid._BLOCK_PX", 64)
    read, forward = PatchGrid.read, predictor.WholeClassifier.forward
    running, overlapped, blocks = threading.Event(), threading.Event(), []

    def reading(grid, block):
        blocks.append(block)
        if len(blocks) == 2 and running.wait(20):
            overlapped.set()
        return read(grid, block)

    def waiting(model, pixels):
        running.set()
        assert overlapped.wait(20)
        return forward(model, pixels)

    monkeypatch.setattr(PatchGrid, "read", reading)
    monkeypatch.setattr(predictor.WholeClassifier, "forward", waiting)
    on(write_pyramid(tmp_path / "s.tif", mosaic[0], 0.5), classifier, tmp_path / "out", batch_size=1)
    assert len(blocks) > 4 and overlapped.is_set()


@pytest.mark.parametrize(("threads", "batch_size"), [(2, 1), (2, 5), (3, 7)])
def test_batches_that_finish_out_of_order_keep_their_places(
    classifier, mosaic, write_pyramid, tmp_path, monkeypatch, threads, batch_size
):
    pixels, stored = mosaic
    run, overtaken, waited = OnnxNetwork.__call__, threading.Event(), []

    def first_is_slow(network, batch):
        if np.array_equal(batch[0], pixels[32:64, 64:96]):
            waited.append(overtaken.wait(20))
        found = run(network, batch)
        if threading.current_thread() is not threading.main_thread():
            overtaken.set()
        return found

    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    monkeypatch.setattr(OnnxNetwork, "__call__", first_is_slow)
    slide = write_pyramid(tmp_path / "s.tif", pixels, 0.5)
    on(slide, classifier, tmp_path / "out", engine="onnx", batch_size=batch_size)
    assert waited == [True]
    assert np.allclose(pd.read_csv(tmp_path / "out/slides/s.tif.csv")["prob_tumour"], stored["prob_tumour"], atol=1e-5)


def test_a_slide_without_tissue_costs_no_conversion(classifier, write_pyramid, tmp_path, monkeypatch):
    conversions = []
    monkeypatch.setattr(predictor, "converted", lambda *arguments: conversions.append(arguments))
    slide = write_pyramid(tmp_path / "s.tif", np.full((256, 256, 3), GLASS, np.uint8), 0.5)
    found = on(slide, classifier, tmp_path / "out", engine="onnx")
    assert (found.slides["s.tif"]["patches"], conversions) == (0, [])


def test_a_model_is_converted_once_there_are_enough_patches(classifier, mosaic, write_pyramid, tmp_path, monkeypatch):
    engines, convert = [], predictor.converted
    monkeypatch.setattr(predictor, "converted", lambda *given: engines.append(given[1]) or convert(*given))
    monkeypatch.setattr(predictor, "_WORTH_CONVERTING_PX", 30 * 4 * 32**2)
    monkeypatch.setattr("histobench.classify.slides.write_heatmap", lambda file, *_, **__: file.touch())
    on(
        [write_pyramid(tmp_path / f"{n}.tif", mosaic[0], 0.5) for n in "abc"],
        classifier,
        tmp_path / "out",
        engine="auto",
        pages="none",
    )
    assert engines == ["torch", "auto"]
    assert np.allclose(*(pd.read_csv(tmp_path / f"out/slides/{n}.tif.csv") for n in "ac"), atol=1e-5)


def test_a_batch_that_fails_in_its_thread_is_reported(cli, classifier, patches, tmp_path, monkeypatch):
    run = OnnxNetwork.__call__

    def last_fails(network, batch):
        if len(batch) == 4:
            raise MemoryError
        return run(network, batch)

    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(OnnxNetwork, "__call__", last_fails)
    outcome = cli(
        "predict", classifier.path, patches / "test", "--out", tmp_path, "--batch-size", 5, "--engine", "onnx"
    )
    assert outcome.status == 1 and "smaller --batch-size" in outcome.err
    assert not (tmp_path / "patches.csv").exists()


def test_a_real_slide_with_several_classes(real_data, write_patches, tiny, tmp_path):
    run = train(write_patches(tmp_path / "d", classes=("$a$", "_b", "c")), tmp_path / "run", epochs=1, mpp=2, **tiny)
    slide = predict(run.path, real_data / "slides/cmu-1-small-region.svs", tmp_path / "out").slides
    found = slide["cmu-1-small-region.svs"]
    assert found["patch_side_px"] == 128 and sum(found["counts"].values()) == found["patches"]
    assert found["patches"] * (128 * 0.499e-3) ** 2 == pytest.approx(found["tissue_mm2"], rel=0.1)


def uniform_patches(folder, colour):
    """Files whose names, sizes and times say nothing of their pixels."""
    folder.mkdir(exist_ok=True)
    for name in ("a.bmp", "b.bmp"):
        Image.new("RGB", (32, 32), colour).save(folder / name)
        os.utime(folder / name, ns=(0, 10**18))
    return folder


def as_released(out, folder):
    """The first release knew patches by their names, sizes and times."""
    record, files = json.loads((out / "patches.json").read_text()), {f.name: f for f in sorted(folder.iterdir())}
    origin = Origin(**record["origin"]).by_names_and_sizes(files)
    time.sleep(0.02)  # file times move in ticks
    (out / "patches.json").write_text(json.dumps(record | {"origin": vars(origin)}))
    time.sleep(0.02)


@pytest.mark.parametrize("released", [False, True])
def test_patch_files_are_known_by_their_pixels(classifier, tmp_path, released):
    def predicted(folder, out="out"):
        skipped = on(folder, classifier, tmp_path / out, treat_as="auto").skipped
        return pd.read_csv(tmp_path / out / "patches.csv")["prob_tumour"].tolist(), bool(skipped)

    pale, _ = predicted(folder := uniform_patches(tmp_path / "in", (190, 120, 170)))
    if released:
        as_released(tmp_path / "out", folder)
    assert predicted(folder) == (pale, True)
    with pytest.raises(InputError, match="holds the result for"):
        predicted(uniform_patches(tmp_path / "second", (160, 75, 160)))
    assert predicted(folder) == (pale, True)
    dark, skipped = predicted(uniform_patches(folder, (160, 75, 160)))
    assert not skipped and dark != pale and dark == predicted(folder, "fresh")[0]
    assert predicted(folder.rename(tmp_path / "moved")) == (dark, True)


def test_rows_of_other_patches_are_never_written_over(classifier, tmp_path):
    folder = uniform_patches(tmp_path / "in", "pink")
    (folder / "t.csv").write_text("image,split\na.bmp,val\nb.bmp,test\n")
    on(folder / "a.bmp", classifier, tmp_path / "files", treat_as="auto")
    with pytest.raises(InputError, match=r"1 patch that this command leaves out \(a.bmp\)"):
        on(folder / "b.bmp", classifier, tmp_path / "files", treat_as="auto")
    on(folder / "t.csv", classifier, tmp_path / "table", treat_as="auto", split="val")
    with pytest.raises(InputError, match="leaves out"):
        on(folder / "t.csv", classifier, tmp_path / "table", treat_as="auto", split="test")
    assert on(folder, classifier, tmp_path / "files", treat_as="auto").patches["patches"] == 2
    (folder / "a.bmp").unlink()
    assert on(folder, classifier, tmp_path / "files", treat_as="auto").patches["patches"] == 1


def test_results_are_not_taken_for_images(classifier, patches, tmp_path):
    (shutil.copytree(classifier.path, tmp_path / "runs/second") / "mistakes").mkdir(exist_ok=True)
    on(patches / "val", classifier, tmp_path / "earlier", treat_as="auto")
    for name, what in (("runs/second", "a run"), ("runs", "a run"), ("earlier", "a folder of predictions")):
        with pytest.raises(InputError, match=f"is {what}, not a folder of images"):
            predict(classifier.path, [tmp_path / name, patches / "val"], tmp_path / "out")
    (uniform_patches(tmp_path / "in", "pink") / "run.json").write_text('{"scanner": 3}')
    assert on(tmp_path / "in", classifier, tmp_path / "out", treat_as="auto").patches["patches"] == 2


def test_options_for_slides_say_that_patches_have_no_use_for_them(classifier, patches, tmp_path):
    notes = on(patches / "val", classifier, tmp_path, treat_as="auto", mpp=0.25, min_tissue=0.1).notes
    assert [note.partition(" has no effect")[0] for note in notes[:2]] == ["`mpp`", "`min_tissue`"]
    assert "trained at 0.5 um/px, and is given 12 patches at 0.25" in notes[2]
