"""Our CSV: `image,x,y`, with optional `label`, `score`, `case` and `mpp`."""

from pathlib import Path

import pandas as pd

from histobench.files.tables import Table, write_table
from histobench.labels.classes import has_no_classes
from histobench.labels.formats.options import ReadOptions, WriteOptions
from histobench.labels.formats.sources import open_table
from histobench.labels.image_facts import facts_in, known
from histobench.labels.model import LabelSet

COLUMNS = ("image", "x", "y")
# Were one of these passed over in silence, every class would count as one, or every detection as certain.
_LOOK_ALIKES = {
    "label": ("class", "class_name", "classification", "category", "labels", "type"),
    "score": ("confidence", "conf", "probability", "prob", "scores"),
}


def images_in(table: Table) -> pd.DataFrame:
    """Each image once. A fact may stand in some of its rows only, but may not differ between them."""
    facts = pd.DataFrame(facts_in(table), index=table.cells.index)
    images = facts[["image"]].drop_duplicates()
    for name in facts.columns[1:]:
        stated = facts.loc[known(facts[name]), ["image", name]].drop_duplicates()
        if (again := stated["image"].duplicated()).any():
            image = stated["image"][again.idxmax()]
            raise table.error(again.idxmax(), f"{image} has another {name} here than in an earlier line.")
        images = images.merge(stated, how="left", on="image")
    return images


def _other_names(table: Table) -> tuple[dict[str, str], list[str]]:
    """The column of each optional role."""
    columns, notes = {}, []
    for role, names in _LOOK_ALIKES.items():
        if role in table:
            columns[role] = role
        elif found := [name for name in names if name in table]:
            columns[role] = found[0]
            notes.append(f"The column {found[0]} is read as the {role}. --column {role}=NAME chooses another.")
    return columns, notes


def read(path: Path, options: ReadOptions) -> LabelSet:
    table = open_table(path, options, COLUMNS, set(COLUMNS).issubset)
    columns, notes = _other_names(table)
    points = {"image": table.text("image"), "x": table.numbers("x"), "y": table.numbers("y")}
    if "label" in columns:
        points["label"] = table.text(columns["label"], allow_empty=True)
    if "score" in columns:
        points["score"] = table.numbers(columns["score"], allow_empty=True)
    return LabelSet.build(points, images_in(table), name=str(path), notes=notes)


def write(labels: LabelSet, path: Path, options: WriteOptions) -> list[str]:
    rows = labels.points.join(labels.images[["case", "mpp"]], on="image")
    optional = [] if has_no_classes(labels) else ["label"]
    optional += [name for name in ("score", "case", "mpp") if known(rows[name]).any()]
    write_table(path, rows[[*COLUMNS, *optional]].convert_dtypes())
    return []
