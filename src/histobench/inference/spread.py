"""Run a model on the images of a batch: in this process, on several devices, or on a Ray cluster."""

import os
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, cast

from histobench.errors import HistobenchError, InputError, RunFailed
from histobench.files.documents import plain, read_json, write_json
from histobench.inference.batch import Batch, Origin, SlideWork
from histobench.inference.engine import choose_engine
from histobench.inference.inputs import BatchImage
from histobench.progress import progress
from histobench.workers.calls import Call
from histobench.workers.place import Workers

_BYTES_PER_CALL = 200_000_000  # a process takes seconds to start, so small images share one
_MOST_NODES = 64


def workers_for(ray: str | None, devices: list[str] | None, engine: str, device: str) -> Workers:
    """Check the options that say where a model runs."""
    workers = Workers(ray, devices)
    if (ray or devices) and device != "auto":
        raise InputError(f"--device does not go with {'--ray' if ray else '--devices'}, which chooses the devices.")
    for each in devices or [device]:
        choose_engine(engine, each)
    return workers


def fill_batch(batch: Batch, images: Sequence[BatchImage], work: SlideWork, workers: Workers) -> None:
    """Give each image its result, unless it has one. An image that cannot be read does not stop the others."""
    waiting = batch.waiting(images, work)
    worth_a_process = sum(image.file.stat().st_size for image in waiting) // _BYTES_PER_CALL
    takes_gpus = work.device in ("auto", "cuda") and work.engine.lower() != "onnx"
    devices = workers.local_devices(takes_gpus and min(len(waiting), worth_a_process) > 1)
    if waiting and (workers.ray or devices):
        n_calls = min(len(waiting), max(worth_a_process, len(devices) or _MOST_NODES))
        _elsewhere(batch, [waiting[first::n_calls] for first in range(n_calls)], work, workers, devices)
    else:
        for image in progress(waiting, what="Images", unit="images"):
            with batch.going_on(image.name):
                batch.work_on(image, work)
    batch.gather(images, work)


def _elsewhere(
    batch: Batch, groups: list[list[BatchImage]], work: SlideWork, workers: Workers, devices: list[str]
) -> None:
    folder, calls = batch.path.absolute(), []
    common: dict[str, Any] = {
        "kind": f"{type(work).__module__}:{type(work).__name__}",
        "options": asdict(cast(Any, work)),
    }
    common |= {"settings": plain(work.settings), "out": str(folder), "working_folder": str(Path.cwd())}
    for group in groups:
        stem = folder / "logs" / uuid.uuid4().hex[:8]
        images = [[image.as_plain(), asdict(batch.origins[image.name])] for image in group]
        arguments = common | {"images": images, "failures": f"{stem}.json"}
        calls.append(Call(f"{__name__}:work_in_process", arguments, f"{stem}.log"))
    shared = [folder, Path(work.run).absolute(), *{image.file.absolute().parent for group in groups for image in group}]
    with progress(what="Images", unit="images", total=sum(map(len, groups))) as bar:
        for index, lost in workers.make(calls, devices, shared):
            record = Path(calls[index].arguments["failures"])
            failed = read_json(record) if record.exists() else {}
            record.unlink(missing_ok=True)
            for image in groups[index]:
                if batch.result_of(image, work) is None:
                    batch.fail(
                        image.name, failed.get(image.name) or f"{image.name} has no result. {lost or ''}".strip()
                    )
            bar.update(len(groups[index]))


def work_in_process(
    *,
    device: str | None,
    kind: str,
    options: dict[str, Any],
    settings: dict[str, Any],
    out: str,
    working_folder: str,
    images: list[Any],
    failures: str,
) -> None:
    """Do a worker's share of a batch, whose folder the command has locked. Why images failed goes to `failures`."""
    with suppress(OSError):
        os.chdir(working_folder)  # where the command's relative paths start
    work, batch = resolve_name(kind)(**options | {"device": device or "auto"}), Batch(Path(out))
    for values, origin in images:
        image = BatchImage.from_plain(values)
        batch.origins[image.name] = Origin(**origin)
        try:
            if plain(work.settings) != settings:
                raise RunFailed(f"{work.run} has changed since the command began.")
            batch.work_on(image, work)
        except (HistobenchError, OSError) as error:
            batch.fail(image.name, str(error))
            write_json(Path(failures), batch.failed)
