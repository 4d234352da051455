"""What the MIDOG challenge takes as an algorithm's output: a JSON file per image, in millimetres."""

from pathlib import Path

import numpy as np
import pandas as pd
import pydantic

from histobench.errors import InputError, counted, listing
from histobench.files.documents import read_json, write_json
from histobench.labels.classes import mitosis_classes_only
from histobench.labels.formats.options import ReadOptions, WriteOptions
from histobench.labels.formats.sources import Number, Record, files_under, relative_name, validated
from histobench.labels.model import MITOSIS, LabelSet
from histobench.labels.names import output_paths, split_suffix


class _Point(Record):
    point: list[Number] = pydantic.Field(min_length=2)
    probability: Number | None = None
    name: str = MITOSIS


class _Submission(Record):
    points: list[_Point]


_SUBMISSION = pydantic.TypeAdapter(_Submission)


def _require_mpp(mpp: pd.Series) -> None:
    if mpp.isna().any():
        raise InputError(
            "A MIDOG submission is in millimetres, and no mpp is known for "
            f"{listing(mpp.index[mpp.isna()].unique(), 3)}. Pass --mpp, or --images with an mpp column."
        )


def read(path: Path, options: ReadOptions) -> LabelSet:
    """The file says nothing of its image, so it is named after it."""
    files = files_under(path, [".json"])
    names = [options.image_name] if options.image_name and len(files) == 1 else [relative_name(f, path) for f in files]
    found = [
        (name, *entry.point[:2], entry.name, entry.probability)
        for name, file in zip(names, files, strict=True)
        for entry in validated(_SUBMISSION, read_json(file), str(file)).points
    ]
    points = pd.DataFrame(found, columns=["image", "x", "y", "label", "score"])
    mpp = options.facts_of(names)["mpp"][points["image"]]
    _require_mpp(mpp)
    points[["x", "y"]] = (points[["x", "y"]].to_numpy(dtype=float) * 1000 / mpp.to_numpy()[:, None]).round(6)
    note = "Read as a MIDOG submission: millimetres became pixels by each image's mpp."
    return LabelSet.build(points, {"image": names}, name=str(path), notes=[note])


def write(labels: LabelSet, path: Path, options: WriteOptions) -> list[str]:
    labels, notes = mitosis_classes_only(labels, "midog-submission")
    mpp, scores = labels.images["mpp"], labels.points["score"]
    _require_mpp(mpp)
    if not options.as_folder and len(mpp) != 1:
        raise InputError(f"A MIDOG submission holds one image, not {len(mpp):,}. Give --out a folder.")
    if not scores.dropna().between(0, 1).all():
        raise InputError(f"A MIDOG submission holds probabilities, and {labels.name} has scores outside 0 to 1.")
    files = output_paths({image: split_suffix(image)[0] for image in mpp.index}, ".json")
    threshold = -np.inf if options.threshold is None else options.threshold
    for image, points in labels.by_image().items():
        entries = []
        for x, y, label, score in points[["x", "y", "label", "score"]].itertuples(index=False):
            probability = float(label == MITOSIS) if np.isnan(score) else score
            name = "mitotic figure" if label == MITOSIS and probability > threshold else "non-mitotic figure"
            position = [x * mpp[image] / 1000, y * mpp[image] / 1000, 0]
            entries.append({"point": position, "probability": probability, "name": name})
        document = {"type": "Multiple points", "points": entries, "version": {"major": 1, "minor": 0}}
        write_json(path / files[image] if options.as_folder else path, document)
    if unscored := int(scores.isna().sum()):
        notes.append(f"With no score, {counted(unscored, 'point')} got the probability 1 (a hard negative: 0).")
    if options.threshold is None and scores.notna().any():
        notes.append("With no --threshold, every mitosis is named a mitotic figure, whatever its score.")
    return notes
