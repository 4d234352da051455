"""Get patches ready for a classifier: read, decode and audit them, and record their scale. Imports no PyTorch."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from histobench.classify.config import ClassifierConfig
from histobench.cohort.splits import UNSPLIT
from histobench.datasets.audit import Audit, audit_patches
from histobench.datasets.load import load_patches
from histobench.datasets.patches import PatchSet
from histobench.datasets.pixels import Pixels, scan
from histobench.datasets.split import patch_folds, with_validation
from histobench.datasets.tasks import get_task
from histobench.errors import CheckFailed, InputError, counted, listing
from histobench.files.conventions import in_natural_order
from histobench.images.slide import check_mpp

_PATCH_PX = (8, 4096)
_SAME_SCALE = 1.1  # scanners differ by this much at one magnification
DATA_SETTINGS = (
    "data",
    "columns",
    "group_pattern",
    "group_column",
    "paper_split",
    "positive",
    "cache",
    "allow_leakage",
    "folds",
)


@dataclass(frozen=True)
class PatchScale:
    """The side and the resolution of the training patches as they were stored, before any resizing."""

    px: int | None = None
    mpp: float | None = None

    def replaced(self, px: int | None, mpp: float | None) -> tuple["PatchScale", list[str]]:
        """Return the scale with the values that the user gives, and a note on each that differs from the run's own."""
        if px is not None and not _PATCH_PX[0] <= px <= _PATCH_PX[1]:
            raise InputError(f"--patch-px must be from {_PATCH_PX[0]} to {_PATCH_PX[1]}, not {px}.")
        check_mpp(mpp, "--model-mpp")
        notes = [
            f"{flag} {given:g} replaces the {own:g} that the model was trained at."
            for flag, own, given in (("--patch-px", self.px, px), ("--model-mpp", self.mpp, mpp))
            if own and given and own != given
        ]
        return PatchScale(px or self.px, mpp or self.mpp), notes

    def other_resolution(self, mpps: Sequence[float]) -> list[str]:
        """A note if patches with these micrometres per pixel, one value each, are not at the model's."""
        others = [mpp for mpp in mpps if self.mpp and abs(math.log(mpp / self.mpp)) > math.log(_SAME_SCALE)]
        if not others:
            return []
        return [
            f"The model was trained at {self.mpp:g} um/px, and is given {counted(len(others), 'patch')} at "
            f"{listing((f'{mpp:g}' for mpp in sorted(set(others))), 3)}. They are not resampled to its resolution."
        ]

    def other_size(self, sizes: NDArray) -> list[str]:
        """A note if patches of these widths and heights are not of the model's size, and so seen at another scale."""
        if not self.px:
            return []
        others = sizes[np.abs(np.log(np.sqrt(sizes.prod(axis=1)) / self.px)) > math.log(_SAME_SCALE)]
        if not len(others):
            return []
        found, counts = np.unique(others, axis=0, return_counts=True)
        width, height = found[counts.argmax()]
        return [
            f"The model was trained on patches of {self.px} px, and is given {counted(len(others), 'patch')} of "
            f"another size, such as {width} x {height} px. Each is resized whole, so cells appear at another scale "
            "unless a patch shows as much tissue as in training."
        ]

    def known(self) -> tuple[int, float]:
        """Return the side and the resolution, or raise an error that names the option for a missing one."""
        if self.px is None or self.mpp is None:
            wanted = {"side in pixels with --patch-px": self.px, "micrometres per pixel with --model-mpp": self.mpp}
            missing = " and their ".join(what for what, value in wanted.items() if value is None)
            raise InputError(f"The run does not know the scale of its training patches. Give their {missing}.")
        return self.px, self.mpp


@dataclass(frozen=True)
class AuditedData:
    """A patch dataset with its pixels and the result of its audit.

    For cross-validation, every patch is of the split `test` and has a `fold`, and `folds` holds the same patches once
    for each fold: with that fold as the test split. There, `fold` is its name.
    """

    patches: PatchSet
    pixels: Pixels
    audit: Audit
    folds: dict[str, "AuditedData"] = field(default_factory=dict)
    fold: str | None = None

    @cached_property
    def fingerprint(self) -> str:
        """A hash that changes with any pixel, name, label, split or group, but not with where the data is stored."""
        rows = self.patches.rows.assign(digest=self.pixels.digests)
        columns = [rows[name].tolist() for name in ("id", "label", "split", "group", "digest") if name in rows]
        digest = hashlib.sha256(repr(self.patches.classes).encode())
        for row in zip(*columns, *[rows["fold"].tolist()] if self.folds else [], strict=True):
            digest.update(repr(row).encode())
        return digest.hexdigest()

    @property
    def native_px(self) -> int:
        """The side of a square as large as the commonest training patch."""
        rows = self.patches.indices("test" if self.folds else "train")
        sizes = self.pixels.sizes[rows] if len(rows) else self.pixels.sizes  # the suspects of unsplit data
        areas, counts = np.unique(sizes.prod(axis=1), return_counts=True)
        return round(np.sqrt(areas[counts.argmax()]))

    def scale(self, config: ClassifierConfig) -> PatchScale:
        of_task = get_task(self.patches.task).mpp if self.patches.task else None
        return PatchScale(self.native_px, config.mpp or of_task)

    def train_rows(self, config: ClassifierConfig) -> NDArray[np.intp]:
        """Return the rows to train on: `label_fraction` of each class, and at least one patch of each.

        With the same seed, a smaller fraction is a subset of a larger one.
        """
        rows = self.patches.indices("train")
        if config.label_fraction == 1:
            return rows
        shuffled = np.random.default_rng(config.seed).permutation(rows)
        labels = self.patches.label_indices()[shuffled]
        by_class = [shuffled[labels == label] for label in np.unique(labels)]
        return np.sort(np.concatenate([of[: max(1, round(config.label_fraction * len(of)))] for of in by_class]))


def training_data(config: ClassifierConfig) -> AuditedData:
    """Load and audit the data to train on. Leakage is refused unless it is allowed or in a built-in task."""
    patches = load_patches(
        config.data,
        group_pattern=config.group_pattern,
        group_column=config.group_column,
        paper_split=config.paper_split,
        columns=config.columns,
    ).with_positive(config.positive)
    if config.folds is not None:
        return _in_folds(patches, read_pixels(patches, config), config.folds, allow_leakage=config.allow_leakage)
    if patches.splits == [UNSPLIT]:
        raise InputError(
            f"{config.data} is not split into train, val and test. Cross-validate with --folds 5, or split it first: "
            f"histobench data split {config.data} --out split.csv [--group-pattern REGEX]"
        )
    _require_two_classes(patches)
    pixels = read_pixels(patches, config)
    patches = with_validation(patches, pixels.contents)
    audit = audit_patches(patches, pixels)
    if audit.leakage and not (config.allow_leakage or patches.task):
        advice = "Split by patient with `histobench data split`, or pass --allow-leakage to run anyway."
        raise CheckFailed("\n".join([*audit.leakage, *patches.notes, advice]))
    return AuditedData(patches, pixels, audit)


def read_pixels(patches: PatchSet, config: ClassifierConfig) -> Pixels:
    pixels = scan(patches.rows["path"].tolist(), keep_pixels=config.cache)
    pixels.refuse_unreadable()
    return pixels


def _require_two_classes(patches: PatchSet) -> None:
    trained = patches.rows["label"].iloc[patches.indices("train")].unique()
    if len(trained) < 2:
        raise InputError(f"Training takes two classes or more, and the train split has {listing(trained) or 'none'}.")


def _in_folds(patches: PatchSet, pixels: Pixels, folds: int | str, *, allow_leakage: bool) -> AuditedData:
    """Divide the patches into folds, and draw validation inside the training folds of each. No seed changes either."""
    drawn = patch_folds(patches, pixels.contents, folds, allow_leakage=allow_leakage)
    used = np.flatnonzero((drawn.of_row != "") & ~patches.rows["id"].where(drawn.of_row != "").duplicated())
    notes = [*patches.notes, *drawn.notes]
    if len(pooled := patches.rows["split"].iloc[used].unique()) > 1 and folds != "split":
        notes.append(
            f"The folds are of the splits {listing(pooled)} together. To keep a test split out of them, see "
            "`histobench data split --folds K --keep-test`."
        )
    if isinstance(folds, int) and "fold" in patches.rows:
        notes.append(f"--folds {folds} draws new folds. The data's own are used with --folds fold.")
    rows = patches.rows.assign(split=UNSPLIT, fold=drawn.of_row).iloc[used].reset_index(drop=True)
    patches, pixels = replace(patches, rows=rows, notes=(), as_in_paper=False), pixels.take(used)
    parts = {name: _without_fold(patches, pixels, name) for name in in_natural_order(rows["fold"])}
    audit = audit_patches(replace(patches, notes=tuple(notes)), pixels)
    leakage = [f"Fold {name}: {leak}" for name, part in parts.items() for leak in part.audit.leakage]
    audit = replace(audit, splits={"test": audit.splits[UNSPLIT]}, leakage=leakage)
    return AuditedData(replace(patches, rows=rows.assign(split="test")), pixels, audit, parts)


def _without_fold(patches: PatchSet, pixels: Pixels, name: str) -> AuditedData:
    splits = np.where(patches.rows["fold"] == name, "test", "train").astype(object)
    patches = replace(patches, rows=patches.rows.assign(split=splits).drop(columns="fold"))
    try:
        _require_two_classes(patches)
        patches = with_validation(patches, pixels.contents)
    except InputError as error:
        raise InputError(f"Without fold {name}, too little is left to train on. {error}") from error
    return AuditedData(patches, pixels, audit_patches(patches, pixels), fold=name)
