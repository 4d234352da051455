"""The settings of a patch classifier, and the recipes that fill them in. Imports no PyTorch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from histobench.datasets.tasks import named_task
from histobench.stats.operating_point import DEFAULT_RULE, checked_rule
from histobench.training.config import (
    BelowOne,
    Count,
    LoopConfig,
    NotNegative,
    Positive,
    Settings,
    Share,
    reasons,
)
from histobench.training.recipes import Recipes

RECIPES = Recipes(
    "classify",
    ("fast", "champkit", "champkit-code", "probe", "lora"),
    gained=("balance", "rotation_degrees", "zoom", "translate"),
)
Interpolation = Literal["auto", "nearest", "bilinear", "bicubic", "lanczos"]
Fraction = Annotated[float, Field(gt=0, le=1)]
Zoom = Annotated[float, Field(ge=0.25, le=4)]


class ClassifierConfig(Settings):
    kind = "classifier"

    data: str = ""
    group_pattern: str | None = None
    group_column: str | None = None
    paper_split: bool = False
    mpp: Positive | None = None
    positive: str | None = None
    label_fraction: Fraction = 1.0
    allow_leakage: bool = False
    cache: bool = True

    pooling: Literal["auto", "cls", "mean", "cls+mean"] = "auto"

    img_size: Annotated[int, Field(ge=8, le=4096)] | Literal["native", "model"] = "model"
    crop_pct: Fraction | Literal["auto"] = "auto"
    crop_mode: Literal["center", "squash"] = "center"
    interpolation: Interpolation = "auto"
    mean: tuple[Share, Share, Share] | Literal["auto"] = "auto"
    std: tuple[Positive, Positive, Positive] | Literal["auto"] = "auto"
    test_views: Literal[1, 2, 4, 8] = 1
    operating_point: Annotated[str, AfterValidator(checked_rule)] = DEFAULT_RULE
    balance: Literal["none", "weights", "sampling"] = "none"

    @field_validator("mean", "std", mode="before")
    @classmethod
    def _one_for_all_channels(cls, value: Any) -> Any:
        values = [value] if isinstance(value, int | float) else value
        return values * 3 if isinstance(values, list) and len(values) == 1 else value

    def without_effect(self) -> dict[str, str]:
        return super().without_effect() | reasons(
            (self.paper_split and not named_task(self.data), "paper_split", "it is for the built-in MSI tasks"),
        )


class FinetuneConfig(ClassifierConfig, LoopConfig):
    eval_metric: Literal["last", "loss", "auroc", "f1", "accuracy"] = "loss"
    resident: Literal["auto", "always", "never"] = "auto"
    freeze_encoder: bool = False
    lora_rank: Annotated[int, Field(ge=0, le=1024)] = 0
    lora_alpha: Positive = 16.0
    zero_head: bool = False
    drop: BelowOne = 0.0
    drop_path: BelowOne = 0.0
    smoothing: BelowOne = 0.0

    no_aug: bool = False
    hflip: Share = 0.0
    vflip: Share = 0.0
    turns: bool = False
    rotation_degrees: Annotated[float, Field(ge=0, le=180)] | Literal["auto"] = 0.0
    zoom: tuple[Zoom, Zoom] | Literal["auto"] = (1.0, 1.0)
    translate: Annotated[float, Field(ge=0, le=0.5)] | Literal["auto"] = 0.0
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
        if any(isinstance(pair, tuple) and pair[0] > pair[1] for pair in (self.scale, self.ratio, self.zoom)):
            raise ValueError("scale, ratio and zoom are [lowest, highest]")
        if self.keep_ema and not self.model_ema:
            raise ValueError("keep_ema needs model_ema")
        if self.lora_rank and self.freeze_encoder:
            raise ValueError("lora_rank adapts the encoder, so it does not go with freeze_encoder")
        return self

    def without_effect(self) -> dict[str, str]:
        augmentation = "hflip vflip turns rotation_degrees zoom translate stain_scale stain_shift scale ratio aa"
        augmentation += " color_jitter train_interpolation reprob remode mixup cutmix"
        by_timm = self.scale or self.ratio != (1, 1) or self.aa or self.color_jitter
        return super().without_effect() | reasons(
            (self.no_aug, augmentation, "no_aug turns all augmentation off"),
            (not by_timm, "train_interpolation", "it goes with scale, ratio, aa or color_jitter"),
            (self.aa and "3a" not in self.aa, "color_jitter", "timm applies it only when aa is null"),
            (not self.reprob, "remode", "reprob is 0"),
            (self.freeze_encoder, "freeze_stride layer_decay", "freeze_encoder trains the head alone"),
            (self.lora_rank, "freeze_stride", "with lora_rank, all of the pretrained weights are frozen"),
            (not self.lora_rank, "lora_alpha", "lora_rank is 0"),
            (self.weights == "none", "zero_head", "it is for pretrained weights"),
        )


class ProbeConfig(ClassifierConfig):
    penalties: Annotated[tuple[Positive, ...], Field(min_length=1)] = (1.0,)
    balance: Literal["none", "weights"] = "none"
    neighbours: Annotated[tuple[Count, ...], Field(min_length=1)] = (20,)

    def without_effect(self) -> dict[str, str]:
        return super().without_effect() | reasons(
            (self.label_fraction == 1, "seed", "a probe with all the labels draws nothing at random"),
        )


def config_class(values: Mapping[str, Any]) -> type[ClassifierConfig]:
    return ProbeConfig if values["recipe"] == "probe" else FinetuneConfig


def make_config(recipe: str | Path, settings: Mapping[str, Any]) -> ClassifierConfig:
    """Return the recipe's settings, with `settings` replacing its values, after checking them."""
    values = RECIPES.values(recipe, settings)
    return config_class(values).checked(values)
