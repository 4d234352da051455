"""Train a patch classifier, from data to report."""

from functools import partial
from pathlib import Path
from typing import Any

from histobench.classify.config import (
    RECIPES,
    ClassifierConfig,
    ProbeConfig,
    make_config,
)
from histobench.classify.data import AuditedData, training_data
from histobench.classify.finetune import FinetuneFit
from histobench.classify.model import describe_own_model
from histobench.classify.probe import ProbeFit
from histobench.datasets.tasks import named_task
from histobench.progress import log
from histobench.runs.folder import RunFolder
from histobench.runs.result import RunResult
from histobench.training.devices import World
from histobench.training.identity import unwraps
from histobench.training.lifecycle import Fit, check_config, run_once, unused_settings


def train(
    data: str | Path,
    out: str | Path,
    *,
    recipe: str | Path = "fast",
    model: str | None = None,
    weights: str | Path | None = None,
    seed: int | None = None,
    epochs: int | None = None,
    **settings: Any,
) -> RunResult:
    """Train, resume, or return the finished run in `out`. `settings` are any other keys of the recipe."""
    named = {"model": model, "weights": weights and str(weights), "seed": seed, "epochs": epochs}
    given = {key: value for key, value in named.items() if value is not None}
    config = make_config(recipe, settings | given | {"data": str(data.absolute() if isinstance(data, Path) else data)})
    check_config(config)
    for note in unused_settings(config, RECIPES, settings | given, here=True):
        log.warning(note)
    if str(weights).lower() == "imagenet" and config.weights == "none":
        log.warning(f"weights has no effect: {config.model} has none from ImageNet. If it loads some, say pretrained.")
    RunFolder(Path(out)).refuse_other_files()
    return run_training(config, training_data(config), Path(out))


def run_training(config: ClassifierConfig, data: AuditedData, out: Path) -> RunResult:
    source = config.data if named_task(config.data) else str(data.patches.source)
    config = config.model_copy(update={"data": source})
    own_model = describe_own_model(config, len(data.patches.classes), data.native_px)
    run_once(config, data.fingerprint, out, partial(_plan, data, RunFolder(out)), own_model)
    return RunResult(out)


def _plan(data: AuditedData, run: RunFolder, config: Any, world: World) -> Fit:
    return plan_fit(config, data, world, unwrap=unwraps(run))


def plan_fit(config: Any, data: AuditedData, world: World, *, unwrap: bool = True) -> Fit:
    """Build the model, and settle every `auto` value."""
    if isinstance(config, ProbeConfig):
        return ProbeFit(config, data, world)
    return FinetuneFit(config, data, world, unwrap=unwrap)
