"""Weights from a file or URL. Nothing but tensors and plain values is ever unpickled."""

import argparse
import json
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from histobench.errors import InputError, counted, listing
from histobench.files.atomic import replacing

_STATE_KEYS = ("state_dict", "model_state_dict", "model")
_PREFIXES = (
    "",
    "module.",
    "model.",
    "model.resnet.",
    "backbone.",
    "encoder.",
    "module.backbone.",
    "_orig_mod.",
)


def read_state(path: Path) -> dict[str, Tensor]:
    """The tensors of a safetensors file, or of a PyTorch checkpoint in one of the usual layouts."""
    if not path.is_file():
        raise InputError(f"There is no weights file {path}.")
    content: Any
    try:
        if path.suffix.lower() == ".safetensors":
            content = safetensors.torch.load_file(path)
        else:
            with torch.serialization.safe_globals([argparse.Namespace]):  # timm stores its options as one
                content = torch.load(path, map_location="cpu", weights_only=True)
    except (
        UnpicklingError,
        RuntimeError,
        EOFError,
        OSError,
        LookupError,
        safetensors.SafetensorError,
    ) as error:
        raise InputError(
            f"{path} is damaged, or holds objects other than tensors, which are not loaded because they could "
            "run code. Save the model's state_dict() alone, preferably as safetensors."
        ) from error
    if isinstance(content, dict):
        content = next((content[key] for key in _STATE_KEYS if isinstance(content.get(key), dict)), content)
        if tensors := {str(name): value for name, value in content.items() if isinstance(value, Tensor)}:
            return tensors
    raise InputError(f"{path} holds no named tensors.")


def load_encoder(model: nn.Module, state: dict[str, Tensor], *, head: tuple[str, ...], source: str) -> None:
    """Load everything but the head, which starts anew. Any other mismatch is an error."""
    wanted = {name: value for name, value in model.state_dict().items() if not name.startswith(head)}
    prefix = max(_PREFIXES, key=lambda prefix: sum(prefix + name in state for name in wanted))
    given = {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}
    given = {name: value for name, value in given.items() if not name.startswith(head)}
    problems = {
        "missing": [name for name in wanted if name not in given and not name.endswith("num_batches_tracked")],
        "unknown to the model": [name for name in given if name not in wanted],
        "of another shape": [name for name in wanted if name in given and given[name].shape != wanted[name].shape],
    }
    if any(problems.values()):
        found = [
            f"{counted(len(names), 'tensor')} {kind} ({listing(names, 3)})" for kind, names in problems.items() if names
        ]
        raise InputError(f"The weights {source} do not fit the model: {'; '.join(found)}.")
    model.load_state_dict(given, strict=False)


def save_with_facts(path: Path, state: dict[str, Tensor], facts: dict[str, Any]) -> None:
    tensors = {name: tensor.cpu().clone(memory_format=torch.contiguous_format) for name, tensor in state.items()}
    with replacing(path) as scratch:
        scratch.write_bytes(safetensors.torch.save(tensors, {"histobench": json.dumps(facts)}))


def read_with_facts(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            facts = json.loads(file.metadata()["histobench"])
        return safetensors.torch.load_file(path), facts
    except (OSError, safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is missing, damaged or not histobench's.") from error


def load_exactly(model: nn.Module, state: dict[str, Tensor], source: Path) -> None:
    try:
        model.load_state_dict(state)
    except RuntimeError as error:
        raise InputError(f"{source} does not fit the model: {' '.join(str(error).split())[:300]}") from error
