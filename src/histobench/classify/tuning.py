"""Settle what a recipe leaves to the model and the data: the `auto` values, and what stays frozen."""

import numpy as np
from torch import nn

from histobench.classify.config import FinetuneConfig
from histobench.classify.model import Classifier
from histobench.errors import InputError
from histobench.training import tuning

PATCHES_SEEN = 30_000
EPOCHS = (5, 30)
HEAD_ALONE_LR = 3e-3


def resolve(classifier: Classifier, config: FinetuneConfig, n_train: int) -> FinetuneConfig:
    epochs = int(np.clip(round(PATCHES_SEEN / n_train), *EPOCHS))
    rate = {"lr": HEAD_ALONE_LR} if config.freeze_encoder else {}
    return tuning.resolve(config, classifier.module, epochs=epochs, **rate)


def prepare_weights(classifier: Classifier, config: FinetuneConfig, *, unwrap: bool = True) -> bool:
    """Return whether anything is frozen.

    A head of zeros sends no noise into pretrained features while it finds its feet.
    """
    head = classifier.head_parameters()
    if config.zero_head and config.weights != "none":
        for parameter in head:
            nn.init.zeros_(parameter)
    if config.freeze_encoder:
        if not head:
            raise InputError(f"freeze_encoder trains the last nn.Linear, which {config.model} does not have.")
        classifier.module.requires_grad_(False)
        for parameter in head:
            parameter.requires_grad_(True)
        return True
    return tuning.freeze_early_stages(classifier.module, int(config.freeze_stride), unwrap=unwrap)
