"""The image table: a row for each image or slide, with its file, patient, site, split and resolution."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from histobench.cohort.patients import Patients, identify, stated_in
from histobench.cohort.splits import rows_of_split, splits_in
from histobench.errors import InputError, listing
from histobench.files.columns import names_in_header, read_columns
from histobench.files.tables import Table, column_key, write_table

# What can be known of an image, each with its value where it is not. `case_column` and `case_chosen` say where the
# case comes from, as in `Patients`.
IMAGE_FACTS: dict[str, Any] = {
    "case": "",
    "width": np.nan,
    "height": np.nan,
    "mpp": np.nan,
    "file": "",
    "bounds_x": np.nan,
    "bounds_y": np.nan,
    "case_column": "",
    "case_chosen": False,
}
ROLES = ("image", "file", "case", "patient", "group", "split", "mpp", "width", "height")
_MEASURES = ("width", "height", "bounds_x", "bounds_y")


def known(values: pd.Series) -> pd.Series:
    """Return which values are neither NaN nor empty text."""
    return values.notna() & (values != "")


@dataclass(frozen=True)
class ImageTable:
    """An image table. `images` is indexed by name, in the order of `rows`, and has every column of `IMAGE_FACTS`.

    `file` is where the table says that an image is, whether or not it is there.
    """

    rows: Table
    images: pd.DataFrame

    def splits(self) -> pd.Series:
        """Train, val or test for each image. In a table without splits, all are for training."""
        splits = splits_in(self.rows)
        return pd.Series("train" if splits is None else splits.to_numpy(), index=self.images.index)

    def of_split(self, split: str | None) -> tuple[pd.Index, str]:
        """Return the names of a split's images, or of all with None, and as text the splits that are left out."""
        if split is None:
            return self.images.index, ""
        chosen = rows_of_split(self.rows, split)
        others = self.rows.text("split", allow_empty=True)[~chosen].unique()
        return self.images.index[chosen.to_numpy()], listing(name or "none" for name in others)


def read_image_table(path: Path, columns: Mapping[str, str] | None = None) -> ImageTable:
    """Read an image table. `columns` names the table's column for a role, as `--column` does."""
    table = read_columns(path, ["image"], columns, roles=ROLES)
    names = table.text("image")
    if names.empty:
        raise InputError(f"{path} lists no images.")
    if names.duplicated().any():
        line = names.duplicated().idxmax()
        raise table.error(line, f"{names[line]} is listed twice.")
    places = table.text("file", allow_empty=True) if "file" in table else names
    files = [str(path.parent / place.replace("\\", "/")) for place in places.where(places != "", names)]
    facts = facts_in(table) | {name: table.numbers(name, allow_empty=True) for name in _MEASURES if name in table}
    images = pd.DataFrame(IMAGE_FACTS | facts | {"file": files}, index=table.cells.index)
    return ImageTable(table, images.astype({"image": str, "case": str}).set_index("image"))


def columns_for(path: Path, columns: Mapping[str, str]) -> dict[str, str]:
    """Return the `--column` choices that apply to the image table, out of those given for it and the labels."""
    header = names_in_header(path) if columns else set()
    own = {role: name for role, name in columns.items() if role in ROLES and column_key(name) in header}
    return {role: name for role, name in own.items() if role != "image" or "image" not in header}


def facts_in(table: Table) -> dict[str, Any]:
    """The image, case and mpp of each row, in a table of images or of points."""
    facts = {"image": table.text("image"), **as_facts(stated_in(table))}
    if "mpp" in table:
        facts["mpp"] = table.numbers("mpp", allow_empty=True)
        if (facts["mpp"] <= 0).any():
            raise table.error(table.cells.index[(facts["mpp"] <= 0).argmax()], "mpp must be above 0.")
    return facts


def as_facts(patients: Patients) -> dict[str, Any]:
    """The columns of `IMAGE_FACTS` that hold the patients."""
    return {"case": patients.of_row, "case_column": patients.column, "case_chosen": patients.chosen}


def stated_for(images: pd.DataFrame) -> Patients:
    """Return the `Patients` that the `IMAGE_FACTS` columns hold. It is the reverse of `as_facts`."""
    stated = images[images["case"] != ""]
    columns = [name for name in stated["case_column"].unique() if name]
    return Patients(images["case"], " or ".join(columns), bool(len(stated) and stated["case_chosen"].all()))


def patients_of(images: pd.DataFrame) -> Patients:
    """Each image's patient, from its facts and its name."""
    return identify(images.index.to_series(), stated_for(images), "case")


def write_image_table(images: pd.DataFrame, path: Path) -> None:
    """Write the facts that are known. Files get absolute paths, so that the table can be moved."""
    files = [str(Path(file).absolute()) if file else "" for file in images["file"]]
    images = images.assign(file=files)
    columns = [name for name in ("case", "width", "height", "mpp", "file") if known(images[name]).any()]
    write_table(path, images[columns].convert_dtypes().reset_index())
