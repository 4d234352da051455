"""Recipes: YAML files of settings, built in or the user's own. Imports no PyTorch."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

from histobench.errors import InputError, listing, suggestion
from histobench.files.documents import parse_yaml, read_yaml
from histobench.training.config import setting_name


def by_setting_name(values: Mapping[str, Any]) -> dict[str, Any]:
    named = {setting_name(key): value for key, value in values.items()}
    if len(named) < len(values):
        twice = [key for key in values if sum(setting_name(key) == setting_name(other) for other in values) > 1]
        raise InputError(f"One setting is given twice: {listing(twice)}.")
    return named


@dataclass(frozen=True)
class Recipes:
    """The built-in recipes of one kind of model."""

    folder: str
    names: tuple[str, ...]

    def text(self, name: str) -> str:
        """As a YAML file to copy."""
        if name not in self.names:
            hint = suggestion(name, self.names)
            raise InputError(f"There is no recipe {name}.{hint} Built in: {listing(self.names)}.")
        return (files("histobench") / "recipes" / self.folder / f"{name}.yaml").read_text(encoding="utf-8")

    def values(self, recipe: str | Path) -> dict[str, Any]:
        """A built-in recipe, or a file laid over the built-in one that its `recipe` key names (default: fast)."""
        own: dict[str, Any] = {"recipe": str(recipe)}
        if str(recipe) not in self.names and (Path(recipe).suffix or Path(recipe).is_file()):
            own = {"recipe": "fast"} | by_setting_name(read_yaml(Path(recipe)))
        base = own["recipe"] = str(own["recipe"]).lower()
        return parse_yaml(self.text(base), source=base) | own
