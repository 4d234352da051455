"""Write docs/reference/commands.md from the commands' own help. A test checks that it is current."""

from collections.abc import Iterator
from pathlib import Path

import typer

from histobench.cli import app

PAGE = Path(__file__).parent / "reference" / "commands.md"
OPENING = """# Commands

This page is what `--help` says, and `python docs/write_commands.py` writes it. A command prints tables on stdout and
progress on stderr. With `--json`, stdout is one JSON object. The exit status is 0 when done, 1 if a check or a run
failed, and 2 for bad input.

Notes come last, the weightiest first. A warning that a number may be wrong, or that an option had no effect, is always
printed. Notes that only say what was done are folded into a count: `--all-notes`, on any command, shows them. JSON and
reports hold every note.
"""


def _leaves(command, words: str) -> Iterator[tuple[str, object]]:
    for name, below in getattr(command, "commands", {}).items():
        yield from _leaves(below, f"{words} {name}".strip())
    if words and (not hasattr(command, "commands") or command.invoke_without_command):
        yield words, command


def _section(words: str, command) -> str:
    arguments = [p for p in command.params if p.param_type_name == "argument"]
    options = [p for p in command.params if p.param_type_name == "option" and not p.hidden and "--json" not in p.opts]
    usage = " ".join([words, *(p.metavar or p.name.upper() for p in arguments)])
    lines = [f"## `{usage}`", "", " ".join(command.help.split())]
    rows = [(p.metavar or p.name.upper(), "", p.help) for p in arguments if p.help]
    for p in options:
        default = "required" if p.required else "" if p.default is None or p.default is False else f"`{p.default}`"
        rows.append((", ".join(p.opts + p.secondary_opts), default, p.help or ""))
    if rows:
        lines += ["", "| | Default | |", "|---|---|---|"]
        lines += [f"| `{name}` | {default} | {_plain(about)} |" for name, default, about in rows]
    return "\n".join(lines) + "\n"


def _plain(text: str) -> str:
    return text.replace("|", "\\|").replace("<", "\\<")


def page() -> str:
    return "\n".join([OPENING, *(_section(*leaf) for leaf in _leaves(typer.main.get_command(app), ""))])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
