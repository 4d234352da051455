"""ImageNet-style folders: `<split>/<class>/<image>`, or `<class>/<image>` before splitting."""

import os
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from histobench.cohort.splits import SPLITS, UNSPLIT, split_name
from histobench.datasets.patches import PatchSet, class_order
from histobench.errors import InputError, counted, listing
from histobench.images.rgb import is_image_name

_CLUTTER = {"__macosx", "__pycache__", "@eadir", "thumbs.db", "desktop.ini"}


def _entries(folder: str | Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        kept = [e for e in entries if not e.name.startswith(".") and e.name.lower() not in _CLUTTER]
    return sorted(kept, key=lambda entry: entry.name)


def _files(folder: str, above: frozenset[str] = frozenset()) -> Iterator[str]:
    """Yield every file below a folder. Symbolic links are followed, except one that leads back to a folder above."""
    real = os.path.realpath(folder)
    if real not in above:
        for entry in _entries(folder):
            yield from _files(entry.path, above | {real}) if entry.is_dir() else [entry.path]


def _split_folders(root: Path) -> tuple[dict[str, Path], list[str]]:
    """Return the folder of each split, and the names of the other folders."""
    folders: dict[str, Path] = {}
    others = []
    for entry in filter(os.DirEntry.is_dir, _entries(root)):
        if (split := split_name(entry.name)) is None:
            others.append(entry.name)
        elif split in folders:
            raise InputError(f"{root} has two {split} folders, {folders[split].name} and {entry.name}. Keep one.")
        else:
            folders[split] = root / entry.name
    return ({s: folders[s] for s in SPLITS if s in folders}, others) if folders else ({UNSPLIT: root}, [])


def read_folders(root: Path) -> PatchSet:
    folders, ignored = _split_folders(root)
    notes = [f"Folders that are no split are left out: {listing(ignored)}."] if ignored else []
    rows: list[tuple[str, str, str, str]] = []
    skipped, empty = [], set()
    prefix = len(os.path.join(root, ""))  # noqa: PTH118 (keeps the final separator)
    for split, folder in folders.items():
        for entry in _entries(folder):
            if not entry.is_dir():
                if is_image_name(entry.name) or entry.is_symlink():
                    skipped.append(entry.path[prefix:])
                continue
            if split == UNSPLIT and any(e.is_dir() and split_name(e.name) for e in _entries(entry.path)):
                raise InputError(f"{root} has its splits one level down. Give {entry.path} as the data.")
            before = len(rows)
            for path in _files(entry.path, frozenset({os.path.realpath(folder), os.path.realpath(root)})):
                if is_image_name(path.rpartition(os.sep)[2]):
                    rows.append((path[prefix:].replace(os.sep, "/"), path, entry.name, split))
                else:
                    skipped.append(path[prefix:])
            if len(rows) == before:
                empty.add(entry.name)
    if not rows:
        raise InputError(f"{root} has no images in class folders, such as train/tumor/a.png or tumor/a.png.")
    if skipped:
        notes.append(f"Left out {counted(len(skipped), 'file')} (no image, or in no class): {listing(skipped, 3)}.")
    frame = pd.DataFrame(rows, columns=["id", "path", "label", "split"], dtype=object)
    if empty := empty - set(frame["label"].unique()):
        notes.append(f"Folders without images in any split: {listing(sorted(empty))}.")
    return PatchSet(root, frame, class_order(frame["label"].unique(), root), tuple(notes))
