"""The settings of a detector. Sizes in px are at the model's resolution. Imports no PyTorch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from histobench.labels.alignment import Distance
from histobench.labels.classes import canonical
from histobench.training.config import BelowOne, Count, CountOrZero, LoopConfig, NotNegative, Positive, Share, reasons
from histobench.training.recipes import Recipes

_GAINED = ("context_px", "scanner_jitter", "second_stage", "shrink", "stretch", "val_tiles", "views_above")
RECIPES = Recipes("detect", ("fast", "nuclei", "tupac"), gained=_GAINED)
GRID_PX = 32  # every crop and tile is a multiple of this, and every tile starts at one
OnGrid = Annotated[int, Field(ge=GRID_PX, le=8192, multiple_of=GRID_PX)]


class DetectorConfig(LoopConfig):
    kind = "detector"
    set_since = ("context_px",)

    data: str = ""
    labels: str = ""
    label: str | Annotated[tuple[str, ...], Field(min_length=2)] | None = None
    ignore: tuple[str, ...] = ()
    regions: str | None = None
    region_classes: tuple[str, ...] = ()
    start_from: str | None = None
    mpp: Positive | None = None
    drop_outside: bool = False
    allow_leakage: bool = False

    model_mpp: Positive | Literal["native"] = "native"
    stride: Literal[4, 8, 16, 32] = 16
    deepest_stride: Literal[4, 8, 16, 32] = 32
    head_channels: Count = 128
    head_depth: CountOrZero = 3
    head_norm: bool = False
    second_stage: bool = False

    box_px: Positive = 50
    anchors_px: Annotated[tuple[Positive, ...], Field(min_length=1)] = (50,)
    positive_iou: Share = 0.5
    negative_iou: Share = 0.4
    focal_alpha: Share = 0.25
    focal_gamma: NotNegative = 2
    box_weight: NotNegative = 1

    epochs: Count = 10
    crop_px: OnGrid = 512
    crops_per_epoch: Annotated[int, Field(ge=2, le=10_000_000)] = 5000
    at_cell: Share = 0.5
    at_hard_negative: Share = 0.4
    case_balance: Share = 0
    jitter_px: NotNegative = 0
    glass: bool = False
    mosaic: bool = False
    rotation_degrees: Annotated[float, Field(ge=0, le=180)] = 0
    zoom: tuple[Annotated[float, Field(ge=0.25)], Positive] = (1, 1)
    shrink: Annotated[float, Field(ge=0, le=0.75)] = 0
    stretch: Share = 0
    blur_px: NotNegative = 0
    stain_scale: Share = 0
    stain_shift: Share = 0
    scanner_jitter: Annotated[float, Field(ge=0, le=2)] = 0
    mine_tiles: CountOrZero = 0
    val_tiles: CountOrZero = 0
    eval_metric: Literal["last", "loss", "f1", "map"] = "last"

    tile_px: OnGrid = 1536
    context_px: OnGrid = 160
    test_views: Literal[1, 2, 4, 8] = 1
    views_above: BelowOne = 0
    views_px: OnGrid = 96
    nms_iou: Share | None = None
    min_score: BelowOne = 0.01
    radius: Annotated[str, Field(pattern=r"^\d+(\.\d+)? ?(px|um)$")] = "7.5 um"
    threshold_on: Annotated[tuple[Literal["train", "val"], ...], Field(min_length=1)] = ("val",)
    threshold_range: tuple[BelowOne, BelowOne] = (0.02, 0.98)
    threshold_smoothing: NotNegative = 0

    @field_validator("label", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        if not isinstance(value, list | tuple):
            return value
        return next(iter(value), None) if len(value) < 2 else [canonical(name) for name in value]

    @field_validator("ignore", "region_classes", mode="before")
    @classmethod
    def _as_list(cls, value: Any) -> Any:
        return value if isinstance(value, list | tuple) else [] if value is None else [value]

    @field_validator("radius", mode="before")
    @classmethod
    def _with_unit(cls, value: Any) -> Any:
        text = str(value).casefold().replace("\N{GREEK SMALL LETTER MU}", "u")
        if not text.endswith(("px", "um")):
            raise ValueError("it needs a unit, as in 7.5um or 25px")
        return text

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        ordered = {
            "at_cell and at_hard_negative add up to more than 1": (self.at_cell + self.at_hard_negative, 1 + 1e-9),
            "stride is above deepest_stride": (self.stride, self.deepest_stride),
            "negative_iou is above positive_iou": (self.negative_iou, self.positive_iou),
            "batch_size is above crops_per_epoch": (self.batch_size, self.crops_per_epoch),
            "min_score is above the low end of threshold_range": (self.min_score, self.threshold_range[0]),
            "zoom is [lowest, highest]": self.zoom,
            "threshold_range is [lowest, highest]": self.threshold_range,
        }
        if not any(self._iou_near(side) > self.positive_iou for side in self.anchors_px):
            raise ValueError(
                f"a box_px of {self.box_px:g} seldom overlaps any of anchors_px by positive_iou at a stride of "
                f"{self.stride}, so there would be nothing to learn. Bring their sizes closer, or lower the stride"
            )
        if self.region_classes and not self.regions:
            raise ValueError("--region-class chooses among the outlines of --regions, and there are none")
        if problems := [problem for problem, (low, high) in ordered.items() if low > high]:
            raise ValueError("; ".join(problems))
        return self

    def without_effect(self) -> dict[str, str]:
        one_stage = not self.second_stage
        return super().without_effect() | reasons(
            (one_stage and not self.at_cell, "case_balance", "at_cell is 0"),
            (not self.at_cell + self.at_hard_negative, "jitter_px", "at_cell and at_hard_negative are 0"),
            (one_stage and not self.at_hard_negative, "mine_tiles", "at_hard_negative is 0"),
            (self.epochs == 1, "mine_tiles", "mining begins with the second epoch"),
            (self.second_stage, "views_px", "the views are those of the second stage"),
            (one_stage and self.test_views == 1, "views_above views_px", "test_views is 1"),
            (not self.views_above, "views_px", "with views_above 0, every view is run everywhere"),
            (len(set(self.threshold_range)) == 1, "threshold_on threshold_smoothing", "threshold_range is one value"),
        )

    def _iou_near(self, anchor_px: float) -> float:
        """For a cell at the typical distance from the nearest anchor."""
        shared = max(0, min(anchor_px, self.box_px, (anchor_px + self.box_px) / 2 - self.stride / 4)) ** 2
        return shared / (anchor_px**2 + self.box_px**2 - shared)

    @property
    def window_px(self) -> int:
        """The side of what the second stage sees of a candidate."""
        return max(4, round(1.5 * self.box_px))

    @property
    def margin_px(self) -> int:
        """What is read round a tile: `context_px`, or more if the second stage's windows need it."""
        reach = (self.window_px // 2 + self.stride) * self.second_stage
        return max(self.context_px, -(-reach // GRID_PX) * GRID_PX)

    @property
    def several_classes(self) -> tuple[str, ...]:
        """The classes that the model tells apart. There are none if it finds a single class."""
        return self.label if isinstance(self.label, tuple) else ()

    @property
    def distance(self) -> Distance:
        """Within this, a detection hits a label, and the stronger of two detections suppresses the other."""
        return Distance.parse(self.radius)


def make_config(recipe: str | Path, settings: Mapping[str, Any]) -> DetectorConfig:
    """Return the recipe's settings, with `settings` replacing its values, after checking them."""
    return DetectorConfig.checked(RECIPES.values(recipe, settings))
