"""Make a project."""

import json
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from histobench.errors import InputError, counted, listing
from histobench.labels.alignment import Distance
from histobench.labels.classes import canonical
from histobench.labels.model import HARD_NEGATIVE, MITOSIS, UNCLASSIFIED, LabelSet, left_out, outside_images
from histobench.labels.reading import Source, read_labels
from histobench.review import stages
from histobench.review.access import new_token
from histobench.review.doubles import doubles_note
from histobench.review.fields import plan_fields
from histobench.review.images import on_images, read_image_table, store_images
from histobench.review.settings import CONSENSUS, MAX_CELLS, MAX_READERS, Settings, check_choice, check_names
from histobench.review.store import Store, new_project, now, refuse_existing

PAPER_PASSES, PAPER_RADIUS_PX = 2, 25.0
_MEANINGS = {
    "marks": "The labels count as the marks and the votes of {first}. If they are not, see --labels-as.",
    "cells": "Only the labels' positions are used: every reader reads each cell blind.",
    "settled": "The labels count as settled. The next stage is `histobench review propose`.",
}
_ONE_CLASS = (
    "Every label is {name}, so a reader who knows that is not blind, and kappa will say nothing. "
    "With --passes 1 the first reader adds look-alikes."
)


@dataclass(frozen=True)
class NewProject:
    """`fields` are those of one pass, and `cells` the imported ones."""

    project: Path
    images: int
    fields: int
    passes: int
    cells: int
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))


def _people(readers: Sequence[str], panel: Sequence[str]) -> list[tuple[str, str]]:
    people = [(name.strip(), role) for role, names in (("reader", readers), ("panel", panel)) for name in names]
    if isinstance(readers, str) or isinstance(panel, str) or len(readers) < 2 or len(people) > MAX_READERS:
        raise InputError(f"--readers takes a list of two names or more, and with --panel at most {MAX_READERS}.")
    check_names("reader", [name for name, _ in people], reserved=CONSENSUS)
    return people


def _check_plan(settings: Settings, has_labels: bool, labels_as: str) -> None:
    check_choice("--labels-as", labels_as, list(_MEANINGS))
    if not has_labels and (labels_as != "marks" or not settings.passes):
        raise InputError("--labels-as and --passes 0 need --labels.")
    if has_labels and settings.protocol == "independent":
        raise InputError("Independent screenings start from nothing. Leave out --labels, or --protocol.")
    if labels_as != "marks" and settings.passes:
        raise InputError(f"With --labels-as {labels_as} nothing is screened. Leave out --passes.")


def _usable(labels: LabelSet, classes: list[str], labels_as: str) -> LabelSet:
    if not 0 < len(labels.points) <= MAX_CELLS:
        raise InputError(f"{labels.name} has {len(labels.points):,} points here. A project takes 1 to {MAX_CELLS:,}.")
    if (outside := outside_images(labels)).any():
        first = labels.points[outside].iloc[0]
        raise InputError(
            f"{labels.name} has {counted(int(outside.sum()), 'point')} outside the images, such as "
            f"({first.x:g}, {first.y:g}) on {first.image}. Check the order of x and y, and the resolution."
        )
    ours = {name.casefold(): name for name in classes}
    if labels_as != "cells" and (unknown := [name for name in labels.counts if name.casefold() not in ours]):
        remedy = "--labels-as cells" if UNCLASSIFIED in unknown else "--classes"
        raise InputError(
            f"{labels.name} has the class {listing(unknown)}, and the project only {listing(classes, 9)}. "
            f"Use {remedy}, or rename with --map OLD=NEW."
        )
    labels.points["label"] = labels.points["label"].str.casefold().map(ours)
    return labels.noting(*left_out(len(labels.votes), "vote", "of the source: only its classes are taken"))


def _begin(store: Store, labels: LabelSet | None, labels_as: str) -> None:
    origin = {} if labels is None else {"source": labels.name, "labels_as": labels_as}
    store.add("rounds", id=0, origin=json.dumps(origin))
    points = pd.DataFrame() if labels is None else labels.points[["x", "y", "label"]].assign(image=labels.image_index)
    if labels_as == "settled":
        store.insert_frame("cells", points.assign(round=0, state="imported"))
    elif labels_as == "cells":
        store.insert_frame("cells", points.assign(round=0, label=None))
        stages.open_queue(store, 0, "read", store.reader_ids("reader"))
    else:
        if labels is not None:
            names = [f"imported-{row}" for row in range(len(points))]
            store.insert_frame("marks", points.assign(reader=1, mark=names, time=now(), **{"pass": 0}))
        stages.open_screening(store)
        if not store.settings.passes:
            stages.close_step(store, store.open_step())


def init_review(
    images: str | Path,
    out: str | Path,
    *,
    readers: Sequence[str],
    classes: Sequence[str] = (MITOSIS, HARD_NEGATIVE),
    panel: Sequence[str] = (),
    protocol: str = "blinded",
    labels: Source | None = None,
    labels_as: str = "marks",
    passes: int | None = None,
    radius_px: float | None = None,
    radius_um: float | None = None,
    field_px: int = 800,
    overlap_px: int = 64,
    crop_px: int = 128,
    whole_images: bool = False,
    split: str | None = None,
    mpp: float | None = None,
    seed: int = 0,
) -> NewProject:
    """Make the project file `out` from an image table. The first reader screens, or all with `independent`.

    `labels` are taken as the first reader's `marks`, as `cells` for everyone to read, or as `settled`.
    """
    out, table, people = Path(out), Path(images), _people(readers, panel)
    radius = Distance.of("radius", PAPER_RADIUS_PX if radius_px is radius_um is None else radius_px, radius_um)
    settings = Settings(
        id=uuid.uuid4().hex,
        name=out.stem,
        protocol=protocol,
        classes=[canonical(name) for name in classes],
        passes=(PAPER_PASSES if labels is None else 0) if passes is None else passes,
        field_px=field_px,
        overlap_px=overlap_px,
        crop_px=crop_px,
        radius=radius.value,
        radius_unit=radius.unit,
        seed=seed,
    )
    settings.check()
    _check_plan(settings, labels is not None, labels_as)
    refuse_existing(out)
    listed = read_image_table(table, split, mpp)
    notes = [*listed.notes, f"Two points within {radius} of each other can be one cell (--radius-px, --radius-um)."]
    if len(unknown := listed.images.index[listed.images["mpp"].isna()]):
        if radius.unit == "um":
            raise InputError(f"--radius-um needs each image's mpp, and none is known for {listing(unknown, 3)}.")
        notes.append(f"No mpp is known for {counted(len(unknown), 'image')}, where the scale bar is in pixels.")
    given = None
    if labels is not None:
        given = labels if isinstance(labels, LabelSet) else read_labels(labels, images=table, split=split)
        given = _usable(on_images(given, listed.images), settings.classes, labels_as)
        notes += [*given.notes, *doubles_note(given, settings), _MEANINGS[labels_as].format(first=people[0][0])]
        if labels_as == "marks" and not settings.passes and len(given.counts) == 1:
            notes.append(_ONE_CLASS.format(name=next(iter(given.counts))))
    fields = pd.DataFrame(columns=["id"])
    if settings.passes:
        fields, about_fields = plan_fields(listed.images, settings, whole_images=whole_images)
        notes += about_fields
    with new_project(out, settings) as store:
        store.insert("readers", ["name", "role", "token"], ((*person, new_token()) for person in people))
        store_images(store, listed.images, out)
        store.insert_frame("fields", fields)
        _begin(store, given, labels_as)
    cells = 0 if given is None else len(given.points)
    return NewProject(out, len(listed.images), len(fields), settings.passes, cells, list(dict.fromkeys(notes)))
