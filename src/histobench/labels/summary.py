"""What a label set holds."""

from dataclasses import dataclass

from histobench.cohort.image_table import patients_of
from histobench.labels.arrays import Labels
from histobench.labels.model import NO_IMAGE
from histobench.labels.reading import as_labels
from histobench.results import Result


@dataclass(frozen=True)
class LabelSummary(Result):
    """What a label set holds.

    `counts` has the points of each class, `votes` the votes of each reader, and `cases` the number of known cases.
    """

    format: str | None
    images: int
    images_without_points: int
    cases: int
    counts: dict[str, int]
    votes: dict[str, int]
    score_range: tuple[float, float] | None
    mpp_range: tuple[float, float] | None
    notes: tuple[str, ...]


def summarise_labels(source: Labels) -> LabelSummary:
    """Count a set's images, cases, points of each class, and votes of each reader.

    Args:
        source: A label set, a file or folder that holds one, or a DataFrame of points.

    Example:
        >>> summarise_labels("cells/labels.csv").images
        4
    """
    labels = as_labels(source)
    images = labels.images.drop(NO_IMAGE, errors="ignore")
    scores, mpp = (
        (float(values.min()), float(values.max())) if values.notna().any() else None
        for values in (labels.points["score"], images["mpp"])
    )
    patients = patients_of(images)
    votes = labels.votes["reader"].value_counts()
    return LabelSummary(
        format=labels.format,
        images=len(images),
        images_without_points=int((~images.index.isin(labels.points["image"].unique())).sum()),
        cases=patients.of_row[patients.known].nunique(),
        counts=labels.counts,
        votes={reader: int(votes.get(reader, 0)) for reader in labels.readers},
        score_range=scores,
        mpp_range=mpp,
        notes=(*labels.notes, *patients.notes),
    )
