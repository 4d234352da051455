"""`robustness`: run a classifier on shifted patches, and look for the site in its features."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from histobench.classify.champkit import is_champkit_run, read_champkit_run
from histobench.classify.config import ProbeConfig
from histobench.classify.data import AuditedData
from histobench.classify.evaluate import model_and_data, patches_to_score, regroups
from histobench.classify.inference import Embedding, outputs
from histobench.classify.model import Average, Classifier
from histobench.classify.probe import fit_linear
from histobench.classify.storage import load_classifier
from histobench.cohort.splits import UNSPLIT, split_name
from histobench.datasets.pixels import Pixels
from histobench.errors import InputError, RunFailed, counted, listing
from histobench.files.atomic import sole_writer
from histobench.files.conventions import in_one_spelling
from histobench.files.documents import read_yaml
from histobench.files.frames import Place
from histobench.files.tables import read_own_table
from histobench.images.shifts import SHIFTS, Patch
from histobench.models.devices import World, choose_device, explaining_memory
from histobench.models.weights import digest_weights
from histobench.notes import Alert, Caveat, Remark
from histobench.progress import log
from histobench.report.robustness import write_robustness_report
from histobench.runs.folder import RunFolder
from histobench.runs.robustness import UNSHIFTED, Robustness, RobustnessFolder
from histobench.stats.classification import Indices, decide, softmax
from histobench.stats.site_features import folds_within_sites, neighbour_pairs

MAX_PATCHES = 1000
_FEWEST_PATCHES = 20
_TIMES_FOR_SITES = 4  # the features take one pass over the patches, and the shifts take 19
_PENALTY = 0.01


def robustness(
    run: Place,
    *,
    data: str | Path | None = None,
    split: str | None = None,
    out: str | Path | None = None,
    max_patches: int = MAX_PATCHES,
    group_pattern: str | None = None,
    group_column: str | None = None,
    columns: Mapping[str, str] | None = None,
    model: str | None = None,
    weights: str | None = None,
    device: str = "auto",
) -> Robustness:
    """Measure how much of the site a classifier's features hold, and how its scores change under shifts.

    The shifts are graded changes of stain, brightness, blur, JPEG quality and scale. A cross-validated run is tested on
    its own patches with the model of each one's fold, and on others with the average of its folds.

    Args:
        run: A finished run or its folder, or the folder of a ChampKit run.
        data: Other patches: a folder, a patch table or a task's name. By default, the run's own.
        split: "train", "val", "test" or "all". By default test, or all of `data` if that is not split.
        out: The folder for the report and its tables. By default, one under the run's `robustness/`.
        max_patches: Shift at most this many patches, and take the features of at most four times as many.
        group_pattern: A regular expression that finds the patient in a patch's path.
        group_column: The table's column that names the patient.
        columns: The table's column for a role, such as `{"site": "scanner"}`.
        model: For a model that your own code builds, `FILE.py:FUNCTION`. Code runs only if it is named here.
        weights: Where a probe's encoder weights are, if they have moved.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".

    Example:
        >>> found = robustness("runs/classifier", data="patches", out="robustness")
        >>> found.n, found.shifts[-1].description
        (10, 'scale x 1.25')
    """
    if max_patches < _FEWEST_PATCHES:
        raise InputError(f"--max-patches must be {_FEWEST_PATCHES} or more, not {max_patches}.")
    folder, world = RunFolder(Path(run)), World(choose_device(device))
    split = split and (split_name(split) or split.lower())
    test = _prepare(folder, data, split, group_pattern, group_column, columns, model, weights)
    identity = test.identity(max_patches)
    source = test.data.patches.source
    stored = RobustnessFolder(Path(out or folder.path / "robustness" / f"{source.stem}-{test.split}-{identity[:8]}"))
    stored.refuse_others(identity)
    with sole_writer(stored.path):
        with explaining_memory("Try --device cpu."):
            shifts, sites, notes = _measure(test, max_patches, world)
        facts = {
            "identity": identity,
            "run": folder.path.resolve().name,
            "model": test.classifier.config.model,
            "data": source.name,
            "split": test.split,
            "folds": test.rows["fold"].nunique() if "fold" in test.rows else None,
            "drawn_from": len(test.rows),
            "synthetic": test.data.patches.synthetic,
            "classes": test.classifier.classes,
        }
        stored.store(facts, test.notes() + notes, shifts, sites)
        return write_robustness_report(stored)


@dataclass(frozen=True)
class _Test:
    """A model and the patches to test it on.

    Attributes:
        rows: The patches, indexed by their row of `data.pixels`. They have a `fold` if each has a model of its own.
        named: The user's `model` and `weights`.
    """

    run: RunFolder
    classifier: Classifier
    data: AuditedData
    split: str
    rows: pd.DataFrame
    named: dict[str, str | None]

    def identity(self, max_patches: int) -> str:
        model = [digest_weights(self.classifier.module), self.classifier.preprocessing, self.classifier.operating_point]
        return hashlib.sha256(
            repr([model, self.data.fingerprint, self.rows.to_csv(), max_patches]).encode()
        ).hexdigest()

    def models(self) -> Iterator[tuple[Classifier, pd.Index]]:
        """Yield each model, with the rows that it is to be tested on."""
        if "fold" not in self.rows:
            yield self.classifier, self.rows.index
            return
        for name, own in self.rows.groupby("fold"):
            log.info(f"Fold {name}:")
            fold = self.run.fold(str(name))
            classifier = load_classifier(fold.weights_file, **self.named)
            classifier.operating_point = fold.operating_point()
            yield classifier, own.index

    def notes(self) -> list[str]:
        leakage = self.run.audit()["leakage"] if "fold" in self.rows else self.data.audit.leakage
        notes: list[str] = [Alert(f"Leakage: {leak}") for leak in leakage]
        if "group" not in self.rows:
            notes.append(
                Caveat(
                    "No patient or slide is known, so patches count as independent. If they share slides, the "
                    "intervals are too narrow, and the site seems easier to recover than it is."
                )
            )
        if "fold" not in self.rows:
            return notes + self.classifier.notes
        notes += [note for note in self.classifier.notes if not isinstance(note, Remark)]  # not that it is an average
        return [*notes, Remark("Each patch is tested with the model that did not see its fold.")]


def _prepare(
    run: RunFolder,
    data: str | Path | None,
    split: str | None,
    group_pattern: str | None,
    group_column: str | None,
    columns: Mapping[str, str] | None,
    model: str | None,
    weights: str | None,
) -> _Test:
    is_ours = not is_champkit_run(run.path)
    record = run.finished_record("classifier") if is_ours else {}
    trained = read_yaml(run.config_file) if is_ours else read_champkit_run(run.path).model_dump()
    known = own_splits = None
    if record.get("folds") or "fold" in record:
        known = read_own_table(run.patches_file, ["id", "split", "digest"])
        own_splits = known.set_index("id")["split"] if data is None else None
    if data is None and record.get("folds") and split not in (None, "test", UNSPLIT):
        raise InputError(f"{run.path} is cross-validated, so it has no {split} split: all its patches are tested.")
    patches, split = patches_to_score(
        trained, data or trained["data"], split, group_pattern, group_column, columns, own_splits
    )
    regrouped = data is None and regroups(group_pattern, group_column, columns)
    classifier, audited = model_and_data(run, patches, split, model, weights, group_pattern, regrouped=regrouped)
    rows = audited.patches.rows.reset_index(drop=True).assign(digest=audited.pixels.digests)
    rows = rows[rows["split"] == split].drop(columns="fold", errors="ignore")
    if known is not None and record.get("folds"):
        key = "id" if data is None else "digest"
        folds = rows[key].map(known.drop_duplicates(key).set_index(key)["fold"])
        rows = rows if folds.isna().any() else rows.assign(fold=folds)
    if "site" in rows:
        rows = rows.assign(site=in_one_spelling(rows["site"], "Sites")[0])
    rows = rows[[name for name in ("id", "label", "group", "site", "fold") if name in rows]]
    return _Test(run, classifier, audited, split, rows, {"model": model, "weights": weights})


def _sample(rows: pd.DataFrame, column: str, most: int) -> pd.DataFrame:
    """Return at most `most` rows, as evenly over the values of a column as they allow, in a fixed random order."""
    shuffled = rows.sort_values("id", kind="stable").sample(frac=1, random_state=0)
    turn = shuffled.groupby(column).cumcount().to_numpy()
    return shuffled.iloc[np.sort(np.argsort(turn, kind="stable")[:most])]


def _measure(test: _Test, max_patches: int, world: World) -> tuple[pd.DataFrame, pd.DataFrame | None, list[str]]:
    """Return the table of predictions under each shift, that of the features' sites if there is one, and notes."""
    shifted = _sample(test.rows, "label", max_patches).sort_index()
    at_sites, notes = _with_a_site(test.rows, _TIMES_FOR_SITES * max_patches)
    if len(shifted) < len(test.rows):
        notes.append(
            f"The scores are of {len(shifted):,} of the {counted(len(test.rows), 'patch')}, drawn evenly from the "
            "classes. --max-patches takes more."
        )
    predictions: list[pd.DataFrame] = []
    site_parts, features, uncalled = [], None, False
    for classifier, own in test.models():
        classifier.move_to(world.device)
        uncalled |= classifier.operating_point is None
        predictions += _under_shifts(classifier, test.data.pixels, shifted[shifted.index.isin(own)], world)
        if at_sites is not None and at_sites.index.isin(own).any():
            try:
                if features is None or not isinstance(classifier.config, ProbeConfig):  # probes share their encoder
                    features = _features(classifier, test.data.pixels, at_sites.index.to_numpy(), world)
            except InputError as error:
                at_sites = None
                notes.append(f"The features were not tested for the site. {error}")
                continue
            site_parts.append(_site_evidence(features, at_sites, np.flatnonzero(at_sites.index.isin(own))))
    if len(test.classifier.classes) == 2:
        where = "a probability of 0.5 for a model with no" if uncalled else "the model's"
        notes.append(Remark(f"Balanced accuracy is at {where} operating point, which no shift moves."))
    if at_sites is None:
        return pd.concat(predictions), None, notes
    recovered, pairs = zip(*site_parts, strict=True)
    sites = at_sites.assign(recovered_site=pd.concat(recovered)).join(sum(pairs[1:], pairs[0]))
    return pd.concat(predictions), sites.sort_index(), notes


@dataclass
class _ShiftedPixels(Pixels):
    shift: str = UNSHIFTED
    amount: float = np.nan

    def __getitem__(self, row: int) -> Patch:
        patch = super().__getitem__(row)
        return patch if self.shift == UNSHIFTED else SHIFTS[self.shift].apply(patch, self.amount)


def _under_shifts(classifier: Classifier, pixels: Pixels, rows: pd.DataFrame, world: World) -> Iterator[pd.DataFrame]:
    """Yield the rows' predictions as they are, and then under each amount of each shift."""
    steps = [(UNSHIFTED, np.nan), *((kind, amount) for kind, shift in SHIFTS.items() for amount in shift.amounts)]
    stored = {field.name: getattr(pixels, field.name) for field in fields(pixels)}
    point, classes = classifier.operating_point, classifier.classes
    for number, (kind, amount) in enumerate(steps if len(rows) else [], 1):
        what = f"{kind.replace(UNSHIFTED, 'unshifted').capitalize()} ({number} of {len(steps)})"
        changed = _ShiftedPixels(**stored, shift=kind, amount=amount)
        probabilities = softmax(_finite(outputs(classifier, changed, rows.index.to_numpy(), world, what=what)))
        calls = point.apply(probabilities).called if point else decide(probabilities)
        found = {f"prob_{name}": column for name, column in zip(classes, probabilities.T, strict=True)}
        yield rows.assign(shift=kind, amount=amount, call=np.array(classes)[calls], **found)


def _finite(values: NDArray) -> NDArray:
    if not np.isfinite(values).all():
        raise RunFailed("The model gives NaN for some patches.")
    return values


def _patients(rows: pd.DataFrame) -> pd.Series:
    return rows["group" if "group" in rows else "id"]


def _with_a_site(rows: pd.DataFrame, most: int) -> tuple[pd.DataFrame | None, list[str]]:
    """Return a sample of the rows whose site has two patients or more, or None if fewer than two sites do."""
    if "site" not in rows:
        return None, ["No site is known, so only the shifts were tested. Name its column with --column site=NAME."]
    unknown = int((rows["site"] == "").sum())
    notes = [f"Left out of the figures on sites: {counted(unknown, 'patch')} with no site."] * bool(unknown)
    rows = _sample(rows[rows["site"] != ""], "site", most)
    patients = _patients(rows).groupby(rows["site"]).nunique()
    if (patients > 1).sum() < 2:
        advice = "Give such patches with --data or --split."
        return None, [*notes, f"The features were not tested: it takes two sites with two patients each. {advice}"]
    if len(alone := patients.index[patients < 2]):
        notes.append(f"The features were not tested on sites with only one patient: {listing(alone, 10)}.")
    return rows[~rows["site"].isin(alone)], notes


def _features(classifier: Classifier, pixels: Pixels, rows: NDArray, world: World) -> NDArray:
    """Return what the model's head is given. For an average, that is all its members' features side by side."""
    members = [classifier]
    if isinstance(average := classifier.module, Average):
        members = [replace(classifier, module=member, head=average.head) for member in average.members]
    found = [outputs(classifier, pixels, rows, world, module=Embedding(one), what="Features") for one in members]
    return _finite(np.hstack(found))


def _site_evidence(features: NDArray, rows: pd.DataFrame, own: Indices) -> tuple[pd.Series, pd.DataFrame]:
    """Return the site that other patients' features suggest for the rows at `own`, and their pairs of neighbours."""
    (sites, names), patients = pd.factorize(rows["site"], sort=True), pd.factorize(_patients(rows), sort=True)[0]
    folds, recovered = folds_within_sites(sites, patients), sites.copy()
    for fold in np.unique(folds[own]):
        known, held_out = (features[folds != fold], sites[folds != fold]), folds == fold
        if len(np.unique(known[1])) < 2:
            recovered[held_out] = known[1][0]
        else:
            head = fit_linear(known, known, len(names), [_PENALTY], balanced=True)
            recovered[held_out] = head.logits(features[held_out]).argmax(axis=1)
    pairs = neighbour_pairs(features, pd.factorize(rows["label"])[0], sites, patients, own)
    return pd.Series(names[recovered[own]], rows.index[own]), pairs.set_axis(rows.index)
