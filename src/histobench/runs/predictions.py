"""Patch predictions: the file from which every metric, comparison and report is computed."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from histobench.errors import InputError, listing
from histobench.files.conventions import find_group_column, in_one_spelling, patients_behind, tcga_patients
from histobench.files.tables import Table, read_table, write_table
from histobench.stats.classification import Indices, softmax
from histobench.stats.intervals import Floats

_SCORE_COLUMN = re.compile(r"(prob|logit)[_ ](.+)", re.IGNORECASE)
_SUM_TOLERANCE = 0.02


@dataclass(frozen=True)
class Predictions:
    """A row per patch. `labels` index `classes`; with two classes the second is positive."""

    ids: NDArray
    labels: Indices
    probabilities: Floats
    classes: tuple[str, ...]
    groups: NDArray | None = None
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.ids)

    def group_indices(self) -> Indices:
        """What an interval resamples: groups, or else patches. The order of the rows does not matter."""
        return pd.factorize(self.ids if self.groups is None else self.groups, sort=True)[0]

    def take(self, rows: NDArray) -> "Predictions":
        groups = None if self.groups is None else self.groups[rows]
        chosen = {name: getattr(self, name)[rows] for name in ("ids", "labels", "probabilities")}
        return replace(self, groups=groups, **chosen)

    def in_class_order(self, classes: tuple[str, ...]) -> "Predictions":
        columns = [self.classes.index(name) for name in classes]
        labels = np.argsort(columns)[self.labels]
        return replace(self, classes=classes, labels=labels, probabilities=self.probabilities[:, columns])

    def with_positive(self, positive: str | None) -> "Predictions":
        if positive is None:
            return self
        if len(self.classes) != 2 or positive not in self.classes:
            raise InputError(f"--positive {positive} must be one of two classes, not of {listing(self.classes)}.")
        return self.in_class_order((*(name for name in self.classes if name != positive), positive))


def write_predictions(path: Path, predictions: Predictions) -> None:
    columns = {"id": predictions.ids, "label": np.array(predictions.classes)[predictions.labels]}
    if predictions.groups is not None:
        columns["group"] = predictions.groups
    for name, values in zip(predictions.classes, predictions.probabilities.T, strict=True):
        columns[f"prob_{name}"] = values
    write_table(path, pd.DataFrame(columns))


def read_predictions(path: Path) -> Predictions:
    table = read_table(path, ["id", "label"])
    if not len(table):
        raise InputError(f"{path} has a header and no predictions.")
    ids = table.text("id")
    if ids.duplicated().any():
        line = ids.duplicated().idxmax()
        raise table.error(line, f"the id {ids[line]} is given twice. Each patch is scored once.")
    classes, probabilities = _probabilities(table)
    labels, notes = _labels(table, classes)
    groups, about_groups = _groups(table, ids)
    return Predictions(ids.to_numpy(), labels, probabilities, classes, groups, (*notes, *about_groups))


def _groups(table: Table, ids: pd.Series) -> tuple[NDArray | None, list[str]]:
    column = find_group_column(table)
    if column != "group":
        patients = patients_behind(table.text(column), ids) if column else tcga_patients(ids)
        if patients is not None and patients.notna().all():
            return patients.to_numpy(dtype=object), ["Groups are the TCGA patients that the file names."]
    if column is None:
        return None, []
    groups, notes = in_one_spelling(table.text(column), "Groups")
    return groups.to_numpy(), [f"The column {column} is taken as the group."] * (column != "group") + notes


def _probabilities(table: Table) -> tuple[tuple[str, ...], Floats]:
    matches = [match for name in table.cells.columns if (match := _SCORE_COLUMN.fullmatch(name))]
    are_logits = not any(match[1].lower() == "prob" for match in matches)
    matches = [match for match in matches if are_logits or match[1].lower() == "prob"]
    if not matches:
        raise InputError(f"{table.path} needs a column prob_<class> (or logit_<class>) for each class.")
    classes = tuple(match[2] for match in matches)
    values = np.column_stack([table.numbers(match[0]) for match in matches])
    if len(classes) == 1:
        classes = (_other_class(table, classes[0]), classes[0])
        values = np.hstack([np.zeros_like(values) if are_logits else 1 - values, values])
    if are_logits:
        return classes, softmax(values)
    outside = ((values < 0) | (values > 1)).any(axis=1)
    if outside.any():
        problem = "a probability is outside 0 to 1. Name the columns logit_<class> if they hold logits."
        raise table.error(table.cells.index[outside.argmax()], problem)
    sums = values.sum(axis=1)
    off = np.abs(sums - 1) > _SUM_TOLERANCE + 1e-9
    if off.any():
        problem = f"the probabilities add up to {sums[off][0]:.3g}, not 1. Every class needs its column."
        raise table.error(table.cells.index[off.argmax()], problem)
    return classes, values


def _other_class(table: Table, positive: str) -> str:
    others = sorted({label for label in table.text("label") if label.casefold() != positive.casefold()})
    if len(others) > 1:
        raise InputError(
            f"{table.path} has a score for {positive} only, but the labels {listing(others)}. "
            "Give a column prob_<class> for each class."
        )
    return others[0] if others else f"not {positive}"


def _labels(table: Table, classes: tuple[str, ...]) -> tuple[Indices, list[str]]:
    written = table.text("label")
    exact = {name: index for index, name in enumerate(classes)}
    loose = {name.casefold(): index for index, name in enumerate(classes)}
    plain = {label: re.sub(r"^(\d+)[.,]0+$", r"\1", label).casefold() for label in written.unique()}
    found = {label: exact.get(label, loose.get(plain[label])) for label in plain}
    notes = []
    positions = {str(index): index for index in range(len(classes))}
    if set(found.values()) == {None} and set(plain.values()) <= set(positions):
        found = {label: positions[plain[label]] for label in plain}
        meanings = listing((f"{index} is {name}" for index, name in enumerate(classes)), 10)
        notes.append(f"The labels are read as positions of the score columns: {meanings}.")
    labels = written.map(found)
    if labels.isna().any():
        line = labels.isna().idxmax()
        raise table.error(line, f"the label {written[line]} is none of the classes {listing(classes, 20)}.")
    return labels.to_numpy(dtype=np.intp), notes
