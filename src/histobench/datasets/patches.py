"""A set of labelled patches, whatever it was read from."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from histobench.cohort.patients import Patients, groups_of_patches, sites_of
from histobench.cohort.splits import SPLITS, UNSPLIT
from histobench.errors import InputError, listing
from histobench.files.conventions import in_natural_order, loosely
from histobench.files.text import read_text

CLASSMAP = "classmap.txt"


@dataclass(frozen=True)
class PatchSet:
    """Labelled patches, with their classes in order.

    `rows` has `id` (the path as the dataset gives it), `path` (absolute), `label` and `split`, and `group`, `site` and
    `agreement` where they are known. A table's other columns follow under their own names. Data that is not split has
    the split `all`.
    """

    source: Path
    rows: pd.DataFrame
    classes: tuple[str, ...]
    notes: tuple[str, ...] = ()
    synthetic: bool = False
    task: str | None = None
    """The built-in task that this is. Its split is a published one, so leakage is reported and not refused."""
    as_in_paper: bool = False
    """It is split the way ChampKit's paper splits it, and has the sizes given there."""

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def has_groups(self) -> bool:
        return "group" in self.rows

    @property
    def splits(self) -> list[str]:
        present = set(self.rows["split"].unique())
        return [split for split in (*SPLITS, UNSPLIT) if split in present]

    def indices(self, split: str) -> NDArray[np.intp]:
        return np.flatnonzero(self.rows["split"] == split)

    def label_indices(self) -> NDArray[np.intp]:
        return pd.Index(self.classes).get_indexer(self.rows["label"])

    def with_note(self, note: str) -> "PatchSet":
        return replace(self, notes=(*self.notes, note))

    def with_groups(self, stated: Patients | None = None) -> "PatchSet":
        """Give each patch its patient and site, from what a table or a pattern states and from the file names."""
        groups, notes = groups_of_patches(self.rows["id"], stated)
        rows = self.rows if groups is None else self.rows.assign(group=groups)
        if "site" not in rows and (sites := sites_of(rows["id"], groups)) is not None:
            rows = rows.assign(site=sites)
        return replace(self, rows=rows, notes=(*self.notes, *notes))

    def with_positive(self, positive: str | None) -> "PatchSet":
        """Put the positive one of two classes last. With None, the order stays."""
        if positive is None:
            return self
        if len(self.classes) != 2 or positive not in self.classes:
            raise InputError(f"The positive class {positive} must be one of two, not of {listing(self.classes)}.")
        return replace(self, classes=(*(name for name in self.classes if name != positive), positive))


def class_order(labels: Iterable[str], folder: Path | None) -> tuple[str, ...]:
    """Order the classes as the folder's `classmap.txt` lists them, or else in natural order."""
    found = in_natural_order(labels)
    classmap = next((path for path in (folder.iterdir() if folder else ()) if path.name.lower() == CLASSMAP), None)
    if classmap is None:
        spellings = pd.Series(found)
        clashes = spellings[loosely(spellings).duplicated(keep=False)]
        if len(clashes):
            raise InputError(
                f"The classes {listing(clashes)} differ only in letter case or in how they are typed. "
                "Spell them alike"
                + (f", or list each in {folder / CLASSMAP} if they are different classes." if folder else ".")
            )
        return tuple(found)
    listed = [line.strip() for line in read_text(classmap).splitlines() if line.strip()]
    if twice := sorted({name for name in listed if listed.count(name) > 1}):
        raise InputError(f"{classmap} lists {listing(twice)} more than once.")
    if unlisted := [name for name in found if name not in listed]:
        raise InputError(
            f"{classmap} does not list the class {listing(unlisted)}. It lists, one a line: {listing(listed, 20)}."
        )
    return tuple(listed)
