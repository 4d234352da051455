"""The page of `labels suspects`, which is written beside its table."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd
from PIL import Image

from histobench.errors import counted
from histobench.notes import Alert, Caveat, Remark
from histobench.report.answers import Answer, joined, quoted
from histobench.report.charts import histogram_chart
from histobench.report.label_tables import section
from histobench.report.page import Picture, page_beside, picture_uri, write_page

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from histobench.classify.suspects import Suspects

SHOWN = 60
_PICTURE_PX = 256
_NOT_FOR_READERS = "Do not show this page to anyone who is to read these labels again blind."


def patch_picture(suspect: dict[str, Any], pixels: "NDArray", unit: str) -> Picture:
    picture = Image.fromarray(pixels)
    picture.thumbnail((_PICTURE_PX, _PICTURE_PX))
    lines = [f"{suspect['suspect_rank']}. Labelled {suspect['label']}", f"Predicted {suspect['predicted_label']}"]
    tags = {"Label": "label", "Predicted": "predicted_label", "Split": "split", unit.capitalize(): "group"}
    return Picture(
        picture_uri(picture),
        "\n".join([*lines, suspect["path"]]),
        {name: suspect[key] for name, key in tags.items() if key in suspect},
    )


def suspects_answer(found: "Suspects", name: str, *, unit: str, of_study: bool, synthetic: bool) -> Answer:
    n = len(found.suspects)
    if of_study:
        subject = f"The label sets of {quoted(name)} were checked against detectors that never saw the case."
        finding = f"The list for a second look has {counted(n, 'row')}."
    else:
        subject = f"The {counted(found.ranked, 'label')} of {quoted(name)} were checked by models that never saw them."
        finding = f"The models speak against {n:,} of them ({n / found.ranked:.1%})."
    most = sorted((group for group in found.groups if group["suspects"]), key=lambda group: -group["suspects"])[:3]
    if most and len(found.groups) > 1:
        each = joined(f"{quoted(group['name'])} ({group['suspects']:,})" for group in most)
        finding += f" The {unit}{'s with most are' if len(most) > 1 else ' with most is'} {each}."
    notes = [note if isinstance(note, Alert | Remark) else Caveat(note) for note in found.notes]
    return Answer(subject, finding, [*notes, _NOT_FOR_READERS], synthetic)


def write_suspects_page(
    found: "Suspects", name: str, ranked: pd.DataFrame, pictures: Sequence[Picture], *, unit: str, synthetic: bool
) -> None:
    """Write the page.

    Args:
        found: The result.
        name: What to call the data or the study.
        ranked: The table that was written.
        pictures: Those of the first suspects.
        unit: What the rows of `found.groups` are, such as "patient".
        synthetic: Whether the data is.
    """
    of_study = "label_set" in ranked and "suspected" not in ranked
    by = ["label_set", "kind"] if of_study else ["label"]
    counts = ranked.assign(suspected=ranked.get("suspected", True)).groupby(by)["suspected"].agg(["size", "sum"])
    if of_study:
        kinds = section("Each label set", ["Label set", "Kind", "Suspects"], counts["size"].reset_index().to_numpy())
    else:
        rows = [(label, int(n), int(k), f"{k / n:.1%}") for label, n, k in counts.itertuples()]
        kinds = section("Each class", ["Label", "Labels", "Suspects", "Share"], rows)
    header = [unit.capitalize(), "Rows" if of_study else "Labels", "Suspects", "Mean suspicion"]
    caption = "Suspicion is 1 minus the out-of-fold probability of the given label."
    chart = histogram_chart("suspicion", caption, ranked["suspicion"].to_numpy(float), "Suspicion", "Labels")
    write_page(
        page_beside(found.out),
        "suspects.html",
        title=name,
        kind="Suspect labels",
        answer=suspects_answer(found, name, unit=unit, of_study=of_study, synthetic=synthetic),
        chart=chart if len(ranked) else None,
        kinds=kinds,
        groups=section(f"Each {unit}, the most doubtful first", header, ([*group.values()] for group in found.groups)),
        pictures=pictures,
        table=found.out.name,
    )
