"""Get images and labels ready for a detector, and check them. Imports no PyTorch."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.spatial import KDTree

from histobench.cohort.leakage import in_several_splits, leaked_patients
from histobench.cohort.splits import linked_units, share_out
from histobench.detect.config import DetectorConfig
from histobench.detect.earlier import seen_by, weights_digest, with_model
from histobench.errors import CheckFailed, InputError, counted, listing
from histobench.files.digests import image_digest
from histobench.images.regions import Region
from histobench.labels.alignment import Distance, positions
from histobench.labels.classes import choose_class, class_among, has_class, of_class
from histobench.labels.counting import regions_on
from histobench.labels.image_table import labelled_images
from histobench.labels.model import HARD_NEGATIVE, UNCLASSIFIED, LabelSet, left_out, outside_images
from histobench.labels.reading import Source
from histobench.notes import Alert
from histobench.stats.hit_rules import optimal
from histobench.stats.matching import near_pairs

HELD_OUT_SHARE = 0.2
ANY_CELL = "cell"
IGNORED = "Ignore*"  # as QuPath calls what is not to be measured
_CROWDED_UM, _CROWDED_SHARE, _CROWD = 12, 0.4, 100


@dataclass(frozen=True)
class DetectionData:
    """A detector's images and labels.

    `labels` has the cells to find under their `classes`, those that are neither found nor background as `IGNORED`, and
    cells of any other class as hard negatives. `regions` are each image's labelled part, unless all is labelled.
    For cross-validation, every image is of the split test and has a `fold`, and `folds` has each fold's own data.
    """

    labels: LabelSet
    classes: tuple[str, ...]
    regions: Mapping[str, Region] = field(default_factory=dict)
    earlier_model: str = ""  # the digest of the weights that training starts from
    learnt: frozenset[str] = frozenset()  # the digests of the images that those were trained on
    folds: Mapping[str, "DetectionData"] = field(default_factory=dict)

    @property
    def label(self) -> str:
        """The class, or with several a word for them all."""
        return self.classes[0] if len(self.classes) == 1 else ANY_CELL

    @cached_property
    def fingerprint(self) -> str:
        images = self.labels.images
        facts = images[["case", "split", "mpp", "digest"]].to_csv() + self.labels.points.to_csv(index=False)
        facts += "".join(self.regions[name].outline.wkb_hex for name in images.index if name in self.regions)
        facts += "".join(name + part.fingerprint for name, part in self.folds.items())
        return hashlib.sha256((facts + self.earlier_model).encode()).hexdigest()

    def split(self, *names: str) -> LabelSet:
        images = self.labels.images
        return replace(self.labels.on_images(images.index[images["split"].isin(names)]), notes=())

    def cells(self, *names: str) -> LabelSet:
        labels = self.split(*names)
        return labels.select(labels.points["label"].isin(self.classes))

    def with_splits(self, splits: pd.Series) -> "DetectionData":
        """Return the data of the images that index `splits`, divided in that way."""
        labels = self.labels.on_images(splits.index)
        return replace(self, labels=replace(labels, images=labels.images.assign(split=splits)))

    def require_cells(self, *splits: str) -> None:
        for split, name in product(splits, self.classes):
            if name not in self.cells(split).counts:
                cases = listing(self.split(split).images["case"].unique()) or "none"
                where = self.labels.name + " within the regions" * bool(self.regions)
                raise InputError(f"The {split} cases ({cases}) have no {name} in {where}. Split them another way.")

    def scorable(self, found: LabelSet, distance: Distance) -> LabelSet:
        """Drop the detections that the labels cannot judge: outside the regions, or at an ignored cell.

        One that hits a labelled cell is kept all the same. Of several that could, the highest score does.
        """
        if not self.regions and IGNORED not in self.labels.counts:
            return found
        labels = replace(self.labels.on_images(found.images.index), images=found.images)
        at, labelled, names = positions(found, distance.unit), positions(labels, distance.unit), labels.points["label"]
        keep = _in_regions(found, self.regions)
        keep[near_pairs(at, labelled[names == IGNORED], distance.value).a] = False
        steps = optimal(labelled[names.isin(self.classes)], at, found.points["score"].to_numpy(), distance.value)
        return found.select(keep | (steps.tp > 0))

    @property
    def is_crowded(self) -> bool:
        """Whether the cells often lie as close together as nuclei do."""
        cells = self.cells("train", "val", "test")
        if cells.points.empty or cells.images["mpp"].isna().any():
            return False
        at = positions(cells, "um")
        return len(at) >= _CROWD and bool((KDTree(at).query(at, [2])[0] < _CROWDED_UM).mean() > _CROWDED_SHARE)


def _in_regions(labels: LabelSet, regions: Mapping[str, Region]) -> NDArray[np.bool_]:
    inside, xy = np.ones(len(labels.points), bool), labels.xy
    for name, rows in labels.points.groupby("image").indices.items() if regions else ():
        inside[rows] = regions[str(name)].holds(xy[rows])
    return inside


def share_out_cases(labels: LabelSet, classes: Sequence[str], shares: list[float], seed: int = 0) -> pd.Series:
    """Divide the cases into parts, and return each image's part as an index into `shares`.

    Each part gets its share of every class's cells, and of the images.
    """
    images = labels.images
    cells = [np.bincount(labels.image_index[labels.points["label"] == name], minlength=len(images)) for name in classes]
    amounts = np.column_stack([*cells, np.ones(len(images))])
    return pd.Series(share_out(units_of(images), amounts, shares, seed), index=images.index)


def units_of(images: pd.DataFrame) -> NDArray[np.intp]:
    """Number the groups of images that a split must keep together: cases, joined where they hold the same file."""
    return linked_units(images["case"], images["digest"])


def with_validation(labels: LabelSet, classes: Sequence[str], learnt: Collection[str] = ()) -> LabelSet:
    """Return the labels with a val split, held out from the training cases if the table has none.

    `learnt` are the digests of images that the model knows already. Their cases are spared, if two others are left.
    """
    images = labels.images
    if "val" in set(images["split"]):
        return labels
    train = labels.on_images(images.index[images["split"] == "train"])
    if train.images.empty or units_of(train.images).max() < 1:
        raise InputError("The threshold is chosen on held-out cases, so training takes at least two cases.")
    known_cases = train.images["case"][train.images["digest"].isin(learnt)]
    new = train.on_images(train.images.index[~train.images["case"].isin(known_cases)])
    train = new if len(new.images) and units_of(new.images).max() else train
    parts = share_out_cases(train, classes, [1 - HELD_OUT_SHARE, HELD_OUT_SHARE])
    held_out = images.index.isin(parts.index[parts == 1])
    note = (
        f"There is no val split, so these cases are held out for it: {listing(images['case'][held_out].unique(), 20)}."
    )
    return replace(labels, images=images.assign(split=images["split"].mask(held_out, "val"))).noting(note)


def _inside(labels: LabelSet, drop: bool, option: str) -> LabelSet:
    outside = outside_images(labels)
    if not outside.any():
        return labels
    shown = (f"({p.x:g}, {p.y:g}) on {p.image}" for p in labels.points[outside].itertuples())
    problem = f"{labels.name} has {counted(int(outside.sum()), 'label')} outside the image: {listing(shown, 10)}."
    if not drop:
        raise InputError(f"{problem} Check for swapped x and y or another resolution, or use {option}.")
    return labels.select(~outside).noting(f"{problem} They are left out.")


def _classes(
    labels: LabelSet, config: DetectorConfig, *, every_class: bool
) -> tuple[tuple[str, ...], pd.Series, list[str]]:
    """Return the classes to find, each point's class as `DetectionData` names it, and notes."""
    given = labels.points["label"]
    ignored = given.isin([class_among(list(labels.counts), name, "--ignore") for name in config.ignore])
    asked = config.several_classes or [name for name in [config.label] if isinstance(name, str)]
    if both := [name for name in asked if has_class(labels.select(ignored), name)]:
        raise InputError(f"The class {both[0]} is given to both --label and --ignore.")
    if config.several_classes:
        classes = config.several_classes
        if len(set(map(str.casefold, classes))) < len(classes):
            raise InputError(f"--label names a class twice: {listing(classes)}.")
        present = [name for name in classes if every_class or has_class(labels, name)] or classes
        spelt = {class_among(list(labels.counts), name, "--label"): name for name in present}
        own, names = given.isin(spelt).to_numpy(), given.replace(spelt)
        notes: list[str] = [
            Alert(f"{labels.name} has no {name}, so each one that is found counts as false.")
            for name in classes
            if name not in present
        ]
        if others := [name for name in given[~own & ~ignored].unique() if name not in (HARD_NEGATIVE, UNCLASSIFIED)]:
            notes.append(f"Of other classes in {labels.name}, and so background: {listing(others)}.")
        notes += left_out((given[~own & ~ignored] == UNCLASSIFIED).sum(), "point", f"of {labels.name} with no class")
    else:
        label, notes = choose_class([labels.select(~ignored)], next(iter(asked), None))
        own = np.zeros(len(given), bool)
        own[~ignored] = of_class(labels.select(~ignored), label)
        classes = (ANY_CELL if label == UNCLASSIFIED else label,)
        names = pd.Series(classes[0], index=given.index)
    if {HARD_NEGATIVE, IGNORED} & set(classes):
        what = "Hard negatives" if HARD_NEGATIVE in classes else f"Cells of the class {IGNORED}"
        raise InputError(f"{what} are what a detector must not find. Choose from the other classes of {labels.name}.")
    if ignored.any():
        notes.append(
            f"Neither background nor scored: {counted(int(ignored.sum()), 'cell')} of {listing(config.ignore)}."
        )
    others_as = np.select([ignored, given == UNCLASSIFIED], [IGNORED, ""], HARD_NEGATIVE)
    return classes, names.where(own, others_as), notes


def _within_regions(
    labels: LabelSet, config: DetectorConfig, classes: Sequence[str]
) -> tuple[LabelSet, dict[str, Region]]:
    """Leave out the images with no outline. A cell outside its image's outlines is ignored."""
    regions, notes = regions_on(labels, Path(str(config.regions)), config.region_classes)
    labels = labels.on_images(regions)
    inside, names = _in_regions(labels, regions), labels.points["label"]
    if outside := int((~inside & names.isin(classes)).sum()):
        notes.append(f"Outside the regions, and so neither learnt from nor scored: {counted(outside, 'cell')}.")
    labels = replace(labels, points=labels.points.assign(label=names.where(inside, IGNORED)))
    return labels.select(inside | (names != HARD_NEGATIVE)).noting(*notes), regions


def leakage_in(images: pd.DataFrame) -> list[str]:
    """Return a sentence on the cases, and one on the identical images, that are in more than one split."""
    cases = leaked_patients(images["case"], images["split"], "case")[0]
    copies = list(images.index[in_several_splits(images["digest"], images["split"])])
    found = {"cases": cases, "identical images": copies}
    return [f"These {what} are in more than one split: {listing(names, 10)}." for what, names in found.items() if names]


def read_data(config: DetectorConfig, source: Source | None = None, *, for_training: bool = True) -> DetectionData:
    """Read and check the table's images and their labels, with the table's own splits.

    `source` replaces the labels that `config` names. Unless they are `for_training`, they may lack some of
    several classes, and the caller checks the splits that it uses.
    """
    given = config.labels if source is None else source
    unchecked = config.allow_leakage or config.folds is not None or not for_training
    labels = labelled_images(Path(config.data), given, config.mpp, config.columns, allow_leakage=unchecked)
    labels = _inside(labels, config.drop_outside, "--set drop_outside=true" if for_training else "--drop-outside")
    images = labels.images.assign(digest=labels.images["file"].map(image_digest))
    if not unchecked and (leaks := leakage_in(images)):
        raise CheckFailed(" ".join([*leaks, "Split by case, or pass --allow-leakage."]))
    unknown = images.index[images["mpp"].isna()]
    if len(unknown) and (config.model_mpp != "native" or config.distance.unit == "um" or len(unknown) < len(images)):
        raise InputError(f"No mpp is known for {listing(unknown, 3)}. Give the table an mpp column, or pass --mpp.")
    classes, names, notes = _classes(labels, config, every_class=for_training)
    points = labels.points.assign(label=names, score=np.nan)[names != ""]
    points = points.sort_values(["image", "y", "x"], ignore_index=True)
    labels = replace(labels, images=images, points=points, votes=labels.votes[:0], other_columns=None).noting(*notes)
    regions: dict[str, Region] = {}
    if config.regions:
        labels, regions = _within_regions(labels, config, classes)
    if not config.start_from:
        return DetectionData(labels, classes, regions)
    seen = seen_by(earlier := with_model(Path(config.start_from)))
    learnt = frozenset(seen["digest"][seen["split"] == "train"])
    return DetectionData(labels, classes, regions, weights_digest(earlier.path), learnt)


def checked_labels(config: DetectorConfig, source: Source) -> tuple[LabelSet, str]:
    """Read and check a study's label set, and return it with the one class to find."""
    beyond: dict[str, object] = {
        "several classes": config.several_classes,
        "ignore": config.ignore,
        "regions": config.regions,
    }
    beyond |= {"start_from": config.start_from, "folds in its recipe": config.folds}
    if given := [name for name, value in beyond.items() if value]:
        raise InputError(f"A study trains anew, for one class, on images labelled throughout. It takes no {given[0]}.")
    data = read_data(config, source)
    return data.labels, data.label


def ready_to_train(data: DetectionData) -> DetectionData:
    """Hold out validation cases if there are none, and check that there is something to learn and to validate."""
    split = with_validation(data.labels, data.classes, data.learnt)
    leaks = (Alert(f"Leakage: {leak}") for leak in leakage_in(split.images))
    data = replace(data, labels=split.noting(*leaks))
    data.require_cells("train", "val")
    return data


def detection_data(config: DetectorConfig, source: Source | None = None) -> DetectionData:
    """Read and check a detector's training data. `source` replaces the labels that `config` names."""
    return ready_to_train(read_data(config, source))
