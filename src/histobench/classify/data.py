"""Get a dataset ready for a run: read it, decode it and audit it. Imports no PyTorch."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from histobench.classify.config import ClassifierConfig
from histobench.classify.scale import PatchScale
from histobench.cohort.splits import UNSPLIT
from histobench.datasets.audit import Audit, audit_patches
from histobench.datasets.load import load_patches
from histobench.datasets.patches import PatchSet
from histobench.datasets.pixels import Pixels, scan
from histobench.datasets.split import with_validation
from histobench.datasets.tasks import get_task
from histobench.errors import CheckFailed, InputError, listing

DATA_SETTINGS = (
    "data",
    "columns",
    "group_pattern",
    "group_column",
    "paper_split",
    "positive",
    "cache",
    "allow_leakage",
)


@dataclass(frozen=True)
class AuditedData:
    patches: PatchSet
    pixels: Pixels
    audit: Audit

    @cached_property
    def fingerprint(self) -> str:
        """Changes with any pixel, name, label, split or group, and not with where the data lies."""
        rows = self.patches.rows.assign(digest=self.pixels.digests)
        columns = [rows[name].tolist() for name in ("id", "label", "split", "group", "digest") if name in rows]
        digest = hashlib.sha256(repr(self.patches.classes).encode())
        for row in zip(*columns, strict=True):
            digest.update(repr(row).encode())
        return digest.hexdigest()

    @property
    def native_px(self) -> int:
        """The side of a square as large as the commonest training patch."""
        areas, counts = np.unique(self.pixels.sizes[self.patches.indices("train")].prod(axis=1), return_counts=True)
        return round(np.sqrt(areas[counts.argmax()]))

    def scale(self, config: ClassifierConfig) -> PatchScale:
        of_task = get_task(self.patches.task).mpp if self.patches.task else None
        return PatchScale(self.native_px, config.mpp or of_task)

    def train_rows(self, config: ClassifierConfig) -> NDArray[np.intp]:
        """`label_fraction` of each class, and at least one. A smaller fraction is part of a larger one."""
        rows = self.patches.indices("train")
        if config.label_fraction == 1:
            return rows
        shuffled = np.random.default_rng(config.seed).permutation(rows)
        labels = self.patches.label_indices()[shuffled]
        by_class = [shuffled[labels == label] for label in np.unique(labels)]
        return np.sort(np.concatenate([of[: max(1, round(config.label_fraction * len(of)))] for of in by_class]))


def training_data(config: ClassifierConfig) -> AuditedData:
    patches = load_patches(
        config.data,
        group_pattern=config.group_pattern,
        group_column=config.group_column,
        paper_split=config.paper_split,
        columns=config.columns,
    ).with_positive(config.positive)
    if patches.splits == [UNSPLIT]:
        raise InputError(
            f"{config.data} is not split into train, val and test. Split it first: "
            f"histobench data split {config.data} --out split.csv [--group-pattern REGEX]"
        )
    trained = patches.rows["label"].iloc[patches.indices("train")].unique()
    if len(trained) < 2:
        raise InputError(f"Training takes two classes or more, and the train split has {listing(trained) or 'none'}.")
    pixels = scan(patches.rows["path"].tolist(), keep_pixels=config.cache)
    pixels.refuse_unreadable()
    patches = with_validation(patches, pixels.contents)
    audit = audit_patches(patches, pixels)
    if audit.leakage and not (config.allow_leakage or patches.task):
        advice = "Split by patient with `histobench data split`, or pass --allow-leakage to run anyway."
        raise CheckFailed("\n".join([*audit.leakage, *patches.notes, advice]))
    return AuditedData(patches, pixels, audit)
