"""Class names: their spellings, and which class a comparison is about."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from histobench.errors import InputError, counted, listing
from histobench.files.frames import cell_text
from histobench.labels.model import HARD_NEGATIVE, MITOSIS, UNCLASSIFIED, LabelSet, left_out
from histobench.notes import Remark

_MITOSES = ["mitosis", "mitoses", "mitose", "mitosen", "mitoticfigure", "mitoticfigures"]
_CANONICAL = {
    **dict.fromkeys(_MITOSES, MITOSIS),
    **{denial + name: HARD_NEGATIVE for denial in ("non", "not") for name in _MITOSES},
    **dict.fromkeys(["hardnegative", "hardnegatives", "mitoticfigurelookalike"], HARD_NEGATIVE),
    UNCLASSIFIED: UNCLASSIFIED,
}
# The other classes that need no remark. Any further one could be a misspelling.
_EXPECTED = {HARD_NEGATIVE, UNCLASSIFIED}


def canonical(name: str) -> str:
    """Return `mitosis` or `hard-negative` for the spellings that public datasets use. Any other name is kept."""
    name = cell_text(name)  # from Python, a class may be a number
    spelling = re.sub(r"[\s_.-]+", "", unicodedata.normalize("NFKC", name)).casefold()
    return _CANONICAL.get(spelling, unicodedata.normalize("NFC", name.strip())) or UNCLASSIFIED


def _key(name: str) -> str:
    return canonical(name).casefold()


def with_class_names(labels: LabelSet, renames: Mapping[str, str]) -> LabelSet:
    """Apply the user's names, then the canonical ones. Letter case does not make another class."""
    used = Counter(labels.counts) + Counter(labels.votes["label"].value_counts().to_dict())
    by_class = {_key(old): new for old, new in renames.items()}
    by_spelling = {old.casefold(): new for old, new in renames.items()}
    spelling: dict[str, str] = {}
    names, notes = {}, []
    for name, _ in used.most_common():
        new = canonical(by_spelling.get(name.casefold(), by_class.get(_key(name), name)))
        names[name] = spelling.setdefault(new.casefold(), new)
        if names[name] != new:
            notes.append(f"The class {new} is counted with {names[name]}.")
    points, votes = (
        table.assign(label=table["label"].map(names).astype(str)) for table in (labels.points, labels.votes)
    )
    return replace(labels, points=points, votes=votes).noting(*notes)


def has_class(labels: LabelSet, name: str) -> bool:
    """Whether a point or a vote has this class, in any spelling."""
    return _key(name) in map(_key, {*labels.counts, *labels.votes["label"].unique()})


def class_among(classes: Sequence[str], name: str, option: str) -> str:
    """The class that an option names, in any spelling."""
    if not (found := [own for own in classes if own == name] or [own for own in classes if _key(own) == _key(name)]):
        raise InputError(f"{option}: there is no class {name}. The classes are: {listing(classes, 20)}.")
    return found[0]


def has_no_classes(labels: LabelSet) -> bool:
    """Whether a set has no classes and no votes, like a detector's output. Cells with unsettled votes do not count."""
    return set(labels.counts) <= {UNCLASSIFIED} and labels.votes.empty


def of_class(labels: LabelSet, label: str) -> NDArray[np.bool_]:
    """Which points are of the class: all of them in a set that names no classes."""
    if has_no_classes(labels):
        return np.ones(len(labels.points), dtype=bool)
    return labels.points["label"].isin([name for name in labels.counts if _key(name) == _key(label)]).to_numpy()


def _default_class(known: dict[str, str]) -> str:
    if MITOSIS in known or len(known) == 1:
        return known.get(MITOSIS) or next(iter(known.values()))
    if known:
        raise InputError(f"Choose a class with --label: {listing(known.values(), 20)}.")
    return UNCLASSIFIED


def choose_class(sets: Sequence[LabelSet], asked: str | None) -> tuple[str, list[str]]:
    """Choose the class to work on: the one asked for, or else mitosis, or else the only one.

    Also return notes on the sets that lack it, or have other classes.
    """
    known = {_key(name): name for labels in sets for name in labels.counts if name != UNCLASSIFIED}
    has_no_mitosis = asked is not None and _key(asked) == MITOSIS and set(known) == {HARD_NEGATIVE}
    if asked is not None and known and _key(asked) not in {*known, UNCLASSIFIED} and not has_no_mitosis:
        raise InputError(f"No point has the class {asked}. The classes are: {listing(known.values(), 20)}.")
    label = _default_class(known) if asked is None else known.get(_key(asked), canonical(asked))
    notes: list[str] = []
    for labels in sets:
        counts = labels.counts
        if label == UNCLASSIFIED or not counts:
            continue
        if has_no_classes(labels):
            notes.append(Remark(f"{labels.name} names no classes: its points count as {label}."))
            continue
        if not of_class(labels, label).any():
            problem = f"{labels.name} has no {label}, only {listing(counts)}."
            if asked is None and not set(counts) <= _EXPECTED:
                raise InputError(
                    f"{problem} If that is another name for it, pass --map NAME={label}. "
                    f"If it has none, pass --label {label}."
                )
            notes.append(problem)
        elif others := {name: n for name, n in counts.items() if _key(name) not in (_key(label), *_EXPECTED)}:
            classes = listing(f"{n:,} {name}" for name, n in others.items())
            notes.append(f"Of other classes in {labels.name}, and not counted as {label}: {classes}.")
        notes += left_out(counts.get(UNCLASSIFIED, 0), "point", f"of {labels.name} with no class")
    return label, notes


def mitosis_classes_only(labels: LabelSet, format_name: str) -> tuple[LabelSet, list[str]]:
    """Keep only mitoses and hard negatives, for a format that knows no other class. Also return notes."""
    if has_no_classes(labels):
        note = f"The source names no classes: its {counted(len(labels.points), 'point')} count as {MITOSIS}."
        return replace(labels, points=labels.points.assign(label=MITOSIS)), [note]
    others = [name for name in labels.counts if name not in (MITOSIS, HARD_NEGATIVE)]
    kept = labels.select(~labels.points["label"].isin(others))
    if others and kept.points.empty:
        raise InputError(
            f"The {format_name} format holds only {MITOSIS} and {HARD_NEGATIVE}, and {labels.name} has "
            f"{listing(others)}. Rename a class with --map NAME={MITOSIS}."
        )
    return kept, left_out(len(labels.points) - len(kept.points), "point", f"of the class {listing(others)}")
