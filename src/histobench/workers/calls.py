"""A piece of work that can be sent to another process or machine."""

import logging
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any


@dataclass(frozen=True)
class Call:
    """A function of histobench's, named as "module:function", with arguments that JSON can hold.

    The function is also given `device`, which is None on a cluster. It leaves its results and failures in files.
    `log` is the file for what a process on this machine prints.
    """

    function: str
    arguments: dict[str, Any]
    log: str

    def make(self, device: str | None) -> None:
        logging.basicConfig(format="%(message)s")
        logging.getLogger("histobench").setLevel(logging.INFO)
        resolve_name(self.function)(device=device, **self.arguments)


Ended = tuple[int, str | None]
"""The position of a call that has ended, and why its process was lost, if it was."""
