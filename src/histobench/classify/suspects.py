"""Rank a run's labels by how much models that never saw them disagree. Imports PyTorch only to embed patches."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from histobench.classify.config import ProbeConfig, make_config
from histobench.classify.data import DATA_SETTINGS, AuditedData, read_pixels, training_data
from histobench.cohort.patients import LEVELS, level_of
from histobench.datasets.audit import audit_patches
from histobench.datasets.load import load_patches
from histobench.datasets.patches import PatchSet
from histobench.datasets.split import patch_folds
from histobench.datasets.table import write_rows
from histobench.errors import InputError, counted, listing
from histobench.files.documents import read_record, read_yaml
from histobench.files.frames import Place
from histobench.files.tables import read_own_table, write_table
from histobench.labels.output import check_table_path
from histobench.labels.second_look import most_doubtful_first, ranked_cells
from histobench.models.sources import model_source
from histobench.notes import Alert, Remark
from histobench.report import suspects as page
from histobench.report.label_crops import second_look_pictures
from histobench.report.page import check_page_beside
from histobench.report.run_parts import data_name, unit_of
from histobench.results import Result
from histobench.runs.detector import stored_images
from histobench.runs.folder import RunFolder
from histobench.runs.patch_lists import RANKING, whole_rows

FOLDS = 5
_OF_THE_ENCODER = ("model", "weights", "model_args", "pooling", "channels_last")
_OF_ITS_INPUT = ("img_size", "crop_pct", "crop_mode", "interpolation", "mean", "std", "test_views")
_LITTLE_BETTER = 0.1  # than chance, in balanced accuracy


@dataclass(frozen=True)
class Suspects(Result, rows="suspects"):
    """The labels that deserve a second look.

    Attributes:
        out: The ranked table. For a classifier it has every patch, and is a patch table itself.
        ranked: How many labels were judged.
        suspects: The rows whose label the out-of-fold model speaks against, the most doubtful first.
        grouped_by: The column that `groups` goes by, if slides or patients are known.
        groups: For each slide or patient, its `labels`, its `suspects` and their mean `suspicion`, the worst first.
        notes: How to read the list.
    """

    out: Path
    ranked: int
    suspects: list[dict[str, Any]]
    grouped_by: str | None
    groups: list[dict[str, Any]]
    notes: list[str]


def find_suspects(
    run: Place,
    *,
    out: str | Path | None = None,
    folds: int | None = None,
    seed: int | None = None,
    model: str | None = None,
    weights: str | None = None,
    device: str | None = None,
    overwrite: bool = False,
) -> Suspects:
    """Rank the labels of a run's data by out-of-fold disagreement, and write them as a table for `init_review`.

    Each patch is embedded by the run's encoder as it was before training. Small classifiers of the embeddings,
    fitted on the training and validation patches of other patients, give the probability of its label.

    Args:
        run: A classifier's run, or the folder of a detector study, which gives its second-look list.
        out: The CSV file to write. By default, suspects.csv in that folder. A page with pictures goes beside it.
        folds: How many folds of patients. The default is 5.
        seed: Another seed gives other folds.
        model: Another encoder than the run's. A model that your own code builds must be named here.
        weights: Other weights than those that the run began with. They must not have been trained on these labels.
        device: "auto", "cpu", "mps", "cuda" or "cuda:N".
        overwrite: Replace an earlier table.

    Example:
        >>> run = train("patches", "probe", recipe="probe", model="test_resnet", weights="none", img_size=32)
        >>> found = find_suspects(run.path, folds=2)
        >>> found.out.name, found.ranked == len(pd.read_csv(found.out))
        ('suspects.csv', True)
    """
    folder = RunFolder(Path(run))
    table = Path(out) if out else folder.path / "suspects.csv"
    if (folder.path / "study.json").is_file():
        if any(option is not None for option in (folds, seed, model, weights, device)):
            raise InputError("--folds, --seed, --model, --weights and --device are for a classifier, not a study.")
        return _of_study(folder.path, table, overwrite)
    folder.finished_record("classifier")
    if seed is not None and seed < 0:
        raise InputError("--seed is 0 or more.")
    if "fold" in folder.record():
        raise InputError(f"{folder.path} is one fold. Give the folder of the whole cross-validation.")
    config = _probe_config(read_yaml(folder.config_file), model, weights)
    options = {key: getattr(config, key) for key in ("group_pattern", "group_column", "paper_split", "columns")}
    patches = load_patches(config.data, **options).with_positive(config.positive)
    check_table_path(table, [folder.patches_file, *[patches.source] * patches.source.is_file()], overwrite)
    check_page_beside(table, [], overwrite)
    pixels = read_pixels(patches, config)
    data = AuditedData(patches, pixels, audit_patches(patches, pixels)) if folder.folds() else training_data(config)
    drawn = patch_folds(patches, data.pixels.contents, FOLDS if folds is None else folds, seed=seed or 0)

    from histobench.classify.out_of_fold import embeddings_of, out_of_fold

    labels, learnable = patches.label_indices(), (patches.rows["split"] != "test").to_numpy()
    embeddings = embeddings_of(config, data, device or "auto")
    chances = out_of_fold(embeddings, labels, drawn.of_row.to_numpy(), learnable, config, len(patches.classes))
    predicted, changed = chances.argmax(axis=1), _has_changed(folder, data)
    rows = whole_rows(patches, config.columns).drop(columns=list(RANKING), errors="ignore")
    rows = rows.assign(
        suspected=are_suspected(chances, labels, learnable),
        predicted_label=np.array(patches.classes, dtype=object)[predicted],
        run_probability=np.nan if changed else _of_the_run(folder, patches),
        source_row=np.arange(1, len(rows) + 1),
    )
    rows = most_doubtful_first(rows, chances[np.arange(len(labels)), labels])
    rows.insert(0, "suspect_rank", np.arange(1, len(rows) + 1))
    write_rows(table, rows)
    shown = rows[[name for name in ("suspect_rank", "path", "label", "split", "group", *RANKING[1:4]) if name in rows]]
    listed = shown.assign(path=patches.rows["id"])[rows["suspected"]].drop(columns="suspected")
    notes: list[str] = [Alert(f"{config.data} has changed since the run. It is ranked as it is.")] if changed else []
    notes += _notes(config, patches, predicted, drawn.of_row, learnable) + list(drawn.notes)
    column = _slide_column(rows)
    found = Suspects(table, len(rows), _records(listed), column, _by_group(rows, column), notes)
    unit, first = unit_of(patches.rows), zip(found.suspects, listed.index[: page.SHOWN], strict=False)
    pictures = [page.patch_picture(suspect, data.pixels[row], unit) for suspect, row in first]
    name, unit = patches.task or data_name(config.data), unit if column == "group" else str(column)
    page.write_suspects_page(found, name, rows, pictures, unit=unit, synthetic=patches.synthetic)
    return found


def are_suspected(chances: np.ndarray, labels: np.ndarray, learnable: np.ndarray) -> np.ndarray:
    """Whether another class is likelier, and the label is less likely than is usual for its class.

    Without the second condition, a rare class that is hard to learn would be suspected whole, and have no controls.
    """
    own = chances[np.arange(len(labels)), labels]
    usual = pd.Series(own[learnable]).groupby(labels[learnable]).mean().reindex(labels, fill_value=1.0).to_numpy()
    return (chances.argmax(axis=1) != labels) & (own <= usual)


def _records(rows: pd.DataFrame) -> list[dict[str, Any]]:
    return cast(list[dict[str, Any]], rows.to_dict("records"))


def _probe_config(trained: dict[str, Any], model: str | None, weights: str | None) -> ProbeConfig:
    is_own_code = model_source(trained["model"]).kind == "custom"
    if is_own_code and model is None:
        raise InputError(f"This model is built by code. If you trust it, pass --model {trained['model']}.")
    same = model in (None, trained["model"]) or (is_own_code and model_source(str(model)).kind == "custom")
    kept = [*DATA_SETTINGS, *(_OF_THE_ENCODER + _OF_ITS_INPUT if same else ())]
    settings = {"img_size": "native"} | {key: trained[key] for key in kept if key in trained and key != "folds"}
    settings |= {key: value for key, value in (("model", model), ("weights", weights)) if value}
    return cast(ProbeConfig, make_config("probe", settings))


def _has_changed(run: RunFolder, data: AuditedData) -> bool:
    table, rows = read_own_table(run.patches_file, ["id", "label", "digest"]), data.patches.rows
    now = zip(rows["id"], rows["label"], data.pixels.digests, strict=True)
    then = set(zip(*(table[name] for name in ("id", "label", "digest")), strict=True))
    return not then <= set(now) if run.folds() else then != set(now)  # folds may leave rows out


def _of_the_run(run: RunFolder, patches: PatchSet) -> pd.Series:
    """Return the run's own probability of each test label.

    The ranking does not use it, since that would favour the run.
    """
    if "test" not in run.scored_splits():
        return pd.Series(np.nan, patches.rows.index)
    stored = run.predictions("test")
    of_label = dict(zip(stored.ids, stored.probabilities[np.arange(len(stored)), stored.labels], strict=True))
    return patches.rows["id"].map(of_label).where((patches.rows["split"] == "test") | bool(run.folds()))


def _slide_column(rows: pd.DataFrame) -> str | None:
    slides = [name for name in rows if level_of(name) == LEVELS.index(("slide", "wsi")) and (rows[name] != "").any()]
    return next(iter(slides), "group" if "group" in rows else None)


def _by_group(rows: pd.DataFrame, column: str | None) -> list[dict[str, Any]]:
    if column is None:
        return []
    known = rows[rows[column] != ""]
    groups = known.groupby(known[column].rename("name")).agg(
        labels=("suspected", "size"), suspects=("suspected", "sum"), suspicion=("suspicion", "mean")
    )
    standing_out = (groups["suspicion"] - known["suspicion"].mean()) * np.sqrt(groups["labels"])
    return _records(groups.iloc[np.argsort(-standing_out.to_numpy(), kind="stable")].reset_index())


def _notes(
    config: ProbeConfig, patches: PatchSet, predicted: np.ndarray, folds: pd.Series, learnable: np.ndarray
) -> list[str]:
    given, notes = patches.rows["label"], list[str]()
    if config.weights == "none":
        notes.append(
            "The encoder has random weights, since the run's trained ones have seen the labels. It tells little "
            "beyond colour and texture: choose a pretrained one with --weights or --model."
        )
    recalls = pd.Series(predicted == patches.label_indices(), given.index).groupby(given).mean()
    if recalls.mean() < 1 / len(recalls) + _LITTLE_BETTER:
        notes.append(
            Alert(
                f"This list says little: the models that made it are little better than chance (balanced accuracy "
                f"{recalls.mean():.2f}), and so mostly doubt the rarer class. Try a stronger encoder, with --model."
            )
        )
    spread = folds[learnable].groupby(given[learnable]).nunique().reindex(recalls.index, fill_value=0)
    if len(rare := spread.index[spread < 2]):
        notes.append(f"Too few patients have {listing(rare)} to learn it out of fold, so it is suspected for that.")
    if not patches.has_groups:
        notes.append("No patient is known, so folds are by patch, and a slide that is wrong throughout can go unseen.")
    return [
        *notes,
        "A suspect is a label that a simple model disagrees with. Many are hard patches whose label is right.",
        Remark(f"{config.model} (weights {config.weights}), frozen, with {counted(folds.nunique(), 'fold')}."),
    ]


def _of_study(study: Path, out: Path, overwrite: bool) -> Suspects:
    source = study / "second-look.csv"
    if not source.is_file():
        raise InputError(f"The study in {study} has not finished. Repeat its command to resume it.")
    check_table_path(out, [source], overwrite)
    check_page_beside(out, [], overwrite)
    rows = ranked_cells(read_own_table(source, ["label_set", "kind", "image", "x", "y", "score"], numbers="x|y|score"))
    rows.insert(0, "suspect_rank", np.arange(1, len(rows) + 1))
    write_table(out, rows.assign(study=Path(os.path.relpath(study.resolve(), out.parent.resolve())).as_posix()))
    groups = _by_group(rows.assign(suspected=True), "image")
    groups.sort(key=lambda group: -group["suspects"])
    note = "This is the study's second-look list: it holds suspects only, once for each label set."
    found = Suspects(out, len(rows), _records(rows), "image", groups, [note])
    images = stored_images(study / read_record(study / "study.json")["images"])
    pictures = second_look_pictures(rows[: page.SHOWN], images)
    synthetic = any(read_record(record).get("synthetic") for record in study.glob("runs/*/*/run.json"))
    page.write_suspects_page(found, study.resolve().name, rows, pictures, unit="image", synthetic=synthetic)
    return found
