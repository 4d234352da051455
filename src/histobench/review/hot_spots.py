"""Review only the hot spots that `detect predict` found, to turn its counts into corrected ones."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from histobench.errors import InputError, counted, listing
from histobench.files.documents import read_json
from histobench.files.tables import read_own_table
from histobench.inference.batch import Batch
from histobench.labels.classes import canonical
from histobench.labels.model import LabelSet, left_out
from histobench.review.settings import Settings
from histobench.review.store import Store

_ROUNDING_PX = 0.1  # of the positions in a folder of predictions
_FIGURES = ["x", "y", "side_px", "area_mm2"]


def _is_of_predictions(table: Path) -> bool:
    return table.with_name("batch.json").is_file()


def _record(table: Path, name: str) -> dict[str, Any] | None:
    """What the folder of predictions that holds the table has stored for an image."""
    if not _is_of_predictions(table) or not (file := Batch(table.parent).file(name, ".json")).is_file():
        return None
    record = read_json(file)
    if not (isinstance(record, dict) and all(isinstance(record.get(key), dict) for key in ("origin", "result"))):
        raise InputError(f"{file} is damaged. Run `detect predict` again.")
    return record


def predicted_file(table: Path, name: str) -> str:
    """The file that a prediction was made from, or empty text. The folder's table may hold only its name."""
    place = (_record(table, name) or {}).get("origin", {}).get("place", "")
    return place if Path(place).is_file() else ""


def in_hot_spots(points: pd.DataFrame, spots: pd.DataFrame) -> NDArray[np.bool_]:
    """Which points lie in the hot spot of their image. `spots` is indexed by the image's name."""
    own = spots.reindex(points["image"])
    offset = points[["x", "y"]].to_numpy(dtype=float) - own[["x", "y"]].to_numpy(dtype=float)
    return ((offset >= -_ROUNDING_PX) & (offset <= own[["side_px"]].to_numpy(dtype=float) + _ROUNDING_PX)).all(axis=1)


def _counted(table: Path, names: list[str], sought: str) -> LabelSet:
    """The detections that make up each hot spot's count."""
    parts = []
    for name in names:
        file = Batch(table.parent).file(name, ".csv")
        rows = read_own_table(file, ["x", "y", "label", "in_hot_spot"], numbers="x|y|in_hot_spot")
        parts.append(rows.loc[rows["in_hot_spot"] == 1, ["x", "y", "label"]].assign(image=name))
    found = LabelSet.build(pd.concat(parts), name=table.resolve().parent.name)
    if others := [label for label in found.counts if canonical(label).casefold() != sought.casefold()]:
        raise InputError(
            f"The hot spots count {listing(others)}, and the project's first class is {sought}. "
            f"Name it first, as in --classes {others[0]},other."
        )
    return replace(found, points=found.points.assign(label=sought))


def restrict(
    table: Path, listed: LabelSet, labels: LabelSet | None, settings: Settings
) -> tuple[LabelSet, pd.DataFrame, LabelSet | None]:
    """The images that have a hot spot, their squares, and the labels in them: by default, the detections."""
    if not _is_of_predictions(table):
        raise InputError(f"--hot-spot takes the images.csv in a folder that `detect predict` wrote, unlike {table}.")
    results = {name: (_record(table, name) or {}).get("result", {}) for name in listed.images.index}
    found = {name: result["hot_spot"] for name, result in results.items() if result.get("hot_spot")}
    if not found:
        raise InputError(f"No image of {table} has a hot spot. Give `detect predict` --hot-spot-mm2, and the mpp.")
    for name in found:
        then, now = results[name]["facts"], listed.images.loc[name]
        if (then["width"], then["height"]) != (now["width"], now["height"]):
            raise InputError(f"{now['file']} has not the size that it had. Run `detect predict` on it again.")
    spots = pd.DataFrame.from_dict(found, orient="index")
    notes = left_out(len(results) - len(found), "image", "with no hot spot")
    notes += [f"{name}: {note}" for name, spot in found.items() for note in spot["notes"]]
    if labels is None:
        labels = _counted(table, list(found), settings.classes[0])
    else:
        inside = in_hot_spots(labels.points, spots)
        notes += left_out((~inside).sum(), "point", "outside the hot spots")
        labels = labels.select(inside).on_images(found)
    if labels.points.empty and not settings.passes:
        raise InputError(f"There is no cell to confirm in {counted(len(found), 'hot spot')}. --passes 1 screens them.")
    stored = spots[_FIGURES].assign(detected=spots["count"])
    return listed.on_images(found).noting(*notes), stored, labels if len(labels.points) else None


def areas_of(spots: pd.DataFrame, images: pd.DataFrame) -> pd.DataFrame:
    """The part of each hot spot that lies on its image, in whole pixels."""
    corner, size = spots[["x", "y"]].to_numpy(), images[["width", "height"]].to_numpy()
    low, high = np.clip(np.floor(corner), 0, size), np.clip(np.ceil(corner + spots[["side_px"]].to_numpy()), 0, size)
    return pd.DataFrame(np.hstack([low, high - low]), spots.index, ["x", "y", "width", "height"])


def stored_hot_spots(store: Store) -> pd.DataFrame:
    query = "SELECT name, x, y, side_px, area_mm2, detected FROM hot_spots JOIN images ON id = image ORDER BY id"
    return store.frame(query).set_index("name")
