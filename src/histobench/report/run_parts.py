"""What the pages of classifiers' and detectors' runs share: names without hashes, and the learning curves."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from histobench.cohort.patients import LEVELS, level_of, tcga_patients
from histobench.errors import InputError
from histobench.files.documents import read_record
from histobench.files.tables import read_own_table
from histobench.leaderboard.entries import MANIFEST
from histobench.report.charts import GUIDE, Chart, line_chart
from histobench.runs.folder import RunFolder

MISTAKES_FILE = "mistakes.csv"
FILTERS = {"label_fraction": 1, "paper_split": None, "columns": None, "group_pattern": None, "group_column": None}
"""The settings that choose a classifier's patches or their groups, each with the value at which it does nothing."""
_HASHED = re.compile(r"(.+)-[0-9a-f]{8,10}(-\d+)?")


def title_of(folder: Path) -> str:
    """Return the name of a run's folder or, if histobench named it, words from the names that the user gave."""
    path = folder.resolve()
    if path.parent.name == "folds" and RunFolder(path.parent.parent).exists():
        names = {fold.path.name: name for name, fold in RunFolder(path.parent.parent).folds().items()}
        return f"{title_of(path.parent.parent)}, fold {names.get(path.name, path.name)}"
    if not (hashed := _HASHED.fullmatch(path.name)):
        return path.name
    if path.parent.name == "evaluations":
        return f"{title_of(path.parent.parent)} on {hashed[1]}"
    if path.parent.parent.name != "runs":
        return path.name
    with suppress(InputError):  # a study's runs have no such file
        for run in read_record(path.parents[2] / MANIFEST).get("runs", []):
            if run["folder"] == path.relative_to(path.parents[2]).as_posix():
                return f"{run['arm']} on {run['dataset']}, seed {run['seed']}"
    return f"{path.parent.name}, {hashed[1]}"


def limit_of(record: Mapping[str, Any]) -> str:
    """Return what the figures of a run can never show."""
    if record.get("folds"):
        return "Training again would give other models and scores, which the intervals leave out."
    if "evaluation" in record or record.get("seeds"):
        return "The intervals allow for other patients of the same source, and not for another hospital or scanner."
    return "This is one training run. Its intervals say nothing of another seed, or of another hospital or scanner."


def fold_pages(run: RunFolder) -> dict[str, str]:
    return {name: fold.report_file.relative_to(run.path).as_posix() for name, fold in run.folds().items()}


def data_name(source: str) -> str:
    """Return a short name for a dataset's path. A table gets its folder's name too, since many are `patches.csv`."""
    path = Path(source)
    if path.parent.name == "inputs" and _HASHED.fullmatch(path.stem):
        return path.parent.parent.name  # a study's own copy of the image table
    return "/".join(path.parts[-2:]).lstrip("/") if path.suffix else path.name or source


def unit_of(patches: pd.DataFrame) -> str:
    """Return what the `group` of a table of patches is: "patient" or "slide" where that is known, or else "group"."""
    if "group" not in patches:
        return "group"
    groups = patches["group"].astype(str)
    for name in patches:
        if (level := level_of(name)) is not None and level < len(LEVELS) - 1 and (patches[name] == groups).all():
            return LEVELS[level][0]
    names = pd.Series(groups.unique())
    named = names.str.match("(?i)patient") | (tcga_patients(names) == names.str.upper())
    return "patient" if named.all() else "group"


def learning_curves(run: RunFolder, scores: Mapping[str, str]) -> list[Chart]:
    """Chart the loss, and the columns `scores` of the history, if the run has one."""
    if not run.history_file.exists():
        return []
    history, kept_epoch = read_own_table(run.history_file, ["epoch"], numbers=".*"), run.record()["kept_epoch"]

    def finish(axes: Axes) -> None:
        axes.axvline(kept_epoch, **GUIDE)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))

    def chart(title: str, columns: Mapping[str, str]) -> Chart:
        lines = {name: (history["epoch"], history[column]) for column, name in columns.items()}
        caption = f"{title} after each epoch. The dotted line marks the epoch that is kept."
        return line_chart(title, caption, lines, "Epoch", title, finish=finish, height_in=2.2)

    return [chart("Loss", {"train_loss": "train", "val_loss": "val"}), chart("Validation score", scores)]


def model_facts(config: Mapping[str, Any]) -> dict[str, object]:
    shown = {"Model": "model", "Weights": "weights", "Recipe": "recipe", "Seed": "seed"}
    return {name: config.get(key) for name, key in shown.items()}


def stated_settings(config: Mapping[str, Any], usual: Mapping[str, object]) -> list[str]:
    """Return `key=value` for each of these settings that is in use and has not its usual value."""
    return [f"{key}={config[key]}" for key, value in usual.items() if config.get(key) and config[key] != value]
