"""TCGA-TILs: a folder per study, and `pancancer`, which has every patch again."""

import tarfile
from pathlib import Path
from typing import Any

import pandas as pd

from histobench.cohort.splits import split_name
from histobench.datasets.layouts.archives import image_parts, save
from histobench.datasets.tasks import Task
from histobench.progress import progress


def unpack(task: Task, archives: dict[str, Path], folder: Path) -> pd.DataFrame:
    (archive,) = archives.values()
    rows: dict[Path, tuple[str, str, str]] = {}
    with (
        tarfile.open(archive, "r|gz") as opened,
        progress(what=archive.name, unit="files", total=task.n_patches) as bar,
    ):
        while member := opened.next():
            vars(opened)["members"].clear()  # or it would remember all 600,000
            parts = image_parts(archive, member.name, member.size)
            if not member.isfile() or not parts or len(parts) < 3:
                continue  # a link leads to a patch that is in the archive itself
            split, label, name = split_name(parts[-3]), parts[-2], parts[-1]
            if split and label in task.classes and (target := folder / split / label / name) not in rows:
                content: Any = opened.extractfile(member)
                rows[target] = save(content, target), label, split
                bar.update()
    return pd.DataFrame(sorted(rows.values()), columns=["path", "label", "split"])
