import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from scipy import ndimage, special

from histobench import LabelSet, detect_cells, export_model, train_detector
from histobench.detect.config import make_config
from histobench.detect.inference import Stages, in_picture
from histobench.detect.model import Average, build_detector
from histobench.detect.pictures import Picture
from histobench.detect.second_stage import rescored
from histobench.detect.storage import continuing, load_detector
from histobench.detect.task import CropsAndWindows, Sites, draw_turn
from histobench.models.layers import places
from histobench.report.paper import write_for_paper

TWO_STAGES = {"second_stage": True, "views_above": 0.2, "test_views": 4, "batch_size": 16, "epochs": 4}


@pytest.fixture(scope="module")
def two_stages(tmp_path_factory, cells, small):
    folder = tmp_path_factory.mktemp("two-stages")
    return train_detector(cells / "images.csv", cells / "labels.csv", folder, **small | TWO_STAGES)


@pytest.mark.parametrize("seed", range(5))
def test_each_candidate_gets_the_mean_of_its_two_logits(seed):
    rng, config = np.random.default_rng(seed), make_config("fast", {})
    pixels, logits = rng.integers(0, 255, (2, 96, 128, 3), np.uint8), rng.normal(-3, 2, (2, 12, 16, 1)).astype("f")
    boxes, side = (rng.random((2, 12, 16, 1, 4)) * (128, 96, 1, 1)).astype("f"), config.window_px

    def second(windows):  # a corner's brightness, so that each view gives another answer
        return (windows[:, 0, 0].float().mean(dim=1) / 50 - 3,)

    pixels_in, logits_in, boxes_in = map(torch.from_numpy, (pixels, logits, boxes))
    ours = rescored(second, pixels_in, logits_in, boxes_in, config, 8).numpy()
    likely = special.expit(logits) > config.views_above
    chosen = likely & (logits == ndimage.maximum_filter(logits, (1, 3, 3, 1)))
    for at in map(tuple, np.argwhere(chosen)):
        x, y = np.round(boxes[at][:2] - side / 2).astype(int)
        window = 255 - np.asarray(Image.fromarray(255 - pixels[at[0]]).crop((x, y, x + side, y + side)))
        once, every = (
            (logits[at] + seen.mean() / 50 - 3) / 2 for seen in (window[0, 0], window[:: side - 1, :: side - 1])
        )
        assert ours[at] == pytest.approx(every if special.expit(once) > config.views_above else once, abs=1e-5)
    near = likely | ndimage.maximum_filter(chosen, (1, 3, 3, 1))
    assert chosen.sum() > 5 and (ours[near & ~chosen] < -15).all() and ours[~near] == pytest.approx(logits[~near] - 1.5)


def test_the_second_stage_learns_to_tell_the_cells(two_stages, cells):
    model, pixels = load_detector(two_stages.path).model.eval(), Image.open(cells / "case-11.png")
    points, half = pd.read_csv(cells / "labels.csv").query("image == 'case-11.png'"), model.config.window_px // 2
    places = points[["x", "y"]].round().to_numpy()
    windows = np.stack([pixels.crop((x - half, y - half, x + half, y + half)) for x, y in places])
    logits, is_cell = model.second(torch.from_numpy(windows))[0].detach().numpy(), points["label"] == "mitosis"
    assert logits[is_cell].min() > logits[~is_cell].max() and two_stages.test.f1.value > 0.9


def test_both_engines_an_export_and_small_tiles_find_the_cells_that_were_tested(two_stages, cells, tmp_path):
    import onnxruntime

    file, columns = cells / "case-11.png", ["x", "y", "score"]
    tested = two_stages.predictions().query("image == 'case-11.png'")[columns]
    for name, options in enumerate([{"engine": "torch"}, {"engine": "onnx"}, {"engine": "torch", "tile_px": 96}]):
        found = detect_cells(two_stages, file, tmp_path / str(name), mpp=0.5, pages="none", **options).cells.points
        assert len(found) > 2 and np.allclose(found[columns], tested, atol=[0.11, 0.11, 1e-3])
    export_model(two_stages.path, tmp_path / "out", to="onnx")
    session, pixels = onnxruntime.InferenceSession(tmp_path / "out/model.onnx"), np.asarray(Image.open(file))
    scores, boxes = session.run(["scores", "boxes"], {"pixels": np.stack([np.full_like(pixels, 240), pixels])})
    peaks = (scores == ndimage.maximum_filter(scores, (1, 3, 3, 1))) & (scores > two_stages.threshold)
    theirs = np.column_stack([boxes[peaks][:, :2], scores[peaks]])[np.argsort(-scores[peaks])]
    assert not peaks[0].any() and np.allclose(theirs, tested, atol=[0.06, 0.06, 1e-3])


def test_a_threshold_only_filters_the_scores(two_stages, cells):
    image = Image.open(cells / "case-11.png")
    every = two_stages.predict(image, mpp=0.5, threshold=0.01)
    high = float(every["score"].nlargest(2).mean())
    assert two_stages.predict(image, mpp=0.5, threshold=high).equals(every[every["score"] > high])


def test_the_methods_tell_of_both_stages(two_stages):
    write_for_paper(two_stages)
    methods = (two_stages.path / "methods.md").read_text(encoding="utf-8")
    assert "each candidate that scored above 0.2 enlarged" in methods and "lowered by 1.5" in methods
    assert "averaged over 4 orientations where the first still left the score above 0.2" in methods


def test_an_average_is_of_both_stages(two_stages, cells):
    members = [load_detector(two_stages.path).model for _ in range(3)]
    for member, change in zip(members[1:], (-3, 3), strict=True):
        member.second.head.bias.data += change
    picture = Picture(cells / "case-11.png", 0.5, members[0].config)
    alone, higher, mean = (in_picture(one, picture) for one in (members[0], members[2], Average(members[1:])))
    assert np.allclose(alone, mean, atol=1e-5) and higher["score"][0] > alone["score"][0]


def test_a_continued_run_keeps_adds_or_drops_the_second_stage(detector, two_stages):
    one, two = (load_file(run.path / "model.safetensors") for run in (detector, two_stages))
    with_it, without = (load_detector(run.path).model.config for run in (two_stages, detector))
    assert all(
        torch.equal(value, two[name]) for name, value in continuing(two_stages.path, with_it).state_dict().items()
    )
    assert continuing(two_stages.path, without).state_dict().keys() == one.keys()
    added = continuing(detector.path, with_it).second.backbone.state_dict()
    assert all(torch.equal(value, one[f"backbone.{name}"]) for name, value in added.items())


def test_both_backbones_are_frozen_and_decayed_alike():
    where = places(build_detector(make_config("fast", {"weights": "none"})))
    first = {name: place for name, place in where.items() if name.startswith("backbone.")}
    assert len(first) > 40 and all(where[f"second.{name}"] == place for name, place in first.items())


def test_a_window_is_called_a_cell_only_with_one_at_its_centre(tmp_path):
    """A black spot is a cell, a grey one is ignored, and the hard negatives lie on both and on plain tissue."""
    pixels = np.full((256, 256, 3), (250, 180, 200), np.uint8)
    pixels[48:80, 48:80], pixels[176:208, 176:208] = 0, 100
    Image.fromarray(pixels).save(tmp_path / "a.png")
    config = make_config("fast", {"blur_px": 0})
    points = pd.DataFrame({"image": "a", "x": [64, 192], "y": [64, 192], "label": ["mitosis", "Ignore*"]})
    labels = LabelSet.build(points, [{"image": "a", "case": "a"}])
    sites = Sites(labels, "mitosis", {"a": Picture(tmp_path / "a.png", 0.45, config)})
    sites.mined = np.array([[0, 64, 64, 1.0], [0, 192, 192, 1], [0, 64, 192, 1]])
    windows, answers = CropsAndWindows(sites, config, 64, (0, 0, 0))[0][3:]
    assert set(zip(windows[:, 21, 21, 0].tolist(), answers.tolist(), strict=True)) == {(0, 1), (100, -1), (250, 0)}


def test_shrinking_and_stretching_span_their_ranges_and_leave_the_box():
    config, rng = make_config("fast", {"zoom": [1, 1], "scanner_jitter": 0}), np.random.default_rng(0)
    turns, zooms = zip(*(draw_turn(rng, config) for _ in range(2000)), strict=True)
    short, long = (1 / np.linalg.svd(turns, compute_uv=False)).T
    size = np.sqrt(short * long)
    assert set(zooms) == {1}
    assert (size.min(), size.max(), (long / size).max()) == pytest.approx((0.65, 1, 1.25), abs=0.005)


def test_a_peak_that_each_tile_sees_in_the_other_is_found_once(two_stages, cells):
    model = load_detector(two_stages.path, tile_px=128, context_px=32).model
    picture = Picture(cells / "case-11.png", 0.5, model.config)

    def first(pixels):  # of the 160 px of a tile, x = 132 is seen at 132 from the left and x = 124 at 28 from the right
        logits, tile = torch.full((1, 20, 20, 1), -9.0), len(seen)
        seen.append(pixels.shape)
        if tile < 2:
            logits[0, 8, (16, 3)[tile]] = 3
        return logits, torch.zeros(1, 20, 20, 1, 4)

    seen = []
    found = in_picture(model, picture, network=Stages(first, lambda windows: [torch.ones(len(windows))]))
    assert seen == [(1, 160, 160, 3)] * 4 and found[["x", "y"]].to_numpy().tolist() in ([[132, 68]], [[124, 68]])


@pytest.mark.parametrize(("box_px", "margin_px"), [(28, 32), (50, 64)])
def test_a_tiles_margin_holds_the_second_stages_window(box_px, margin_px):
    assert make_config("fast", {"box_px": box_px, "anchors_px": [box_px]}).margin_px == margin_px
