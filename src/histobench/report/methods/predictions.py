"""The methods of a folder that `predict` or `detect predict` wrote."""

from pathlib import Path
from typing import Any

from histobench.errors import counted
from histobench.files.documents import read_json
from histobench.report.answers import quoted
from histobench.report.methods.records import every, span
from histobench.report.slides import ABOUT


def _views(n: int | None) -> str:
    return f"Outputs were averaged over up to {n} orientations." if n and n > 1 else ""


def _classified(model: str, result: dict[str, Any], settings: dict[str, Any], facts: dict[str, Any]) -> list[str]:
    slides, patches = result["slides"].values(), result.get("patches")
    inputs = [counted(len(slides), "slide")] * bool(slides) + (
        [counted(patches["patches"], "patch")] if patches else []
    )
    sides, tissue = [slide["patch_side_px"] for slide in slides], f"at least {settings['min_tissue']:.0%} tissue"
    cut = f"Slides were cut into patches of {span(sides)} px at full resolution, with {tissue}." if sides else ""
    return [
        f"{model} was applied to {every(inputs) or 'no image'}.",
        f"Its classes were {every(map(quoted, result['classes']))}.",
        cut,
        f"The network's input was {settings['preprocessing']['size_px']} px wide.",
        _views(settings["preprocessing"]["views"]),
        f"Calls were {facts.get('Calls')}." * ("Calls" in facts),
    ]


def _detected(model: str, result: dict[str, Any], settings: dict[str, Any], facts: dict[str, Any]) -> list[str]:
    counted_cells = facts.get("Counted", f"those with a score above {result['threshold']:g}").replace("\n", "; ")
    areas = [spot["area_mm2"] for spot in result.get("hot_spots", {}).values() if spot]
    return [
        f"{model} was applied to {counted(len(result['counts']), 'image')}.",
        f"The detections that counted were: {counted_cells}.",
        _views(settings.get("test_views")),
        f"A hot spot was the square of {span(areas)} mm² with the most detections." if areas else "",
    ]


def of_predictions(folder: Path) -> list[str]:
    """Describe the latest command's images. The folder does not record how the model was trained."""
    result, settings = read_json(folder / "result.json"), read_json(folder / "batch.json")["settings"]
    about = read_json(folder / ABOUT) if (folder / ABOUT).exists() else {}
    describe, kind = (_classified, "classifier") if "classes" in result else (_detected, "detector")
    facts = about.get("facts", {})
    return [
        *describe(about.get("model", f"A trained {kind}"), result, settings, facts),
        "Only the parts within the given outlines were used." * bool(facts.get("Outlines")),
        f"Left out, because they failed: {counted(len(result['failed']), 'image')}." * bool(result["failed"]),
        "The model was trained on synthetic data." * bool(about.get("trained_on_synthetic")),
        "Its training is described in the methods of its own run.",
    ]
