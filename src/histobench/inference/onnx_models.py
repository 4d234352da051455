"""Convert a network to ONNX, and run the result. This needs the extra `onnx`."""

import importlib.util
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor, nn

from histobench.errors import InputError, RunFailed

OPSET = 17
INPUT = "pixels"
Axes = Mapping[str, Mapping[int, str]]
"""The input and then each output by name, with the axes that may have any length."""


def has_onnx() -> bool:
    return all(importlib.util.find_spec(name) for name in ("onnx", "onnxruntime"))


def require_onnx() -> None:
    if not has_onnx():
        raise InputError("ONNX needs the extra onnx: run `pip install '.[onnx]'` in histobench's folder.")


@contextmanager
def tracing(into: str) -> Iterator[None]:
    """Silence a tracer's warnings, and turn its failure into a message.

    The warnings are only guesses: a trace is checked by running it on other inputs.
    """
    try:
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            yield
    except (OSError, MemoryError):
        raise
    except Exception as error:  # a model that cannot be traced objects in its own way
        raise RunFailed(f"This model cannot be converted to {into}: {' '.join(str(error).split())[:300]}") from error


def write_onnx(path: Path, network: nn.Module, example: Tensor, axes: Axes) -> None:
    """Write the network as an ONNX file.

    It is traced, which takes a second where `torch.export` takes many. Weights over 2 GB go into files beside it.
    """
    with tracing("ONNX"):
        torch.onnx.export(
            network.eval(),
            (example,),
            str(path),
            input_names=[INPUT],
            output_names=list(axes)[1:],
            dynamic_axes=axes,
            opset_version=OPSET,
            dynamo=False,
        )


class OnnxNetwork:
    """ONNX Runtime on the CPU, with as many threads as PyTorch has, counting the `callers` that run it at once."""

    def __init__(self, path: Path, callers: int = 1) -> None:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = max(1, torch.get_num_threads() - callers + 1)
        options.enable_mem_pattern = False  # it would set memory aside anew for each size of input
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # leave the core to read images
        with tracing("ONNX"):
            self._session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    def __call__(self, pixels: Tensor) -> Sequence[Tensor]:
        return [torch.from_numpy(part) for part in self._session.run(None, {INPUT: pixels.contiguous().numpy()})]

    def release_memory(self, small: Tensor) -> None:
        """Free ONNX Runtime's spare memory by running it on a small input.

        It keeps what its largest input needed, and hands that back only at the end of a run.
        """
        import onnxruntime

        options = onnxruntime.RunOptions()
        options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
        self._session.run(None, {INPUT: small.numpy()}, options)
