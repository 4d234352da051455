"""The index of a folder of predictions, and the sentences that it shares with each slide's page."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image

from histobench.errors import counted
from histobench.files.atomic import writing
from histobench.files.documents import write_json
from histobench.files.tables import write_table
from histobench.images.tissue import Tissue
from histobench.inference.batch import Batch
from histobench.notes import Alert, by_weight
from histobench.report.answers import Answer, is_synthetic, joined, quoted
from histobench.report.page import MAX_ROWS, PICTURE_BYTES, data_uri, source, write_page
from histobench.report.scripts import bundled
from histobench.runs.folder import RunFolder

ABOUT = "about.json"
UNCHECKED = "These are a model's results, which no one has checked."
_THUMBNAIL_PX = 160
_FILE_NAMES = {"csv": "CSV", "geojson": "GeoJSON", "map": "PNG", "heatmap": "PNG"}
_HEADINGS = {
    "mpp": "µm/px",
    "tissue_mm2": "Tissue, mm²",
    "hot_spot_count": "In the hot spot",
    "hot_spot_area_mm2": "Hot spot, mm²",
    "hot_spot_density_per_mm2": "Per mm² there",
    "hot_spot_tissue_share": "Tissue there",
}
_OF_A_CLASS = {"share_": "Share of", "call_share_": "At the operating point,", "cells_": "Cells of"}


@dataclass(frozen=True)
class About:
    """What each page of a folder of predictions says of the model and of the options.

    Attributes:
        model: The start of a sentence, such as "The detector “mitosis”".
        classes: All that it tells apart.
        facts: Each setting and filter, under a short heading.
        notes: Those that hold for every image.
        trained_on_synthetic: Whether the model has seen only generated data.
    """

    model: str
    classes: Sequence[str]
    facts: Mapping[str, object]
    notes: Sequence[str] = ()
    trained_on_synthetic: bool = False

    @classmethod
    def of_run(cls, run: Path, classes: Sequence[str], facts: Mapping[str, object], notes: Sequence[str]) -> "About":
        folder = RunFolder(run)
        kind = folder.record()["kind"]
        synthetic = bool((folder.audit() if folder.audit_file.exists() else folder.record()).get("synthetic"))
        return cls(f"The {kind} {quoted(run.resolve().name)}", classes, facts, notes, synthetic)

    def answer(self, did: str, finding: str, notes: Sequence[str], images: Iterable[Path], limit: str) -> Answer:
        """The opening of a page on these images. `did` is the rest of the sentence that `model` begins."""
        generated = is_synthetic(images)
        only_the_model = self.trained_on_synthetic and not generated
        every = [*[Alert("The model was trained on synthetic data.")] * only_the_model, *notes, *self.notes]
        return Answer(f"{self.model} {did}", finding, every, generated or only_the_model, limit)


def share_text(count: int, total: int) -> str:
    """Give a share in percent, which is 0% or 100% only if it is exactly that."""
    text = f"{count / (total or 1):.0%}"
    return {"0%": "under 1%", "100%": "over 99%"}.get(text, text) if 0 < count < total else text


def hot_spot_sentence(count: int, area_mm2: float) -> str:
    return f"{count:,} in {area_mm2:g} mm²"


def calls_sentence(counts: Mapping[str, int]) -> str:
    """Say how many patches were called the second of two classes or, of more, the commonest."""
    if not (total := sum(counts.values())):
        return "There was nothing to classify."
    names = list(counts)[1:] if len(counts) == 2 else _highest(counts)
    share = f"{counts[names[0]]:,} of them ({share_text(counts[names[0]], total)})"
    if len(counts) == 2:
        return f"It calls {share} {quoted(names[0])}."
    return f"Most often it calls them {joined(map(quoted, names))}: {'each ' * (len(names) > 1)}{share}."


def _highest(values: Mapping[str, float]) -> list[str]:
    most = max(values.values())
    return [name for name, value in values.items() if value == most]


def _cells_answer(results: Mapping[str, dict[str, Any]]) -> tuple[str, str]:
    """What a detector did, and what it found, from each image's result."""
    finding = f"It found {counted(sum(result['count'] for result in results.values()), 'cell')}."
    spots = {name: result["hot_spot"] for name, result in results.items() if result["hot_spot"]}
    if spots and max(spot["count"] for spot in spots.values()):
        names = _highest({name: spot["count"] for name, spot in spots.items()})
        most = hot_spot_sentence(spots[names[0]]["count"], spots[names[0]]["area_mm2"])
        finding += f" The fullest hot spot has {most}, on {joined(map(quoted, names))}."
    return f"looked at {counted(len(results), 'image')}.", finding


def _calls_answer(slides: Mapping[str, dict[str, Any]], patches: dict[str, Any] | None) -> tuple[str, str]:
    """What a classifier did, and what it found, from each slide's result and that of the patch files."""
    calls = {name: result.get("calls", result["counts"]) for name, result in slides.items()}
    every = [*calls.values(), *([patches.get("calls", patches["counts"])] if patches else [])]
    counts = {name: sum(part[name] for part in every) for name in (every[0] if every else ())}
    sources = [counted(len(slides), "slide")] * bool(slides)
    sources += [counted(patches["patches"], "file")] if patches else []
    finding = calls_sentence(counts)
    if len(counts) == 2 and len(slides) > 1:
        positive = list(counts)[1]
        shares = {name: part[positive] / (sum(part.values()) or 1) for name, part in calls.items()}
        if shares[(names := _highest(shares))[0]]:
            most = share_text(calls[names[0]][positive], sum(calls[names[0]].values()))
            finding += f" The share is highest on {joined(map(quoted, names))}, at {most}."
    return f"was given {counted(sum(counts.values()), 'patch')}, from {joined(sources)}.", finding


def _cells_row(name: str, result: dict[str, Any]) -> dict[str, Any]:
    row, spot = {"image": name, "mpp": result["facts"]["mpp"], "cells": result["count"]}, result["hot_spot"]
    if spot:
        row |= {f"hot_spot_{key}": spot[key] for key in ("count", "area_mm2", "density_per_mm2", "tissue_share")}
        row |= {"tissue_mm2": spot["slide_tissue_mm2"], "enough_tissue": "yes" if spot["enough_tissue"] else "no"}
    return row | {f"cells_{label}": count for label, count in result.get("per_class", {}).items()}


def _calls_row(name: str, result: dict[str, Any]) -> dict[str, Any]:
    row, total = {"image": name} | {key: result[key] for key in ("mpp", "tissue_mm2", "patches")}, result["patches"]
    for start, key in (("share_", "counts"), ("call_share_", "calls")):
        row |= {start + label: count / total if total else None for label, count in result.get(key, {}).items()}
    return row


def write_thumbnail(path: Path, tissue: Tissue) -> None:
    """Write a slide's picture for the index."""
    picture = Image.fromarray(tissue.thumbnail)
    picture.thumbnail((_THUMBNAIL_PX, _THUMBNAIL_PX))
    with writing(path) as file:
        picture.save(file, format="JPEG", quality=70)


def _heading(key: str) -> str:
    for start, words in _OF_A_CLASS.items():
        if key.startswith(start):
            return f"{words} {key.removeprefix(start)}"
    return _HEADINGS.get(key, key.replace("_", " ").capitalize())


def _cell(key: str, value: object) -> tuple[str, object]:
    """What a cell shows, and what it is sorted by."""
    if value is None or value != value:
        return "", ""
    if not isinstance(value, int | float):
        return str(value), value
    if key.startswith(("share_", "call_share_")) or key == "hot_spot_tissue_share":
        return f"{value:.1%}", value
    return f"{value:,.3f}".rstrip("0").rstrip("."), value


def write_index(
    batch: Batch,
    about: About,
    notes: Sequence[str],
    *,
    patches: dict[str, Any] | None = None,
    output: str | None = None,
) -> Path:
    """Write `summary.csv` and `report.html`, and return the page's path.

    Args:
        batch: The folder, with its results.
        about: The model and the options.
        notes: The command's.
        patches: The result for a classifier's patch files.
        output: The name of a detector's file or folder with all the cells.
    """
    summary = [(_cells_row if output else _calls_row)(*item) for item in batch.results.items()]
    did, finding = _cells_answer(batch.results) if output else _calls_answer(batch.results, patches)
    write_json(batch.path / ABOUT, asdict(about) | {"alerts": [note for note in notes if isinstance(note, Alert)]})
    if summary:
        write_table(batch.path / "summary.csv", pd.DataFrame(summary, dtype=object))
    keys = list(dict.fromkeys(key for row in summary for key in row if key != "image"))
    rows, room = [], PICTURE_BYTES
    for row in summary[:MAX_ROWS]:
        files, picture = batch.results[row["image"]]["files"], None
        if "thumbnail" in files and room > 0:
            picture = data_uri("image/jpeg", (batch.path / files["thumbnail"]).read_bytes())
            room -= len(picture)
        rows.append(
            {
                "name": row["image"],
                "page": files.get("page", files.get("hot_spot")),
                "picture": picture,
                "cells": [_cell(key, row.get(key)) for key in keys],
                "files": {text: files[kind] for kind, text in _FILE_NAMES.items() if kind in files},
            }
        )
    failed = [Alert(f"{counted(len(batch.failed), 'image')} could not be used. See below.")] * bool(batch.failed)
    images = [Path(origin.place) for origin in batch.origins.values()]
    write_page(
        page := batch.path / "report.html",
        "slides.html",
        title=batch.path.resolve().name,
        kind="Predictions",
        answer=about.answer(did, finding, [*failed, *by_weight(notes)[:MAX_ROWS]], images, UNCHECKED),
        facts=about.facts,
        scripts=[bundled("sorting.js")],
        styles=[source("static/slide.css")],
        failed=list(batch.failed.items()),
        header=[(_heading(key), any(isinstance(row.get(key), str) for row in summary)) for key in keys],
        rows=rows,
        total=len(summary),
        tables=["summary.csv"] * bool(summary) + ["patches.csv"] * bool(patches) + ([output] if output else []),
    )
    return page
