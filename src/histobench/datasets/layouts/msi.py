"""Kather's MSI tiles: a zip per class for training and for testing, and no validation split."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from histobench.datasets.layouts.archives import save, zipped_images
from histobench.datasets.patches import PatchSet
from histobench.datasets.pixels import scan
from histobench.datasets.split import resplit
from histobench.datasets.tasks import Task
from histobench.errors import InputError

_SHARES = {"train": 0.8, "val": 0.2}


def unpack(task: Task, archives: dict[str, Path], folder: Path) -> pd.DataFrame:
    """Split as in the paper: a stratified fifth of the training patches, whoever their patient is."""
    rows = set()
    for name, archive in archives.items():
        *_, split, label = name.removesuffix(".zip").split("_")
        for parts, content in zipped_images(archive):
            if parts[-2:-1] not in ((), (label,)):
                raise InputError(f"{archive} should hold the class {label}, but has {'/'.join(parts)}.")
            rows.add((save(content, folder / split.lower() / label / parts[-1]), label, split.lower()))
    frame = pd.DataFrame(sorted(rows), columns=["path", "label", "split"])
    labels = frame["label"][frame["split"] == "train"]
    _, held_out = train_test_split(labels.index, stratify=labels, train_size=_SHARES["train"], random_state=42)
    frame.loc[held_out, "split"] = "val"
    return frame


def by_patient(patches: PatchSet) -> PatchSet:
    rows = np.flatnonzero(patches.rows["split"] != "test")
    pixels = scan(patches.rows["path"].tolist(), keep_pixels=False)
    return resplit(patches, rows, pixels.contents, _SHARES, seed=42)
