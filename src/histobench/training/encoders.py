"""Headless models, pooled outside the model: timm's own heads break on several foundation models."""

from typing import Any

import torch
from torch import Tensor, nn

from histobench.errors import InputError


def pool(features: Tensor, pooling: str, prefix_tokens: int) -> Tensor:
    """Features are (batch, tokens, width), or (batch, width, height, width of the map)."""
    if features.ndim == 4:
        features, prefix_tokens = features.flatten(2).transpose(1, 2), 0
    if "cls" in pooling and not prefix_tokens:
        raise InputError(f"This model has no class token, so pooling cannot be {pooling}. Use auto or mean.")
    parts = {"cls": features[:, 0], "mean": features[:, prefix_tokens:].mean(dim=1)}
    return torch.cat([parts[name] for name in pooling.split("+")], dim=1)


class TimmEncoder(nn.Module):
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
