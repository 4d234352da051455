"""Folds of whole cases, drawn or given. Imports no PyTorch."""

from pathlib import Path

import pandas as pd

from histobench.cohort.folds import folds_in_file
from histobench.detect.data import share_out_cases, units_of
from histobench.errors import InputError, counted
from histobench.labels.model import LabelSet


def assign_folds(labels: LabelSet, label: str, folds: int | Path) -> pd.Series:
    """Each image's fold. Drawn folds are the same for every seed, so that studies stay comparable."""
    if not isinstance(folds, int):
        return folds_in_file(folds, labels.images["case"])
    cases = len(set(units_of(labels.images))) if len(labels.images) else 0
    if not 2 <= folds <= cases:
        raise InputError(f"--folds must be from 2 to the {counted(cases, 'case')} outside the test split.")
    return (share_out_cases(labels, label, [1 / folds] * folds) + 1).astype(str)
