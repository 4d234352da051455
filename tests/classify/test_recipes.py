import json
import math
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from timm.data import create_transform, resolve_data_config

from histobench import InputError, train
from histobench.classify.config import RECIPES, ClassifierConfig, FinetuneConfig, ProbeConfig, make_config
from histobench.classify.model import build_classifier
from histobench.classify.task import Augmentation
from histobench.classify.train import resolve_recipe
from histobench.models.seeding import Use, seed_globals
from histobench.training.optimiser import Schedule, build_optimiser

PATCH = np.random.default_rng(0).integers(256, size=(96, 96, 3), dtype=np.uint8)


def classifier(recipe, model="resnet18.tv_in1k"):
    return build_classifier(make_config(recipe, {"model": model, "weights": "none"}), ("a", "b"))


@pytest.mark.parametrize(("recipe", "drop_path"), [("champkit", 0.3), ("champkit-code", 0.2)])
def test_the_papers_optimiser_schedule_and_regularisers(recipe, drop_path):
    built = classifier(recipe)
    optimiser = build_optimiser(built.module, built.config)
    schedule = Schedule(optimiser, built.config, steps_per_epoch=10)
    cosine = [1e-6 + (1e-4 - 1e-6) * (1 + math.cos(math.pi * epoch / 500)) / 2 for epoch in (3, 250, 499)]
    assert [schedule.move_to(epoch, 5) for epoch in (0, 1, 3, 250, 499)] == pytest.approx([1e-6, 3.4e-5, *cosine])
    assert type(optimiser) is torch.optim.AdamW
    assert {(group["eps"], group["weight_decay"]) for group in optimiser.param_groups} == {(1e-3, 0), (1e-3, 0.01)}
    assert (built.module.drop_rate, built.module.layer4[-1].drop_path.drop_prob) == pytest.approx((0.3, drop_path))
    assert (built.config.batch_size, built.config.smoothing, built.config.reprob, built.config.seed) == (
        84,
        0.1,
        0.2,
        42,
    )


def test_champkit_code_augments_exactly_as_timm_does():
    built = classifier("champkit-code")
    ours = Augmentation(built.config, built.preprocessing)
    timms = create_transform(224, is_training=True, auto_augment="rand-m9-mstd0.5", interpolation="random")
    for seed in range(12):
        seed_globals(seed, Use.TRANSFORM)
        batch = ours.per_batch(torch.from_numpy(ours.per_patch(PATCH))[None], np.random.default_rng(0))
        seed_globals(seed, Use.TRANSFORM)
        torch.testing.assert_close(built.as_input(batch)[0], timms(Image.fromarray(PATCH)))


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("resnet18.tv_in1k", ("bilinear", 0.875, 0.485)),
        ("resnet50.a1_in1k", ("bicubic", 0.95, 0.485)),
        ("vit_small_r26_s32_224.augreg_in21k_ft_in1k", ("bicubic", 0.9, 0.5)),
    ],
)
def test_champkit_code_evaluates_exactly_as_timm_does(model, expected):
    built = classifier("champkit-code", model)
    ours = built.preprocessing
    assert (ours.interpolation, ours.crop_pct, ours.mean[0]) == expected
    timms = create_transform(**resolve_data_config(pretrained_cfg=timm.get_pretrained_cfg(model).to_dict()))
    torch.testing.assert_close(
        built.as_input(torch.from_numpy(ours.fit(PATCH))[None])[0], timms(Image.fromarray(PATCH))
    )


@pytest.mark.parametrize("name", RECIPES.names)
def test_a_printed_recipe_can_be_used_as_a_file(cli, tmp_path, name):
    (tmp_path / "mine.yaml").write_text(cli("recipe", name).out)
    assert make_config(tmp_path / "mine.yaml", {}) == make_config(name, {})


def test_a_file_is_read_as_people_type_it(tmp_path):
    (tmp_path / "r.yaml").write_text("Recipe: ChampKit\r\nLR: 1e-6\r\nbatch-size: '16'\r\nSched: Step\r\nmean: 0.5\r\n")
    expected = make_config("champkit", {"lr": 0.000001, "batch_size": 16, "sched": "step", "mean": [0.5] * 3})
    assert make_config(tmp_path / "r.yaml", {}) == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"batchsize": 4}, "Did you mean batch_size"),
        ({"lr": -1}, "lr cannot be -1"),
        ({"lr": float("nan")}, "lr cannot be nan"),
        ({"epochs": True}, "true or false has no meaning"),
        ({"scale": [1, 0.5]}, "lowest, highest"),
        ({"batch-size": 4, "batch_size": 8}, "given twice"),
        ({"penalties": [1]}, "not a setting of the recipe fast"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        make_config("fast", settings)


def test_the_manual_explains_every_setting(request):
    manual = (request.config.rootpath / "docs" / "reference" / "recipes.md").read_text()
    names = {name for kind in (ClassifierConfig, FinetuneConfig, ProbeConfig) for name in kind.model_fields}
    assert not {name for name in names - {"data"} if f"`{name}`" not in manual}


def test_a_whole_recipe_from_an_earlier_release_trains_as_it_did(tmp_path):
    (stored,) = Path(__file__).parents[1].glob("stored/version-1/sweep/runs/*/*/config.yaml")
    (tmp_path / "short.yaml").write_text("lr: 0.01")
    whole, short = (make_config(recipe, {}) for recipe in (stored, tmp_path / "short.yaml"))
    assert (whole.recipe, whole.balance, whole.rotation_degrees, whole.zoom) == ("fast", "none", 0, (1, 1))
    assert (short.balance, short.rotation_degrees) == ("weights", "auto")


@pytest.mark.usefixtures("without_pages")
def test_the_command_that_made_an_earlier_run_still_finds_it_finished(patches, tiny, tmp_path, caplog):
    as_then = {"balance": "none", "rotation_degrees": 0, "zoom": [1, 1], "translate": 0}
    weights = (train(patches, tmp_path, epochs=1, **tiny | as_then).path / "model.safetensors").read_bytes()
    with pytest.raises(InputError, match="balance was none"):
        train(patches, tmp_path, epochs=1, **tiny)
    record = json.loads((tmp_path / "run.json").read_text())
    record["settings"] = {key: value for key, value in record["settings"].items() if key not in as_then}
    (tmp_path / "run.json").write_text(json.dumps(record))
    assert (train(patches, tmp_path, epochs=1, **tiny).path / "model.safetensors").read_bytes() == weights
    assert "is trained without balance, rotation_degrees" in caplog.text


@pytest.mark.parametrize(
    ("n_train", "given", "expected"),
    [
        (6000, {}, (0, 0)),
        (2500, {}, (45, 0.04)),
        (6000, {"epochs": 9}, (45, 0.04)),
        (6000, {"translate": 0.1}, (0, 0.1)),
    ],
)
def test_patches_are_warped_once_they_have_been_seen_in_every_orientation(n_train, given, expected):
    config = resolve_recipe(classifier("fast", "test_resnet"), make_config("fast", given), n_train)
    assert (config.rotation_degrees, config.translate) == expected
