"""What readers are told of the task and of each class, in the words of the project's owner."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from histobench.errors import InputError, listing
from histobench.labels.classes import canonical
from histobench.labels.model import HARD_NEGATIVE, MITOSIS
from histobench.review.settings import PATCH
from histobench.review.store import Project, Store

MAX_TASK, MAX_MEANING = 4000, 500
_TASK = ""
_USUAL_MEANINGS = {
    MITOSIS: "A mitotic figure: a dividing cell, typical or atypical.",
    HARD_NEGATIVE: "Not a mitotic figure, though it could be taken for one.",
}


def class_named(store: Store, name: str) -> str:
    """The project's own spelling of a class."""
    for known in store.settings.classes:
        if canonical(known).casefold() == canonical(name).casefold():
            return known
    raise InputError(f"The project has no class {name}. It has: {listing(store.settings.classes, 9)}.")


def instructions_of(store: Store) -> dict[str, Any]:
    """The `task`, and the `meanings` in the order of the classes. A meaning that nobody has given is empty."""
    classes, given = store.settings.classes, dict(store.run("SELECT class, text FROM instructions").fetchall())
    sought = "mitotic figures" if classes[0] == MITOSIS else f'cells of the class "{classes[0]}"'
    usual = _USUAL_MEANINGS | {_TASK: f"This study tells {sought} from cells that look like them."}
    if classes[0] != MITOSIS:
        usual[HARD_NEGATIVE] = f'Not "{classes[0]}", though it could be taken for that.'
    if store.settings.unit == PATCH:
        usual[_TASK] = "This study gives each patch its class."
    task, *meanings = (given.get(key) or usual.get(key, "") for key in (_TASK, *classes))
    return {"task": task, "meanings": meanings}


def unexplained_note(store: Store) -> list[str]:
    """Return a note on the classes whose meaning readers are not told, if there are any."""
    meanings = zip(store.settings.classes, instructions_of(store)["meanings"], strict=True)
    unexplained = listing((name for name, meaning in meanings if not meaning), 9)
    return [f"Readers are not told what is meant by {unexplained}: see `review describe`."] if unexplained else []


def set_instructions(store: Store, task: str | None, meanings: Mapping[str, str]) -> None:
    texts = {class_named(store, name): text for name, text in meanings.items()}
    if len(texts) < len(meanings):
        raise InputError("--meaning names a class twice.")
    for key, text in (texts | ({} if task is None else {_TASK: task})).items():
        option, limit = ("--task", MAX_TASK) if key == _TASK else ("--meaning", MAX_MEANING)
        if len(text) > limit:
            raise InputError(f"{option} takes at most {limit:,} characters, not {len(text):,}.")
        store.run("REPLACE INTO instructions VALUES (?, ?)", key, text.strip())


def describe_review(
    project: str | Path, *, task: str | None = None, meanings: Mapping[str, str] | None = None
) -> dict[str, Any]:
    """Change what readers are told, on a running server too, and return the `task` and the `meanings` as they stand.

    Args:
        project: The project file.
        task: What the readers are to do. Empty text brings the usual words back.
        meanings: What each of these classes means. The others keep their meanings.

    Example:
        >>> _ = init_review("cells/images.csv", "study.review", readers=["Ann", "Bo"])
        >>> describe_review("study.review", task="Mark every mitosis.")["task"]
        'Mark every mitosis.'
    """
    opened, changing = Project(project), task is not None or bool(meanings)
    with opened.writing() if changing else opened.reading() as store:
        if changing:
            before = instructions_of(store)
            set_instructions(store, task, meanings or {})
            store.record("describe", "The instructions were changed.", before=before)
        told = instructions_of(store)
    return told | {"meanings": dict(zip(opened.settings.classes, told["meanings"], strict=True))}
