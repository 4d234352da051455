"""What the `model` and `weights` settings name, presets included, and whether it exists. Imports no PyTorch."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from histobench.errors import InputError, listing, suggestion
from histobench.files.cache import Entry
from histobench.files.documents import parse_yaml, read_json
from histobench.files.download import download

CIGA_URL = (
    "https://github.com/ozanciga/self-supervised-histopathology/releases/download/nativetenpercent/"
    "pytorchnative_tenpercent_resnet18.ckpt"
)
# As another user of these weights published it. Their makers give none.
_SHA256 = {CIGA_URL: "ae652d1a586c1be11b8ed7f4033094a98ac9c620e43a28998c6c86d248e750ab"}
OWN_WEIGHTS = ("imagenet", "pretrained")
_WEIGHT_SUFFIXES = (".safetensors", ".pt", ".pth", ".tar", ".ckpt", ".bin")


@dataclass(frozen=True)
class Preset:
    """A model that is known by a short name, with how to build it and prepare its input.

    `preprocessing` lists what differs from 224 px, no crop, bilinear resizing and ImageNet's normalisation.

    `architecture` builds the model without the hub, where its weights come from a file: a timm name under `name`, or a
    `model_type` of transformers, with what the hub's configuration would add.
    """

    source: str
    pooling: str
    arguments: dict[str, Any] = field(default_factory=dict)
    architecture: dict[str, Any] = field(default_factory=dict)
    preprocessing: dict[str, Any] = field(default_factory=dict)
    swiglu: bool = False
    pretrained_on_tcga: bool = False
    tested: bool = False


@cache
def presets() -> dict[str, Preset]:
    text = (files("histobench.models") / "presets.yaml").read_text(encoding="utf-8")
    return {name: Preset(**values) for name, values in parse_yaml(text, source="presets.yaml").items()}


def find_preset(model: str) -> Preset | None:
    """Find a preset by its name or its source, since a model asked for by its hub id needs the same arguments."""
    wanted = model.lower().replace("hf_hub:", "hf-hub:").partition("@")[0]
    return next((p for name, p in presets().items() if wanted in (name, p.source.lower())), None)


@dataclass(frozen=True)
class Source:
    """Where a model comes from.

    The `kind` is `timm` for a name in timm's registry, `stored` for a timm model on the hub or in a folder,
    `transformers` for a model of that library, and `custom` for a user's own function.
    """

    kind: Literal["timm", "stored", "transformers", "custom"]
    name: str
    preset: Preset | None = None
    local: Path | None = None


def model_source(model: str) -> Source:
    preset = find_preset(model)
    name = preset.source if preset and ":" not in model else model
    prefix, _, rest = name.partition(":")
    if prefix in ("hf-hub", "hf_hub"):
        return Source("stored", f"hf-hub:{rest}", preset)
    folder = Path(rest if prefix in ("local-dir", "transformers") else name).expanduser()
    if (folder / "config.json").is_file():
        config = read_json(folder / "config.json")
        if isinstance(config, dict) and "architecture" in config:
            return Source("stored", f"local-dir:{folder.resolve()}", local=folder)
        return Source("transformers", str(folder.resolve()), local=folder)
    if prefix == "transformers":
        return Source("transformers", rest, preset)
    if prefix == "local-dir":
        raise InputError(f"{rest} is not a model folder: it has no config.json.")
    where, colon, _ = name.rpartition(":")
    if colon:
        return Source("custom", name, local=Path(where).expanduser() if where.endswith(".py") else None)
    return Source("timm", name)


def is_weights_file(weights: str) -> bool:
    """Whether `weights` is a file, a URL or `ssl-ciga`, and not `none`, the model's own weights or a timm tag."""
    return weights == "ssl-ciga" or bool(re.search(r"[/\\]", weights)) or weights.lower().endswith(_WEIGHT_SUFFIXES)


def _url(weights: str) -> str | None:
    if weights == "ssl-ciga":
        return CIGA_URL
    return weights if weights.startswith(("http://", "https://")) else None


@contextmanager
def weights_file(weights: str) -> Iterator[Path]:
    """Yield the local file, downloaded first if need be. A download that cannot be read is not kept."""
    if (url := _url(weights)) is None:
        yield Path(weights).expanduser()
        return
    parts = urlsplit(url)
    source = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"  # with no password or token
    entry = Entry("weights", hashlib.sha256(url.encode()).hexdigest(), source)
    file = entry.folder / f"weights{Path(parts.path).suffix}"
    with entry.locked():
        if not entry.has(file) or url in _SHA256:
            entry.seal(download(url, file, sha256=_SHA256.get(url)))
        try:
            yield file
        except InputError as error:
            file.unlink()
            reason = str(error).replace(str(file), source)
            raise InputError(f"{reason} The download was discarded, so the same command fetches it again.") from error


def local_inputs(model: str, weights: str) -> dict[str, list[Path]]:
    """The user's own files that a model is made from."""
    inputs = {}
    if local := model_source(model).local:
        inputs["model"] = sorted(p for p in local.iterdir() if p.is_file()) if local.is_dir() else [local]
    if is_weights_file(weights) and not _url(weights):
        inputs["weights"] = [Path(weights).expanduser()]
    return inputs


def check_sources(model: str, weights: str) -> None:
    """Refuse a model or weights that cannot be found or do not go together, without downloading anything."""
    source = model_source(model)
    for kind, paths in local_inputs(model, weights).items():
        if not paths[0].is_file():
            raise InputError(f"There is no {kind} file {paths[0]}.")
    if source.kind == "transformers" and not find_spec("transformers"):
        raise InputError(f"{model} needs the transformers extra: pip install '.[transformers]' in the clone.")
    if weights == "ssl-ciga" and source.name.partition(".")[0] != "resnet18":
        raise InputError(f"The ssl-ciga weights are for resnet18, not {model}.")
    if source.kind == "timm":
        timm_tag(model, weights)
    elif weights not in ("none", *OWN_WEIGHTS) and not is_weights_file(weights):
        raise InputError(f"The weights of {model} are pretrained, none, a file or a URL, not {weights}.")


def timm_tag(model: str, weights: str) -> str:
    """Return the timm tag of the model's preprocessing and, unless others were asked for, its weights.

    It may be empty.
    """
    import timm

    architecture, _, tag = model.partition(".")
    if not timm.is_model(architecture):
        hint = suggestion(architecture.lower(), [*timm.list_models(), *presets()])
        raise InputError(
            f"There is no model {architecture}.{hint} Give a timm name, a preset, hf-hub:ID, transformers:ID, "
            "a model folder, or FILE.py:FUNCTION."
        )
    needs_tag = weights != "none" and not is_weights_file(weights)
    if needs_tag and weights not in OWN_WEIGHTS:
        asked = weights.removeprefix(f"{architecture}.")
        if tag not in ("", asked):
            raise InputError(f"The model {model} and the weights {weights} name different tags.")
        tag = asked
    tags = [name.partition(".")[2] for name in timm.list_pretrained(f"{architecture}.*")]
    default = timm.get_pretrained_cfg(architecture)
    tag = tag or (default.tag if default and default.tag in tags else "")
    if (tag or needs_tag) and tag not in tags:
        others = listing(["none", "a file or URL", *tags], 30)
        raise InputError(f"{architecture} has no weights {tag or weights}. Choose from: {others}.")
    return tag
