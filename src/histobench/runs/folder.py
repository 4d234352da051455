"""The run folder: its files, its state and its lock."""

import hashlib
import platform
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from histobench._version import __version__
from histobench.cohort.splits import SPLITS, split_key, split_name
from histobench.errors import InputError, listing
from histobench.files.atomic import sole_writer
from histobench.files.columns import columns_by_table, names_in_header
from histobench.files.documents import read_record, write_json
from histobench.files.frames import Frame, TableSource
from histobench.files.tables import read_own_table
from histobench.files.text import read_text
from histobench.notes import Alert
from histobench.runs.predictions import Predictions, operating_point_on, read_predictions
from histobench.stats.operating_point import Calls, OperatingPoint, checked_rule, mean_operating_point

_LIBRARIES = ("torch", "torchvision", "timm", "numpy", "pillow", "scipy", "scikit-learn")
FORMAT_VERSION = 1
_COMMANDS = {
    "classifier": " Its commands include `histobench predict` and `evaluate`.",
    "detector": " Its commands are under `histobench detect`, as in `detect predict`.",
}


def library_versions() -> dict[str, str]:
    own = {"histobench": __version__, "python": platform.python_version()}
    return own | {name: version(name) for name in _LIBRARIES}


class RunFolder:
    """The files of a run.

    `run.json` is written first and marked finished last, so a run never looks further along than it is.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.record_file = path / "run.json"
        self.config_file = path / "config.yaml"
        self.audit_file = path / "audit.json"
        self.patches_file = path / "patches.csv"
        self.images_file = path / "images.csv"
        self.labels_file = path / "labels.csv"
        self.history_file = path / "history.csv"
        self.checkpoint_file = path / "checkpoint.pt"
        self.weights_file = path / "model.safetensors"
        self.metrics_file = path / "metrics.json"
        self.report_file = path / "report.html"

    def predictions_file(self, split: str) -> Path:
        return self.path / "predictions" / f"{split}.csv"

    def mistake_file(self, split: str, row: int) -> Path:
        """The picture of the patch in this row (from 0) of the split's predictions."""
        return self.path / "mistakes" / f"{split}-{row}.jpg"

    def fold(self, name: str) -> "RunFolder":
        """The run that is tested on this fold. A name that not every file system keeps apart gets a hash."""
        plain = re.sub(r"[^a-z0-9_]+", "-", name.lower())[:60].strip("-")
        folder = name if plain == name else f"{plain or 'fold'}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
        return RunFolder(self.path / "folds" / folder)

    def folds(self) -> dict[str, "RunFolder"]:
        """The run of each fold, by the fold's name. There are none unless this is a cross-validation."""
        return {name: self.fold(name) for name in self.record().get("folds", [])}

    def scored_splits(self) -> list[str]:
        return [split for split in (*SPLITS, "all", "knn-val", "knn-test") if self.predictions_file(split).exists()]

    def exists(self) -> bool:
        return self.record_file.exists()

    def record(self) -> dict[str, Any]:
        if not self.path.exists():
            raise InputError(f"There is no run folder {self.path}.")
        if not self.exists():
            inside = " Name one of the runs in its runs/." if (self.path / "runs").is_dir() else ""
            raise InputError(f"{self.path} is not a run folder: it has no run.json.{inside}")
        record = read_record(self.record_file)
        if not isinstance(record.get("format_version"), int):
            raise InputError(f"{self.record_file} was not written by histobench.")
        if record["format_version"] > FORMAT_VERSION:
            raise InputError(f"{self.path} was written by a later histobench. Upgrade to open it.")
        return record

    def finished_record(self, *kinds: str) -> dict[str, Any]:
        """Return the content of `run.json`. Refuse a run that is unfinished, or of none of the given `kinds`."""
        record = self.record()
        if kinds and record.get("kind") not in kinds:
            kind = record.get("kind")
            advice = _COMMANDS.get(str(kind), "")
            raise InputError(f"{self.path} is the run of a {kind}, and this takes that of a {kinds[0]}.{advice}")
        if record.get("state") != "finished":
            raise InputError(f"The run in {self.path} has not finished. Repeat its command to resume it.")
        return record

    def update(self, **values: Any) -> None:
        record = self.record() if self.exists() else {"format_version": FORMAT_VERSION}
        write_json(self.record_file, record | values)

    def mark_finished(self) -> None:
        self.update(state="finished")
        self.checkpoint_file.unlink(missing_ok=True)

    def refuse_other_files(self) -> None:
        """Refuse a folder that is not a run and holds other files."""
        if self.path.exists() and not self.exists():
            others = sorted(p.name for p in self.path.iterdir() if not p.name.startswith("."))
            if others:
                raise InputError(
                    f"{self.path} is not a run, and holds other files ({listing(others, 3)}). Choose another --out."
                )

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.refuse_other_files()
        with sole_writer(self.path):
            yield

    def audit(self) -> dict[str, Any]:
        return read_record(self.audit_file)

    def predictions(self, split: str) -> Predictions:
        """One split's predictions, with the run's leakage among their notes."""
        stored = self.scored_splits()
        split = split_name(split) or split
        if split not in stored:
            raise InputError(f"{self.path} has no {split} predictions. Choose with --split: {listing(stored)}.")
        predictions = read_predictions(self.predictions_file(split))
        leaks = tuple(Alert(f"Leakage: {leak}") for leak in self.audit()["leakage"])
        notes = (*leaks, *predictions.notes, *self.record().get("notes", []))
        return replace(predictions, notes=notes, others=None)  # a leaderboard holds many runs at once

    def operating_point(self, rule: str | None = None) -> OperatingPoint | None:
        """The operating point of the run's model, or the one that another `rule` gives on its validation predictions.

        That of a cross-validation is for the average of its folds. The result is None if validation had only one class.
        """
        record, rule = self.record(), rule and checked_rule(rule)
        if folds := self.folds():
            points = [fold.operating_point(rule) for fold in folds.values()]
            return mean_operating_point(known) if (known := [point for point in points if point]) else None
        if (stored := record.get("operating_point")) and rule in (None, stored["rule"]):
            return OperatingPoint(**stored)
        if record.get("kind") != "classifier":
            if rule:
                raise InputError(f"--operating-point is chosen on validation predictions, and {self.path} has none.")
            return None
        return operating_point_on(self.predictions("val"), rule)

    def with_calls(self, found: Predictions, split: str, rule: str | None = None) -> Predictions:
        """Return one split's predictions with what the operating point makes of them. A fold's patches get its own."""
        if split_key(split).startswith("knn-"):
            own = self.operating_point(rule)
            rule = own.rule if own and own.threshold is not None else rule
            return found.at(operating_point_on(self.predictions("knn-val"), rule))
        if not (folds := self.folds()):
            return found.at(self.operating_point(rule))
        points = {name: fold.operating_point(rule) for name, fold in folds.items()}
        of_patch = read_own_table(self.patches_file, ["id", "fold"]).set_index("id")["fold"].reindex(found.ids)
        if of_patch.isna().any():
            raise InputError(f"{self.patches_file} lacks the patches {listing(found.ids[of_patch.isna()], 3)}.")
        called, calibrated = np.empty_like(found.labels), np.empty_like(found.probabilities)
        for name, point in points.items():
            if point is None:
                note = f"No operating point: the validation patches of fold {name} are all of one class."
                return replace(found, notes=(*found.notes, note))
            calls = point.apply(found.probabilities[of_patch == name])
            called[of_patch == name], calibrated[of_patch == name] = calls.called, calls.calibrated
        return replace(found, calls=Calls(calls.rule, None, called, calibrated))

    def with_patch_columns(self, found: Predictions, split: str) -> pd.DataFrame:
        """Return one split's predictions as a table, with the other columns of the run's patch table."""
        table = found.to_frame()
        if not self.patches_file.exists():
            return table
        patches = read_own_table(self.patches_file, ["id", "split"])
        own = patches[patches["split"] == split_key(split).removeprefix("knn-")]
        others = [name for name in patches if name not in (*table, "digest", "content")]
        return table.join((own if len(own) else patches).drop_duplicates("id").set_index("id")[others], on="id")


def stored_predictions(
    source: TableSource,
    split: str | None,
    positive: str | None = None,
    columns: Mapping[str, str] | None = None,
    *,
    with_columns: bool = False,
    with_calls: bool = False,
    rule: str | None = None,
) -> Predictions:
    """Read a predictions file, or one split of a finished run: by default test.

    With `with_columns`, a run's predictions get the columns of its patch table. With `with_calls`, they get the calls
    at its operating point, or at that of another `rule`. Any other file has calls only by a `rule`, from its val rows.
    """
    if isinstance(source, Frame) or not source.is_dir():
        read = partial(read_predictions, source, positive=positive, columns=columns)
        found = read(split=split)
        if with_calls and isinstance(source, Path) and (run := _run_of(source)):
            return _with_calls(run, found, source.stem, positive, rule).with_positive(positive)
        found = found.with_positive(positive)
        if rule is None:
            return found
        if split is None or not {"split"} & {*names_in_header(source), *(columns or ())}:
            raise InputError(
                "--operating-point is chosen on validation predictions. Give a run's folder, or a file whose split "
                "column has val rows, with --split for the rows to score."
            )
        return found.at(operating_point_on(read(split="val").in_class_order(found.classes), rule))
    if columns:
        raise InputError(f"--column names a table's columns, and {source} is a run.")
    run = RunFolder(source)
    run.finished_record("classifier", "evaluation")
    found = run.predictions(split or "test")
    if with_calls:
        found = _with_calls(run, found, split or "test", positive, rule)
    if with_columns:
        found = replace(found, others=run.with_patch_columns(found, split or "test"))
    return found.with_positive(positive)


def _run_of(file: Path) -> RunFolder | None:
    """The finished run that wrote this file of predictions, if it still lies in that run's folder."""
    if state_of((run := RunFolder(file.absolute().parent.parent)).path)[0] != "finished":
        return None
    return run if file.stem in run.scored_splits() and run.predictions_file(file.stem) == file.absolute() else None


def _with_calls(run: RunFolder, found: Predictions, split: str, positive: str | None, rule: str | None) -> Predictions:
    if rule and positive not in (None, found.classes[-1]):
        raise InputError(f"--operating-point is for the run's own positive class, {found.classes[-1]}.")
    return run.with_calls(found, split, rule)


def paired_predictions(
    sources: Sequence[TableSource],
    split: str | None,
    positive: str | None,
    columns: Mapping[str, str] | None,
    *,
    with_columns: bool = False,
    with_calls: bool = False,
) -> list[Predictions]:
    """Read the same split of each source. If only some sources have splits, the others are taken whole."""
    headers = {source: set() if source.is_dir() else names_in_header(source) for source in sources}
    own = columns_by_table(columns or {}, headers)
    has_splits = {s: s.is_dir() or "split" in headers[s] or "split" in own[s] for s in sources}
    if split is None and any(source.is_dir() for source in sources):
        split = "test"
    whole = {source: any(has_splits.values()) and not has_splits[source] for source in sources}
    read = partial(stored_predictions, with_columns=with_columns, with_calls=with_calls)
    return [read(source, None if whole[source] else split, positive, own[source]) for source in sources]


def failure_file(run: Path) -> Path:
    """Return the file that records why a run failed. It lies beside the run's folder, which may not exist yet."""
    return run.with_name(f"{run.name}.failed.txt")


def state_of(folder: Path) -> tuple[str, str | None]:
    """Return a run's state (`finished`, `failed`, `unfinished` or `missing`) and, if it failed, the reason."""
    run = RunFolder(folder)
    try:
        if run.exists() and run.record().get("state") == "finished":
            return "finished", None
    except InputError as error:
        return "failed", str(error)
    if failure_file(run.path).exists():
        return "failed", read_text(failure_file(run.path)).partition("\n\n")[0].strip()
    return "unfinished" if run.exists() else "missing", None
