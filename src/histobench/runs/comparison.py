"""Is A better than B? Both are scored on the same patients, so the test is paired."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from histobench.cohort.splits import split_key
from histobench.cohort.strata import lowest
from histobench.errors import InputError, counted, listing
from histobench.files.frames import TableSource, Values, columns_of
from histobench.files.tables import column_key, read_own_table
from histobench.notes import Alert, about
from histobench.results import Divisible, Result
from histobench.runs.arrays import Scorable, from_arrays, positive_of, stored_or_table
from histobench.runs.folder import RunFolder, paired_predictions
from histobench.runs.predictions import Predictions
from histobench.runs.scoring import METRIC_NAMES, figures_of, interval_notes, why_undefined
from histobench.runs.strata import strata_of
from histobench.stats.classification import at_threshold
from histobench.stats.intervals import Estimate, Figure, unused_option_notes
from histobench.stats.power import Power, power_of


@dataclass(frozen=True)
class AtOperatingPoints(Result, rows="metric=differences"):
    """Two models, each at its own threshold: `balanced_accuracy`, `sensitivity`, `specificity` and `f1`.

    `thresholds` has that of `a` and that of `b`. It is None for pooled folds, since each has its own.
    """

    thresholds: dict[str, float | None]
    a: dict[str, Estimate]
    b: dict[str, Estimate]
    differences: dict[str, Estimate]
    p_values: dict[str, float | None]


@dataclass(frozen=True)
class Comparison(Divisible, keys="**_differences * -differences", rows="metric=_metrics"):
    """Two models' scores and their differences, A minus B.

    `a`, `b`, `differences`, `p_values` and `power` are keyed by metric. With `by`, `worst` is the value at which A's
    AUROC is lowest against B's. `operating_point` is given for two classes, if both models have one stored.
    """

    n: int
    groups: int | None
    positive: str | None
    a: dict[str, Estimate]
    b: dict[str, Estimate]
    differences: dict[str, Estimate]
    p_values: dict[str, float | None]
    notes: list[str]
    power: dict[str, Power] = field(default_factory=dict, kw_only=True)
    operating_point: AtOperatingPoints | None = field(default=None, kw_only=True)

    @property
    def auroc_difference(self) -> Estimate:
        return self.differences["auroc"]

    @property
    def f1_difference(self) -> Estimate:
        return self.differences["f1"]

    def verdict(self) -> str:
        difference = self.auroc_difference
        if difference.low is None or difference.high is None:
            return "These data cannot say which AUROC is higher."
        if difference.low <= 0 <= difference.high:
            return "The AUROCs cannot be told apart: the interval of their difference includes zero."
        return f"{'A' if difference.low > 0 else 'B'} has the higher AUROC: the interval excludes zero."

    @property
    def _differences(self) -> dict[str, Estimate]:
        return {f"{key}_difference": value for key, value in self.differences.items()}

    @property
    def _metrics(self) -> dict[str, Any]:
        return {
            key: {"a": self.a[key].value, "b": self.b[key].value, "difference": found.value}
            | {"low": found.low, "high": found.high, "p_value": self.p_values[key]}
            for key, found in self.differences.items()
        }

    @property
    def stratum_row(self) -> dict[str, Any]:
        return {"n": self.n, "groups": self.groups, **self._metrics["auroc"]}

    def _remarks(self) -> list[str]:
        return [self.verdict(), *super()._remarks()]


def align(a: Predictions, b: Predictions) -> tuple[Predictions, Predictions]:
    """Put B in A's order, refusing two files that are not about the same patches, labels and groups."""
    if set(a.classes) != set(b.classes):
        raise InputError(f"A has the classes {listing(a.classes, 20)}, but B has {listing(b.classes, 20)}.")
    if len(a.classes) == 2 and a.classes != b.classes:
        raise InputError(f"{a.classes[1]} is positive in A, but {b.classes[1]} in B. Choose with --positive.")
    only = {"A": sorted(set(a.ids) - set(b.ids)), "B": sorted(set(b.ids) - set(a.ids))}
    if any(only.values()):
        sides = [f"{counted(len(ids), 'id')} only in {side} ({listing(ids, 2)})" for side, ids in only.items() if ids]
        raise InputError(f"A paired comparison needs the same patches. There are {' and '.join(sides)}.")
    b = b.in_class_order(a.classes).take(pd.Index(b.ids).get_indexer(a.ids))
    _refuse_differences("labels", a.ids[a.labels != b.labels].tolist())
    if a.groups is not None and b.groups is not None:
        _refuse_differences("groups", a.ids[pd.factorize(a.groups)[0] != pd.factorize(b.groups)[0]].tolist())
    groups = b.groups if a.groups is None else a.groups
    return replace(a, groups=groups), replace(b, groups=groups)


def _refuse_differences(what: str, ids: list[str]) -> None:
    if ids:
        raise InputError(f"A and B have different {what} for {counted(len(ids), 'patch')}: {listing(ids, 3)}.")


def _named_by_pixels(predictions: Predictions, run: Path) -> Predictions:
    """Name each patch by its file name and pixel digest, since a folder and a table give one patch different paths."""
    table = read_own_table(RunFolder(run).patches_file, ["id", "digest"])
    digests = dict(zip(table["id"], table["digest"], strict=True))
    names = pd.Series([f"{name.rpartition('/')[2]} (pixels {digests[name][:12]})" for name in predictions.ids])
    return predictions if names.duplicated().any() else replace(predictions, ids=names.to_numpy(dtype=object))


def compare(
    a: Scorable,
    b: Scorable,
    *,
    labels: Values | None = None,
    groups: Values | None = None,
    classes: Sequence[object] | None = None,
    logits: bool = False,
    split: str | None = None,
    positive: str | int | None = None,
    columns: Mapping[str, str] | None = None,
    by: str | None = None,
    resamples: int | None = None,
    seed: int | None = None,
) -> Comparison:
    """Compare two models on the same patches, by paired differences over patients.

    Args:
        a: A run or its folder, or a predictions file, DataFrame or dict as for `score`. With `labels`, it is an array
            of probabilities.
        b: Another. Differences are A minus B. Rows are paired by their `id`, or else by a DataFrame's index.
        labels: With arrays, the true label of each patch.
        groups: With arrays, each patch's patient. Without them, intervals take the patches as independent.
        classes: With arrays, the class of each column. By default 0, 1 and so on, or else the labels in sorted order.
        logits: The arrays hold logits, and not probabilities.
        split: Which predictions of a run folder, or which rows of a file with a `split` column.
        positive: The positive one of two classes. By default, the second.
        columns: The column of a file for a role, such as {"label": "diagnosis"}.
        by: A column of the table, or of a run's patch table, such as "site". The result's `by` then has the figures
            for each of its values.
        resamples: Has no effect, and a note says so if it is given.
        seed: Likewise.

    Example:
        >>> found = compare([0.1, 0.2, 0.7, 0.8], [0.1, 0.4, 0.35, 0.8], labels=[0, 0, 1, 1])
        >>> float(found.auroc_difference)
        0.25
    """
    sources: list[TableSource] = []
    notes: list[str] = []
    if labels is not None and all(isinstance(given, pd.Series | pd.DataFrame) for given in (a, b)):
        columns_of(a=pd.DataFrame(a).iloc[:, 0], b=pd.DataFrame(b).iloc[:, 0])  # refuses rows in different orders
    for name, given in (("a", a), ("b", b)):
        if labels is None:
            advice = "For arrays, call `compare(a, b, labels=labels)`."
            sources.append(stored_or_table(given, name.upper(), advice, groups=groups, classes=classes, logits=logits))
        else:
            frame, about_classes = from_arrays(labels, given, name, groups, classes, logits)
            sources.append(frame)
            notes += about_classes
    positive = positive_of(positive, a, b, classes=classes)
    first, second = paired_predictions(sources, split, positive, columns, with_columns=by is not None, with_calls=True)
    folds = [folds_of(source, one) for source, one in zip(sources, (first, second), strict=True)]
    runs = [source for source in sources if isinstance(source, Path) and source.is_dir()]
    if set(first.ids) != set(second.ids) and len(runs) == 2:
        first, second = _named_by_pixels(first, runs[0]), _named_by_pixels(second, runs[1])
    order = pd.Index(second.ids).get_indexer(first.ids)
    first, second = align(first, second)
    notes += _about_folds(folds[0], None if folds[1] is None else folds[1][order])
    notes += _about_operating_points(first, second, split)
    found = _paired(first, second) if by is None else _paired_by(first, second, by)
    caution = "This compares two trained models. Another seed of either would score differently."
    return replace(found, notes=[*notes, *found.notes, caution, *unused_option_notes(resamples, seed)])


def folds_of(source: TableSource, predictions: Predictions) -> NDArray | None:
    """Return each patch's fold, if these are the predictions of a cross-validated run or have a column `fold`."""
    table = predictions.others
    if isinstance(source, Path) and source.is_dir():
        run = RunFolder(source)
        table = run.with_patch_columns(predictions, "test") if run.folds() else None
    named = [] if table is None else [values for name, values in table.items() if column_key(str(name)) == "fold"]
    return named[0].to_numpy() if named and named[0].nunique() > 1 else None


def _about_folds(a: NDArray | None, b: NDArray | None) -> list[str]:
    if a is None or b is None:
        return []
    (of_a, names_a), (of_b, names_b) = pd.factorize(a), pd.factorize(b)
    if (of_a == of_b).all():
        return [
            f"A and B were cross-validated on the same {len(names_a)} folds. Folds share training patients, so the "
            "intervals can be a little too narrow, and a p-value just below 0.05 is weak evidence."
        ]
    return [
        Alert(
            f"A and B were cross-validated on different folds ({len(names_a)} and {len(names_b)}). The patches are "
            "paired, but the difference comes from the folds as well as from the models."
        )
    ]


def _about_operating_points(first: Predictions, second: Predictions, split: str | None) -> list[str]:
    if len(first.classes) > 2 or not (first.calls or second.calls):
        return []
    if first.calls is None or second.calls is None:
        return [f"{'B' if first.calls else 'A'} has no stored operating point, so the calls are compared only at 0.5."]
    notes = []
    if first.calls.rule != second.calls.rule:
        notes.append(
            f"The thresholds were chosen differently: A's for {first.calls.rule}, B's for {second.calls.rule}."
        )
    if split and split_key(split).endswith("val"):
        notes.append("The thresholds were chosen on these patches, which flatters the scores at them.")
    return notes


def _at_operating_points(first: Predictions, second: Predictions) -> AtOperatingPoints | None:
    if first.calls is None or second.calls is None or len(first.classes) > 2:
        return None
    of_a, of_b = (
        at_threshold(one.labels, one.probabilities, one.group_indices(), calls.called)
        for one, calls in ((first, first.calls), (second, second.calls))
    )
    thresholds = {"a": first.calls.threshold, "b": second.calls.threshold}
    return AtOperatingPoints(thresholds, **_side_by_side(of_a, of_b, why_undefined(first)))


def _side_by_side(of_a: dict[str, Figure], of_b: dict[str, Figure], if_undefined: str) -> dict[str, Any]:
    """Return the fields `a`, `b`, `differences` and `p_values`."""
    paired = {key: of_a[key] - of_b[key] for key in of_a}
    sides = {"a": of_a, "b": of_b, "differences": paired}
    found = {name: {key: one.estimate(if_undefined) for key, one in side.items()} for name, side in sides.items()}
    return found | {"p_values": {key: one.p_value() for key, one in paired.items()}}


def _paired_by(first: Predictions, second: Predictions, column: str) -> Comparison:
    strata, notes = strata_of(column, [first, second])
    whole, plain = _paired(first, second), [replace(one, notes=(), others=None) for one in (first, second)]
    by = {name: _paired(*(one.take(rows) for one in plain)) for name, rows in strata.items()}
    worst, about_worst = lowest(column, {name: one.auroc_difference for name, one in by.items()}, "A minus B in AUROC")
    notes += [*about_worst, f"The p-values for each {column} are not adjusted for their number."]
    return replace(whole, notes=notes + whole.notes, by_column=column, by=by, worst=worst)


def _paired(first: Predictions, second: Predictions) -> Comparison:
    of_a, of_b = figures_of(first), figures_of(second)
    paired = {key: of_a[key] - of_b[key] for key in of_a}
    n_units = int(first.group_indices().max()) + 1
    power = {key: power_of(result, n_units) for key, result in paired.items()}
    notes = power["auroc"].notes("AUROC", "patch" if first.groups is None else "patient")
    notes += about("A", first.notes) + about("B", second.notes)
    notes += interval_notes(replace(first, notes=()), {METRIC_NAMES[k]: v for k, v in paired.items()})
    return Comparison(
        n=len(first),
        groups=None if first.groups is None else n_units,
        positive=first.classes[1] if len(first.classes) == 2 else None,
        **_side_by_side(of_a, of_b, why_undefined(first)),
        notes=notes,
        power=power,
        operating_point=_at_operating_points(first, second),
    )
