"""The one definition of the patient: the unit of every split, leakage check and interval.

A table's columns or a pattern state it (`stated_in`, `from_pattern`), and `identify` completes that from the file
names. Commands on patches call the unit a group, and commands on cells a case.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from histobench.errors import InputError, counted, listing
from histobench.files.conventions import in_one_spelling, loosely
from histobench.files.tables import Table
from histobench.notes import Remark

# From the coarsest level to the finest. A column named `group` can be of any level.
LEVELS = (("patient", "subject", "participant", "donor"), ("case",), ("slide", "wsi"), ("group",))
_LEVEL_COLUMNS = [
    re.compile(rf"(bcr)?({'|'.join(words)})((submitter|uu)?id|name|no|nr|num|number|barcode)?") for words in LEVELS
]
_PATIENT, _CASE, _SLIDE, _ANY_LEVEL = range(len(LEVELS))
_TCGA_PATIENT = r"^.*(TCGA-[A-Z0-9]{2}-[A-Z0-9]{4})"
_MITOS_FRAME = r"(?:^|[/\\])[AH](\d\d)_\d\d[A-D]{1,2}(?![A-Z0-9])[^/\\]*$"


@dataclass(frozen=True)
class Patients:
    """Each row's patient, or empty text where it is not known.

    `column` is the table's column that they come from. `chosen` says that the user named that column or gave a
    pattern, so that the names are taken as they are.
    """

    of_row: pd.Series
    column: str = ""
    chosen: bool = False
    notes: tuple[str, ...] = ()

    @property
    def known(self) -> pd.Series:
        return self.of_row != ""

    def noting(self, *notes: str) -> "Patients":
        return replace(self, notes=(*self.notes, *notes))


def level_of(column: str) -> int | None:
    """The position in `LEVELS` of a column such as `Patient_ID` or `slide`. None for a column of other things."""
    key = re.sub(r"[\W_]+", "", column.casefold())
    return next((level for level, pattern in enumerate(_LEVEL_COLUMNS) if pattern.fullmatch(key)), None)


def finest_column(table: Table) -> str | None:
    """The column of the slide, or else of the case or the patient."""
    levels = {name: level for name in table.cells.columns if (level := level_of(name)) not in (None, _ANY_LEVEL)}
    return max(levels, key=lambda name: levels[name] or 0, default=None)


def stated_in(table: Table, column: str | None = None) -> Patients:
    """Read each row's patient from the given column, or one that `--column` chose, or else the coarsest in `LEVELS`."""
    role = next((role for role in ("group", "patient", "case") if role in table.roles), None)
    if chosen := column or role:
        values = table.text(chosen, allow_empty=True)
        return Patients(values, column or table.roles[chosen], chosen=True)
    columns = [name for name in table.cells.columns if level_of(name) is not None]
    return coarsest([Patients(table.text(name, allow_empty=True), name) for name in columns], table.cells.index)


def coarsest(levels: Sequence[Patients], rows: pd.Index) -> Patients:
    """Take the patients from the coarsest of several columns. A row with no patient gets its case, or its slide."""
    filled = sorted((level for level in levels if level.known.any()), key=lambda level: level_of(level.column) or 0)
    found = filled[0] if filled else Patients(pd.Series("", index=rows, dtype=object))
    for level in filled[1:]:
        if _outranks(level, found):
            found, level = level, found
            note = f"The column {found.column} is used, and not {level.column}. --column group=NAME chooses another."
            found = found.noting(note) if level_of(level.column) != _SLIDE else found
        found = replace(found, of_row=_completed(found.of_row, level.of_row, level.column))
    return found


def _outranks(level: Patients, found: Patients) -> bool:
    """Whether the column `level` is to be used for the patients in place of `found`.

    Only the values can tell the level of a `group`, or which of `patient` and `patient_id` is the coarser.
    """
    rank, other = level_of(level.column), level_of(found.column)
    if rank == other or (rank, other) == (_ANY_LEVEL, _PATIENT):
        return _is_coarser(level.of_row, found.of_row)
    # Slides and cases may be numbered within a patient, and one slide of a tissue microarray holds many patients.
    return rank == _ANY_LEVEL and (other == _SLIDE or not _is_coarser(found.of_row, level.of_row))


def _divides(groups: pd.Series, patients: pd.Series) -> bool:
    """Whether some patient's rows lie in several groups, or in none."""
    pairs = pd.DataFrame({"group": groups, "patient": patients})[patients != ""].drop_duplicates()
    pairs = pairs.astype(str).apply(loosely).drop_duplicates()
    return bool(pairs["patient"].duplicated().any() or (pairs["group"] == "").any())


def _is_coarser(groups: pd.Series, patients: pd.Series) -> bool:
    """Whether `groups` keeps each patient whole and joins some.

    A column of only two values does not count: it is more likely to say treated or control than to name patients.
    """
    return groups.nunique() > 2 and not _divides(groups, patients) and _divides(patients, groups)


def _completed(patients: pd.Series, finer: pd.Series, column: str) -> pd.Series:
    """Fill in missing patients from the other rows of the same slide or case, or else with that slide or case."""
    lacking = (patients == "") & (finer != "")
    if not lacking.any():
        return patients
    keys, known = loosely(finer), patients != ""
    owners = pd.DataFrame({"key": keys, "patient": loosely(patients), "name": patients})[known]
    owners = owners.drop_duplicates(["key", "patient"]).drop_duplicates("key", keep=False).set_index("key")["name"]
    own_name = finer.mask(keys.isin(set(loosely(patients))), f"{column or 'group'} " + finer)
    return patients.mask(lacking, keys.map(owners).astype(object).fillna(own_name))


def from_pattern(paths: pd.Series, pattern: str, noun: str) -> Patients:
    """Find the patients with a regular expression: its first group, or else its whole match.

    It is searched for in the file names if all of them match, and otherwise in the whole paths.
    """
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise InputError(f"The {noun} pattern {pattern} is not a regular expression: {error}.") from error

    def search(texts: pd.Series) -> pd.Series:
        matches = map(compiled.search, texts)
        found = [(match[min(compiled.groups, 1)] or "") if match else "" for match in matches]
        return pd.Series(found, index=paths.index, dtype=object)

    found = search(paths.str.replace(r"^.*[/\\]", "", regex=True))
    if (found == "").any():
        in_paths = search(paths)
        found = in_paths.where(in_paths != "", found)
    if len(missed := paths[found == ""]):
        raise InputError(
            f"The {noun} pattern {pattern} finds no {noun} in {len(missed):,} of {counted(len(paths), 'path')}: "
            f"{listing(missed, 3)}."
        )
    example = f", such as {found.iloc[0]} for {paths.iloc[0]}" if len(paths) else ""
    return Patients(found, chosen=True, notes=(Remark(f"The pattern {pattern} gives the {noun}s{example}."),))


def tcga_patients(names: pd.Series) -> pd.Series:
    """The patient of the last TCGA barcode in each name, or empty text."""
    return _extracted(names, _TCGA_PATIENT)


def _extracted(names: pd.Series, pattern: str) -> pd.Series:
    distinct, search = names.unique(), re.compile(pattern).search
    found = {name: match[1] for name in distinct if (match := search(name.upper()))}
    return names.map(found).astype(object).fillna("")


def _named_patients(groups: pd.Series, paths: pd.Series) -> dict[str, pd.Series]:
    """Return each row's patient by the naming schemes of TCGA and MITOS, keyed by what messages call the scheme."""
    in_groups, frames = tcga_patients(groups), _extracted(paths, _MITOS_FRAME)
    return {
        "TCGA patients": in_groups.where(in_groups != "", tcga_patients(paths)),
        "MITOS slides (A03 and H03 are one slide on two scanners)": frames.mask(frames != "", "MITOS-" + frames),
    }


def identify(paths: pd.Series, stated: Patients | None, noun: str) -> Patients:
    """Each row's patient in one spelling, with notes on where they come from.

    Args:
        paths: Each row's file name or path. Barcodes in them give a patient to rows that have none, and join the
            slides of one patient.
        stated: What a table or a pattern says, if anything.
        noun: What the command's output calls the unit: "group" or "case".
    """
    found = stated or coarsest([], paths.index)
    if found.column and not found.chosen and found.column.casefold() != noun:
        found = found.noting(Remark(f"The column {found.column} is taken as the {noun}."))
    for scheme, named in _named_patients(found.of_row, paths).items():
        if not _divides(found.of_row, named):
            continue
        if found.chosen and found.known.all():
            found = found.noting(f"Some {scheme} have several of these {noun}s, which can hide leakage.")
            continue
        note: str = Remark(f"{noun.capitalize()}s are the {scheme} named in the paths.")
        if found.known.any():
            note = f"Some {scheme} have several {noun}s, such as slides. Each patient is taken as one {noun}."
        found = replace(found, of_row=_completed(named, found.of_row, found.column)).noting(note)
    names, respelled = in_one_spelling(found.of_row, f"{noun.capitalize()}s")
    return replace(found, of_row=names).noting(*respelled, *_alike_numbers(names, noun))


def _alike_numbers(names: pd.Series, noun: str) -> list[str]:
    """Warn of ids that are equal as numbers: a spreadsheet may have turned `007` into `7` in some rows only."""
    numbers = pd.Series([name for name in names.unique() if re.fullmatch(r"\d+([.,]0+)?", name)], dtype=object)
    alike = sorted(numbers[numbers.map(as_number).duplicated(keep=False)], key=as_number)
    return [f"These count as different {noun}s, though they are equal as numbers: {listing(alike, 6)}."] * bool(alike)


def as_number(name: object) -> str:
    """Normalise a name for comparison, ignoring letter case, so that `01`, `1` and `1.0` are equal."""
    return re.sub(r"^0*(\d+?)([.,]0+)?$", r"\1", str(name).strip().casefold())


def groups_of_patches(paths: pd.Series, stated: Patients | None) -> tuple[pd.Series | None, tuple[str, ...]]:
    """Each patch's group, or None if no patch has one, and notes."""
    found = identify(paths, stated, "group")
    if not found.known.any():
        return None, found.notes
    if unknown := int((~found.known).sum()):
        found = found.noting(
            f"No patient is known for {counted(unknown, 'patch')}. Each counts as a group of its own, which hides "
            "leakage among them and narrows the intervals. Give a group column or pattern."
        )
    return found.of_row.where(found.known, paths), found.notes


def stated_for_patches(table: Table, column: str | None = None) -> Patients:
    """As `stated_in`, but a gap is refused: a patch, unlike a whole image, is hardly ever a patient of its own."""
    stated = stated_in(table, column)
    if stated.column and not stated.known.all():
        line = (~stated.known).idxmax()
        written = table.cells.get(stated.column, stated.of_row)[line]
        raise table.error(line, f"{stated.column} is {written or 'empty'}.")
    return stated


def sites_of(paths: pd.Series, patients: pd.Series | None) -> pd.Series | None:
    """The submitting site of each row's TCGA barcode, for a table that has no `site`. None if no row has one."""
    barcodes = tcga_patients(paths)
    if patients is not None:
        barcodes = barcodes.where(barcodes != "", tcga_patients(patients))
    return barcodes.str[5:7] if (barcodes != "").any() else None
