"""The checks before every training: unreadable files, class balance and leakage."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from histobench.cohort.folds import MAX_FOLDS
from histobench.cohort.leakage import in_several_splits, leaked_patients
from histobench.cohort.splits import UNSPLIT
from histobench.datasets.arrays import Data, Images, open_patches, table_and_pixels
from histobench.datasets.patches import PatchSet
from histobench.datasets.pixels import Pixels
from histobench.datasets.tasks import get_task
from histobench.errors import counted, listing
from histobench.files.conventions import in_natural_order, loosely
from histobench.files.frames import Values
from histobench.results import Result
from histobench.stats.intervals import Estimate
from histobench.stats.sites import label_from_site

_IMBALANCE = 5
_SITE_SHORTCUT = 0.65


@dataclass(frozen=True)
class Audit(Result, rows="split=splits"):
    """What checking a patch dataset found.

    `splits` gives each split's `n`, `groups` and count per class, and `folds` does so for a `fold` column. The
    duplicates count surplus copies. `leakage` says in sentences what the splits share, `warnings` what else affects the
    scores, and `notes` the rest. `site_auroc` is how well the site alone predicts the label.
    """

    classes: list[str]
    splits: dict[str, dict[str, Any]]
    leaked_groups: list[str]
    duplicates_across_splits: int
    duplicates_within_splits: int
    shared_images: list[list[str]]
    unreadable: list[str]
    leakage: list[str]
    warnings: list[str]
    notes: list[str]
    synthetic: bool
    folds: dict[str, dict[str, Any]] | None = None
    site_auroc: Estimate | None = None

    @property
    def passed(self) -> bool:
        return not self.leakage and not self.unreadable

    def _remarks(self) -> list[str]:
        return [*self.leakage, *self.unreadable[:5], *self.warnings, *super()._remarks()]

    def balance_table(self, *, of_folds: bool = False) -> tuple[list[str], list[list[object]]]:
        """The header and rows of patches per class and split, or per class and fold."""
        parts = {f"Fold {name}": fold for name, fold in (self.folds or {}).items()} if of_folds else self.splits
        splits = parts.values()
        rows: list[list[object]] = [[name, *(split["classes"][name] for split in splits)] for name in self.classes]
        rows.append(["All patches", *(split["n"] for split in splits)])
        rows.append(["Groups", *(split["groups"] or "unknown" for split in splits)])
        return ["Class", *parts], rows


def audit_data(
    data: Data,
    *,
    labels: Values | None = None,
    groups: Values | None = None,
    splits: Values | None = None,
    pixels: Images | None = None,
    group_pattern: str | None = None,
    group_column: str | None = None,
    paper_split: bool = False,
    columns: Mapping[str, str] | None = None,
) -> Audit:
    """Check a dataset without training on it: for leakage, copies, unreadable files and the balance of its classes.

    Args:
        data: A folder of patches, a patch table, a task's name, a DataFrame with `label` and perhaps `path` and
            `patient`, or the patches as a uint8 array of shape (patches, height, width, 3).
        labels: With an array, each patch's class.
        groups: With an array, each patch's patient.
        splits: With an array, each patch's split: "train", "val" or "test".
        pixels: With a DataFrame, its patches as an array or as PIL images, in place of files.
        group_pattern: A regular expression that finds the patient in a patch's path.
        group_column: The table's column that names the patient.
        paper_split: For the MSI tasks, check the split of ChampKit's paper.
        columns: The table's column for a role, such as `{"label": "diagnosis"}`.

    Example:
        >>> table = {"label": ["a", "b", "a"], "patient": [1, 2, 2], "split": ["train", "train", "test"]}
        >>> audit_data(table).leakage
        ['1 group is in both train and test: 2.']
    """
    table, pixels = table_and_pixels(data, pixels, labels=labels, groups=groups, splits=splits)
    patches, scanned = open_patches(
        data,
        table,
        pixels,
        group_pattern=group_pattern,
        group_column=group_column,
        paper_split=paper_split,
        columns=columns,
    )
    if paper_split and not (patches.task and get_task(patches.task).layout == "msi"):
        patches = patches.with_note("--paper-split has no effect: only the MSI tasks have another split.")
    return audit_patches(patches, scanned)


def audit_patches(patches: PatchSet, pixels: Pixels) -> Audit:
    """Check patches that are already read for leakage, copies, unreadable files and class balance."""
    rows = patches.rows.assign(digest=pixels.contents)
    readable = rows[rows["digest"] != ""]
    copies = readable[readable["digest"].duplicated(keep=False)]
    per_split = copies.drop_duplicates(["digest", "split"])
    within, across = len(copies) - len(per_split), int(per_split["digest"].duplicated().sum())
    shared = per_split[per_split["digest"].duplicated(keep=False)]
    shared_images = [list(ids) for _, ids in shared.groupby("digest", sort=False)["id"]]
    leaked_groups, leakage = leaked_patients(rows["group"], rows["split"], "group") if patches.has_groups else ([], [])
    if shared_images:
        examples = listing((" = ".join(ids) for ids in shared_images), 3)
        exact = in_several_splits(pd.Series(pixels.digests), rows["split"].reset_index(drop=True))
        turned = (
            ", some of them flipped or turned"
            if len(set(pixels.contents[exact.to_numpy()])) < len(shared_images)
            else ""
        )
        images = counted(len(shared_images), "image")
        leakage.append(f"Identical pixels are in more than one split, for {images}{turned}: {examples}.")
    splits = {split: _describe(patches, rows["split"] == split) for split in patches.splits}
    notes = [*patches.notes, *_size_notes(pixels)]
    if not patches.has_groups:
        notes.append(
            "No patient or slide is known, so splits that share one cannot be noticed. "
            "Give a group column or --group-pattern if there are any."
        )
    if within:
        notes.append(f"Surplus copies of identical pixels inside a split: {within:,}.")
    warnings = _balance_warnings(splits) + _conflict_warnings(copies)
    folds = None
    if "fold" in rows and 0 < len(names := in_natural_order(set(rows["fold"].unique()) - {""})) <= MAX_FOLDS:
        folds = {name: _describe(patches, rows["fold"] == name) for name in names}
        warnings += _fold_warnings(rows[rows["fold"] != ""], folds)
    if site_auroc := _site_auroc(patches):
        sentence = f"The site alone predicts the label with an AUROC of {site_auroc}."
        if (site_auroc.value or 0) >= _SITE_SHORTCUT and (site_auroc.low or 1) > 0.5:
            warnings.append(
                f"{sentence} A model can score well by telling sites apart: see --by site and --folds site."
            )
        elif (site_auroc.value or 0) > 0.5:
            notes.append(sentence)
        else:
            notes.append("The site alone predicts the label of other patients no better than chance.")
    return Audit(
        classes=list(patches.classes),
        splits=splits,
        leaked_groups=leaked_groups,
        duplicates_across_splits=across,
        duplicates_within_splits=within,
        shared_images=shared_images,
        unreadable=pixels.unreadable,
        leakage=leakage,
        warnings=warnings,
        notes=notes,
        synthetic=patches.synthetic,
        folds=folds,
        site_auroc=site_auroc,
    )


def _describe(patches: PatchSet, chosen: pd.Series) -> dict[str, Any]:
    rows = patches.rows[chosen]
    counts = rows["label"].value_counts()
    return {
        "n": len(rows),
        "groups": rows["group"].nunique() if patches.has_groups else None,
        "classes": {name: int(counts.get(name, 0)) for name in patches.classes},
    }


def _fold_warnings(rows: pd.DataFrame, folds: dict[str, dict[str, Any]]) -> list[str]:
    warnings = [
        f"Fold {name} has no patch of the class {listing(absent, 20)}."
        for name, facts in folds.items()
        if (absent := [label for label, n in facts["classes"].items() if not n])
    ]
    if "group" in rows and (leaked := leaked_patients(rows["group"], rows["fold"], "group")[0]):
        warnings.append(f"These groups are in more than one fold: {listing(leaked)}.")
    return warnings


def _site_auroc(patches: PatchSet) -> Estimate | None:
    rows = patches.rows
    if "site" not in rows or (sites := loosely(rows["site"]))[sites != ""].nunique() < 2:
        return None
    patients = pd.factorize(rows["group" if patches.has_groups else "id"], sort=True)[0]
    found = label_from_site(patches.label_indices(), pd.factorize(sites)[0], patients).estimate()
    return None if found.value is None else found


def _balance_warnings(splits: dict[str, dict[str, Any]]) -> list[str]:
    warnings = []
    for split, facts in splits.items():
        where = "The data" if split == UNSPLIT else f"The {split} split"
        counts = {name: n for name, n in facts["classes"].items() if n}
        if absent := [name for name in facts["classes"] if name not in counts]:
            warnings.append(f"{where} has no patch of the class {listing(absent, 20)}.")
        rare, common = min(counts, key=counts.__getitem__), max(counts, key=counts.__getitem__)
        if counts[common] > _IMBALANCE * counts[rare]:
            warnings.append(f"{where} is unbalanced: {counts[common]:,} of {common}, {counts[rare]:,} of {rare}.")
    if UNSPLIT not in splits and "test" not in splits:
        warnings.append("There is no test split, so there will be no test score.")
    return warnings


def _conflict_warnings(copies: pd.DataFrame) -> list[str]:
    labelled = copies.drop_duplicates(["digest", "label"])
    conflicts = labelled[labelled["digest"].duplicated(keep=False)]
    pairs = [" = ".join(ids) for _, ids in conflicts.groupby("digest", sort=False)["id"]]
    return [f"Identical pixels have different labels: {listing(pairs, 3)}."] if pairs else []


def _size_notes(pixels: Pixels) -> list[str]:
    sizes, counts = np.unique(pixels.sizes[pixels.sizes[:, 0] > 0], axis=0, return_counts=True)
    common = [f"{sizes[i][0]} x {sizes[i][1]} px ({counts[i]:,})" for i in np.argsort(-counts, kind="stable")]
    return [f"The patches differ in size, and are resized: {listing(common, 3)}."] if len(sizes) > 1 else []
