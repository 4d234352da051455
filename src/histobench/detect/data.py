"""Get images and labels ready for a detector, and check them. Imports no PyTorch."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from histobench.cohort.leakage import in_several_splits
from histobench.cohort.splits import linked_units, share_out
from histobench.detect.config import DetectorConfig
from histobench.errors import CheckFailed, InputError, counted, listing
from histobench.files.digests import image_digest
from histobench.labels.classes import choose_class, of_class
from histobench.labels.image_table import labelled_images
from histobench.labels.model import HARD_NEGATIVE, UNCLASSIFIED, LabelSet, outside_images
from histobench.labels.reading import Source

HELD_OUT_SHARE = 0.2


@dataclass(frozen=True)
class DetectionData:
    """A detector's images and labels.

    `labels` has the cells to find as `label`, and cells of any other class as hard negatives.
    """

    labels: LabelSet
    label: str
    fingerprint: str

    def split(self, *names: str) -> LabelSet:
        images = self.labels.images
        return replace(self.labels.on_images(images.index[images["split"].isin(names)]), notes=())

    def cells(self, *names: str) -> LabelSet:
        labels = self.split(*names)
        return labels.select(labels.points["label"] == self.label)


def share_out_cases(labels: LabelSet, label: str, shares: list[float], seed: int = 0) -> pd.Series:
    """Divide the cases into parts, and return each image's part as an index into `shares`.

    Each part gets its share of the cells and of the images.
    """
    images = labels.images
    cells = np.bincount(labels.image_index[labels.points["label"] == label], minlength=len(images))
    amounts = np.column_stack([cells, np.ones(len(images))])
    return pd.Series(share_out(units_of(images), amounts, shares, seed), index=images.index)


def units_of(images: pd.DataFrame) -> NDArray[np.intp]:
    """Number the groups of images that a split must keep together: cases, joined where they hold the same file."""
    return linked_units(images["case"], images["digest"])


def with_validation(labels: LabelSet, label: str) -> LabelSet:
    """Return the labels with a val split, held out from the training cases if the table has none."""
    images = labels.images
    if "val" in set(images["split"]):
        return labels
    train = labels.on_images(images.index[images["split"] == "train"])
    if train.images.empty or units_of(train.images).max() < 1:
        raise InputError("The threshold is chosen on held-out cases, so training takes at least two cases.")
    parts = share_out_cases(train, label, [1 - HELD_OUT_SHARE, HELD_OUT_SHARE])
    held_out = images.index.isin(parts.index[parts == 1])
    note = (
        f"There is no val split, so these cases are held out for it: {listing(images['case'][held_out].unique(), 20)}."
    )
    return replace(labels, images=images.assign(split=images["split"].mask(held_out, "val"))).noting(note)


def _inside(labels: LabelSet, drop: bool) -> LabelSet:
    outside = outside_images(labels)
    if not outside.any():
        return labels
    shown = (f"({p.x:g}, {p.y:g}) on {p.image}" for p in labels.points[outside].itertuples())
    problem = f"{labels.name} has {counted(int(outside.sum()), 'label')} outside the image: {listing(shown, 10)}."
    if not drop:
        raise InputError(f"{problem} Check for swapped x and y or another resolution, or use --set drop_outside=true.")
    return labels.select(~outside).noting(f"{problem} They are left out.")


def checked_labels(config: DetectorConfig, source: Source) -> tuple[LabelSet, str]:
    """Read and check the labels of the table's images, and return them with the class to find.

    Cells of any other class become hard negatives.
    """
    labels = _inside(labelled_images(Path(config.data), source, config.mpp, config.columns), config.drop_outside)
    images = labels.images.assign(digest=labels.images["file"].map(image_digest))
    if len(copies := images.index[in_several_splits(images["digest"], images["split"])]):
        raise CheckFailed(f"These identical images are in more than one split: {listing(copies, 10)}. Split by case.")
    unknown = images.index[images["mpp"].isna()]
    if len(unknown) and (config.model_mpp != "native" or config.distance.unit == "um" or len(unknown) < len(images)):
        raise InputError(f"No mpp is known for {listing(unknown, 3)}. Give the table an mpp column, or pass --mpp.")
    label, notes = choose_class([labels], config.label)
    own = of_class(labels, label)
    label = "cell" if label == UNCLASSIFIED else label
    if label == HARD_NEGATIVE:
        raise InputError(
            f"Hard negatives are what a detector must not find. Choose from the other classes of {labels.name}."
        )
    points = labels.points.assign(label=np.where(own, label, HARD_NEGATIVE), score=np.nan)
    points = points[own | (labels.points["label"] != UNCLASSIFIED)].sort_values(["image", "y", "x"], ignore_index=True)
    return replace(labels, images=images, points=points, votes=labels.votes[:0]).noting(*notes), label


def detection_data(config: DetectorConfig, source: Source | None = None) -> DetectionData:
    """Read and check a detector's training data. `source` replaces the labels that `config` names."""
    labels, label = checked_labels(config, config.labels if source is None else source)
    labels = with_validation(labels, label)
    facts = labels.images[["case", "split", "mpp", "digest"]].to_csv() + labels.points.to_csv(index=False)
    data = DetectionData(labels, label, hashlib.sha256(facts.encode()).hexdigest())
    for split in ("train", "val"):
        if data.cells(split).points.empty:
            cases = listing(data.split(split).images["case"].unique()) or "none"
            raise InputError(f"The {split} cases ({cases}) have no {label} in {labels.name}. Split them another way.")
    return data
