"""Folds of whole cases, drawn or given. Imports no PyTorch."""

import re
from pathlib import Path

import pandas as pd

from histobench.detect.data import share_out_cases
from histobench.errors import InputError, counted, listing
from histobench.files.documents import read_json
from histobench.files.tables import read_table
from histobench.labels.model import LabelSet


def _case_key(name: object) -> str:
    """A spreadsheet saves the case `01` as `1`, and a data frame as `1.0`."""
    text = re.sub(r"^(\d+)[.,]0+$", r"\1", str(name).strip().casefold())
    return str(int(text)) if text.isdecimal() else text


def _pairs(file: Path) -> list[tuple[object, str]]:
    if file.suffix.lower() != ".json":
        table = read_table(file, ["case", "fold"])
        return list(zip(table.text("case"), table.text("fold").map(_case_key), strict=True))
    try:
        return [(case, str(n)) for n, fold in enumerate(read_json(file)["folds"], 1) for case in fold["test"]]
    except (KeyError, TypeError) as error:
        raise InputError(f'{file} must be like {{"folds": [{{"test": [CASE, ...]}}, ...]}}.') from error


def assign_folds(labels: LabelSet, label: str, folds: int | Path) -> pd.Series:
    """Each image's fold. Drawn folds are the same for every seed, so that studies stay comparable."""
    cases = labels.images["case"]
    if isinstance(folds, int):
        if not 2 <= folds <= cases.nunique():
            raise InputError(
                f"--folds must be from 2 to the {counted(cases.nunique(), 'case')} outside the test split."
            )
        return (share_out_cases(labels, label, [1 / folds] * folds) + 1).astype(str)
    given: dict[str, str] = {}
    for case, fold in _pairs(folds):
        if given.setdefault(_case_key(case), fold) != fold:
            raise InputError(f"{folds} puts the case {case} in more than one fold.")
    assigned = cases.map(lambda case: given.get(_case_key(case)))
    if assigned.isna().any():
        raise InputError(f"{folds} gives no fold for the cases {listing(cases[assigned.isna()].unique())}.")
    if assigned.nunique() < 2:
        raise InputError(f"{folds} must share the cases out among at least two folds.")
    return assigned
