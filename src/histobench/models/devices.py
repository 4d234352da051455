"""Where training runs: one device, or one per process under `torchrun`."""

import atexit
import os
import platform
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from numpy.typing import NDArray
from torch import Tensor, nn

from histobench.errors import HistobenchError, InputError, RunFailed

T = TypeVar("T")
_WAIT_FOR_MAIN = timedelta(hours=6)  # it may be decoding or downloading a large dataset


@dataclass(frozen=True)
class World:
    """This process's device and rank among the `size` processes that train one model.

    Only the main process, of rank 0, writes files.
    """

    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def gather(self, value: T) -> list[T]:
        """Every process's value, in the order of their ranks."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def on_main(self, work: Callable[[], T]) -> T:
        """Run on the main process; all get its result, or its error."""
        if self.size == 1:
            return work()
        outcome: Any = None
        if self.is_main:
            try:
                outcome = work()
            except (HistobenchError, OSError) as error:
                outcome = error
        outcome = self.gather(outcome)[0]
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def share_buffers(self, model: nn.Module) -> None:
        """Give every process the main one's batch-norm statistics."""
        if self.size > 1:
            for buffer in model.buffers():
                dist.broadcast(buffer, src=0)

    def hardware(self) -> dict[str, Any]:
        on_gpu = self.device.type == "cuda"
        return {
            "device": torch.cuda.get_device_name(self.device) if on_gpu else self.device.type,
            "processes": self.size,
            "threads": torch.get_num_threads(),
            "system": f"{platform.system()} {platform.machine()}",
        }


def world_size() -> int:
    """How many processes a launcher such as torchrun has started."""
    size = os.environ.get("WORLD_SIZE", "").strip() or "1"
    if not size.isdecimal() or int(size) < 1:
        raise InputError(f"The environment variable WORLD_SIZE is {size}, not a number of processes. Unset it.")
    return int(size)


def _launched_without(names: Sequence[str]) -> InputError:
    return InputError(
        f"WORLD_SIZE is {world_size()}, but the environment lacks {', '.join(names)}. Start several processes with "
        "torchrun, or unset WORLD_SIZE to train in one."
    )


def _own_gpu() -> str:
    """Return the GPU that belongs to this process.

    Slurm and MPI have their own names for the local rank. Other launchers show each process only its own GPU.
    """
    if "LOCAL_RANK" not in os.environ and torch.cuda.device_count() == 1:
        return "cuda:0"
    for name in ("LOCAL_RANK", "SLURM_LOCALID", "OMPI_COMM_WORLD_LOCAL_RANK"):
        if name in os.environ:
            return f"cuda:{os.environ[name]}"
    raise _launched_without(["LOCAL_RANK"])


def join_world(device: str) -> World:
    """Choose this process's device, and connect to the other processes if a launcher started several."""
    chosen, size = choose_device(device), world_size()
    absent = [name for name in ("RANK", "MASTER_ADDR", "MASTER_PORT") if name not in os.environ]
    if size > 1 and absent and not dist.is_initialized():
        raise _launched_without(absent + ["LOCAL_RANK"] * ("LOCAL_RANK" not in os.environ))
    if chosen.type == "cuda":
        if size > 1:
            chosen = choose_device(_own_gpu())
        chosen = torch.device("cuda", chosen.index or 0)
        torch.cuda.set_device(chosen)
    if size == 1:
        return World(chosen)
    if not dist.is_initialized():
        dist.init_process_group("nccl" if chosen.type == "cuda" else "gloo", timeout=_WAIT_FOR_MAIN)
        atexit.register(dist.destroy_process_group)
    return World(chosen, dist.get_rank(), size)


def choose_device(name: str) -> torch.device:
    present = ["cpu"]
    if torch.backends.mps.is_available():
        present.insert(0, "mps")
    if torch.cuda.is_available():
        present = ["cuda", *(f"cuda:{i}" for i in range(torch.cuda.device_count())), *present]
    if name.lower() not in ("auto", *present):
        raise InputError(f"There is no device {name} here. Choose from: auto, {', '.join(present)}.")
    chosen = torch.device(present[0] if name.lower() == "auto" else name.lower())
    if chosen.type == "cuda" and torch.version.cuda:
        _check_gpu(chosen.index or 0)
    return chosen


def _check_gpu(index: int) -> None:
    """Refuse a GPU that this build of PyTorch has no code for.

    Machine code runs on later GPUs of its own generation, and PTX code (`compute_`) on any later GPU.
    """
    built = [
        (kind, divmod(int(n), 10)) for kind, n in re.findall(r"(sm|compute)_(\d+)", str(torch.cuda.get_arch_list()))
    ]
    own = torch.cuda.get_device_capability(index) if built else (0, 0)
    if built and not any(version <= own and (kind == "compute" or version[0] == own[0]) for kind, version in built):
        versions = ", ".join(f"{major}.{minor}" for major, minor in sorted({version for _, version in built}))
        raise InputError(
            f"The GPU {torch.cuda.get_device_name(index)} has compute capability {own[0]}.{own[1]}, and PyTorch "
            f"{torch.__version__} was built for {versions}. Install a build for this GPU from pytorch.org, or use "
            "the device cpu."
        )


def suits_channels_last(device: torch.device) -> bool:
    """Whether the channels-last memory layout is safe on this device.

    On Apple's MPS, several versions of PyTorch give batch norm wrong gradients in that layout.
    """
    return device.type != "mps"


@contextmanager
def full_precision() -> Iterator[None]:
    """For evaluation: no gradients, and none of the reduced TF32 precision that cuDNN uses by default."""
    # Not `allow_tf32`, which raises once the caller has set a precision in this newer way.
    convolutions: Any = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        with torch.no_grad():
            yield
    finally:
        convolutions.fp32_precision = before


@contextmanager
def fastest_convolutions() -> Iterator[None]:
    """Let cuDNN time its algorithms on each new shape. That pays only where shapes repeat, as in training."""
    before = torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = True
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


def is_out_of_memory(error: BaseException) -> bool:
    phrases = ("out of memory", "can't allocate memory", "failed to allocate memory")
    return isinstance(error, MemoryError) or any(phrase in str(error).lower() for phrase in phrases)


@contextmanager
def explaining_memory(advice: str) -> Iterator[None]:
    """Turn running out of memory into an error that gives this advice."""
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors have no narrower class in common with PyTorch's
        if isinstance(error, HistobenchError) or not is_out_of_memory(error):
            raise
        raise RunFailed(f"Out of memory. {advice}") from error


def send(values: NDArray, device: torch.device) -> Tensor:
    """Copy an array to the device.

    For a GPU it goes through pinned memory: a copy from ordinary memory would wait for all the work that is queued.
    """
    tensor = torch.from_numpy(values)
    if device.type != "cuda" or torch.compiler.is_compiling():
        return tensor.to(device)
    return tensor.pin_memory().to(device, non_blocking=True)
