"""Calls side by side, with a process on each device. Run as a module, it reads its call from stdin."""

import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from histobench.workers.calls import Call, Ended

_POLL_S = 0.2


def on_devices(calls: list[Call], devices: list[str]) -> Iterator[Ended]:
    """Make the calls in a process each, one at a time on each device, and yield each as it ends."""
    waiting, free = list(range(len(calls))), list(devices)
    running: dict[subprocess.Popen[bytes], tuple[int, str]] = {}
    try:
        while waiting or running:
            while waiting and free:
                index, device = waiting.pop(0), free.pop(0)
                running[_start(calls[index], device)] = index, device
            time.sleep(_POLL_S)
            for process in [process for process in running if process.poll() is not None]:
                index, device = running.pop(process)
                _end(process)
                free.append(device)
                lost = f"Its process ended with status {process.returncode}. See {calls[index].log}."
                yield index, lost if process.returncode else None
    finally:
        for process in running:
            _end(process)


def _end(process: subprocess.Popen[bytes]) -> None:
    with process:
        process.kill()


def _start(call: Call, device: str) -> subprocess.Popen[bytes]:
    Path(call.log).parent.mkdir(parents=True, exist_ok=True)
    with Path(call.log).open("ab") as log_file:
        command = [sys.executable, "-m", __name__]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log_file, stderr=log_file)
    if process.stdin:
        process.stdin.write(json.dumps([asdict(call), device]).encode() + b"\n")
        process.stdin.flush()  # it stays open: the call ends when it closes, even if this process is killed
    return process


def end_with_the_command() -> None:
    """End this process when its stdin closes, or a killed command's workers would keep their devices and their locks.

    The pipe stops being stdin first. On Windows, a library that looks at stdin while it loads hangs for as long as a
    thread is reading it.
    """
    pipe = os.dup(0)
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)

    def wait() -> None:
        os.read(pipe, 1)
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


if __name__ == "__main__":
    given, own_device = json.loads(sys.stdin.readline())
    end_with_the_command()
    Call(**given).make(own_device)
