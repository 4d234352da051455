"""Names that mean the same thing however they are typed, and the order in which names are listed."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import PurePath

import pandas as pd

from histobench.errors import listing


def loosely(names: pd.Series) -> pd.Series:
    """Normalise names for comparison, ignoring letter case, Unicode form and a final full stop."""
    return names.str.normalize("NFKC").str.casefold().str.rstrip(".")


def in_one_spelling(names: pd.Series, what: str) -> tuple[pd.Series, list[str]]:
    """Give each name its first spelling, so that `p1` and `P1` are one patient. Also return a note on any change."""
    distinct = names.drop_duplicates()
    first = distinct.groupby(loosely(distinct)).transform("first")
    if (respelled := distinct[distinct != first]).empty:
        return names, []
    note = f"{what} that differ only in letter case or in how they are typed count as one: {listing(respelled)}."
    return names.map(dict(zip(distinct, first, strict=True))), [note]


def without_point_zero(names: pd.Series) -> pd.Series:
    """Turn `1.0`, as data frames save a whole number beside a gap, back into `1`."""
    return names.str.replace(r"^(\d+)[.,]0+$", r"\1", regex=True)


def are_numbers(names: Iterable[str]) -> bool:
    return all(re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)", name) for name in names)


def in_natural_order(names: Iterable[str]) -> list[str]:
    """Sort the distinct names: numbers by value (0, 1, 2, 10), others by their letters, in any case, and numbers."""

    def natural(name: str) -> list[str | int]:
        return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name.casefold()))]

    found = sorted(set(names))
    return sorted(found, key=float) if are_numbers(found) else sorted(found, key=natural)


def distinct_names(paths: list[str]) -> list[str]:
    """The shortest end of each path that tells it from the others."""
    parts = {path: PurePath(path).parts or (path,) for path in paths}
    ends = Counter(own[start:] for own in parts.values() for start in range(len(own)))
    shortest = {
        path: next((own[-n:] for n in range(1, len(own)) if ends[own[-n:]] == 1), own) for path, own in parts.items()
    }
    return [PurePath(*shortest[path]).as_posix() for path in paths]
