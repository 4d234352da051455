"""Compare three or more label sets at once: which of them have each cell."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import pandas as pd

from histobench.cohort.strata import lowest
from histobench.errors import InputError
from histobench.labels.alignment import Aligned, Distance, align, positions
from histobench.labels.arrays import Labels
from histobench.labels.classes import choose_class, of_class
from histobench.labels.comparison import LabelComparison, compare_aligned
from histobench.labels.mitotic_score import Grading, grading_for
from histobench.labels.reading import as_labels
from histobench.labels.strata import image_strata
from histobench.results import Divisible
from histobench.stats.intervals import Estimate, share
from histobench.stats.matching import join_sets

MAX_SETS = 10


@dataclass(frozen=True, eq=False)
class LabelOverlap(
    Divisible,
    keys="radius_{radius.unit}=radius.value resampled=unit sets label groups in_all in_any agreed_share pairs notes",
    rows="sets=_counts",
):
    """The cells of several label sets, which are called A, B, C and so on.

    With `by`, `worst` is the value with the lowest `agreed_share`.

    Attributes:
        sets: Each letter's set, by its name.
        groups: The cells that just these sets have, as in "A+C".
        in_all: The cells that every set has. `in_any` are all cells, and `agreed_share` is the first over the second.
        union: A row for each cell, at the mean of its points, with the `sets` that have it.
        pairs: Each two sets' own comparison, as in "A+C".
    """

    sets: dict[str, str]
    label: str
    radius: Distance
    groups: dict[str, int]
    in_all: int
    in_any: int
    agreed_share: Estimate
    unit: str
    union: pd.DataFrame
    pairs: dict[str, LabelComparison]
    sources: tuple[Path, ...]
    notes: list[str]

    @property
    def intersection(self) -> pd.DataFrame:
        """The cells that every set has, as a table of points."""
        return self.union[self.union["sets"] == "+".join(self.sets)].drop(columns="sets").reset_index(drop=True)

    @property
    def _counts(self) -> dict[str, Any]:
        return {sets: {"cells": n} for sets, n in self.groups.items()}

    @property
    def stratum_row(self) -> dict[str, Any]:
        return {"in_all": self.in_all, "in_any": self.in_any, "agreed_share": self.agreed_share}


def compare_label_sets(
    sets: Sequence[Labels],
    *,
    radius_px: float | None = None,
    radius_um: float | None = None,
    label: str | None = None,
    common_images: bool = False,
    cut_offs: Sequence[int] | None = None,
    area_mm2: float | None = None,
    by: str | None = None,
) -> LabelOverlap:
    """Match every two of several label sets, and join the pairs into cells that have at most one point of each set.

    Args:
        sets: The label sets, or files or folders that hold them.
        radius_px: How near two points must be, in pixels.
        radius_um: The same in micrometres. Give one of the two.
        label: The class. By default mitosis, or the only one.
        common_images: Compare only the images that every set has.
        cut_offs: The counts from which the mitotic score is 2, 3 and so on, as for `compare_labels`.
        area_mm2: The area of the hot spot that is scored, by default 2.
        by: A column of the image table or of a table of points, such as "scanner". The result's `by` then has the
            comparison on the images of each of its values.

    Example:
        >>> from histobench import LabelSet
        >>> sets = [LabelSet.build({"image": "a.png", "x": x, "y": 0}) for x in ([10, 90], [12], [11, 91])]
        >>> overlap = compare_label_sets(sets, radius_px=5)
        >>> overlap.in_all, overlap.groups["A+C"]
        (1, 1)
    """
    if not 2 <= len(sets) <= MAX_SETS:
        raise InputError(f"From 2 to {MAX_SETS} label sets are compared at once, not {len(sets)}.")
    radius, given = Distance.of("radius", radius_px, radius_um), [as_labels(source, name="table") for source in sets]
    aligned = align(given, common_images=common_images)
    label, notes = choose_class(aligned.sets, label)
    grading = grading_for(label, aligned.sets[0].images, cut_offs, area_mm2)
    strata, about_strata = ({}, []) if by is None else image_strata(by, aligned)
    whole = _overlap(aligned, label, radius, grading)
    whole = replace(whole, notes=list(dict.fromkeys(notes + whole.notes)))
    if by is None:
        return whole
    found = {value: _overlap(own, label, radius, grading) for value, own in strata.items()}
    worst, about_worst = lowest(by, {value: one.agreed_share for value, one in found.items()}, "Share in every set")
    return replace(whole, by_column=by, by=found, worst=worst, notes=about_worst + about_strata + whole.notes)


def _overlap(aligned: Aligned, label: str, radius: Distance, grading: Grading | None) -> LabelOverlap:
    letters = ascii_uppercase[: len(aligned.sets)]
    own = [labels.select(of_class(labels, label)) for labels in aligned.sets]
    cell = join_sets([positions(labels, radius.unit) for labels in own], radius.value)
    points = pd.concat([labels.points.assign(bit=1 << n) for n, labels in enumerate(own)], ignore_index=True)
    cells = points.groupby(cell).agg(image=("image", "first"), x=("x", "mean"), y=("y", "mean"), bit=("bit", "sum"))
    subsets = [chosen for size in range(len(own), 0, -1) for chosen in combinations(range(len(own)), size)]
    names = {sum(1 << n for n in chosen): "+".join(letters[n] for n in chosen) for chosen in subsets}
    union = cells.assign(label=label, sets=cells["bit"].map(names)).drop(columns="bit")
    counts, in_all = union["sets"].value_counts(), (union["sets"] == "+".join(letters)).to_numpy()
    image = own[0].images.index.get_indexer(union["image"])
    quiet = [replace(labels, notes=(), excluded_images=()) for labels in aligned.sets]
    pairs = {
        f"{letters[a]}+{letters[b]}": compare_aligned(
            Aligned([quiet[a], quiet[b]], aligned.cases, aligned.cases.notes), label, radius, grading
        )
        for a, b in combinations(range(len(own)), 2)
    }
    of_every_pair = [note for note in pairs["A+B"].notes if all(note in pair.notes for pair in pairs.values())]
    return LabelOverlap(
        sets={letter: labels.name for letter, labels in zip(letters, own, strict=True)},
        label=label,
        radius=radius,
        groups={name: int(counts.get(name, 0)) for name in names.values() if len(own) <= 3 or name in counts},
        in_all=int(in_all.sum()),
        in_any=len(union),
        agreed_share=share(aligned.cases.count(image[in_all]), aligned.cases.count(image)).estimate(
            "there are no points"
        ),
        unit=aligned.cases.unit,
        union=union.sort_values(["image", "y", "x"], ignore_index=True),
        pairs=pairs,
        sources=tuple(path for labels in aligned.sets for path in labels.sources),
        notes=list(dict.fromkeys(aligned.notes + of_every_pair)),
    )
