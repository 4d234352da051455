"""Time the sides of a comparison in turn, and print their ratios."""

import os
import platform
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from statistics import median

import torch

Side = Callable[[], float]
"""Does a share of the work, and returns its rate: higher is faster."""


@dataclass(frozen=True)
class Options:
    """`data` holds the public data sets, and `scratch` is deleted afterwards."""

    data: Path
    rounds: int
    scratch: Path

    def folder(self, name: str) -> Path:
        if not (self.data / name).is_dir():
            raise SystemExit(f"{self.data} holds no {name}/. Name the folder that does with --data.")
        return self.data / name


@dataclass(frozen=True)
class Row:
    """A rate for each round on both sides. `goal` is the ratio to reach."""

    work: str
    unit: str
    ours: list[float]
    baseline: list[float]
    goal: float | None = None

    @property
    def ratios(self) -> list[float]:
        return [ours / baseline for ours, baseline in zip(self.ours, self.baseline, strict=True)]

    @property
    def falls_short(self) -> bool:
        return self.goal is not None and median(self.ratios) < self.goal

    def __str__(self) -> str:
        ours, baseline = (f"{median(r):,.{0 if median(r) >= 100 else 2}f}" for r in (self.ours, self.baseline))
        ratio = f"{median(self.ratios):.2f}x ({min(self.ratios):.2f} to {max(self.ratios):.2f})"
        goal = "" if self.goal is None else f"; goal {self.goal:g}x {'MISSED' if self.falls_short else 'met'}"
        return f"{self.work}: {ours} against {baseline} {self.unit}, {ratio}{goal}"


def timed(work: Callable[[], object], amount: float, clock: Callable[[], float] = time.perf_counter) -> Side:
    """The side that does `amount` units in each call of `work`."""

    def side() -> float:
        began = clock()
        work()
        return amount / (clock() - began)

    return side


def in_turn(sides: Mapping[str, Side], rounds: int) -> dict[str, list[float]]:
    """Every other round runs backwards, so that a machine that drifts favours no side. Warm the sides up first."""
    rates: dict[str, list[float]] = {name: [] for name in sides}
    for number in range(rounds):
        for name in list(sides)[:: -1 if number % 2 else 1]:
            rates[name].append(sides[name]())
    return rates


def without_our_variables() -> dict[str, str]:
    """The environment for a baseline, whose threads are to wait as they would without histobench."""
    return {name: value for name, value in os.environ.items() if name not in ("GOMP_SPINCOUNT", "KMP_BLOCKTIME")}


def hardware() -> str:
    about = Path("/proc/cpuinfo")
    lines = about.read_text().splitlines() if about.exists() else []
    facts = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    bfloat16 = ", with bfloat16 instructions" if "bf16" in facts.get("flags", facts.get("Features", "")) else ""
    libraries = ", ".join(f"{name} {version(name)}" for name in ("torch", "timm", "pillow", "numpy"))
    return (
        f"{facts.get('model name', platform.machine())}{bfloat16}: {os.cpu_count()} CPUs, "
        f"{torch.get_num_threads()} threads. {platform.system()}, Python {platform.python_version()}, {libraries}."
    )


def show(results: Iterable[Row | str]) -> bool:
    """Print each as it comes, and return whether every goal was met."""
    met = True
    for result in results:
        print(f"  {result}", flush=True)
        met &= not (isinstance(result, Row) and result.falls_short)
    return met
