"""Open a patch dataset from a task's name, a folder or a table."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from histobench.cohort.patients import from_pattern
from histobench.datasets.folders import read_folders
from histobench.datasets.patches import PatchSet
from histobench.datasets.table import read_patch_table
from histobench.datasets.tasks import Task, named_task, tasks
from histobench.errors import InputError, suggestion

SYNTHETIC_MARKER = "SYNTHETIC.txt"


def load_patches(
    data: str | Path,
    *,
    group_pattern: str | None = None,
    group_column: str | None = None,
    paper_split: bool = False,
    columns: Mapping[str, str] | None = None,
) -> PatchSet:
    """Read the patches of a built-in task, a folder or a table. `paper_split` matters to the MSI tasks only."""
    task = named_task(data)
    if task and not task.marker.exists():
        raise InputError(f"The task {task.name} is {task.state}. {task.how_to_get()}")
    path = task.table(paper_split=paper_split) if task else Path(data).expanduser()
    if not path.exists():
        raise InputError(f"{data} is no folder, patch table or task.{suggestion(str(data), tasks())}")
    if group_column is not None and (group_pattern is not None or path.is_dir()):
        raise InputError("A group column goes with a patch table, and not together with a group pattern.")
    if not path.is_dir():
        patches = read_patch_table(path.absolute(), group_column, group_pattern, columns)
    elif columns:
        raise InputError(f"--column names a table's columns, and {data} is a folder.")
    else:
        patches = read_folders(path.resolve())
        ids = patches.rows["id"]
        patches = patches.with_groups(None if group_pattern is None else from_pattern(ids, group_pattern, "group"))
    patches = replace(patches, synthetic=(path / SYNTHETIC_MARKER).exists())
    if task:
        return _as_task(patches, task, papers_way=paper_split or task.layout != "msi")
    for task in tasks().values():
        if patches.source.match(task.champkit_folder) and list(patches.classes) == task.classes:
            return _as_task(patches, task, papers_way=True).with_note(f"This is ChampKit's folder of {task.name}.")
    return patches


def _as_task(patches: PatchSet, task: Task, *, papers_way: bool) -> PatchSet:
    if task.layout == "msi" and papers_way:
        patches = patches.with_note(
            "This is the paper's validation split, drawn by patch. It leaks patients from train, so validation "
            "scores are too high and choose the epoch badly. It matches the paper's in size only."
        )
    return replace(patches, task=task.name, as_in_paper=papers_way and not task.size_differences(patches.rows))
