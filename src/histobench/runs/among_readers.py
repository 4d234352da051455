"""Compare a model with human readers, by scoring it and each reader against the same remaining readers."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from histobench.errors import InputError, counted, listing
from histobench.files.frames import Frame, Place, TableSource, is_table
from histobench.labels.alignment import Distance, follow, positions
from histobench.labels.arrays import HoldsLabels, Labels
from histobench.labels.classes import canonical, of_class
from histobench.labels.consensus import CallScores, Consensus
from histobench.labels.model import left_out
from histobench.labels.patch_tables import same_patches
from histobench.labels.reading import as_labels
from histobench.labels.scoring import above, suppressed
from histobench.notes import Alert, about
from histobench.results import Result
from histobench.runs.folder import stored_predictions
from histobench.runs.predictions import read_predictions
from histobench.stats.assignment import Indices
from histobench.stats.classification import decide, mean_auroc
from histobench.stats.consensus import NO_CALL, majority_of_others, tally
from histobench.stats.intervals import Estimate, Floats, mean, merged
from histobench.stats.matching import match_points


@dataclass(frozen=True)
class InPlaceOfReader(Result):
    """A reader and the model on the same items, against the majority of the other readers."""

    reader: CallScores
    model: CallScores
    kappa_difference: Estimate


@dataclass(frozen=True)
class ModelAmongReaders(Result, rows="reader=in_place_of"):
    """Whether a model agrees with readers as well as they agree with each other.

    Attributes:
        in_place_of: For each reader, that reader's scores and the model's, and the model's kappa minus the reader's.
        cohen_kappa: The mean of the model's kappas. `readers_range` has the readers' lowest and highest.
        position: Where that mean lies: "below", "within" or "above" the range.
        kappa_difference: The model's mean kappa minus the readers', paired over cases.
        against_consensus: The model's scores against the consensus, on `all`, `unanimous` and `disputed` items.
        auroc: For a classifier, its AUROC on each of those.
        unjudged: The detections at no cell with a vote, which enter no figure.
    """

    name: str
    in_place_of: dict[str, InPlaceOfReader]
    cohen_kappa: Estimate
    readers_range: tuple[float, float]
    position: str
    kappa_difference: Estimate
    against_consensus: dict[str, CallScores]
    auroc: dict[str, Estimate]
    unjudged: int
    notes: list[str]


@dataclass(frozen=True)
class _Calls:
    """A model's class for each item, or `NO_CALL`. A classifier also has probabilities."""

    name: str
    calls: Indices
    notes: list[str]
    probabilities: Floats | None = None
    unjudged: int = 0


def model_among_readers(
    consensus: Consensus,
    *,
    predictions: Place | pd.DataFrame | None = None,
    detections: Labels | None = None,
    split: str | None = None,
    threshold: float | None = None,
    radius_px: float | None = None,
    radius_um: float | None = None,
    nms_px: float | None = None,
    nms_um: float | None = None,
) -> ModelAmongReaders:
    """Put a model in each reader's place in turn, and score both against the majority of the other readers.

    Args:
        consensus: The result of `find_consensus`.
        predictions: For patches: a classifier's run, or its predictions file. Ids are matched to the patches' paths.
        detections: For cells: a detector's output. A cell that is paired with a detection is called positive.
        split: The split of `predictions` to use. By default a run's test split, and all rows of a file.
        threshold: Detections count above this score. A classifier calls the positive class from this probability.
        radius_px: How near a detection must be to a cell, in pixels.
        radius_um: The same in micrometres. Give one of the two with `detections`.
        nms_px: First drop each detection within this distance of a stronger one that is kept.
        nms_um: The same in micrometres.

    Example:
        >>> from histobench import LabelSet, find_consensus
        >>> cells = {"image": ["a.png"] * 2, "x": [10, 90], "y": [10, 90]}
        >>> calls = ["mitosis"] * 2 + ["hard-negative"] * 2
        >>> votes = {"point": [0, 0, 1, 1], "reader": ["Ann", "Bo"] * 2, "label": calls}
        >>> found = LabelSet.build({"image": ["a.png"], "x": [12], "y": [9]})
        >>> consensus = find_consensus(LabelSet.build(cells, votes=votes))
        >>> model_among_readers(consensus, detections=found, radius_px=5).position
        'within'
    """
    panel = consensus.panel
    votes, labels = panel.votes, consensus.calls
    n_classes, positive = len(panel.classes), panel.classes.index(consensus.positive)
    if predictions is not None and detections is None:
        if any(distance is not None for distance in (radius_px, radius_um, nms_px, nms_um)):
            raise InputError("A radius and --nms-px or --nms-um are for --detections, not for --predictions.")
        source = Frame.of(predictions, "the predictions") if is_table(predictions) else Path(predictions)
        model = _classifier_calls(consensus, source, split, threshold)
    elif detections is not None and predictions is None:
        if split is not None:
            raise InputError("split chooses rows of predictions. For detections, read the votes with that split.")
        nms = None if nms_px is None and nms_um is None else Distance.of("nms", nms_px, nms_um)
        model = _detector_calls(consensus, detections, Distance.of("radius", radius_px, radius_um), nms, threshold)
        # A detector says only whether a cell is of its class, so the readers' other classes count as one.
        votes, labels = (np.where(classes < 0, NO_CALL, classes == positive) for classes in (votes, labels))
        n_classes, positive = 2, 1
    else:
        raise InputError("Give one of --predictions and --detections.")
    seen = model.calls != NO_CALL
    votes, labels, calls = votes[seen], labels[seen], model.calls[seen]
    group = np.unique(panel.group[seen], return_inverse=True)[1]

    def scores(of: Indices, reference: Indices, used: np.ndarray) -> CallScores:
        return CallScores.of(of, np.where(used, reference, NO_CALL), group, n_classes, positive)

    in_place_of = {}
    for reader, name in enumerate(panel.readers):
        others, own = majority_of_others(votes, reader, n_classes), votes[:, reader]
        human, machine = scores(own, others, own >= 0), scores(calls, others, own >= 0)
        difference = machine.figures["cohen_kappa"] - human.figures["cohen_kappa"]
        in_place_of[name] = InPlaceOfReader(human, machine, difference.estimate())
    compared = {name: pair for name, pair in in_place_of.items() if pair.kappa_difference.value is not None}
    if not compared:
        raise InputError(f"On the items of {model.name}, no reader has a kappa against the others: they are too few.")
    of_readers = [pair.reader.figures["cohen_kappa"] for pair in compared.values()]
    of_model = mean([pair.model.figures["cohen_kappa"] for pair in compared.values()])
    low, high = min(kappa.value for kappa in of_readers), max(kappa.value for kappa in of_readers)
    used_classes, cast = (tally(votes, n_classes) > 0).sum(axis=1), (votes >= 0).sum(axis=1)
    parts = {"all": cast > 0, "unanimous": (used_classes == 1) & (cast > 1), "disputed": used_classes > 1}
    auroc = {}
    if model.probabilities is not None:
        chances = model.probabilities[seen]
        auroc = {name: _auroc(labels, chances, group, rows & (labels >= 0)) for name, rows in parts.items()}
    notes = left_out(len(in_place_of) - len(compared), "reader", "of the range, with no kappa on the model's items")
    return ModelAmongReaders(
        name=model.name,
        in_place_of=in_place_of,
        cohen_kappa=of_model.estimate(),
        readers_range=(low, high),
        position="below" if of_model.value < low - 1e-12 else "above" if of_model.value > high + 1e-12 else "within",
        kappa_difference=(of_model - mean(of_readers)).estimate(),
        against_consensus={name: scores(calls, labels, rows) for name, rows in parts.items()},
        auroc=auroc,
        unjudged=model.unjudged,
        notes=model.notes + notes,
    )


def _auroc(labels: Indices, probabilities: Floats, group: Indices, rows: np.ndarray) -> Estimate:
    why = "these items lack a class"
    if len(np.unique(labels[rows])) < 2:
        return Estimate(None, reason=why)
    groups = merged(np.unique(group[rows], return_inverse=True)[1])
    return mean_auroc(labels[rows], probabilities[rows], groups).estimate(why)


def _classifier_calls(consensus: Consensus, source: TableSource, split: str | None, threshold: float | None) -> _Calls:
    classes, name = consensus.panel.classes, consensus.panel.labels.name
    others = consensus.panel.labels.other_columns
    if others is None or "path" not in others:
        raise InputError(f"--predictions are of patches, and {name} has no path column. For cells, pass --detections.")
    if source.is_dir():
        stored = stored_predictions(source, split)
    else:
        stored = read_predictions(
            source, split=split, positive=consensus.positive, labelled=False, known_classes=classes
        )
    theirs, ours = ([canonical(label).casefold() for label in names] for names in (stored.classes, classes))
    if sorted(theirs) != sorted(ours):
        raise InputError(
            f"{source} has the classes {listing(stored.classes, 20)}, and the votes {listing(classes, 20)}. "
            "Rename the votes' classes with --map."
        )
    found = same_patches(others["path"], stored.ids, source=name, target=source)
    if not found:
        raise InputError(f"{source} and {name} share no patch: one has {stored.ids[0]}, the other {others['path'][0]}.")
    row_of = {patch: row for row, patch in enumerate(stored.ids)}
    rows = np.array([row_of.get(found.get(path), NO_CALL) for path in others["path"]])
    chances, positive = stored.probabilities[rows][:, [theirs.index(key) for key in ours]], consensus.positive
    if threshold is not None and not (len(classes) == 2 and 0 <= threshold <= 1):
        raise InputError("With --predictions, --threshold is a probability from 0 to 1, and needs two classes.")
    calls, index = decide(chances), classes.index(positive)
    if len(classes) == 2:
        calls = np.where(chances[:, index] >= (0.5 if threshold is None else threshold), index, 1 - index)
    notes = []
    if len(found) < len(rows):
        notes.append(f"The model is set among the readers on the {len(found):,} of {len(rows):,} patches it predicts.")
    notes += left_out(len(stored) - len(found), "prediction", f"of patches with no row in {name}")
    return _Calls(source.name, np.where(rows < 0, NO_CALL, calls), notes + about(source.name, stored.notes), chances)


def _detector_calls(
    consensus: Consensus, source: Labels, radius: Distance, nms: Distance | None, threshold: float | None
) -> _Calls:
    cells, label = consensus.panel.labels, consensus.positive
    cells.require_positions()
    given = as_labels(source, name="detections", allow_empty=True, every_score=True)
    if threshold is None and isinstance(source, HoldsLabels):
        threshold = getattr(source, "threshold", None)
    (model,) = follow([given], cells)
    if len(model.points) and not of_class(model, label).any():
        raise InputError(f"{model.name} has no {label}, only {listing(model.counts)}. See --positive and --map.")
    model, notes = above(suppressed(model.select(of_class(model, label)), nms), threshold)
    voted = np.flatnonzero((consensus.panel.votes >= 0).any(axis=1))
    pairs = match_points(positions(cells, radius.unit)[voted], positions(model, radius.unit), radius.value)
    calls = np.zeros(len(cells.points), dtype=np.intp)
    calls[voted[pairs.a]] = 1
    if unjudged := len(model.points) - len(pairs):
        notes.append(
            Alert(
                f"No figure counts the {counted(unjudged, 'detection')} paired with no cell that readers voted on. "
                "If they are false, this flatters the model: `detect score` counts them."
            )
        )
    return _Calls(model.name, calls, notes + about(model.name, model.notes), unjudged=unjudged)
