"""Predictions made elsewhere: pair them with the patches of a leaderboard, and store them as a run's are stored.

The stored copy is a folder of the kind `evaluation`, so it can be scored, compared and reported without the file.
"""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from histobench._version import __version__
from histobench.cohort.splits import split_key
from histobench.datasets.audit import Audit
from histobench.errors import InputError, counted, listing
from histobench.files.documents import to_json, write_json
from histobench.files.frames import TableSource
from histobench.files.tables import column_key, write_table
from histobench.leaderboard.entries import IMPORTED, Entry
from histobench.leaderboard.scores import folds_of_patches
from histobench.notes import Alert
from histobench.runs.folder import RunFolder
from histobench.runs.predictions import Predictions, operating_point_on, read_predictions, write_predictions
from histobench.stats.operating_point import OperatingPoint

_LEAK = "Leakage: "


@dataclass(frozen=True)
class Reference:
    """The patches that every model of a leaderboard must have predicted, with their labels and groups.

    The probabilities of `patches` are not used. `folds` are the patches', and `rule` chooses the runs' thresholds.
    """

    name: str
    patches: Predictions
    split: str
    fingerprint: str
    synthetic: bool
    folds: NDArray | None = None
    rule: str | None = None

    @classmethod
    def of_run(cls, name: str, run: RunFolder, split: str) -> "Reference":
        found, record = run.predictions(split), run.record()
        folds, rule = folds_of_patches(run, found.ids), record.get("settings", {}).get("operating_point")
        return cls(name, found, split, record["data_fingerprint"], run.audit()["synthetic"], folds, rule)

    @classmethod
    def of_file(cls, name: str, found: Predictions, split: str | None, *, synthetic: bool = False) -> "Reference":
        """Take the patches from a file of predictions, where there is no run."""
        written = {split_key(split)} if split else _splits(found)
        split = written.pop() if written in ({"val"}, {"train"}) else "test"
        labelled = found.to_frame().filter(["id", "label", "group"]).to_csv()
        return cls(name, found, split, hashlib.sha256(labelled.encode()).hexdigest(), synthetic)


@dataclass(frozen=True)
class Imported:
    """One model's predictions from `source`, in the order of the reference's patches. `rows` are where they stood."""

    name: str
    source: str
    predictions: Predictions
    reference: Reference
    rows: np.ndarray
    point: OperatingPoint | None = None

    @property
    def digest(self) -> str:
        facts = [self.name, self.source, self.predictions.notes, self.reference.fingerprint, repr(self.point)]
        tables = [table.to_csv() for table in (self._patch_table(), self.predictions.to_frame())]
        return hashlib.sha256(to_json([facts, tables]).encode()).hexdigest()

    def entry(self, dataset: str, seed: int, folder: str, key: str = "") -> Entry:
        settings = {"name": self.name, "model": self.name, "weights": "", "recipe": IMPORTED}
        return Entry(dataset, self.name, settings, seed, key or folder, folder)

    def _patch_table(self) -> pd.DataFrame:
        found = self.predictions
        table = found.to_frame().filter(["id", "label", "group"]).assign(split=self.reference.split)
        if self.reference.folds is not None:
            table["fold"] = self.reference.folds
        others = pd.DataFrame() if found.others is None else found.others.reset_index(drop=True)
        kept = [name for name in others if not column_key(name).startswith((*table, "prob", "logit"))]
        return table.join(others[kept])

    def store(self, run: RunFolder) -> None:
        """Write the folder, in place of any predictions that were stored there before."""
        found, reference = self.predictions, self.reference
        leaks = [note.removeprefix(_LEAK) for note in found.notes if note.startswith(_LEAK)]
        counts = np.bincount(found.labels, minlength=len(found.classes)).tolist()
        sizes = {"n": len(found), "groups": None if found.groups is None else len(set(found.groups))}
        splits = {reference.split: sizes | {"classes": dict(zip(found.classes, counts, strict=True))}}
        audit = Audit(list(found.classes), splits, [], 0, 0, [], [], leaks, [], [], reference.synthetic)
        run.update(
            kind="evaluation",
            state="running",
            imported={"name": self.name, "file": self.source, "in_folds": reference.folds is not None},
            operating_point=self.point and asdict(self.point),
            data_fingerprint=reference.fingerprint,
            versions={"histobench": __version__},
            notes=[note for note in found.notes if not note.startswith(_LEAK)],
        )
        for split in run.scored_splits():
            run.predictions_file(split).unlink()
        write_json(run.audit_file, audit)
        write_table(run.patches_file, self._patch_table())
        write_predictions(run.predictions_file(reference.split), found)
        run.mark_finished()


def read_file(
    source: TableSource,
    *,
    split: str | None,
    positive: str | None,
    columns: Mapping[str, str] | None,
    reference: Reference | None = None,
    classes: Mapping[str, str] | None = None,
) -> Predictions:
    """Read a file of predictions: by default its test rows, if it has several splits.

    With a `reference`, which has the labels and the positive class, the file needs neither. `classes` gives the
    reference's name for each class that the file calls otherwise.
    """
    names = dict(classes or {})
    in_file = {new: old for old, new in names.items()}
    known = [in_file.get(name, name) for name in reference.patches.classes] if reference else []
    positive = positive or (known[1] if len(known) == 2 else None)
    options: dict[str, Any] = {"positive": positive, "columns": columns, "known_classes": known}
    found = read_predictions(source, split=split, labelled=reference is None, **options)
    if split is None and (written := _splits(found)):
        if len(written) > 1:
            found = read_predictions(source, split="test", labelled=reference is None, **options)
            found = replace(found, notes=(f"Of the splits in {source}, only test is used.", *found.notes))
        elif written & {"train", "val"}:
            found = replace(found, notes=(f"Every row of {source} is of the split {written.pop()}.", *found.notes))
    if absent := [name for name in names if name not in found.classes]:
        raise InputError(f"classes names {listing(absent)}, and {source} has {listing(found.classes, 20)}.")
    found = found if reference else found.with_positive(positive)
    return replace(found, classes=tuple(names.get(name, name) for name in found.classes))


def import_file(name: str, source: TableSource, reference: Reference, split: str | None, **options: Any) -> Imported:
    """Read a file and pair it with the reference. If it has labelled val rows, they give it an operating point.

    `options` are those of `read_file`.
    """
    imported = paired(name, source, read_file(source, split=split, reference=reference, **options), reference)
    if reference.split != "test" or reference.folds is not None or len(reference.patches.classes) > 2:
        return imported
    with suppress(InputError):  # there are none, or not of both classes: the leaderboard says so
        validation = read_file(source, split="val", reference=reference, **options)
        if "val" in _splits(imported.predictions):
            note = f"The rows of {source} that are scored are its val rows, so they give it no operating point."
            own = imported.predictions
            return replace(imported, predictions=replace(own, notes=(Alert(note), *own.notes)))
        if _column(validation, "label") is not None:
            point = operating_point_on(_in_classes_of(reference, source, validation), reference.rule)
            return replace(imported, point=point)
    return imported


def _in_classes_of(reference: Reference, source: object, found: Predictions) -> Predictions:
    ours = reference.patches.classes
    spelt = {own.casefold(): own for own in ours} | {own: own for own in ours}
    classes = tuple(spelt.get(own, spelt.get(own.casefold(), own)) for own in found.classes)
    if sorted(classes) != sorted(ours):
        raise InputError(
            f"{source} has the classes {listing(found.classes, 20)}, but {reference.name} has {listing(ours, 20)}."
        )
    return replace(found, classes=classes).in_class_order(ours)


def _differ(first: Any, second: Any) -> bool:
    """Whether two columns divide the patches in different ways, whatever they call the parts."""
    return bool((pd.factorize(first)[0] != pd.factorize(second)[0]).any())


def _column(found: Predictions, key: str) -> pd.Series | None:
    others = pd.DataFrame() if found.others is None else found.others
    return next((others[name] for name in others if column_key(name) == key), None)


def _splits(found: Predictions) -> set[str]:
    return set() if (splits := _column(found, "split")) is None else set(splits.map(split_key))


def paired(name: str, source: object, found: Predictions, reference: Reference) -> Imported:
    """Put predictions in the order of the reference. Refuse them unless they have every patch, with its label."""
    ours, found = reference.patches, _in_classes_of(reference, source, found)
    rows, notes = _rows_of(source, found, reference)
    if extra := len(found) - len(rows):
        notes.append(
            f"Left out: {counted(extra, 'row')} of {source}, for patches that {reference.name} does not score."
        )
    found = found.take(rows)
    has_labels = found.others is None or _column(found, "label") is not None
    if has_labels and len(differing := ours.ids[found.labels != ours.labels]):
        raise InputError(
            f"{source} and {reference.name} have different labels for {counted(len(differing), 'patch')}: "
            f"{listing(differing, 3)}."
        )
    if found.groups is not None and ours.groups is None:
        notes.append(f"The groups in {source} are not used, since {reference.name} has none.")
    elif found.groups is not None and _differ(found.groups, ours.groups):
        notes.append(f"{source} groups the patches in another way. The groups of {reference.name} are used.")
    if reference.folds is not None and (own := _column(found, "fold")) is not None and _differ(own, reference.folds):
        notes.append(f"{source} has other folds than {reference.name}, so its models were trained on other patients.")
    shared = replace(found, ids=ours.ids, labels=ours.labels, groups=ours.groups, notes=(*notes, *found.notes))
    return Imported(name, str(source), shared, reference, rows)


def _rows_of(source: object, found: Predictions, reference: Reference) -> tuple[np.ndarray, list[str]]:
    """Return the row of each of the reference's patches, and a note if it is not found by its whole id."""
    wanted, fewest = reference.patches.ids, None
    for how, ours, theirs in _names(pd.Series(wanted, dtype=object), pd.Series(found.ids, dtype=object)):
        if not ours.is_unique or not (candidates := theirs[theirs.isin(ours)]).is_unique:
            continue
        rows = pd.Series(candidates.index, candidates.to_numpy()).reindex(ours.to_numpy())
        if rows.notna().all():
            note = f"The rows of {source} are paired with the patches by {how}."
            return rows.to_numpy(dtype=np.intp), [note] * bool(how)
        missing = wanted[rows.isna().to_numpy()]
        fewest = missing if fewest is None or len(missing) < len(fewest) else fewest
    missing = wanted if fewest is None else fewest
    raise InputError(
        f"{source} lacks {len(missing):,} of the {counted(len(wanted), 'patch')} that {reference.name} scores "
        f"({listing(missing, 2)}), and a leaderboard compares all models on the same ones. "
        f"Its own ids are such as {listing(found.ids[:2])}."
    )


def _names(ours: pd.Series, theirs: pd.Series) -> Iterator[tuple[str, pd.Series, pd.Series]]:
    """Yield ways to name both sides' patches, the strictest first. Another program has its own start of a path."""
    yield "", ours, theirs
    parts = [names.str.replace("\\", "/").str.split("/") for names in (ours, theirs)]
    lengths = [side.str.len() for side in parts]
    # A relative path counts whole: train/tumour/1.png is not test/tumour/1.png.
    least = 1 if ours.str.match(r"/|[A-Za-z]:").all() else min(int(side.min()) for side in lengths)
    for depth in range(min(int(side.max()) for side in lengths), least - 1, -1):
        ends = [side.str[-depth:].str.join("/") for side in parts]
        how = "their file names" if depth == 1 else "the ends of their paths"
        yield how, ends[0], ends[1]
        stems = [side.str.replace(r"\.[A-Za-z]{3,4}$", "", regex=True) for side in ends]
        yield f"{how}, without the extension", stems[0], stems[1]
