"""The runs in a folder: those that a sweep lists in `sweep.json`, or else whatever runs lie there."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import filelock

from histobench.errors import InputError, listing
from histobench.files.conventions import distinct_names
from histobench.files.documents import read_json, read_yaml, write_json
from histobench.files.text import read_text
from histobench.runs.arms import NOT_OF_AN_ARM, name_arms
from histobench.runs.folder import RunFolder

FORMAT_VERSION = 1
MANIFEST = "sweep.json"


@dataclass(frozen=True)
class Entry:
    """`key` stands for the run's settings. `folder` is relative, and None until the data has been seen."""

    dataset: str
    arm: str
    arm_settings: dict[str, Any]
    seed: int
    key: str
    folder: str | None


def failure_file(run: Path) -> Path:
    """Beside the run's folder, which a run that fails early never makes."""
    return run.with_name(f"{run.name}.failed.txt")


def state_of(folder: Path) -> tuple[str, str | None]:
    """`finished`, `failed`, `unfinished` or `missing`, and why it failed."""
    run = RunFolder(folder)
    try:
        if run.exists() and run.record().get("state") == "finished":
            return "finished", None
    except InputError as error:
        return "failed", str(error)
    if failure_file(run.path).exists():
        return "failed", read_text(failure_file(run.path)).partition("\n\n")[0].strip()
    return "unfinished" if run.exists() else "missing", None


def refuse_other_files(root: Path) -> None:
    if root.exists() and not (root / MANIFEST).exists():
        others = sorted(path.name for path in root.iterdir() if not path.name.startswith("."))
        if taken := [
            name for name in others if name in ("run.json", "study.json", "report.html") or "leaderboard" in name
        ]:
            raise InputError(f"{root} is not a sweep, and holds {listing(taken, 3)}. Choose another --out.")


def read_manifest(root: Path) -> list[Entry]:
    stored = read_json(root / MANIFEST)
    try:
        if stored["format_version"] > FORMAT_VERSION:
            raise InputError(f"{root} was written by a later histobench. Upgrade to open it.")
        return [Entry(**run) for run in stored["runs"]]
    except (KeyError, TypeError) as error:
        raise InputError(f"{root / MANIFEST} is damaged, or was not written by histobench.") from error


def update_manifest(root: Path, change: Callable[[list[Entry]], list[Entry]]) -> None:
    """Shards of one sweep do this at the same time."""
    root.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(root / ".manifest.lock"):
        entries = change(read_manifest(root) if (root / MANIFEST).exists() else [])
        write_json(root / MANIFEST, {"format_version": FORMAT_VERSION, "runs": list(map(asdict, entries))})


def run_folders(root: Path) -> list[str]:
    """Down to three levels below `root`."""
    found = (file.parent for depth in (1, 2, 3) for file in root.glob(f"{'*/' * depth}run.json"))
    return sorted(path.relative_to(root).as_posix() for path in found if path.parent.name != "evaluations")


def find_entries(root: Path) -> list[Entry]:
    if (root / MANIFEST).exists():
        return read_manifest(root)
    records = {folder: RunFolder(root / folder).record() for folder in run_folders(root)}
    records = {folder: record for folder, record in records.items() if record.get("kind") == "classifier"}
    if not records:
        raise InputError(f"{root} is no run, sweep or study, and holds no runs of classifiers.")
    sources = {}
    for folder, record in records.items():
        config = RunFolder(root / folder).config_file
        sources[record["data_fingerprint"]] = record.get("task") or (
            read_yaml(config)["data"] if config.exists() else folder
        )
    names = distinct_names(list(sources.values()))
    datasets = {
        fingerprint: f"{name} ({fingerprint[:6]})" if names.count(name) > 1 else name
        for fingerprint, name in zip(sources, names, strict=True)
    }
    first_asked: dict[str, dict[str, Any]] = {}  # `auto`, and the value that it stood for, are one arm
    arms = [
        first_asked.setdefault(_as_resolved(RunFolder(root / folder), record), _arm_settings(record))
        for folder, record in records.items()
    ]
    return [
        Entry(datasets[record["data_fingerprint"]], name, arm, record["settings"]["seed"], folder, folder)
        for (folder, record), arm, name in zip(records.items(), arms, name_arms(arms), strict=True)
    ]


def _as_resolved(run: RunFolder, record: dict[str, Any]) -> str:
    resolved = read_yaml(run.config_file) if run.config_file.exists() else {}
    settings = {key: resolved.get(key, value) for key, value in _arm_settings(record).items()}
    return json.dumps([record["data_fingerprint"], settings], sort_keys=True)


def _arm_settings(record: dict[str, Any]) -> dict[str, Any]:
    """Two runs from one file name are two arms if the file changed in between."""
    settings = {key: value for key, value in record["settings"].items() if key not in NOT_OF_AN_ARM}
    return settings | {f"{kind}_digest": "".join(d[:6] for d in digests) for kind, digests in record["inputs"].items()}
