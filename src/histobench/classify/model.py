"""A classifier: a network with its classes and its preprocessing."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import nn

from histobench.classify.config import ClassifierConfig, FinetuneConfig, ProbeConfig
from histobench.classify.data import PatchScale
from histobench.errors import HistobenchError, InputError
from histobench.files.documents import plain
from histobench.models.backbones import Backbone, TimmEncoder, TransformersEncoder, WithHead, build_backbone
from histobench.models.devices import is_out_of_memory, suits_channels_last
from histobench.models.preprocessing import Preprocessing
from histobench.models.small_maps import speed_up_small_maps
from histobench.models.sources import model_source
from histobench.models.trial import describe_untrained, trial_output
from histobench.progress import log
from histobench.stats.operating_point import OperatingPoint

NATIVE_SIZES_PX = (32, 512)
NEVER = -1e4  # a probe's logit for a class that training does not have


@dataclass
class Classifier:
    """A patch classifier: the network with its classes, preprocessing and settings.

    `config` has the model's own values in place of `auto`. `head` names the modules that score classes. After loading,
    `output` holds the `trial_output` of a model that the user's files define, and `notes` say what could not be
    checked, and `operating_point` is the run's.
    """

    module: Any
    head: tuple[str, ...]
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    config: ClassifierConfig
    scale: PatchScale = field(default_factory=PatchScale)
    output: list[float] | None = None
    notes: list[str] = field(default_factory=list)
    operating_point: OperatingPoint | None = None

    def trial_output(self) -> list[float] | None:
        """Return what the model computes on fixed synthetic images, by which a changed model is noticed.

        For a probe this is the embedding, because the head would enlarge rounding errors.
        """
        probed = isinstance(self.config, ProbeConfig)
        return trial_output(self.module.encoder if probed else self.module, self.preprocessing)

    def head_parameters(self) -> list[nn.Parameter]:
        return [parameter for name in self.head for parameter in self.module.get_submodule(name).parameters()]

    def as_input(self, images: torch.Tensor) -> torch.Tensor:
        return self.preprocessing.normalise(images).contiguous(memory_format=self.layout)

    @property
    def layout(self) -> torch.memory_format:
        return torch.channels_last if self._channels_last else torch.contiguous_format

    @cached_property
    def _channels_last(self) -> bool:
        """Whether to use the channels-last layout.

        Never for a user's own model, whose `view` calls may depend on the usual layout.
        """
        return self.config.channels_last and model_source(self.config.model).kind != "custom"

    def move_to(self, device: torch.device) -> None:
        self.module.to(device)
        self._channels_last &= suits_channels_last(device)
        if self._channels_last:
            self.module.to(memory_format=torch.channels_last)
            speed_up_small_maps(self.module)


class Calibrated(nn.Module):
    """A network whose logits give calibrated probabilities."""

    def __init__(self, network: nn.Module, point: OperatingPoint) -> None:
        super().__init__()
        self.network, self.slope = network, point.slope
        self.offsets = nn.Parameter(torch.tensor(point.offsets, dtype=torch.float32), requires_grad=False)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.slope * self.network(images) + self.offsets


class Average(nn.Module):
    """Several networks as one, which gives the mean of their logits. `head` names each one's, as in `Classifier`."""

    def __init__(self, members: Iterable[nn.Module], head: tuple[str, ...]) -> None:
        super().__init__()
        self.members, self.head = nn.ModuleList(members), head

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return torch.stack([member(images) for member in self.members]).mean(dim=0)


def build_classifier(config: ClassifierConfig, classes: tuple[str, ...], native_px: int | None = None) -> Classifier:
    """Build a classifier for these classes. `native_px` is the side of the patches, for `img_size: native`."""
    tuning = config if isinstance(config, FinetuneConfig) else None
    kind = model_source(config.model).kind
    own_head = tuning is not None and (kind == "custom" or (kind == "timm" and config.pooling == "auto"))
    arguments: dict[str, Any] = dict(config.model_args)
    if tuning and kind in ("timm", "stored"):
        rates = {"drop_rate": tuning.drop if own_head else 0, "drop_path_rate": tuning.drop_path}
        arguments |= {name: rate for name, rate in rates.items() if rate}
    elif tuning and (tuning.drop_path or (own_head and tuning.drop)):
        log.warning(f"Only timm models take drop and drop_path inside: {config.model} keeps its own.")
    n_outputs = len(classes) if own_head or kind == "custom" else 0
    backbone = build_backbone(config.model, config.weights, n_classes=n_outputs, arguments=arguments)
    module = backbone.module if own_head else _encoder(backbone, config.pooling)
    size_px, width = _fit_size(backbone, module, config, native_px)
    if not own_head:
        module = WithHead(module, width, len(classes), tuning.drop if tuning else 0)
    elif width != len(classes):
        raise InputError(f"{config.model} gives {width} scores per patch, but there are {len(classes)} classes.")
    # At their own size, patches are seen whole, so that every model is compared on the same tissue.
    automatic = backbone.preprocessing | ({"crop_pct": 1.0} if config.img_size == "native" else {})
    own = {key: value for key, value in automatic.items() if getattr(config, key, None) == "auto"}
    resolved: Any = config.checked(config.model_dump() | own | {"img_size": size_px, "weights": backbone.weights})
    preprocessing = Preprocessing(
        size_px=size_px,
        views=config.test_views,
        **{key: getattr(resolved, key) for key in ("crop_pct", "crop_mode", "interpolation", "mean", "std")},
    )
    return Classifier(module, backbone.head if own_head else ("head",), classes, preprocessing, resolved)


def describe_own_model(config: ClassifierConfig, n_classes: int, native_px: int) -> dict[str, Any] | None:
    """What a run records of a model that the user's code builds, and None for any other."""
    if model_source(config.model).kind != "custom":
        return None

    def build() -> tuple[nn.Module, Preprocessing]:
        built = build_classifier(config, tuple(map(str, range(n_classes))), native_px)
        return built.module, built.preprocessing

    was_silent, log.disabled = log.disabled, True  # the model that is trained gives the same notes
    try:
        found = describe_untrained(build, trained=isinstance(config, FinetuneConfig))
    finally:
        log.disabled = was_silent
    return plain({"classes": n_classes, "native_px": native_px} | found)


def _encoder(backbone: Backbone, pooling: str) -> nn.Module:
    source = backbone.source
    if pooling == "auto" and source.preset:
        pooling = source.preset.pooling
    if source.kind != "custom":
        return (TransformersEncoder if source.kind == "transformers" else TimmEncoder)(backbone.module, pooling)
    if pooling != "auto" or not backbone.head:
        raise InputError(f"The embedding of {source.name} is the input of its last nn.Linear, with pooling auto.")
    backbone.module.set_submodule(backbone.head[0], nn.Identity())
    return backbone.module


def _stride(network: Any) -> int:
    """Return what the input's side must be a multiple of.

    A transformer silently drops the pixels beyond its last whole patch.
    """
    if hasattr(getattr(network, "patch_embed", None), "feat_ratio"):
        return int(network.patch_embed.feat_ratio())
    patch_size = getattr(getattr(network, "config", None), "patch_size", 1)
    return patch_size if isinstance(patch_size, int) else 1


def _fit_size(
    backbone: Backbone, module: nn.Module, config: ClassifierConfig, native_px: int | None
) -> tuple[int, int]:
    """Choose the input size, and return it with the width of the output."""
    own_px, stride = backbone.preprocessing["img_size"], _stride(backbone.module)
    if config.img_size == "native" and native_px is not None:
        wanted = min(max(native_px, NATIVE_SIZES_PX[0]), NATIVE_SIZES_PX[1])
        sizes = [math.ceil(wanted / stride) * stride, own_px]
    else:
        sizes = [config.img_size if isinstance(config.img_size, int) else own_px]
        if sizes[0] % stride:
            raise InputError(f"img_size must be a multiple of {stride} for {config.model}, not {sizes[0]}.")
    problems = []
    for size_px in sizes:
        try:
            if hasattr(backbone.module, "set_input_size") and sizes != [own_px]:
                backbone.module.set_input_size(img_size=(size_px, size_px))
            with torch.no_grad():
                output = module.eval()(torch.zeros(1, 3, size_px, size_px))
        except Exception as error:  # a model of fixed size objects in whatever way its author chose
            if isinstance(error, HistobenchError) or is_out_of_memory(error):
                raise
            problems.append(error)
            continue
        if not isinstance(output, torch.Tensor) or output.ndim != 2:
            raise InputError(f"{config.model} must return one tensor of shape (batch, classes).")
        if config.img_size == "native" and size_px != native_px:
            log.info(f"Patches of {native_px} px are resized to {size_px} px for {config.model}.")
        return size_px, output.shape[1]
    raise InputError(f"{config.model} does not run on patches of {sizes[0]} px ({problems[0]}). Set another img_size.")
