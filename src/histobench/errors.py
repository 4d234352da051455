"""The errors that a user can act on, and the wording that they share."""

from collections.abc import Iterable
from difflib import get_close_matches


class HistobenchError(Exception):
    """The command line prints the message, without a traceback, and exits with `exit_status`."""

    exit_status = 1


class InputError(HistobenchError):
    """A file, option or argument cannot be used as given."""

    exit_status = 2


class CheckFailed(HistobenchError):
    """The input was read, and a check on it failed."""


class RunFailed(HistobenchError):
    """Work started and could not finish."""


def listing(items: Iterable[object], limit: int = 5) -> str:
    """Join the first items with commas, and count the rest."""
    names = [str(item) for item in items]
    rest = len(names) - limit
    return ", ".join(names[:limit]) + (f" and {rest:,} more" if rest > 0 else "")


def counted(number: int, noun: str) -> str:
    """Give "1 patch" or "2,000 patches"."""
    ending = "" if number == 1 else "es" if noun.endswith(("ch", "s", "x")) else "s"
    return f"{number:,} {noun}{ending}"


def suggestion(word: str, known: Iterable[str]) -> str:
    """Give " Did you mean ...?" where a known word is close, and otherwise nothing."""
    close = get_close_matches(word, list(known), n=3)
    return f" Did you mean {' or '.join(close)}?" if close else ""
