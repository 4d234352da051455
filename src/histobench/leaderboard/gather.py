"""Gather runs, sweeps and prediction files made elsewhere in one folder, of which a report can then be written."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from histobench.errors import InputError, listing
from histobench.files.atomic import sole_writer
from histobench.files.columns import columns_by_table, names_in_header
from histobench.files.conventions import distinct_names
from histobench.files.frames import Frame, Place, TableSource
from histobench.leaderboard.entries import (
    MANIFEST,
    Entry,
    Manifest,
    entries_of,
    find_manifest,
    numbered,
    relative,
    stored_manifest,
    update_manifest,
)
from histobench.leaderboard.imported import Imported, Reference, import_file, paired, read_file
from histobench.leaderboard.metrics import checked_metric
from histobench.leaderboard.scores import scored_split
from histobench.runs.arrays import positive_of
from histobench.runs.folder import RunFolder, state_of
from histobench.runs.predictions import Predictions

Sources: TypeAlias = Place | pd.DataFrame | Sequence[Any] | Mapping[str, Any]
"""A folder, a file or a DataFrame; a list of them; or a mapping from a model's name to one, or to one for each seed."""
_OTHER_RESULTS = ("run.json", "study.json", "batch.json", "robustness.json")


@dataclass(frozen=True)
class _Source:
    name: str | None
    place: TableSource

    @property
    def is_predictions(self) -> bool:
        """Whether it has predictions and no model: a file, a DataFrame or an evaluation."""
        if isinstance(self.place, Frame) or not self.place.is_dir():
            return True
        run = RunFolder(self.place)
        return run.exists() and run.finished_record("classifier", "evaluation")["kind"] == "evaluation"


def _flat(given: Any, name: str | None = None) -> Iterator[tuple[str | None, Any]]:
    if isinstance(given, str | PathLike | pd.DataFrame):
        yield name, given
    elif isinstance(given, Mapping) and name is None:
        for key, value in given.items():
            yield from _flat(value, str(key))
    elif isinstance(given, list | tuple):
        for value in given:
            yield from _flat(value, name)
    else:
        raise InputError(f"A report takes folders, files and DataFrames, and not a {type(given).__name__}.")


def folder_to_report(
    given: Sequence[Sources],
    *,
    out: Place | None = None,
    split: str | None = None,
    positive: str | None = None,
    columns: Mapping[str, str] | None = None,
    rank_by: str | None = None,
) -> tuple[Path, list[Path]]:
    """Return a lone folder as it is, or else gather the sources in `out`.

    Also return the folders of the predictions that were stored inside it, which have no page yet.
    """
    flat = list(_flat(list(given)))
    sources = [
        _Source(name, Frame.of(one, name or f"table {n}") if isinstance(one, pd.DataFrame) else Path(one))
        for n, (name, one) in enumerate(flat, 1)
    ]
    if not sources:
        raise InputError("Name a folder or a file of predictions to report on.")
    if absent := [source.place for source in sources if not source.place.exists()]:
        raise InputError(f"There is no folder {absent[0]}, and no such file.")
    tables = {source.place: names_in_header(source.place) for source in sources if not source.place.is_dir()}
    options = {"--split": split, "--positive": positive, "--column": columns}
    if not tables and (flags := [flag for flag, value in options.items() if value]):
        raise InputError(f"{' and '.join(flags)} can only be given with a file of predictions.")
    first = sources[0]
    if rank_by is not None and checked_metric(rank_by) and len(sources) == 1 and not _has_a_leaderboard(first.place):
        raise InputError(f"--rank-by orders the models of a leaderboard, and {first.place} has none.")
    if len(sources) == 1 and not tables and isinstance(first.place, Path):
        if out is not None or first.name:
            raise InputError(f"The report of {first.place} is written into that folder, so it takes no --out or name.")
        return first.place, []
    stem = "table" if isinstance(first.place, Frame) else first.place.stem
    root = Path(out if out is not None else f"{stem if len(sources) == 1 else 'leaderboard'}-report")
    _refuse_others(root, several=len(sources) > 1)
    positive = positive_of(positive, *(one for _, one in flat), classes=None)
    reader = _Reader(split, positive, columns_by_table(columns or {}, tables))
    files = _named([source for source in sources if source.is_predictions])
    if len(sources) > 1:
        return root, _gather(root, [source for source in sources if not source.is_predictions], files, reader)
    (imported,) = reader.among_themselves(files)
    with sole_writer(root):
        imported.store(RunFolder(root))
    return root, []


def _has_a_leaderboard(place: TableSource) -> bool:
    return isinstance(place, Path) and place.is_dir() and not any((place / name).exists() for name in _OTHER_RESULTS)


def _refuse_others(root: Path, *, several: bool) -> None:
    """Refuse a folder that holds anything but an earlier report of this kind."""
    if not root.exists() or (root.is_dir() and all(path.name.startswith(".") for path in root.iterdir())):
        return
    if several and (root / MANIFEST).exists() and stored_manifest(root).gathered:
        return
    if several or not (RunFolder(root).exists() and RunFolder(root).record().get("imported")):
        raise InputError(f"{root} holds other files, and is not an earlier report of this kind. Choose another --out.")


def _named(files: list[_Source]) -> list[tuple[str, TableSource]]:
    paths = [str(one.place if isinstance(one.place, Frame) else one.place.resolve()) for one in files]
    if twice := [
        path for path, one in zip(paths, files, strict=True) if paths.count(path) > 1 and isinstance(one.place, Path)
    ]:
        raise InputError(f"{twice[0]} is given twice.")
    return [(one.name or name, one.place) for one, name in zip(files, distinct_names(paths), strict=True)]


@dataclass(frozen=True)
class _Reader:
    split: str | None
    positive: str | None
    columns: dict[TableSource, dict[str, str]]

    def read(self, source: TableSource, reference: Reference | None) -> Predictions:
        """Read a source. If only some of the files have splits, the others are taken whole."""
        if isinstance(source, Path) and source.is_dir():
            return RunFolder(source).predictions(scored_split(RunFolder(source)))
        return read_file(source, reference=reference, **self._options(source))

    def imported(self, name: str, source: TableSource, reference: Reference) -> Imported:
        if not (isinstance(source, Path) and source.is_dir()):
            return import_file(name, source, reference, **self._options(source))
        found = self.read(source, reference)
        point = RunFolder(source).operating_point() if found.classes == reference.patches.classes else None
        return replace(paired(name, source, found, reference), point=point)

    def _options(self, source: TableSource) -> dict[str, Any]:
        split = self.split if self._has_splits(source) or not any(map(self._has_splits, self.columns)) else None
        return {"split": split, "positive": self.positive, "columns": self.columns[source]}

    def _has_splits(self, source: TableSource) -> bool:
        return "split" in names_in_header(source) or "split" in self.columns[source]

    def among_themselves(self, files: list[tuple[str, TableSource]]) -> list[Imported]:
        """Pair files where there is no run. They must all have the same patches, and the first the labels."""
        name, source = files[0]
        first = self.read(source, None).with_positive(self.positive)
        reference = Reference.of_file(name, first, self.split)
        found = [first] + [self.read(other, reference) for _, other in files[1:]]
        for (own, place), one in zip(files, found, strict=True):
            if len(one) > len(first):  # refuses the first, for what it lacks
                paired(name, source, first, Reference.of_file(own, one, self.split))
            if first.groups is None and one.groups is not None:
                rows = paired(own, place, one, reference).rows
                first = replace(first, groups=one.groups[rows])
        synthetic = any(isinstance(p, Path) and p.is_dir() and RunFolder(p).audit()["synthetic"] for _, p in files)
        reference = Reference.of_file(name, first, self.split, synthetic=synthetic)
        return [self.imported(own, place, reference) for own, place in files]

    def beside(self, files: list[tuple[str, TableSource]], references: list[Reference]) -> list[Imported]:
        """Pair each file with the runs of the one dataset that it has the patches of."""
        fitting: list[list[Imported]] = [[] for _ in files]
        faults: dict[int, InputError] = {}
        for reference in references:
            classes = reference.patches.classes
            for n, (name, source) in enumerate(files):
                try:
                    if self.positive not in (None, classes[-1]) or (self.positive and len(classes) > 2):
                        raise InputError(f"--positive {self.positive} is not the positive class of the runs.")
                    fitting[n].append(self.imported(name, source, reference))
                except InputError as error:
                    faults.setdefault(n, error)
        for n, (found, (_, source)) in enumerate(zip(fitting, files, strict=True)):
            if not found:
                raise faults[n]
            if len(found) > 1:
                datasets = listing(one.reference.name for one in found)
                raise InputError(f"{source} has the patches of several datasets ({datasets}). Report on one at a time.")
        return [found[0] for found in fitting]


def _gather(root: Path, folders: list[_Source], files: list[tuple[str, TableSource]], reader: _Reader) -> list[Path]:
    manifest = _of_runs(root, folders)
    references: dict[str, Reference] = {}
    for entry in sorted(manifest.runs, key=lambda entry: entry.imported) if files else ():
        run = RunFolder((root / str(entry.folder)).resolve())
        if entry.dataset not in references and entry.folder and state_of(run.path)[0] == "finished":
            references[entry.dataset] = Reference.of_run(entry.dataset, run, scored_split(run))
    if files and folders and not references:
        raise InputError(f"No run has finished in {listing(source.place for source in folders)}.")
    if taken := sorted({name for name, _ in files} & {entry.arm for entry in manifest.runs}):
        raise InputError(f"A run and a file of predictions are both called {listing(taken)}. Give each its own name.")
    imported = reader.beside(files, list(references.values())) if folders else reader.among_themselves(files)
    entries: list[Entry] = []
    seeds = Counter[str]()
    for one in imported:
        dataset = one.reference.name if folders else "Predictions"
        entries.append(one.entry(dataset, seeds[one.name], f"imported/{len(entries) + 1}-{one.digest[:10]}"))
        seeds[one.name] += 1
    update_manifest(root, lambda _: replace(manifest, runs=manifest.runs + entries, gathered=True))
    for one, entry in zip(imported, entries, strict=True):
        one.store(RunFolder(root / str(entry.folder)))
    return [root / str(entry.folder) for entry in entries]


def _of_runs(root: Path, folders: list[_Source]) -> Manifest:
    """List the runs of every source. Those on the same data share a dataset, and other models never share a name."""
    places = {Path(str(source.place)): source.name for source in folders}
    names = {relative(place, root): name for place, name in places.items() if RunFolder(place).exists()}
    lone = [replace(entry, arm=names[str(entry.folder)] or entry.arm) for entry in entries_of(root, list(names))]
    parts = {}
    for place, name in places.items():
        if not RunFolder(place).exists():
            if name:
                raise InputError(f"{place} holds several runs, so it cannot be called {name}.")
            found = find_manifest(place)
            runs = [replace(run, folder=run.folder and relative(place / run.folder, root)) for run in found.runs]
            parts[str(place.resolve())] = replace(found, runs=runs)
    named = dict(zip(distinct_names(list(parts)), parts.values(), strict=True)) | {"": Manifest(lone)}
    uses = Counter(arm for part in named.values() for arm in {entry.arm for entry in part.runs})
    by_data: dict[str, str] = {}
    called: list[str] = []
    metrics = {part.rank_by for part in parts.values()}
    whole = Manifest([], rank_by=metrics.pop()) if len(metrics) == 1 else Manifest([])
    for source, part in named.items():
        datasets = {entry.dataset: entry.dataset for entry in part.runs}
        for entry in part.runs:
            run = RunFolder((root / str(entry.folder)).resolve())
            if entry.folder and state_of(run.path)[0] == "finished":
                data = run.record()["data_fingerprint"]
                called += [entry.dataset] * (data not in by_data)
                datasets[entry.dataset] = by_data.setdefault(data, numbered(called)[-1])
        for entry in part.runs:
            arm = f"{source}: {entry.arm}" if source and uses[entry.arm] > 1 else entry.arm
            whole.runs.append(replace(entry, dataset=datasets[entry.dataset], arm=arm))
        known = {(one.dataset, one.folder) for one in whole.external}
        external = (replace(one, dataset=datasets.get(one.dataset, one.dataset)) for one in part.external)
        whole.external.extend(one for one in external if (one.dataset, one.folder) not in known)
    return whole
