"""Learning from what a lab has: several classes, labelled regions, doubtful cells and an earlier detector."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import tifffile
import torch
from PIL import Image
from safetensors.torch import load_file
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import histobench
from histobench import InputError, LabelSet, train_detector
from histobench.detect.config import make_config
from histobench.detect.data import IGNORED, DetectionData, detection_data
from histobench.detect.model import retina_loss
from histobench.detect.pictures import Picture
from histobench.detect.task import Crops, Sites

CLASSES = ["mitosis", "lymphocyte"]
BRIEF = {"epochs": 1, "crops_per_epoch": 16, "batch_size": 8}


@pytest.fixture(scope="module")
def named(cells, tmp_path_factory):
    """The synthetic labels, with the look-alikes as a class of their own."""
    file = tmp_path_factory.mktemp("named") / "labels.csv"
    pd.read_csv(cells / "labels.csv").replace({"hard-negative": "lymphocyte"}).to_csv(file, index=False)
    return file


@pytest.fixture(scope="module")
def two_classes(cells, named, small):
    return train_detector(cells / "images.csv", named, named.parent / "run", label=CLASSES, **small)


@pytest.fixture
def left_halves(cells, tmp_path):
    (folder := tmp_path / "regions").mkdir()
    half = {"type": "Polygon", "coordinates": [[[0, 0], [128, 0], [128, 256], [0, 256], [0, 0]]]}
    for image in cells.glob("*.png"):
        (folder / f"{image.stem}.geojson").write_text(json.dumps(half))
    return folder


def hits(found, cells, radius_px=15):
    total = 0
    for image, own in cells.groupby("image"):
        near = cdist(own[["x", "y"]], found.loc[found["image"] == image, ["x", "y"]]) <= radius_px
        total += near[linear_sum_assignment(near, maximize=True)].sum()
    return total


def data_of(cells, labels, **settings):
    return detection_data(make_config("fast", {"data": str(cells / "images.csv"), "labels": str(labels)} | settings))


def test_each_class_is_matched_and_counted_at_its_own_threshold(two_classes):
    run, truth = two_classes, two_classes.cells("test").points
    every = pd.read_csv(run.path / "predictions/test.csv")
    counted = every[every["score"] > every["label"].map(run.thresholds)]
    assert list(run.per_class) == CLASSES and len(run.predictions()) == len(counted)
    for name, scores in run.per_class.items():
        found, own = counted[counted["label"] == name], truth[truth["label"] == name]
        assert (scores.tp, scores.tp + scores.fp, scores.tp + scores.fn) == (hits(found, own), len(found), len(own))
        assert scores.f1.value > 0.7
    assert (run.test.tp, run.test.tp + run.test.fp) == (hits(counted, truth), len(counted))
    assert run.mean_f1.value == pytest.approx(np.mean([scores.f1.value for scores in run.per_class.values()]))
    assert run.mean_f1.low <= run.mean_f1.value <= run.mean_f1.high
    again = histobench.score_detections(run, run.cells("test"), radius_um=7.5, label="lymphocyte")
    assert (again.tp, again.fp) == (run.per_class["lymphocyte"].tp, run.per_class["lymphocyte"].fp)


def test_the_page_has_each_class(two_classes, check_page):
    text = check_page(two_classes.report)
    assert f"The classes' mean F1 is {two_classes.mean_f1:.3f}" in text
    assert all(str(scores.f1) in text.partition("Each class")[2] for scores in two_classes.per_class.values())


@pytest.mark.parametrize("engine", ["torch", "onnx"])
def test_predicting_gives_the_classes_that_were_tested(two_classes, cells, tmp_path, engine):
    found = histobench.detect_cells(two_classes, cells / "images.csv", tmp_path, split="test", engine=engine).cells
    assert found.counts == two_classes.predictions()["label"].value_counts().to_dict()
    alone = two_classes.predict(Image.open(cells / "case-11.png"), mpp=0.5)
    assert sorted(alone["label"]) == sorted(found.by_image()["case-11.png"]["label"])


def test_an_export_names_the_classes(two_classes, tmp_path):
    histobench.export_model(two_classes, tmp_path, to="onnx")
    facts = json.loads((tmp_path / "model.json").read_text())
    assert facts["classes"] == CLASSES and facts["thresholds"] == two_classes.thresholds


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"label": ["mitosis", "stroma"]}, "no class stroma"),
        ({"label": ["mitosis", "Mitoses"]}, "twice"),
        ({"label": CLASSES, "ignore": "lymphocyte"}, "both --label and --ignore"),
        ({"ignore": "doubtful"}, "--ignore: there is no class doubtful"),
    ],
)
def test_classes_that_make_no_sense_are_refused(cells, named, settings, message):
    with pytest.raises(InputError, match=message):
        data_of(cells, named, **settings)


def test_detections_outside_the_regions_or_at_ignored_cells_are_not_scored(cells, named, left_halves):
    data = data_of(cells, named, ignore="lymphocyte", regions=str(left_halves))
    given = pd.read_csv(named)
    found = LabelSet.build(given.assign(score=0.9), data.labels.images.reset_index(names="image"))
    kept = data.scorable(found, make_config("fast", {}).distance).points
    wanted = given.query("label == 'mitosis' and x <= 128")
    assert kept[["x", "y"]].to_numpy().tolist() == wanted[["x", "y"]].to_numpy().tolist()
    assert len(data.cells("train", "val", "test").points) == len(wanted)


def test_a_weak_candidate_does_not_cost_a_strong_one_its_hit():
    images = {"image": ["a"], "mpp": 1.0}
    labels = LabelSet.build({"image": "a", "x": [50, 62], "y": 0, "label": ["mitosis", IGNORED]}, images)
    found = LabelSet.build({"image": "a", "x": [46, 55, 63], "y": 0, "score": [0.02, 0.9, 0.95]}, images)
    kept = DetectionData(labels, ("mitosis",)).scorable(found, make_config("fast", {}).distance)
    assert kept.points["score"].tolist() == [0.02, 0.9]


def test_a_continued_run_keeps_the_settings_and_validates_on_new_cases(detector, cells, tmp_path, monkeypatch):
    monkeypatch.setattr("histobench.detect.train.run_detector", lambda config, data, _: (config, data))
    table = pd.read_csv(cells / "images.csv").drop(columns="split")
    table.assign(file=[cells / name for name in table["image"]]).to_csv(tmp_path / "images.csv", index=False)
    places = tmp_path / "images.csv", cells / "labels.csv", tmp_path / "run"
    config, data = train_detector(*places, start_from=detector, epochs=1)
    assert (config.test_views, config.crop_px, config.epochs, config.warmup_epochs) == (1, 32, 1, "auto")
    trained_on = detector.images.query("split == 'train'")["image"]
    assert not data.split("val").images.index.isin(trained_on).any()
    with pytest.raises(InputError, match="The recipe nuclei or your settings change"):
        train_detector(*places, start_from=detector, recipe="nuclei")


def test_what_is_not_labelled_is_not_learnt_as_background(tmp_path):
    """The image's right half is black and outside the region, and a grey spot is an ignored cell."""
    pixels = np.full((256, 256, 3), (250, 120, 200), np.uint8)
    pixels[:, 128:], pixels[56:72, 56:72] = 0, 100
    for n in range(2):
        Image.fromarray(pixels + n).save(tmp_path / f"{n}.png")
        half = {"type": "Polygon", "coordinates": [[[0, 0], [124, 0], [124, 256], [0, 256], [0, 0]]]}
        (tmp_path / f"{n}.geojson").write_text(json.dumps(half))
    (tmp_path / "images.csv").write_text("image,split,mpp\n0.png,train,0.45\n1.png,val,0.45\n")
    rows = "".join(f"{n}.png,110,100,mitosis\n{n}.png,64,64,doubtful\n" for n in range(2))
    (tmp_path / "labels.csv").write_text("image,x,y,label\n" + rows)
    data = data_of(tmp_path, tmp_path / "labels.csv", ignore="doubtful", regions=str(tmp_path))
    config = make_config("fast", {"glass": False, "blur_px": 0})
    pictures = {"0.png": Picture(tmp_path / "0.png", 0.45, config, data.regions["0.png"])}
    images, boxes, labelled = Crops(
        Sites(data.split("train"), "mitosis", pictures, data.regions), config, 64, (0, 0, 0)
    )[0]
    red = images[:, 4::8, 4::8, 0]
    assert (red < 20).any() and (red == 100).any() and not labelled[red < 200].any()
    assert labelled[red == 250].float().mean() > 0.7
    logits = torch.zeros(64, 8, 8, 1, requires_grad=True)
    retina_loss(logits, torch.zeros(64, 8, 8, 1, 4), boxes, config, labelled=labelled).backward()
    pushed_down = logits.grad[..., 0] > 0
    assert pushed_down.any() and not pushed_down[~labelled].any()


def test_a_run_continues_an_earlier_one_on_new_labels(detector, cells, named, left_halves, tmp_path):
    settings = BRIEF | {"crop_px": 32, "lr": 1e-5, "test_views": 1, "regions": left_halves}
    run = train_detector(cells / "images.csv", named, tmp_path / "run", start_from=detector, **settings)
    before, after = (load_file(one.path / "model.safetensors") for one in (detector, run))
    assert 0 < (before["merge.0.weight"] - after["merge.0.weight"]).abs().max() < 1e-4
    assert run.test.f1.value > 0.8 and run.cells("test").points["x"].max() <= 128
    assert not any("scored here" in note for note in run.test.notes)
    moved = shutil.copytree(detector.path, tmp_path / "moved")
    assert train_detector(cells / "images.csv", named, run.path, start_from=moved, **settings).record == run.record
    with pytest.raises(InputError, match="different run"):
        train_detector(cells / "images.csv", named, run.path, start_from=run, **settings)
    with pytest.raises(InputError, match="Leave out: head_channels"):
        train_detector(cells / "images.csv", named, tmp_path / "wider", start_from=detector, head_channels=8)


def test_a_continued_run_takes_more_classes_and_tells_of_cases_seen_before(detector, cells, named, tmp_path):
    table = pd.read_csv(cells / "images.csv")
    swapped = table.assign(split=table["split"].map({"train": "test", "test": "train"}))
    swapped.assign(file=[cells / name for name in table["image"]]).to_csv(tmp_path / "images.csv", index=False)
    settings = BRIEF | {"crop_px": 32, "test_views": 1, "label": CLASSES}
    run = train_detector(tmp_path / "images.csv", named, tmp_path / "run", start_from=detector, **settings)
    assert list(run.thresholds) == CLASSES and "7 images scored here" in run.test.notes[0]


def test_crowded_cells_get_the_recipe_for_nuclei(cells, tmp_path, monkeypatch):
    monkeypatch.setattr("histobench.detect.train.run_detector", lambda config, *_: config.recipe)
    grid = [(file.name, x, y) for file in cells.glob("*.png") for x in range(8, 250, 16) for y in (8, 24)]
    pd.DataFrame(grid, columns=["image", "x", "y"]).to_csv(crowded := tmp_path / "crowded.csv", index=False)
    table, out = cells / "images.csv", tmp_path / "run"
    assert train_detector(table, crowded, out) == "nuclei"
    assert (
        train_detector(table, crowded, out, recipe="fast") == train_detector(table, cells / "labels.csv", out) == "fast"
    )


def test_training_on_slides_reads_only_crops_and_the_labelled_regions(cells, small, tmp_path, monkeypatch):
    names, read, region = ["case-00", "case-01"], [], Picture.region
    square = {"type": "Polygon", "coordinates": [[[0, 0], [256, 0], [256, 256], [0, 256], [0, 0]]]}
    for name in names:
        pixels = np.tile(Image.open(cells / f"{name}.png"), (8, 8, 1))
        tifffile.imwrite(tmp_path / f"{name}.tif", pixels, tile=(256, 256))
        (tmp_path / f"{name}.geojson").write_text(json.dumps(square))
    (tmp_path / "images.csv").write_text("image,split,mpp\ncase-00.tif,train,0.5\ncase-01.tif,val,0.5\n")
    labels = pd.read_csv(cells / "labels.csv").assign(image=lambda rows: rows["image"].str.replace(".png", ".tif"))
    labels[labels["image"].str[:-4].isin(names)].to_csv(tmp_path / "labels.csv", index=False)
    monkeypatch.setattr(Picture, "region", lambda own, *box: read.append(box) or region(own, *box))
    monkeypatch.setattr("histobench.detect.pictures.Entry", None)  # nothing may be cached
    monkeypatch.setattr("histobench.detect.results.write_detector_report", lambda _: None)
    settings = small | BRIEF | {"epochs": 2, "regions": tmp_path, "min_score": 0}
    run = train_detector(tmp_path / "images.csv", tmp_path / "labels.csv", tmp_path / "run", **settings)
    assert max(max(x + width, y + height) for x, y, width, height in read) < 512
    assert 0 < run.predictions("val", threshold=0)[["x", "y"]].max().max() < 256 + 15
