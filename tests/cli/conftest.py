"""For the tests that walk every flag of every command."""

import hashlib
import os
import shlex
import shutil

import pytest
import typer

from histobench.cli import app


def _commands(command, words=()):
    if not hasattr(command, "commands"):
        yield " ".join(words), [option.opts[0] for option in command.params if option.opts[0].startswith("--")]
    for name, inner in getattr(command, "commands", {}).items():
        yield from _commands(inner, (*words, name))


@pytest.fixture(scope="session")
def every_flag():
    """Each command, such as `data split`, with the first spelling of each of its flags."""
    return dict(_commands(typer.main.get_command(app)))


@pytest.fixture
def effect_of(cli, tmp_path, monkeypatch):
    """All that a command line does in an empty folder: its status, what it prints and what it writes there."""

    def run(line):
        folder = tmp_path / "work"
        monkeypatch.chdir(tmp_path)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        os.chdir(folder)
        outcome = cli(*shlex.split(line))
        files = sorted(file for file in folder.rglob("*") if file.is_file())
        written = {file.relative_to(folder).as_posix(): hashlib.sha256(file.read_bytes()).hexdigest() for file in files}
        return {"status": outcome.status, "out": outcome.out, "err": outcome.err, "files": written}

    return run
