"""What a GPU's path has in common with any device's. The rest is in tests/cuda."""

from functools import partial

import pandas as pd
import pytest
import torch

from histobench import InputError, RunFailed, train
from histobench.classify.config import make_config
from histobench.classify.data import training_data
from histobench.classify.train import FinetuneFit
from histobench.models.devices import World


@pytest.fixture
def task_with(patches, tiny):
    def build(world=None, **settings):
        config = make_config("fast", tiny | {"data": str(patches)} | settings)
        return FinetuneFit(config, training_data(config), world or World(torch.device("cpu"))).task

    return build


@pytest.mark.parametrize("settings", [{}, {"img_size": 48, "label_fraction": 0.8}, {"cache": False, "workers": 1}])
@pytest.mark.parametrize(("rank", "size"), [(0, 1), (1, 2)])
@pytest.mark.parametrize("first_step", [0, 2])
def test_resident_batches_equal_streamed_ones_bit_for_bit(task_with, monkeypatch, settings, rank, size, first_step):
    monkeypatch.setattr("histobench.classify.task._CHUNK_BYTES", 5 * 32 * 32 * 3)
    world = World(torch.device("cpu"), rank, size)
    tasks = [task_with(world, resident=resident, **settings) for resident in ("always", "never")]
    resident, streamed = ([*task.batches(0, first_step), *task.batches(1, 0)] for task in tasks)
    assert [task.resident is not None for task in tasks] == [True, False]
    assert len(resident) == 2 * tasks[0].steps_per_epoch - first_step
    torch.testing.assert_close(resident, streamed, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("spare", "settings", "held"), [(0, {}, True), (-1, {}, False), (0, {"scale": [0.5, 1]}, False)]
)
def test_patches_are_resident_if_they_fit_after_the_first_step(task_with, monkeypatch, spare, settings, held):
    task, free = task_with(**settings), [2**40]
    monkeypatch.setattr("histobench.classify.task.spare_bytes", lambda _: free[0])
    for _ in task.batches(0, 0):
        free[0] = len(task.rows) * 32 * 32 * 3 + spare
    assert (task.resident is not None) == held


def test_patches_that_are_augmented_one_by_one_cannot_be_resident(task_with):
    with pytest.raises(InputError, match="resident cannot be always"):
        task_with(resident="always", aa="rand-m9")


@pytest.mark.parametrize("resident", ["always", "never"])
def test_batches_and_their_gradients_read_nothing_back_from_the_device(task_with, resident):
    """The meta device holds no values, so whatever would wait for a GPU's fails on it."""
    task = task_with(World(torch.device("meta")), resident=resident, reprob=0.5, mixup=0.5)
    task.model.to("meta")
    for batch in task.batches(0, 0):
        task.loss(task.model, batch).backward()
    assert all(parameter.grad.is_meta for parameter in task.model.parameters())


def test_a_compiled_model_trains_as_the_plain_one_and_is_the_same_run(tmp_path, patches, tiny, monkeypatch):
    """With a backend that needs no compiler."""
    graphs, compile_with = [], torch.compile

    def backend(graph, inputs, mode):
        graphs.append(mode)
        return graph

    monkeypatch.setattr(torch, "compile", partial(compile_with, backend=backend))
    run = partial(train, patches, epochs=2, amp=False, **tiny)
    plain, compiled = run(tmp_path / "plain").path, run(tmp_path / "compiled", compile="reduce-overhead").path
    assert set(graphs) == {"reduce-overhead"}
    pd.testing.assert_frame_equal(
        *(pd.read_csv(path / "predictions/test.csv") for path in (plain, compiled)), atol=1e-4
    )
    assert run(plain, compile="default", resident="always").path == plain


def test_a_failure_to_compile_is_one_message_and_the_run_goes_on_without(tmp_path, patches, tiny, monkeypatch):
    def backend(*_, **__):
        raise OSError("no compiler")

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    with pytest.raises(RunFailed, match=r"could not be compiled.*no compiler.*compile=null"):
        train(patches, tmp_path / "run", epochs=1, compile="default", **tiny)
    assert (train(patches, tmp_path / "run", epochs=1, compile=None, **tiny).path / "metrics.json").exists()
