"""Leakage: a patient, or a copy of an image, on both sides of a split."""

from itertools import combinations

import pandas as pd

from histobench.errors import counted, listing
from histobench.files.conventions import loosely

_ORDER = {"train": 0, "val": 1, "test": 2}


def in_several_splits(keys: pd.Series, splits: pd.Series) -> pd.Series:
    """Which rows have a key, such as a patient or a digest of the pixels, that another split has too."""
    placed = pd.DataFrame({"key": keys, "split": splits}).drop_duplicates()["key"]
    return keys.isin(placed[placed.duplicated()])


def leaked_patients(patients: pd.Series, splits: pd.Series, noun: str) -> tuple[list[str], list[str]]:
    """The patients that are in several splits, and a sentence for each pair of splits that shares some."""
    leaking = in_several_splits(patients, splits)
    members = {split: set(names) for split, names in patients[leaking].groupby(splits[leaking])}
    sentences = []
    for first, second in combinations(sorted(members, key=lambda split: _ORDER.get(split, len(_ORDER))), 2):
        if both := sorted(members[first] & members[second]):
            verb = "is" if len(both) == 1 else "are"
            sentences.append(f"{counted(len(both), noun)} {verb} in both {first} and {second}: {listing(both)}.")
    return sorted(set(patients[leaking])), sentences


def seen_before(patients: pd.Series, seen: pd.Series) -> list[str]:
    """The patients of one table that another table has too, however either spells them."""
    distinct = patients.drop_duplicates()
    return sorted(distinct[loosely(distinct).isin(loosely(seen.drop_duplicates()))])
