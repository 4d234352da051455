"""What runs a trained network on slides: PyTorch, or on a CPU the quicker ONNX Runtime."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path

import torch
from torch import Tensor, nn

from histobench.errors import HistobenchError, InputError, listing
from histobench.progress import log
from histobench.training.conversion_check import difference
from histobench.training.devices import choose_device
from histobench.training.onnx_models import INPUT, Axes, OnnxNetwork, has_onnx, require_onnx, tracing, write_onnx
from histobench.training.winograd import fewer_multiplications

ENGINES = ("auto", "torch", "onnx")
_MAX_AUTO_PARAMETERS = 100_000_000  # larger models take long to convert, and are then in memory twice
_MAX_WINOGRAD_PX = 128  # of larger patches, a batch holds too few to pay for reading the larger kernels
Network = Callable[[Tensor], Sequence[Tensor]]


def choose_engine(engine: str, device: str) -> tuple[str, torch.device]:
    """The engine stays `auto` only where ONNX Runtime is worth a try."""
    if (engine := engine.lower()) not in ENGINES:
        raise InputError(f"There is no engine {engine}. Choose from: {listing(ENGINES)}.")
    chosen = choose_device("cpu" if engine == "onnx" and device == "auto" else device)
    if engine == "onnx":
        require_onnx()
        if chosen.type != "cpu":
            raise InputError(f"--engine onnx runs on the CPU, not on {device}.")
    return ("torch" if chosen.type != "cpu" or not has_onnx() else engine), chosen


def converted(
    network: nn.Module, engine: str, trials: tuple[Tensor, Tensor], axes: Axes, callers: int = 1
) -> Network | None:
    """The network in ONNX Runtime, traced on one input and checked on another. None leaves it to PyTorch."""
    if engine == "torch" or (engine == "auto" and sum(p.numel() for p in network.parameters()) > _MAX_AUTO_PARAMETERS):
        return None
    small_patches = list(axes[INPUT]) == [0] and trials[0].shape[1] <= _MAX_WINOGRAD_PX
    try:
        with (
            tempfile.TemporaryDirectory() as folder,
            fewer_multiplications(network) if small_patches else nullcontext(),
        ):
            write_onnx(Path(folder, "model.onnx"), network, trials[0], axes)
            quick = OnnxNetwork(Path(folder, "model.onnx"), callers)
        with tracing("ONNX"):
            results = network(trials[1]), quick(trials[1])
        difference(*results)
    except HistobenchError as error:
        if engine == "onnx":
            raise
        log.info(f"PyTorch runs this model. {error}")
        return None
    return quick
