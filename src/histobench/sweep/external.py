"""Read a sweep's external test sets in the classes of its models, and evaluate a finished run on one."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

from histobench.classify.config import ClassifierConfig
from histobench.classify.data import AuditedData
from histobench.classify.evaluate import evaluate_patches, patches_to_score
from histobench.cohort.leakage import seen_before
from histobench.cohort.splits import split_name
from histobench.datasets.audit import audit_patches
from histobench.datasets.patches import PatchSet
from histobench.datasets.pixels import scan
from histobench.errors import InputError, counted, listing
from histobench.models.sources import model_source
from histobench.runs.folder import RunFolder
from histobench.sweep.additions import ExternalSet

_INHERITED = {"columns", "group_pattern", "group_column", "paper_split"}


class Evaluation(BaseModel):
    """The settings of a job that evaluates the model in the folder `run`.

    `inherited` are the dataset's ways of reading a table, and `model` is the user's own code.
    """

    external: ExternalSet
    classes: tuple[str, ...]
    inherited: dict[str, Any]
    run: str = ""
    model: str | None = None
    device: str = "auto"

    @classmethod
    def on(cls, external: ExternalSet, config: ClassifierConfig, dataset: AuditedData) -> "Evaluation":
        return cls(external=external, classes=dataset.patches.classes, inherited=config.model_dump(include=_INHERITED))

    def of(self, run: Path, config: ClassifierConfig) -> "Evaluation":
        """The same evaluation of one model. The sweep's file has named its code, so that may run."""
        own = {"model": config.model if model_source(config.model).kind == "custom" else None}
        return self.model_copy(update=own | {"run": str(run), "device": config.device})

    @property
    def data(self) -> str:
        return self.external.data


@dataclass(frozen=True)
class ExternalData:
    """An external set in the model's classes: `patches` of every split, and the audited ones of `split`."""

    patches: PatchSet
    split: str
    scored: AuditedData

    @cached_property
    def fingerprint(self) -> str:
        return self.scored.fingerprint

    @property
    def classes(self) -> list[str]:
        present = set(self.scored.patches.rows["label"])
        return [name for name in self.patches.classes if name in present]


def external_data(evaluation: Evaluation) -> ExternalData:
    """Load and audit an external set. It is refused unless the model knows its classes, and it has two or more."""
    one = evaluation.external
    split = one.split and (split_name(one.split) or one.split.lower())
    try:
        patches, split = patches_to_score(
            evaluation.inherited, one.data, split, one.group_pattern, one.group_column, one.columns
        )
    except InputError as error:  # these are keys of the sweep's file here
        raise InputError(str(error).replace("with --split", "with the key split")) from error
    patches = _in_classes(patches, one.classes, evaluation.classes)
    scored = replace(patches, rows=patches.rows.iloc[patches.indices(split)].reset_index(drop=True))
    if len(present := scored.rows["label"].unique()) < 2:
        raise InputError(f"An AUROC takes two classes, and it has {listing(present) or 'none'}.")
    pixels = scan(scored.rows["path"].tolist(), keep_pixels=False)
    pixels.refuse_unreadable()
    return ExternalData(patches, split, AuditedData(scored, pixels, audit_patches(scored, pixels)))


def _in_classes(patches: PatchSet, mapping: dict[str, str | None], classes: tuple[str, ...]) -> PatchSet:
    if absent := [name for name in mapping if name not in patches.classes]:
        raise InputError(f"classes names {listing(absent)}, and its classes are {listing(patches.classes, 20)}.")
    names = {name: mapping.get(name, name) for name in patches.rows["label"].unique()}
    if unknown := sorted({name for name in names.values() if name is not None} - set(classes)):
        raise InputError(
            f"The models know the classes {listing(classes, 20)}, not {listing(unknown, 20)}. Give each one of those, "
            f"or null to leave it out, as in classes: {{{unknown[0]}: {classes[-1]}}}."
        )
    rows = patches.rows.assign(label=patches.rows["label"].map(names))
    return replace(patches, rows=rows[rows["label"].notna()].reset_index(drop=True), classes=classes)


def shared_with(dataset: AuditedData, outside: AuditedData) -> list[str]:
    """Say which patients and which patches, even flipped or turned ones, an external set has of each split."""
    found, ours, theirs = [], dataset.patches, outside.patches
    for split in ours.splits:
        rows, where = ours.indices(split), "the dataset" if len(ours.splits) == 1 else f"the {split} split"
        copies = theirs.rows["id"][pd.Series(outside.pixels.contents).isin(np.unique(dataset.pixels.contents[rows]))]
        if len(copies):
            found.append(f"It shares the pixels of {counted(len(copies), 'patch')} with {where}: {listing(copies, 3)}.")
        if ours.has_groups and theirs.has_groups:
            groups = seen_before(theirs.rows["group"], ours.rows["group"].iloc[rows])
            found += [f"It shares {counted(len(groups), 'group')} with {where}: {listing(groups)}."] * bool(groups)
    return found


def run_evaluation(evaluation: Evaluation, data: ExternalData, out: Path) -> None:
    run, pattern = RunFolder(Path(evaluation.run)), evaluation.external.group_pattern
    evaluate_patches(run, data.patches, data.split, out, evaluation.model, None, evaluation.device, pattern)
