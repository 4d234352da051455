"""Every example runs: those of the public docstrings, the notebook, and a user's typed script."""

import doctest
import inspect
import os
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
from nbclient import NotebookClient

import histobench

ROOT = Path(__file__).parents[1]
STORED = ROOT / "tests" / "stored"
METHODS = {"ClassifierRun": ("predictions", "predict", "embed"), "DetectorRun": ("predictions", "predict")}
NAMES = [*histobench.__all__[1:], *(f"{owner}.{name}" for owner, names in METHODS.items() for name in names)]
NOT_RUN = {"prepare_task": "downloads gigabytes", "run_demo": "takes minutes", "serve_review": "never returns"}


def public(name):
    owner, _, method = name.partition(".")
    return getattr(getattr(histobench, owner), method) if method else getattr(histobench, owner)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working directory of the examples, with synthetic data and two finished runs."""
    old = STORED / "version-1"
    places = {"patches": "patches", "cells": "cells"}
    places |= {"runs/classifier": "sweep/runs/*/*", "runs/detector": "study/runs/*/fold-1-*"}
    for place, pattern in places.items():
        shutil.copytree(next(old.glob(pattern)), tmp_path / place)
    shutil.copytree(STORED / "review-1", tmp_path, dirs_exist_ok=True)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("HISTOBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", NAMES)
def test_the_docstring_names_each_argument_and_its_example_runs(name, folder):
    found = public(name)
    text = inspect.getdoc(found)
    arguments = [] if isinstance(found, type) else list(inspect.signature(found).parameters)
    assert [word for word in arguments if word != "self" and f" {word}: " not in text.replace("*", "")] == []
    names = {word: getattr(histobench, word) for word in histobench.__all__ if word in text} | {"np": np, "pd": pd}
    example = doctest.DocTestParser().get_doctest(text, names, name, None, 0)
    assert "\nExample:\n" in text and example.examples
    assert any(line.options.get(doctest.SKIP) for line in example.examples) == (name in NOT_RUN)
    assert not doctest.DocTestRunner().run(example).failed


def test_the_notebook_has_no_outputs_and_ends_in_a_paired_comparison(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setenv("JUPYTER_RUNTIME_DIR", str(tmp_path))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    notebook = nbformat.read(ROOT / "docs" / "examples" / "arrays.ipynb", as_version=4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in code)
    NotebookClient(notebook, timeout=120, resources={"metadata": {"path": tmp_path}}).execute()
    pages = [output.data.get("text/html", "") for cell in code for output in cell.outputs if "data" in output]
    assert any("<table" in page and "A has the higher AUROC" in page for page in pages)


SCRIPT = """
import histobench
from histobench import compare, open_run, score, score_detections, split_data

auroc: float = float(score([0, 1], [0.1, 0.9], groups=["a", "b"]).auroc)
n: int = compare(open_run("a"), "b").n
hits: int = score_detections([[1, 2]], "labels.csv", radius_px=5).tp
passed: bool = split_data("patches", "split.csv").passed
wrong: str = score("predictions.csv").n
score("predictions.csv", spilt="test")
histobench.scoer
"""


def test_a_users_mypy_sees_the_types(tmp_path):
    """Other libraries are not followed, which would take a minute."""
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "mypy.ini").write_text(f"[mypy]\nmypy_path = {ROOT / 'src'}\nignore_missing_imports = True\n")
    command = [sys.executable, "-m", "mypy", "--no-site-packages", "--follow-imports=silent", "script.py"]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert [line.split(":")[1] for line in said.splitlines() if ": error:" in line] == ["9", "10", "11"], said
