"""The settings of a patch classifier, and the recipes that fill them in. Imports no PyTorch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from histobench.datasets.tasks import named_task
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

RECIPES = Recipes("classify", ("fast", "champkit", "champkit-code", "probe"))
Interpolation = Literal["auto", "nearest", "bilinear", "bicubic", "lanczos"]
Fraction = Annotated[float, Field(gt=0, le=1)]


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

    def without_effect(self) -> dict[str, str]:
        augmentation = "hflip vflip turns stain_scale stain_shift scale ratio train_interpolation aa color_jitter"
        by_timm = self.scale or self.ratio != (1, 1) or self.aa or self.color_jitter
        return super().without_effect() | reasons(
            (self.no_aug, f"{augmentation} reprob remode mixup cutmix", "no_aug turns all augmentation off"),
            (not by_timm, "train_interpolation", "it goes with scale, ratio, aa or color_jitter"),
            (self.aa and "3a" not in self.aa, "color_jitter", "timm applies it only when aa is null"),
            (not self.reprob, "remode", "reprob is 0"),
            (self.freeze_encoder, "freeze_stride layer_decay", "freeze_encoder trains the head alone"),
            (self.weights == "none", "zero_head", "it is for pretrained weights"),
        )


class ProbeConfig(ClassifierConfig):
    penalties: Annotated[tuple[Positive, ...], Field(min_length=1)] = (1.0,)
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
