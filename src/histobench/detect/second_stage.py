"""A detector's second stage: a classifier that looks again at each candidate, centred and enlarged."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from histobench.detect.config import DetectorConfig
from histobench.inference.engine import Network
from histobench.inference.onnx_models import INPUT
from histobench.models.preprocessing import Preprocessing
from histobench.stats.detection import DOUBT
from histobench.training.augment import VIEWS, orient

AXES = {INPUT: {0: "batch"}, "logits": {0: "batch"}}
_ENLARGED_PX = 64
_LOWEST_CANDIDATE = 0.01  # with a `views_above` of 0
_NO_CELL = -20.0
_AT_ONCE = 64


class SecondStage(nn.Module):
    """Takes windows of shape (batch, side, side, 3), and gives the logit that each has a cell at its centre."""

    enlarging: Tensor

    def __init__(self, backbone: Any, preprocessing: Preprocessing, side: int) -> None:
        super().__init__()
        self.backbone, self.preprocessing = backbone, preprocessing
        self.head = nn.Linear(backbone.feature_info.channels()[-1], 1)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        # Bicubic resampling as a matrix: ONNX Runtime's own takes longer than the whole backbone.
        matrix = functional.interpolate(torch.eye(side)[None, None], (_ENLARGED_PX, side), mode="bicubic")[0, 0]
        self.register_buffer("enlarging", matrix, persistent=False)

    def forward(self, windows: Tensor) -> tuple[Tensor]:
        inputs = self.enlarging @ (self.preprocessing.normalise(windows) @ self.enlarging.T)
        channels_last = getattr(self.backbone, "output_fmt", None) == "NHWC"
        features = self.backbone(inputs.contiguous())[-1].mean(dim=(1, 2) if channels_last else (2, 3))
        return (self.head(features)[:, 0].float(),)


def lowest_candidate(config: DetectorConfig) -> float:
    """The first stage's score above which the second stage looks."""
    return config.views_above or _LOWEST_CANDIDATE


def highest_near(values: Tensor) -> Tensor:
    """Of (batch, rows, columns, anchors), the highest value at each grid position and its eight neighbours."""
    return functional.max_pool2d(values.amax(dim=-1)[:, None], 3, stride=1, padding=1)[:, 0, :, :, None]


def _windows(pixels: Tensor, image: Tensor, centres: Tensor, side: int) -> Tensor:
    """Cut a square round each centre (x, y) from the image of that index. Any part beyond the image is white."""
    padded = functional.pad(pixels, (0, 0, side, side, side, side), value=255)
    height, width = padded.shape[1:3]
    x, y = (centres + side / 2).round().long().unbind(dim=1)
    steps = torch.arange(side, device=pixels.device)
    rows = image[:, None] * height + y.clamp(0, height - side)[:, None] + steps
    columns = x.clamp(0, width - side)[:, None] + steps
    return padded.reshape(-1, 3)[rows[:, :, None] * width + columns[:, None]]


def _where(chosen: Tensor) -> Tensor:
    """The flat indices of what is true, and then 0: not every runtime takes an empty batch."""
    index = chosen.flatten().nonzero()[:, 0]
    return torch.cat([index, index.new_zeros(1)])


def _sum_of_views(second: Network, windows: Tensor, views: Sequence[int]) -> Tensor:
    turned = torch.cat([orient(windows, view) for view in views])
    parts: Sequence[Tensor] = [turned] if torch.jit.is_tracing() else turned.split(_AT_ONCE)
    return torch.cat([second(part)[0] for part in parts]).reshape(len(views), -1).sum(dim=0)


def _both_stages(second: Network, windows: Tensor, first: Tensor, views: int, lowest: float) -> Tensor:
    """The mean of the two stages' logits. The further views see only what is still above `lowest` after one."""
    once = _sum_of_views(second, windows, VIEWS[:1])
    so_far = (first + once) / 2
    if views == 1:
        return so_far
    index = _where(still := so_far > lowest)
    further = torch.zeros_like(once).scatter(0, index, _sum_of_views(second, windows[index], VIEWS[1:views]))
    return torch.where(still, (first + (once + further) / views) / 2, so_far)


def rescored(
    second: Network, pixels: Tensor, logits: Tensor, boxes: Tensor, config: DetectorConfig, views: int
) -> Tensor:
    """Return the first stage's logits, of shape (batch, rows, columns, anchors), after the second stage.

    A candidate is a local maximum above `lowest_candidate`. It gets the mean of the two stages' logits, and the anchors
    next to it no longer count. This can be traced, for any number of images and candidates.
    """
    lowest = math.log(lowest_candidate(config) / (1 - lowest_candidate(config)))
    likely = logits > lowest
    chosen = likely & (logits == highest_near(logits))
    index, flat = _where(chosen), logits.flatten()
    windows = _windows(pixels, index // logits.flatten(1).shape[1], boxes.reshape(-1, 4)[index, :2], config.window_px)
    again = flat.scatter(0, index, _both_stages(second, windows, flat[index], views, lowest)).reshape_as(logits)
    others = (logits - DOUBT).masked_fill(likely | (highest_near(chosen.float()) > 0), _NO_CELL)
    return torch.where(chosen, again, others)
