"""An arm is a model with its weights and options, over any datasets and seeds: a row of a leaderboard."""

import json
from collections import defaultdict
from typing import Any

from histobench.files.conventions import distinct_names

NOT_OF_AN_ARM = frozenset({"seed", "group_pattern", "group_column", "columns", "paper_split", "positive", "mpp"})


def name_arms(arms: list[dict[str, Any]]) -> list[str]:
    """Name each arm by its model and weights, or by its `name`, and by whatever else sets it apart."""
    models, weights = (distinct_names([arm[key] for arm in arms]) for key in ("model", "weights"))
    several_recipes = len({arm["recipe"] for arm in arms}) > 1
    kinds = [("name", arm["name"]) if "name" in arm else ("recipe", arm["recipe"]) for arm in arms]
    differing = {
        kind: _differing([arm for arm, own in zip(arms, kinds, strict=True) if own == kind]) for kind in set(kinds)
    }
    names = []
    for kind, arm, model, weight in zip(kinds, arms, models, weights, strict=True):
        shown = arm | {"model": model, "weights": weight}
        first = ["name"] if "name" in arm else ["model", "weights", *["recipe"] * several_recipes]
        rest = [f"{key}={shown[key]}" for key in arm if key in differing[kind] and key not in first]
        names.append(", ".join([shown[key] for key in first] + rest))
    return names


def _differing(arms: list[dict[str, Any]]) -> set[str]:
    """The settings that have several values, and those that only some have among arms that are otherwise alike."""
    keys = {key for arm in arms for key in arm}
    varied = {key for key in keys if len({json.dumps(arm[key]) for arm in arms if key in arm}) > 1}
    alike: dict[str, list[set[str]]] = defaultdict(list)
    for arm in arms:
        alike[json.dumps([arm.get(key) for key in sorted({"model", "weights", *varied})])].append(set(arm))
    return varied.union(*(set.union(*keysets) - set.intersection(*keysets) for keysets in alike.values()))


def without_pretraining(arm: dict[str, Any]) -> str:
    """What an arm shares with its baseline from random weights: all but the weights and their timm tag."""
    model = arm["model"] if set(arm["model"]) & set(":/\\") else arm["model"].partition(".")[0]
    return json.dumps(arm | {"model": model, "weights": None, "weights_digest": None, "name": None}, sort_keys=True)
