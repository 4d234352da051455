"""Is this histopathology model really better, and can the labels that say so be trusted?

The public names are listed in `__init__.pyi`, where type checkers find them. Each is imported on first use, so that
scoring and label work never load PyTorch.
"""

import ast
import os
from importlib import import_module
from pathlib import Path
from typing import Any

from histobench._version import __version__

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# PyTorch's threads would spin for milliseconds while they wait for one that another program has pushed off its core.
# Now they spin only about as long as it takes to go from one layer to the next. OpenMP reads this when it is loaded.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")
    os.environ.setdefault("KMP_BLOCKTIME", "0")  # Intel's and LLVM's, on Windows and macOS

_PUBLIC = {
    alias.name: line.module.removeprefix("histobench.")
    for line in ast.parse(Path(__file__).with_suffix(".pyi").read_bytes()).body
    for alias in line.names
    if not alias.name.startswith("_")
}

__all__ = ["__version__"]
__all__ += _PUBLIC


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'histobench' has no attribute {name!r}")
    found = getattr(import_module(f"histobench.{_PUBLIC[name]}"), name)
    if not isinstance(found, type):
        from histobench.python_calls import with_argument_names

        found = with_argument_names(found)
        found.__module__ = __name__  # where pickle looks for it, as when it is sent to another process
    globals()[name] = found
    return found


def __dir__() -> list[str]:
    return sorted(__all__)
