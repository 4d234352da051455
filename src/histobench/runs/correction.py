"""Does a correction of the labels change the scores, or which model is the best?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from histobench.errors import InputError, counted, listing
from histobench.files.tables import Table, read_table
from histobench.labels.patch_tables import same_patches
from histobench.notes import Alert
from histobench.results import Result
from histobench.runs.comparison import align, folds_of
from histobench.runs.folder import paired_predictions
from histobench.runs.patch_lists import CHANGED, CONFIRMED, CONTROL, PLAIN, SUSPECT
from histobench.runs.predictions import Predictions
from histobench.runs.scoring import METRIC_NAMES, figures_of, interval_notes
from histobench.stats.intervals import Estimate, Figure, merged, share

FAVOURS = Alert(
    "Labels were read again mostly where a model disagreed with them. That favours this model and any like it: errors "
    "that it shares with the labels stay. The controls show how many those are. For a fair score, read a whole "
    "split again, or a random sample of it."
)
_OTHER_FOLDS = (
    "The models were cross-validated on different folds, so part of their difference comes from the folds. Changed "
    "labels change the folds of --folds K: fix them first with `histobench data split --folds K`, and use --folds fold."
)
_NO_PAIR = "it takes two classes"


@dataclass(frozen=True)
class Changes(Result):
    """Of the labels that were `read` again and decided, how many `changed`, and that `share` with its interval."""

    read: int
    changed: int
    share: Estimate


@dataclass(frozen=True)
class Shift(Result):
    """A figure on the `given` labels and on the `corrected` ones. `change` is the second minus the first, paired."""

    given: Estimate
    corrected: Estimate
    change: Estimate

    @classmethod
    def of(cls, given: Figure, corrected: Figure) -> "Shift":
        return cls(*(figure.estimate(_NO_PAIR) for figure in (given, corrected, corrected - given)))


@dataclass(frozen=True)
class CorrectionEffect(Result):
    """What a correction does to models' scores.

    Attributes:
        n: How many patches are scored.
        changed: How many of them have another label.
        reads: For the suspects and the controls among them, how often the read changed the label.
        models: For each model and metric, the score before and after.
        differences: With two models, the same for the first minus the second.
        ranking: The models by falling AUROC, on the `given` and on the `corrected` labels.
        notes: How to read the figures.
    """

    n: int
    changed: int
    reads: dict[str, Changes]
    models: dict[str, dict[str, Shift]]
    differences: dict[str, Shift] | None
    ranking: dict[str, list[str]]
    notes: list[str]

    def verdict(self) -> list[str]:
        """Say in words whether the AUROCs, and their order, have changed."""
        words = {1: "rises", -1: "falls", 0: "shows no clear change", None: "has no interval for its change"}
        lines = [f"The AUROC of {name} {words[_side(of['auroc'].change)]}." for name, of in self.models.items()]
        if len(self.models) > 1:
            before, after = (", ".join(self.ranking[key]) for key in ("given", "corrected"))
            lines.append(f"The order by AUROC {'stays' if before == after else f'changes from {before} to'} {after}.")
        if self.differences:
            gap = self.differences["auroc"]
            before, after = ("can" if _side(one) else "cannot" for one in (gap.given, gap.corrected))
            then = "and likewise" if before == after else f"but {after}"
            lines.append(f"They {before} be told apart on the given labels, {then} on the corrected ones.")
        return lines


def _side(estimate: Estimate) -> int | None:
    """Return 1 if the interval is above zero, -1 if below, 0 if it holds zero, and None if there is none."""
    if estimate.low is None or estimate.high is None:
        return None
    return int(estimate.low > 0) - int(estimate.high < 0)


def changes_by_reason(read_as: pd.Series, outcomes: pd.Series, groups: np.ndarray) -> dict[str, Changes]:
    """How often suspects and controls were changed. `groups` has each row's patient, for the intervals."""
    found = {}
    for reason in (SUSPECT, CONTROL, PLAIN):
        if (rows := ((read_as == reason) & outcomes.isin([CHANGED, CONFIRMED])).to_numpy()).any():
            group, changed = merged(pd.factorize(groups[rows], sort=True)[0]), (outcomes == CHANGED).to_numpy()[rows]
            rate = share(np.bincount(group, changed), np.bincount(group)).estimate()
            found[reason] = Changes(int(rows.sum()), int(changed.sum()), rate)
    return found


def _named_as_in(table: Table, predictions: Predictions, source: Path) -> Predictions:
    found = same_patches(predictions.ids, table.text("path"), source=source, target=table.path)
    if absent := [name for name in predictions.ids if name not in found]:
        raise InputError(f"{table.path} lacks {counted(len(absent), 'patch')} of {source}: {listing(absent, 3)}.")
    return replace(predictions, ids=np.array([found[name] for name in predictions.ids], dtype=object))


def _labelled(predictions: Predictions, table: Table, column: str) -> Predictions:
    labels = table.text(column).set_axis(table.text("path"))
    labels = labels[labels.index.isin(predictions.ids)]
    if labels.index.has_duplicates:
        raise InputError(f"{table.path} lists {labels.index[labels.index.duplicated()][0]} twice.")
    if strangers := sorted(set(labels) - set(predictions.classes)):
        raise InputError(
            f"{table.path} has the class {listing(strangers)}, and the model {listing(predictions.classes)}."
        )
    return replace(predictions, labels=pd.Index(predictions.classes).get_indexer(labels[predictions.ids]))


def score_correction(
    models: Sequence[str | Path],
    corrected: str | Path,
    *,
    split: str | None = None,
    positive: str | None = None,
    columns: Mapping[str, str] | None = None,
) -> CorrectionEffect:
    """Score the same predictions on the given and on the corrected labels, with paired intervals over patients.

    Args:
        models: Run folders or predictions files, of the same patches. One may be trained on the corrected table.
        corrected: A patch table with the corrected labels, as `export_review` writes it.
        split: Which predictions of a run folder, or which rows of a file with a `split` column.
        positive: The positive one of two classes. By default, the second.
        columns: The column of a predictions file for a role, such as {"label": "diagnosis"}.

    Example:
        >>> rows = pd.DataFrame({"path": ["1.png", "2.png", "3.png"], "prob_b": [0.1, 0.8, 0.9]})
        >>> rows.assign(label=["a", "b", "a"]).to_csv("model.csv", index=False)
        >>> rows.assign(label=["a", "b", "b"]).to_csv("corrected.csv", index=False)
        >>> auroc = score_correction(["model.csv"], "corrected.csv").models["model.csv"]["auroc"]
        >>> auroc.given.value, auroc.corrected.value
        (0.5, 1.0)
    """
    sources = [] if isinstance(models, str | Path) else [Path(model) for model in models]
    if not sources or len(set(sources)) < len(sources):
        raise InputError("Give a list of one model or more, each of them once.")
    table = read_table(Path(corrected), ["path", "label"])
    stored = paired_predictions(sources, split, positive, columns)
    folds = [folds_of(source, own) for own, source in zip(stored, sources, strict=True)]
    stored = [_named_as_in(table, own, source) for own, source in zip(stored, sources, strict=True)]
    after = [_labelled(own, table, "label") for own in stored]
    outdated = [old for old, new in zip(stored, after, strict=True) if (old.labels != new.labels).any()]
    first = (
        outdated[0] if outdated else _labelled(stored[0], table, "given_label" if "given_label" in table else "label")
    )
    for other in outdated[1:]:
        first = align(first, other)[0]  # which refuses a third version of the labels
    truth = _labelled(first, table, "label")
    for own in after:
        truth = align(truth, own)[0]
    after = [align(truth, own)[1] for own in after]
    figures = {
        str(source): (figures_of(replace(own, labels=first.labels)), figures_of(own))
        for source, own in zip(sources, after, strict=True)
    }
    (old, new), *others = figures.values()
    keys, differences = [key for key in METRIC_NAMES if key in old and key in new], None
    if len(others) == 1:
        differences = {key: Shift.of(old[key] - others[0][0][key], new[key] - others[0][1][key]) for key in keys}
    reads, changed = {}, int((first.labels != truth.labels).sum())
    if "read_as" in table and "read_outcome" in table:
        read_as, outcomes = (
            table.text(name, allow_empty=True).groupby(table.text("path")).last()[truth.ids]
            for name in ("read_as", "read_outcome")
        )
        reads = changes_by_reason(read_as, outcomes, truth.group_indices())
    notes: list[str] = [FAVOURS] if SUSPECT in reads else []
    drawn = [pd.Series(fold, own.ids) for fold, own in zip(folds, stored, strict=True) if fold is not None]
    if len({pd.factorize(fold.reindex(first.ids))[0].tobytes() for fold in drawn}) > 1:
        notes.append(Alert(_OTHER_FOLDS))
    if not changed:
        notes.append("No label of these patches was changed.")
    elif not reads:
        notes.append("If these labels were corrected only where a model disagreed with them, that favours the model.")
    notes += interval_notes(replace(truth, notes=tuple(note for own in stored for note in own.notes)), {})
    return CorrectionEffect(
        n=len(truth),
        changed=changed,
        reads=reads,
        models={name: {key: Shift.of(a[key], b[key]) for key in keys} for name, (a, b) in figures.items()},
        differences=differences,
        ranking={
            key: sorted(figures, key=lambda name: -figures[name][side]["auroc"].value)
            for side, key in enumerate(("given", "corrected"))
        },
        notes=list(dict.fromkeys(notes)),
    )
