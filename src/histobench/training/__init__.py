"""Backbones, batched augmentation and the one training loop."""
