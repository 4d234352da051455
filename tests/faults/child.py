"""Run one command under a fault. `conftest.py` forks this from a process that has PyTorch imported already."""

import os
import resource
import signal
import sys
import time
from pathlib import Path

from histobench.cli import main

_CHANGES = ("os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.utime", "os.truncate", "os.chmod", "os.symlink")


def is_change(event, arguments):
    return event in _CHANGES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))


def pause(flag):
    flag.touch()
    while flag.exists():
        time.sleep(0.01)


def run(command, folder, environment, pipes, kill_at=None, pause_at=None, max_file_bytes=None):
    """Report each change under `folder` before it is made.

    Die at the change numbered `kill_at`. Before first writing the file `pause_at`, wait until `paused` is deleted.
    """
    os.environ.clear()
    os.environ.update(environment)
    output, errors, changes = pipes
    os.dup2(output.fileno(), 1)
    os.dup2(errors.fileno(), 2)
    seen, pauses = [], [pause_at]

    def watch(event, arguments):
        if is_change(event, arguments) and str(arguments[0]).startswith(folder):
            path = str(arguments[1] if event == "os.rename" else arguments[0])
            os.write(changes.fileno(), f"{event} {path}\n".encode())
            if len(seen) == kill_at:
                os.kill(os.getpid(), signal.SIGKILL)
            seen.append(path)
            if event == "os.rename" and Path(path).name in pauses:
                pauses.clear()
                pause(Path(folder, "paused"))

    sys.addaudithook(watch)
    if max_file_bytes is not None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))
    main(command)


if __name__ == "__main__":
    run(**globals()["JOB"])
