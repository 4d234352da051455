"""Is this histopathology model really better, and can the labels that say so be trusted?

The public names are imported on first use, so that scoring and label work never load PyTorch.
"""

import os
from importlib import import_module
from typing import Any

from histobench._version import __version__

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

_PUBLIC = {
    "CheckFailed": "errors",
    "Estimate": "stats.bootstrap",
    "HistobenchError": "errors",
    "InputError": "errors",
    "RunFailed": "errors",
}

__all__ = ["__version__"]
__all__ += _PUBLIC


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'histobench' has no attribute {name!r}")
    return getattr(import_module(f"histobench.{_PUBLIC[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
