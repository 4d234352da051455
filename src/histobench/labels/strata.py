"""`--by` for labels, votes and detections: find each image's or cell's value of a column, and divide them by it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from histobench.cohort.strata import UNKNOWN, Strata, columns_named, divide, one_value_each, sites_from_barcodes
from histobench.errors import InputError
from histobench.files.tables import column_key
from histobench.labels.alignment import Aligned
from histobench.labels.cases import Cases
from histobench.labels.model import LabelSet
from histobench.labels.patch_tables import rows_of_patches
from histobench.stats.assignment import Indices
from histobench.stats.intervals import few_groups_note

_FACTS = ("case", "mpp", "image")


def _without_facts(table: pd.DataFrame) -> pd.DataFrame:
    """Drop the columns that `LabelSet.images` has, since options may have changed those."""
    return table.loc[:, [column_key(str(name)) not in _FACTS for name in table]]


def of_each_image(column: str, sets: Sequence[LabelSet], option: str = "--by") -> pd.Series:
    """Return the column's value for each image of the sets, which all have the same images."""
    images = sets[0].images.assign(image=sets[0].images.index)
    facts = images[list(_FACTS)]
    tables = [table for labels in sets for table in labels.image_columns]
    tables += [one.other_columns.set_axis(one.points["image"]) for one in sets if one.other_columns is not None]
    tables = [*map(_without_facts, tables), facts.loc[:, (facts.notna() & (facts != "")).any()]]
    stated = columns_named(column, sites_from_barcodes(tables, images["image"], images["case"]), option)
    return one_value_each(column, stated, images.index, "image")


def image_strata(column: str, aligned: Aligned) -> tuple[dict[str, Aligned], list[str]]:
    """Return, for each value of a column, the aligned sets on just the images that have it, and notes.

    The column is one of the image table or of any set's table of points or votes, or else `case`, `mpp` or `image`.
    Each part keeps the cases of the whole, and has none of its notes.
    """
    names, values = aligned.sets[0].images.index, of_each_image(column, aligned.sets)
    rows, notes = divide(column, values, "image", aligned.cases.of_image, aligned.cases.unit)
    if UNKNOWN in rows and not names[rows[UNKNOWN]].isin(aligned.sets[0].points["image"]).all():
        notes.append(f"A table of points cannot give the {column} of an image that has none. That of --images can.")
    quiet = [replace(labels, notes=(), excluded_images=()) for labels in aligned.sets]
    parts = {value: ([labels.on_images(names[own]) for labels in quiet], own) for value, own in rows.items()}
    return {value: _part(sets, aligned.cases, own) for value, (sets, own) in parts.items()}, notes


def _part(sets: list[LabelSet], cases: Cases, images: Indices) -> Aligned:
    present, of_image = np.unique(cases.of_image[images], return_inverse=True)
    notes = [*filter(None, [few_groups_note(len(present), cases.unit)])]
    return Aligned(sets, Cases([cases.names[case] for case in present], of_image, cases.unit, notes), notes)


def cell_strata(
    column: str, labels: LabelSet, units: Indices, unit: str, patches: Path | None = None
) -> tuple[Strata, list[str]]:
    """Return the points of each value of a column, and notes.

    A column of a vote table may differ within an image. With `patches`, the column is one of that patch table.
    """
    own = labels.other_columns
    if patches is not None:
        if own is None or "path" not in own:
            raise InputError(f"--patches is for votes on patches, and {labels.name} has no column of their paths.")
        values = columns_named(column, [rows_of_patches(own["path"], labels.name, patches)[0]])[0]
    elif own is not None and column_key(str(column)) in map(column_key, own.columns):
        values = columns_named(column, [own])[0]
    else:
        values = of_each_image(column, [labels]).iloc[labels.image_index]
    return divide(column, values, "cell", units, unit)
