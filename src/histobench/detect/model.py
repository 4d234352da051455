"""A detector: RetinaNet on a timm backbone, with one pyramid level, square anchors and its loss."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import box_convert, box_iou, sigmoid_focal_loss

from histobench.detect.config import GRID_PX, DetectorConfig
from histobench.detect.second_stage import SecondStage
from histobench.errors import InputError
from histobench.inference.onnx_models import INPUT, Axes
from histobench.models.backbones import build_backbone
from histobench.models.devices import is_out_of_memory, suits_channels_last
from histobench.models.layers import Place, places_around
from histobench.models.preprocessing import Preprocessing
from histobench.models.sources import model_source

_CENTRE_SCALE, _SIZE_SCALE = 0.1, 0.2
_SMOOTH_L1_BETA = 1 / 9
_CLASS_WEIGHT = 0.5
_GRID_AXES = {0: "batch", 1: "rows", 2: "columns"}
AXES = {INPUT: {0: "batch", 1: "height", 2: "width"}, "logits": _GRID_AXES, "offsets": _GRID_AXES}
_PRIOR = 0.01  # what every anchor scores at first, so that the background does not swamp the first steps


def anchors_for(logits: Tensor, config: DetectorConfig) -> Tensor:
    """Return the anchor boxes (centre x, centre y, width, height) in the shape (rows, columns, anchors, 4)."""
    rows, columns = ((torch.arange(n, device=logits.device) + 0.5) * config.stride for n in logits.shape[1:3])
    y, x, side = torch.meshgrid(rows, columns, torch.tensor(config.anchors_px).to(rows), indexing="ij")
    return torch.stack([x, y, side, side], dim=-1)


def corners(boxes: Tensor) -> Tensor:
    return box_convert(boxes, "cxcywh", "xyxy")


def encode(boxes: Tensor, anchors: Tensor) -> Tensor:
    shift = (boxes[..., :2] - anchors[..., :2]) / anchors[..., 2:]
    return torch.cat([shift / _CENTRE_SCALE, (boxes[..., 2:] / anchors[..., 2:]).log() / _SIZE_SCALE], dim=-1)


def decode(offsets: Tensor, anchors: Tensor) -> Tensor:
    centre = anchors[..., :2] + offsets[..., :2] * _CENTRE_SCALE * anchors[..., 2:]
    return torch.cat([centre, anchors[..., 2:] * (offsets[..., 2:] * _SIZE_SCALE).clamp(max=4).exp()], dim=-1)


def retina_loss(
    logits: Tensor,
    offsets: Tensor,
    boxes: Tensor,
    config: DetectorConfig,
    classes: Tensor | None = None,
    *,
    labelled: Tensor | None = None,
) -> Tensor:
    """Return RetinaNet's loss: focal loss on the scores, plus smooth L1 loss on the boxes.

    Anchors whose best overlap lies between `negative_iou` and `positive_iou` are ignored.

    Args:
        logits: The network's first output.
        offsets: Its second.
        boxes: (batch, cells, 4), padded with boxes of no size. A fifth column is the index of the cell's class.
        config: The detector's settings.
        classes: The network's third output, if it has one. It adds the cross-entropy at the cells.
        labelled: (batch, rows, columns). Where it is false, having no label does not make a place background.
    """
    anchors = anchors_for(logits, config).reshape(-1, 4)
    overlaps = box_iou(corners(boxes[..., :4].flatten(0, 1)), corners(anchors)).unflatten(0, boxes.shape[:2])
    best, nearest = overlaps.max(dim=1)
    positive, negative = best > config.positive_iou, best < config.negative_iou
    if labelled is not None:
        negative &= labelled[..., None].expand_as(logits).flatten(1)
    focal = sigmoid_focal_loss(logits.flatten(1), positive.float(), config.focal_alpha, config.focal_gamma)
    cells = boxes.gather(1, nearest[..., None].expand(-1, -1, boxes.shape[2]))
    wanted = encode(torch.where(positive[..., None], cells[..., :4], anchors), anchors)
    box = functional.smooth_l1_loss(offsets.flatten(1, 3), wanted, beta=_SMOOTH_L1_BETA, reduction="none")
    total = (focal * (positive | negative)).sum() + config.box_weight * (box.mean(dim=-1) * positive).sum()
    if classes is not None:
        wrong = functional.cross_entropy(classes.flatten(0, 3), cells[..., 4].flatten().long(), reduction="none")
        total = total + _CLASS_WEIGHT * (wrong * positive.flatten()).sum()
    return total / positive.sum().clamp(min=1)


def _convolution(config: DetectorConfig) -> nn.Sequential:
    width = config.head_channels
    if config.head_norm:
        return nn.Sequential(nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width))
    return nn.Sequential(nn.Conv2d(width, width, 3, padding=1))


def _head(config: DetectorConfig, outputs: int, bias: float) -> nn.Sequential:
    width, layers = config.head_channels, nn.Sequential()
    for _ in range(config.head_depth):
        layers.extend([*_convolution(config), nn.ReLU()])
    last: Any = nn.Conv2d(width, outputs * len(config.anchors_px), 3, padding=1)
    nn.init.zeros_(last.weight)
    nn.init.constant_(last.bias, bias)
    return layers.append(last)


class Detector(nn.Module):
    """The detection network.

    It takes images of shape (batch, height, width, 3), as uint8 or from 0 to 1, with sides that are multiples of 32.
    With several classes, `class_head` still says whether there is a cell, and `naming_head` says of which class.
    `second` is the second stage, if there is one, with a backbone of its own.
    """

    parameter_places: dict[str, Place]

    def __init__(self, backbone: Any, preprocessing: Preprocessing, config: DetectorConfig) -> None:
        super().__init__()
        self.backbone, self.preprocessing, self.config = backbone, preprocessing, config
        width = config.head_channels
        self.laterals = nn.ModuleList(nn.Conv2d(channels, width, 1) for channels in backbone.feature_info.channels())
        self.merge = _convolution(config)
        self.class_head, self.box_head = _head(config, 1, math.log(_PRIOR / (1 - _PRIOR))), _head(config, 4, 0)
        self.naming_head = _head(config, len(config.several_classes), 0) if config.several_classes else None
        side = config.window_px
        self.second = SecondStage(copy.deepcopy(backbone), preprocessing, side) if config.second_stage else None

    @property
    def second_stage(self) -> nn.Module | None:
        return self.second

    @property
    def axes(self) -> Axes:
        return AXES | {"classes": _GRID_AXES} if self.config.several_classes else AXES

    def forward(self, images: Tensor, windows: Tensor | None = None) -> tuple[Tensor, ...]:
        """Logits of shape (batch, rows, columns, anchors), and box offsets with a further axis of 4.

        With several classes, a third output has a further axis with each class's logit. In training, the second stage's
        logits of `windows` come last.
        """
        again = self.second(windows) if self.second and windows is not None else ()
        size = [side // self.config.stride for side in images.shape[1:3]]
        inputs = self.preprocessing.normalise(images)
        maps = self.backbone(inputs if self._channels_last(inputs.device) else inputs.contiguous())
        if getattr(self.backbone, "output_fmt", None) == "NHWC":
            maps = [features.permute(0, 3, 1, 2) for features in maps]
        parts = [functional.interpolate(lateral(f), size) for lateral, f in zip(self.laterals, maps, strict=True)]
        merged = self.merge(sum(parts[1:], parts[0]))
        logits, offsets = (head(merged).permute(0, 2, 3, 1).float() for head in (self.class_head, self.box_head))
        outputs = logits, offsets.reshape(*logits.shape, 4)
        if self.naming_head is None:
            return *outputs, *again
        classes = self.naming_head(merged).permute(0, 2, 3, 1).float()
        return *outputs, classes.reshape(*logits.shape, len(self.config.several_classes)), *again

    def _channels_last(self, device: torch.device) -> bool:
        return self.config.channels_last and suits_channels_last(device)

    def move_to(self, device: torch.device) -> None:
        model: Any = self
        model.to(device, memory_format=torch.channels_last if self._channels_last(device) else torch.preserve_format)


def _mean_outputs(members: nn.ModuleList, images: Tensor) -> tuple[Tensor, ...]:
    outputs = zip(*(member(images) for member in members), strict=True)
    return tuple(torch.stack(each).mean(dim=0) for each in outputs)


class _Mean(nn.Module):
    def __init__(self, members: Sequence[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return _mean_outputs(self.members, images)


class Average(Detector):
    """Detectors with the same grid, such as a run's folds, as one. It gives the mean of their outputs."""

    def __init__(self, members: Sequence[Detector]) -> None:
        nn.Module.__init__(self)
        self.members = nn.ModuleList(members)
        self.preprocessing, self.config = members[0].preprocessing, members[0].config

    @property
    def second_stage(self) -> nn.Module | None:
        stages = [member.get_submodule("second") for member in self.members if self.config.second_stage]
        return _Mean(stages).train(self.training) if stages else None

    def forward(self, images: Tensor, windows: Tensor | None = None) -> tuple[Tensor, ...]:
        return _mean_outputs(self.members, images)


def build_detector(config: DetectorConfig, preprocessing: Preprocessing | None = None) -> Detector:
    source = model_source(config.model)
    if source.kind != "timm":
        raise InputError(f"A detector's backbone is a timm model by name, which {config.model} is not.")
    whole = build_backbone(config.model, config.weights, n_classes=0, arguments=dict(config.model_args))
    own = {key: tuple(whole.preprocessing[key]) for key in ("mean", "std")}
    preprocessing = preprocessing or Preprocessing(config.crop_px, 1, "squash", "bicubic", own["mean"], own["std"])
    try:
        detector = Detector(
            _feature_maps(whole.module, config), preprocessing, config.model_copy(update={"weights": whole.weights})
        )
        with torch.no_grad():
            detector.eval()(torch.zeros(1, 2 * GRID_PX, 3 * GRID_PX, 3), torch.zeros(1, *[config.window_px] * 2, 3))
    except Exception as error:  # a model that gives no maps, or takes one size only, objects in its own way
        if is_out_of_memory(error):
            raise
        raise InputError(
            f"{config.model} does not give feature maps up to stride {config.deepest_stride} for images of any size "
            f"({error}). Use a convolutional model, or for a ViT --set 'model_args={{dynamic_img_size: true}}'."
        ) from error
    detector.parameter_places = places_around(detector, "backbone", whole.module, "second.backbone")
    return detector


def _feature_maps(whole: Any, config: DetectorConfig) -> nn.Module:
    """Return the backbone cut down to the feature maps that the detector uses.

    timm can do this only while it builds a model, so the model is built once more.
    """
    strides = [stage["reduction"] for stage in whole.feature_info]
    last_of_stride = {stride: index for index, stride in enumerate(strides) if stride <= config.deepest_stride}
    chosen = [index for stride, index in last_of_stride.items() if stride >= config.stride] or [
        max(last_of_stride.values())
    ]
    arguments: dict[str, Any] = dict(config.model_args)
    return timm.create_model(
        config.model,
        pretrained=True,
        pretrained_cfg_overlay={"state_dict": whole.state_dict(), "num_classes": 0, "custom_load": False},
        features_only=True,
        out_indices=chosen,
        num_classes=0,
        **arguments,
    )
