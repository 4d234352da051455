"""`--ray` and `--devices`: where a command's work is done."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch

from histobench.errors import InputError
from histobench.models.devices import choose_device, world_size
from histobench.workers import cluster, processes
from histobench.workers.calls import Call, Ended


@dataclass(frozen=True)
class Workers:
    """Where work is done: on the Ray cluster at `ray`, on `devices`, or by default on what this machine has."""

    ray: str | None
    devices: list[str] | None

    def __post_init__(self) -> None:
        if world_size() > 1:
            raise InputError("This command spreads its work over the GPUs by itself. Start it without torchrun.")
        if self.ray and self.devices:
            raise InputError("--devices are this machine's, so they do not go with --ray.")
        for device in self.devices or []:
            choose_device(device)
        if self.ray:
            cluster.check_address(self.ray)

    def local_devices(self, every_gpu: bool) -> list[str]:
        """The devices that get a process each: those named, or else with `every_gpu` all of several GPUs."""
        if self.devices is None and not self.ray and every_gpu and (n_gpus := torch.cuda.device_count()) > 1:
            return [f"cuda:{index}" for index in range(n_gpus)]
        return self.devices or []

    def make(self, calls: list[Call], devices: list[str], shared: list[Path]) -> Iterator[Ended]:
        """Make the calls on the cluster, whose nodes must all see the paths `shared`, or else on `devices`."""
        return cluster.on_cluster(calls, self.ray, shared) if self.ray else processes.on_devices(calls, devices)
