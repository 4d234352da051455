"""Training on a GPU, on synthetic patches and without a network.

`pytest --noconftest tests/cuda` imports only what training needs.
HISTOBENCH_TEST_DEVICE=cpu tries the tests themselves.
"""

import json
import os

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from histobench.classify.config import make_config
from histobench.classify.data import training_data
from histobench.classify.inference import outputs
from histobench.classify.task import ClassificationTask
from histobench.classify.train import FinetuneFit, train
from histobench.models.devices import World, join_world
from histobench.models.seeding import Use, seed_globals
from histobench.runs.folder import RunFolder
from histobench.training.loop import CHECK_EVERY_STEPS, Loop

DEVICE = os.environ.get("HISTOBENCH_TEST_DEVICE", "cuda")
ON_GPU = DEVICE != "cpu"
SETTINGS = {"model": "test_resnet", "weights": "none", "batch_size": 16, "img_size": 32, "device": DEVICE}

pytestmark = pytest.mark.skipif(ON_GPU and not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """The classes differ in grain, which no stain jitter hides."""
    root, rng = tmp_path_factory.mktemp("synthetic"), np.random.default_rng(0)
    for split, n in {"train": 8 * CHECK_EVERY_STEPS, "val": 16, "test": 32}.items():
        for label, grain in {"normal": 4, "tumour": 40}.items():
            (root / split / label).mkdir(parents=True)
            for number in range(n):
                pixels = rng.normal(rng.uniform(110, 190, 3), grain, (32, 32, 3)).clip(0, 255).astype(np.uint8)
                Image.fromarray(pixels).save(root / split / label / f"{number}.png")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HISTOBENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield root


def planned(data, **settings):
    config = make_config("fast", SETTINGS | {"data": str(data)} | settings)
    fit = FinetuneFit(config, training_data(config), join_world(config.device))
    fit.classifier.move_to(fit.world.device)
    return fit


def stored(run, name):
    return json.loads((run / name).read_text())


def test_auto_holds_patches_that_fit_on_a_gpu(data):
    task = planned(data).task
    assert {images.device.type for images, _ in task.batches(0, 0)} == {torch.device(DEVICE).type}
    assert (task.resident is not None) == ON_GPU


@pytest.mark.parametrize("workers", [0, 2])
def test_resident_batches_equal_streamed_ones_while_the_device_is_busy(data, workers):
    """The products keep a GPU behind the host, so that a copy that overtakes its reader would show."""
    busy, seen = torch.ones((4096, 4096) if ON_GPU else (8, 8), device=DEVICE), {"always": [], "never": []}
    for resident, batches in seen.items():
        for batch in planned(data, resident=resident, workers=workers).task.batches(1, 2):
            batches.append(batch)
            busy @ busy @ busy
    torch.testing.assert_close(seen["always"], seen["never"], rtol=0, atol=0)


def test_augmented_batches_are_the_cpus(data):
    here, on_cpu = (list(planned(data, device=device).task.batches(0, 0)) for device in (DEVICE, "cpu"))
    torch.testing.assert_close(here, on_cpu, rtol=0, atol=1e-4, check_device=False)


@pytest.mark.parametrize("resident", ["always", "never"])
def test_the_host_waits_only_to_check_the_loss(data, tmp_path, resident):
    """From the fourth step to the last before the check, PyTorch raises at any synchronisation."""
    fit, watched = planned(data, resident=resident, workers=2, epochs=1), []
    batches, watch = fit.task.batches, torch.cuda.set_sync_debug_mode if ON_GPU else str

    def watching(epoch, first_step):
        for step, batch in enumerate(batches(epoch, first_step), 1):
            watched.append(3 < step < CHECK_EVERY_STEPS)
            watch("error" if watched[-1] else "default")
            yield batch

    fit.task.batches = watching
    try:
        Loop(fit.task, fit.config, RunFolder(tmp_path), fit.world).fit(lambda _: None)
    finally:
        watch("default")
    assert sum(watched) == CHECK_EVERY_STEPS - 4


def test_a_position_in_the_run_fixes_the_devices_draws():
    device, draws = join_world(DEVICE).device, []
    torch.zeros(1, device=device)
    for step in (0, 1, 0):
        seed_globals(42, Use.STEP, step)
        draws.append(torch.rand(8, device=device).tolist())
    assert draws[0] == draws[2] != draws[1]


def test_predictions_are_the_cpus(data):
    fit = planned(data, model="resnet18")
    rows = fit.data.patches.indices("test")
    here = outputs(fit.classifier, fit.data.pixels, rows, fit.world)
    fit.classifier.move_to(torch.device("cpu"))
    np.testing.assert_allclose(
        here, outputs(fit.classifier, fit.data.pixels, rows, World(torch.device("cpu"))), atol=1e-4
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"amp_dtype": "bfloat16"},
        {"amp_dtype": "float16"},
        {"amp": False, "resident": "never"},
        {"amp": False, "compile": "reduce-overhead"},
    ],
    ids=str,
)
def test_fast_learns(data, tmp_path, settings):
    if ON_GPU and settings.get("amp_dtype") == "bfloat16" and not torch.cuda.is_bf16_supported():
        pytest.skip("this GPU has no bfloat16")
    run = train(data, tmp_path / "run", epochs=4, **SETTINGS | settings).path
    asked = settings.get("amp_dtype", "float32")
    assert stored(run, "run.json")["training_precision"] == ("float32" if asked == "float16" and not ON_GPU else asked)
    assert stored(run, "metrics.json")["test"]["auroc"]["value"] > 0.95


@pytest.mark.parametrize("recipe", ["fast", "champkit-code"])
def test_an_interrupted_run_resumes(data, tmp_path, monkeypatch, recipe):
    """A GPU does not repeat itself bit for bit, so the curves are compared loosely."""
    settings, loss, steps = SETTINGS | {"recipe": recipe, "epochs": 2}, ClassificationTask.loss, []
    unbroken = train(data, tmp_path / "unbroken", **settings).path

    def interrupted_once(*arguments):
        steps.append(None)
        if len(steps) == CHECK_EVERY_STEPS + 3:
            raise KeyboardInterrupt
        return loss(*arguments)

    monkeypatch.setattr(ClassificationTask, "loss", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        train(data, tmp_path / "run", **settings)
    resumed = train(data, tmp_path / "run", **settings).path
    assert len(steps) == 2 * CHECK_EVERY_STEPS + 3
    np.testing.assert_allclose(
        *(pd.read_csv(run / "history.csv")["train_loss"] for run in (resumed, unbroken)), atol=0.05
    )
