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
from histobench.progress import log
from histobench.runs.folder import RunFolder
from histobench.training.config import CIRCUMSTANCES

_NETWORK = ("model", "model_args", "stride", "deepest_stride", "head_channels", "head_depth", "head_norm", "anchors_px")
_AUTOMATIC = ("lr", "warmup_epochs", "freeze_stride")
_OF_THE_DATA = ("columns", "mpp", "drop_outside", "folds", "ignore")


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
    """Return the settings of a run that continues the one in `path`, whose network they must keep.

    With no `recipe`, they are the earlier run's but for those `given`, and those that describe its data.
    """
    run = with_model(path)
    stored, asked_then = read_yaml(run.config_file), run.record().get("settings", {})
    values = RECIPES.values(recipe or stored["recipe"], given)
    own_weights = "weights" in given or values.get("weights") != RECIPES.values(values["recipe"])["weights"]
    if recipe is None:
        kept = {key: DetectorConfig.model_fields[key].default for key in RECIPES.gained} | stored
        kept |= {key: asked_then.get(key, values.get(key, stored[key])) for key in _AUTOMATIC}
        values |= {key: value for key, value in kept.items() if key not in {*given, *CIRCUMSTANCES, *_OF_THE_DATA}}
    values = {"label": stored["label"]} | values | {"weights": "none" if stored["weights"] == "none" else "pretrained"}
    config = DetectorConfig.checked(values)
    if changed := [key for key in _NETWORK if config.identity()[key] != stored[key]] + ["weights"] * own_weights:
        advice = f"The recipe {recipe} or your settings change" if recipe else "Leave out"
        raise InputError(f"With --from, the network and weights are those of {path}. {advice}: {listing(changed)}.")
    if stored.get("ignore") and not config.ignore:
        log.warning(f"{path} ignored {listing(stored['ignore'])}. Without --ignore, such cells are now background.")
    return config


def seen_file(run: RunFolder) -> Path:
    """The images that the run's model had seen already, in the runs that it comes from."""
    return run.path / "seen-before.csv"


def seen_by(run: RunFolder) -> pd.DataFrame:
    """The `case` and `digest` of each image that the run's model has seen.

    Their `split` is train if it was trained on them, and val if only a threshold was chosen on them.
    """
    columns = ["case", "digest", "split"]
    own = read_own_table(run.images_file, columns)
    parts = [own.assign(split="train") if run.record().get("folds") else own[own["split"] != "test"]]
    parts += [read_own_table(seen_file(run), columns)] if seen_file(run).exists() else []
    return pd.concat(parts)[columns].drop_duplicates()


def leakage_notes(seen: pd.DataFrame, images: pd.DataFrame, name: object) -> list[str]:
    """Warn of the test images that the model of the run `name` has seen, and of the val images that it learnt from."""
    notes = []
    for split, known, where in (
        ("test", seen, "scored here"),
        ("val", seen[seen["split"] == "train"], "of the val split, which chooses the threshold"),
    ):
        own = images[images["split"] == split]
        if (same := own["digest"].isin(known["digest"])).any():
            notes.append(f"{counted(int(same.sum()), 'image')} {where}.")
        if len(own) and (cases := seen_before(own["case"], pd.concat([known["case"], own["case"][same]]))):
            notes.append(f"{counted(len(cases), 'case')} {where}: {listing(cases)}.")
    return [Alert(f"Leakage: {name} was trained or chosen on {note}") for note in notes]
