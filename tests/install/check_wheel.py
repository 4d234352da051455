"""Build the sdist and from it the wheel, and use that outside the checkout. `make check-wheel` runs this file."""

import ast
import json
import os
import subprocess
import sys
import sysconfig
import tarfile
import tomllib
import venv
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = [line for extra, lines in PROJECT["optional-dependencies"].items() if extra != "dev" for line in lines]


def run(*command, cwd=ROOT):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    ended = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


def tracked():
    return set(run("git", "ls-files", "-z").split("\0")[:-1])


def modules_of(requirements):
    names = {canonicalize_name(Requirement(line).name) for line in requirements}
    return {module for module, of in packages_distributions().items() if names & set(map(canonicalize_name, of))}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder)
    return next(folder.glob("*.tar.gz")), next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def installed(built, tmp_path_factory):
    """A new environment. It borrows this one's dependencies, and not its `.pth` files, which lead to the checkout."""
    folder = tmp_path_factory.mktemp("installed")
    venv.create(folder, symlinks=True)
    run(sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "--no-deps", "--no-index", built[1])
    (site,) = folder.glob("lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    found = run(folder / "bin/python", "-c", "import histobench; print(histobench.__file__)", cwd=folder)
    assert Path(found.strip()).is_relative_to(site)
    return folder


def test_the_sdist_holds_only_files_of_the_repository(built):
    with tarfile.open(built[0]) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert names - tracked() == {"PKG-INFO"}


def test_the_wheel_holds_the_whole_package_and_nothing_else(built):
    with zipfile.ZipFile(built[1]) as archive:
        names = {f"src/{name}" for name in archive.namelist() if ".dist-info/" not in name}
    assert names == {name for name in tracked() if name.startswith("src/")}


def test_an_install_from_a_git_address_has_the_same_files_with_the_vendored_viewer(tmp_path):
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-compile",
        "--target",
        tmp_path,
        f"git+{ROOT.as_uri()}",
    )
    names = {
        f"src/{file.relative_to(tmp_path).as_posix()}" for file in tmp_path.glob("histobench/**/*") if file.is_file()
    }
    assert names == set(run("git", "ls-tree", "-r", "-z", "--name-only", "HEAD", "src").split("\0")[:-1])
    assert any(name.endswith("openseadragon.min.js") for name in names)


def test_every_import_is_declared():
    imported = set()
    for node in (node for file in ROOT.glob("src/**/*.py") for node in ast.walk(ast.parse(file.read_bytes()))):
        if isinstance(node, ast.Import):
            imported |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            imported.add(node.module.partition(".")[0])
    assert imported - sys.stdlib_module_names - modules_of(PROJECT["dependencies"] + EXTRAS) == {"histobench"}


def test_the_public_names_need_no_extra(installed):
    script = f"""
import sys
sys.modules.update(dict.fromkeys({modules_of(EXTRAS)}))
from histobench import *
print(len(plan_sweep("champkit")))
"""
    assert run(installed / "bin/python", "-c", script, cwd=installed) == "42\n"


def test_the_command_finds_its_data_files(installed):
    assert len(json.loads(run(installed / "bin/histobench", "data", "list", "--json", cwd=installed))["tasks"]) == 6


def test_the_demo_runs_and_the_labelling_app_is_served(installed):
    tests = ["demo", "review/test_access.py::test_only_the_projects_images_and_the_apps_files_are_served"]
    command = ["-m", "pytest", "-q", "-p", "no:cacheprovider", *(ROOT / "tests" / name for name in tests)]
    outcome = run(installed / "bin/python", *command, cwd=installed)
    assert "passed" in outcome and "skipped" not in outcome
