"""Go on with a sweep or a study that an earlier release began, by the recipes as they were then.

Its finished runs keep their folders. Its other runs get the same settings, or a model's seeds would not be alike.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from histobench.errors import InputError, listing
from histobench.progress import log
from histobench.runs.folder import RunFolder
from histobench.training.config import Settings
from histobench.training.identity import as_first_asked
from histobench.training.recipes import Recipes, by_setting_name

Earlier = Mapping[str, Mapping[str, Any]]
"""For a built-in recipe, the settings that it has gained, each with the value that stands for doing without it."""


def recipe_values(
    recipes: Recipes, recipe: str | Path, earlier: Earlier, settings: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Return what `recipes.values` does, without what the built-in recipe has gained. The user's own values stay."""
    values = recipes.values(recipe, settings)
    if not (gained := earlier.get(values["recipe"])):
        return values
    usual, named = recipes.values(values["recipe"]), by_setting_name(settings or {})
    return values | {key: old for key, old in gained.items() if key not in named and values.get(key) == usual[key]}


def recipes_as_begun(
    root: Path, recipes: Recipes, plan: Callable[[Earlier], Sequence[Settings]], but_for: Collection[str] = ()
) -> Earlier:
    """Return what the recipes have gained since `root` began, where the plan without that asks for one of its runs.

    Args:
        root: The folder of the sweep or the study.
        recipes: The built-in recipes of its kind of model.
        plan: Gives the settings of every run that is asked for, by such recipes.
        but_for: The settings that a run gets only later, from the data.
    """

    def key(settings: Mapping[str, Any]) -> str:
        return json.dumps({name: value for name, value in settings.items() if name not in but_for}, sort_keys=True)

    if not (stored := _by_release(root, recipes)):
        return {}
    kinds = {config.recipe: type(config) for config in plan({})}
    earlier: dict[str, dict[str, Any]] = {}
    for (recipe, _), runs in stored.items():
        if recipe not in kinds or recipe in earlier:
            continue
        today = kinds[recipe].checked(recipes.values(recipe))
        then, now = as_first_asked(runs[0], today)[0].identity(), today.identity()
        if gained := {name: value for name, value in then.items() if value != now[name]}:
            defaults = kinds[recipe](recipe=recipe).identity()
            begun = {key(defaults | run.record()["settings"]) for run in runs}
            if any(key(config.identity()) in begun for config in plan({recipe: gained})):
                earlier[recipe] = gained
                log.warning(
                    f"{root} is from an earlier histobench, and goes on without {listing(gained, 10)}, which the "
                    f"recipe {recipe} has gained since. Choose another --out to train with today's."
                )
    return earlier


def _by_release(root: Path, recipes: Recipes) -> dict[tuple[str, str], list[RunFolder]]:
    """Sort the stored runs by their recipe, by which settings there were, and by their values of the gained ones."""
    found = defaultdict(list)
    for file in sorted(root.glob("runs/*/*/run.json")):
        try:
            settings = RunFolder(file.parent).record().get("settings", {})
        except InputError:  # a damaged run, which the report shows as failed
            continue
        release = json.dumps([sorted(settings), [settings.get(name) for name in recipes.gained]])
        found[str(settings.get("recipe")), release].append(RunFolder(file.parent))
    return found
