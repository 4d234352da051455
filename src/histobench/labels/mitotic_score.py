"""The mitotic score of an image, from the count in its fullest 2 mm2, and how it changes with the labels."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from histobench.errors import InputError, counted, listing
from histobench.images.regions import Region
from histobench.labels.cases import Cases
from histobench.labels.model import MITOSIS, LabelSet
from histobench.notes import Alert
from histobench.results import Result
from histobench.stats.agreement import confusion, weighted_kappa
from histobench.stats.assignment import Indices
from histobench.stats.hot_spot import fullest_square
from histobench.stats.intervals import Estimate, Floats, share

AREA_MM2 = 2.0
CUT_OFFS = (8, 15)  # Nottingham's, for 2 mm2
MOST_NAMED = 5
_SAME_AREA = 0.01  # a region that was cut as 2 mm2 is that, whichever way its side was rounded
_FULL = 0.9
_PLACES_TRIED = 9


@dataclass(frozen=True)
class FullestArea(Result):
    """The upright rectangle with most cells, in level-0 pixels. `area_mm2` is its part inside the image or region."""

    count: int
    area_mm2: float | None
    x: float
    y: float
    width_px: float
    height_px: float


@dataclass(frozen=True)
class Grading:
    """A score is 1, plus 1 for each of the `cut_offs` that the count in the fullest `area_mm2` reaches."""

    cut_offs: tuple[int, ...]
    area_mm2: float

    @classmethod
    def of(cls, cut_offs: Sequence[int] | None, area_mm2: float | None) -> "Grading":
        given = CUT_OFFS if cut_offs is None else tuple(cut_offs)
        if not given or any(n < 1 or n != int(n) for n in given) or list(given) != sorted(set(given)):
            raise InputError(
                f"--cut-offs takes rising whole numbers from 1, such as 8,15, not {listing(given) or 'none'}."
            )
        if area_mm2 is not None and not 0 < area_mm2 < math.inf:
            raise InputError(f"--area-mm2 must be above 0, not {area_mm2:g}.")
        if cut_offs is None and area_mm2 not in (None, AREA_MM2):
            raise InputError(f"The default cut-offs are for {AREA_MM2:g} mm2. Give --cut-offs for {area_mm2:g} mm2.")
        return cls(tuple(map(int, given)), area_mm2 or AREA_MM2)

    def score(self, counts: Any) -> Indices:
        return 1 + np.searchsorted(self.cut_offs, counts, side="right")

    def __str__(self) -> str:
        steps = ", ".join(f"{score} from {n}" for score, n in enumerate(self.cut_offs, 2))
        return f"by the count in the fullest {self.area_mm2:g} mm2: 1 below {self.cut_offs[0]}, {steps}"


def fullest_area(xy: Floats, mpp: float, region: Region | None, area_mm2: float) -> FullestArea:
    """Find the hot spot: a square, or where the region is narrower than that, a rectangle of the same area.

    A region of no more than that area is its own hot spot, whatever its shape.
    """
    wanted_px, px_mm2 = area_mm2 * 1e6 / mpp**2, mpp**2 / 1e6
    size, box = np.full(2, math.sqrt(wanted_px)), np.array(region.box if region else [0, 0, np.inf, np.inf])
    extent = box[2:] - box[:2]
    if region and region.area_px <= wanted_px * (1 + _SAME_AREA):
        return FullestArea(len(xy), region.area_px * px_mm2, *box[:2].tolist(), *extent.tolist())
    if extent.min() < size[0]:
        size = np.where(extent == extent.min(), extent, wanted_px / extent.min())
    held = xy[fullest_square(xy * (size[0] / size), size[0] * (1 + 1e-12))]
    # It can slide while it holds these cells. Take the most central of the places with most area inside the region.
    around = held if len(held) else np.array([region.outline.point_on_surface().coords[0] if region else (0, 0)])
    lowest, highest = around.max(axis=0) - size, around.min(axis=0)
    lowest, highest = (np.clip(edge, lowest, highest) for edge in (box[:2], box[2:] - size))
    steps = np.array(sorted(np.ndindex(_PLACES_TRIED, _PLACES_TRIED), key=lambda at: math.dist(at, [4, 4])))
    corners = lowest + steps / (_PLACES_TRIED - 1) * (highest - lowest)
    shares = region.shares(corners[:, 0], corners[:, 1], *size) if region else np.ones(1)
    best = int(shares.round(9).argmax())
    inside = float(shares[best]) * area_mm2 if region else None
    return FullestArea(len(held), inside, *corners[best].tolist(), *size.tolist())


def whole_images(images: pd.DataFrame) -> dict[str, Region]:
    """Return the whole of each image whose size is known."""
    sizes = images[["width", "height"]].dropna()
    return {name: Region.whole(width, height) for name, width, height in sizes.itertuples()}


def hot_spots(cells: LabelSet, regions: Mapping[str, Region], area_mm2: float) -> dict[str, FullestArea | None]:
    """Return each image's hot spot, or None if its mpp is unknown. All of `cells` count."""
    xy, rows = cells.xy, cells.points.groupby("image").indices
    return {
        name: None if math.isnan(mpp) else fullest_area(xy[rows.get(name, [])], mpp, regions.get(name), area_mm2)
        for name, mpp in cells.images["mpp"].items()
    }


def scored_counts(cells: LabelSet, spots: Mapping[str, FullestArea | None]) -> Indices:
    """Return the count that each image is scored by: its hot spot's, or with no mpp the whole image's."""
    whole = np.bincount(cells.image_index, minlength=len(cells.images))
    return np.array([spot.count if spot else n for spot, n in zip(spots.values(), whole, strict=True)], dtype=np.intp)


def highest_of_case(counts: Indices, cases: Cases) -> Indices:
    """Return each case's highest count among its images, by which the case is scored."""
    highest = np.zeros(len(cases.names), dtype=np.intp)
    np.maximum.at(highest, cases.of_image, counts)
    return highest


def area_notes(spots: Mapping[str, FullestArea | None], area_mm2: float) -> list[str]:
    """Say on which images the count is not known to be of the full area."""

    def some(names: list[str]) -> str:
        return f"{counted(len(names), 'image')} ({listing(names, 3)})"

    no_mpp = [name for name, spot in spots.items() if spot is None]
    areas = {name: spot.area_mm2 for name, spot in spots.items() if spot}
    no_size = [name for name, area in areas.items() if area is None]
    small = {name: area for name, area in areas.items() if area is not None and area < area_mm2 * (1 - _SAME_AREA)}
    notes: list[str] = []
    if no_mpp:
        notes.append(
            Alert(
                f"The area of {some(no_mpp)} is unknown, with no mpp. The score is of the whole image's count, and "
                f"holds only if the image is {area_mm2:g} mm2. Pass --mpp, or --images with an mpp column."
            )
        )
    if small:
        kind = Alert if min(small.values()) < _FULL * area_mm2 else str
        notes.append(
            kind(
                f"The counted area of {some(list(small))} is less than {area_mm2:g} mm2, down to "
                f"{min(small.values()):.3g}. A count is never scaled up, so the score may be too low."
            )
        )
    if no_size:
        notes.append(
            f"The area of {some(no_size)} is unknown, with no size. If it is less than {area_mm2:g} mm2, or narrow, "
            "the score may be too low. Pass --images."
        )
    return notes


@dataclass(frozen=True, eq=False)
class ScoreChanges(Result, keys="**grading * -grading differ_most"):
    """Each case's mitotic score by one set, A, and by another, B, such as labels and detections.

    Attributes:
        n: The cases. `changed` have another score by B: a `higher` or a `lower` one.
        weighted_kappa: Cohen's kappa with quadratic weights.
        confusion: The cases of each score by A (rows) and by B.
        per_case: Each case's `count_a` and `count_b` in the hot spot, and its `score_a` and `score_b`.
    """

    grading: Grading
    n: int
    changed: int
    higher: int
    lower: int
    changed_share: Estimate
    weighted_kappa: Estimate
    confusion: list[list[int]]
    per_case: pd.DataFrame
    notes: list[str]

    @property
    def differ_most(self) -> pd.DataFrame:
        """The cases whose scores differ most, and among equals whose counts do."""
        cases = self.per_case
        scores, counts = ((cases[f"{name}_b"] - cases[f"{name}_a"]).abs().to_numpy() for name in ("score", "count"))
        order = np.lexsort((-counts, -scores))
        return cases.iloc[order[counts[order] > 0][:MOST_NAMED]]


def grading_for(
    label: str, images: pd.DataFrame, cut_offs: Sequence[int] | None, area_mm2: float | None
) -> Grading | None:
    """Return the grading by which to compare mitotic scores, or None if they are not to be compared.

    They are compared if cut-offs or an area are given, or if the class is mitosis and every mpp is known.
    """
    grading, asked = Grading.of(cut_offs, area_mm2), cut_offs is not None or area_mm2 is not None
    return grading if asked or (label == MITOSIS and images["mpp"].notna().all()) else None


def score_changes(a: LabelSet, b: LabelSet, cases: Cases, grading: Grading) -> ScoreChanges:
    """Compare the scores by two aligned sets, which hold only the cells that count. Each has its own hot spots."""
    regions = whole_images(a.images)
    spots = [hot_spots(cells, regions, grading.area_mm2) for cells in (a, b)]
    count_a, count_b = (highest_of_case(scored_counts(*side), cases) for side in zip((a, b), spots, strict=True))
    first, second = grading.score(count_a), grading.score(count_b)
    columns = {"case": cases.names, "count_a": count_a, "count_b": count_b, "score_a": first, "score_b": second}
    return ScoreChanges(
        grading=grading,
        n=len(first),
        changed=int((first != second).sum()),
        higher=int((second > first).sum()),
        lower=int((second < first).sum()),
        changed_share=share(first != second, np.ones(len(first))).estimate(),
        weighted_kappa=weighted_kappa(first, second).estimate("every score is the same"),
        confusion=confusion(np.column_stack([first, second]) - 1, len(grading.cut_offs) + 1).tolist(),
        per_case=pd.DataFrame(columns),
        notes=area_notes(spots[0], grading.area_mm2),
    )
