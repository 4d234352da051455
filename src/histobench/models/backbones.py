"""Build a network from any source, with its weights, its expected input and, where needed, a pooling and a head."""

import importlib
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub.errors import GatedRepoError
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from histobench.errors import HistobenchError, InputError, RunFailed, listing
from histobench.models.devices import is_out_of_memory
from histobench.models.sources import (
    CIGA_URL,
    OWN_WEIGHTS,
    Source,
    check_sources,
    is_weights_file,
    model_source,
    timm_tag,
    weights_file,
)
from histobench.models.weights import load_encoder, read_state
from histobench.progress import log

_PLAIN = {
    "img_size": 224,
    "crop_pct": 1.0,
    "interpolation": "bilinear",
    "mean": IMAGENET_DEFAULT_MEAN,
    "std": IMAGENET_DEFAULT_STD,
}
_CIGA = _PLAIN | {"crop_pct": 0.875, "mean": (0.5, 0.5, 0.5), "std": (0.5, 0.5, 0.5)}
_HEADS = ("fc.", "head.", "classifier.")
_PIL_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}
_imported_beside: set[str] = set()
_model_folders: set[str] = set()


@dataclass
class Backbone:
    """A built network with its source and the input that it expects.

    `head` names the modules that depend on the classes. In `weights`, a timm model's `imagenet` is replaced by its tag.
    """

    module: Any
    source: Source
    weights: str
    preprocessing: dict[str, Any]
    head: tuple[str, ...] = ()


def build_backbone(model: str, weights: str, *, n_classes: int, arguments: dict[str, Any]) -> Backbone:
    """Build a network and load its weights.

    With `n_classes` 0, a timm model has no head. A model from transformers never has one.
    """
    check_sources(model, weights)
    source = model_source(model)
    from_file = is_weights_file(weights)
    pretrained = weights != "none" and not from_file
    arguments = (source.preset.arguments if source.preset else {}) | arguments
    with _explained(model):
        if source.kind == "custom":
            backbone = _custom(source, weights, n_classes, arguments)
        elif source.kind == "transformers":
            backbone = _transformers(source, weights, pretrained, arguments)
        else:
            backbone = _timm(source, weights, pretrained, n_classes, arguments)
    if source.preset:
        backbone.preprocessing = _PLAIN | source.preset.preprocessing
        if pretrained and not source.preset.tested:
            log.warning(f"The preset for {model} has not been tested against the real weights.")
    if from_file:
        head = tuple(f"{name}." for name in backbone.head) or _HEADS
        with weights_file(weights) as file:
            state = read_state(file)
        if source.kind == "transformers" and not set(backbone.module.state_dict()) <= set(state):
            state = _under_current_names(backbone.module, state, head, arguments)
        load_encoder(backbone.module, state, head=head, source=weights)
        if weights == "ssl-ciga" or Path(weights).name == Path(CIGA_URL).name:
            backbone.preprocessing = _CIGA
    return backbone


def _without_the_hub(source: Source) -> dict[str, Any]:
    """Return the architecture that a preset describes, to build it without the Hugging Face Hub.

    It is empty if the name asks for a revision, whose architecture may differ.
    """
    return dict(source.preset.architecture) if source.preset and "@" not in source.name else {}


def _timm(source: Source, weights: str, pretrained: bool, n_classes: int, arguments: dict[str, Any]) -> Backbone:
    name = source.name
    if source.kind == "timm":
        tag = timm_tag(name, weights)
        name = name.partition(".")[0] + (f".{tag}" if tag else "")
        weights = tag if pretrained else weights
    elif not pretrained and (architecture := _without_the_hub(source)):
        arguments = architecture | arguments
        name = arguments.pop("name")
    if arguments.pop("swiglu", source.preset and source.preset.swiglu):
        arguments |= {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": nn.SiLU}
    module = timm.create_model(name, pretrained=pretrained, num_classes=n_classes, **arguments)
    config: Any = module.pretrained_cfg
    preprocessing = {key: config.get(key, plain) for key, plain in _PLAIN.items()}
    preprocessing["img_size"] = config["input_size"][-1]
    head = config.get("classifier") or ()
    return Backbone(module, source, weights, preprocessing, (head,) if isinstance(head, str) else tuple(head))


def _transformers(source: Source, weights: str, pretrained: bool, arguments: dict[str, Any]) -> Backbone:
    import transformers

    transformers.logging.disable_progress_bar()
    if pretrained:
        module, loaded = transformers.AutoModel.from_pretrained(
            source.name, trust_remote_code=False, output_loading_info=True, **arguments
        )
        if missing := sorted(name for name in loaded["missing_keys"] if not name.startswith("pooler.")):
            raise InputError(f"The weights of {source.name} do not fit the model: {listing(missing, 3)} missing.")
    else:
        beside = Path(weights).expanduser().parent  # as the hub's files lie, once downloaded
        if architecture := _without_the_hub(source):
            config = transformers.AutoConfig.for_model(**architecture)
        else:
            is_beside = source.preset and is_weights_file(weights) and (beside / "config.json").is_file()
            config = transformers.AutoConfig.from_pretrained(
                beside if is_beside else source.name, trust_remote_code=False
            )
        module = transformers.AutoModel.from_config(config, trust_remote_code=False, **arguments)
    if getattr(module, "pooler", None) is not None and list(module.pooler.parameters()):
        module.pooler = None  # unused here, and often random
    if source.preset:
        return Backbone(module.float(), source, weights, _PLAIN)
    stored = transformers.ImageProcessingMixin.get_image_processor_dict(source.name)[0]
    resized = _side(stored.get("size", 224))
    cropped = _side(stored["crop_size"]) if stored.get("do_center_crop") else resized
    normalised = stored.get("do_normalize", True)
    preprocessing = {
        "img_size": cropped,
        "crop_pct": stored.get("crop_pct", cropped / resized),
        "interpolation": _PIL_FILTERS.get(stored.get("resample", 2), "bilinear"),
        "mean": stored["image_mean"] if normalised else (0, 0, 0),
        "std": stored["image_std"] if normalised else (1, 1, 1),
    }
    return Backbone(module.float(), source, weights, preprocessing)


def _under_current_names(
    module: Any, state: dict[str, Any], head: tuple[str, ...], arguments: dict[str, Any]
) -> dict[str, Any]:
    """Rename a weights file's tensors as transformers does when it loads the hub's files.

    If any tensor does not fit the model, `state` is returned unchanged.
    """
    import transformers

    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # a misfit gets a message of our own
    try:
        options = {"config": module.config, "output_loading_info": True, "ignore_mismatched_sizes": True}
        loaded, report = type(module).from_pretrained(None, state_dict=dict(state), **options | arguments)
    finally:
        transformers.logging.set_verbosity(verbosity)
    unplaced = [
        name
        for name in (*report["missing_keys"], *report["unexpected_keys"])
        if not name.startswith((*head, "pooler."))
    ]
    if unplaced or report["mismatched_keys"]:
        return state
    return {name: tensor for name, tensor in loaded.state_dict().items() if not name.startswith("pooler.")}


def _side(size: int | dict[str, int]) -> int:
    return size if isinstance(size, int) else size.get("shortest_edge") or size["height"]


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Let a model's file import the files beside it, which are read anew for each model that is built.

    Python would otherwise reuse an earlier version of such a file, or one of the same name beside another model.
    """
    for name in _imported_beside:
        sys.modules.pop(name, None)
    _imported_beside.clear()
    sys.path[:] = [entry for entry in sys.path if entry not in _model_folders]
    if str(folder) not in sys.path:
        _model_folders.add(str(folder))
        sys.path.append(str(folder))
    importlib.invalidate_caches()
    known, writes = set(sys.modules), sys.dont_write_bytecode
    sys.dont_write_bytecode = True  # bytecode misses an edit of the same length within the same second
    try:
        yield
    finally:
        sys.dont_write_bytecode = writes
        for name in set(sys.modules) - known:
            top = name.partition(".")[0]
            spec = getattr(sys.modules.get(top), "__spec__", None)
            found = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
            if {str(folder / f"{top}.py"), str(folder / top)} & set(found):
                _imported_beside.add(name)


def _custom(source: Source, weights: str, n_classes: int, arguments: dict[str, Any]) -> Backbone:
    where, _, function = source.name.rpartition(":")
    if source.local:
        spec: Any = importlib.util.spec_from_file_location(f"histobench_model_{source.local.stem}", source.local)
        code = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        with _importing_from(source.local.parent.resolve()):
            spec.loader.exec_module(code)
            module = getattr(code, function)(num_classes=n_classes, **arguments)
    else:
        module = getattr(importlib.import_module(where), function)(num_classes=n_classes, **arguments)
    if not isinstance(module, nn.Module):
        raise InputError(f"{source.name} must return a torch.nn.Module, not {type(module).__name__}.")
    if weights in OWN_WEIGHTS:
        log.info(f"{source.name} starts with the weights that it gives itself.")
        weights = "pretrained"
    last_linear = [name for name, layer in module.named_modules() if isinstance(layer, nn.Linear)][-1:]
    own = getattr(module, "preprocessing", {})
    return Backbone(module, source, weights, _PLAIN | own, tuple(last_linear))


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


@contextmanager
def _explained(model: str) -> Iterator[None]:
    """Turn the many ways in which libraries and users' code fail to build a model into one clear message."""
    try:
        yield
    except Exception as error:
        if isinstance(error, HistobenchError) or is_out_of_memory(error):
            raise
        causes = list(_causes(error))
        repository = model_source(model).name.removeprefix("hf-hub:")
        if any(isinstance(cause, GatedRepoError) for cause in causes):
            raise InputError(
                f"{repository} is gated. Accept its licence at https://huggingface.co/{repository}, wait for "
                "access, then run `hf auth login` or set HF_TOKEN."
            ) from error
        detail = f"{type(error).__name__}: {str(error).strip().splitlines()[0] if str(error) else ''}"
        if any(type(cause).__module__.startswith("huggingface_hub") for cause in causes):
            raise RunFailed(
                f"{model} could not be downloaded ({detail}). Check its name and the network, or give a local "
                "model folder, or a weights file. That of a transformers model needs its config.json beside it."
            ) from error
        raise InputError(f"The model {model} could not be built ({detail}).") from error


def pool(features: Tensor, pooling: str, prefix_tokens: int) -> Tensor:
    """Pool features into one embedding for each image.

    They are (batch, tokens, channels) or (batch, channels, height, width).
    """
    if features.ndim == 4:
        features, prefix_tokens = features.flatten(2).transpose(1, 2), 0
    if "cls" in pooling and not prefix_tokens:
        raise InputError(f"This model has no class token, so pooling cannot be {pooling}. Use auto or mean.")
    parts = {"cls": features[:, 0], "mean": features[:, prefix_tokens:].mean(dim=1)}
    return torch.cat([parts[name] for name in pooling.split("+")], dim=1)


class TimmEncoder(nn.Module):
    """A timm model that gives one embedding for each image."""

    def __init__(self, backbone: Any, pooling: str) -> None:
        super().__init__()
        self.backbone, self.pooling = backbone, pooling

    def forward(self, images: Tensor) -> Tensor:
        features = self.backbone.forward_features(images)
        prefix_tokens = getattr(self.backbone, "num_prefix_tokens", 0)
        pooling = self.pooling
        if pooling == "auto":
            embedding = self.backbone.forward_head(features, pre_logits=True)
            if embedding.ndim == 2:
                return embedding
            pooling = "cls" if prefix_tokens else "mean"
        if features.ndim == 4 and getattr(self.backbone, "output_fmt", None) == "NHWC":
            features = features.permute(0, 3, 1, 2)
        return pool(features, pooling, prefix_tokens)


class TransformersEncoder(nn.Module):
    """A transformers model that gives one embedding for each image."""

    def __init__(self, backbone: Any, pooling: str) -> None:
        super().__init__()
        self.backbone, self.pooling = backbone, pooling
        has_class_token = any(name.endswith("cls_token") for name, _ in backbone.named_parameters())
        self.prefix_tokens = has_class_token * (1 + getattr(backbone.config, "num_register_tokens", 0))
        if pooling == "auto":
            self.pooling = "cls" if has_class_token else "mean"

    def forward(self, images: Tensor) -> Tensor:
        return pool(self.backbone(pixel_values=images).last_hidden_state, self.pooling, self.prefix_tokens)


class WithHead(nn.Module):
    """An encoder and a linear head. The encoder's width is measured with a forward pass, not assumed."""

    def __init__(self, encoder: nn.Module, width: int, n_classes: int, drop: float = 0.0) -> None:
        super().__init__()
        self.encoder, self.drop, self.head = encoder, nn.Dropout(drop), nn.Linear(width, n_classes)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.drop(self.encoder(images)))
