"""Recipes: YAML files of settings, built in or the user's own. Imports no PyTorch."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

from histobench.errors import InputError, listing, suggestion
from histobench.files.documents import parse_yaml, read_yaml
from histobench.training.config import Settings, setting_name


def by_setting_name(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values under our spelling of their keys, and refuse a setting that is given twice."""
    named = {setting_name(key): value for key, value in values.items()}
    if len(named) < len(values):
        twice = [key for key in values if sum(setting_name(key) == setting_name(other) for other in values) > 1]
        raise InputError(f"One setting is given twice: {listing(twice)}.")
    return named


def with_full_paths(
    settings: Mapping[str, Any], folder: Path, keys: Iterable[str] = ("model", "weights")
) -> dict[str, Any]:
    """Make the paths among the settings absolute, as worker processes and later commands need them.

    A path is looked for in `folder`, and then in the working directory.
    """
    found = {}
    for key in keys:
        text = str(settings.get(key, ""))
        path, colon, function = text.rpartition(":") if ".py:" in text else (text, "", "")
        is_word = key != "data" and path == Path(path).stem  # a folder called `none` or `fast` is not meant
        places = [base / Path(path).expanduser() for base in (folder, Path.cwd())] if path else []
        # Unlike Path.exists, this is false for a URL that is too long to be a file name.
        if place := next((p for p in places if os.path.exists(p / "config.json" if is_word else p)), None):  # noqa: PTH110
            found[key] = f"{place.parent.resolve() / place.name}{colon}{function}"
    return dict(settings) | found


@dataclass(frozen=True)
class Recipes:
    """The built-in recipes of one kind of model. `gained` are the settings that they did not have in 0.1.0."""

    folder: str
    names: tuple[str, ...]
    gained: tuple[str, ...] = ()

    def text(self, name: str) -> str:
        """Return a built-in recipe's YAML, for the user to copy."""
        if name not in self.names:
            hint = suggestion(name, self.names)
            raise InputError(f"There is no recipe {name}.{hint} Built in: {listing(self.names)}.")
        return (files("histobench") / "recipes" / self.folder / f"{name}.yaml").read_text(encoding="utf-8")

    def values(self, recipe: str | Path, settings: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Return a recipe's values, with `settings` replacing them.

        `recipe` is a built-in name, or a file that changes the built-in recipe named by its `recipe` key (default:
        fast). A file that sets all but the `gained` settings, such as an earlier run's config.yaml, is a whole recipe.
        It takes nothing from the built-in one, and so trains as it always did.
        """
        own: dict[str, Any] = {"recipe": str(recipe)}
        if str(recipe) not in self.names and (Path(recipe).suffix or Path(recipe).is_file()):
            own = {"recipe": "fast"} | with_full_paths(by_setting_name(read_yaml(Path(recipe))), Path(recipe).parent)
        base = own["recipe"] = str(own["recipe"]).lower()
        usual = parse_yaml(self.text(base), source=base)
        is_whole = usual.keys() <= {*own, *self.gained}
        return ({} if is_whole else usual) | own | with_full_paths(by_setting_name(settings or {}), Path())


def built_in(config: Settings) -> dict[str, Any]:
    """Return the values of the built-in recipe that these settings started from."""
    return Recipes({"classifier": "classify", "detector": "detect"}[config.kind], (config.recipe,)).values(
        config.recipe
    )
