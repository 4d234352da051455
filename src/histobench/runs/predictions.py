"""Patch predictions: the file from which every metric, comparison and report is computed."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from histobench.cohort.leakage import leaked_patients
from histobench.cohort.patients import (
    finest_column,
    groups_of_patches,
    identify,
    level_of,
    stated_for_patches,
    stated_in,
)
from histobench.cohort.splits import SPLITS, rows_of_split, split_key
from histobench.errors import InputError, counted, listing
from histobench.files.columns import names_in_header, read_columns
from histobench.files.conventions import are_numbers, in_natural_order, in_one_spelling, without_point_zero
from histobench.files.frames import TableSource
from histobench.files.tables import Table, column_key, write_table
from histobench.notes import Alert
from histobench.stats.classification import Indices, softmax
from histobench.stats.intervals import Floats
from histobench.stats.operating_point import DEFAULT_RULE, Calls, OperatingPoint, checked_rule, choose_operating_point

ROLES = ("id", "label", "score", "split", "group", "patient", "case")
_OTHER_NAMES = {
    "id": ("path", "file_path", "filepath", "file", "filename", "file_name", "image", "image_id", "image_name"),
    "label": ("y_true", "true_label", "ground_truth", "truth", "target", "class"),
}
_PREFIXES = {
    "prob": False,
    "logit": True,
    "probability|proba": False,
    r"p(?=[_ ]\d+$)": False,
}  # and if they are logits
_CALLS = ("pred", "prediction", "predicted", "predicted_label", "predicted_class", "y_pred", "y_hat")
_LONE_SCORES = ("score", "probability", "prob", "proba", "y_score", "y_prob", "y_proba", "logit")
_SUM_TOLERANCE = 0.02


@dataclass(frozen=True)
class Predictions:
    """A classifier's predictions, a row per patch. `labels` index `classes`; of two classes the second is positive.

    `others` holds the columns of the source as text, with a row for each patch. `calls` are at an operating point.
    """

    ids: NDArray
    labels: Indices
    probabilities: Floats
    classes: tuple[str, ...]
    groups: NDArray | None = None
    notes: tuple[str, ...] = ()
    others: pd.DataFrame | None = None
    calls: Calls | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def group_indices(self) -> Indices:
        """Number the units that an interval leaves out in turn: groups, or else patches. Row order does not matter."""
        return pd.factorize(self.ids if self.groups is None else self.groups, sort=True)[0]

    def take(self, rows: NDArray) -> "Predictions":
        groups = None if self.groups is None else self.groups[rows]
        chosen = {name: getattr(self, name)[rows] for name in ("ids", "labels", "probabilities")}
        others = None if self.others is None else self.others.iloc[rows]
        return replace(self, groups=groups, others=others, calls=self.calls and self.calls.take(rows), **chosen)

    def at(self, point: OperatingPoint | None) -> "Predictions":
        return replace(self, calls=point.apply(self.probabilities) if point else None)

    def in_class_order(self, classes: tuple[str, ...]) -> "Predictions":
        columns = [self.classes.index(name) for name in classes]
        labels = np.argsort(columns)[self.labels]
        calls = self.calls and self.calls.in_class_order(columns)
        return replace(self, classes=classes, labels=labels, probabilities=self.probabilities[:, columns], calls=calls)

    def with_positive(self, positive: str | None) -> "Predictions":
        if positive is None:
            return self
        if len(self.classes) != 2 or positive not in self.classes:
            raise InputError(f"--positive {positive} must be one of two classes, not of {listing(self.classes)}.")
        return self.in_class_order((*(name for name in self.classes if name != positive), positive))

    def to_frame(self) -> pd.DataFrame:
        columns = {"id": self.ids, "label": np.array(self.classes)[self.labels]}
        if self.groups is not None:
            columns["group"] = self.groups
        for name, values in zip(self.classes, self.probabilities.T, strict=True):
            columns[f"prob_{name}"] = values
        return pd.DataFrame(columns)


def call_columns(calls: Calls, classes: Sequence[str]) -> dict[str, NDArray]:
    """Return the columns that show an operating point in a table: `call`, and `calibrated_<class>`."""
    calibrated = {f"calibrated_{name}": values for name, values in zip(classes, calls.calibrated.T, strict=True)}
    return {"call": np.array(classes, dtype=object)[calls.called]} | calibrated


def operating_point_on(validation: Predictions, rule: str | None) -> OperatingPoint | None:
    """Choose an operating point. A `rule` that the user gives is refused where it can have no effect."""
    if rule and len(validation.classes) > 2:
        raise InputError(f"--operating-point chooses a threshold between two classes, not {len(validation.classes)}.")
    point = choose_operating_point(validation.labels, validation.probabilities, checked_rule(rule or DEFAULT_RULE))
    if rule and point is None:
        raise InputError("--operating-point needs validation patches of both classes, and all are of one.")
    return point


def write_predictions(path: Path, predictions: Predictions) -> None:
    """Write the predictions, and after them their `others`, but for columns that a reader would give a meaning."""
    others = pd.DataFrame() if predictions.others is None else predictions.others
    meant = {*ROLES, *_CALLS, *_LONE_SCORES, *_OTHER_NAMES["id"], *_OTHER_NAMES["label"]}
    scores = re.compile(rf"({'|'.join(_PREFIXES)})[_ ].+", re.IGNORECASE)
    kept = [name for name in others if not (column_key(name) in meant or scores.match(name)) and level_of(name) is None]
    write_table(path, pd.concat([predictions.to_frame(), others[kept].reset_index(drop=True)], axis=1))


def read_predictions(
    path: TableSource,
    *,
    split: str | None = None,
    positive: str | None = None,
    columns: Mapping[str, str] | None = None,
    labelled: bool = True,
    known_classes: Sequence[str] = (),
) -> Predictions:
    """Read any model's predictions.

    Args:
        path: A table with a `label` column, and a `prob_<class>` or `logit_<class>` column for each class.
        split: Keep only the rows whose `split` column says this.
        positive: The class that a lone column such as `probability` scores. By default the second.
        columns: The table's column for a role, as `--column` names it.
        labelled: If false, a table may lack `label`, and each patch then has its predicted class as its label.
        known_classes: The classes of a table that has no labels and a lone column of scores.
    """
    other_names = _other_names(path)
    labelled = labelled or bool(names_in_header(path) & {"label", *other_names["label"]})
    whole = read_columns(path, ["label" if labelled else "id"], columns, roles=ROLES, other_names=other_names)
    if not len(whole):
        raise InputError(f"{path} has a header and no predictions.")
    folder = whole.path.parent
    is_ours = folder.name == "predictions" and (folder.parent / "run.json").is_file()
    if is_ours and split is not None and split_key(split) == whole.path.stem:
        split = None
    table = whole if split is None else replace(whole, cells=whole.cells[rows_of_split(whole, split)])
    ids, about_ids = _ids(table)
    classes, probabilities, about_scores = _probabilities(
        table, positive, _distinct_labels(table) if labelled else pd.Series(known_classes, dtype=object)
    )
    labels, about_labels = _labels(table, classes) if labelled else (probabilities.argmax(axis=1), [])
    stated = stated_for_patches(table, "group" if is_ours and "group" in table else None)
    groups, about_groups = groups_of_patches(ids, stated)
    notes = (*_about_splits(whole, split), *table.notes, *about_ids, *about_scores, *about_labels, *about_groups)
    found = Predictions(
        ids.to_numpy(),
        labels,
        probabilities,
        classes,
        None if groups is None else groups.to_numpy(),
        notes,
        table.cells,
    )
    # A run writes its positive class last, whichever that is. Elsewhere, prob_1 may well stand before prob_0.
    ordered = tuple(in_natural_order(classes)) if are_numbers(classes) and not is_ours else classes
    if len(classes) == 2 and positive is None and (ordered != classes or classes[0].casefold() in ("positive", "pos")):
        why = "as the higher number" if ordered != classes else "as its column comes second"
        note = f"{ordered[1]} is the positive class, {why}. Pass --positive {ordered[0]} for the other."
        found = replace(found, notes=(note, *notes))
    return found.in_class_order(ordered)


def _other_names(path: TableSource) -> dict[str, tuple[str, ...]]:
    """Return other programs' names for each column.

    CLAM's label `Y` counts only beside `Y_hat`: alone, it is a coordinate.
    """
    is_clam = {"y", "y_hat"} <= names_in_header(path)
    return _OTHER_NAMES | ({"label": (*_OTHER_NAMES["label"], "y")} if is_clam else {})


def _ids(table: Table) -> tuple[pd.Series, list[str]]:
    """Return each row's id, and notes.

    A table of slides, as CLAM writes, uses its slides, and one with no names its row numbers.
    """
    column = "id" if "id" in table else finest_column(table)
    if column is None or (column != "id" and table.text(column, allow_empty=True).duplicated().any()):
        if table.index is not None and table.index.is_unique:  # a DataFrame's rows are paired by its index
            keys = table.index[table.cells.index].tolist()
            names = [f"row {key + 1}" if isinstance(key, int) else str(key) for key in keys]
            return pd.Series(names, index=table.cells.index, dtype=object), []
        numbers = pd.Series([f"row {n}" for n in range(1, len(table) + 1)], index=table.cells.index, dtype=object)
        return numbers, ["No column names the rows, so a comparison pairs them by their order. See --column id=NAME."]
    ids = table.text(column)
    if ids.duplicated().any():
        line = ids.duplicated().idxmax()
        raise table.error(line, f"the id {ids[line]} is given twice. Each patch is scored once.")
    return ids, []


def _about_splits(table: Table, split: str | None) -> list[str]:
    if "split" not in table:
        return []
    splits = table.text("split", allow_empty=True).map(split_key)
    if split is None:
        mixed = f"Rows of several splits are scored together ({listing(splits.unique())}). Choose one with --split."
        return [mixed] if splits.nunique() > 1 else []
    strange = splits[~splits.isin([*SPLITS, split_key(split)])]
    notes = [
        f"Left out: {counted(len(strange), 'row')} of the split {listing(name or 'none' for name in strange.unique())}."
    ] * bool(len(strange))
    compared = splits.isin(["train", "val", split_key(split)] if split_key(split) != "train" else [])
    paths = table.text("id", allow_empty=True) if "id" in table else pd.Series("", index=splits.index)
    patients = identify(paths, stated_in(table), "group").of_row
    seen = compared & (patients != "") & patients.isin(patients[splits == split_key(split)])
    return notes + [Alert(f"Leakage: {leak}") for leak in leaked_patients(patients[seen], splits[seen], "group")[1]]


def _probabilities(table: Table, positive: str | None, labels: pd.Series) -> tuple[tuple[str, ...], Floats, list[str]]:
    for prefix, are_logits in _PREFIXES.items():
        pattern = re.compile(rf"(?:{prefix})[_ ](.+)", re.IGNORECASE)
        if (matches := [match for name in table.cells.columns if (match := pattern.fullmatch(name))]) and (
            "score" not in table.roles
        ):
            classes = tuple(match[1] for match in matches)
            values = np.column_stack([table.numbers(match[0]) for match in matches])
            return *_checked(table, classes, values, are_logits, labels), []
    column = next((name for name in _LONE_SCORES if name in table), None)
    if column is None:
        raise InputError(
            f"{table.path} needs a column prob_<class> (or logit_<class>) for each class. Beside the label it has: "
            f"{listing(table.cells.columns.difference(['label']), 20)}. "
            "If one scores the positive class, pass --column score=NAME."
        )
    written = table.roles.get(column, column)
    values, scored = table.numbers(column)[:, None], _scored_class(labels, written, positive)
    if values.min() >= 0 and values.max() > 1 and column != "logit":
        raise InputError(
            f"{table.path}: {written} goes from {values.min():g} to {values.max():g}, so it holds neither "
            "probabilities nor logits. Divide percentages by 100, or name the column logit if it holds logits."
        )
    called = next((name for name in _CALLS if name in table), None)
    if called and values.min() >= 0.5 and table.text(called).nunique() > 1:
        raise InputError(
            f"{table.path}: {written} is never below 0.5, so it seems to be the confidence in {called}, and not one "
            "class's probability. Give a column prob_<class>."
        )
    are_logits = column == "logit" or ("prob" not in column and bool(values.min() < 0))
    note = f"The column {written} is read as the {'logit' if are_logits else 'probability'} of {scored}."
    return *_checked(table, (scored,), values, are_logits, labels), [
        note + " --positive names another class." * (not positive)
    ]


def _distinct_labels(table: Table) -> pd.Series:
    """Return each label once, without a `.0`. The index holds it as it is written."""
    written = table.text("label").drop_duplicates()
    return without_point_zero(written.set_axis(written.to_numpy()))


def _scored_class(labels: pd.Series, column: str, positive: str | None) -> str:
    """The class that the column's name ends in, or else the positive one."""
    classes = in_natural_order(in_one_spelling(labels, "Labels")[0])
    if named := [name for name in classes if f"_{column_key(column)}".endswith(f"_{column_key(name)}")]:
        return max(named, key=len)
    if positive is None and len(classes) == 1:
        return "1" if classes == ["0"] else classes[0]
    if not (positive or classes):
        raise InputError(f"Nothing says which class the column {column} scores. Name it prob_<class>.")
    return positive or classes[-1]


def _checked(
    table: Table, classes: tuple[str, ...], values: Floats, are_logits: bool, labels: pd.Series
) -> tuple[tuple[str, ...], Floats]:
    if len(classes) == 1:
        classes = (_other_class(table, labels, classes[0]), classes[0])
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


def _other_class(table: Table, labels: pd.Series, positive: str) -> str:
    others = sorted({label for label in labels if label.casefold() != positive.casefold()})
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
    plain = _distinct_labels(table).str.casefold().to_dict()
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
