import re
import subprocess
import sys
from pathlib import Path

import pytest
from bs4 import BeautifulSoup

import histobench

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text(encoding="utf-8"))


def anchors(page):
    return {
        re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"(?m)^#+ (.+)", prose(page))
    }


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / (file or page.name)
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT).as_posix()})" not in prose(PAGES[0])] == []


def test_the_index_lists_every_page():
    index = ROOT / "docs" / "index.md"
    names = [page.relative_to(index.parent).as_posix() for page in PAGES[1:] if page != index]
    assert [name for name in names if f"({name})" not in prose(index)] == []


def test_every_file_that_the_architecture_names_exists():
    source = ROOT / "src" / "histobench"
    named = re.findall(r"`([\w/]+(?:/|\.py|\.yaml|\.js))`", prose(ROOT / "docs" / "development" / "architecture.md"))
    inside = set(named) - {"src/histobench/", "tests/"}
    assert [name for name in inside if not any(source.glob(name if "/" in name else f"**/{name}"))] == []
    assert {f"{package.parent.name}/" for package in source.glob("*/__init__.py")} <= inside


def test_the_site_builds_with_every_public_name_and_nothing_remote(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    page = BeautifulSoup((tmp_path / "reference" / "api.html").read_text(encoding="utf-8"), "html.parser")
    assert {name.text for name in page.select("h3 .doc-object-name")} == set(histobench.__all__) - {"__version__"}
    assert page.select('[src*="//"], link[href*="//"]') == []
