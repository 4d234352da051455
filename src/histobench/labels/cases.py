"""The units of an interval: cases, and images whose case is unknown."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from histobench.cohort.image_table import patients_of
from histobench.errors import counted
from histobench.notes import Caveat
from histobench.stats.assignment import Indices
from histobench.stats.intervals import few_groups_note


@dataclass(frozen=True)
class Cases:
    """The cases of a list of images. `of_image` indexes `names`, and `unit` is "image" if no case is known.

    They are sorted by name, so that an interval does not depend on the order of a file.
    """

    names: list[str]
    of_image: Indices
    unit: str
    notes: list[str]

    def count(self, images: Indices) -> Indices:
        """How many of these rows of the image table fall to each case."""
        return np.bincount(self.of_image[images], minlength=len(self.names))


def cases_of(images: pd.DataFrame) -> Cases:
    """Group images by case. An image whose case is unknown counts as a case of its own."""
    patients = patients_of(images)
    keys = [(not case, case or name) for name, case in patients.of_row.items()]
    index = {key: number for number, key in enumerate(sorted(set(keys)))}
    unknown = sum(alone for alone, _ in keys)
    unit = "image" if unknown == len(keys) else "case"
    notes = [*patients.notes, *filter(None, [few_groups_note(len(index), unit)])]
    if unknown and len(keys) > 1:
        note = (
            f"No case is known for {counted(unknown, 'image')}, so each stands as its own. If some are of "
            "one patient, intervals are too narrow: give the cases with --images or --case-pattern."
        )
        notes.append(Caveat(note))
    return Cases([name for _, name in index], np.array([index[key] for key in keys], dtype=np.intp), unit, notes)
