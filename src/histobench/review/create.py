"""Make a project."""

import json
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from histobench.cohort.image_table import columns_for
from histobench.errors import InputError, counted, listing
from histobench.images.slide import check_mpp
from histobench.labels.alignment import Distance
from histobench.labels.classes import canonical
from histobench.labels.model import HARD_NEGATIVE, MITOSIS, UNCLASSIFIED, LabelSet, left_out, outside_images
from histobench.labels.reading import Source, read_labels
from histobench.progress import log
from histobench.results import Result
from histobench.review import hot_spots, stages
from histobench.review.access import new_token
from histobench.review.doubles import doubles_note
from histobench.review.fields import plan_fields
from histobench.review.images import on_images, read_image_table, store_images
from histobench.review.instructions import set_instructions, unexplained_note
from histobench.review.lists import Choice, Listed, listed_cells, listed_patches, unit_of
from histobench.review.relabelling import begin_read
from histobench.review.settings import CONSENSUS, MAX_CELLS, MAX_READERS, PATCH, Settings, check_choice, check_names
from histobench.review.store import Store, new_project, now, refuse_existing

PAPER_PASSES, PAPER_RADIUS_PX = 2, 25.0
FIELD_PX, OVERLAP_PX, CROP_PX = 800, 64, 128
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
class NewProject(Result):
    """A project that was just made. `fields` counts the fields of one pass, and `cells` the imported cells."""

    project: Path
    images: int
    fields: int
    passes: int
    cells: int
    notes: list[str]


def _people(readers: Sequence[str], panel: Sequence[str]) -> list[tuple[str, str]]:
    people = [(name.strip(), role) for role, names in (("reader", readers), ("panel", panel)) for name in names]
    if isinstance(readers, str) or isinstance(panel, str) or not readers or len(people) > MAX_READERS:
        raise InputError(f"--readers takes a list of one name or more, and with --panel at most {MAX_READERS}.")
    check_names("reader", [name for name, _ in people], reserved=CONSENSUS)
    return people


def _check_plan(settings: Settings, has_labels: bool, labels_as: str, alone: bool) -> None:
    check_choice("--labels-as", labels_as, list(_MEANINGS))
    if not has_labels and (labels_as != "marks" or not settings.passes):
        raise InputError("--labels-as and --passes 0 need --labels.")
    if has_labels and settings.protocol == "independent":
        raise InputError("Independent screenings start from nothing. Leave out --labels and --hot-spot, or --protocol.")
    if alone and settings.protocol == "independent":
        raise InputError("Independent screenings take two readers or more.")
    if alone and labels_as == "marks" and not settings.passes:
        raise InputError(
            "As marks of the only reader, the labels would be settled unseen. See --labels-as, or --passes."
        )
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
        stages.open_queue(store, 0, "read")
    else:
        if labels is not None:
            names = [f"imported-{row}" for row in range(len(points))]
            store.insert_frame("marks", points.assign(reader=1, mark=names, time=now(), **{"pass": 0}))
        stages.open_screening(store)
        if not store.settings.passes:
            stages.close_step(store, store.open_step())


def _refuse(reason: str, **options: object) -> None:
    if given := [name for name, value in options.items() if value is not None]:
        raise InputError(f"--{given[0].replace('_', '-')} {reason}.")


def _init_read(
    listed: Listed,
    out: Path,
    people: list[tuple[str, str]],
    crop_px: int,
    seed: int,
    task: str | None,
    meanings: Mapping[str, str],
) -> NewProject:
    unscreened = (0, FIELD_PX, OVERLAP_PX, crop_px, PAPER_RADIUS_PX, "px")
    settings = Settings(uuid.uuid4().hex, out.stem, "blinded", listed.classes, *unscreened, seed, listed.unit)
    settings.check()
    with new_project(out, settings) as store:
        store.insert("readers", ["name", "role", "token"], ((*person, new_token()) for person in people))
        set_instructions(store, task, meanings)
        begin_read(store, listed, out)
        notes = listed.notes + unexplained_note(store)
    return NewProject(out, len(listed.images), 0, 0, len(listed.chosen), notes)


def init_review(
    images: str | Path,
    out: str | Path,
    *,
    readers: Sequence[str],
    classes: Sequence[str] = (MITOSIS, HARD_NEGATIVE),
    panel: Sequence[str] = (),
    protocol: str = "blinded",
    labels: Source | None = None,
    labels_as: str | None = None,
    passes: int | None = None,
    radius_px: float | None = None,
    radius_um: float | None = None,
    field_px: int | None = None,
    overlap_px: int | None = None,
    crop_px: int = CROP_PX,
    whole_images: bool = False,
    split: str | None = None,
    mpp: float | None = None,
    seed: int = 0,
    hot_spot: bool = False,
    task: str | None = None,
    meanings: Mapping[str, str] | None = None,
    columns: Mapping[str, str] | None = None,
    limit: int | None = None,
    controls: float | None = None,
    label_set: str | None = None,
) -> NewProject:
    """Make a project file.

    Args:
        images: An image table, such as the images.csv that `detect_cells` writes. Or labels to read again, blind: a
            patch table, the table of `find_suspects`, or a study's second-look list. These bring their own classes.
        out: The project file to make.
        readers: Their names. The first one screens.
        classes: Two to nine names. The class sought comes first.
        panel: The names of further readers, who settle the disputes.
        protocol: "blinded", or "independent" for every reader to screen.
        labels: Labels to start from, in any format.
        labels_as: The labels are the first reader's "marks", "cells" for everyone to read, or "settled". The default
            is "marks", but "cells" if nothing is screened and there is one reader or a hot spot.
        passes: Screening passes. The default is 2, or 0 with labels.
        radius_px: How near two points of one cell lie. The default is 25.
        radius_um: The same in micrometres.
        field_px: The width of a field. The default is 800.
        overlap_px: The least overlap of neighbouring fields. The default is 64.
        crop_px: The side of the picture of a cell.
        whole_images: Screen bare glass too.
        split: Keep only this split of the image table.
        mpp: Micrometres per pixel, for every image.
        seed: The seed of the reading orders.
        hot_spot: Review only the hot spots of the folder of predictions that `images` lies in. The labels are by
            default the detections that were counted there.
        task: What readers are told that they are to do.
        meanings: What readers are told that each class means.
        columns: The column of the image table, or of a table of labels, for a role, such as `{"image": "filename"}`.
        limit: Read at most this many suspects, by default 100. Of a plain patch table, a random sample of this many.
        controls: How many unsuspected labels are mixed in for each suspect, at least. The default is 1.
        label_set: The labels to correct, if a second-look list is about several sets.

    Example:
        >>> init_review("cells/images.csv", "study.review", readers=["Ann", "Bo"]).images
        4
    """
    out, table, people = Path(out), Path(images), _people(readers, panel)
    unit = unit_of(table, columns) if labels is None and not hot_spot else None
    if unit is None:
        _refuse("is for a patch table or a list of suspects", limit=limit, controls=controls, label_set=label_set)
    else:
        screening = {"labels_as": labels_as, "passes": passes or None, "field_px": field_px, "overlap_px": overlap_px}
        others = {"radius_px": radius_px, "radius_um": radius_um, "whole_images": whole_images or None}
        defaults = {
            "classes": tuple(classes) != (MITOSIS, HARD_NEGATIVE) or None,
            "protocol": protocol != "blinded" or None,
        }
        _refuse(f"does not go with {table}, whose labels are read again", **screening, **others, **defaults)
        refuse_existing(out)
        choice = Choice(limit, controls, seed)
        if unit == PATCH:
            _refuse("is for cells, and a patch is shown whole", label_set=label_set, crop_px=crop_px != CROP_PX or None)
            check_mpp(mpp, "--mpp")
            again = listed_patches(table, choice, split, mpp, columns)
        else:
            _refuse("does not go with a second-look list", split=split, mpp=mpp, column=columns or None)
            again = listed_cells(table, choice, label_set)
        return _init_read(again, out, people, crop_px, seed, task, meanings or {})
    radius = Distance.of("radius", PAPER_RADIUS_PX if radius_px is radius_um is None else radius_px, radius_um)
    has_labels, alone = labels is not None or hot_spot, len(readers) == 1
    passes = (0 if has_labels else PAPER_PASSES) if passes is None else passes
    labels_as = labels_as or ("cells" if has_labels and not passes and (alone or hot_spot) else "marks")
    settings = Settings(
        id=uuid.uuid4().hex,
        name=out.stem,
        protocol=protocol,
        classes=[canonical(name) for name in classes],
        passes=passes,
        field_px=FIELD_PX if field_px is None else field_px,
        overlap_px=OVERLAP_PX if overlap_px is None else overlap_px,
        crop_px=crop_px,
        radius=radius.value,
        radius_unit=radius.unit,
        seed=seed,
    )
    settings.check()
    _check_plan(settings, has_labels, labels_as, alone)
    if hot_spot and mpp is not None:
        raise InputError("A hot spot's area follows from the mpp that `detect predict` had. Leave out --mpp.")
    refuse_existing(out)
    own_columns = columns if labels is None else columns_for(table, columns or {})
    listed, spots = read_image_table(table, split, mpp, own_columns), None
    if labels is not None and not isinstance(labels, LabelSet):
        labels = read_labels(labels, images=table, split=split, columns=columns)
    if hot_spot:
        listed, spots, labels = hot_spots.restrict(table, listed, labels and on_images(labels, listed.images), settings)
    notes = [*listed.notes, f"Two points within {radius} of each other can be one cell (--radius-px, --radius-um)."]
    if len(unknown := listed.images.index[listed.images["mpp"].isna()]):
        if radius.unit == "um":
            raise InputError(f"--radius-um needs each image's mpp, and none is known for {listing(unknown, 3)}.")
        notes.append(f"No mpp is known for {counted(len(unknown), 'image')}, where the scale bar is in pixels.")
    given = None
    if labels is not None:
        given = _usable(on_images(labels, listed.images), settings.classes, labels_as)
        notes += [*given.notes, *doubles_note(given, settings), _MEANINGS[labels_as].format(first=people[0][0])]
        if labels_as == "marks" and not settings.passes and len(given.counts) == 1:
            notes.append(_ONE_CLASS.format(name=next(iter(given.counts))))
    fields = pd.DataFrame(columns=["id"])
    if settings.passes:
        areas = listed.images.assign(x=0, y=0) if spots is None else hot_spots.areas_of(spots, listed.images)
        fields, about_fields = plan_fields(listed.images, areas, settings, whole_images=whole_images)
        notes += about_fields
    elif whole_images or (field_px, overlap_px) != (None, None):
        log.warning("--field-px, --overlap-px and --whole-images have no effect: nothing is screened. See --passes.")
    with new_project(out, settings) as store:
        store.insert("readers", ["name", "role", "token"], ((*person, new_token()) for person in people))
        store_images(store, listed.images, out)
        store.insert_frame("fields", fields)
        if spots is not None:
            store.insert_frame("hot_spots", spots.assign(image=range(len(spots))))
        set_instructions(store, task, meanings or {})
        notes += unexplained_note(store)
        _begin(store, given, labels_as)
    cells = 0 if given is None else len(given.points)
    return NewProject(out, len(listed.images), len(fields), settings.passes, cells, list(dict.fromkeys(notes)))
