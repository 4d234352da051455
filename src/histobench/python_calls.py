"""Reword messages for Python callers, so that they name arguments in place of command-line flags.

Messages are written once, with flags. Each public function is wrapped by `with_argument_names`, which rewords its
errors, its logged warnings and its result's notes. The command line imports the functions unwrapped.
"""

import inspect
import logging
import os
import re
from collections.abc import Callable, Collection, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from histobench.errors import HistobenchError

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")

_FLAG = r"--[a-z]+(?:-[a-z0-9]+)*"
# A command between backticks is for a terminal, and stays. A flag is a word of its own, and so no part of a path.
_IN_MESSAGE = re.compile(
    r"`[^`]*`|(?<![^\s(])(?P<setting>--set )(?='?\w+=)|"  # from Python, a setting is an argument like any other
    rf"(?<![^\s(])(?P<flag>{_FLAG})(?![\w/\\=-]|\.\w)"
    r"(?P<pair> (?P<key>\w+)=(?P<value>[\w-]+)(?=[., ]|$))?"
)
_PLACEHOLDERS = {"NAME", "OLD", "NEW"}
_RENAMED = {
    "as": "treat_as",
    "column": "columns",
    "from": "source",
    "map": "classes",
    "meaning": "meanings",
    "no_verify": "verify=False",
    "region_class": "region_classes",
    "set": "training",
    "to": "format",
}
_OF_READING = {"case_pattern", "classes", "columns", "format", "image_name", "images", "mpp", "offsets", "where"}
_OF_READING |= {"readers"}
_OF_TRAINING = {"allow_leakage", "device", "folds", "freeze_encoder", "group_column", "group_pattern", "label"}
_OF_TRAINING |= {"columns", "model", "mpp", "positive", "test_views", "wandb", "weights"}


@dataclass
class _Call:
    """One call of a public function: its argument names, and the flags that occur in the user's own text."""

    arguments: Collection[str]
    users_own: set[str] = field(default_factory=set)

    def reworded(self, message: str) -> str:
        return type(message)(_IN_MESSAGE.sub(self._argument, message))

    def _argument(self, match: re.Match[str]) -> str:
        if match["setting"] and "--set" not in self.users_own:
            return ""
        if match["flag"] is None or match["flag"] in self.users_own:
            return match[0]
        word, pair = match["flag"][2:].replace("-", "_"), match["pair"] or ""
        name = word if word in self.arguments else _RENAMED.get(word, word)
        is_own = name.partition("=")[0] in self.arguments or ("settings" in self.arguments and name in _OF_TRAINING)
        if not is_own and name not in _OF_READING | _OF_TRAINING:
            return match[0]
        value = ""
        if {match["key"], match["value"]} & _PLACEHOLDERS:
            value, pair = f'={{"{match["key"]}": "{match["value"]}"}}', ""
        if not is_own and name in _OF_READING:
            return f"`read_labels({name}{value or '=...'})`{pair}"
        return f"`{name}{value}`{pair}"


_current: ContextVar[_Call | None] = ContextVar("call", default=None)


def keep_as_written(given: object) -> None:
    """Record the flags that occur in the user's own text, such as a path or a cell, so that they are not reworded."""
    if (call := _current.get()) is None:
        return
    if isinstance(given, str | os.PathLike):
        call.users_own.update(re.findall(_FLAG, os.fsdecode(given)))
    elif isinstance(given, Mapping):
        keep_as_written([*given, *given.values()])
    elif isinstance(given, list | tuple):
        for item in given:
            keep_as_written(item)
    elif is_dataclass(given):
        keep_as_written(getattr(given, "name", None))


def _reword_record(record: logging.LogRecord) -> bool:
    if call := _current.get():
        record.msg, record.args = call.reworded(record.getMessage()), None
    return True


logging.getLogger("histobench").addFilter(_reword_record)


def _with_reworded_notes(result: Any, call: _Call) -> Any:
    if isinstance(result, list) and all(isinstance(note, str) for note in result):
        return [call.reworded(note) for note in result]
    if not is_dataclass(result) or isinstance(result, type):
        return result
    notes = {one.name: getattr(result, one.name) for one in fields(result) if one.name in ("notes", "warnings")}
    return replace(result, **{name: type(old)(map(call.reworded, old)) for name, old in notes.items()})


def with_argument_names(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Wrap a function, so that what it tells the caller names `radius_px` and not `--radius-px`."""
    arguments = set(inspect.signature(function).parameters)

    @wraps(function)
    def wrapped(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        token = _current.set(call := _Call(arguments))
        try:
            keep_as_written([args, kwargs])
            return _with_reworded_notes(function(*args, **kwargs), call)
        except HistobenchError as error:
            error.args = (call.reworded(str(error)),)
            raise
        finally:
            _current.reset(token)

    return wrapped
