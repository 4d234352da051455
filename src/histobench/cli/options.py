"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from histobench.errors import InputError
from histobench.progress import log

Data = Annotated[str, typer.Argument(metavar="DATA", help="A task name, a folder of patches or a patch table.")]
GroupPattern = Annotated[
    str | None,
    typer.Option(metavar="REGEX", help="Finds the patient or slide in a path: its first (group), or the match."),
]
GroupColumn = Annotated[str | None, typer.Option(help="The table's column that names the patient or slide.")]
Columns = Annotated[
    list[str] | None,
    typer.Option("--column", metavar="ROLE=NAME", help="A table's column for a role, as in label=class. Repeatable."),
]
Positive = Annotated[str | None, typer.Option(help="The positive one of two classes. Default: the second.")]
Wandb = Annotated[bool, typer.Option("--wandb", help="Log to Weights & Biases.")]
AllowLeakage = Annotated[bool, typer.Option("--allow-leakage", help="Run despite leakage; it stays in the report.")]
SetValues = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Any setting of the recipe. Repeatable."),
]
Seed = Annotated[int | None, typer.Option(help="Of every random draw in training. Default: the recipe's, 42.")]
_NO_EFFECT = "Has no effect: intervals draw nothing at random. It is accepted so that older scripts run."
Resamples = Annotated[int | None, typer.Option(min=100, max=1_000_000, help=_NO_EFFECT)]
BootstrapSeed = Annotated[int | None, typer.Option(min=0, help=_NO_EFFECT)]
Folds = Annotated[
    str | None,
    typer.Option(metavar="K|COLUMN", help="Cross-validate on K folds of patients, or on a column's values."),
]
By = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="Also give the figures for each site, scanner or other value.")
]
OperatingPoint = Annotated[
    str | None,
    typer.Option(
        metavar="RULE", help="Choose the threshold on validation for balanced_accuracy, f1 or, say, sensitivity=0.95."
    ),
]
Epochs = Annotated[int | None, typer.Option(help="Default: the recipe's.")]
Device = Annotated[str | None, typer.Option(help="auto, cpu, mps, cuda or cuda:N.")]
Engine = Annotated[str, typer.Option(help="torch, onnx, or auto: ONNX Runtime on a CPU, if it is installed.")]
Mpp = Annotated[float | None, typer.Option(help="Micrometres per pixel, for every image.")]
ImagesOrSlides = Annotated[
    list[Path], typer.Argument(metavar="IMAGE_OR_SLIDE...", help="Files, folders, or an image table.")
]
TableSplit = Annotated[str | None, typer.Option(help="Only this split of the image table.")]
TestViews = Annotated[int | None, typer.Option(help="1, 2, 4 or 8 flips and turns. Default: the run's own.")]
MovedModel = Annotated[str | None, typer.Option(help="Where the code or folder of your own model is.")]
MovedWeights = Annotated[str | None, typer.Option(help="Where a probe's weights file is, if it has moved.")]
Devices = Annotated[
    list[str] | None, typer.Option(metavar="DEVICE,...", help="A run at a time on each. Default: every GPU.")
]
Ray = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on the Ray cluster at HOST:PORT, or auto.")]

_NOT_SETTINGS = ("data", "images", "labels", "out", "recipe", "spec", "shard", "only", "ray", "devices", "folds")
_TEXT_SETTINGS = ("label", "model", "weights", "positive", "group_pattern", "group_column", "wandb_project")


def settings_from(assignments: list[str] | None, allowed: tuple[str, ...] = (), **flags: Any) -> dict[str, Any]:
    """Return the settings from `--set KEY=VALUE` and from the flags that were given.

    Values are read as YAML, except for settings that are always text.
    """
    from histobench.files.documents import parse_yaml
    from histobench.training.config import setting_name

    settings = {key: value for key, value in flags.items() if value is not None and value is not False}
    for assignment in assignments or []:
        written, equals, text = assignment.partition("=")
        key = setting_name(written)
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, such as lr=1e-3, not {assignment}.")
        if key in _NOT_SETTINGS and key not in allowed:
            raise InputError(f"{key} cannot be given with --set. It has its own option, or its place in the command.")
        if key in settings:
            raise InputError(f"{key} is set by another option too. Give it once.")
        settings[key] = text if key in _TEXT_SETTINGS else parse_yaml(text, source=f"--set {key}")
    return settings


def names_in(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def words(values: list[str] | None) -> list[str] | None:
    """Split a repeatable option's values at their commas."""
    return [word.strip() for value in values for word in value.split(",")] if values else None


def pairs(option: str, given: list[str] | None) -> list[tuple[str, str]]:
    """Split each NAME=VALUE of a repeatable option."""
    split = [text.partition("=") for text in given or []]
    for name, sign, value in split:
        if not (name.strip() and sign):
            raise InputError(f"{option} takes NAME=VALUE, not {name}{sign}{value}.")
    return [(name.strip(), value.strip()) for name, _, value in split]


def mapping(option: str, given: list[str] | None) -> dict[str, str]:
    """Return a repeatable NAME=VALUE option as a dict. Two different values for one name are refused."""
    found: dict[str, str] = {}
    for name, value in pairs(option, given):
        if found.setdefault(name, value) != value:
            raise InputError(f"{option} gives {name} twice, as {found[name]} and as {value}. Give it once.")
    return found


def without_effect(reason: str, **options: object) -> None:
    """Warn of each of these options that was given."""
    for name, value in options.items():
        if value is not None and value is not False:
            log.warning(f"--{name.replace('_', '-')} has no effect: {reason}.")
