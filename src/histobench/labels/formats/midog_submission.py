"""What the MIDOG challenge takes as an algorithm's output: a JSON file per image, in millimetres."""

from pathlib import Path

import numpy as np

from histobench.errors import InputError, counted, listing
from histobench.files.documents import write_json
from histobench.labels.classes import mitosis_classes_only
from histobench.labels.formats.options import WriteOptions
from histobench.labels.model import MITOSIS, LabelSet
from histobench.labels.names import output_paths, split_suffix


def write(labels: LabelSet, path: Path, options: WriteOptions) -> list[str]:
    labels, notes = mitosis_classes_only(labels, "midog-submission")
    mpp, scores = labels.images["mpp"], labels.points["score"]
    if mpp.isna().any():
        raise InputError(
            "A MIDOG submission is in millimetres, and no mpp is known for "
            f"{listing(mpp.index[mpp.isna()], 3)}. Pass --mpp, or --images with an mpp column."
        )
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
