"""The one training loop, with the choice of the epoch to keep. A `Task` gives it batches, a loss and validation."""

import io
import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, Protocol

import pandas as pd
import torch
from timm.utils import ModelEmaV3
from torch import Tensor, nn
from torch._dynamo.exc import TorchDynamoException
from torch.nn.parallel import DistributedDataParallel

from histobench.errors import RunFailed, counted
from histobench.files.atomic import replacing
from histobench.files.tables import write_table
from histobench.models.devices import World, fastest_convolutions
from histobench.models.seeding import Use, seed_globals
from histobench.models.weights import stored_checkpoint
from histobench.progress import log, progress
from histobench.runs.folder import RunFolder
from histobench.training.config import LoopConfig
from histobench.training.identity import unwraps
from histobench.training.memory import reusing_memory
from histobench.training.optimiser import Schedule, build_optimiser

History = list[dict[str, float]]
CHECKPOINT_EVERY_S = 120.0
FEW_STEPS = 20
MUCH_OF_THE_AVERAGE = 0.1
CHECK_EVERY_STEPS = 20  # looking at the loss makes the host wait for the device


def _best(history: History, config: LoopConfig) -> int:
    """The index of the best validation result; the first of equals."""
    by_loss = config.eval_metric in ("loss", "last")
    values = [row["val_loss"] if by_loss else -row[f"val_{config.eval_metric}"] for row in history]
    return min(range(len(values)), key=lambda i: math.inf if math.isnan(values[i]) else values[i])


def kept_epoch(history: History, config: LoopConfig) -> int:
    """Return the epoch whose weights are kept, counted from 1."""
    return len(history) if config.eval_metric == "last" else _best(history, config) + 1


def should_stop(history: History, config: LoopConfig) -> bool:
    """Whether early stopping ends the run here.

    As in ChampKit, `early_stopping_after` counts epochs from 0, and that epoch is the last one that is ignored.
    """
    watched = history if config.early_stopping_after is None else history[config.early_stopping_after + 1 :]
    if config.early_stopping_patience is None or not watched:
        return False
    return len(watched) - 1 - _best(watched, config) >= config.early_stopping_patience


class Task(Protocol):
    """What the loop needs from a kind of model: its batches, loss and validation."""

    model: nn.Module
    steps_per_epoch: int

    def batches(self, epoch: int, first_step: int) -> Iterator[Any]:
        """This process's batches, on the device. Each depends only on the seed, the epoch and its step."""

    def set_training(self) -> None:
        """Put the model in training mode, apart from what is frozen."""

    def loss(self, model: nn.Module, batch: Any) -> Tensor: ...

    def validate(self, model: nn.Module) -> dict[str, float]:
        """Validation metrics, `loss` among them, the same in every process."""


@dataclass
class Position:
    """How far a run has got. The current epoch, counted from 0, is `len(history)`."""

    history: History = field(default_factory=list)
    step: int = 0
    loss_sum: float = 0.0
    seconds: float = 0.0
    kept_weights: dict[str, Tensor] = field(default_factory=dict)


class Loop:
    """Trains a task's model with checkpoints, and resumes from the run's checkpoint if there is one."""

    def __init__(self, task: Task, config: LoopConfig, run: RunFolder, world: World) -> None:
        self.task, self.config, self.run, self.world = task, config, run, world
        self.optimiser = build_optimiser(task.model, config, unwrap=unwraps(run))
        self.schedule = Schedule(self.optimiser, config, task.steps_per_epoch)
        self.dtype = training_dtype(config, world.device)
        self.scaler = torch.amp.GradScaler("cuda", enabled=self.dtype == torch.float16)
        self.ema = ModelEmaV3(task.model, decay=config.model_ema_decay) if config.model_ema else None
        self.at = Position()
        if run.checkpoint_file.exists():
            self._load()
        self.model: Any = task.model
        if world.size > 1:
            self.model = DistributedDataParallel(task.model, find_unused_parameters=True)
        if config.compile:
            self.model = torch.compile(self.model, mode=config.compile)
        self._saved_at = self._counted_until = time.monotonic()

    def fit(self, on_epoch: Callable[[dict[str, float]], None]) -> None:
        """Train the remaining steps, and leave the kept epoch's weights in the model."""
        epochs, steps, history = int(self.config.epochs), self.task.steps_per_epoch, self.at.history
        if epochs * steps < FEW_STEPS:
            log.warning(f"This run has only {counted(epochs * steps, 'step')}. Raise epochs, or lower batch_size.")
        if self.ema and (initial := self.config.model_ema_decay ** (epochs * steps)) > MUCH_OF_THE_AVERAGE:
            log.warning(
                f"After all {counted(epochs * steps, 'step')}, the weight average is still {initial:.0%} the initial "
                f"weights, and it is what gets validated. Lower model_ema_decay from {self.config.model_ema_decay:g}, "
                "or raise epochs."
            )
        done = len(history) * steps + self.at.step
        with progress(what="Training", unit="steps", total=epochs * steps, done=done) as bar, ExitStack() as stack:

            def on_step() -> None:
                bar.update()
                if len(history) * steps + self.at.step == done + 1 and self.world.device.type == "cpu":
                    stack.enter_context(reusing_memory())

            while len(history) < epochs and not should_stop(history, self.config):
                self._train_epoch(on_step)
                self._finish_epoch()
                on_epoch(history[-1])
        if len(history) < epochs:
            log.info(f"Stopped early: no gain in {self.config.early_stopping_patience} epochs.")
        self._write_history()
        self.task.model.load_state_dict(self.at.kept_weights)

    def facts(self) -> dict[str, Any]:
        """Return what `run.json` records about the training."""
        history = self.at.history
        return {
            "epochs_run": len(history),
            "kept_epoch": kept_epoch(history, self.config),
            "training_precision": str(self.dtype or "float32").removeprefix("torch."),
            "training_seconds": round(sum(row["seconds"] for row in history), 1),
        }

    def _train_epoch(self, on_step: Callable[[], None]) -> None:
        epoch = len(self.at.history)
        self.task.set_training()
        losses = []
        for batch in self.task.batches(epoch, self.at.step):
            seed_globals(self.config.seed, Use.STEP, epoch, self.at.step, self.world.rank)
            self.schedule.move_to(epoch, self.at.step)
            losses.append(self.step(batch))
            self.at.step += 1
            on_step()
            if self.at.step % CHECK_EVERY_STEPS == 0 or self.at.step == self.task.steps_per_epoch:
                self._check(torch.stack(losses).sum().item())
                losses.clear()

    def step(self, batch: Any) -> Tensor:
        """One update. The loss stays on the device."""
        try:
            with fastest_convolutions():
                with torch.autocast(self.world.device.type, self.dtype, enabled=self.dtype is not None):
                    loss = self.task.loss(self.model, batch)
                self.scaler.scale(loss).backward()
        except TorchDynamoException as error:
            reason = str(getattr(error, "inner_exception", error)).strip().partition("\n")[0]
            raise RunFailed(f"The model could not be compiled ({reason}). Use --set compile=null.") from error
        if self.config.clip_grad:
            self.scaler.unscale_(self.optimiser)
            nn.utils.clip_grad_norm_(self.model.parameters(), self.config.clip_grad)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.optimiser.zero_grad()
        if self.ema:
            self.ema.update(self.task.model)
        return loss.detach().float()

    def _check(self, loss_sum: float) -> None:
        sums, due = zip(*self.world.gather((loss_sum, time.monotonic() - self._saved_at)), strict=True)
        self.at.loss_sum += sum(sums) / len(sums)
        self._require_finite(self.at.loss_sum, "training")
        if max(due) > CHECKPOINT_EVERY_S and self.at.step < self.task.steps_per_epoch:
            self._save()

    def _require_finite(self, loss: float, kind: str) -> None:
        if not math.isfinite(loss):
            precision = ", or --set amp=false" if self.dtype else ""
            raise RunFailed(
                f"The {kind} loss became {loss} in epoch {len(self.at.history) + 1}. Lower the learning rate "
                f"(--set lr={float(self.config.lr) / 10:g}) or use --set clip_grad=1{precision}, with a new --out."
            )

    def _finish_epoch(self) -> None:
        at, steps = self.at, self.task.steps_per_epoch
        judged = self.ema.module if self.ema else self.task.model
        self.world.share_buffers(judged)
        metrics = self.task.validate(judged)
        self._require_finite(metrics["loss"], "validation")
        self._count_time()
        row = {"epoch": len(at.history) + 1, "lr": self.schedule.move_to(len(at.history), steps - 1)}
        row |= {"train_loss": at.loss_sum / steps} | {f"val_{name}": value for name, value in metrics.items()}
        at.history.append(row | {"seconds": round(at.seconds, 2)})
        at.step, at.loss_sum, at.seconds = 0, 0.0, 0.0
        if kept_epoch(at.history, self.config) == len(at.history):
            kept = judged if self.config.keep_ema else self.task.model
            self.world.share_buffers(kept)
            at.kept_weights = {name: value.to("cpu", copy=True) for name, value in kept.state_dict().items()}
        self._save()
        self._write_history()
        shown = ", ".join(f"{name} {value:.3f}" for name, value in metrics.items() if not math.isnan(value))
        log.info(f"Epoch {row['epoch']}/{self.config.epochs}: train loss {row['train_loss']:.3f}; val {shown}")

    def _count_time(self) -> None:
        now = time.monotonic()
        self.at.seconds += now - self._counted_until
        self._counted_until = now

    def _write_history(self) -> None:
        self.world.on_main(lambda: write_table(self.run.history_file, pd.DataFrame(self.at.history)))

    def _parts(self) -> dict[str, Any]:
        parts = {"model": self.task.model, "optimiser": self.optimiser, "scaler": self.scaler}
        return parts | ({"ema": self.ema} if self.ema else {})

    def _save(self) -> None:
        def write() -> None:
            state = {name: part.state_dict() for name, part in self._parts().items()}
            content = io.BytesIO()  # written by Python, so that a full disk is an OSError that says so
            torch.save(state | {"position": vars(self.at)}, content)
            with replacing(self.run.checkpoint_file) as scratch:
                scratch.write_bytes(content.getbuffer())

        self._count_time()
        self.world.on_main(write)
        self._saved_at = time.monotonic()

    def _load(self) -> None:
        with stored_checkpoint(self.run.checkpoint_file) as state:
            for name, part in self._parts().items():
                if state[name] or name != "scaler":  # a run begun without float16 has an empty scaler
                    part.load_state_dict(state[name])
            self.at = Position(**state["position"])
        log.info(f"Resuming after {len(self.at.history)} epochs and {self.at.step} steps.")


def _cpu_has_bfloat16() -> bool:
    return getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()


def training_dtype(config: LoopConfig, device: torch.device) -> torch.dtype | None:
    """The type for mixed precision, or None for float32. A CPU gains from it only with bfloat16 instructions."""
    if not config.amp:
        return None
    if device.type != "cuda":
        pays = config.amp_dtype == "auto" and device.type == "cpu" and _cpu_has_bfloat16()
        return torch.bfloat16 if pays or config.amp_dtype == "bfloat16" else None
    if config.amp_dtype == "auto":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return getattr(torch, config.amp_dtype)
