"""The settings of the training loop, and how settings are checked. Imports no PyTorch."""

import math
import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError, ValidationInfo, field_validator

from histobench.errors import InputError, suggestion
from histobench.models.sources import model_source

Share = Annotated[float, Field(ge=0, le=1)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]
Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]
Count = Annotated[int, Field(ge=1)]
CountOrZero = Annotated[int, Field(ge=0)]

CIRCUMSTANCES = frozenset(
    {"data", "labels", "device", "workers", "cache", "resident", "compile", "allow_leakage", "wandb", "wandb_project"}
    | {"regions", "region_classes", "start_from"}  # like `data`, these name what is in the data's fingerprint
)
"""Settings that say where and how a run is carried out. A run that differs only in these is the same run."""


def setting_name(written: str) -> str:
    """Return a setting's name as we spell it: ChampKit's `batch-size` is `batch_size`."""
    return written.strip().lstrip("-").replace("-", "_").lower()


def reasons(*rules: tuple[object, str, str]) -> dict[str, str]:
    """Return why each setting has no effect, by its name.

    Each rule is a condition, the settings that have no effect under it, and the reason. The first rule that holds
    counts.
    """
    return {key: why for holds, keys, why in reversed(rules) if holds for key in keys.split()}


class Settings(BaseModel):
    """What every run has. Names follow timm's training script; `docs/reference/recipes.md` explains each."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, protected_namespaces=()
    )

    kind: ClassVar[str]
    set_since: ClassVar[tuple[str, ...]] = ()
    """Settings that the first release had, and that its recipes left at their defaults where today's set them."""

    recipe: str
    columns: dict[str, str] = Field(default_factory=dict)
    model: str = "resnet18"
    weights: str = "imagenet"
    model_args: dict[str, JsonValue] = Field(default_factory=dict)
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 42
    folds: int | Annotated[str, Field(min_length=1)] | None = None
    batch_size: Annotated[int, Field(ge=2)] = 32
    channels_last: bool = False
    device: str = "auto"
    workers: CountOrZero | Literal["auto"] = "auto"
    wandb: bool = False
    wandb_project: str = "histobench"

    @field_validator("weights", mode="before")
    @classmethod
    def _named_weights(cls, value: Any, info: ValidationInfo) -> Any:
        """A user's own model has no ImageNet weights. `pretrained` says that it loads some itself."""
        name = str(value).lower()
        if name == "imagenet" and model_source(info.data.get("model", "")).kind == "custom":
            return "none"
        return name if name in ("none", "imagenet", "pretrained", "ssl-ciga") else value

    @field_validator("folds")
    @classmethod
    def _number_or_column(cls, value: int | str | None) -> int | str | None:
        return int(value) if isinstance(value, str) and re.fullmatch(r"\s*[+-]?\d{1,9}\s*", value) else value

    def identity(self) -> dict[str, Any]:
        """Return the settings that tell one run from another, which are all but `CIRCUMSTANCES`."""
        return self.model_dump(mode="json", exclude=set(CIRCUMSTANCES))

    def without_effect(self) -> dict[str, str]:
        """Return the settings that have no effect given the others, each with the reason."""
        own = model_source(self.model).kind == "custom"
        return reasons(
            (not self.wandb, "wandb_project", "nothing is logged without --wandb"),
            (own and self.kind == "classifier", "channels_last", "your own model keeps the usual memory layout"),
        )

    @field_validator("*", mode="before")
    @classmethod
    def _as_meant(cls, value: Any, info: ValidationInfo) -> Any:
        """YAML reads `yes` and `no` as true and false, which must not pass for the numbers 1 and 0."""
        field = cls.model_fields[str(info.field_name)]
        if isinstance(value, bool) and field.annotation is not bool:
            raise ValueError("true or false has no meaning here")
        if isinstance(value, str) and "Literal" in str(field.annotation):
            return value.lower()
        return value

    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> Self:
        """Refuse unknown keys and bad values, all in one message."""
        problems = [
            f"{key} is not a setting of the recipe {values.get('recipe')}.{suggestion(key, cls.model_fields)}"
            for key in values
            if key not in cls.model_fields
        ]
        try:
            config = cls.model_validate({key: value for key, value in values.items() if key in cls.model_fields})
        except ValidationError as error:
            faults: dict[str, list[str]] = {}
            for found in error.errors():
                if isinstance(cause := found.get("ctx", {}).get("error"), InputError):
                    raise cause from None  # pydantic takes it for a ValueError about the setting being checked
                message = found["msg"].removeprefix("Value error, ").replace("Input should", "it should")
                message = "it should have more values" if found["type"] == "missing" else message
                faults.setdefault(str(found["loc"][0]) if found["loc"] else "", []).append(message)
            problems += [
                (f"{key} cannot be {values[key]!r}: " if key else "") + ", or ".join(dict.fromkeys(why)) + "."
                for key, why in faults.items()
            ]
        if problems:
            raise InputError(" ".join(problems))
        return config


class LoopConfig(Settings):
    epochs: Count | Literal["auto"] = "auto"

    opt: str = "adamw"
    lr: Positive | Literal["auto"] = "auto"
    opt_eps: Positive | None = None
    opt_betas: tuple[BelowOne, BelowOne] | None = None
    momentum: BelowOne = 0.9
    weight_decay: NotNegative = 0.0
    layer_decay: Annotated[float, Field(gt=0, le=1)] | None = None
    clip_grad: Positive | None = None
    fused: bool = False
    freeze_stride: CountOrZero | Literal["auto"] = 0

    sched: Literal["cosine", "step", "tanh", "poly", "none"] = "cosine"
    sched_on_updates: bool = False
    warmup_epochs: NotNegative | Literal["auto"] = 0.0
    warmup_lr: NotNegative = 0.0
    min_lr: NotNegative = 0.0
    decay_epochs: Positive = 100
    decay_rate: Positive = 0.1

    model_ema: bool = False
    model_ema_decay: BelowOne = 0.9998
    keep_ema: bool = False
    eval_metric: str = "loss"
    early_stopping_patience: Count | None = None
    early_stopping_after: CountOrZero | None = None

    amp: bool = True
    amp_dtype: Literal["auto", "float16", "bfloat16"] = "auto"
    compile: Literal["default", "reduce-overhead", "max-autotune"] | None = None

    def without_effect(self) -> dict[str, str]:
        sched, epochs = self.sched, math.inf if self.epochs == "auto" else self.epochs
        patience, unwatched = self.early_stopping_patience, self.early_stopping_after
        first_stop = (patience or 0) + (1 if unwatched is None else unwatched + 2)
        schedule = "warmup_epochs warmup_lr min_lr decay_epochs decay_rate sched_on_updates"
        return super().without_effect() | reasons(
            (sched == "none", schedule, "with sched none, the rate is constant"),
            (sched == "step", "min_lr", "a step schedule has no lowest rate"),
            (sched != "step", "decay_epochs", f"it is for sched step, not {sched}"),
            (sched not in ("step", "poly"), "decay_rate", f"it is for sched step or poly, not {sched}"),
            (
                sched == "step" and self.decay_epochs >= epochs,
                "sched decay_epochs decay_rate",
                f"the run ends before the first step down, after decay_epochs {self.decay_epochs:g}",
            ),
            (not self.warmup_epochs, "warmup_lr", "warmup_epochs is 0"),
            (not self.model_ema, "model_ema_decay keep_ema", "model_ema is off"),
            (
                self.eval_metric == "last" and not (self.keep_ema or patience),
                "model_ema model_ema_decay",
                "with eval_metric last and without keep_ema, the average shows only in the learning curves",
            ),
            (not patience, "early_stopping_after", "early_stopping_patience is not set"),
            (first_stop >= epochs, "early_stopping_patience early_stopping_after", "the run ends before it could stop"),
            (not self.amp, "amp_dtype", "amp is off"),
        )
