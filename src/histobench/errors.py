"""The errors that a user can act on, and the wording that they share."""

from collections.abc import Iterable
from difflib import get_close_matches


class HistobenchError(Exception):
    """The base of every error that a user can act on.

    The command line prints the message, without a traceback, and exits with `exit_status`.

    Example:
        >>> try:
        ...     open_run("absent")
        ... except HistobenchError as error:
        ...     print(error)
        There is no run folder absent.
    """

    exit_status = 1


class InputError(HistobenchError, ValueError):
    """A file, option or argument cannot be used as given. It is also a `ValueError`.

    Example:
        >>> try:
        ...     score([0, 1, 1], [0.2, 0.9])
        ... except InputError as error:
        ...     print(error)
        The lengths differ: `labels` has 3, `probabilities` has 2.
    """

    exit_status = 2


class CheckFailed(HistobenchError):
    """The input was read, and a check on it failed, as when a patient is in both train and test.

    Example:
        >>> try:
        ...     train("patches", "runs/leaky", group_pattern="patient")
        ... except CheckFailed:
        ...     print("The splits share a patient.")
        The splits share a patient.
    """


class RunFailed(HistobenchError):
    """Work started and could not finish, as when the loss becomes NaN or the disk is full.

    Example:
        >>> issubclass(RunFailed, HistobenchError)
        True
    """


def listing(items: Iterable[object], limit: int = 5) -> str:
    """Join the first items with commas, and count the rest."""
    names = [str(item) for item in items]
    rest = len(names) - limit
    return ", ".join(names[:limit]) + (f" and {rest:,} more" if rest > 0 else "")


def counted(number: int, noun: str) -> str:
    """Give "1 patch" or "2,000 patches"."""
    ending = "" if number == 1 else "es" if noun.endswith(("ch", "s", "x")) else "s"
    return f"{number:,} {noun}{ending}"


def value_text(value: object) -> str:
    """Write a value of a table for people: "0.813", "2,000" or "undefined"."""
    if value is None or value != value:
        return "undefined"
    return f"{value:.3f}" if isinstance(value, float) else f"{value:,}" if isinstance(value, int) else str(value)


def suggestion(word: str, known: Iterable[str]) -> str:
    """Give " Did you mean ...?" where a known word is close, and otherwise nothing."""
    close = get_close_matches(word, list(known), n=3)
    return f" Did you mean {' or '.join(close)}?" if close else ""
