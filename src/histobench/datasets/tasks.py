"""The built-in tasks: their facts, and where they lie once prepared."""

import os
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from pathlib import Path

import pandas as pd
import platformdirs

from histobench.errors import InputError, listing, suggestion
from histobench.files.documents import parse_yaml
from histobench.results import Result

_ARCHIVE_PER_RAW_BYTE = 0.73  # all six tasks are about 75 GB of archives, for 103 GB of pixels


def data_folder() -> Path:
    root = os.environ.get("HISTOBENCH_DATA") or platformdirs.user_data_path("histobench")
    return Path(root).expanduser().resolve()


@dataclass(frozen=True)
class Task(Result, keys="name title state n_patches estimated_bytes licence citation folder"):
    name: str
    title: str
    layout: str
    classes: list[str]
    patch_px: int
    licence: str
    citation: str
    champkit_folder: str
    files: dict[str, str]
    sizes: dict[str, list[int]]
    published: dict[str, dict[str, list[float]]]
    optional_files: list[str] = field(default_factory=list)
    mpp: float | None = None
    record: int | None = None
    form: str | None = None

    @property
    def folder(self) -> Path:
        return data_folder() / self.name

    @property
    def marker(self) -> Path:
        """The file that marks the task as prepared. It is written last, so an interrupted task never looks finished."""
        return self.folder / "prepared.json"

    @property
    def state(self) -> str:
        if self.marker.exists():
            return "ready"
        begun = self.folder.is_dir() and any(p.is_file() and p.suffix != ".lock" for p in self.folder.rglob("*"))
        return "incomplete" if begun else "not prepared"

    @property
    def n_patches(self) -> int:
        return sum(map(sum, self.sizes.values()))

    @property
    def estimated_bytes(self) -> int:
        return int(self.n_patches * self.patch_px**2 * 3 * _ARCHIVE_PER_RAW_BYTE)

    def table(self, *, paper_split: bool = False) -> Path:
        return self.folder / ("paper-split.csv" if paper_split and self.layout == "msi" else "patches.csv")

    def url(self, name: str) -> str:
        host = os.environ.get("HISTOBENCH_MIRROR", "https://zenodo.org").rstrip("/")
        return f"{host}/record/{self.record}/files/{name}?download=1"

    def size_differences(self, rows: pd.DataFrame) -> list[str]:
        """Where the patches per split and class are not those of the paper's Table 5."""
        counts = rows.groupby(["split", "label"]).size()
        return [
            f"{split} {label} has {counts.get((split, label), 0):,}, not {expected:,}"
            for split, sizes in self.sizes.items()
            for label, expected in zip(self.classes, sizes, strict=True)
            if counts.get((split, label), 0) != expected
        ]

    def how_to_get(self) -> str:
        if self.form is None:
            return f"Run `histobench data prepare {self.name}` (about {self.estimated_bytes / 1e9:.0f} GB)."
        return (
            f"{self.name} is given out through a form. Fill it in at {self.form}, download "
            f"{' and '.join(self.files)} from the link that is emailed to you, then run "
            f"`histobench data prepare {self.name} --from DIR`."
        )


@cache
def tasks() -> dict[str, Task]:
    text = (files("histobench.datasets") / "tasks.yaml").read_text(encoding="utf-8")
    return {name: Task(name, **facts) for name, facts in parse_yaml(text, source="tasks.yaml").items()}


def list_tasks() -> list[Task]:
    """Return the built-in tasks, each with its state, size, licence and citation.

    Example:
        >>> list_tasks()[0].name
        'pcam'
    """
    return list(tasks().values())


def get_task(name: str) -> Task:
    if name.lower() not in tasks():
        raise InputError(f"There is no task {name}.{suggestion(name, tasks())} The tasks: {listing(tasks(), 9)}.")
    return tasks()[name.lower()]


def named_task(data: str | Path) -> Task | None:
    """Return the built-in task that `data` names, or None if it names none or is a file or folder here."""
    task = tasks().get(data.lower()) if isinstance(data, str) else None
    if task is None or not Path(data).exists() or Path(data).resolve() == task.folder:
        return task
    if task.marker.exists():
        raise InputError(f"{data} is both a prepared task and a path here. Write ./{data}, or work from elsewhere.")
    return None
