"""The settings of a patch classifier, and the recipes that fill them in. Imports no PyTorch."""

from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from histobench.errors import InputError, listing, suggestion
from histobench.files.documents import parse_yaml, read_yaml
from histobench.training.config import (
    BelowOne,
    Count,
    CountOrZero,
    LoopConfig,
    NotNegative,
    Positive,
    Settings,
    Share,
    setting_name,
)

RECIPES = ("fast", "champkit", "champkit-code", "probe")
Interpolation = Literal["auto", "nearest", "bilinear", "bicubic", "lanczos"]
Fraction = Annotated[float, Field(gt=0, le=1)]

CIRCUMSTANCES = frozenset({"data", "device", "workers", "cache", "allow_leakage", "wandb", "wandb_project"})
"""Settings that say where and how a run is carried out. A run that differs only in these is the same run."""


class ClassifierConfig(Settings):
    data: str = ""
    group_pattern: str | None = None
    group_column: str | None = None
    paper_split: bool = False
    positive: str | None = None
    label_fraction: Fraction = 1.0
    allow_leakage: bool = False
    cache: bool = True

    model: str = "resnet18"
    weights: str = "imagenet"
    model_args: dict[str, JsonValue] = Field(default_factory=dict)
    pooling: Literal["auto", "cls", "mean", "cls+mean"] = "auto"

    img_size: Annotated[int, Field(ge=8, le=4096)] | Literal["native", "model"] = "model"
    crop_pct: Fraction | Literal["auto"] = "auto"
    crop_mode: Literal["center", "squash"] = "center"
    interpolation: Interpolation = "auto"
    mean: tuple[Share, Share, Share] | Literal["auto"] = "auto"
    std: tuple[Positive, Positive, Positive] | Literal["auto"] = "auto"
    test_views: Literal[1, 2, 4, 8] = 1

    wandb: bool = False
    wandb_project: str = "histobench"

    @field_validator("mean", "std", mode="before")
    @classmethod
    def _one_for_all_channels(cls, value: Any) -> Any:
        values = [value] if isinstance(value, int | float) else value
        return values * 3 if isinstance(values, list) and len(values) == 1 else value

    @field_validator("weights", mode="before")
    @classmethod
    def _named_weights(cls, value: Any) -> Any:
        name = str(value).lower()
        return name if name in ("none", "imagenet", "pretrained", "ssl-ciga") else value

    def identity(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude=set(CIRCUMSTANCES))


class FinetuneConfig(ClassifierConfig, LoopConfig):
    freeze_encoder: bool = False
    freeze_stride: CountOrZero | Literal["auto"] = 0
    zero_head: bool = False
    drop: BelowOne = 0.0
    drop_path: BelowOne = 0.0
    smoothing: BelowOne = 0.0

    no_aug: bool = False
    hflip: Share = 0.0
    vflip: Share = 0.0
    turns: bool = False
    stain_scale: Share = 0.0
    stain_shift: Share = 0.0
    scale: tuple[Fraction, Fraction] | None = None
    ratio: tuple[Positive, Positive] = (1.0, 1.0)
    train_interpolation: Interpolation | Literal["random"] = "auto"
    aa: str | None = None
    color_jitter: NotNegative = 0.0
    reprob: Share = 0.0
    remode: Literal["pixel", "rand", "const"] = "pixel"
    mixup: NotNegative = 0.0
    cutmix: NotNegative = 0.0

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if any(pair and pair[0] > pair[1] for pair in (self.scale, self.ratio)):
            raise ValueError("scale and ratio are [lowest, highest]")
        if self.keep_ema and not self.model_ema:
            raise ValueError("keep_ema needs model_ema")
        return self


class ProbeConfig(ClassifierConfig):
    penalties: Annotated[tuple[Positive, ...], Field(min_length=1)] = (1.0,)
    neighbours: Annotated[tuple[Count, ...], Field(min_length=1)] = (20,)


def recipe_text(name: str) -> str:
    """A built-in recipe, as a YAML file to copy."""
    if name not in RECIPES:
        raise InputError(f"There is no recipe {name}.{suggestion(name, RECIPES)} Built in: {listing(RECIPES)}.")
    return (files("histobench") / "recipes" / f"{name}.yaml").read_text(encoding="utf-8")


def by_setting_name(values: Mapping[str, Any]) -> dict[str, Any]:
    named = {setting_name(key): value for key, value in values.items()}
    if len(named) < len(values):
        twice = [key for key in values if sum(setting_name(key) == setting_name(other) for other in values) > 1]
        raise InputError(f"One setting is given twice: {listing(twice)}.")
    return named


def recipe_values(recipe: str | Path) -> dict[str, Any]:
    """A built-in recipe, or a file laid over the built-in one that its `recipe` key names (default: fast)."""
    own: dict[str, Any] = {"recipe": str(recipe)}
    if str(recipe) not in RECIPES and (Path(recipe).suffix or Path(recipe).is_file()):
        own = {"recipe": "fast"} | by_setting_name(read_yaml(Path(recipe)))
    base = own["recipe"] = str(own["recipe"]).lower()
    return parse_yaml(recipe_text(base), source=base) | own


def config_class(values: Mapping[str, Any]) -> type[ClassifierConfig]:
    return ProbeConfig if values["recipe"] == "probe" else FinetuneConfig


def make_config(recipe: str | Path, settings: Mapping[str, Any]) -> ClassifierConfig:
    values = recipe_values(recipe) | by_setting_name(settings)
    return config_class(values).checked(values)
