"""Outlines, the operating point, and a batch that is spread over shards and processes."""

import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from histobench import InputError, predict
from histobench.classify.inference import Predictor
from histobench.inference.batch import open_batch

OPTIONS = {"treat_as": "slides", "engine": "torch", "pages": "none"}


@pytest.fixture(scope="module", autouse=True)
def _without_heatmaps():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("histobench.classify.slides.write_heatmap", lambda file, *_, **__: file.touch())
        yield


@pytest.fixture(scope="module")
def pixels(patches):
    """The 24 test patches, six to a row."""
    tiles = [np.asarray(Image.open(file)) for file in sorted(patches.glob("test/*/*.png"))]
    return np.vstack([np.hstack(tiles[row : row + 6]) for row in range(0, 24, 6)])


@pytest.fixture
def given_to_the_model(monkeypatch):
    totals, run = [], Predictor.probabilities
    monkeypatch.setattr(Predictor, "probabilities", lambda *a, **k: totals.append(k["total"]) or run(*a, **k))
    return totals


def test_outlines_are_measured_from_the_bounds_and_no_patch_is_classified_twice(
    classifier, pixels, write_leica, write_outline, tmp_path, given_to_the_model
):
    slide = write_leica(tmp_path / "s.scn", pixels, 0.5, (320, 128))

    def table(out, *box):
        regions = write_outline(tmp_path / "tumour.geojson", *box) if box else None
        found = predict(classifier, slide, tmp_path / out, regions=regions, **OPTIONS).slides["s.scn"]
        return pd.read_csv(tmp_path / out / "slides/s.scn.csv"), found

    left, found = table("out", 0, 0, 72, 64)  # the third column's centres lie outside
    assert left[["minx", "miny"]].to_numpy().tolist() == [[320, 128], [352, 128], [320, 160], [352, 160]]
    assert found["tissue_mm2"] == pytest.approx(72 * 64 * 0.5e-3**2)
    whole, lower = table("out")[0], table("out", 0, 96, 192, 128)[0]
    assert given_to_the_model == [4, 20]
    pd.testing.assert_frame_equal(whole, table("fresh")[0], atol=1e-6)
    pd.testing.assert_frame_equal(lower, whole[18:].reset_index(drop=True))


def test_slides_without_outlines_are_left_out_and_patches_take_none(
    classifier, patches, pixels, write_pyramid, write_outline, tmp_path
):
    slides = [write_pyramid(tmp_path / name, pixels, 0.5) for name in ("a.tif", "b.tif")]
    regions = write_outline(tmp_path / "outlines/b.geojson", 0, 0, 64, 64).parent
    found = predict(classifier, slides, tmp_path / "out", regions=regions, **OPTIONS)
    assert list(found.slides) == ["b.tif"] and "Left out: 1 image with no outline (a.tif)." in found.notes
    with pytest.raises(InputError, match="`regions` is for slides"):
        predict(classifier, patches / "val", tmp_path / "other", regions=regions)


def test_the_operating_point_adds_calls_and_changes_no_old_figure(
    cli, classifier, patches, pixels, write_pyramid, tmp_path, given_to_the_model
):
    slide, out = write_pyramid(tmp_path / "s.tif", pixels, 0.5), tmp_path / "out"
    plain = predict(classifier, slide, out, **OPTIONS)
    before = pd.read_csv(out / "slides/s.tif.csv")
    stored = json.loads((classifier.path / "run.json").read_text())["operating_point"]
    for rule in ("stored", "sensitivity=0.3"):
        found = predict(classifier, slide, out, operating_point=rule, **OPTIONS)
        threshold, table = found.operating_point["threshold"], pd.read_csv(out / "slides/s.tif.csv")
        called = np.where(before["prob_tumour"] >= threshold, "tumour", "normal").tolist()
        assert (threshold == stored["threshold"]) == (rule == "stored")
        assert table["call"].tolist() == called and table[before.columns].equals(before)
        assert found.slides["s.tif"]["calls"]["tumour"] == called.count("tumour")
        assert found.slides["s.tif"]["counts"] == plain.slides["s.tif"]["counts"]
        tiles = json.loads((out / "slides/s.tif.geojson").read_text())["features"]
        assert [tile["properties"]["classification"]["name"] for tile in tiles] == called
    assert found.slides["s.tif"]["calls"] != found.slides["s.tif"]["counts"] and given_to_the_model == [24]

    command = ["predict", classifier.path, patches / "test", "--out", tmp_path / "files", "--engine", "torch", "--json"]
    assert cli(*command).json["operating_point"] is None
    calls = cli(*command, "--operating-point", "sensitivity=0.3").json["patches"]["calls"]
    assert calls == found.slides["s.tif"]["calls"] and "calibrated_tumour" in pd.read_csv(
        tmp_path / "files/patches.csv"
    )
    assert "calls" not in cli(*command).json["patches"]


def test_shards_and_processes_give_what_one_command_does(classifier, pixels, write_pyramid, tmp_path):
    slides = [write_pyramid(tmp_path / f"{n}.tif", pixels[32 * n :], 0.5) for n in range(3)]
    predict(classifier, slides, tmp_path / "one", **OPTIONS)
    first = predict(classifier, slides, tmp_path / "shards", shard="1/2", **OPTIONS)
    assert list(first.slides) == ["0.tif", "2.tif"] and "lack 1 image of other shards (1.tif)" in first.notes[0]
    assert predict(classifier, slides, tmp_path / "shards", shard="0/2", **OPTIONS).notes == []
    slides.append(write_pyramid(tmp_path / "unknown.tif", pixels))
    spread = predict(classifier, slides, tmp_path / "devices", devices=["cpu"], **OPTIONS)
    assert list(spread.failed) == ["unknown.tif"] and "micrometres per pixel" in spread.failed["unknown.tif"]
    for out in ("shards", "devices"):
        for name in ("summary.csv", "slides/1.tif.csv"):
            pd.testing.assert_frame_equal(pd.read_csv(tmp_path / out / name), pd.read_csv(tmp_path / "one" / name))


def test_a_lost_process_fails_its_slides_and_large_slides_take_every_gpu(
    classifier, pixels, write_pyramid, tmp_path, monkeypatch
):
    asked = []

    def lose(calls, devices):
        asked.append((len(calls), devices))
        return [(index, "It was killed.") for index in range(len(calls))]

    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setattr("histobench.workers.processes.on_devices", lose)
    slides = [write_pyramid(tmp_path / f"{n}.tif", pixels, 0.5) for n in range(3)]
    assert len(predict(classifier, slides, tmp_path / "small", **OPTIONS).slides) == 3
    monkeypatch.setattr("histobench.inference.spread._BYTES_PER_CALL", 1000)
    with pytest.raises(InputError, match=r"0\.tif has no result\. It was killed"):
        predict(classifier, slides, tmp_path / "large", **OPTIONS)
    assert asked == [(3, ["cuda:0", "cuda:1"])]


def test_shards_share_a_folder_with_each_other_and_with_nothing_else(tmp_path):
    with open_batch(tmp_path, {"views": 4}, shard="1/2"), open_batch(tmp_path, {"views": 4}, shard="2/2"):
        for settings, shard, message in [
            ({"views": 4}, "0/2", "Another process"),
            ({"views": 4}, None, "Another process"),
            ({"views": 1}, "1/3", "views was 4"),
        ]:
            with pytest.raises(InputError, match=message), open_batch(tmp_path, settings, shard=shard):
                pass
    with open_batch(tmp_path, {"views": 4}) as batch:
        assert batch.shard is None
