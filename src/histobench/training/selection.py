"""Which epoch to keep, and when to stop: both follow from the history alone."""

import math

from histobench.training.config import LoopConfig

History = list[dict[str, float]]


def _best(history: History, config: LoopConfig) -> int:
    """The index of the best validation result; the first of equals."""
    by_loss = config.eval_metric in ("loss", "last")
    values = [row["val_loss"] if by_loss else -row[f"val_{config.eval_metric}"] for row in history]
    return min(range(len(values)), key=lambda i: math.inf if math.isnan(values[i]) else values[i])


def kept_epoch(history: History, config: LoopConfig) -> int:
    """Counted from 1."""
    return len(history) if config.eval_metric == "last" else _best(history, config) + 1


def should_stop(history: History, config: LoopConfig) -> bool:
    """As in ChampKit, `early_stopping_after` counts from 0, and that epoch is the last one not watched."""
    watched = history if config.early_stopping_after is None else history[config.early_stopping_after + 1 :]
    if config.early_stopping_patience is None or not watched:
        return False
    return len(watched) - 1 - _best(watched, config) >= config.early_stopping_patience
