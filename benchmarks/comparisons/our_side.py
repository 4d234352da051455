"""histobench's own task and loop, built as `histobench train` builds them."""

import io
import math
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import nullcontext, redirect_stderr, suppress
from itertools import count
from pathlib import Path
from typing import Any

import torch

from comparisons.processes import Stopwatch
from histobench.classify.config import make_config
from histobench.classify.data import training_data
from histobench.classify.train import FinetuneFit
from histobench.models.devices import join_world
from histobench.runs.folder import RunFolder
from histobench.training import loop as loops
from histobench.training.memory import owning_the_process, reusing_memory


def build_loop(data: Path, scratch: Path, recipe: str = "fast", **settings: Any) -> loops.Loop:
    config = make_config(recipe, {"data": str(data), "device": "cpu"} | settings)
    fit = FinetuneFit(config, training_data(config), join_world(config.device))
    fit.classifier.move_to(fit.world.device)
    return loops.Loop(fit.task, fit.config, RunFolder(Path(tempfile.mkdtemp(dir=scratch))), fit.world)


@owning_the_process()
def train(watch: Stopwatch, **settings: Any) -> None:
    """The watch stops for the validation and the checkpoint between epochs, which the baseline leaves out."""
    loops.CHECKPOINT_EVERY_S = math.inf  # waiting for a turn would make one due
    loop = build_loop(epochs=100_000, warmup_epochs=3, early_stopping_patience=None, **settings)
    batches = loop.task.batches

    def counted(epoch: int, first_step: int) -> Iterator[Any]:
        if epoch:
            watch.resume()
        for batch in batches(epoch, first_step):
            yield batch
            watch.count(len(batch[1]))
        watch.pause()

    loop.task.batches = counted
    with redirect_stderr(io.StringIO()):  # progress would count the waits too
        loop.fit(lambda _: None)


@owning_the_process()
def step_on_one_batch(watch: Stopwatch, **settings: Any) -> None:
    """Forward, backward and the optimiser, with the same reuse of memory that the loop has."""
    loop = build_loop(**settings)
    batch = next(loop.task.batches(0, 0))
    loop.task.set_training()
    loop.step(batch)
    with reusing_memory() if loop.world.device.type == "cpu" else nullcontext():
        while True:
            loop.step(batch)
            watch.count(len(batch[1]))


@owning_the_process()
def load_on_one_core(watch: Stopwatch, **settings: Any) -> None:
    torch.set_num_threads(1)
    task = build_loop(**settings).task
    with reusing_memory():
        for epoch in count():
            for _, labels in task.batches(epoch, 0):
                watch.count(len(labels))


class _Done(Exception):
    pass


@owning_the_process()
def train_until(data: Path, scratch: Path, amp: bool, auroc: float, cap_s: float) -> tuple[float, float, float]:
    """Seconds, epochs and validation AUROC: after the first epoch that reaches `auroc` or the cap, or the last."""
    os.environ["HISTOBENCH_CACHE"] = tempfile.mkdtemp(dir=scratch)  # decoding and the audit are timed
    began = time.perf_counter()
    loop = build_loop(data, scratch, amp=amp)

    def look(epoch: dict[str, float]) -> None:
        if epoch["val_auroc"] >= auroc or time.perf_counter() - began >= cap_s:
            raise _Done

    with suppress(_Done):
        loop.fit(look)
    return time.perf_counter() - began, len(loop.at.history), loop.at.history[-1]["val_auroc"]
