"""The steps of a run of any kind: lock its folder, begin or resume, fit, and mark it finished."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from histobench.files.documents import read_yaml, write_yaml
from histobench.images.slide import check_mpp
from histobench.models.devices import World, choose_device, explaining_memory, join_world
from histobench.models.sources import check_sources
from histobench.progress import log
from histobench.runs.folder import RunFolder, library_versions
from histobench.stats.intervals import Estimate
from histobench.training.config import CIRCUMSTANCES, LoopConfig, Settings, setting_name
from histobench.training.identity import REVISION, OwnModel, as_first_asked, input_digests, is_finished, unchecked
from histobench.training.loop import training_dtype
from histobench.training.optimiser import check_optimiser, unused_by_optimiser
from histobench.training.recipes import Recipes
from histobench.training.tracking import Tracker, check_tracking


class Fit(Protocol):
    """A model that is built and ready to fit. In `config`, every `auto` is replaced by its value."""

    @property
    def config(self) -> Settings: ...

    def begin(self, run: RunFolder, asked: Any) -> None:
        """Store what is known of the data. On the main process only."""

    def run(self, run: RunFolder, tracker: Tracker) -> dict[str, Any]:
        """Fit, store the weights and predictions, and return the facts for `run.json`."""

    def finish(self, run: RunFolder) -> dict[str, Estimate]:
        """Write the metrics and the report, and return the figures to track. On the main process only."""


def check_config(config: Settings) -> None:
    """Check the settings as far as is possible without the data and without building the model."""
    check_sources(config.model, config.weights)
    choose_device(config.device)
    for setting, name in (("mpp", "--mpp"), ("model_mpp", "model_mpp")):
        if isinstance(mpp := getattr(config, setting, None), float):
            check_mpp(mpp, name)
    if isinstance(config, LoopConfig):
        check_optimiser(config.opt)
    if config.wandb:
        check_tracking()


def unused_settings(config: Settings, recipes: Recipes, given: Iterable[str] = (), *, here: bool = False) -> list[str]:
    """A note for each setting that the user chose and that has no effect.

    Chosen are those `given` by name, and those that are neither the built-in recipe's value nor the default.
    With `here`, the run is to use this machine's device.
    """
    reasons = config.without_effect()
    if isinstance(config, LoopConfig):
        reasons |= unused_by_optimiser(config)
        if here and config.amp and training_dtype(config, choose_device(config.device)) is None:
            reasons |= dict.fromkeys(("amp", "amp_dtype"), "this device trains in float32, but for amp_dtype bfloat16")
    usual = config.checked(recipes.values(config.recipe)), type(config)(recipe=config.recipe)
    named = set(map(setting_name, given))
    return [
        f"{key} has no effect: {reason}."
        for key, reason in reasons.items()
        if ((value := getattr(config, key)) or key == "seed")
        and (key in named or all(value != getattr(other, key) for other in usual))
    ]


def run_once(
    config: Settings,
    data_fingerprint: str,
    out: Path,
    plan: Callable[[Any, World], Fit],
    own_model: OwnModel = None,
    reuse: Callable[[RunFolder], None] = lambda _: None,
) -> None:
    """Begin or resume a run in `out`, or only call `reuse` if it has finished there. `plan` builds the model."""
    run, world = RunFolder(out), join_world(config.device)
    config, about_recipe = as_first_asked(run, config)
    finished = partial(is_finished, run, config, data_fingerprint, own_model)
    done = world.on_main(finished)
    for note in about_recipe + unchecked(run, config) if world.is_main else []:
        log.warning(note)
    if done:
        world.on_main(partial(reuse, run))
        return log.info(f"{out} has finished already{', so nothing is logged to W&B' * config.wandb}.")
    smaller = f"Use --set batch_size={max(2, config.batch_size // 2)}, a smaller input or a smaller model"
    with ExitStack() as stack, explaining_memory(f"{smaller}, with a new --out."):
        fit = plan(_as_begun(run, config), world)  # first, so that a faulty model leaves no run behind
        world.on_main(lambda: stack.enter_context(run.locked()))
        if world.on_main(finished):
            return None
        world.on_main(lambda: _begin(run, config, fit, data_fingerprint, own_model, world))
        tracker = stack.enter_context(Tracker(run, fit.config, enabled=config.wandb and world.is_main))
        try:
            facts = fit.run(run, tracker)
        except KeyboardInterrupt:
            log.info("Interrupted. The same command resumes the run.")
            raise
        world.on_main(lambda: run.update(**facts))
        tracker.summarise(world.on_main(lambda: fit.finish(run)))
        world.on_main(run.mark_finished)


def _as_begun(run: RunFolder, config: Settings) -> Settings:
    """Return the settings to build the model with. A resumed run keeps the values that `auto` had when it began."""
    if not run.config_file.exists():
        return config
    return config.checked(
        read_yaml(run.config_file) | config.model_dump(include={*CIRCUMSTANCES, *input_digests(config)})
    )


def _begin(run: RunFolder, asked: Settings, fit: Fit, data_fingerprint: str, own_model: OwnModel, world: World) -> None:
    if not run.exists():
        run.update(
            kind=asked.kind,
            state="running",
            revision=REVISION,
            started=datetime.now(UTC).isoformat(timespec="seconds"),
            settings=asked.identity(),
            data_fingerprint=data_fingerprint,
            inputs=input_digests(asked),
            own_model=own_model,
        )
    run.update(versions=library_versions(), hardware=world.hardware())
    write_yaml(run.config_file, fit.config.model_dump(mode="json"))
    fit.begin(run, asked)
