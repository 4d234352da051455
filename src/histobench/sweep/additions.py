"""What a sweep's file adds to a dataset: `external` test sets, and `predictions` that were made elsewhere."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from histobench.datasets.tasks import tasks
from histobench.errors import InputError, listing, suggestion
from histobench.files.conventions import distinct_names
from histobench.training.recipes import by_setting_name, with_full_paths

ADDITIONS = ("external", "predictions")


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def _as_text(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("YAML reads yes, no, true and false as no text, so put the name in quotes")
    return str(value) if isinstance(value, Path) else value


Text = Annotated[str, BeforeValidator(_as_text)]
Files = Annotated[list[Text], BeforeValidator(_as_list), Field(min_length=1)]


class _Addition(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    name: Text = ""
    split: Text | None = None
    columns: dict[str, Text] = Field(default_factory=dict)

    @classmethod
    def checked(cls, written: Any, under: str, main_key: str) -> Self:
        values = (
            by_setting_name({str(k): v for k, v in written.items()})
            if isinstance(written, Mapping)
            else {main_key: written}
        )
        if unknown := [key for key in values if key not in cls.model_fields]:
            keys = cls.model_fields
            raise InputError(
                f"An entry of {under} has no {unknown[0]}.{suggestion(unknown[0], keys)} It takes: {listing(keys, 10)}."
            )
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            fault = error.errors()[0]
            why = "it is missing" if fault["type"] == "missing" else fault["msg"].removeprefix("Value error, ")
            raise InputError(
                f"{fault['loc'][0]} cannot be used in this entry of {under}: {written}. Reason: {why}."
            ) from error


class ExternalSet(_Addition):
    """Patches from elsewhere, on which every model is tested.

    `classes` gives each of their classes the model's name for it, or None to leave its patches out.
    """

    data: Text
    classes: dict[Text, Text | None] = Field(default_factory=dict)
    group_pattern: Text | None = None
    group_column: Text | None = None


class PredictionFiles(_Addition):
    """One model's predictions: a `file` for each seed, and as many for each external set, by its name."""

    file: Files
    external: dict[Text, Files] = Field(default_factory=dict)
    classes: dict[Text, Text] = Field(default_factory=dict)
    positive: Text | None = None


Addition = TypeVar("Addition", ExternalSet, PredictionFiles)


def full_data_path(data: str, folder: Path) -> str:
    """Make a path absolute. A built-in task's name stays a name, even where it is also its folder's path."""
    located = with_full_paths({"data": data}, folder, ("data",))["data"]
    return data if data in tasks() and Path(located).resolve() == tasks()[data].folder else located


def external_sets(written: Any, folder: Path) -> tuple[ExternalSet, ...]:
    """Check the entries of `external`. Their paths are looked for in `folder` first."""
    sets = [ExternalSet.checked(entry, "external", "data") for entry in _as_list(written)]
    sets = [one.model_copy(update={"data": full_data_path(one.data, folder)}) for one in sets]
    return _named(sets, [one.data for one in sets], "external set")


def prediction_files(written: Any, folder: Path, external: Iterable[ExternalSet]) -> tuple[PredictionFiles, ...]:
    """Check the entries of `predictions`, for a dataset that has these external sets."""

    def located(files: list[str]) -> list[str]:
        return [with_full_paths({"data": file}, folder, ("data",))["data"] for file in files]

    models, known = [], [one.name for one in external]
    for entry in _as_list(written):
        model = PredictionFiles.checked(entry, "predictions", "file")
        for name, files in model.external.items():
            if name not in known:
                raise InputError(
                    f"{model.file[0]}: there is no external set {name}. There are: {listing(known) or 'none'}."
                )
            if len(files) != len(model.file):
                raise InputError(f"{model.file[0]}: {name} needs a file for each seed, {len(model.file)} in all.")
        outside = {name: located(files) for name, files in model.external.items()}
        models.append(model.model_copy(update={"file": located(model.file), "external": outside}))
    return _named(models, [model.file[0] for model in models], "entry of predictions")


def _named(entries: list[Addition], paths: list[str], what: str) -> tuple[Addition, ...]:
    names = [entry.name or automatic for entry, automatic in zip(entries, distinct_names(paths), strict=True)]
    folded = [name.casefold() for name in names]
    if twice := sorted({name for name in names if folded.count(name.casefold()) > 1}):
        raise InputError(f"More than one {what} is called {listing(twice)}. Give each its own name.")
    return tuple(entry.model_copy(update={"name": name}) for entry, name in zip(entries, names, strict=True))
