"""Sides that keep running, each in a process of its own, so that none inherits another's threads or allocator."""

import multiprocessing
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection
from typing import Any

import torch

from comparisons.harness import in_turn

_SPAWN = multiprocessing.get_context("spawn")


class Stopwatch:
    """A job counts each batch that it has finished with. When its turn is over, `count` blocks until the next."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self._begin_turn()

    def _begin_turn(self) -> None:
        self._turn_s = self._pipe.recv()
        if self._turn_s is None:
            sys.exit()
        self._patches, self._began = 0, time.perf_counter()

    def _seconds(self) -> float:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter() - self._began

    def count(self, patches: int) -> None:
        self._patches += patches
        if time.perf_counter() - self._began >= self._turn_s:
            self._pipe.send(self._patches / self._seconds())
            self._begin_turn()

    def pause(self) -> None:
        self._paused_at = self._seconds()

    def resume(self) -> None:
        self._began = time.perf_counter() - self._paused_at


Job = Callable[[Stopwatch], None]


def _as_a_script(work: Callable[..., Any], *arguments: Any) -> Any:
    multiprocessing.set_start_method(None, force=True)  # loaders start their workers in the platform's own way
    return work(*arguments)


def _serve(job: Job, pipe: Connection) -> None:
    _as_a_script(job, Stopwatch(pipe))


def in_new_process(work: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, _SPAWN) as pool:
        return pool.submit(_as_a_script, work, *arguments).result()


@contextmanager
def running(job: Job, turn_s: float, *, lead_s: float = 0.5, limit_s: float = 600) -> Iterator[Callable[..., float]]:
    """Yields a side, which `side(0)` warms up. A turn begins with `lead_s`, and at least a step, that is not timed:
    after a wait the first step is slow, and a loader has run ahead."""
    pipe, theirs = _SPAWN.Pipe()
    process = _SPAWN.Process(target=_serve, args=(job, theirs))
    process.start()
    theirs.close()

    def turn(seconds: float) -> float:
        pipe.send(seconds)
        if not pipe.poll(limit_s):
            raise TimeoutError(f"no step within {limit_s:.0f} s")
        return pipe.recv()

    def side(seconds: float = turn_s) -> float:
        turn(lead_s)
        return turn(seconds)

    try:
        yield side
        pipe.send(None)
        process.join(30)
    finally:
        process.kill()
        process.join()


def jobs_in_turn(jobs: Mapping[str, Job], rounds: int, turn_s: float, **timing: float) -> dict[str, list[float]]:
    with ExitStack() as stack:
        sides = {name: stack.enter_context(running(job, turn_s, **timing)) for name, job in jobs.items()}
        for side in sides.values():
            side(0)
        return in_turn(sides, rounds)
