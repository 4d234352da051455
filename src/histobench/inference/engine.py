"""Choose what runs a trained network, PyTorch or ONNX Runtime, and check that a converted one gives the same."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from histobench.errors import CheckFailed, HistobenchError, InputError, listing
from histobench.inference.onnx_models import INPUT, Axes, OnnxNetwork, has_onnx, require_onnx, tracing, write_onnx
from histobench.inference.winograd import fewer_multiplications
from histobench.models.devices import choose_device
from histobench.progress import log

TOLERANCE = 1e-3
ENGINES = ("auto", "torch", "onnx")
_MAX_AUTO_PARAMETERS = 100_000_000  # larger models take long to convert, and are then in memory twice
_MAX_WINOGRAD_PX = 128  # of larger patches, a batch holds too few to pay for reading the larger kernels
Network = Callable[[Tensor], Sequence[Tensor]]


def trial_images(n: int, height: int, width: int) -> Tensor:
    """Synthetic blotches in the colours of H&E, as uint8 of shape (n, height, width, 3)."""
    rng = np.random.default_rng([n, height, width])
    pink, purple = np.array([235, 160, 200]), np.array([80, 40, 130])
    blotches = [Image.fromarray(rng.random((height // 6 + 1, width // 6 + 1), np.float32)) for _ in range(n)]
    blue = np.stack([np.asarray(image.resize((width, height), Image.Resampling.BILINEAR)) for image in blotches])
    colours = pink + (purple - pink) * (blue * rng.uniform(0.3, 1, (n, 1, 1)))[..., None]
    return torch.from_numpy(rng.normal(colours, 6).clip(0, 255).astype(np.uint8))


def difference(original: Sequence[Tensor], converted: Sequence[Tensor]) -> float:
    """Return the largest difference between two models' outputs, and refuse one above `TOLERANCE`.

    It is relative to the output's largest absolute value, where that is above 1.
    """
    if [part.shape for part in original] != [part.shape for part in converted]:
        raise CheckFailed("The converted model gives results of another shape than the original.")
    gaps = [(a - b).abs().max() / a.abs().max().clamp(min=1) for a, b in zip(original, converted, strict=True)]
    largest = torch.stack(gaps).max().item()
    if not largest <= TOLERANCE:
        raise CheckFailed(
            f"The converted model differs from the original by {largest:.2g}, and {TOLERANCE:g} is allowed."
        )
    return largest


def choose_engine(engine: str, device: str) -> tuple[str, torch.device]:
    """Return the engine and the device to use. The engine stays `auto` only where ONNX Runtime is worth a try."""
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
    """Convert the network to ONNX Runtime, or return None if PyTorch is to run it.

    It is traced on the first of `trials`, and checked on the second.
    """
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
