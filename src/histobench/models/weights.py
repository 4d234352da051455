"""Weights from a file or URL. Nothing but tensors and plain values is ever unpickled."""

import argparse
import hashlib
import json
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from histobench.errors import InputError, counted, listing
from histobench.files.atomic import replacing
from histobench.files.documents import Record
from histobench.models.devices import is_out_of_memory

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


@contextmanager
def _refusing(message: str) -> Iterator[None]:
    """Turn a failure to read weights into an error with this message.

    What a damaged file makes PyTorch raise, or warn of, depends on where the damage is.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise InputError(message) from error


def _unpickled(path: Path) -> Any:
    if zipfile.is_zipfile(path):  # PyTorch writes checksums, unless told not to, and never compares them
        with zipfile.ZipFile(path) as archive:
            if all(member.CRC or not member.file_size for member in archive.infolist()) and archive.testzip():
                raise zipfile.BadZipFile
    with torch.serialization.safe_globals([argparse.Namespace]):  # timm stores its options as one
        return torch.load(path, map_location="cpu", weights_only=True)


@contextmanager
def stored_checkpoint(path: Path) -> Iterator[Any]:
    """Yield what a run's checkpoint holds. Any failure to read or apply it gives the same message."""
    with _refusing(f"{path} is damaged, or not this model's. Delete it to train from the start."):
        yield _unpickled(path)


def read_state(path: Path) -> dict[str, Tensor]:
    """The tensors of a safetensors file, or of a PyTorch checkpoint in one of the usual layouts."""
    if not path.is_file():
        raise InputError(f"There is no weights file {path}.")
    with _refusing(
        f"{path} is damaged, or holds objects other than tensors, which are not loaded because they could "
        "run code. Save the model's state_dict() alone, preferably as safetensors."
    ):
        content = safetensors.torch.load_file(path) if path.suffix.lower() == ".safetensors" else _unpickled(path)
    if isinstance(content, dict):
        state: Any = next((content[key] for key in _STATE_KEYS if isinstance(content.get(key), dict)), content)
        if tensors := {str(name): value for name, value in state.items() if isinstance(value, Tensor)}:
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
    with _refusing(f"The weights {source} hold tensors that are not plain arrays of numbers."):
        model.load_state_dict(given, strict=False)


def digest_weights(module: nn.Module) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(module.state_dict().items()):
        digest.update(f"{name} {tuple(tensor.shape)}".encode())
        digest.update(tensor.cpu().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def save_with_facts(path: Path, state: dict[str, Tensor], facts: dict[str, Any]) -> None:
    """Write tensors to a safetensors file, with `facts` as JSON in its metadata."""
    tensors = {name: tensor.cpu().clone(memory_format=torch.contiguous_format) for name, tensor in state.items()}
    with replacing(path) as scratch:
        scratch.write_bytes(safetensors.torch.save(tensors, {"histobench": json.dumps(facts)}))


def read_with_facts(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the tensors and the facts that `save_with_facts` wrote."""
    with _refusing(f"{path} is missing, damaged or not histobench's."):
        with safetensors.safe_open(path, "pt") as file:
            facts = Record(json.loads(file.metadata()["histobench"]), path)
        if "members" not in facts:  # an average holds only the names of other files
            facts.update({key: dict(facts[key]) for key in ("config", "preprocessing")})
        return safetensors.torch.load_file(path), facts


def load_exactly(model: nn.Module, state: dict[str, Tensor], source: Path) -> None:
    """Load weights into a model, and refuse any tensor that is missing, extra or of another shape."""
    try:
        model.load_state_dict(state)
    except RuntimeError as error:
        raise InputError(f"{source} does not fit the model: {' '.join(str(error).split())[:300]}") from error
