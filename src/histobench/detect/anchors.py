"""Square anchors, the offsets from them to boxes, and RetinaNet's loss. Boxes are centre x, y, width, height."""

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_convert, box_iou, sigmoid_focal_loss

from histobench.detect.config import DetectorConfig

_CENTRE_SCALE, _SIZE_SCALE = 0.1, 0.2
_SMOOTH_L1_BETA = 1 / 9


def anchors_for(logits: Tensor, config: DetectorConfig) -> Tensor:
    """Of shape (rows, columns, anchors, 4)."""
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


def retina_loss(logits: Tensor, offsets: Tensor, boxes: Tensor, config: DetectorConfig) -> Tensor:
    """`boxes` is (batch, cells, 4), filled up with boxes of no size. Anchors between the two IoUs count for nothing."""
    anchors = anchors_for(logits, config).reshape(-1, 4)
    logits, offsets = logits.flatten(1), offsets.flatten(1, 3)
    overlaps = box_iou(corners(boxes.flatten(0, 1)), corners(anchors)).unflatten(0, boxes.shape[:2])
    best, nearest = overlaps.max(dim=1)
    positive = best > config.positive_iou
    counts = positive | (best < config.negative_iou)
    focal = sigmoid_focal_loss(logits, positive.float(), config.focal_alpha, config.focal_gamma)
    matched = torch.where(positive[..., None], boxes.gather(1, nearest[..., None].expand(-1, -1, 4)), anchors)
    box = functional.smooth_l1_loss(offsets, encode(matched, anchors), beta=_SMOOTH_L1_BETA, reduction="none")
    total = (focal * counts).sum() + config.box_weight * (box.mean(dim=-1) * positive).sum()
    return total / positive.sum().clamp(min=1)
