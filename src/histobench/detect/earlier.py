"""What a finished detector passes on, to a run that continues it or to an evaluation. Imports no PyTorch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from histobench.cohort.leakage import seen_before
from histobench.detect.config import RECIPES, DetectorConfig
from histobench.errors import InputError, counted, listing
from histobench.files.digests import image_digest
from histobench.files.documents import read_yaml
from histobench.files.tables import read_own_table
from histobench.notes import Alert
from histobench.runs.folder import RunFolder

_NETWORK = ("model", "model_args", "stride", "deepest_stride", "head_channels", "head_depth", "head_norm", "anchors_px")
_CELLS = ("label", "model_mpp", "box_px", "positive_iou", "negative_iou", "radius")


def with_model(path: Path) -> RunFolder:
    """Return the folder of a finished detector, and refuse one that holds no model."""
    run = RunFolder(path)
    record = run.finished_record("detector")
    if record.get("evaluation") and not record["calibrated"]:
        raise InputError(f"{path} is an evaluation without --calibrate. The model is in {record['of_run']}.")
    if not run.weights_file.is_file():
        raise InputError(f"{run.weights_file} is missing, damaged or not histobench's.")
    return run


def weights_digest(path: Path) -> str:
    return image_digest(with_model(path).weights_file)


def continued_config(path: Path, recipe: str | Path | None, given: Mapping[str, Any]) -> DetectorConfig:
    """Return the settings of a run that continues the one in `path`.

    The network is the earlier run's. So are the recipe, the classes and the cells' size, unless others are asked for.
    """
    stored = read_yaml(with_model(path).config_file)
    values = RECIPES.values(recipe or stored["recipe"], given)
    usual = RECIPES.values(values["recipe"])
    asked = {key for key in values if key in given or values[key] != usual.get(key)}
    values |= {key: stored[key] for key in (*_NETWORK, *_CELLS) if key not in asked}
    config = DetectorConfig.checked(values | {"weights": "none" if stored["weights"] == "none" else "pretrained"})
    changed = [key for key in _NETWORK if config.identity()[key] != stored[key]] + ["weights"] * ("weights" in asked)
    if changed:
        raise InputError(f"With --from, the network and weights are those of {path}. Leave out: {listing(changed)}.")
    return config


def seen_file(run: RunFolder) -> Path:
    """The images that the run's model had seen already, in the runs that it comes from."""
    return run.path / "seen-before.csv"


def seen_by(run: RunFolder) -> pd.DataFrame:
    """The `case` and `digest` of each image that the run's model was trained on, or its threshold chosen on."""
    own = read_own_table(run.images_file, ["case", "split", "digest"])
    parts = [own if run.record().get("folds") else own[own["split"] != "test"]]
    parts += [read_own_table(seen_file(run), ["case", "digest"])] if seen_file(run).exists() else []
    return pd.concat(parts)[["case", "digest"]].drop_duplicates()


def leakage_notes(seen: pd.DataFrame, images: pd.DataFrame, name: object) -> list[str]:
    """Warn of the scored `images` whose pixels or case the model of the run `name` has seen."""
    same, notes = images["digest"].isin(seen["digest"]), []
    if same.any():
        notes.append(f"{counted(int(same.sum()), 'image')} scored here.")
    if cases := seen_before(images["case"], pd.concat([seen["case"], images["case"][same]])):
        notes.append(f"{counted(len(cases), 'case')} scored here: {listing(cases)}.")
    return [Alert(f"Leakage: {name} was trained or chosen on {note}") for note in notes]
