"""Cross-validate a detector: divide the cases into folds, and pool the folds' detections. Imports no PyTorch."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd
from scipy import special

from histobench.cohort.folds import folds_in_column, folds_in_file
from histobench.detect.data import DetectionData, leakage_in, ready_to_train, share_out_cases, units_of, with_validation
from histobench.errors import CheckFailed, InputError, counted, listing
from histobench.files.conventions import in_natural_order
from histobench.labels.model import LabelSet
from histobench.labels.strata import of_each_image
from histobench.runs.detector import DetectorResult, on_one_threshold


def assign_folds(
    labels: LabelSet, classes: Sequence[str], folds: int | str | Path, *, allow_leakage: bool = False
) -> pd.Series:
    """Return each image's fold, or empty text for one that is in none.

    `folds` is their number, a file that gives each case's, or a column of the image table. Drawn folds are the same
    for every seed, so that runs stay comparable.
    """
    images = labels.images
    if isinstance(folds, int):
        cases = len(set(units_of(images))) if len(images) else 0
        if not 2 <= folds <= cases:
            raise InputError(f"--folds must be from 2 to the {counted(cases, 'case')} that the folds are made of.")
        return (share_out_cases(labels, classes, [1 / folds] * folds) + 1).astype(str)
    if isinstance(folds, Path) or Path(folds).suffix.lower() in (".json", ".csv", ".tsv") or Path(folds).is_file():
        return folds_in_file(Path(folds), images["case"])
    rows = of_each_image(folds, [labels], "--folds").to_frame(folds)
    return folds_in_column(rows, folds, images["case"], images["digest"], allow_leakage=allow_leakage).of_row


def fold_tables(
    labels: LabelSet, classes: Sequence[str], folds: int | str | Path, *, allow_leakage: bool = False
) -> dict[str, pd.DataFrame]:
    """Return the image table of each fold: that fold is its test split, and val is held out from the others."""
    assigned, tables = assign_folds(labels, classes, folds, allow_leakage=allow_leakage), {}
    labels = labels.on_images(assigned.index[assigned != ""])
    for fold in in_natural_order(assigned[assigned != ""]):
        images = labels.images.assign(split=assigned.eq(fold).map({True: "test", False: "train"}))
        tables[fold] = with_validation(replace(labels, images=images), classes).images
    return tables


def in_folds(data: DetectionData, folds: int | str, *, allow_leakage: bool) -> DetectionData:
    """Return the data with every image to be tested once, and with each fold's own data in `folds`."""
    tables, parts = fold_tables(data.labels, data.classes, folds, allow_leakage=allow_leakage), {}
    for name, table in tables.items():
        if not allow_leakage and (leaks := leakage_in(table)):
            raise CheckFailed(" ".join([f"Fold {name}:", *leaks, "Keep them in one fold, or pass --allow-leakage."]))
        try:
            parts[name] = ready_to_train(
                replace(data, labels=replace(data.labels, notes=())).with_splits(table["split"])
            )
        except InputError as error:
            raise InputError(f"Fold {name}: {error}") from error
    tested = pd.concat(pd.Series(name, table.index[table["split"] == "test"]) for name, table in tables.items())
    labels, notes = data.labels.on_images(tested.index), []
    if unused := len(data.labels.images) - len(tested):
        notes.append(f"Left out: {counted(unused, 'image')} with no {folds}.")
    if len(splits := labels.images["split"].unique()) > 1 and folds != "split":
        notes.append(f"The folds are of the splits {listing(splits)} together.")
    notes += [_of_fold(name, note) for name, part in parts.items() for note in part.labels.notes]
    labels = replace(labels, images=labels.images.assign(split="test", fold=tested)).noting(*notes)
    return replace(data, labels=labels, folds=parts)


def _of_fold(name: str, note: str) -> str:
    """Name the fold in a note. One on leakage keeps its first word, by which the methods text finds it."""
    rest = note.removeprefix("Leakage: ")
    return type(note)(f"{note.removesuffix(rest)}Fold {name}: {rest}")


def mean_thresholds(runs: list[DetectorResult]) -> dict[str, float]:
    """Each class's mean threshold over the runs. It is taken of the logits, as the average of their models is."""
    logits = special.logit(pd.DataFrame([run.thresholds for run in runs]).clip(lower=1e-4))
    return {str(name): round(float(value), 4) for name, value in special.expit(logits.mean()).items()}


def pooled_detections(runs: list[DetectorResult], thresholds: dict[str, float]) -> pd.DataFrame:
    """Join the folds' test detections. Those above `thresholds` are those above their own fold's."""
    return pd.concat(on_one_threshold(run.detections("test").points, run.thresholds, thresholds) for run in runs)
