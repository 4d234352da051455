"""Kinds of note, so that a command can print the most important first and hide the least important.

A note is text. Plain text counts as a warning, and is never hidden: so a note that loses its kind, as in a JSON file,
is still shown.
"""

from collections.abc import Iterable


class Alert(str):
    """A warning that a printed value may be wrong, or that an option had no effect. It comes before all others."""


class Caveat(str):
    """A warning that limits what the main figures can show. A page opens with it, unless there is an alert."""


class Remark(str):
    """A note that only says what was done. No figure is in doubt because of it, so it may be hidden."""


def about(subject: str, notes: Iterable[str]) -> list[str]:
    """Put a file's name before each note, and keep its kind."""
    return [type(note)(f"{subject}: {note}") for note in notes]


def by_weight(notes: Iterable[str]) -> list[str]:
    """Return each note once: alerts, then other warnings, then remarks, each kind in the order given."""
    return sorted(dict.fromkeys(notes), key=lambda note: isinstance(note, Remark) - isinstance(note, Alert))


def fold(notes: Iterable[str]) -> tuple[list[str], list[str]]:
    """Split notes into those to show and the remarks to hide.

    The first note always shows, and a single one is not worth hiding.
    """
    ordered = by_weight(notes)
    shown = max(1, sum(not isinstance(note, Remark) for note in ordered))
    return (ordered, []) if len(ordered) <= shown + 1 else (ordered[:shown], ordered[shown:])
