"""Names that mean the same thing in every table and folder."""

from collections import Counter
from pathlib import PurePath

import pandas as pd

from histobench.errors import listing
from histobench.files.tables import Table

SPLITS = ("train", "val", "test")
_SPLIT_SPELLINGS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_GROUP_COLUMNS = (
    "group",
    "patient",
    "patient_id",
    "patientid",
    "case",
    "case_id",
    "caseid",
    "slide",
    "slide_id",
    "slideid",
)
_LAST_TCGA_PATIENT = r"^.*(TCGA-[A-Z0-9]{2}-[A-Z0-9]{4})"


def split_name(written: str) -> str | None:
    """`Train` is train, and `valid` and `validation` are val."""
    return _SPLIT_SPELLINGS.get(written.strip().casefold())


def splits_in(table: Table) -> pd.Series | None:
    """Each row's split, unless the table has no such column or leaves it empty."""
    if "split" not in table or (table.text("split", allow_empty=True) == "").all():
        return None
    written = table.text("split")
    splits = written.map(split_name)
    if splits.isna().any():
        line = splits.isna().idxmax()
        raise table.error(line, f"the split is {written[line]}, not train, val or test.")
    return splits


def loosely(names: pd.Series) -> pd.Series:
    """Equal for names that differ in letter case, in the form of their letters or in a final full stop."""
    return names.str.normalize("NFKC").str.casefold().str.rstrip(".")


def in_one_spelling(names: pd.Series, what: str) -> tuple[pd.Series, list[str]]:
    """`p1` and `P1` must not pass as two patients. Each name gets its first spelling, and a note says so."""
    distinct = names.drop_duplicates()
    first = distinct.groupby(loosely(distinct)).transform("first")
    if (respelled := distinct[distinct != first]).empty:
        return names, []
    note = f"{what} that differ only in letter case or in how they are typed count as one: {listing(respelled)}."
    return names.map(dict(zip(distinct, first, strict=True))), [note]


def find_group_column(table: Table) -> str | None:
    """The column that names the patient: `group`, or else the widest unit that the table fills in."""
    filled = (c for c in _GROUP_COLUMNS if c in table and (table.text(c, allow_empty=True) != "").any())
    return next(filled, None)


def tcga_patients(names: pd.Series) -> pd.Series:
    """The patient of the last TCGA barcode in each name, or NaN."""
    return names.str.upper().str.extract(_LAST_TCGA_PATIENT)[0]


def patients_behind(groups: pd.Series, ids: pd.Series) -> pd.Series | None:
    """The TCGA patients, if the groups or the ids all name one and some patient has several groups, such as slides."""
    for names in (groups, ids):
        patients = tcga_patients(names)
        if patients.notna().all() and patients.groupby(groups).nunique().max() == 1:
            return patients if patients.nunique() < groups.nunique() else None
    return None


def distinct_names(paths: list[str]) -> list[str]:
    """The shortest end of each path that tells it from the others."""
    parts = {path: PurePath(path).parts or (path,) for path in paths}
    ends = Counter(own[start:] for own in parts.values() for start in range(len(own)))
    shortest = {
        path: next((own[-n:] for n in range(1, len(own)) if ends[own[-n:]] == 1), own) for path, own in parts.items()
    }
    return [PurePath(*shortest[path]).as_posix() for path in paths]
