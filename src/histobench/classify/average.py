"""Average the runs of several seeds as one model, in a run folder of its own."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from histobench.classify import results
from histobench.classify.config import config_class
from histobench.classify.data import training_data
from histobench.classify.run import ClassifierRun
from histobench.classify.storage import save_average
from histobench.errors import InputError, listing
from histobench.files.atomic import new_folder, require_empty, writing
from histobench.files.documents import read_yaml, write_yaml
from histobench.files.frames import Place
from histobench.runs.folder import RunFolder
from histobench.stats.classification import softmax
from histobench.stats.operating_point import log_of
from histobench.training.config import CIRCUMSTANCES

_AS_THE_FIRST = "kind revision settings data_fingerprint inputs own_model hardware task cautions versions"


def average_runs(runs: Sequence[Place], out: str | Path, *, data: str | Path | None = None) -> ClassifierRun:
    """Make one classifier of runs that differ only in their seed. It gives the mean of their logits.

    The new run holds copies of their weights, and its operating point is chosen anew on validation. `evaluate`,
    `predict` and `export_model` take it like any other run. A cross-validated run is already the average of its folds.

    Args:
        runs: Two or more finished runs, or their folders.
        out: A new folder for the average.
        data: Where the runs' patches are, if they have moved.

    Example:
        >>> quick = {"model": "test_resnet", "weights": "none", "epochs": 1}
        >>> seeds = [train("patches", f"runs/seed-{seed}", seed=seed, **quick) for seed in (1, 2)]
        >>> average_runs(seeds, "runs/average").test.n
        10
    """
    members = _by_seed([RunFolder(Path(run)) for run in ([runs] if isinstance(runs, str | Path) else runs)])
    require_empty(Path(out))
    first = next(iter(members.values()))
    record, values = first.record(), read_yaml(first.config_file)
    config = config_class(values).checked(values | ({"data": str(Path(data).absolute())} if data else {}))
    if not (data or record.get("task") or Path(config.data).exists()):
        raise InputError(f"The runs' patches are no longer at {config.data}. Say where they are with --data.")
    audited = training_data(config)
    if audited.fingerprint != record["data_fingerprint"]:
        raise InputError(f"The patches in {config.data} are not those that the runs were trained on.")
    with new_folder(Path(out)) as scratch:
        run = RunFolder(scratch)
        run.update(**{key: record[key] for key in _AS_THE_FIRST.split() if key in record} | _of_them_all(members))
        write_yaml(run.config_file, config.model_dump(mode="json"))
        results.store_data(run, audited)
        copies = [scratch / "seeds" / str(seed) / first.weights_file.name for seed in members]
        for member, copy in zip(members.values(), copies, strict=True):
            with writing(copy) as file:
                file.write(member.weights_file.read_bytes())
        save_average(run.weights_file, copies)
        for split in audited.patches.splits[1:]:
            stored = [member.predictions(split).in_class_order(audited.patches.classes) for member in members.values()]
            logits = np.mean([log_of(one.probabilities) for one in stored], axis=0)
            results.store_predictions(run, audited, split, softmax(logits))
        results.store_operating_point(run, config.operating_point)
        run.mark_finished()
    results.score_and_report(RunFolder(Path(out)))
    return ClassifierRun(Path(out))


def _by_seed(runs: list[RunFolder]) -> dict[int, RunFolder]:
    """Check that the runs differ in their seed and in nothing else, and return them in the order of their seeds."""
    if len(runs) < 2:
        raise InputError("It takes two runs or more. A cross-validated run is already the average of its folds.")
    found: dict[int, RunFolder] = {}
    for run in runs:
        record = run.finished_record("classifier")
        if record.get("folds") or record.get("seeds") or "fold" in record:
            raise InputError(f"{run.path} is an average or a fold. Give runs that were each trained on one split.")
        ours, theirs = _identity(run), _identity(runs[0])
        if other := [key for key in ours | theirs if ours.get(key) != theirs.get(key)]:
            raise InputError(f"{run.path} and {runs[0].path} differ in more than their seed: {listing(other)}.")
        if (seed := record["settings"]["seed"]) in found:
            raise InputError(f"{run.path} and {found[seed].path} have the same seed, {seed}.")
        found[seed] = run
    return dict(sorted(found.items()))


def _identity(run: RunFolder) -> dict[str, Any]:
    record, values = run.record(), read_yaml(run.config_file)
    settings = config_class(values).checked(values).model_dump(exclude={"seed", *CIRCUMSTANCES, *record["inputs"]})
    return settings | {"the data": record["data_fingerprint"], "the model's files": record["inputs"]}


def _of_them_all(members: dict[int, RunFolder]) -> dict[str, Any]:
    """The entries of `run.json` that speak of all the runs."""
    records = [member.record() for member in members.values()]
    return {
        "seeds": list(members),
        "started": min(record["started"] for record in records),
        "training_seconds": round(sum(record["training_seconds"] for record in records), 1),
        "published": None,
        "notes": [f"The model is the average of the seeds {listing(members, 10)}."],
    }
