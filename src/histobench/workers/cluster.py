"""Calls on a Ray cluster whose nodes share the command's folder and the data."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from histobench._version import __version__
from histobench.datasets.tasks import data_folder
from histobench.errors import InputError, listing
from histobench.workers.calls import Call, Ended

RETRIES = 3
_CONNECT_S = 10


def check_address(address: str) -> None:
    """Refuse an address where no cluster answers. Ray itself would keep trying it for many minutes."""
    if not find_spec("ray"):
        raise InputError("--ray needs the ray extra: pip install '.[ray]' in the clone.")
    if address == "auto":
        return
    host, _, port = address.removeprefix("ray://").rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise InputError(f"--ray takes HOST:PORT, as `ray start --head` prints it, or auto, not {address}.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_S).close()
    except OSError as error:
        raise InputError(f"No Ray cluster answers at {address}. Start one with `ray start --head`.") from error


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    import ray

    if ray.is_initialized():
        yield ray
        return
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.WARNING)
    except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
        raise InputError(f"The Ray cluster at {address} cannot be used: {error}") from error
    try:
        yield ray
    finally:
        ray.shutdown()


def on_cluster(calls: list[Call], address: str, shared: list[Path]) -> Iterator[Ended]:
    """Make the calls on a Ray cluster, and yield each as it ends.

    A call takes a GPU or, if there is none, as many CPUs as the smallest node has.
    """
    with _connected(address) as ray:
        nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        with_gpus = [node for node in nodes if node["Resources"].get("GPU")]
        nodes = with_gpus or nodes
        if not nodes:
            raise InputError(f"The Ray cluster at {address} has no node with a CPU to offer.")
        _check_nodes(ray, nodes, shared)
        cpus = min(node["Resources"]["CPU"] // node["Resources"].get("GPU", 1) for node in nodes)
        task = ray.remote(num_cpus=cpus, num_gpus=int(bool(with_gpus)), max_retries=RETRIES, max_calls=1)(_work)
        passed = {name: value for name, value in os.environ.items() if name in ("HISTOBENCH_CACHE", "WANDB_MODE")}
        passed["HISTOBENCH_DATA"] = str(data_folder())
        running = {task.remote(call, passed): index for index, call in enumerate(calls)}
        while running:
            (ended,), _ = ray.wait(list(running))
            try:
                ray.get(ended)
            except ray.exceptions.RayError as error:
                yield running.pop(ended), f"Ray lost its process ({type(error).__name__}).\n\n{error}"
            else:
                yield running.pop(ended), None


def _check_nodes(ray: Any, nodes: list[dict[str, Any]], shared: list[Path]) -> None:
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    def look() -> tuple[str | None, list[Path]]:  # nested, so that it travels whole to a node without histobench
        from importlib.metadata import distributions

        installed = next((found.version for found in distributions(name="histobench")), None)
        return installed, [path for path in shared if not path.exists()]

    for node in nodes:
        there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        version, unseen = ray.get(ray.remote(num_cpus=0, scheduling_strategy=there)(look).remote())
        if version != __version__:
            has = f"histobench {version}" if version else "no histobench"
            raise InputError(f"The node {node['NodeManagerAddress']} has {has}. Install {__version__} there.")
        if unseen:
            raise InputError(
                f"The node {node['NodeManagerAddress']} cannot see {listing(unseen)}. Every node needs the "
                "data and the output folder on shared storage, under the same paths."
            )


def _work(call: Call, environment: dict[str, str]) -> None:
    os.environ.update(environment)
    call.make(None)
