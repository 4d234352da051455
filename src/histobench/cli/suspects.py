"""`histobench labels suspects`, and what other commands print of a correction."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from histobench.cli.label_options import Overwrite
from histobench.cli.options import Device
from histobench.cli.output import AsJson, print_json, print_notes, print_table
from histobench.errors import counted

if TYPE_CHECKING:
    from histobench.runs.correction import Changes, CorrectionEffect

app = Typer()

_SHOWN = 10
_HEADINGS = {
    "path": "Patch",
    "image": "Image",
    "x": "x",
    "y": "y",
    "split": "Split",
    "label_set": "Label set",
    "kind": "Kind",
    "label": "Label",
    "predicted_label": "Predicted",
    "suspicion": "Suspicion",
}


def print_reads(reads: "dict[str, Changes]") -> None:
    if reads:
        rows = [(reason, found.read, found.changed, found.share) for reason, found in reads.items()]
        print_table(["Read as", "Decided", "Changed", "Share [95% interval]"], rows)


def print_correction(effect: "CorrectionEffect", as_json: bool) -> None:
    from histobench.runs.scoring import METRIC_NAMES

    if as_json:
        return print_json(effect)
    print(f"The correction changes {effect.changed:,} of {counted(effect.n, 'label')}.")
    print_reads(effect.reads)
    gaps = [(" minus ".join(effect.models), effect.differences)] if effect.differences else []
    for title, shifts in [*effect.models.items(), *gaps]:
        rows = [(METRIC_NAMES[key], shift.given, shift.corrected, shift.change) for key, shift in shifts.items()]
        print_table(["Metric", "Given labels", "Corrected labels", "Change"], rows, title=title)
    print(*effect.verdict(), sep="\n")
    print_notes(effect.notes)


@app.command()
def suspects(
    run: Annotated[Path, Argument(metavar="RUN", help="A classifier's run, or a detector study.")],
    out: Annotated[Path | None, Option(help="The ranked table. Default: suspects.csv in RUN.")] = None,
    folds: Annotated[int | None, Option(help="How many folds of patients. Default: 5.")] = None,
    seed: Annotated[int | None, Option(help="Another seed gives other folds.")] = None,
    model: Annotated[str | None, Option(help="Another encoder than the run's, or your own model's code.")] = None,
    weights: Annotated[str | None, Option(help="Other weights, which have never seen these labels.")] = None,
    device: Device = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Rank a run's labels by how much models that never saw them disagree."""
    from histobench.classify.suspects import find_suspects
    from histobench.report.page import page_beside

    found = find_suspects(
        run, out=out, folds=folds, seed=seed, model=model, weights=weights, device=device, overwrite=overwrite
    )
    if as_json:
        return print_json(found)
    print(f"{counted(len(found.suspects), 'suspect')} among {counted(found.ranked, 'label')}.\n")
    if found.suspects:
        keys = [key for key in _HEADINGS if key in found.suspects[0]]
        print_table([_HEADINGS[key] for key in keys], [[row[key] for key in keys] for row in found.suspects[:_SHOWN]])
    if found.groups:
        header = [str(found.grouped_by), "Labels", "Suspects", "Mean suspicion"]
        print_table(header, [list(group.values()) for group in found.groups[:_SHOWN]])
    print(f"Wrote {found.out}. `histobench review init` takes it, for a blind read.")
    print(f"Report: {page_beside(found.out)}")
    print_notes(found.notes)
