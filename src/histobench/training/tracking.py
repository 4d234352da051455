"""Optional logging to Weights & Biases. Without `wandb: true` the client is never imported."""

import os
import uuid
from importlib.util import find_spec
from typing import Any, Self

from histobench.errors import InputError
from histobench.runs.folder import RunFolder
from histobench.stats.intervals import Estimate


def check_tracking() -> None:
    if not find_spec("wandb"):
        raise InputError("--wandb needs the wandb extra: pip install '.[wandb]' in the clone.")


class Tracker:
    """Logs a run to Weights & Biases, if enabled. A resumed run goes on under the same W&B id."""

    def __init__(self, run: RunFolder, config: Any, *, enabled: bool) -> None:
        self._session: Any = None
        if not enabled:
            return
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        name = run.path.resolve().name
        if "fold" in run.record():
            name = f"{run.path.resolve().parents[1].name}/{name}"
        run_id = run.record().get("wandb_id") or uuid.uuid4().hex[:12]
        run.update(wandb_id=run_id)
        try:
            self._session = wandb.init(
                project=config.wandb_project,
                id=run_id,
                name=name,
                dir=run.path,
                config=config.model_dump(mode="json"),
                resume="allow",
                reinit="create_new",  # a fold is logged while its cross-validation is open
                settings=wandb.Settings(console="off", quiet=True, x_disable_stats=True, x_disable_meta=True),
            )
        except wandb.errors.Error as error:
            raise InputError(f"W&B did not start: {error} Run `wandb login`, or set WANDB_MODE=offline.") from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if self._session:
            self._session.finish(exit_code=int(failure is not None))

    def epoch(self, row: dict[str, float]) -> None:
        if self._session:
            self._session.log(row, step=int(row["epoch"]), commit=True)  # or it waits for the next row

    def summarise(self, figures: dict[str, Estimate]) -> None:
        if self._session:
            for name, estimate in figures.items():
                bounds = {f"{name}_low": estimate.low, f"{name}_high": estimate.high}
                self._session.summary.update({name: estimate.value} | bounds)
