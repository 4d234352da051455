"""MHIST: a zip of images, and a table of how seven pathologists voted."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from histobench.cohort.splits import split_name
from histobench.datasets.layouts.archives import save, zipped_images
from histobench.datasets.tasks import Task
from histobench.errors import InputError
from histobench.files.tables import read_table

_NAME, _LABEL, _PARTITION = "Image Name", "Majority Vote Label", "Partition"
_VOTES = "Number of Annotators who Selected SSA (Out of 7)"
_ANNOTATORS = 7


def unpack(task: Task, archives: dict[str, Path], folder: Path) -> pd.DataFrame:
    table = read_table(archives["annotations.csv"], [_NAME, _LABEL, _VOTES, _PARTITION])
    saved = {parts[-1]: save(content, folder / parts[-1]) for parts, content in zipped_images(archives["images.zip"])}
    votes = table.numbers(_VOTES)
    rows = pd.DataFrame(
        {
            "path": table.text(_NAME).map(saved),
            "label": table.text(_LABEL).str.upper(),
            "split": table.text(_PARTITION).map(split_name),
            "votes": votes.astype(int),
            "agreement": [f"{n:.0f} of {_ANNOTATORS}" for n in np.maximum(votes, _ANNOTATORS - votes)],
        }
    )
    faults = {
        "the image is not in images.zip": rows["path"].isna(),
        "the label is not HP or SSA": ~rows["label"].isin(task.classes),
        "the partition is not train or test": ~rows["split"].isin(["train", "test"]),
        "the votes are not 0 to 7": ~rows["votes"].between(0, _ANNOTATORS),
    }
    for problem, found in faults.items():
        if found.any():
            raise table.error(found.idxmax(), f"{problem}.")
    if (rows["split"] == "train").sum() < 2:
        raise InputError(f"{table.path} lists too few training images. It is not the published table.")
    _, held_out = train_test_split(rows.index[rows["split"] == "train"], train_size=0.8, random_state=42)
    rows.loc[held_out, "split"] = "val"  # exactly ChampKit's
    return rows.reset_index(drop=True)
