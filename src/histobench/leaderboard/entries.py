"""The runs that a leaderboard lists, and the names of their models.

They are those of a sweep's `sweep.json`, or else whatever runs lie in the folder. In JSON keys, an "arm" is a model
with its weights and settings, over any datasets and seeds: a row of the leaderboard.
"""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import filelock

from histobench.errors import InputError, listing
from histobench.files.conventions import distinct_names
from histobench.files.documents import read_json, read_yaml, write_json
from histobench.leaderboard.metrics import DEFAULT_METRIC
from histobench.runs.folder import RunFolder
from histobench.runs.likeness import model_difference

NOT_OF_AN_ARM = frozenset(
    {"seed", "group_pattern", "group_column", "columns", "paper_split", "positive", "mpp", "folds"}
)
LATER_SETTINGS: dict[str, Any] = {
    "operating_point": "balanced_accuracy",
    "balance": "none",
    "lora_rank": 0,
    "lora_alpha": 16,
}
LATER_SETTINGS |= {"rotation_degrees": 0, "zoom": [1, 1], "translate": 0}
"""The settings that the first release lacked, with the values that its runs had in effect."""
FORMAT_VERSION = 1
MANIFEST = "sweep.json"
IMPORTED = "imported"


def name_arms(arms: list[dict[str, Any]]) -> list[str]:
    """Name each leaderboard row by its model and weights, or its `name`, and by any setting that sets it apart."""
    models, weights = (distinct_names([arm[key] for arm in arms]) for key in ("model", "weights"))
    several_recipes = len({arm["recipe"] for arm in arms}) > 1
    kinds = [("name", arm["name"]) if "name" in arm else ("recipe", arm["recipe"]) for arm in arms]
    differing = {
        kind: _differing([arm for arm, own in zip(arms, kinds, strict=True) if own == kind]) for kind in set(kinds)
    }
    names = []
    for kind, arm, model, weight in zip(kinds, arms, models, weights, strict=True):
        shown = arm | {"model": model, "weights": weight}
        first = ["name"] if "name" in arm else ["model", "weights", *["recipe"] * several_recipes]
        rest = [f"{key}={shown[key]}" for key in arm if key in differing[kind] and key not in first]
        names.append(", ".join([shown[key] for key in first] + rest))
    return names


def _differing(arms: list[dict[str, Any]]) -> set[str]:
    """Return the settings that tell the models apart.

    They are those with several values, and those that only some have among models that are otherwise alike.
    """
    keys = {key for arm in arms for key in arm}
    varied = {key for key in keys if len({json.dumps(arm[key]) for arm in arms if key in arm}) > 1}
    alike: dict[str, list[set[str]]] = defaultdict(list)
    for arm in arms:
        alike[json.dumps([arm.get(key) for key in sorted({"model", "weights", *varied})])].append(set(arm))
    return varied.union(*(set.union(*keysets) - set.intersection(*keysets) for keysets in alike.values()))


def without_pretraining(arm: dict[str, Any]) -> str:
    """Return a key that a model shares with its baseline from random weights.

    It holds all settings but the weights, their timm tag and the name.
    """
    model = arm["model"] if set(arm["model"]) & set(":/\\") else arm["model"].partition(".")[0]
    return json.dumps(arm | {"model": model, "weights": None, "weights_version": None, "name": None}, sort_keys=True)


@dataclass(frozen=True)
class Entry:
    """One run in a leaderboard.

    `arm` is the name of its row. `key` identifies the run's settings. `folder` is relative to the sweep's, and None
    until the data has been read.
    """

    dataset: str
    arm: str
    arm_settings: dict[str, Any]
    seed: int
    key: str
    folder: str | None

    @property
    def imported(self) -> bool:
        """Whether it is a file of predictions that was made elsewhere."""
        return self.arm_settings.get("recipe") == IMPORTED


@dataclass(frozen=True)
class ExternalEntry:
    """An external test set of one of a sweep's datasets.

    `folder` is where each run holds its evaluation on it. `key` identifies how the sweep's file names the set.
    `classes` are those that it has, in the model's names, and `mapping` is how its own names became those. `leakage`
    says what it shares with the dataset.
    """

    dataset: str
    name: str
    key: str
    folder: str
    split: str
    classes: list[str]
    mapping: dict[str, str | None]
    leakage: list[str]


@dataclass(frozen=True)
class Manifest:
    """The content of `sweep.json`. It is `gathered` if `report` made it from runs and files, and not `sweep`."""

    runs: list[Entry]
    external: list[ExternalEntry] = field(default_factory=list)
    gathered: bool = False
    rank_by: str = DEFAULT_METRIC


def refuse_other_files(root: Path) -> None:
    """Refuse a folder that is not a sweep and holds another result, which a sweep could write over."""
    if root.exists() and not (root / MANIFEST).exists():
        others = sorted(path.name for path in root.iterdir() if not path.name.startswith("."))
        if taken := [
            name for name in others if name in ("run.json", "study.json", "report.html") or "leaderboard" in name
        ]:
            raise InputError(f"{root} is not a sweep, and holds {listing(taken, 3)}. Choose another --out.")


def stored_manifest(root: Path) -> Manifest:
    stored = read_json(root / MANIFEST)
    try:
        if stored["format_version"] > FORMAT_VERSION:
            raise InputError(f"{root} was written by a later histobench. Upgrade to open it.")
        external = [ExternalEntry(**found) for found in stored.get("external", [])]
        others = {key: stored[key] for key in ("gathered", "rank_by") if key in stored}
        return Manifest([Entry(**run) for run in stored["runs"]], external, **others)
    except (KeyError, TypeError) as error:
        raise InputError(f"{root / MANIFEST} is damaged, or was not written by histobench.") from error


def update_manifest(root: Path, change: Callable[[Manifest], Manifest]) -> None:
    """Apply `change` to `sweep.json`, under a lock, since a sweep's shards do this at the same time."""
    root.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(root / ".manifest.lock"):
        manifest = change(stored_manifest(root) if (root / MANIFEST).exists() else Manifest([]))
        write_json(root / MANIFEST, {"format_version": FORMAT_VERSION} | asdict(manifest))


def run_folders(root: Path) -> list[str]:
    """Return the run folders down to three levels below `root`, as relative paths, without a run's own parts."""
    found = (file.parent for depth in (1, 2, 3) for file in root.glob(f"{'*/' * depth}run.json"))
    return sorted(path.relative_to(root).as_posix() for path in found if not _is_part_of_a_run(path))


def _is_part_of_a_run(path: Path) -> bool:
    return path.parent.name == "evaluations" or (path.parent.name == "folds" and RunFolder(path.parents[1]).exists())


def relative(path: Path, root: Path) -> str:
    """Return an entry's `folder` for a run that may lie outside `root`."""
    path, root = path.resolve(), root.resolve()
    return Path(os.path.relpath(path, root) if path.anchor == root.anchor else path).as_posix()


def find_manifest(root: Path) -> Manifest:
    """Return `sweep.json` or, without that file, the classifier runs that are found below `root`."""
    if (root / MANIFEST).exists():
        return stored_manifest(root)
    folders = [folder for folder in run_folders(root) if RunFolder(root / folder).record().get("kind") == "classifier"]
    if not folders:
        raise InputError(f"{root} is no run, sweep or study, and holds no runs of classifiers.")
    return Manifest(entries_of(root, folders))


def find_entries(root: Path) -> list[Entry]:
    return find_manifest(root).runs


def entries_of(root: Path, folders: list[str]) -> list[Entry]:
    """Name the datasets and the models of runs that no sweep has planned. `folders` are relative to `root`."""
    runs = {folder: RunFolder((root / folder).resolve()) for folder in folders}
    records = {folder: run.record() for folder, run in runs.items()}
    sources, folds = {}, {}
    for folder, record in records.items():
        config = runs[folder].config_file
        sources[record["data_fingerprint"]] = record.get("task") or (
            read_yaml(config)["data"] if config.exists() else folder
        )
        folds[record["data_fingerprint"]] = record["settings"].get("folds")
    names = map(with_folds, distinct_names(list(sources.values())), folds.values())
    datasets = dict(zip(sources, numbered(names), strict=True))
    _mark_changed_files(records.values())
    _mark_edited_models(records.values())
    first_asked: dict[str, dict[str, Any]] = {}  # `auto`, and the value that it stood for, share a row
    arms = [
        first_asked.setdefault(_as_resolved(runs[folder], record), _arm_settings(record))
        for folder, record in records.items()
    ]
    return [
        Entry(datasets[record["data_fingerprint"]], name, arm, record["settings"]["seed"], folder, folder)
        for (folder, record), arm, name in zip(records.items(), arms, name_arms(arms), strict=True)
    ]


def with_folds(name: str, folds: int | str | None) -> str:
    """Name a dataset after how it is cross-validated, if it is."""
    return (
        name if folds is None else f"{name}, {folds} folds" if isinstance(folds, int) else f"{name}, folds by {folds}"
    )


def numbered(names: Iterable[str]) -> list[str]:
    """Tell equal names apart: the second becomes "name (version 2)"."""
    seen, found = Counter[str](), []
    for name in names:
        seen[name] += 1
        found.append(name if seen[name] == 1 else f"{name} (version {seen[name]})")
    return found


def _mark_changed_files(records: Iterable[dict[str, Any]]) -> None:
    """Number the versions of a model or weights file that changed between runs, so that each gets its own row."""
    versions: dict[tuple[str, str], list[list[str]]] = defaultdict(list)
    for record in sorted(records, key=lambda record: record["started"]):
        for kind, digests in record["inputs"].items():
            known = versions[kind, record["settings"][kind]]
            known += [digests] * (digests not in known)
            if number := known.index(digests):
                record["settings"]["weights_version" if kind == "weights" else "file_version"] = number + 1


def _mark_edited_models(records: Iterable[dict[str, Any]]) -> None:
    """Give a `model_version` to the runs of a model file whose imported code was edited between runs.

    They are of different models. The first version gets no number.
    """
    versions: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for record in sorted((record for record in records if record.get("own_model")), key=lambda r: r["started"]):
        own, known = record["own_model"], versions[json.dumps(_arm_settings(record), sort_keys=True)]
        number = next((n for n, other in enumerate(known) if not model_difference(other, own)), len(known))
        known += [own] * (number == len(known))
        record["settings"] |= {"model_version": number + 1} if number else {}


def _as_resolved(run: RunFolder, record: dict[str, Any]) -> str:
    resolved = read_yaml(run.config_file) if run.config_file.exists() else {}
    settings = {key: resolved.get(key, value) for key, value in record["settings"].items()}
    return json.dumps([record["data_fingerprint"], _arm_settings(record | {"settings": settings})], sort_keys=True)


def _arm_settings(record: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that decide a run's row, which it shares with the same run of an earlier release."""
    settings = (record["settings"] | ({"average_of_seeds": record["seeds"]} if "seeds" in record else {})).items()
    return {key: value for key, value in settings if key not in NOT_OF_AN_ARM and value != LATER_SETTINGS.get(key, ...)}
