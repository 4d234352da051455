"""Put several sets on one list of images, and their points in one space, so that they can be matched."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from histobench.cohort.image_table import known
from histobench.errors import InputError, counted, listing
from histobench.files.conventions import loosely
from histobench.labels.cases import Cases, cases_of
from histobench.labels.model import IMAGE_COLUMNS, LabelSet, left_out
from histobench.labels.names import resolve
from histobench.notes import Alert, about
from histobench.stats.intervals import Floats

MAX_DISTANCE = 100_000
BETWEEN_IMAGES = 1e9


@dataclass(frozen=True)
class Distance:
    """A distance with its unit, "px" or "um"."""

    value: float
    unit: str

    @classmethod
    def of(cls, option: str, px: float | None, um: float | None) -> "Distance":
        """Make a distance from the options `--<option>-px` and `--<option>-um`, of which exactly one is given."""
        given = [cls(float(value), unit) for value, unit in [(px, "px"), (um, "um")] if value is not None]
        if len(given) != 1:
            raise InputError(f"Give one of --{option}-px and --{option}-um.")
        if not 0 <= given[0].value <= MAX_DISTANCE:
            raise InputError(f"--{option}-{given[0].unit} must be from 0 to {MAX_DISTANCE:,}, not {given[0]}.")
        return given[0]

    @classmethod
    def parse(cls, text: str) -> "Distance":
        """Read a distance such as `7.5 um` or `25px`."""
        return cls(float(text[:-2]), text[-2:])

    def __str__(self) -> str:
        return f"{self.value:g} {self.unit}"


def positions(labels: LabelSet, unit: str) -> Floats:
    """Return each point's x and y in `unit`, and a third coordinate that keeps different images far apart."""
    xy, image = labels.xy, labels.image_index
    if unit == "um":
        xy = xy * labels.images["mpp"].to_numpy()[image, None]
        if (unknown := np.isnan(xy[:, 0])).any():
            names = listing(labels.points["image"][unknown].unique(), 3)
            raise InputError(
                f"A distance in um needs each image's mpp, and none is known for {names}. "
                "Pass --mpp, or --images with an mpp column."
            )
    return np.column_stack([xy, image * BETWEEN_IMAGES])


@dataclass(frozen=True)
class Aligned:
    """Label sets that all have the same `images`, with the cases of those images."""

    sets: list[LabelSet]
    cases: Cases
    notes: list[str]


def _named(labels: LabelSet) -> pd.Index:
    """The images that the source itself names, unlike those that an image table added."""
    return labels.images.index[labels.images["in_source"]]


def _told_apart(sets: Sequence[LabelSet]) -> list[LabelSet]:
    """Make the sets' names distinct: sets of one name get their paths as names, or else numbers."""
    names = [labels.name for labels in sets]
    names = [str(s.sources[0]) if names.count(s.name) > 1 and s.sources else s.name for s in sets]
    names = [f"{name} ({n})" if names.count(name) > 1 else name for n, name in enumerate(names, 1)]
    return [replace(labels, name=name) for labels, name in zip(sets, names, strict=True)]


def _with_shared_names(labels: LabelSet, earlier: list[LabelSet]) -> LabelSet:
    others = " and ".join(other.name for other in earlier)
    theirs = [name for other in earlier for name in other.images.index]
    renamed = labels.renaming_images(resolve(labels.images.index, theirs, source=labels.name, target=others))
    mine, named = _named(renamed), [name for other in earlier for name in _named(other)]
    if len(mine) and named and not mine.isin(named).any():
        single = " If both are of one image, pass --image-name." if len(mine) == len(named) == 1 else ""
        raise InputError(
            f"{others} and {labels.name} have no image in common: one has {named[0]}, the other {mine[0]}.{single}"
        )
    return renamed


def _merged_images(sets: Sequence[LabelSet]) -> tuple[pd.DataFrame, list[str]]:
    every = pd.concat([labels.images for labels in sets])
    merged = pd.DataFrame(index=every.index.unique().sort_values())
    notes: list[str] = []
    for column, unknown in IMAGE_COLUMNS.items():
        stated = every[column][known(every[column])]
        merged[column] = stated[~stated.index.duplicated()].reindex(merged.index, fill_value=unknown)
        first = merged[column][stated.index]
        differs = (stated / first - 1).abs() > 0.01 if isinstance(unknown, float) else stated != first
        if column == "case":
            differs = loosely(stated) != loosely(first)
        if column in ("case", "mpp", "width", "height") and differs.any():
            image = differs.idxmax()
            problem = f"The sets differ on the {column} of {image}: {listing(stated[[image]].unique())}."
            if column in ("case", "mpp"):
                raise InputError(f"{problem} Settle it with --images and a table with that column.")
            notes.append(Alert(f"{problem} Check that their coordinates are of the same resolution."))
    return merged.assign(in_source=True), notes


def _left_out_images(sets: Sequence[LabelSet], names: pd.Index) -> list[str]:
    lost = {labels.name: int(labels.points["image"].isin(names).sum()) for labels in sets}
    points = "".join(f", with {counted(n, 'point')} of {name}" for name, n in lost.items() if n)
    notes = left_out(len(names), "image", f"that not every set names ({listing(names, 3)}){points}")
    if points and any(labels.format in ("csv", "votes") and not names.isin(_named(labels)).all() for labels in sets):
        notes.append(
            Alert("A table names only the images where it has points, so this can hide misses and flatter F1.")
        )
    return notes


def _without_excluded(labels: LabelSet, sets: Sequence[LabelSet]) -> LabelSet:
    """Drop the images that `--where` or `--split` took out of any set, so detections there are no false positives."""
    for other in (other for other in sets if other.excluded_images):
        theirs, excluded = [*other.images.index, *other.excluded_images], set(other.excluded_images)
        found = resolve(labels.images.index, theirs, source=labels.name, target=other.name)
        kept = labels.on_images(name for name in labels.images.index if found.get(name) not in excluded)
        why = f"on images that were not chosen in {other.name}"
        labels = kept.noting(*left_out(len(labels.points) - len(kept.points), "point", why))
    return labels


def align(given: Sequence[LabelSet], *, common_images: bool = False) -> Aligned:
    """Put label sets on one list of images.

    A set has no points on an image that it does not name. With `common_images`, only the images that every set names
    are kept.
    """
    sets: list[LabelSet] = []
    for labels in _told_apart(given):
        labels.require_positions()
        labels = _without_excluded(labels, given)
        try:
            sets.append(_with_shared_names(labels, sets) if sets else labels)
        except InputError as error:
            tiled = any(other.format == "tupac" for other in given)
            raise InputError(f"{error}{' To put tiles on stitched images, pass --offsets.' * tiled}") from error
    images, notes = _merged_images(sets)
    notes += [note for labels in sets for note in about(labels.name, labels.notes)]
    named = np.array([images.index.isin(_named(labels)) for labels in sets])
    if common_images:
        notes += _left_out_images(sets, images.index[~named.all(axis=0)])
        images = images[named.all(axis=0)]
    for labels in sets:
        if len(absent := images.index[~images.index.isin(_named(labels))]):
            # A table cannot name an image without points, so --common-images would drop its real misses too.
            is_table = labels.format in ("csv", "votes")
            remedy = "choose the images with --images and --split" if is_table else "pass --common-images"
            notes.append(
                Alert(
                    f"{labels.name} does not name {counted(len(absent), 'image')} ({listing(absent, 3)}): "
                    f"it counts as having no points there. If it never covered them, {remedy}."
                )
            )
    if images.empty:
        raise InputError(f"No image is in all of {listing(labels.name for labels in sets)}.")
    cases = cases_of(images)
    sets = [replace(labels.on_images(images.index), images=images) for labels in sets]
    return Aligned(sets, cases, notes + cases.notes)


def follow(models: Sequence[LabelSet], lead: LabelSet) -> list[LabelSet]:
    """Put each model's detections on the images of `lead`, and drop those on any other image."""
    followers = []
    for model in _told_apart(models):
        model.require_positions()
        model = _with_shared_names(_without_excluded(model, [lead]), [lead])
        if absent := int((~lead.images.index.isin(_named(model))).sum()):
            model = model.noting(f"It does not name {counted(absent, 'image')}: every cell there scores 0.")
        followers.append(replace(model.on_images(lead.images.index), images=lead.images))
    return followers


def scores_of(detections: LabelSet, need: str | None) -> Floats | None:
    """Return every point's score, or None if none has one. `need` names an option that requires them, for the error."""
    scores = detections.points["score"]
    if not scores.isna().any():
        return scores.to_numpy()
    if scores.notna().any():
        raise InputError(f"{detections.name}: point {scores.isna().argmax() + 1} has no score, and others do.")
    if need:
        raise InputError(f"{need} needs scores, and {detections.name} has none.")
    return None
