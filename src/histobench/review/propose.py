"""Queue a model's detections that nobody has labelled, for readers to judge in a search round."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from histobench.errors import InputError, counted, listing
from histobench.labels.alignment import positions, scores_of
from histobench.labels.classes import of_class
from histobench.labels.model import LabelSet, left_out, outside_images
from histobench.labels.reading import Source, as_labels
from histobench.progress import log
from histobench.results import Result
from histobench.review.hot_spots import in_hot_spots, stored_hot_spots
from histobench.review.images import on_images, require_files, stored_images
from histobench.review.records import Records
from histobench.review.relabelling import is_relabelling
from histobench.review.settings import MAX_CELLS, Settings, check_range
from histobench.review.stages import open_queue
from histobench.review.store import Project, Store
from histobench.runs.folder import RunFolder
from histobench.stats.matching import near_pairs, ranks, suppress

MAX_BATCH = 500


@dataclass(frozen=True)
class Proposed(Result):
    """What a search queued. `round` is None if nothing was left. `dropped` and `queued` add up to `detections`."""

    round: int | None
    detections: int
    dropped: dict[str, int]
    queued: int
    classifier: Path | None
    notes: list[str]


def _next_round(store: Store) -> int:
    if step := store.open_step():
        raise InputError(f"The stage {step['stage']} is still open. A search starts once every cell is settled.")
    return store.value("SELECT max(id) + 1 FROM rounds")


def _detections(source: Source, images: pd.DataFrame, threshold: float | None, device: str) -> LabelSet:
    if isinstance(source, LabelSet) or not (run := RunFolder(Path(source))).exists():
        return as_labels(source, allow_empty=True)
    if run.record().get("kind") != "detector":
        raise InputError(f"{source} is a run, but not a detector's.")
    require_files(images)
    from histobench.detect.predict import find_cells

    return replace(find_cells(run.path, images, threshold=threshold, device=device), name=run.path.resolve().name)


def _new_cells(
    found: LabelSet, labelled: LabelSet, settings: Settings, threshold: float | None
) -> tuple[LabelSet, dict[str, int]]:
    """Keep the detections that could be new cells, and count the dropped ones by reason.

    Labelled cells are dropped before suppression, so that one cannot suppress an unlabelled neighbour.
    """
    dropped, radius, unit = {}, settings.radius, settings.radius_unit

    def keep(reason: str, wanted: np.ndarray) -> None:
        nonlocal found
        found, dropped[reason] = found.select(wanted), int((~wanted).sum())

    keep("other_class", of_class(found, settings.classes[0]))
    keep("outside_image", ~outside_images(found))
    keep("below_threshold", ~(found.points["score"].to_numpy() <= (-np.inf if threshold is None else threshold)))
    near = near_pairs(positions(found, unit), positions(labelled, unit), radius)
    keep("already_labelled", ~np.isin(np.arange(len(found.points)), near.a))
    keep("duplicate", suppress(positions(found, unit), found.points["score"].fillna(0).to_numpy(), radius))
    return found, dropped


def _check_options(threshold: float | None, limit: int | None, batch: int, rescore: bool, training: object) -> None:
    check_range("--batch", batch, 1, MAX_BATCH)
    check_range("--limit", MAX_CELLS if limit is None else limit, 1, MAX_CELLS)
    if threshold is not None and not math.isfinite(threshold):
        raise InputError("--threshold takes a finite number.")
    if training and not rescore:
        raise InputError("--set changes the classifier of --rescore. Pass both, or neither.")


def propose_cells(
    project: str | Path,
    source: Source,
    *,
    threshold: float | None = None,
    rescore: bool = False,
    training: Mapping[str, Any] | None = None,
    limit: int | None = None,
    batch: int = 25,
    device: str = "auto",
) -> Proposed:
    """Queue the new cells among a detector run's finds, or among detections, in batches by falling score.

    Args:
        project: The project file, in which every cell is settled.
        source: A detector's run, or detections in any label format.
        threshold: Keep the scores above this. A run has its own default.
        rescore: Order by a classifier that is trained on the settled cells.
        training: That classifier's settings.
        limit: Queue only this many, of the highest scores.
        batch: Cells are shuffled in batches of this many.
        device: Where a detector's run and the classifier are run.

    Example:
        >>> labels = {"labels": "cells/labels.csv", "labels_as": "settled"}
        >>> _ = init_review("cells/images.csv", "study.review", readers=["Ann", "Bo"], **labels)
        >>> found = LabelSet.build({"image": ["case-02.png"], "x": [150], "y": [150], "score": [0.9]})
        >>> propose_cells("study.review", found, threshold=0.5).detections
        1
    """
    _check_options(threshold, limit, batch, rescore, training)
    if device != "auto" and not rescore and (isinstance(source, LabelSet) or not RunFolder(Path(source)).exists()):
        log.warning("--device has no effect: detections are only read, and there is no --rescore.")
    opened = Project(project)
    settings, images = opened.settings, stored_images(opened)
    with opened.reading() as store:
        if is_relabelling(store):
            raise InputError(f"{project} holds a sample of existing labels. Search from a project that has them all.")
        number, records, spots = _next_round(store), Records.read(store), stored_hot_spots(store)
    labelled = records.where(records.settled).label_set(images, opened.path.name, [])
    if rescore:
        from histobench.review import rescore as rescoring

        rescoring.check_examples(labelled, settings.classes[0])  # before a detector runs, which can take hours
    given = _detections(source, images, threshold, device)
    found = on_images(given, images)
    scores_of(found, "--threshold" if threshold is not None else None if rescore else "A queue without --rescore")
    if len(found.points) and not of_class(found, sought := settings.classes[0]).any():
        raise InputError(f"{found.name} has no {sought}, only {listing(found.counts)}. Rename with --map OLD={sought}.")
    dropped = {"other_image": len(given.points) - len(found.points)}
    if len(spots):
        inside = in_hot_spots(found.points, spots)
        found, dropped["outside_hot_spot"] = found.select(inside), int((~inside).sum())
    known = records.where(records.settled | records.excluded).label_set(images, opened.path.name, [])
    found, filtered = _new_cells(found, known, settings, threshold)
    n = len(found.points)
    if len(records.cells) + (n if rescore else min(n, limit or n)) > MAX_CELLS:
        raise InputError(f"{n:,} candidates would take the project past {MAX_CELLS:,} cells. Raise --threshold.")
    scores, classifier = found.points["score"].to_numpy(), None
    if rescore and n:
        require_files(images)
        scores, classifier = rescoring.rescored(opened, number, labelled, found, {"device": device, **(training or {})})
    rank = ranks(positions(found, "px"), scores)
    cells = found.points[["x", "y"]].assign(image=found.image_index, detector_score=found.points["score"])
    cells = cells.assign(score=scores, batch=rank // batch, round=number)[rank < (limit or n)]
    dropped |= filtered | {"beyond_limit": n - len(cells)}
    notes = [*found.notes, *left_out(dropped["outside_image"], "detection", "outside the image. Check the resolution")]
    notes += rescoring.held_out_note(classifier) if classifier else []
    if len(cells):
        origin = {"source": found.name, "threshold": threshold, "rescored": rescore}
        with opened.writing() as store:
            if _next_round(store) != number:
                raise InputError("Another search was made in the meantime. Run the command again.")
            store.add("rounds", id=number, batch=batch, origin=json.dumps(origin))
            store.insert_frame("cells", cells.sort_values(["image", "y", "x"]))
            open_queue(store, number, "search")
    else:
        notes.append(f"Nothing new is among the {counted(len(given.points), 'detection')}, so no search was opened.")
    return Proposed(number if len(cells) else None, len(given.points), dropped, len(cells), classifier, notes)
