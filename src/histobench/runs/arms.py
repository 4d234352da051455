"""An arm is a model with its weights and options, over any datasets and seeds: a row of a leaderboard."""

import json
from collections import defaultdict
from typing import Any

from histobench.files.conventions import distinct_names

NOT_OF_AN_ARM = frozenset({"seed", "group_pattern", "group_column", "paper_split", "positive", "mpp"})


def name_arms(arms: list[dict[str, Any]]) -> list[str]:
    """Name each arm by its model and weights, or by its `name`, and by whatever else sets it apart."""
    models, weights = (distinct_names([arm[key] for arm in arms]) for key in ("model", "weights"))
    several_recipes = len({arm["recipe"] for arm in arms}) > 1
    values: dict[tuple[str, ...], dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    kinds = [("name", arm["name"]) if "name" in arm else ("recipe", arm["recipe"]) for arm in arms]
    for kind, arm in zip(kinds, arms, strict=True):
        for key, value in arm.items():
            values[kind][key].add(json.dumps(value))
    names = []
    for kind, arm, model, weight in zip(kinds, arms, models, weights, strict=True):
        shown = arm | {"model": model, "weights": weight}
        differing = [key for key in arm if len(values[kind][key]) > 1]
        first = ["name"] if "name" in arm else ["model", "weights", *["recipe"] * several_recipes]
        words = [shown[key] for key in first] + [f"{key}={shown[key]}" for key in differing if key not in first]
        names.append(", ".join(words))
    return names


def without_pretraining(arm: dict[str, Any]) -> str:
    """What an arm shares with its baseline from random weights: all but the weights and their timm tag."""
    model = arm["model"] if set(arm["model"]) & set(":/\\") else arm["model"].partition(".")[0]
    return json.dumps(arm | {"model": model, "weights": None, "weights_digest": None, "name": None}, sort_keys=True)
