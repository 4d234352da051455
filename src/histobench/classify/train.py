"""Train a patch classifier, from data to report."""

from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from histobench.classify import results
from histobench.classify.config import (
    CIRCUMSTANCES,
    ClassifierConfig,
    FinetuneConfig,
    ProbeConfig,
    make_config,
)
from histobench.classify.context import cautions, published_figures
from histobench.classify.data import AuditedData, training_data
from histobench.classify.finetune import FinetuneFit
from histobench.classify.identity import input_digests, is_finished
from histobench.classify.probe import ProbeFit
from histobench.datasets.tasks import named_task
from histobench.errors import counted
from histobench.files.documents import read_yaml, write_yaml
from histobench.progress import log
from histobench.runs.environment import library_versions
from histobench.runs.folder import RunFolder
from histobench.runs.result import RunResult
from histobench.training.devices import World, choose_device, explaining_memory, join_world
from histobench.training.optimiser import check_optimiser
from histobench.training.sources import check_sources
from histobench.training.tracking import Tracker, check_tracking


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
    RunFolder(Path(out)).refuse_other_files()
    return run_training(config, training_data(config), Path(out))


def check_config(config: ClassifierConfig) -> None:
    """What can be checked without the data and without building the model."""
    check_sources(config.model, config.weights)
    choose_device(config.device)
    if isinstance(config, FinetuneConfig):
        check_optimiser(config.opt)
    if config.wandb:
        check_tracking()


def run_training(config: ClassifierConfig, data: AuditedData, out: Path) -> RunResult:
    run, world = RunFolder(out), join_world(config.device)
    if world.on_main(lambda: is_finished(run, config, data)):
        log.info(f"{out} has finished already.")
        return RunResult(out)
    for warning in [*data.audit.leakage, *data.audit.warnings]:
        log.warning(warning)
    for note in data.audit.notes:
        log.info(f"note: {note}")
    with ExitStack() as stack, explaining_memory(config.batch_size):
        fit = plan_fit(_as_begun(run, config), data, world)  # a faulty model must not claim the folder
        world.on_main(lambda: stack.enter_context(run.locked()))
        if world.on_main(lambda: is_finished(run, config, data)):
            return RunResult(out)
        world.on_main(lambda: _begin(run, config, fit, data, world))
        tracker = stack.enter_context(Tracker(run, fit.config, enabled=config.wandb and world.is_main))
        try:
            facts = fit.run(run, tracker)
        except KeyboardInterrupt:
            log.info("Interrupted. The same command resumes the run.")
            raise
        world.on_main(lambda: run.update(**facts))
        result = world.on_main(lambda: results.finish(run))
        tracker.summarise(result)
    return result


def plan_fit(config: Any, data: AuditedData, world: World) -> FinetuneFit | ProbeFit:
    """Build the model, and settle every `auto` value."""
    return (ProbeFit if isinstance(config, ProbeConfig) else FinetuneFit)(config, data, world)


def _as_begun(run: RunFolder, config: ClassifierConfig) -> ClassifierConfig:
    """A resumed run keeps the values that `auto` had when it began."""
    if not run.config_file.exists():
        return config
    return config.checked(read_yaml(run.config_file) | config.model_dump(include=set(CIRCUMSTANCES)))


def _begin(
    run: RunFolder, asked: ClassifierConfig, fit: FinetuneFit | ProbeFit, data: AuditedData, world: World
) -> None:
    if not run.exists():
        run.update(
            kind="classifier",
            state="running",
            started=datetime.now(UTC).isoformat(timespec="seconds"),
            settings=asked.identity(),
            data_fingerprint=data.fingerprint,
            inputs=input_digests(asked),
            task=data.patches.task,
            published=published_figures(asked, data.patches),
            cautions=cautions(asked, data.patches),
        )
    run.update(versions=library_versions(), hardware=world.hardware())
    source = asked.data if named_task(asked.data) else str(data.patches.source)
    write_yaml(run.config_file, fit.config.model_dump(mode="json") | {"data": source})
    results.store_data(run, data)
    classes, config = data.patches.classes, fit.config
    positive = f"{classes[1]} is positive" if len(classes) == 2 else f"{len(classes)} classes"
    log.info(
        f"{config.model} (weights {config.weights}) at {config.img_size} px on {world.device}: "
        f"{counted(len(data.train_rows(config)), 'training patch')}; {positive}."
    )
