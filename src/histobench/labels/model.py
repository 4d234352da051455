"""The one model that every format is read into: images, points on them, and readers' votes on the points."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from histobench.cohort.image_table import IMAGE_FACTS
from histobench.errors import InputError, counted, listing
from histobench.notes import by_weight
from histobench.results import as_html
from histobench.stats.assignment import Indices
from histobench.stats.intervals import Floats

MITOSIS = "mitosis"
HARD_NEGATIVE = "hard-negative"
UNCLASSIFIED = "unclassified"
NO_IMAGE = ""
MAX_COORDINATE_PX = 1e8

# Each column with its value where nothing is known.
IMAGE_COLUMNS: dict[str, Any] = IMAGE_FACTS | {"in_source": True}
POINT_COLUMNS: dict[str, Any] = {
    "image": NO_IMAGE,
    "x": np.nan,
    "y": np.nan,
    "label": UNCLASSIFIED,
    "score": np.nan,
}
VOTE_COLUMNS: dict[str, Any] = {"point": 0, "reader": "", "label": ""}

Rows: TypeAlias = pd.DataFrame | Mapping[str, Any] | list[dict[str, Any]]


def _frame(rows: Rows | None, columns: dict[str, Any], index: ArrayLike | None = None) -> pd.DataFrame:
    given = pd.DataFrame(rows).reset_index(drop=True)
    filled = {}
    for name, unknown in columns.items():
        column = given[name] if name in given else pd.Series(unknown, index=given.index)
        kind = type(unknown)
        filled[name] = column.where(column.notna(), unknown).astype(kind)
        if kind is str and unknown:
            filled[name] = filled[name].replace("", unknown)
    return pd.DataFrame(filled) if index is None else pd.DataFrame(filled).set_axis(index)


@dataclass(frozen=True, eq=False)
class LabelSet:
    """Point labels or detections on a set of images.

    - `images`, indexed by name, those without points too: `case`, `width`, `height`, `mpp` and `file`.
    - `points`, in the source's order: `image`, `x` and `y` in level-0 pixels, `label` and `score`.
    - `votes`, in the order cast: `point` (a row of `points`), `reader` and `label`.
    - `readers`: their names, also of those who gave no vote. `arbiters` are those who only settled disputes.

    What is unknown is NaN, or empty text. `notes` says what reading assumed or left out. `from_tiles` says
    that reading moved points from tiles onto stitched images. `excluded_images` are those that `split` or `where`
    left out: whatever is compared with this set leaves them out too. `unread` names the source's columns that have no
    place here, and `other_columns` holds those of a vote table, as text, with a row for each point.
    `image_columns` are the image table and the further columns of a table of points, as text, indexed by image.

    `filters` are the options that chose or renamed its points when it was read, such as "--where scanner=A".

    Example:
        >>> LabelSet.build({"image": "a.png", "x": [10, 90], "y": [10, 90], "label": "mitosis"}).counts
        {'mitosis': 2}
    """

    images: pd.DataFrame
    points: pd.DataFrame
    votes: pd.DataFrame
    name: str = "labels"
    readers: tuple[str, ...] = ()
    format: str | None = None
    sources: tuple[Path, ...] = ()
    notes: tuple[str, ...] = ()
    arbiters: tuple[str, ...] = ()
    from_tiles: bool = False
    excluded_images: tuple[str, ...] = ()
    unread: tuple[str, ...] = ()
    filters: tuple[str, ...] = field(default=(), kw_only=True)
    other_columns: pd.DataFrame | None = None
    image_columns: tuple[pd.DataFrame, ...] = ()

    @classmethod
    def build(
        cls,
        points: Rows,
        images: Rows | None = None,
        votes: Rows | None = None,
        *,
        name: str = "labels",
        readers: Iterable[str] = (),
        notes: Iterable[str] = (),
    ) -> "LabelSet":
        """Make a set from columns or rows, with any of the columns above. `images` has an `image` column.

        Args:
            points: A row for each point.
            images: A row for each image. Those that only `points` names are added.
            votes: A row for each vote.
            name: What messages and tables call the set.
            readers: The readers' names, if some gave no vote.
            notes: What a reader of its results should be told.
        """
        marks = _frame(points, POINT_COLUMNS)
        listed = pd.DataFrame(images)
        named = listed["image"].astype(str) if len(listed) else pd.Series([], dtype=str)
        if named.duplicated().any():
            raise InputError(f"{name} lists the image {named[named.duplicated()].iloc[0]} twice.")
        known = set(named)
        others = [{"image": image} for image in marks["image"].unique() if image not in known]
        every = pd.DataFrame(listed.to_dict("records") + others)
        names = pd.Index(every["image"] if len(every) else [], dtype=str, name="image")
        cast = _frame(votes, VOTE_COLUMNS)
        everyone = tuple(dict.fromkeys([*readers, *cast["reader"].unique()]))
        built = cls(_frame(every, IMAGE_COLUMNS, names), marks, cast, name, everyone)
        built._check()
        return built.noting(*notes)

    def _check(self) -> None:
        xy = self.xy
        bad = ~(np.abs(xy) <= MAX_COORDINATE_PX).all(axis=1)
        if bad.any() and not np.isnan(xy).all():
            first = int(bad.argmax())
            raise InputError(
                f"{self.name}: point {first + 1} is at ({xy[first, 0]:g}, {xy[first, 1]:g}). "
                f"A coordinate must be a number within {MAX_COORDINATE_PX:,.0f} px of 0."
            )
        if np.isinf(self.points["score"]).any():
            raise InputError(f"{self.name}: a score is infinite.")
        if (self.images["mpp"] <= 0).any():
            raise InputError(f"{self.name}: the mpp of {self.images['mpp'].idxmin()} is not above 0.")
        if not self.votes["point"].between(0, len(xy) - 1).all():
            raise InputError(f"{self.name}: a vote is for a point that does not exist.")

    @property
    def xy(self) -> Floats:
        return self.points[["x", "y"]].to_numpy(dtype=float)

    @property
    def image_index(self) -> Indices:
        """Each point's row of `images`."""
        return self.images.index.get_indexer(self.points["image"])

    @property
    def counts(self) -> dict[str, int]:
        return {str(label): int(n) for label, n in sorted(self.points["label"].value_counts().items())}

    def noting(self, *notes: str) -> "LabelSet":
        return replace(self, notes=(*self.notes, *notes))

    def select(self, keep: ArrayLike) -> "LabelSet":
        """The points for which `keep` is true, with their votes and with every image."""
        keep = np.asarray(keep, dtype=bool)
        votes = self.votes[keep[self.votes["point"]]].reset_index(drop=True)
        votes = votes.assign(point=(np.cumsum(keep) - 1)[votes["point"]])
        others = None if self.other_columns is None else self.other_columns[keep].reset_index(drop=True)
        return replace(self, points=self.points[keep].reset_index(drop=True), votes=votes, other_columns=others)

    def on_images(self, names: Iterable[str]) -> "LabelSet":
        """Only these images, with their points."""
        images = self.images[self.images.index.isin(list(names))]
        return replace(self.select(self.points["image"].isin(images.index)), images=images)

    def renaming_images(self, names: Mapping[str, str]) -> "LabelSet":
        changed = {old: new for old, new in names.items() if old != new}
        if not changed:
            return self
        images = self.images.rename(index=changed)
        points = self.points.assign(image=images.index[self.image_index])
        tables = tuple(table.rename(index=changed) for table in self.image_columns)
        return replace(self, images=images, points=points, image_columns=tables)

    def shifted(self, by_image: Floats) -> "LabelSet":
        """Add an (x, y) offset, one for each row of `images`, to the points."""
        moved = self.xy + by_image[self.image_index]
        return replace(self, points=self.points.assign(x=moved[:, 0], y=moved[:, 1]))

    def by_image(self) -> dict[str, pd.DataFrame]:
        """Return each image's points, as an empty table where it has none."""
        rows = self.points.groupby("image").indices
        return {image: self.points.iloc[rows.get(image, [])] for image in self.images.index}

    def require_positions(self) -> None:
        if NO_IMAGE in self.images.index or self.points["x"].isna().any():
            raise InputError(
                f"{self.name} does not say where its cells are. Name its columns with "
                "--column image=NAME --column x=NAME --column y=NAME."
            )

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each point, with its image's `case` and `mpp`."""
        return self.points.join(self.images[["case", "mpp"]], on="image")

    def _repr_html_(self) -> str:
        return as_html(repr(self)[1:-1], self.to_frame(), by_weight(self.notes))

    def __repr__(self) -> str:
        classes = listing(f"{n:,} {label}" for label, n in self.counts.items())
        return f"<LabelSet {self.name}: {counted(len(self.images), 'image')}, {classes or 'no points'}>"


def outside_images(labels: LabelSet) -> NDArray[np.bool_]:
    """Which points lie beyond their image, as far as its size is known."""
    size = labels.images[["width", "height"]].to_numpy()[labels.image_index]
    return ((labels.xy < 0) | (labels.xy > size)).any(axis=1)


def filters_of(sets: Sequence[LabelSet]) -> list[str]:
    """Return each filter that the sets were read with, and the names of those sets unless it is all of them."""
    having = {text: [s.name for s in sets if text in s.filters] for labels in sets for text in labels.filters}
    return [text + f" (for {listing(names)})" * (len(names) < len(sets)) for text, names in having.items()]


def left_out(number: int, noun: str, why: str) -> list[str]:
    """A note on what was passed over, if anything was."""
    return [f"Left out: {counted(int(number), noun)} {why}."] if number else []
