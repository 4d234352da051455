"""Every setting of every kind of run: it changes the result or says that it does not, and stored results know it.

The settings come from the config classes, so a new one fails here until it has a row below.
"""

import inspect
import json
import shutil
from functools import cache

import pandas as pd
import pytest
import shapely
import timm
from PIL import Image
from safetensors.torch import load_file, save_file

import histobench
from histobench import InputError
from histobench.classify import config as classifiers
from histobench.classify.results import ClassifierFit
from histobench.demo.synthetic_cells import write_cell_images
from histobench.detect import config as detectors
from histobench.detect import predict as detect_predict
from histobench.detect.data import detection_data
from histobench.detect.threshold import best_threshold
from histobench.detect.train import DetectorFit
from histobench.files.documents import read_json
from histobench.models.weights import read_with_facts
from histobench.runs.folder import RunFolder
from histobench.sweep.dispatch import settings_key
from histobench.training.config import CIRCUMSTANCES
from histobench.training.identity import differences
from histobench.training.lifecycle import unused_settings

CLASSES = {"fast": classifiers.FinetuneConfig, "probe": classifiers.ProbeConfig, "detector": detectors.DetectorConfig}

SAME_RESULT = {
    "data": "it says where the data lies, whose content is in the fingerprint",
    "labels": "likewise",
    "regions": "likewise",
    "region_classes": "likewise",
    "start_from": "likewise",
    "device": "it changes rounding",
    "compile": "it changes rounding",
    "workers": "tested to change nothing",
    "cache": "tested to change nothing",
    "resident": "tested to change nothing",
    "allow_leakage": "it lets a run begin",
    "wandb": "it only logs",
    "wandb_project": "it only logs",
}
"""Settings that are in no resume key, and why."""

NOT_TRAINED_HERE = {"channels_last", "fused", "amp", "amp_dtype", "paper_split", "drop_outside", "recipe"}
NOT_TRAINED_HERE |= {"folds", "operating_point", "balance", "views_px", "val_tiles"}
"""In the keys. They change rounding, or need data of their own, and have their own tests."""

VIT = {"model": "test_vit", "model_args": {"depth": 1}}

# A setting's other value, and then what else must be set for it to matter.
SHARED = {
    "model": ["resnet14t"],
    "weights": ["WEIGHTS"],
    "model_args": [{"channels": [8, 8, 8, 16], "stem_width": 8, "zero_init_last": False}],
    "channels_last": [False],
    "mpp": [0.4],
}
LOOP = {
    "seed": [1],
    "batch_size": [4],
    "epochs": [2],
    "opt": ["sgd"],
    "lr": [0.02],
    "opt_eps": [0.1],
    "opt_betas": [[0.5, 0.5]],
    "momentum": [0.1, {"opt": "sgd"}],
    "weight_decay": [0.5],
    "layer_decay": [0.5],
    "clip_grad": [1e-9],
    "fused": [False],
    "freeze_stride": [4],
    "sched": ["none"],
    "sched_on_updates": [False],
    "warmup_epochs": [0.5],
    "warmup_lr": [0.01],
    "min_lr": [0.005],
    "decay_epochs": [0.5, {"sched": "step"}],
    "decay_rate": [2, {"sched": "poly"}],
    "model_ema": [True],
    "model_ema_decay": [0.5, {"model_ema": True}],
    "keep_ema": [True, {"model_ema": True}],
    "eval_metric": ["loss", {"epochs": 4, "WORSE": True}],
    "early_stopping_patience": [1, {"epochs": 4, "WORSE": True}],
    "early_stopping_after": [0, {"epochs": 4, "early_stopping_patience": 1, "WORSE": True}],
    "amp": [True],
    "amp_dtype": ["bfloat16"],
    "stain_scale": [0.1],
    "stain_shift": [0.2],
    "test_views": [2],
}
PATCHES = {
    "group_pattern": [r"P(\w+)_"],
    "group_column": ["owner", {"group_pattern": None}],
    "columns": [{"group": "owner"}, {"group_pattern": None}],
    "paper_split": [True],
    "positive": ["normal"],
    "label_fraction": [0.5],
    "pooling": ["mean", VIT],
    "img_size": [48],
    "crop_pct": [0.7],
    "crop_mode": ["center", {"crop_mode": "squash"}],
    "interpolation": ["nearest"],
    "mean": [0.1],
    "std": [0.9],
    "folds": [2],
    "operating_point": ["f1"],
    "balance": ["weights"],
    "test_views": [2],
}
OTHER = {
    "fast": SHARED | LOOP | PATCHES | {"recipe": ["champkit"]},
    "probe": SHARED | PATCHES | {"recipe": ["fast"]},
    "detector": SHARED | LOOP | {"recipe": ["tupac"], "columns": [{"x": "y", "y": "x"}]},
}
OTHER["fast"] |= {
    "balance": ["none"],
    "freeze_encoder": [True],
    "lora_rank": [2, VIT],
    "lora_alpha": [64, VIT | {"lora_rank": 2}],
    "rotation_degrees": [10],
    "zoom": [[0.5, 2]],
    "translate": [0.2],
    "zero_head": [False, {"weights": "WEIGHTS"}],
    "drop": [0.5],
    "drop_path": [0.5],
    "smoothing": [0.2],
    "no_aug": [True],
    "hflip": [0],
    "vflip": [0],
    "turns": [False],
    "scale": [[0.5, 1]],
    "ratio": [[0.5, 2]],
    "train_interpolation": ["nearest", {"scale": [0.5, 1]}],
    "aa": ["rand-m9"],
    "color_jitter": [0.4],
    "reprob": [1],
    "remode": ["const", {"reprob": 1}],
    "mixup": [0.8],
    "cutmix": [1],
}
OTHER["probe"] |= {
    "seed": [1, {"label_fraction": 0.5}],
    "batch_size": [4],
    "penalties": [[123]],
    "neighbours": [[2]],
}
OTHER["detector"] |= {
    "label": ["lymphocyte"],
    "drop_outside": [True],
    "folds": [2],
    "model_mpp": [0.7],
    "stride": [4],
    "deepest_stride": [16],
    "head_channels": [16],
    "head_depth": [0],
    "head_norm": [False],
    "box_px": [26],
    "anchors_px": [[26]],
    "positive_iou": [0.3],
    "negative_iou": [0.4],
    "focal_alpha": [0.2],
    "focal_gamma": [1],
    "box_weight": [1],
    "crop_px": [64],
    "crops_per_epoch": [32],
    "at_cell": [0.1],
    "at_hard_negative": [0.1],
    "case_balance": [1, {"case_balance": 0}],
    "jitter_px": [2],
    "glass": [False],
    "mosaic": [False],
    "rotation_degrees": [0],
    "zoom": [[1, 1]],
    "blur_px": [0],
    "ignore": [["lymphocyte"]],
    "scanner_jitter": [0.3],
    "shrink": [0],
    "stretch": [0],
    "second_stage": [False],
    "val_tiles": [1],
    "test_views": [2, {"views_above": 0}],
    "views_above": [0],
    "views_px": [32],
    "mine_tiles": [0, {"epochs": 2}],
    "tile_px": [64, {"context_px": 32}],
    "context_px": [64, {"tile_px": 64, "deepest_stride": 32}],
    "nms_iou": [0.4],
    "min_score": [0.015],
    "radius": ["20 um"],
    "threshold_on": [["train"]],
    "threshold_range": [[0.7, 0.8]],
    "threshold_smoothing": [0],
}
ROUNDING_ONLY = {("probe", "batch_size"), ("detector", "tile_px")}
OF_THE_THRESHOLD = {"threshold_on", "threshold_smoothing"}
"""A detector of four steps finds nothing. `test_the_threshold_follows_its_settings` has detections for these."""

NETWORK = {"channels": [8, 8, 8, 8], "stem_width": 8, "zero_init_last": False}
MODEL = {"model": "resnet10t", "model_args": NETWORK, "weights": "none", "device": "cpu", "batch_size": 8}
STEPS = {"epochs": 1, "lr": 0.01, "amp": False, "test_views": 1, "warmup_epochs": 0.3}
BASE = {
    "fast": MODEL | STEPS | {"img_size": 32, "group_pattern": r"(P\w+)_"},
    "probe": MODEL | {"recipe": "probe", "img_size": 32, "group_pattern": r"(P\w+)_"},
    "detector": MODEL | STEPS | {"crops_per_epoch": 24, "crop_px": 32, "model_mpp": 0.5, "min_score": 0},
}
BASE["detector"] |= {"deepest_stride": 8, "head_channels": 8, "box_px": 24, "anchors_px": [24], "label": "mitosis"}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, write_patches):
    folder = tmp_path_factory.mktemp("settings")
    files = sorted(write_patches(folder / "patches", {"train": 6, "val": 2, "test": 2}, side=40).rglob("*.png"))
    for file in files:
        Image.open(file).crop((0, 0, 40, 28)).save(file)
    rows = [(file, file.parent.name, file.parts[-3], file.stem.partition("_")[0] + "x") for file in files]
    pd.DataFrame(rows, columns=["path", "label", "split", "owner"]).to_csv(folder / "patches.csv", index=False)
    write_cell_images(folder / "cells", n_cases=6, side_px=128, seed=1)
    labels = pd.read_csv(folder / "cells/labels.csv")
    labels.replace({"hard-negative": "lymphocyte"}).to_csv(folder / "cells/labels.csv", index=False)
    save_file(timm.create_model("resnet10t", **NETWORK).state_dict(), folder / "w.safetensors")
    return folder


@pytest.fixture(scope="module")
def trained(inputs):
    """Trains each set of settings once, without scores or a report."""
    runs, read = {}, {}

    def read_once(config, labels):
        if (key := (config.label, config.ignore, config.mpp, str(config.columns))) not in read:
            read[key] = detection_data(config, labels)
        return read[key]

    def run(kind, settings, anew=False):
        settings = BASE[kind] | settings
        if (key := repr(sorted(settings.items()))) in runs and not anew:
            return runs[key]
        out, losses = inputs / f"run-{len(list(inputs.glob('run-*')))}", iter(range(1, 9))
        settings = {k: str(inputs / "w.safetensors") if v == "WEIGHTS" else v for k, v in settings.items()}
        with pytest.MonkeyPatch.context() as patch:
            for fit in (ClassifierFit, DetectorFit):
                patch.setattr(fit, "finish", lambda *_: {})
            patch.setattr("histobench.detect.train.detection_data", read_once)
            if settings.pop("WORSE", False):
                patch.setattr("histobench.classify.task.ClassificationTask.validate", lambda *_: {"loss": next(losses)})
            if kind == "detector":
                histobench.train_detector(inputs / "cells/images.csv", inputs / "cells/labels.csv", out, **settings)
            else:
                histobench.train(inputs / "patches.csv", out, **settings)
        runs[key] = RunFolder(out)
        return runs[key]

    return run


def result_of(run):
    """The weights, the predictions, the curves and what the model carries, but not the settings as such."""
    facts = read_with_facts(run.weights_file)[1]
    tables = {file.name: file.read_text() for file in run.path.glob("predictions/*.csv")}
    curves = pd.read_csv(run.history_file).drop(columns="seconds").to_csv() if run.history_file.exists() else None
    weights = {name: tensor.tolist() for name, tensor in load_file(run.weights_file).items()}
    return weights, tables, curves, facts.get("scale"), facts.get("threshold")


def test_every_setting_has_a_row():
    assert set(SAME_RESULT) == CIRCUMSTANCES
    for kind, config in CLASSES.items():
        assert set(OTHER[kind]) == set(config.model_fields) - CIRCUMSTANCES, kind


def configured(kind, settings):
    settings = {key: value for key, value in (BASE[kind] | settings).items() if key != "WORSE"}
    return (detectors if kind == "detector" else classifiers).make_config(settings.pop("recipe", "fast"), settings)


EVERY = [(kind, name) for kind, others in OTHER.items() for name in others]


@pytest.mark.parametrize(("kind", "name"), EVERY)
def test_a_setting_is_in_the_keys_of_runs_sweeps_and_studies(trained, inputs, kind, name):
    value, *beside = OTHER[kind][name]
    value, needed = str(inputs / "w.safetensors") if value == "WEIGHTS" else value, dict(*beside)
    start = {name: needed[name]} if name in needed else {}
    run, before = trained(kind, start), configured(kind, start)
    after = before.checked(before.model_dump() | ({"model_ema": True} if name == "keep_ema" else {}) | {name: value})
    fingerprint = run.record()["data_fingerprint"]
    assert not differences(run, before, fingerprint)
    assert any(name in difference for difference in differences(run, after, fingerprint))
    assert settings_key(before) != settings_key(after)


OF_THE_ONE_LOOP = {("detector", name) for name in LOOP if name.startswith(("opt", "sched", "warmup", "decay", "early"))}
OF_THE_ONE_LOOP |= {
    ("detector", name) for name in ("momentum", "min_lr", "clip_grad", "model_ema_decay", "eval_metric")
}
IN_TRAINING = [
    row
    for row in EVERY
    if row[1] not in NOT_TRAINED_HERE | OF_THE_THRESHOLD and row not in ROUNDING_ONLY | OF_THE_ONE_LOOP
]


@pytest.mark.parametrize(("kind", "name"), IN_TRAINING)
def test_a_setting_changes_the_result(trained, kind, name):
    """The caches of pixels, images and embeddings are warm, so one that lacked a setting in its key would fail this."""
    value, *beside = OTHER[kind][name]
    needed = dict(*beside)
    assert result_of(trained(kind, needed)) != result_of(trained(kind, needed | {name: value}))


def test_the_same_settings_give_the_same_result(trained):
    """Or the test above would pass for any setting."""
    assert all(result_of(trained(kind, {})) == result_of(trained(kind, {}, anew=True)) for kind in CLASSES)


def test_an_epoch_is_validated_on_at_most_val_tiles(trained, monkeypatch):
    seen = []
    monkeypatch.setattr("histobench.detect.task.in_tiles", lambda _, __, corners, views: seen.extend(corners) or [])
    for most in (1, 3):
        seen.clear()
        trained("detector", {"tile_px": 64, "context_px": 32, "val_tiles": most})
        assert len(seen) == most


def test_the_threshold_follows_its_settings(trained, monkeypatch):
    def by_its_images(found, *_):
        return len(found.images) / 100, 0

    monkeypatch.setattr("histobench.detect.threshold.best_threshold", by_its_images)
    run = trained("detector", {"threshold_on": ["train"]})
    assert run.record()["threshold"] == pd.read_csv(run.images_file)["split"].eq("train").sum() / 100 > 0.01
    found = histobench.LabelSet.build({"image": "a", "x": [0, 100, 200, 300], "y": 0, "score": [0.9, 0.52, 0.5, 0.49]})
    cells = histobench.LabelSet.build({"image": "a", "x": [0, 100], "y": 0})
    configs = (configured("detector", {"radius": "5 px", "threshold_smoothing": width}) for width in (0, 1))
    assert len({best_threshold(found, cells, config)[0] for config in configs}) == 2


@pytest.mark.parametrize(
    ("kind", "name", "value", "beside"),
    [
        ("fast", "momentum", 0.9, {}),
        ("fast", "opt_betas", [0.5, 0.5], {"opt": "sgd"}),
        ("fast", "opt_eps", 0.1, {"opt": "sgd"}),
        ("fast", "fused", True, {"opt": "lamb"}),
        ("fast", "warmup_epochs", 0.5, {"sched": "none"}),
        ("fast", "min_lr", 0.005, {"sched": "step", "decay_epochs": 0.5}),
        ("fast", "decay_epochs", 0.5, {}),
        ("fast", "decay_rate", 0.5, {}),
        ("fast", "decay_rate", 0.5, {"sched": "step"}),
        ("fast", "warmup_lr", 0.01, {"warmup_epochs": 0}),
        ("fast", "model_ema_decay", 0.5, {}),
        ("fast", "early_stopping_after", 1, {}),
        ("fast", "early_stopping_patience", 3, {"epochs": 4, "WORSE": True}),
        ("fast", "amp_dtype", "bfloat16", {}),
        ("fast", "mixup", 0.8, {"no_aug": True}),
        ("fast", "train_interpolation", "nearest", {}),
        ("fast", "color_jitter", 0.4, {"aa": "rand-m9"}),
        ("fast", "remode", "const", {}),
        ("fast", "layer_decay", 0.5, {"freeze_encoder": True}),
        ("fast", "zero_head", True, {"zero_head": False}),
        ("fast", "wandb_project", "mine", {}),
        ("fast", "paper_split", True, {}),
        ("probe", "seed", 0, {}),
        ("detector", "keep_ema", True, {}),
        ("detector", "mine_tiles", 3, {}),
    ],
)
def test_a_setting_that_the_others_make_idle_says_so_and_is_right(trained, caplog, kind, name, value, beside):
    before = result_of(trained(kind, beside))
    caplog.clear()
    assert result_of(trained(kind, beside | {name: value}, anew=True)) == before
    assert f"{name} has no effect" in caplog.text


def test_the_built_in_recipes_warn_of_nothing():
    for module in (classifiers, detectors):
        for name in module.RECIPES.names:
            assert not unused_settings(module.make_config(name, {}), module.RECIPES, here=True)


def test_a_sweep_warns_once_of_an_axis_without_effect(inputs, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("histobench.sweep.checks.audited_data", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        histobench.run_sweep(BASE["fast"] | {"data": "any", "opt": ["sgd", "adam"], "momentum": [0.5, 0.6]}, tmp_path)
    assert caplog.messages == ["In 2 of 4 runs, momentum has no effect: the optimiser adam does not take it."]


def test_native_is_not_the_number_that_it_stood_for_where_the_crop_differs(trained):
    run = trained("probe", {"img_size": "native"})
    number = configured("probe", {"img_size": read_with_facts(run.weights_file)[1]["config"]["img_size"]})
    assert "crop_pct" in differences(run, number, run.record()["data_fingerprint"])[0]


# What is stored of a trained model: each argument of each function, into a folder that holds the result without it.
WHERE_AND_HOW = {"out", "device", "engine", "batch_size", "model", "weights", "shard", "ray", "devices", "pages"}
"""They change figures by rounding at most. `model` and `weights` are checked against the run, in test_own_model.py."""

ARGUMENTS = {
    "predict": {"mpp": 0.25, "model_mpp": 1, "patch_px": 16, "treat_as": "patches", "min_tissue": 0, "test_views": 2},
    "detect_cells": {"mpp": 0.25, "threshold": 0.9, "hot_spot_mm2": 0.001, "test_views": 2, "tile_px": 32},
    "evaluate": {"split": "val", "group_pattern": r"P(\w+)_", "group_column": "owner"},
}
ARGUMENTS["predict"] |= {"run": "OTHER", "images": "OTHER", "split": "test", "columns": {"mpp": "finer"}}
ARGUMENTS["detect_cells"] |= {"run": "OTHER", "images": "OTHER", "split": "test", "format": "coco"}
ARGUMENTS["detect_cells"] |= {"columns": {"mpp": "finer"}}
for _of_slides in ("predict", "detect_cells"):
    ARGUMENTS[_of_slides] |= {"regions": "OTHER", "region_classes": ["Tumor"]}
ARGUMENTS["predict"] |= {"operating_point": "sensitivity=0.5"}
ARGUMENTS["evaluate"] |= {"run": "OTHER", "data": "OTHER", "columns": {"group": "owner"}}
ARGUMENTS["evaluate"] |= {"by": "owner", "operating_point": "sensitivity=0.5"}


def test_every_argument_has_a_row():
    for function, others in ARGUMENTS.items():
        assert set(inspect.signature(getattr(histobench, function)).parameters) - WHERE_AND_HOW == set(others)


@pytest.fixture(scope="module")
def answer(inputs, trained):
    """Calls a function into a folder, and gives its figures and the tables of its images."""
    for name, order in (("one", ["case-00.png", "case-01.png"]), ("other", ["case-02.png", "case-03.png"])):
        (inputs / name).mkdir()
        for file, source in zip("ab", order, strict=True):
            shutil.copy(inputs / "cells" / source, inputs / name / f"{file}.png")
        (inputs / name / "t.csv").write_text("image,split,mpp,finer\na.png,val,0.5,0.25\nb.png,test,0.5,0.25\n")
    (inputs / "outlines").mkdir()
    for file in "ab":
        shapes = {"Tumor": shapely.box(0, 0, 64, 64), "Stroma": shapely.box(64, 0, 128, 64)}
        outlines = [
            {"type": "Feature", "geometry": shape.__geo_interface__, "properties": {"classification": {"name": name}}}
            for name, shape in shapes.items()
        ]
        (inputs / f"outlines/{file}.geojson").write_text(
            json.dumps({"type": "FeatureCollection", "features": outlines})
        )
    pd.read_csv(inputs / "patches.csv")[::-1][1:].to_csv(inputs / "fewer.csv", index=False)

    def call(function, out, **given):
        kind = "detector" if function == "detect_cells" else "fast"
        usual = {"run": trained(kind, {"mpp": 0.5}).path, "images": inputs / "one/t.csv", "engine": "torch"}
        other = {"run": trained(kind, {"mpp": 0.5, "seed": 1}).path, "images": inputs / "other/t.csv"}
        other["regions"] = inputs / "outlines"
        given |= {"regions": "OTHER"} if "region_classes" in given else {}
        if function == "evaluate":
            usual, other["data"] = {"run": usual["run"], "data": inputs / "patches.csv"}, inputs / "fewer.csv"
        usual |= {"predict": {"treat_as": "slides"}, "detect_cells": {"threshold": 0}}.get(function, {})
        given = {key: other[key] if value == "OTHER" else value for key, value in given.items()}
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("histobench.classify.slides.write_heatmap", lambda file, *_, **__: file.touch())
            patch.setattr("histobench.classify.results.write_run_report", lambda _: None)
            found = getattr(histobench, function)(out=out, **usual | given)
        if function == "evaluate":
            return repr(found), sorted(file.read_text() for file in out.glob("predictions/*"))
        if function == "detect_cells":
            return found.hot_spots, found.output.name, found.cells.points.to_csv()
        parts = [*found.slides.values(), *filter(None, [found.patches])]
        return [pd.read_csv(out / part["files"]["csv"]).round(5).to_csv() for part in parts]  # batches change rounding

    @cache
    def stored(function):
        call(function, inputs / function)
        return inputs / function

    return call, stored


@pytest.mark.parametrize(("function", "name"), [(f, name) for f, others in ARGUMENTS.items() for name in others])
def test_stored_predictions_answer_no_other_question(answer, tmp_path, function, name):
    (call, stored), given = answer, {name: ARGUMENTS[function][name]}
    try:
        found = call(function, shutil.copytree(stored(function), tmp_path / "old"), **given)
    except InputError as refusal:
        assert "`out`" in str(refusal)
    else:
        assert found == call(function, tmp_path / "new", **given)


def test_whatever_setting_a_detector_reads_on_an_image_is_in_its_folders_key(answer, tmp_path, monkeypatch):
    read, detect_slide = set(), detect_predict.detect_slide

    def watched(*arguments, **options):
        with pytest.MonkeyPatch.context() as patch:
            spy = lambda config, name: read.add(name) or object.__getattribute__(config, name)  # noqa: E731
            patch.setattr(detectors.DetectorConfig, "__getattribute__", spy)
            return detect_slide(*arguments, **options)

    monkeypatch.setattr(detect_predict, "detect_slide", watched)
    answer[0]("detect_cells", tmp_path)
    settings = read & set(detectors.DetectorConfig.model_fields)
    assert "tile_px" in settings
    known_otherwise = {"min_score": "it is set to the threshold", "channels_last": "it changes rounding"}
    assert settings - set(read_json(tmp_path / "batch.json")["settings"]) == set(known_otherwise)
