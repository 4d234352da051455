"""Score a trained model: from its stored predictions if they answer the question, or else on the data."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from histobench.classify import results
from histobench.classify.champkit import CHECKPOINT, is_champkit_run, read_champkit_run
from histobench.classify.data import AuditedData
from histobench.cohort.leakage import seen_before
from histobench.cohort.patients import from_pattern, groups_of_patches
from histobench.cohort.splits import UNSPLIT, split_name
from histobench.cohort.strata import columns_named
from histobench.datasets.audit import audit_patches
from histobench.datasets.load import load_patches
from histobench.datasets.patches import PatchSet
from histobench.datasets.pixels import Pixels, scan
from histobench.datasets.tasks import get_task
from histobench.errors import InputError, counted, listing
from histobench.files.columns import names_in_header
from histobench.files.documents import plain, read_yaml, write_yaml
from histobench.files.frames import Place
from histobench.files.tables import column_key, read_own_table
from histobench.progress import log
from histobench.runs.classifier import RunResult
from histobench.runs.folder import RunFolder, library_versions
from histobench.runs.likeness import same_output
from histobench.runs.scoring import Scores, score
from histobench.stats.classification import softmax

if TYPE_CHECKING:
    from histobench.classify.model import Classifier


def evaluate(
    run: Place,
    *,
    data: str | Path | None = None,
    split: str | None = None,
    out: str | Path | None = None,
    group_pattern: str | None = None,
    group_column: str | None = None,
    columns: Mapping[str, str] | None = None,
    model: str | None = None,
    weights: str | None = None,
    device: str = "auto",
    by: str | None = None,
    operating_point: str | None = None,
) -> Scores:
    """Score a trained classifier, ours or ChampKit's, with the preprocessing that it was trained with.

    The run's own results are never changed.

    Args:
        run: A finished run or its folder, or the folder of a ChampKit run.
        data: Other patches: a folder, a patch table or a task's name. By default, the run's own.
        split: "train", "val", "test" or "all". By default test, or all of `data` if that is not split.
        out: The folder for new predictions and their report. By default, one under the run's `evaluations/`.
        group_pattern: A regular expression that finds the patient in a patch's path.
        group_column: The table's column that names the patient.
        columns: The table's column for a role, such as `{"label": "diagnosis"}`.
        model: For a model that your own code builds, `FILE.py:FUNCTION`. Code runs only if it is named here.
        weights: Where a probe's encoder weights are, if they have moved.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        by: A column of the patch table, such as "site". The result's `by` then has the figures for each of its values.
        operating_point: Choose the threshold on the run's validation patches by this rule, in place of the run's own:
            "balanced_accuracy", "f1", or such as "sensitivity=0.95".

    Example:
        >>> evaluate("runs/classifier", data="patches", out="evaluation").n
        10
    """
    folder = RunFolder(Path(run))
    split = split and (split_name(split) or split.lower())
    own_splits = None
    if is_champkit_run(folder.path):
        trained = read_champkit_run(folder.path).model_dump()
        if operating_point:
            raise InputError("--operating-point is chosen on validation predictions, and a ChampKit run stores none.")
    else:
        record = folder.finished_record("classifier", "evaluation")
        if data is None and not (out or group_pattern or group_column or columns) and split not in ("train", UNSPLIT):
            stored = score(folder.path, split=split or "test", by=by, operating_point=operating_point)
            return _noting_unused(stored, folder, model, weights, device)
        if data is None and record.get("folds"):
            raise InputError(
                f"The model of {folder.path} is the average of its folds, and has seen all of the run's own patches. "
                "Give other patches with --data, or no options for the scores out of fold."
            )
        if data is None and "fold" in record:
            own_splits = read_own_table(folder.patches_file, ["id", "split"]).set_index("id")["split"]
        trained = read_yaml(folder.config_file)
    patches, split = patches_to_score(
        trained, data or trained["data"], split, group_pattern, group_column, columns, own_splits
    )
    if by is not None:
        columns_named(by, [patches.rows])  # before the model runs
    regrouped = data is None and regroups(group_pattern, group_column, columns)
    place = Path(out) if out else None
    result = evaluate_patches(
        folder, patches, split, place, model, weights, device, group_pattern, regrouped=regrouped, rule=operating_point
    )
    return result.scores[split] if by is None else score(result.path, split=split, by=by)


def regroups(group_pattern: str | None, group_column: str | None, columns: Mapping[str, str] | None) -> bool:
    """Whether these options name the patients."""
    return bool(group_pattern or group_column or {"group", "patient", "case"} & {*(columns or ())})


def patches_to_score(
    trained: Mapping[str, Any],
    source: str | Path,
    split: str | None,
    group_pattern: str | None,
    group_column: str | None,
    columns: Mapping[str, str] | None,
    own_splits: pd.Series | None = None,
) -> tuple[PatchSet, str]:
    """Read patches and choose their split. The settings `trained` give the groups and columns that are not named.

    `own_splits` gives each patch's split by its id, for a fold, which does not use those of the data.
    """
    regrouped = regroups(group_pattern, group_column, columns)
    header = names_in_header(Path(source)) if trained.get("columns") and Path(source).is_file() else set()
    inherited = {role: name for role, name in trained.get("columns", {}).items() if column_key(name) in header}
    inherited = {
        role: name for role, name in inherited.items() if not (regrouped and role in ("group", "patient", "case"))
    }
    load = partial(load_patches, source, paper_split=trained["paper_split"], columns=inherited | dict(columns or {}))
    if regrouped:
        patches = load(group_pattern=group_pattern, group_column=group_column)
    else:
        try:
            patches = load(group_pattern=trained["group_pattern"], group_column=trained["group_column"])
        except InputError as error:
            patches = load()
            log.warning(f"The run's own groups do not apply to this data. {error}")
    if own_splits is not None:
        rows = patches.rows.assign(split=patches.rows["id"].map(own_splits)).drop_duplicates("id")
        patches = replace(patches, rows=rows[rows["split"].notna()].reset_index(drop=True))
    split = split or (UNSPLIT if patches.splits == [UNSPLIT] else "test")
    if split == UNSPLIT:
        patches = replace(patches, rows=patches.rows.assign(split=UNSPLIT))
    if split not in patches.splits:
        raise InputError(f"{patches.source} has no {split} split. Choose with --split: {listing(patches.splits)}.")
    return patches, split


def evaluate_patches(
    run: RunFolder,
    patches: PatchSet,
    split: str,
    out: Path | None,
    model: str | None,
    weights: str | None,
    device: str,
    group_pattern: str | None,
    *,
    regrouped: bool = False,
    rule: str | None = None,
) -> RunResult:
    """Predict one split of `patches` with a run's model, and store that as an evaluation."""
    loaded = model_and_data(run, patches, split, model, weights, group_pattern, regrouped=regrouped, rule=rule)
    return _predict(run, *loaded, split, out, device)


def model_and_data(
    run: RunFolder,
    patches: PatchSet,
    split: str,
    model: str | None,
    weights: str | None,
    group_pattern: str | None,
    *,
    regrouped: bool = False,
    rule: str | None = None,
) -> tuple["Classifier", AuditedData]:
    """Load a run's model with its operating point, and audit one split of `patches` for it."""
    point = None if is_champkit_run(run.path) else run.operating_point(rule)
    classifier = _load(run, patches, model, weights)
    classifier.operating_point = point
    audited = _audited(run, _in_the_classes_of(classifier, patches), split, group_pattern, regrouped=regrouped)
    classifier.notes += _scale_notes(classifier, audited, split)
    return classifier, audited


def _noting_unused(scores: Scores, run: RunFolder, model: str | None, weights: str | None, device: str) -> Scores:
    """Add notes on the options that have no effect on the scores of the run's stored predictions.

    No patch is predicted again, but a model that the user names must be the one that made the predictions.
    """
    notes = []
    if model or weights:
        from histobench.classify.storage import load_classifier

        notes += load_classifier(run.weights_file, model=model, weights=weights).notes
    given = {"--model": model, "--weights": weights, "--device": device.lower() != "auto"}
    if flags := [flag for flag, value in given.items() if value]:
        notes.append(f"{' and '.join(flags)} had no effect on these scores, which are of the stored predictions.")
    return replace(scores, notes=[*scores.notes, *notes])


def _load(run: RunFolder, patches: PatchSet, model: str | None, weights: str | None) -> "Classifier":
    from histobench.classify.model import build_classifier
    from histobench.classify.storage import load_classifier
    from histobench.models.sources import model_source
    from histobench.models.weights import load_exactly, read_state

    if not is_champkit_run(run.path):
        return load_classifier(run.weights_file, model=model, weights=weights)
    config = read_champkit_run(run.path)
    if weights:
        raise InputError(f"A ChampKit run is evaluated with its {CHECKPOINT}, and --weights is for a probe's encoder.")
    if model is None and model_source(config.model).kind != "timm":
        raise InputError(f"{config.model} is not a timm model. If you trust it, pass it as --model.")
    log.info(
        f"A ChampKit run does not name its classes. They are taken to be, in order: {listing(patches.classes, 20)}."
    )
    classifier = build_classifier(config.model_copy(update={"model": model or config.model}), patches.classes)
    state = {name.removeprefix("module."): value for name, value in read_state(run.path / CHECKPOINT).items()}
    load_exactly(classifier.module, state, run.path / CHECKPOINT)
    classifier.output = classifier.trial_output() if model else None
    return classifier


def _in_the_classes_of(classifier: "Classifier", patches: PatchSet) -> PatchSet:
    if unknown := sorted(set(patches.rows["label"]) - set(classifier.classes)):
        raise InputError(f"The model knows the classes {listing(classifier.classes, 20)}, not {listing(unknown)}.")
    return replace(patches, classes=classifier.classes)


def _audited(run: RunFolder, patches: PatchSet, split: str, pattern: str | None, *, regrouped: bool) -> AuditedData:
    """Audit the patches to be scored, including for leakage from the data that the model has seen.

    A histobench run records what it was trained on. A ChampKit run does not, so only the data's own splits can be
    compared. `regrouped` says that this is the run's own data grouped in another way, so the stored groups do not
    apply.
    """
    ours, every = run.patches_file.exists(), patches.rows
    if ours:
        patches = replace(patches, rows=every.iloc[patches.indices(split)].reset_index(drop=True))
    pixels = scan(patches.rows["path"].tolist(), keep_pixels=False)
    pixels.refuse_unreadable()
    if not ours:
        return AuditedData(patches, pixels, audit_patches(patches, pixels))
    audit = audit_patches(replace(patches, rows=patches.rows.assign(split=UNSPLIT)), pixels)  # no split is missing
    audit = replace(audit, splits={split: audit.splits[UNSPLIT]})
    table = read_own_table(run.patches_file, ["split", "digest"])
    seen = table if run.folds() else table[table["split"].isin(["train"] if split == "val" else ["train", "val"])]
    is_seen = _seen_pixels(seen, pixels)
    leakage, groups = [], []
    if same := int(is_seen.sum()):
        leakage.append(f"The model was trained or chosen on the pixels of {counted(same, 'patch')} scored here.")
    if patches.has_groups:
        scored = patches.rows["group"]
        trained = [
            scored[is_seen],
            _trained_groups(seen, every[(every["split"] != split) & every["group"].isin(scored)]),
        ]
        trained += _stored_groups(seen, pattern) if not regrouped or pattern else []
        groups = seen_before(scored, pd.concat(trained))
    if groups:
        leakage.append(
            f"The model was trained or chosen on {counted(len(groups), 'group')} scored here: {listing(groups)}."
        )
    audit = replace(audit, leakage=leakage, leaked_groups=groups, duplicates_across_splits=same)
    return AuditedData(patches, pixels, audit)


def _seen_pixels(seen: pd.DataFrame, pixels: Pixels) -> NDArray[np.bool_]:
    """Mark the patches whose pixels are among `seen`.

    For a run that stored no `content` column, only exact copies are found, and not flipped or turned ones.
    """
    column, found = ("content", pixels.contents) if "content" in seen else ("digest", pixels.digests)
    return pd.Series(found).isin(seen[column]).to_numpy()


def _trained_groups(seen: pd.DataFrame, relatives: pd.DataFrame) -> pd.Series:
    """Return the groups of those `relatives` that the model has seen.

    Relatives are the patches of other splits that share a group with a scored patch.
    """
    if relatives.empty:
        return relatives["group"]
    return relatives["group"][_seen_pixels(seen, scan(relatives["path"].tolist(), keep_pixels=False))]


def _stored_groups(seen: pd.DataFrame, pattern: str | None) -> list[pd.Series]:
    """The groups of the training patches: by the pattern, if it fits their names too, or else as the run had them."""
    if pattern is not None:
        with suppress(InputError):
            return [from_pattern(seen["id"], pattern, "group").of_row]
    named = groups_of_patches(seen["id"], None)[0]
    return [groups for groups in (seen.get("group"), named) if groups is not None]


def _scale_notes(classifier: "Classifier", data: AuditedData, split: str) -> list[str]:
    """Return notes on patches whose size or resolution differs from that in training.

    The data's resolution is known from a built-in task, or from a table's `mpp` column.
    """
    patches, rows = data.patches, data.patches.indices(split)
    of_task = get_task(patches.task).mpp if patches.task else None
    column = next((name for name in patches.rows if column_key(name) == "mpp"), None)
    written = patches.rows[column].str.replace(",", ".") if column else pd.Series(of_task, patches.rows.index)
    mpps = pd.to_numeric(written.iloc[rows], errors="coerce")
    scale = classifier.scale
    return scale.other_size(data.pixels.sizes[rows]) + scale.other_resolution(mpps[mpps > 0].tolist())


def _predict(
    source: RunFolder, classifier: "Classifier", data: AuditedData, split: str, out: Path | None, device: str
) -> RunResult:
    from histobench.classify.inference import outputs
    from histobench.models.devices import World, choose_device, explaining_memory
    from histobench.models.weights import digest_weights

    config = classifier.config.model_dump(mode="json") | {"data": str(data.patches.source)}
    made_from = [digest_weights(classifier.module), repr(classifier.preprocessing), data.fingerprint, split]
    identity = hashlib.sha256(" ".join(made_from).encode()).hexdigest()
    run = RunFolder(out or source.path / "evaluations" / f"{data.patches.source.stem}-{split}-{identity[:8]}")
    with run.locked():
        if run.exists() and run.record().get("evaluation") != identity:
            raise InputError(f"{run.path} holds a different run or evaluation. Choose another --out.")
        notes, record = classifier.notes, run.record() if run.exists() else {}
        point = plain(classifier.operating_point)
        if record.get("state") == "finished" and same_output(record.get("trial_output"), classifier.output):
            log.info("This evaluation had finished already.")
            refreshed = results.refresh_columns(run, data)
            if refreshed or notes != record.get("notes", []) or point != record.get("operating_point"):
                run.update(notes=notes, operating_point=point)
                results.score_and_report(run)
        else:
            if record.get("state") == "finished":
                log.warning(f"The evaluation in {run.path} may be of other model code, so it is made again.")
            world = World(choose_device(device))
            run.update(kind="evaluation", state="running", evaluation=identity, data_fingerprint=data.fingerprint)
            run.update(
                versions=library_versions(), hardware=world.hardware(), trial_output=classifier.output, notes=notes
            )
            run.update(operating_point=point)
            write_yaml(run.config_file, config)
            results.store_data(run, data)
            classifier.move_to(world.device)
            with explaining_memory("Try --device cpu."):
                logits = outputs(classifier, data.pixels, data.patches.indices(split), world)
            results.store_predictions(run, data, split, softmax(logits))
            results.score_and_report(run)
            run.mark_finished()
    log.info(f"The predictions and the report are in {run.path}.")
    return RunResult(run.path)
